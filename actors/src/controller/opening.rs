//! Starts a controller's work in a cluster, from the caches and the pending work that the journal has.

use decklog_store::{Deletion, Delivery, Position, State, Trigger, Work};

use super::{
    actor::ControllerActor,
    routing::{deliver, keys_of},
    work_queue::Opened,
};
use crate::{Change, Deliveries};

impl ControllerActor {
    /// Starts work in each cluster whose caches have all been confirmed in this term: what a restart left, then every
    /// object. Work that began in another term stops.
    ///
    /// `state` is as of the message that calls for this, so that every later change is an event, however late it reads
    /// its mail.
    pub(super) fn open_queues(&mut self, state: &State) {
        let term = self.environment.leadership.term();
        self.work.close_unless(term);
        let Some(term) = term else { return self.has_opened.send_modify(|has_opened| *has_opened = false) };
        self.kept_deletions = None;
        if !self.environment.clusters.is_complete() {
            return;
        }
        let now = self.now();
        for name in self.work.clusters(|cluster| cluster.opened.is_none()) {
            if !self.runner.spec.can_run_in(state, &name, term) {
                continue;
            }
            if let Some(cluster) = self.work.get_mut(&name) {
                cluster.queue.drop_changes();
            }
            self.restore(state, &name);
            self.redeliver_updates(state, &name);
            self.sweep(state, &name, &Trigger::Start);
            let Some(cluster) = self.work.get_mut(&name) else { continue };
            cluster.opened = Some(Opened { term, position: state.position() });
            for (key, event) in std::mem::take(&mut cluster.parked) {
                deliver(&self.runner.spec, cluster, &key, Delivery::Generic(event), Trigger::Outside, now);
            }
            self.has_opened.send_replace(true);
        }
    }

    /// Takes up a cluster's pending work.
    pub(super) fn restore(&mut self, state: &State, cluster: &str) {
        let (runner, now) = (self.runner.clone(), self.now());
        for (key, work) in state.work(&runner.spec.name).filter(|(key, _)| key.cluster() == cluster) {
            let mut work = Work::clone(work);
            // A deletion is journaled as pending before the app's predicates have seen it.
            let is_dropped =
                |pending: &mut Deletion| !self.passes(&Change { old: Some(pending.last.clone()), new: None }, state);
            for dropped in work.deletions.extract_if(.., is_dropped) {
                self.dismiss(&dropped);
            }
            if let Some(cluster) = self.work.get_mut(cluster) {
                cluster.queue.restore(key, &work, now);
            }
        }
    }

    /// The journal has only the key of an update that was waiting. Unless the object is announced as created, it is
    /// delivered as an update from its present state to the same.
    fn redeliver_updates(&mut self, state: &State, cluster: &str) {
        let (runner, now) = (self.runner.clone(), self.now());
        if runner.spec.deliveries != Deliveries::All {
            return;
        }
        for (key, _) in
            state.work(&runner.spec.name).filter(|(key, work)| work.is_triggered && key.cluster() == cluster)
        {
            if let Some(object) = runner.spec.object(state, key)
                && !self.passes(&Change { old: None, new: Some(object.clone()) }, state)
                && let Some(cluster) = self.work.get_mut(cluster)
            {
                let update = Delivery::Updated { old: object.clone(), new: object.clone() };
                cluster.queue.deliver(key, update, Trigger::Pending, now);
            }
        }
    }

    /// Whether the predicates pass a change of one of its own objects.
    fn passes(&self, change: &Change, state: &State) -> bool {
        let spec = &self.runner.spec;
        spec.own_sources().next().is_some_and(|source| !keys_of(spec, source, change, state).0.is_empty())
    }

    /// Presents every object of the open queues as a creation.
    pub(super) fn sweep_open(&mut self, trigger: &Trigger) {
        let state = self.environment.journal.view();
        for cluster in self.work.clusters(|cluster| cluster.was_open_at(Position::MAX)) {
            self.sweep(&state, &cluster, trigger);
        }
    }

    /// Presents every object of a cluster as a creation, and triggers those that the predicates pass.
    pub(super) fn sweep(&mut self, state: &State, cluster: &str, trigger: &Trigger) {
        let (spec, now) = (&self.runner.spec, self.now());
        let Some(queue) = self.work.get_mut(cluster).map(|cluster| &mut cluster.queue) else { return };
        let is_delivered = spec.deliveries == Deliveries::All && *trigger == Trigger::Start;
        for source in spec.own_sources() {
            let slots = source.cache(state, cluster).into_iter().flat_map(|cache| cache.slots());
            // An object that only a response has shown will be announced by its watch.
            for object in slots.flat_map(|(_, slot)| slot.watched().and(slot.visible())) {
                for key in keys_of(spec, source, &Change { old: None, new: Some(object.clone()) }, state).0 {
                    if is_delivered {
                        queue.deliver(&key, Delivery::Created(object.clone()), trigger.clone(), now);
                    } else {
                        queue.trigger(&key, trigger.clone(), now);
                    }
                }
            }
        }
    }
}
