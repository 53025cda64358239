//! Finds objects by values that a function derives from them.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use imbl::{OrdMap, ordmap::DiffItem};

use super::{Cache, Slot};
use crate::{Key, Object};

/// Gives the values that an object is filed under.
pub type Indexer<V = String> = dyn Fn(&Object) -> Vec<V> + Send + Sync;

/// An index over one cache.
///
/// It catches up when asked, by the difference between the view that it last saw and the reader's. So it always
/// agrees with that view, overlay included, costs the watch nothing, and works on any position in a replay.
#[derive(Default)]
pub struct Index {
    seen: OrdMap<Key, Slot>,
    filed: BTreeSet<(String, Key)>,
    values: HashMap<Key, Vec<String>>,
}

impl Index {
    /// The objects of `cache` that `indexer` files under `value`, in order of their keys.
    pub fn find(&mut self, cache: &Cache, indexer: &Indexer, value: &str) -> Vec<Arc<Object>> {
        for item in self.seen.diff(&cache.slots) {
            let (key, object) = match item {
                DiffItem::Add(key, slot) | DiffItem::Update { new: (key, slot), .. } => (key, slot.visible()),
                DiffItem::Remove(key, _) => (key, None),
            };
            for old in self.values.remove(key).into_iter().flatten() {
                self.filed.remove(&(old, key.clone()));
            }
            if let Some(values) = object.map(|object| indexer(object)).filter(|values| !values.is_empty()) {
                self.filed.extend(values.iter().map(|value| (value.clone(), key.clone())));
                self.values.insert(key.clone(), values);
            }
        }
        self.seen = cache.slots.clone();
        let filed = self.filed.range((value.to_owned(), Key::new("", ""))..);
        filed.take_while(|(filed, _)| filed == value).flat_map(|(_, key)| cache.get(key)).cloned().collect()
    }
}
