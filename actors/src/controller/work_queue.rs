//! A controller's queue for each cluster. It takes the time as an argument and does no I/O.

use std::collections::BTreeMap;

use decklog_store::{Key, Name, Position, Request, Schedule};
use jiff::Timestamp;

use super::queue::{Queue, Report, earliest};
use crate::{ControllerStatus, Pace, host::later, lease::Term, rate_limit::TokenBucket, run::Job};

/// Each cluster has its own share of concurrency, so that a slow one holds up no other.
pub(super) struct WorkQueue {
    clusters: BTreeMap<Name, ClusterQueue>,
    concurrency: usize,
    is_serial: bool,
    pace: Pace,
    /// For its rate limit, if it has one.
    runs: Option<TokenBucket>,
    /// When the rate limit lets the next run start, if one waits for that alone.
    limited_until: Option<Timestamp>,
}

#[derive(Default)]
pub(super) struct ClusterQueue {
    pub(super) queue: Queue,
    /// Absent until every cache that its runs depend on is confirmed.
    pub(super) opened: Option<Opened>,
    /// Its cluster has left. It stays while runs are under way, so that a rejoin cannot start their keys again.
    has_left: bool,
    /// Outside events that wait for it to open, so that they follow their objects' creation.
    pub(super) parked: Vec<(Key, String)>,
    pub(super) collapses: u64,
    /// What a serial controller's last run left unconfirmed, for the next to confirm whatever its key.
    unconfirmed_writes: Vec<Request>,
}

#[derive(Clone, Copy)]
pub(super) struct Opened {
    pub(super) term: Term,
    /// Of the state from which it took its objects and its pending work.
    pub(super) position: Position,
}

impl ClusterQueue {
    /// Whether it opened before the record at this position was made, and so knows of that only by being told.
    pub(super) fn was_open_at(&self, position: Position) -> bool {
        self.opened.is_some_and(|opened| opened.position < position)
    }
}

impl WorkQueue {
    pub(super) fn new(concurrency: usize, is_serial: bool, pace: Pace) -> Self {
        let runs = pace.rate_limit.map(TokenBucket::new);
        Self { clusters: BTreeMap::new(), concurrency, is_serial, pace, runs, limited_until: None }
    }

    /// Keeps a queue for each of these clusters, and for no other.
    pub(super) fn keep(&mut self, clusters: &[Name]) {
        for name in clusters {
            let empty = || ClusterQueue { queue: Queue::new(self.pace), ..ClusterQueue::default() };
            self.clusters.entry(name.clone()).or_insert_with(empty);
        }
        for (name, cluster) in &mut self.clusters {
            cluster.has_left = !clusters.contains(name);
            cluster.opened.take_if(|_| cluster.has_left);
        }
        self.drop_left();
    }

    /// Closes the queues that opened in another term than this.
    pub(super) fn close_unless(&mut self, term: Option<Term>) {
        for cluster in self.clusters.values_mut() {
            cluster.opened.take_if(|opened| Some(opened.term) != term);
        }
    }

    pub(super) fn get(&self, cluster: &str) -> Option<&ClusterQueue> {
        self.clusters.get(cluster)
    }

    /// There is none for a cluster that has left, whose work is dropped.
    pub(super) fn get_mut(&mut self, cluster: &str) -> Option<&mut ClusterQueue> {
        self.clusters.get_mut(cluster)
    }

    /// The clusters whose queues pass a test.
    pub(super) fn clusters(&self, test: impl Fn(&ClusterQueue) -> bool) -> Vec<Name> {
        self.clusters.iter().filter(|(_, it)| !it.has_left && test(it)).map(|(name, _)| name.clone()).collect()
    }

    /// Moves the keys whose timers are due into line.
    pub(super) fn advance(&mut self, now: Timestamp) {
        self.limited_until = None;
        for cluster in self.clusters.values_mut().filter(|cluster| cluster.opened.is_some()) {
            cluster.queue.advance(now);
        }
    }

    pub(super) fn next_due(&self) -> Option<Timestamp> {
        let open = self.clusters.values().filter(|cluster| cluster.opened.is_some());
        open.map(|cluster| cluster.queue.next_due()).fold(self.limited_until, earliest)
    }

    /// The next key to run, from the cluster that has the fewest runs under way.
    pub(super) fn take(&mut self, term: Term, now: Timestamp) -> Option<Job> {
        let has_room = |cluster: &&mut ClusterQueue| {
            cluster.opened.is_some_and(|opened| opened.term == term)
                && cluster.queue.waiting() > 0
                && cluster.queue.running() < self.concurrency
        };
        let cluster = self.clusters.values_mut().filter(has_room).min_by_key(|cluster| cluster.queue.running())?;
        if let Some(runs) = &mut self.runs {
            let wait = runs.wait(now);
            if !wait.is_zero() {
                self.limited_until = Some(later(now, wait));
                return None;
            }
            runs.reserve(now);
        }
        let mut job = cluster.queue.take(now)?;
        job.unconfirmed_writes.append(&mut cluster.unconfirmed_writes);
        Some(job)
    }

    /// Ends a turn, and gives the key's new schedule unless its cluster has left.
    pub(super) fn finish(&mut self, mut job: Job, report: &Report, now: Timestamp) -> Option<Schedule> {
        let cluster = self.clusters.get_mut(job.key.cluster())?;
        if self.is_serial {
            cluster.unconfirmed_writes.append(&mut job.unconfirmed_writes);
        }
        let schedule = cluster.queue.finish(job, report, now);
        if cluster.has_left {
            self.drop_left();
            return None;
        }
        Some(schedule)
    }

    /// Whether one more run may be under way in a cluster.
    pub(super) fn has_room_in(&self, cluster: &str) -> bool {
        self.get(cluster).is_some_and(|cluster| cluster.queue.running() < self.concurrency)
    }

    pub(super) fn running(&self) -> usize {
        self.clusters.values().map(|cluster| cluster.queue.running()).sum()
    }

    /// How many outside events wait to be handled.
    pub(super) fn outside_events(&self) -> usize {
        self.clusters.values().map(|cluster| cluster.queue.generic_events()).sum()
    }

    /// Fills in the figures that are about keys that wait.
    pub(super) fn describe(&self, status: &mut ControllerStatus) {
        status.waiting = 0;
        status.backlog = 0;
        status.delayed = 0;
        status.collapses = 0;
        status.next_due = None;
        for cluster in self.clusters.values() {
            cluster.queue.describe(status);
            status.collapses += cluster.collapses;
        }
    }

    fn drop_left(&mut self) {
        self.clusters.retain(|_, cluster| !cluster.has_left || cluster.queue.running() > 0);
    }
}
