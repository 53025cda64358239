//! Turns changes into triggers, by the app's predicates and map functions.

use std::panic::{AssertUnwindSafe, catch_unwind};

use decklog_store::{Cache, Deletion, Delivery, Key, Position, Printable, Record, State, Trigger};
use jiff::Timestamp;

use super::{actor::ControllerActor, queue::MAX_DELIVERIES, standby::KeptDeletions, work_queue::ClusterQueue};
use crate::{
    Arrived, Change, ControllerSpec, Deliveries, RouteError, Source,
    inbox::{Batch, Committed, Origin},
    panic_message,
};

/// How many changes wait for a map function's cache. Past that, the function counts as having failed.
const MAX_DEFERRED: usize = 4096;

impl ControllerActor {
    pub(super) fn take_in(&mut self, Batch { source, cluster, origin, mut changes, listed, .. }: Batch) {
        let (state, now) = (self.environment.journal.view(), self.now());
        if let Some(listed) = &listed {
            for (source, committed) in std::mem::take(&mut self.deferred) {
                self.route(source, committed, &state, now);
            }
            let source = &self.runner.spec.sources[source];
            if origin == Origin::FirstList && self.was_running(source, &cluster, listed.position()) {
                changes.extend(source.cache(listed, &cluster).into_iter().flat_map(creations));
            } else if origin == Origin::FirstList {
                // A queue that was waiting for this cache runs every object anyway.
                changes.clear();
            }
        }
        for committed in changes {
            self.route(source, committed, &state, now);
        }
        drop(state);
        if let Some(listed) = listed {
            self.open_queues(&listed);
        }
    }

    /// Whether a queue that a source's cache in this cluster could trigger did not wait for that cache.
    fn was_running(&self, source: &Source, cluster: &str, position: Position) -> bool {
        if source.is_own {
            return self.work.get(cluster).is_some_and(|queue| queue.was_open_at(position));
        }
        source.clusters.only().is_none() || !self.work.clusters(|queue| queue.was_open_at(position)).is_empty()
    }

    /// Triggers the keys that a change concerns. Map functions read the caches of `state`.
    pub(super) fn route(&mut self, index: usize, committed: Committed, state: &State, now: Timestamp) {
        let runner = self.runner.clone();
        let (spec, source) = (&runner.spec, &runner.spec.sources[index]);
        let Committed { change, position, .. } = &committed;
        let changed = change.latest().key();
        let trigger = || Trigger::Change { kind: source.scope.kind.clone(), key: changed.clone(), position: *position };
        if committed.ends_key {
            self.forget(changed, *position, state, now);
        }

        let (keys, problem) = keys_of(spec, source, change, state);
        if let Some(deletion) = &committed.deletion {
            if keys.is_empty() { self.dismiss(deletion) } else { self.bound_deletions(deletion) }
        }
        for key in keys {
            let is_pending_deletion = committed.deletion.is_some();
            let delivery = source.is_own.then(|| delivery(spec, &committed)).flatten();
            let is_delivered = delivery.is_some() && self.is_open_at(&key, *position);
            // A queue that is closed or stuck must not collect every name that comes and goes.
            let exists = || (source.is_own && change.new.is_some()) || spec.object(state, &key).is_some();
            if !(is_pending_deletion || is_delivered || exists()) {
                continue;
            }
            let Some(cluster) = self.queue_to_trigger(&key) else { continue };
            // A queue that opens finds its deletions in the journal, and announces what exists as created.
            if let Some(delivery) = delivery.filter(|_| is_delivered) {
                deliver(spec, cluster, &key, delivery, trigger(), now);
            } else if let Some((object, json)) = change.new.clone().zip(committed.json.clone()) {
                cluster.queue.trigger_with(&key, trigger(), Arrived { object, json }, now);
            } else {
                cluster.queue.trigger(&key, trigger(), now);
            }
        }
        match problem {
            None => {}
            // Once that cache is synced, the controller runs every object anyway.
            Some(RouteError::Unsynced) if !spec.journals_triggers => {}
            Some(RouteError::Unsynced) if self.deferred.len() < MAX_DEFERRED => {
                self.deferred.push_back((index, committed));
            }
            Some(_) => self.trigger_everything(&trigger(), state, now),
        }
    }

    /// Triggers a key on behalf of the step at `position`, which has put any timer on record already.
    pub(super) fn enqueue(&mut self, key: &Key, due: Option<Timestamp>, position: Position) {
        let now = self.now();
        let Some(due) = due else {
            // Until its queue opens, the caches cannot tell whether there is such an object.
            if self.is_open_at(key, Position::MAX)
                && self.runner.spec.object(self.environment.journal.lock().state(), key).is_none()
            {
                return self.forget_trigger(key);
            }
            if let Some(cluster) = self.queue_to_trigger(key) {
                cluster.queue.trigger(key, Trigger::Enqueued(Some(position)), now);
            }
            return;
        };
        let Some(cluster) = self.work.get_mut(key.cluster()) else { return };
        let schedule = cluster.queue.enqueue_at(key, due, now);
        if cluster.opened.is_some() {
            self.persist(key, schedule, now);
        }
    }

    /// For changes whose keys are unknown: triggers every object but those that the built-in predicates are sure to drop.
    pub(super) fn trigger_everything(&mut self, trigger: &Trigger, state: &State, now: Timestamp) {
        let runner = self.runner.clone();
        for source in runner.spec.own_sources() {
            let caches = state.caches().filter(|cache| source.is_of(cache));
            for object in caches.flat_map(|cache| cache.list(None)) {
                let may_trigger = |old| source.may_trigger(&Change { old, new: Some(object.clone()) });
                if (may_trigger(None) || may_trigger(Some(object.clone())))
                    && let Some(cluster) = self.queue_to_trigger(object.key())
                {
                    cluster.queue.trigger(object.key(), trigger.clone(), now);
                }
            }
        }
    }

