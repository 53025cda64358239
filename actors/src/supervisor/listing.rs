//! A finished list, and how it differs from the cache.

use std::{collections::BTreeMap, sync::Arc};

use decklog_store::{
    Binding, Cache, CacheId, Key, Object, Position, Record, Version,
    cache::{Overlay, Slot},
};

use super::Shared;
use crate::Change;

/// What a consistent list found.
#[derive(Default)]
pub(super) struct Listing {
    /// The last position before the list was asked for.
    began: Position,
    pub(super) version: String,
    pub(super) binding: Binding,
    pub(super) objects: BTreeMap<Key, Listed>,
}

pub(super) enum Listed {
    /// The cache already has it.
    Same,
    Changed(Arc<Object>),
    /// The UID that was listed, and the later state that fetching it found. The watch will deliver that too.
    Ahead(Box<(String, Overlay)>),
}

/// A change on its way into the cache.
pub(super) struct Difference {
    pub(super) change: Change,
    /// False if nothing that a controller can have seen has changed.
    pub(super) is_news: bool,
}

impl Listing {
    pub(super) fn begin(shared: &Shared, binding: Binding) -> Self {
        Self { began: shared.config.journal.lock().state().position(), binding, ..Self::default() }
    }

    /// Whether an object that the cache has and the list lacks was deleted, and was not just in another cluster.
    pub(super) fn proves_deletions(&self, cache: &Cache) -> bool {
        let is_same_cluster = cache.binding().is_some_and(|known| known.cluster == self.binding.cluster);
        is_same_cluster && (cache.is_confirmed() || self.binding.cluster.is_some())
    }

    /// Whether it has the object with this key and UID.
    pub(super) fn has(&self, cache: &Cache, key: &Key, uid: &str) -> bool {
        match self.objects.get(key) {
            None => false,
            // It may be too large to keep, and so be in no cache.
            Some(Listed::Same) => cache.slot(key).and_then(Slot::watched).is_none_or(|object| object.uid() == uid),
            Some(Listed::Changed(object)) => object.uid() == uid,
            Some(Listed::Ahead(ahead)) => ahead.0 == uid,
        }
    }

    /// The changes that make the cache equal to the list.
    pub(super) fn differences(&self, cache: &Cache) -> Vec<Difference> {
        let mut differences = Vec::new();
        for (key, slot) in cache.slots() {
            self.compare(slot, self.objects.get(key), &mut differences);
        }
        for (_, listed) in self.objects.iter().filter(|(key, _)| cache.slot(key).is_none()) {
            self.compare(&Slot::default(), Some(listed), &mut differences);
        }
        differences
    }

    fn compare(&self, slot: &Slot, listed: Option<&Listed>, differences: &mut Vec<Difference>) {
        let mut push = |old: Option<&Arc<Object>>, new: Option<&Arc<Object>>| {
            // Fetching withheld values again changes nothing.
            let is_refill =
                old.zip(new).is_some_and(|(old, new)| old.has_placeholders() && old.stored_json() == new.stored_json());
            differences
                .push(Difference { change: Change { old: old.cloned(), new: new.cloned() }, is_news: !is_refill });
        };
        let watched = slot.watched();
        let (current, current_uid) = match listed {
            None => (None, None),
            Some(Listed::Same) => (watched, watched.map(|object| object.uid())),
            Some(Listed::Changed(object)) => (Some(object), Some(object.uid())),
            Some(Listed::Ahead(ahead)) => (watched.filter(|object| object.uid() == ahead.0), Some(ahead.0.as_str())),
        };
        let is_overridden = slot.overlay().is_some()
            && !slot.overlay_outlasts(self.began, Version(&self.version), current.map(Arc::as_ref));
        // An object that only a response has shown has been acted on like any other.
        let written = slot.visible().filter(|_| is_overridden);
        let is_gone = |object: &&Arc<Object>| Some(object.uid()) != current_uid;

        let gone_written = slot.last_written().filter(|_| is_overridden).filter(is_gone);
        let gone_watched =
            watched.filter(is_gone).filter(|object| gone_written.is_none_or(|w| w.uid() != object.uid()));
        gone_watched.into_iter().chain(gone_written).for_each(|gone| push(Some(gone), None));

        match (listed, current) {
            (Some(Listed::Changed(_)), _) => push(watched.filter(|object| !is_gone(object)), current),
            // The overlay showed something that the list says never happened.
            (Some(Listed::Same), Some(current))
                if is_overridden && written.is_none_or(|w| w.version() != current.version()) =>
            {
                push(written.filter(|object| !is_gone(object)), Some(current));
            }
            _ => {}
        }
    }

