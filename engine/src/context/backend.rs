//! The one place where a live run and a replayed one differ.

use std::{sync::Arc, time::Duration};

use decklog_actors::{RateLimiter, Recorder, Source};
use decklog_store::{Answer, Availability, Call, Key, Kind, Name, Query, Request, Series, State};
use jiff::Timestamp;

use super::RecordedRun;

/// What answers the steps of a run: the live engine, which records them, or the record of an earlier run.
#[derive(Clone)]
pub(crate) enum RunBackend {
    Live(Arc<Recorder>),
    Replay(Arc<RecordedRun>),
}

impl RunBackend {
    pub(super) fn read(&self, query: impl FnOnce() -> Query) -> State {
        match self {
            Self::Live(recorder) => recorder.read(query),
            Self::Replay(recorded) => recorded.read(&query()),
        }
    }

    pub(super) fn availability(&self, kind: &Kind, cluster: &str, sources: &[&Source]) -> Availability {
        match self {
            Self::Live(recorder) => recorder.availability(kind, cluster, sources.iter().map(|source| &source.scope)),
            Self::Replay(recorded) => recorded.availability(kind, cluster),
        }
    }

    pub(super) fn saw_sensitive(&self, kind: &Kind, json: &[u8]) {
        match self {
            Self::Live(recorder) => recorder.saw_sensitive(kind, json),
            Self::Replay(recorded) => recorded.saw_sensitive(kind, json),
        }
    }

    pub(crate) fn event(&self, object: u64, fingerprint: u64) -> Option<Series> {
        match self {
            Self::Live(recorder) => recorder.event(object, fingerprint),
            Self::Replay(recorded) => recorded.event(fingerprint),
        }
    }

    pub(super) fn now(&self) -> Timestamp {
        match self {
            Self::Live(recorder) => recorder.now(),
            Self::Replay(recorded) => recorded.now(),
        }
    }

    pub(super) fn random(&self) -> u64 {
        match self {
            Self::Live(recorder) => recorder.random(),
            Self::Replay(recorded) => recorded.random(),
        }
    }

    pub(super) async fn sleep(&self, duration: Duration) {
        match self {
            Self::Live(recorder) => recorder.sleep(duration).await,
            Self::Replay(recorded) => drop(recorded.call(&Call::Sleep(duration)).await),
        }
    }

    /// False if there is no such controller.
    pub(super) fn enqueue(&self, controller: Name, key: Key, after: Duration) -> bool {
        match self {
            Self::Live(recorder) => recorder.enqueue(controller, key, after),
            Self::Replay(recorded) => recorded.enqueue(controller, key, after),
        }
    }

    pub(crate) async fn request(&self, request: Request) -> Answer {
        match self {
            Self::Live(recorder) => recorder.request(request).await,
            Self::Replay(recorded) => recorded.call(&Call::Request(request)).await,
        }
    }

    pub(super) async fn effect(
        &self,
        call: &Call,
        limit: Option<&RateLimiter>,
        perform: impl Future<Output = Answer>,
    ) -> Answer {
        match self {
            Self::Live(recorder) => recorder.effect(call, limit, perform).await,
            Self::Replay(recorded) => recorded.call(call).await,
        }
    }
}