    fn is_open_at(&self, key: &Key, position: Position) -> bool {
        self.work.get(key.cluster()).is_some_and(|cluster| cluster.was_open_at(position))
    }

    /// Journals that a key is triggered, where no start would make up for it, and gives its queue.
    ///
    /// A standby queues nothing. It finds its work in the caches and the journal when it takes over.
    fn queue_to_trigger(&mut self, key: &Key) -> Option<&mut ClusterQueue> {
        let ControllerSpec { name, journals_triggers, .. } = &self.runner.spec;
        if *journals_triggers {
            let mut journal = self.environment.journal.lock();
            if !journal.state().is_triggered(name, key) {
                journal.append(Record::Triggered { controller: name.clone(), key: key.clone(), is_pending: true });
            }
        }
        self.environment.leadership.term()?;
        self.work.get_mut(key.cluster())
    }

    /// Drops the backoff and timers of one of its own objects that is gone, and its turn unless it has a successor.
    pub(super) fn forget(&mut self, key: &Key, position: Position, state: &State, now: Timestamp) {
        let spec = &self.runner.spec;
        let Some(cluster) = self.work.get_mut(key.cluster()) else { return };
        let enqueued_at = self.environment.journal.lock().state().schedule(&spec.name, key).enqueued_at;
        let schedule = cluster.queue.forget(key, position, enqueued_at, now);
        if spec.object(state, key).is_none() {
            cluster.queue.withdraw(key, now);
        }
        self.persist(key, schedule, now);
    }

    /// For a key that has no object to run for.
    fn forget_trigger(&self, key: &Key) {
        let controller = &self.runner.spec.name;
        let mut journal = self.environment.journal.lock();
        if journal.state().is_triggered(controller, key) {
            journal.append(Record::Triggered { controller: controller.clone(), key: key.clone(), is_pending: false });
        }
    }

    /// Lets go of a deletion that a predicate has dropped.
    pub(super) fn dismiss(&self, Deletion { last, .. }: &Deletion) {
        let (controller, key, uid) = (self.runner.spec.name.clone(), last.key().clone(), last.uid().into());
        self.environment.journal.append(Record::Dismissed { controller, key, uid });
    }

    /// Has a standby let go of its oldest deletions, if this one makes too many.
    pub(super) fn bound_deletions(&mut self, deletion: &Deletion) {
        if deletion.seen_on_standby.is_none() || self.environment.leadership.term().is_some() {
            return;
        }
        let (journal, controller) = (&self.environment.journal, &self.runner.spec.name);
        let kept = self.kept_deletions.get_or_insert_with(|| KeptDeletions::of(&journal.view(), controller));
        kept.add(deletion);
        while let Some((key, uid)) = kept.pop_excess() {
            journal.append(Record::Settled { controller: controller.clone(), key, uid });
        }
    }
}

/// What a cache's first list has brought.
fn creations(cache: &Cache) -> impl Iterator<Item = Committed> {
    cache.slots().flat_map(|(_, slot)| {
        let change = Change { old: None, new: Some(slot.watched()?.clone()) };
        Some(Committed { change, position: slot.watched_at(), json: None, ends_key: false, deletion: None })
    })
}

/// The keys that a change triggers, and why there may be more. If the app's code fails, an object triggers itself.
pub(super) fn keys_of(
    spec: &ControllerSpec,
    source: &Source,
    change: &Change,
    state: &State,
) -> (Vec<Key>, Option<RouteError>) {
    let (mut keys, changed) = (Vec::new(), change.latest().key());
    let Some(route) = &source.route else { return (keys, None) };
    let routed = catch_unwind(AssertUnwindSafe(|| route.keys(change, state, &mut keys)));
    let panicked = |panic: Box<_>| Err(RouteError::Failed(format!("it panicked: {}", panic_message(&*panic))));
    let problem = routed.unwrap_or_else(panicked).err();
    if let Some(RouteError::Failed(problem)) = &problem {
        let (controller, kind, problem) = (&*spec.name, &source.scope.kind, Printable(problem));
        tracing::error!(controller, "a predicate or map function failed on {kind} {changed}: {problem}");
    }
    match (source.is_own, problem) {
        (true, None) => (keys, None),
        (true, Some(_)) => (vec![changed.clone()], None),
        (false, problem) => (keys.into_iter().map(|key| spec.place(key)).collect(), problem),
    }
}

/// The event for a controller that takes this change of its own object as one.
fn delivery(spec: &ControllerSpec, Committed { change, deletion, .. }: &Committed) -> Option<Delivery> {
    match (deletion, &change.old, &change.new) {
        (Some(deletion), ..) => Some(Delivery::Deleted(deletion.clone())),
        _ if spec.deliveries != Deliveries::All => None,
        (None, Some(old), Some(new)) => Some(Delivery::Updated { old: old.clone(), new: new.clone() }),
        (None, None, Some(new)) => Some(Delivery::Created(new.clone())),
        (None, _, None) => None,
    }
}

pub(super) fn deliver(
    spec: &ControllerSpec,
    cluster: &mut ClusterQueue,
    key: &Key,
    delivery: Delivery,
    trigger: Trigger,
    now: Timestamp,
) {
    if cluster.queue.deliver(key, delivery, trigger, now) {
        cluster.collapses += 1;
        tracing::warn!(controller = &*spec.name, %key, "over {MAX_DELIVERIES} events are waiting; collapsing their updates");
    }
}
