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
    pub(super) fn open_queues(&mut self) {
        let term = self.environment.leadership.term();
        self.work.close_unless(term);
        let Some(term) = term else { return self.has_opened.send_modify(|has_opened| *has_opened = false) };
        self.kept_deletions = None;
        if !self.environment.clusters.is_complete() {
            return;
        }
        let (state, now) = (self.environment.journal.view(), self.now());
        for name in self.work.clusters(|cluster| cluster.opened.is_none()) {
            if !self.runner.spec.can_run_in(&state, &name, term) {
                continue;
            }
            if let Some(cluster) = self.work.get_mut(&name) {
                cluster.queue.drop_changes();
            }
            self.restore(&state, &name);
            self.sweep(&state, &name, &Trigger::Start);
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
            // A deletion is owed before the app's predicates have seen it.
            for dropped in work.deletions.extract_if(.., |deletion| !self.passes(deletion, state)) {
                self.dismiss(&dropped);
            }
            if let Some(cluster) = self.work.get_mut(cluster) {
                cluster.queue.restore(key, &work, now);
            }
        }
    }

    fn passes(&self, deletion: &Deletion, state: &State) -> bool {
        let (spec, change) = (&self.runner.spec, Change { old: Some(deletion.last.clone()), new: None });
        spec.own_sources().next().is_some_and(|source| !keys_of(spec, source, &change, state).0.is_empty())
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
