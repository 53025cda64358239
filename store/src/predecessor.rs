//! What a cache takes over from one that kept other fields of the same objects before a restart.

use std::sync::Arc;

use crate::{Binding, Cache, CacheId, Form, Key, Object, Scope, State, cache::Slot, object::Parsed, withhold};

/// The cache that last held a scope's objects in another form, as it was when the engine started.
///
/// A cache with a new form starts out empty, so only this one can tell what was deleted while the engine was down.
#[derive(Clone, Debug)]
pub struct Predecessor(Cache);

impl Predecessor {
    /// Finds the predecessor of a cache that has yet to be synced.
    ///
    /// Ask before any cache of the cluster is synced: another controller may still use that one, and its sync forgets
    /// the objects that are gone.
    pub fn of(state: &State, cache: CacheId) -> Option<Self> {
        let cache = state.cache(cache).filter(|cache| !cache.is_confirmed())?;
        let scope = cache.scope();
        let is_candidate = |other: &&Cache| {
            // Metadata alone does not decode as the kind's type.
            let has_content = other.scope().form != Form::Metadata;
            let has_same_objects = other.scope().selects_all_of(scope) && scope.selects_all_of(other.scope());
            other.id() != cache.id() && !other.is_confirmed() && has_content && has_same_objects
        };
        let latest = state.caches_in(cache.cluster()).filter(is_candidate).max_by_key(|other| other.version())?;
        Some(Self(latest.clone()))
    }

    /// The last states, in the form of `cache`, of the objects that only the predecessor knew and that are gone.
    ///
    /// `cache` is as it was before its first list, which has `binding`. `is_listed` says whether that list has an
    /// object, given its key and its UID.
    pub fn deleted(
        &self,
        cache: &Cache,
        binding: &Binding,
        is_listed: impl Fn(&Key, &str) -> bool,
    ) -> Vec<Arc<Object>> {
        // An object that is not in another cluster, or in one that cannot be told from another, was not deleted.
        if binding.cluster.is_none() || self.0.binding().is_none_or(|known| known.cluster != binding.cluster) {
            return Vec::new();
        }
        let mut deleted = Vec::new();
        for (key, slot) in self.0.slots() {
            for object in last_states(slot) {
                // The cache has reported the deletion of whatever it once had, or its own list is about to.
                let is_known = object.version() <= cache.version()
                    || cache.slot(key).into_iter().flat_map(last_states).any(|own| own.uid() == object.uid());
                if !is_known && !is_listed(key, object.uid()) {
                    deleted.extend(in_form_of(cache.scope(), object).map(Arc::new));
                }
            }
        }
        deleted
    }
}

/// The last known state of each object that has had a key, oldest first. A response may be ahead of the watch.
fn last_states(slot: &Slot) -> impl Iterator<Item = &Arc<Object>> {
    let written = slot.last_written();
    let watched = slot.watched().filter(|watched| written.is_none_or(|written| written.uid() != watched.uid()));
    watched.into_iter().chain(written)
}

fn in_form_of(scope: &Scope, object: &Object) -> Option<Object> {
    let mut json = object.json();
    if object.has_placeholders() {
        json = withhold::without_placeholders(&scope.kind, &json).into_bytes().into();
    }
    Object::new(&Parsed::new(&json).ok()?, object.key().clone(), scope, None).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Entry, FieldSet, Record, Start, Via,
        samples::{pod, pods},
    };

    fn append(state: &mut State, record: Record) -> CacheId {
        state.apply(&Entry::new(state.position() + 1, state.time(), record));
        state.position()
    }

    fn open(state: &mut State, scope: Scope) -> CacheId {
        append(state, Record::Opened { cluster: "".into(), scope: Arc::new(scope) })
    }

    fn binding(cluster: &str) -> Binding {
        Binding { cluster: Some(cluster.into()), schema: None }
    }

    /// Syncs a cache at a version, with Pods whose UID is their name, and then restarts.
    fn live(state: &mut State, cache: CacheId, names: &[&str], version: u64) {
        for name in names {
            append(state, Record::Changed { cache, object: pod(name, name, version), via: Via::Sync });
        }
        append(state, Record::Synced { cache, began: 0, version: version.to_string(), binding: binding("home") });
        append(state, Record::Started(Arc::new(Start::default())));
    }

    fn deleted(state: &State, cache: CacheId, cluster: &str, listed: &[&str]) -> Vec<String> {
        let Some(predecessor) = Predecessor::of(state, cache) else { return Vec::new() };
        let gone = predecessor.deleted(state.cache(cache).unwrap(), &binding(cluster), |_, uid| listed.contains(&uid));
        gone.iter().map(|object| object.uid().to_owned()).collect()
    }

    fn trimmed() -> Scope {
        Scope { form: Form::Only(FieldSet::new(["spec".into()].into(), false).into()), ..pods() }
    }

    #[test]
    fn only_the_same_objects_of_the_same_cluster_can_be_missed() {
        let mut state = State::default();
        let whole = open(&mut state, pods());
        live(&mut state, whole, &["a", "b"], 5);
        let successor = open(&mut state, trimmed());
        assert_eq!(deleted(&state, successor, "home", &["a"]), ["b"]);
        assert_eq!(deleted(&state, successor, "elsewhere", &[]), [""; 0]);
        let narrower = open(&mut state, Scope { namespace: Some("other".into()), ..trimmed() });
        assert_eq!(deleted(&state, narrower, "home", &[]), [""; 0]);
    }

    #[test]
    fn a_deletion_is_found_once_however_often_the_form_changes() {
        let mut state = State::default();
        let whole = open(&mut state, pods());
        live(&mut state, whole, &["a", "b"], 5);
        let successor = open(&mut state, trimmed());
        live(&mut state, successor, &["a", "c"], 8);
        assert_eq!(deleted(&state, successor, "home", &[]), [""; 0]);
        assert_eq!(deleted(&state, whole, "home", &[]), ["c"]);
    }
}
