//! Bounds the deletions that a standby keeps for its takeover. It cannot know which of them the leader has handled.

use std::{collections::VecDeque, sync::Arc};

use decklog_store::{Name, Object, Record};

use crate::journal::Locked;

/// For each controller.
const MAX_DELETIONS: usize = 4096;

/// Oldest first. Absent until the first deletion since the engine started or last led.
#[derive(Default)]
pub(super) struct KeptDeletions(Option<VecDeque<Arc<Object>>>);

impl KeptDeletions {
    /// Takes in a deletion that the journal has as owed, and lets go of those that no longer fit.
    pub(super) fn add(&mut self, controller: &Name, deleted: &Arc<Object>, journal: &mut Locked<'_>) {
        let kept = self.0.get_or_insert_with(|| {
            let owed = journal.state().work(controller).flat_map(|(_, work)| &work.deletions);
            let mut earlier: Vec<_> =
                owed.map(|owed| owed.last.clone()).filter(|it| it.version() < deleted.version()).collect();
            earlier.sort_by(|a, b| a.version().cmp(&b.version()));
            earlier.into()
        });
        kept.push_back(deleted.clone());
        for oldest in kept.drain(..kept.len().saturating_sub(MAX_DELETIONS)) {
            let (controller, key, uid) = (controller.clone(), oldest.key().clone(), oldest.uid().into());
            journal.append(Record::Settled { controller, key, uid });
        }
    }
}
