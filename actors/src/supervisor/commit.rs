//! One step of a cache: its changes go into the journal together, and then to the controllers.

use std::sync::Arc;

use decklog_store::{Cache, Deletion, Key, Object, Position, Record, Schedule, Via, cache::Overlay};

use super::{KindSupervisor, Shared, Subscriber, listing::Listing};
use crate::{
    Change, Deliveries, Source,
    inbox::{Batch, Committed, Notice, Origin},
    journal::Locked,
};

/// It holds the journal's lock, so none of the app's code may run meanwhile.
pub(super) struct Commit<'a> {
    shared: &'a Shared,
    journal: Locked<'a>,
    origin: Origin,
    /// Whether an object that goes was deleted, and is not just in another cluster.
    proves_deletions: bool,
    seen_on_standby: Option<Position>,
    /// Each subscriber, with what it is to be told unless its inbox is full.
    batches: Vec<(&'a Subscriber, Option<Vec<Committed>>)>,
    /// The keys whose overlay has shown a successor.
    replaced: Vec<(Key, Position)>,
}

impl<'a> Commit<'a> {
    pub(super) fn begin(supervisor: &'a KindSupervisor, origin: Origin, proves_deletions: bool) -> Self {
        let shared = &*supervisor.shared;
        let is_standby = shared.config.leadership.term().is_none();
        let journal = shared.config.journal.lock();
        let state = journal.state();
        // No leader may have seen the deletions that the first sync finds, so a standby keeps them all.
        let is_spare = is_standby && state.cache(shared.cache).is_some_and(Cache::is_confirmed);
        let seen_on_standby = is_spare.then(|| state.position());
        let batches = supervisor.subscribers.iter().map(|it| (it, it.inbox.has_room(state).then(Vec::new))).collect();
        Self { shared, journal, origin, proves_deletions, seen_on_standby, batches, replaced: Vec::new() }
    }

    /// Makes room for this many changes. Growing step by step, a large list would leave megabytes with the allocator.
    pub(super) fn reserve(&mut self, changes: usize) {
        self.journal.reserve(changes + 1);
    }

    pub(super) fn watched(&self, key: &Key) -> Option<&Arc<Object>> {
        self.journal.state().watched(self.shared.cache, key)
    }

    /// Puts a change in the cache, and notes it for the controllers that it may concern.
    pub(super) fn change(&mut self, change: Change, json: Option<Vec<u8>>) {
        if change.new.is_none() {
            return self.remove(&change, self.proves_deletions);
        }
        let position = self.record(&change);
        let json = json.map(Arc::new);
        for (subscriber, batch) in &mut self.batches {
            if let Some(batch) = batch.as_mut().filter(|_| subscriber.may_trigger(&change)) {
                let json = json.clone().filter(|_| subscriber.is_own());
                batch.push(Committed { change: change.clone(), position, json, ends_key: false, deletion: None });
            }
        }
    }

    /// A deletion is journaled as pending before the cache forgets the object, since the process may die at any time.
    pub(super) fn remove(&mut self, change: &Change, is_deletion: bool) {
        let last = change.latest();
        // If a response has already shown a successor, the timers under its key are the successor's.
        let visible = self.journal.state().cache(self.shared.cache).and_then(|cache| cache.get(last.key()));
        let is_last = visible.is_none_or(|visible| visible.uid() == last.uid());
        let certain = !self.shared.config.scope.is_selective();
        let deletion = Deletion { last: last.clone(), certain, seen_on_standby: self.seen_on_standby };
        let is_pending_deletion = |it: &Subscriber| is_deletion && it.takes_deletions() && it.may_trigger(change);

        for (subscriber, _) in self.batches.iter().filter(|(subscriber, _)| is_pending_deletion(subscriber)) {
            let controller = subscriber.inbox.spec.name.clone();
            self.journal.append(Record::DeletionPending { controller, deletion: deletion.clone() });
        }
        let position = self.record(change);
        if is_last {
            self.clear_schedules(last.key());
        }
        for (subscriber, batch) in &mut self.batches {
            let ends_key = is_last && subscriber.is_own();
            if let Some(batch) = batch.as_mut().filter(|_| ends_key || subscriber.may_trigger(change)) {
                let deletion = is_pending_deletion(subscriber).then(|| deletion.clone());
                batch.push(Committed { change: change.clone(), position, json: None, ends_key, deletion });
            }
        }
    }

