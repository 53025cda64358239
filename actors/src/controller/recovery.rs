//! Finds the changes that a controller was never told of: in the caches after an overflow, and in the journal after a
//! restart.

use std::sync::Arc;

use decklog_store::{Cache, Object, Position, Record, State, Trigger, cache::Slot, journal::changes_between};

use super::actor::ControllerActor;
use crate::{
    Change,
    inbox::{Committed, Overflow},
};

impl ControllerActor {
    /// Takes in what has happened since its inbox filled up. Each object's changes count as one.
    pub(super) fn catch_up(&mut self) {
        let journal = self.environment.journal.lock();
        let Some(Overflow { state: before, triggered, due }) = self.inbox.end_overflow() else { return };
        let state = journal.state().clone();
        drop(journal);
        let (runner, now) = (self.runner.clone(), self.now());
        tracing::warn!(controller = &*runner.spec.name, "it fell behind its watches, and catches up from the caches");

        for cluster in self.work.clusters(|cluster| cluster.opened.is_some()) {
            self.restore(&state, &cluster);
        }
        for (_, work) in state.work(&runner.spec.name) {
            for deletion in &work.deletions {
                self.bound_deletions(deletion);
            }
        }
        let mut may_hide_changes = false;
        for (index, source) in runner.spec.sources.iter().enumerate() {
            for cache in state.caches().filter(|cache| source.is_of(cache)) {
                for (change, position) in differences(before.cache(cache.id()), cache) {
                    let ends_key = source.is_own && change.new.is_none();
                    let committed = Committed { change, position, json: None, ends_key, deletion: None };
                    self.route(index, committed, &state, now);
                }
                may_hide_changes |= !source.is_own && source.route.is_some() && cache.changed_at() > before.position();
            }
        }
        // A related object that came and went has left no difference, and a run may have seen it.
        if may_hide_changes {
            self.trigger_everything(&Trigger::Resync, &state, now);
        }
        for (key, position) in triggered {
            self.enqueue(&key, None, position);
        }
        for (key, due) in due {
            self.enqueue(&key, Some(due), state.position());
        }
        self.open_queues(&state);
    }

    /// Routes the changes that the last engine had journaled, and the controller had not got to.
    pub(super) fn recover_triggers(&mut self) {
        let (runner, environment, now) = (self.runner.clone(), self.environment.clone(), self.now());
        let Some(storage) = environment.journal.storage().filter(|_| runner.spec.journals_triggers) else { return };
        let state = environment.journal.view();
        let positions = state.routed(&runner.spec.name).unwrap_or(Position::MAX)..state.started_at();
        let caches = Vec::from_iter(self.caches(&state).map(Cache::id));
        let read = changes_between(&storage, positions, &caches, |then, cache, [old, new]| {
            for (index, _) in runner.spec.sources.iter().enumerate().filter(|(_, source)| source.is_of(cache)) {
                let (change, position) = (Change { old: old.clone(), new: new.clone() }, then.position());
                self.route(
                    index,
                    Committed { change, position, json: None, ends_key: false, deletion: None },
                    then,
                    now,
                );
            }
        });
        if let Err(error) = read {
            tracing::warn!(controller = &*runner.spec.name, %error, "cannot look for the triggers that a crash cut off");
        }
        self.note_routed();
    }

    /// Tells the journal that every change so far has become triggers, if that is so and is news.
    pub(super) fn note_routed(&mut self) {
        let spec = &self.runner.spec;
        if !spec.journals_triggers || !self.deferred.is_empty() {
            return;
        }
        let mut journal = self.environment.journal.lock();
        let is_behind = |routed| self.caches(journal.state()).any(|cache| cache.changed_at() > routed);
        if self.inbox.is_empty() && journal.state().routed(&spec.name).is_none_or(is_behind) {
            journal.append(Record::Routed(spec.name.clone()));
            self.routed_at = journal.state().time();
        }
    }

    fn caches<'a>(&'a self, state: &'a State) -> impl Iterator<Item = &'a Cache> {
        state.caches().filter(|cache| self.runner.spec.sources.iter().any(|source| source.is_of(cache)))
    }
}

/// The changes by which the watch turned one view of a cache into a later one, each with its position at the latest.
fn differences(before: Option<&Cache>, after: &Cache) -> Vec<(Change, Position)> {
    let watched = |cache: &Cache, like: &Object| {
        cache.slot(like.key()).and_then(Slot::watched).filter(|object| object.uid() == like.uid()).cloned()
    };
    let mut changes = Vec::new();
    for old in before.into_iter().flat_map(Cache::slots).flat_map(|(_, slot)| slot.watched()) {
        if watched(after, old).is_none() {
            changes.push((Change { old: Some(old.clone()), new: None }, after.changed_at()));
        }
    }
    for (slot, new) in after.slots().flat_map(|(_, slot)| Some((slot, slot.watched()?))) {
        let old = before.and_then(|before| watched(before, new));
        if !old.as_ref().is_some_and(|old| Arc::ptr_eq(old, new)) {
            changes.push((Change { old, new: Some(new.clone()) }, slot.watched_at()));
        }
    }
    changes
}
