//! The one place where a live run and a replayed one differ.

use std::{sync::Arc, time::Duration};

use decklog_actors::{Recorder, Source};
use decklog_store::{Answer, Availability, Call, Key, Kind, Name, Query, Request, Series, State};
use jiff::Timestamp;

use super::Tape;

#[derive(Clone)]
pub(crate) enum Door {
    Live(Arc<Recorder>),
    Replay(Arc<Tape>),
}

impl Door {
    pub(super) fn read(&self, query: impl FnOnce() -> Query) -> State {
        match self {
            Self::Live(recorder) => recorder.read(query),
            Self::Replay(tape) => tape.read(&query()),
        }
    }

    pub(super) fn availability(&self, kind: &Kind, cluster: &str, sources: &[&Source]) -> Availability {
        match self {
            Self::Live(recorder) => recorder.availability(kind, cluster, sources.iter().map(|source| &source.scope)),
            Self::Replay(tape) => tape.availability(kind, cluster),
        }
    }

    pub(super) fn saw_sensitive(&self, kind: &Kind, json: &[u8]) {
        match self {
            Self::Live(recorder) => recorder.saw_sensitive(kind, json),
            Self::Replay(tape) => tape.saw_sensitive(kind, json),
        }
    }

    pub(crate) fn event(&self, object: u64, fingerprint: u64) -> Option<Series> {
        match self {
            Self::Live(recorder) => recorder.event(object, fingerprint),
            Self::Replay(tape) => tape.event(fingerprint),
        }
    }

    pub(super) fn now(&self) -> Timestamp {
        match self {
            Self::Live(recorder) => recorder.now(),
            Self::Replay(tape) => tape.now(),
        }
    }

    pub(super) fn random(&self) -> u64 {
        match self {
            Self::Live(recorder) => recorder.random(),
            Self::Replay(tape) => tape.random(),
        }
    }

    pub(super) async fn sleep(&self, duration: Duration) {
        match self {
            Self::Live(recorder) => recorder.sleep(duration).await,
            Self::Replay(tape) => drop(tape.call(&Call::Sleep(duration)).await),
        }
    }

    /// False if there is no such controller.
    pub(super) fn enqueue(&self, controller: Name, key: Key, after: Duration) -> bool {
        match self {
            Self::Live(recorder) => recorder.enqueue(controller, key, after),
            Self::Replay(tape) => tape.enqueue(controller, key, after),
        }
    }

    pub(crate) async fn request(&self, request: Request) -> Answer {
        match self {
            Self::Live(recorder) => recorder.request(request).await,
            Self::Replay(tape) => tape.call(&Call::Request(request)).await,
        }
    }

    pub(super) async fn effect(&self, call: &Call, perform: impl Future<Output = Answer>) -> Answer {
        match self {
            Self::Live(recorder) => recorder.effect(call, perform).await,
            Self::Replay(tape) => tape.call(call).await,
        }
    }
}