    /// Shows readers what the watch has yet to deliver. A successor starts without its predecessor's timers, of which an
    /// earlier one would take the place of its own.
    pub(super) fn overlay(&mut self, key: Key, overlay: Overlay) {
        let cache = self.shared.cache;
        let slot = self.journal.state().cache(cache).and_then(|cache| cache.slot(&key));
        let known = slot.and_then(|slot| slot.last_written().or(slot.watched()));
        let is_successor =
            matches!((known, &overlay), (Some(known), Overlay::Present(new)) if known.uid() != new.uid());
        let position = self.journal.append(Record::Overlaid { cache, key: key.clone(), overlay });
        if is_successor {
            self.clear_schedules(&key);
            self.replaced.push((key, position));
        }
    }

    /// Drops the timers and failure counts of the controllers that run for a key.
    fn clear_schedules(&mut self, key: &Key) {
        for (subscriber, _) in self.batches.iter().filter(|(subscriber, _)| subscriber.is_own()) {
            let controller = &subscriber.inbox.spec.name;
            if self.journal.state().schedule(controller, key) != Schedule::default() {
                let (controller, key) = (controller.clone(), key.clone());
                self.journal.append(Record::Scheduled { controller, key, schedule: Schedule::default() });
            }
        }
    }

    /// Puts a change in the cache, and tells nobody.
    pub(super) fn record(&mut self, change: &Change) -> Position {
        let (cache, object) = (self.shared.cache, change.latest().clone());
        let via = if self.origin == Origin::Watch { Via::Watch } else { Via::Sync };
        self.journal.append(match change.new {
            Some(_) => Record::Changed { cache, object, via },
            None => Record::Removed { cache, object, via },
        })
    }

    /// Confirms the cache, once a list's differences are in it.
    pub(super) fn confirm(&mut self, listing: Listing) {
        let cache = self.shared.cache;
        let (synced, ahead) = listing.conclude(cache);
        self.journal.append(synced);
        for (key, overlay) in ahead {
            if self.journal.state().cache(cache).is_some_and(|cache| cache.needs(&key, &overlay)) {
                self.overlay(key, overlay);
            }
        }
    }

    /// Every subscriber hears of a list, which it may be waiting for. None is woken for events that do not concern it.
    pub(super) fn finish(self) {
        let mut notices = Vec::new();
        for (subscriber @ Subscriber { inbox, source }, changes) in self.batches {
            if let Some(changes) = changes.filter(|changes| self.origin != Origin::Watch || !changes.is_empty()) {
                let cluster = self.shared.config.connection.cluster.clone();
                let listed = (self.origin != Origin::Watch).then(|| Box::new(self.journal.state().clone()));
                notices.push((inbox, Notice::Changes(Batch::new(*source, cluster, self.origin, changes, listed))));
            }
            // Even to a full inbox, since catching up compares only what the watch has delivered.
            for (key, position) in self.replaced.iter().filter(|_| subscriber.is_own()) {
                notices.push((inbox, Notice::Replaced { key: key.clone(), position: *position }));
            }
        }
        for (inbox, notice) in &notices {
            inbox.announce(notice.weight());
        }
        drop(self.journal);
        for (inbox, notice) in notices {
            inbox.send(notice);
        }
    }
}

impl Subscriber {
    fn source(&self) -> &Source {
        &self.inbox.spec.sources[self.source]
    }

    fn is_own(&self) -> bool {
        self.source().is_own
    }

    fn takes_deletions(&self) -> bool {
        self.is_own() && self.inbox.spec.deliveries != Deliveries::None
    }

    fn may_trigger(&self, change: &Change) -> bool {
        self.source().may_trigger(change)
    }
}
