//! How an engine is doing. None of it holds an object's content.

use decklog_store::{Key, Name, Position};
use jiff::Timestamp;
use serde::Serialize;

/// An engine's condition at one moment.
#[derive(Clone, Debug, Serialize)]
pub struct Status {
    /// Every cache that is wanted.
    pub caches: Vec<CacheStatus>,
    /// Every cluster that has joined.
    pub clusters: Vec<ClusterStatus>,
    /// Every controller.
    pub controllers: Vec<ControllerStatus>,
    /// The journal.
    pub journal: JournalStatus,
    /// The position of the last record.
    pub position: Position,
}

/// One cache's condition.
#[derive(Clone, Debug, Serialize)]
pub struct CacheStatus {
    /// Its cluster.
    pub cluster: Name,
    /// Its kind and scope.
    pub scope: String,
    /// Whether a list has confirmed it since the engine started.
    pub synced: bool,
    /// Whether a watch is keeping it current.
    pub watching: bool,
    /// What last went wrong, until a watch is open again.
    pub problem: Option<String>,
    /// How many objects it holds.
    pub objects: usize,
}

/// How a cluster came to join. Its caches say whether it can be reached.
#[derive(Clone, Debug, Serialize)]
pub struct ClusterStatus {
    /// Its name.
    pub name: Name,
    /// Its Secret, as `namespace/name`, unless it joined from code.
    pub secret: Option<String>,
    /// Why the Secret of its name cannot be used. An earlier connection, if there was one, is still in use.
    pub problem: Option<String>,
}

/// One controller's condition.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ControllerStatus {
    /// Its name.
    pub name: Name,
    /// How many keys wait for their turn.
    pub waiting: usize,
    /// The keys that are being run.
    pub running: Vec<Key>,
    /// How many keys wait out a failure, a minimum interval or a slowed loop.
    pub delayed: usize,
    /// How often a backlog of events has made an object's updates collapse.
    pub collapses: u64,
    /// When the next timer of any key is due.
    pub next_due: Option<Timestamp>,
    /// Whether a handler has kept the controller's thread from doing anything else for seconds.
    pub blocked: bool,
}

/// Whether the journal is being written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum JournalStatus {
    /// It is.
    Recording,
    /// The disk failed for this reason, and the engine goes on unrecorded until it heals.
    Gap(String),
    /// The engine has no state directory.
    Off,
    /// The engine has stopped.
    Closed,
}
