//! Which numbers the objects of a kind hold between them, such as addresses or ports.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, btree_map::Entry},
    ops::RangeInclusive,
};

use imbl::{OrdMap, ordmap::DiffItem};

use super::{Cache, CacheId, Indexer, Slot};
use crate::Key;

/// A set of numbers, kept as merged ranges. A clone costs nothing and never changes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Numbers {
    /// The last number of each range, by its first. No two ranges touch.
    ranges: OrdMap<u128, u128>,
    len: usize,
}

impl Numbers {
    /// How many numbers it has.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether it has this one.
    pub fn contains(&self, number: u128) -> bool {
        self.range_of(number).is_some()
    }

    /// The lowest number in a range that it does not have. This takes logarithmic time, however wide the range.
    pub fn first_free(&self, within: RangeInclusive<u128>) -> Option<u128> {
        let start = *within.start();
        let free = self.range_of(start).map_or(Some(start), |(_, last)| last.checked_add(1));
        free.filter(|free| within.contains(free))
    }

    /// Its numbers as the fewest ranges, in order.
    pub fn ranges(&self) -> impl Iterator<Item = RangeInclusive<u128>> {
        self.ranges.iter().map(|(first, last)| *first..=*last)
    }

    /// Adds a number.
    pub fn insert(&mut self, number: u128) {
        if self.contains(number) {
            return;
        }
        let below = number.checked_sub(1).and_then(|below| self.range_of(below));
        let above = number.checked_add(1).and_then(|above| self.ranges.remove(&above));
        self.ranges.insert(below.map_or(number, |(first, _)| first), above.unwrap_or(number));
        self.len += 1;
    }

    /// Takes a number out.
    pub fn remove(&mut self, number: u128) {
        let Some((first, last)) = self.range_of(number) else { return };
        if first < number {
            self.ranges.insert(first, number - 1);
        } else {
            self.ranges.remove(&first);
        }
        if number < last {
            self.ranges.insert(number + 1, last);
        }
        self.len -= 1;
    }

    fn range_of(&self, number: u128) -> Option<(u128, u128)> {
        let (first, last) = self.ranges.get_prev(&number)?;
        (number <= *last).then_some((*first, *last))
    }
}

impl FromIterator<u128> for Numbers {
    fn from_iter<I: IntoIterator<Item = u128>>(numbers: I) -> Self {
        let mut set = Self::default();
        numbers.into_iter().for_each(|number| set.insert(number));
        set
    }
}

/// The numbers that are held in each pool, over caches whose scopes may overlap.
///
/// Like an [`Index`](super::Index), it catches up when asked, with only the objects that differ from its last view.
#[derive(Default)]
pub struct NumberIndex {
    seen: BTreeMap<CacheId, OrdMap<Key, Slot>>,
    held: HashMap<Key, Vec<(String, u128)>>,
    holders: BTreeMap<(String, u128), usize>,
    pools: HashMap<String, Numbers>,
}

impl NumberIndex {
    /// The numbers that `indexer` gives in `pool` for the newest state of each object.
    pub fn find(&mut self, caches: &[&Cache], indexer: &Indexer<(String, u128)>, pool: &str) -> Numbers {
        for key in self.changed(caches) {
            self.held.remove(&key).into_iter().flatten().for_each(|holding| self.release(holding));
            let object = caches.iter().flat_map(|cache| cache.get(&key)).max_by_key(|object| object.version());
            if let Some(holdings) = object.map(|object| indexer(object)).filter(|holdings| !holdings.is_empty()) {
                holdings.iter().for_each(|holding| self.hold(holding));
                self.held.insert(key, holdings);
            }
        }
        self.pools.get(pool).cloned().unwrap_or_default()
    }

    /// Moves on to this view, and gives the keys that differ in it.
    fn changed(&mut self, caches: &[&Cache]) -> BTreeSet<Key> {
        let view = caches.iter().map(|cache| (cache.id(), cache.slots.clone())).collect();
        let (mut before, mut changed) = (std::mem::replace(&mut self.seen, view), BTreeSet::new());
        for (id, slots) in &self.seen {
            changed.extend(before.remove(id).unwrap_or_default().diff(slots).map(|item| match item {
                DiffItem::Add(key, _) | DiffItem::Update { new: (key, _), .. } | DiffItem::Remove(key, _) => {
                    key.clone()
                }
            }));
        }
        changed.extend(before.values().flat_map(OrdMap::keys).cloned());
        changed
    }

    fn hold(&mut self, holding: &(String, u128)) {
        *self.holders.entry(holding.clone()).or_default() += 1;
        self.pools.entry(holding.0.clone()).or_default().insert(holding.1);
    }

    fn release(&mut self, holding: (String, u128)) {
        let Entry::Occupied(mut holders) = self.holders.entry(holding) else { return };
        *holders.get_mut() -= 1;
        if *holders.get() == 0 {
            let ((pool, number), _) = holders.remove_entry();
            let numbers = self.pools.get_mut(&pool).expect("a held number is in its pool");
            numbers.remove(number);
            if numbers.is_empty() {
                self.pools.remove(&pool);
            }
        }
    }
}
