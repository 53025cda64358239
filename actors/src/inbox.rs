//! How supervisors and runs reach a controller's actor, without ever waiting for it.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use actix::{Message, Recipient};
use decklog_store::{Deletion, Key, Name, Position, State};
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::{Change, ControllerSpec};

/// The most that may wait in one mailbox. A change weighs 1, and 1 more for each 4 KiB of its JSON.
const MAX_WEIGHT: usize = 1 << 16;

pub(crate) struct Inbox {
    pub(crate) spec: ControllerSpec,
    recipient: Recipient<Notice>,
    /// Of what has been sent and not yet taken in.
    weight: AtomicUsize,
    /// From the first notice that did not fit, until the controller has caught up.
    overflow: Mutex<Option<Overflow>>,
}

/// What stands in for the notices that did not fit.
pub(crate) struct Overflow {
    /// As of the last that did.
    pub(crate) state: State,
    /// The keys that were enqueued for now, each with the position of its step.
    pub(crate) triggered: BTreeMap<Key, Position>,
    /// Those that were enqueued for later, each with its earliest time.
    pub(crate) due: BTreeMap<Key, Timestamp>,
}

pub(crate) enum Notice {
    Changes(Batch),
    /// A step of a run, or of the host, has enqueued a key, for later or for now.
    Enqueued {
        key: Key,
        due: Option<Timestamp>,
        position: Position,
    },
    /// A response has shown another object under one of the controller's own keys, ahead of the watch.
    Replaced {
        key: Key,
        position: Position,
    },
    /// Notices were left out from here on. The controller finds them in the caches and the pending work.
    Overflowed,
}

impl Message for Notice {
    type Result = ();
}

/// What one commit of a supervisor holds for one of the controller's sources.
pub(crate) struct Batch {
    /// Its index in the controller's spec.
    pub(crate) source: usize,
    pub(crate) cluster: Name,
    pub(crate) origin: Origin,
    pub(crate) changes: Vec<Committed>,
    /// The state that a list has left. Events from a watch have none.
    pub(crate) listed: Option<Box<State>>,
    weight: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    Watch,
    List,
    /// The cache had never been synced, so its objects only say what there is. They are not among the changes.
    FirstList,
}

/// A change that is in the cache and the journal.
#[derive(Clone)]
pub(crate) struct Committed {
    pub(crate) change: Change,
    pub(crate) position: Position,
    /// The new state's JSON, as it arrived.
    pub(crate) json: Option<Arc<Vec<u8>>>,
    /// Whether it removes one of the controller's own objects, of which no response has shown a successor.
    pub(crate) ends_key: bool,
    /// The deletion that the journal now has as pending for the controller.
    pub(crate) deletion: Option<Deletion>,
}

impl Batch {
    pub(crate) fn new(
        source: usize,
        cluster: Name,
        origin: Origin,
        changes: Vec<Committed>,
        listed: Option<Box<State>>,
    ) -> Self {
        let weight = 1 + changes.iter().map(|it| 1 + it.change.latest().size() / 4096).sum::<usize>();
        Self { source, cluster, origin, changes, listed, weight }
    }
}

impl Notice {
    pub(crate) fn weight(&self) -> usize {
        match self {
            Self::Changes(batch) => batch.weight,
            Self::Enqueued { .. } | Self::Replaced { .. } => 1,
            Self::Overflowed => 0,
        }
    }
}

impl Inbox {
    pub(crate) fn new(spec: ControllerSpec, recipient: Recipient<Notice>) -> Self {
        Self { spec, recipient, weight: AtomicUsize::new(0), overflow: Mutex::default() }
    }

    /// Whether it takes notice of what is about to be done to `state`. Hold the journal's lock.
    pub(crate) fn has_room(&self, state: &State) -> bool {
        let mut overflow = self.overflow.lock();
        if overflow.is_none() && self.weight.load(SeqCst) > MAX_WEIGHT {
            *overflow = Some(Overflow { state: state.clone(), triggered: BTreeMap::new(), due: BTreeMap::new() });
            self.recipient.do_send(Notice::Overflowed);
        }
        overflow.is_none()
    }

    /// Notes an enqueued key for which there is no room. Hold the journal's lock.
    pub(crate) fn set_aside(&self, key: Key, due: Option<Timestamp>, position: Position) {
        let Some(overflow) = &mut *self.overflow.lock() else { return };
        if let Some(due) = due {
            let earliest = overflow.due.entry(key).or_insert(due);
            *earliest = due.min(*earliest);
        } else {
            overflow.triggered.insert(key, position);
        }
    }

    /// Counts a notice under the journal's lock, so that it can be [sent](Self::send) once that is released.
    pub(crate) fn announce(&self, weight: usize) {
        self.weight.fetch_add(weight, SeqCst);
    }

    pub(crate) fn send(&self, notice: Notice) {
        self.recipient.do_send(notice);
    }

    pub(crate) fn acknowledge(&self, weight: usize) {
        self.weight.fetch_sub(weight, SeqCst);
    }

    /// Whether the controller has taken in all that was meant for it.
    pub(crate) fn is_empty(&self) -> bool {
        self.weight.load(SeqCst) == 0 && self.overflow.lock().is_none()
    }

    /// Takes notices again, and gives what stands in for the missing ones. Hold the journal's lock.
    pub(crate) fn end_overflow(&self) -> Option<Overflow> {
        self.overflow.lock().take()
    }
}