    /// Frees what only [`differences`](Self::differences) needs.
    pub(super) fn shrink(&mut self) {
        self.objects.retain(|_, listed| matches!(listed, Listed::Ahead(_)));
    }

    /// The record that confirms the cache, and what was fetched in a later state than the list's.
    pub(super) fn conclude(self, cache: CacheId) -> (Record, Vec<(Key, Overlay)>) {
        let Self { began, version, binding, objects } = self;
        let ahead = objects.into_iter().filter_map(|(key, listed)| match listed {
            Listed::Ahead(ahead) => Some((key, ahead.1)),
            _ => None,
        });
        (Record::Synced { cache, began, version, binding }, ahead.collect())
    }
}

#[cfg(test)]
mod tests {
    use decklog_store::{Entry, Kind, Scope, State, Via, object::Parsed};

    use super::*;

    fn scope() -> Scope {
        Scope::all(Kind::namespaced("v1", "Pod", "pods"))
    }

    /// `"u3"` is the object with UID `u` at version 3.
    fn object(spelling: &str) -> Arc<Object> {
        let (uid, version) = spelling.split_at(1);
        let json = format!(r#"{{"metadata":{{"name":"a","uid":"{uid}","resourceVersion":"{version}"}}}}"#);
        Arc::new(Object::new(&Parsed::new(json.as_bytes()).unwrap(), Key::new("", "a"), &scope(), None).unwrap())
    }

    fn changes(watched: Option<&str>, written: Option<&str>, listed: Option<Listed>) -> Vec<String> {
        let key = Key::new("", "a");
        let records = [
            Some(Record::Opened { cluster: "".into(), scope: Arc::new(scope()) }),
            watched.map(|spelling| Record::Changed { cache: 1, object: object(spelling), via: Via::Watch }),
            written.map(|spelling| Record::Overlaid {
                cache: 1,
                key: key.clone(),
                overlay: Overlay::Present(object(spelling)),
            }),
        ];
        let mut state = State::default();
        (1..).zip(records.into_iter().flatten()).for_each(|(position, record)| {
            state.apply(&Entry::new(position, state.time(), record));
        });
        let objects = listed.map(|listed| (key, listed)).into_iter().collect();
        let listing = Listing { began: 9, version: "5".into(), objects, ..Listing::default() };
        let spell =
            |side: Option<Arc<Object>>| side.map(|o| format!("{}{}", o.uid(), o.version().0)).unwrap_or_default();
        let differences = listing.differences(state.cache(1).unwrap()).into_iter();
        differences.map(|Difference { change, .. }| format!("{}>{}", spell(change.old), spell(change.new))).collect()
    }

    #[test]
    fn an_unchanged_object_makes_no_change() {
        assert_eq!(changes(Some("u1"), None, Some(Listed::Same)), [""; 0]);
    }

    #[test]
    fn a_new_uid_is_a_removal_and_then_a_creation() {
        assert_eq!(changes(Some("u1"), None, Some(Listed::Changed(object("v3")))), ["u1>", ">v3"]);
    }

    #[test]
    fn an_object_that_the_watch_never_delivered_is_still_removed() {
        assert_eq!(changes(None, Some("u2"), None), ["u2>"]);
        assert_eq!(changes(Some("u1"), Some("u2"), None), ["u2>"]);
        assert_eq!(changes(Some("u1"), Some("v3"), None), ["u1>", "v3>"]);
    }

    #[test]
    fn so_is_one_that_responses_alone_showed_both_made_and_deleted() {
        let (key, mut state) = (Key::new("", "a"), State::default());
        let gone = decklog_store::cache::Tombstone { uid: Some("u".into()), version: "2".into() };
        let overlays = [Overlay::Present(object("u2")), Overlay::Absent(gone)];
        let overlaid = overlays.map(|overlay| Record::Overlaid { cache: 1, key: key.clone(), overlay });
        let opened = Record::Opened { cluster: "".into(), scope: Arc::new(scope()) };
        for (position, record) in (1..).zip([opened].into_iter().chain(overlaid)) {
            state.apply(&Entry::new(position, state.time(), record));
        }
        let listing = Listing { began: 9, version: "5".into(), ..Listing::default() };
        let differences = listing.differences(state.cache(1).unwrap());
        assert!(matches!(&differences[..], [Difference { change: Change { old: Some(_), new: None }, .. }]));
    }

    #[test]
    fn a_write_that_a_restore_undid_is_a_change() {
        assert_eq!(changes(Some("u1"), Some("u8"), Some(Listed::Same)), ["u8>u1"]);
    }
}
