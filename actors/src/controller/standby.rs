//! Bounds the deletions that a standby keeps for its takeover. It cannot know which of them the leader has handled.

use std::collections::BTreeSet;

use decklog_store::{Deletion, Key, Name, Position, State};

/// For each controller.
const MAX_DELETIONS: usize = 4096;

/// When each was seen, and its key and UID.
pub(super) struct KeptDeletions(BTreeSet<(Position, Key, String)>);

impl KeptDeletions {
    /// Those that are already pending for a controller, perhaps from before a restart.
    pub(super) fn of(state: &State, controller: &Name) -> Self {
        let mut kept = Self(BTreeSet::new());
        state.work(controller).flat_map(|(_, work)| &work.deletions).for_each(|deletion| kept.add(deletion));
        kept
    }

    pub(super) fn add(&mut self, Deletion { last, seen_on_standby, .. }: &Deletion) {
        self.0.extend(seen_on_standby.map(|seen| (seen, last.key().clone(), last.uid().into())));
    }

    /// Takes out one that no longer fits.
    pub(super) fn pop_excess(&mut self) -> Option<(Key, String)> {
        let (_, key, uid) = (self.0.len() > MAX_DELETIONS).then(|| self.0.pop_first())??;
        Some((key, uid))
    }
}

#[cfg(test)]
mod tests {
    use decklog_store::{Kind, Object, Scope, object::Parsed};

    use super::*;

    #[test]
    fn the_one_that_was_seen_first_goes_first_whatever_its_version() {
        let (mut kept, scope) =
            (KeptDeletions::of(&State::default(), &"c".into()), Scope::all(Kind::namespaced("v1", "Pod", "pods")));
        for seen in 0..=MAX_DELETIONS as u64 {
            let json = format!(r#"{{"metadata": {{"name": "n{seen}", "resourceVersion": "{}"}}}}"#, 9999 - seen);
            let parsed = Parsed::new(json.as_bytes()).unwrap();
            let last = Object::new(&parsed, parsed.key(""), &scope, None).unwrap().into();
            kept.add(&Deletion { last, certain: true, seen_on_standby: Some(seen) });
        }
        assert_eq!([(); 2].map(|()| kept.pop_excess().map(|(key, _)| key)), [Some(Key::new("", "n0")), None]);
    }
}
