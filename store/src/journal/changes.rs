//! Reads back what watches and lists did to some caches.

use std::{collections::HashMap, ops::Range, sync::Arc};

use super::{Focus, History, Item, Moment};
use crate::{Cache, CacheId, Error, Object, Position, Record, State, storage::Storage};

/// Calls `each` for every change to these caches within some positions, apart from their first lists.
///
/// It is given the state just after the change, the cache, and the object before and after.
pub fn changes_between(
    storage: &Arc<dyn Storage>,
    positions: Range<Position>,
    caches: &[CacheId],
    mut each: impl FnMut(&State, &Cache, [Option<Arc<Object>>; 2]),
) -> Result<(), Error> {
    if positions.is_empty() {
        return Ok(());
    }
    // Mostly there is none, and then the state need not be built.
    let end = Moment::Position(positions.end - 1);
    let mut skimming = History::skim(storage.clone(), positions.start);
    skimming.end_at(end);
    let is_wanted = |record: &Record| record.cache().is_some_and(|cache| caches.contains(&cache));
    if !skimming.any(|item| matches!(item, Ok(Item::Entry(entry)) if is_wanted(&entry.record))) {
        return Ok(());
    }

    let start = Moment::Position(positions.start.saturating_sub(1));
    let mut history = History::open_near(storage.clone(), start, Focus::default())?;
    let first = history.advance_to(start)?.clone();
    history.end_at(end);
    let mut changed = HashMap::new();
    while let Some(item) = history.next().transpose()? {
        let Item::Entry(entry) = item else { continue };
        let (cache, object, new) = match entry.record {
            Record::Changed { cache, object, .. } => (cache, object.clone(), Some(object)),
            Record::Removed { cache, object, .. } => (cache, object, None),
            _ => continue,
        };
        let known = changed.insert((cache, object.key().clone()), new.clone());
        let old = known.unwrap_or_else(|| first.watched(cache, object.key()).cloned());
        let state = history.state();
        if let Some(cache) = state.cache(cache).filter(|it| caches.contains(&cache) && it.binding().is_some()) {
            each(state, cache, if new.is_some() { [old, new] } else { [Some(object), None] });
        }
    }
    Ok(())
}
