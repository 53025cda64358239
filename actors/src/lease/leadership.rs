//! Whether the engine may act.

use decklog_store::Position;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use crate::{LeaseStatus, Signal};

/// A stretch of leadership, known by the position of its election. Without leader election there is one, at 0.
pub(crate) type Term = Position;

pub(crate) struct Leadership {
    pub(super) held: Signal<Option<Held>>,
    pub(super) status: Mutex<Option<LeaseStatus>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Held {
    pub(super) term: Term,
    pub(super) deadline: Option<Instant>,
}

impl Leadership {
    pub(crate) fn new(lease: Option<String>) -> Self {
        let held = Signal::new(lease.is_none().then_some(Held { term: 0, deadline: None }));
        Self { held, status: Mutex::new(lease.map(|name| LeaseStatus { name, ..LeaseStatus::default() })) }
    }

    /// It reads the clock, so a process that was frozen knows at once that its time is up.
    pub(crate) fn term(&self) -> Option<Term> {
        self.held
            .get()
            .filter(|held| held.deadline.is_none_or(|deadline| Instant::now() < deadline))
            .map(|held| held.term)
    }

    /// Resolves once the term is another than this.
    pub(crate) async fn changed_from(&self, term: Option<Term>) {
        loop {
            let updated = self.held.updated();
            if self.term() != term {
                return;
            }
            match term.and(self.held.get()).and_then(|held| held.deadline) {
                Some(deadline) => _ = timeout_at(deadline, updated).await,
                None => updated.await,
            }
        }
    }

    pub(crate) fn status(&self) -> Option<LeaseStatus> {
        self.status.lock().clone().map(|status| LeaseStatus { is_leader: self.term().is_some(), ..status })
    }
}
