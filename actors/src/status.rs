//! How an engine is doing. None of it holds an object's content.

use decklog_store::{Key, Name, Position};
use jiff::Timestamp;
use serde::Serialize;

/// An engine's condition at one moment.
#[derive(Clone, Debug, Serialize)]
pub struct Status {
    /// Whether every cache of the local cluster, and of clusters that a watch names, has been synced.
    pub synced: bool,
    /// Every cache that is wanted.
    pub caches: Vec<CacheStatus>,
    /// Every cluster that has joined.
    pub clusters: Vec<ClusterStatus>,
    /// Every controller.
    pub controllers: Vec<ControllerStatus>,
    /// The journal.
    pub journal: JournalStatus,
    /// The Lease, if there is leader election.
    pub lease: Option<LeaseStatus>,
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
    /// How many lists have confirmed it.
    pub syncs: u64,
    /// How many events its watches have brought.
    pub events: u64,
    /// How many of its lists and watches have failed.
    pub failures: u64,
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
    /// How many of those wait only for their run after a start or a resync.
    pub backlog: usize,
    /// The keys that are being run.
    pub running: Vec<Key>,
    /// When those runs began, oldest first.
    pub running_since: Vec<Timestamp>,
    /// How many keys wait out a failure, a minimum interval or a slowed loop.
    pub delayed: usize,
    /// How often a backlog of events has made an object's updates collapse.
    pub collapses: u64,
    /// When the next timer of any key is due.
    pub next_due: Option<Timestamp>,
    /// Whether a handler, predicate or map function has kept one of the controller's threads from doing anything else for seconds.
    pub blocked: bool,
}

/// How leader election stands.
#[derive(Clone, Debug, Default, Serialize)]
pub struct LeaseStatus {
    /// The Lease's name.
    pub name: String,
    /// Whether this replica may act.
    pub is_leader: bool,
    /// Why the last attempt to take or renew it got no proper answer.
    pub problem: Option<String>,
    /// How many renewals failed at first, and had to read the Lease.
    pub slow_renewals: u64,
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
