//! The pending work that survives a restart.

use std::sync::Arc;

use jiff::{Timestamp, fmt::serde::timestamp::microsecond};
use serde::{Deserialize, Serialize};

use crate::{Object, Position};

/// What one controller still has to do for one key.
#[derive(Clone, Debug, Default)]
pub struct Work {
    /// When it runs next.
    pub schedule: Schedule,
    /// Deletions that its handler has yet to hear of, oldest first.
    pub deletions: Vec<Deletion>,
    /// Whether it must run even if the controller's predicates hide it from a start.
    pub is_triggered: bool,
}

/// When a key runs next, unless something triggers it sooner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schedule {
    /// How many runs in a row have failed.
    pub failures: u32,
    /// What the last run's outcome asked for. The next run's outcome replaces it.
    #[serde(with = "microsecond::optional")]
    pub requeue_at: Option<Timestamp>,
    /// The earliest time that someone enqueued the key for. It stands until it comes.
    #[serde(with = "microsecond::optional")]
    pub enqueued_at: Option<Timestamp>,
}

/// An object that has left a cache.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Deletion {
    /// Its last known state.
    pub last: Arc<Object>,
    /// False if it may only have left a selector, which a live read must rule out.
    pub certain: bool,
    /// Where the journal stood, if a standby saw it happen. The leader of the time may then have handled it.
    pub seen_on_standby: Option<Position>,
}
