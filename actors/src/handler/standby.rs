//! Bounds the deletions that a standby keeps for its takeover. It cannot know which of them the leader has handled.

use std::collections::VecDeque;

use decklog_store::{Key, Object};

/// For each controller.
const MAX_DELETIONS: usize = 4096;

/// Each one's key and UID, oldest first.
#[derive(Default)]
pub(super) struct KeptDeletions(VecDeque<(Key, String)>);

impl KeptDeletions {
    /// Takes in a deletion, and gives the one that no longer fits.
    pub(super) fn add(&mut self, deleted: &Object) -> Option<(Key, String)> {
        self.0.push_back((deleted.key().clone(), deleted.uid().into()));
        (self.0.len() > MAX_DELETIONS).then(|| self.0.pop_front())?
    }
}
