//! Bounds the deletions that a standby keeps for its takeover. It cannot know which of them the leader has handled.

use std::collections::BTreeSet;

use decklog_store::{Key, Name, Object, State};

/// For each controller.
const MAX_DELETIONS: usize = 4096;

/// Each one's version with its length, which puts the oldest first, and its key and UID.
pub(super) struct KeptDeletions(BTreeSet<((usize, String), Key, String)>);

impl KeptDeletions {
    /// Those that a controller is owed already, perhaps from before a restart.
    pub(super) fn of(state: &State, controller: &Name) -> Self {
        let mut kept = Self(BTreeSet::new());
        let owed = state.work(controller).flat_map(|(_, work)| &work.deletions);
        owed.filter(|deletion| deletion.is_spare).for_each(|deletion| kept.add(&deletion.last));
        kept
    }

    pub(super) fn add(&mut self, deleted: &Object) {
        let version = deleted.version().0;
        self.0.insert(((version.len(), version.into()), deleted.key().clone(), deleted.uid().into()));
    }

    /// Takes out one that no longer fits.
    pub(super) fn pop_excess(&mut self) -> Option<(Key, String)> {
        let (_, key, uid) = (self.0.len() > MAX_DELETIONS).then(|| self.0.pop_first())??;
        Some((key, uid))
    }
}
