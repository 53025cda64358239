//! A controller's pending work. It lies outside any mailbox, so that no actor's panic can lose it.

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use decklog_store::{
    Deletion, Delivery, Key, LOCAL, Name, Position, Printable, Record, Request, Schedule, State, Trigger,
};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::{
    Meters,
    damper::Damper,
    queue::{Job, MAX_DELIVERIES, Queue, Report},
    standby::KeptDeletions,
};
use crate::{
    Change, ControllerSpec, ControllerStatus, Deliveries, Handler, Signal, Source,
    host::{between, later},
    lease::Term,
    panic_message,
    world::World,
};

/// How far a controller is from having stopped.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Working,
    /// No more runs start.
    Draining,
    /// Those under way are cancelled.
    Cancelling,
    Stopped,
}

/// Its lock is taken before the journal's, never after.
pub(crate) struct Desk {
    pub(crate) spec: ControllerSpec,
    pub(super) handler: Arc<Handler>,
    pub(crate) phase: Signal<Phase>,
    pub(super) has_work: Notify,
    /// Whether work has begun in any cluster, and the engine still leads.
    pub(super) has_opened: watch::Sender<bool>,
    pub(super) damper: Mutex<Damper>,
    pub(crate) meters: Meters,
    /// Absent until a standby sees a deletion.
    kept_deletions: Mutex<Option<KeptDeletions>>,
    /// When the handler actor last showed that its thread is free.
    pub(super) heartbeat: Mutex<Option<tokio::time::Instant>>,
    /// The last changed object that could not be routed, until it is observed.
    unmapped: Mutex<Option<Key>>,
    lanes: Mutex<BTreeMap<Name, Lane>>,
}

/// One cluster's queue. Each has its own share of concurrency, so that a slow cluster holds up no other.
#[derive(Default)]
struct Lane {
    queue: Queue,
    /// Whether every cache that its runs depend on is confirmed.
    is_open: bool,
    /// The one in which it opened.
    term: Term,
    /// Its cluster has left. It stays while runs are under way, so that a rejoin cannot start their keys again.
    has_left: bool,
    /// Outside events that wait for it to open, so that they follow their objects' creation.
    parked: Vec<(Key, String)>,
    collapses: u64,
    /// What a serial controller's last run left in doubt, for the next to resolve whatever its key.
    doubts: Vec<Request>,
}

/// How many outside events are kept for a cluster that is not ready. Pausing the stream would hold up the others.
const MAX_PARKED: usize = 4096;

impl Desk {
    pub(crate) fn new(spec: ControllerSpec, handler: Arc<Handler>) -> Self {
        let (has_work, has_opened, damper, meters, kept_deletions, heartbeat, unmapped, lanes) = Default::default();
        let phase = Signal::new(Phase::Working);
        Self { spec, handler, phase, has_work, has_opened, damper, meters, kept_deletions, heartbeat, unmapped, lanes }
    }

