use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{Key, Kind};

/// The objects that an export kept. Of any other, it cannot even say whether it existed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Kept(BTreeMap<String, Option<BTreeSet<Key>>>);

impl Kept {
    /// Keeps one key of a kind or, given none, the whole kind.
    pub fn add(&mut self, kind: &Kind, key: Option<&Key>) {
        let keys = self.0.entry(kind.plural().into()).or_insert_with(|| Some(BTreeSet::new()));
        match (keys.as_mut(), key) {
            (Some(keys), Some(key)) => drop(keys.insert(key.clone())),
            _ => *keys = None,
        }
    }

    /// Whether it kept one key of a kind or, given none, the whole kind.
    pub fn has(&self, kind: &Kind, key: Option<&Key>) -> bool {
        let has_key = |keys: &BTreeSet<Key>| key.is_some_and(|key| keys.contains(key));
        self.0.get(kind.plural()).is_some_and(|keys| keys.as_ref().is_none_or(has_key))
    }
}