    /// Keeps a lane for each of these clusters that the controller runs for, and for no other.
    pub(crate) fn keep_lanes<'a>(&self, clusters: impl Iterator<Item = &'a Name>) {
        let mut lanes = self.lanes.lock();
        let mut old = std::mem::take(&mut *lanes);
        let wanted = clusters.filter(|cluster| self.spec.clusters.includes(cluster));
        *lanes = wanted.map(|cluster| (cluster.clone(), old.remove(cluster).unwrap_or_default())).collect();
        lanes.values_mut().for_each(|lane| lane.has_left = false);
        let busy = old.into_iter().filter(|(_, lane)| lane.queue.running() > 0);
        lanes.extend(busy.map(|(cluster, lane)| (cluster, Lane { is_open: false, has_left: true, ..lane })));
    }

    /// Starts work in each cluster whose caches have all been confirmed in this term: what a restart left, then every
    /// object. Work that began in another term stops.
    pub(crate) fn open_lanes(&self, world: &World) {
        let term = world.leadership.term();
        self.lanes.lock().values_mut().for_each(|lane| lane.is_open &= Some(lane.term) == term);
        let Some(term) = term else { return self.has_opened.send_modify(|has_opened| *has_opened = false) };
        *self.kept_deletions.lock() = None;
        let (state, now) = (world.journal.view(), world.host.now());
        let closed: Vec<_> =
            self.lanes.lock().iter().filter(|(_, lane)| !lane.is_open).map(|(name, _)| name.clone()).collect();
        for cluster in
            closed.iter().filter(|cluster| world.knows_clusters() && self.spec.can_run_in(&state, cluster, term))
        {
            self.in_lane(cluster, |lane| {
                lane.queue.drop_changes();
                let work = state.work(&self.spec.name).filter(|(key, _)| key.cluster() == &**cluster);
                work.for_each(|(key, work)| lane.queue.restore(key, work, now));
            });
            self.sweep_lane(&state, cluster, &Trigger::Start, now);
            self.in_lane(cluster, |lane| {
                (lane.is_open, lane.term) = (true, term);
                for (key, event) in std::mem::take(&mut lane.parked) {
                    self.deliver(lane, &key, Delivery::Generic(event), Trigger::Outside, now);
                }
            });
            self.has_opened.send_replace(true);
        }
        self.wake_if_busy();
    }

    /// Whether a source's cache in this cluster keeps closed every lane that it could trigger.
    pub(crate) fn waits_for(&self, source: &Source, cluster: &str) -> bool {
        let lanes = self.lanes.lock();
        let is_closed = |lane: &Lane| !lane.is_open;
        if source.is_own {
            lanes.get(cluster).is_none_or(is_closed)
        } else {
            source.clusters.only().is_some() && lanes.values().all(is_closed)
        }
    }

    /// Runs every object again because another cluster has come or gone. If each cluster is run on its own, then
    /// only the objects of one that is back.
    pub(crate) fn notice_cluster(&self, world: &World, cluster: &Name, is_back: bool) {
        let trigger = Trigger::Cluster(cluster.clone());
        if self.spec.clusters.only().is_some() && &**cluster != LOCAL {
            self.sweep(world, &trigger);
        } else if is_back && self.spec.reconciles {
            self.sweep_lane(&world.journal.view(), cluster, &trigger, world.host.now());
            self.wake_if_busy();
        }
    }

    /// Triggers every object.
    pub(super) fn sweep(&self, world: &World, trigger: &Trigger) {
        let open: Vec<_> =
            self.lanes.lock().iter().filter(|(_, lane)| lane.is_open).map(|(name, _)| name.clone()).collect();
        let (state, now) = (world.journal.view(), world.host.now());
        open.iter().for_each(|cluster| self.sweep_lane(&state, cluster, trigger, now));
        self.wake_if_busy();
    }

    fn sweep_lane(&self, state: &State, cluster: &str, trigger: &Trigger, now: Timestamp) {
        let is_creation = self.spec.deliveries == Deliveries::All && *trigger == Trigger::Start;
        for source in self.spec.own_sources() {
            let slots = source.cache(state, cluster).into_iter().flat_map(|cache| cache.slots());
            // An object that only a response has shown will be announced by its watch.
            for object in slots.flat_map(|(_, slot)| slot.watched().and(slot.visible())) {
                for key in self.route(source, &Change { old: None, new: Some(object.clone()) }, state) {
                    self.in_lane(cluster, |lane| match is_creation {
                        true => drop(lane.queue.deliver(&key, Delivery::Created(object.clone()), trigger.clone(), now)),
                        false => lane.queue.trigger(&key, trigger.clone(), now),
                    });
                }
            }
        }
    }

    /// The keys that a change triggers. If the app's code fails, an object still triggers itself, and one of another
    /// kind triggers every key once it is [observed](Self::observe).
    pub(crate) fn route(&self, source: &Source, change: &Change, state: &State) -> Vec<Key> {
        let (mut keys, changed) = (Vec::new(), change.latest().key());
        let Some(route) = &source.route else { return keys };
        let routed = catch_unwind(AssertUnwindSafe(|| route(change, state, &mut keys)));
        if let Err(problem) = routed.unwrap_or_else(|panic| Err(format!("it panicked: {}", panic_message(&*panic)))) {
            let (controller, kind, problem) = (&*self.spec.name, &source.scope.kind, Printable(problem));
            tracing::error!(controller, "a predicate or map function failed on {kind} {changed}: {problem}");
            match source.is_own {
                true => keys.push(changed.clone()),
                false => *self.unmapped.lock() = Some(changed.clone()),
            }
        }
        if source.is_own { keys } else { keys.into_iter().map(|key| self.spec.place(key)).collect() }
    }

    /// Drops the backoff and timers of one of its own objects that is gone.
    pub(crate) fn forget(&self, world: &World, key: &Key) {
        self.in_lane(key.cluster(), |lane| {
            lane.queue.forget(key, world.host.now());
            if !lane.is_open {
                lane.queue.withdraw(key, world.host.now());
            }
            self.persist(world, key, Schedule::default());
        });
    }

    /// Takes in a change that the journal has at `position`, with the keys that it was routed to.
    pub(crate) fn observe(
        &self,
        world: &World,
        source: &Source,
        change: &Change,
        position: Position,
        keys: Vec<Key>,
        deletion: Option<Deletion>,
    ) {
        let changed = change.latest().key();
        let trigger = || Trigger::Change { kind: source.scope.kind.clone(), key: changed.clone(), position };
        if !source.is_own && self.unmapped.lock().take_if(|key| key == changed).is_some() {
            self.sweep(world, &trigger());
        }
        if keys.is_empty() {
            return;
        }
        let now = world.host.now();
        // Every object is run at a takeover.
        if world.leadership.term().is_none() {
            return;
        }
        let takes_all = source.is_own && self.spec.deliveries == Deliveries::All;
        let delivery = deletion.map(Delivery::Deleted).or_else(|| {
            match (&change.old, change.new.clone().filter(|_| takes_all)?) {
                (Some(old), new) => Some(Delivery::Updated { old: old.clone(), new }),
                (None, new) => Some(Delivery::Created(new)),
            }
        });
        let is_owed = matches!(delivery, Some(Delivery::Deleted(_)));
        for key in keys {
            let exists = || self.spec.object(world.journal.lock().state(), &key).is_some();
            // A lane that opens finds its deletions in the journal, and announces what exists as created.
            self.in_lane(key.cluster(), |lane| match delivery.clone().filter(|_| lane.is_open) {
                Some(delivery) => self.deliver(lane, &key, delivery, trigger(), now),
                // One that stays closed, as without its CRD, must not collect every name that comes and goes.
                None if lane.is_open || is_owed || exists() => lane.queue.trigger(&key, trigger(), now),
                None => {}
            });
        }
    }

    /// Has a standby let go of its oldest deletions, if this one makes too many.
    pub(crate) fn bound_deletions(&self, world: &World, deletion: &Deletion) {
        if deletion.seen_on_standby.is_none() {
            return;
        }
        let mut kept = self.kept_deletions.lock();
        let kept = kept.get_or_insert_with(|| KeptDeletions::of(&world.journal.view(), &self.spec.name));
        kept.add(deletion);
        while let Some((key, uid)) = kept.pop_excess() {
            world.journal.append(Record::Settled { controller: self.spec.name.clone(), key, uid });
        }
    }

    /// Takes in an event from an outside stream.
    pub(super) fn post(&self, world: &World, key: Key, event: String) {
        let (key, now) = (self.spec.place(key), world.host.now());
        match self.lanes.lock().get_mut(key.cluster()) {
            Some(lane) if lane.is_open => self.deliver(lane, &key, Delivery::Generic(event), Trigger::Outside, now),
            Some(lane) if lane.parked.len() < MAX_PARKED => lane.parked.push((key, event)),
            _ => {
                let (controller, key) = (&*self.spec.name, Printable(&key));
                tracing::warn!(controller, %key, "an event is dropped, since the controller does not run in its cluster");
            }
        }
        self.has_work.notify_one();
    }

    fn deliver(&self, lane: &mut Lane, key: &Key, delivery: Delivery, trigger: Trigger, now: Timestamp) {
        if lane.queue.deliver(key, delivery, trigger, now) {
            lane.collapses += 1;
            let controller = &*self.spec.name;
            tracing::warn!(controller, %key, "over {MAX_DELIVERIES} events are waiting; collapsing their updates");
        }
    }

    /// How many outside events wait to be handled.
    pub(super) fn undelivered(&self) -> usize {
        self.lanes.lock().values().map(|lane| lane.queue.generic_events()).sum()
    }

    /// Triggers a key on behalf of the step at `position`.
    pub(super) fn enqueue(&self, world: &World, key: &Key, after: Duration, position: Position) {
        let now = world.host.now();
        self.in_lane(key.cluster(), |lane| {
            if after.is_zero() {
                return lane.queue.trigger(key, Trigger::Enqueued(Some(position)), now);
            }
            let mut schedule = lane.queue.enqueue_at(key, later(now, after), now);
            if !lane.is_open {
                let saved = world.journal.lock().state().schedule(&self.spec.name, key);
                schedule =
                    Schedule { enqueued_at: saved.enqueued_at.into_iter().chain(schedule.enqueued_at).min(), ..saved };
            }
            self.persist(world, key, schedule);
        });
        self.has_work.notify_one();
    }

    pub(crate) fn wake_if_busy(&self) {
        if self
            .lanes
            .lock()
            .values()
            .any(|lane| lane.is_open && (lane.queue.waiting() > 0 || lane.queue.next_due().is_some()))
        {
            self.has_work.notify_one();
        }
    }

    /// Fires the timers that are due. Gives how many more runs could start now, and the wait until the next timer.
    pub(super) fn advance(&self, now: Timestamp) -> (usize, Option<Duration>) {
        let mut lanes = self.lanes.lock();
        let (mut startable, mut next_due) = (0, None::<Timestamp>);
        for Lane { queue, .. } in lanes.values_mut().filter(|lane| lane.is_open) {
            queue.advance(now);
            startable += queue.waiting().min(self.spec.concurrency - queue.running());
            next_due = next_due.into_iter().chain(queue.next_due()).min();
        }
        (startable, next_due.map(|due| between(now, due)))
    }

    pub(super) fn take(&self, term: Term, now: Timestamp) -> Option<Job> {
        if self.phase.get() != Phase::Working {
            return None;
        }
        let mut lanes = self.lanes.lock();
        let has_room = |lane: &&mut Lane| {
            lane.is_open
                && lane.term == term
                && lane.queue.waiting() > 0
                && lane.queue.running() < self.spec.concurrency
        };
        let lane = lanes.values_mut().filter(has_room).min_by_key(|lane| lane.queue.running())?;
        let mut job = lane.queue.take(now)?;
        self.meters.wait_time.observe(job.waited.as_secs_f64());
        self.meters.turns.fetch_add(1, Relaxed);
        job.doubts.append(&mut lane.doubts);
        Some(job)
    }

    pub(super) fn finish(&self, world: &World, mut job: Job, report: &Report, now: Timestamp) {
        let key = job.key.clone();
        self.in_lane(key.cluster(), |lane| {
            if self.spec.is_serial {
                lane.doubts.append(&mut job.doubts);
            }
            let next_due = lane.queue.next_due();
            if let Some(schedule) = lane.queue.finish(job, report, now).filter(|_| !lane.has_left) {
                self.persist(world, &key, schedule);
            }
            if lane.queue.next_due() != next_due {
                self.has_work.notify_one();
            }
        });
        self.lanes.lock().retain(|_, lane| !lane.has_left || lane.queue.running() > 0);
    }

    pub(crate) fn status(&self, blocked_after: Duration) -> ControllerStatus {
        let mut status = ControllerStatus {
            name: self.spec.name.clone(),
            blocked: self.is_blocked(blocked_after),
            ..Default::default()
        };
        for lane in self.lanes.lock().values() {
            lane.queue.describe(&mut status);
            status.collapses += lane.collapses;
        }
        status
    }

    pub(crate) fn is_blocked(&self, after: Duration) -> bool {
        self.heartbeat.lock().is_some_and(|beat| beat.elapsed() > after + super::HEARTBEAT)
    }

    fn persist(&self, world: &World, key: &Key, schedule: Schedule) {
        let mut journal = world.journal.lock();
        if journal.state().schedule(&self.spec.name, key) != schedule {
            journal.append(Record::Scheduled { controller: self.spec.name.clone(), key: key.clone(), schedule });
        }
    }

    /// Work for a cluster that has left is dropped.
    fn in_lane(&self, cluster: &str, work: impl FnOnce(&mut Lane)) {
        self.lanes.lock().get_mut(cluster).map(work);
    }
}
