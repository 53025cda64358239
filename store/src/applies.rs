//! The applies that the state remembers. Forgetting one costs a request, and nothing else.

use std::sync::Arc;

use imbl::OrdMap;

use crate::{Applied, ApplyId, Cache, Object, Position};

/// No watch tells of the deletion of an object that is in no cache, so only the latest of those are remembered.
const MAX_UNCACHED: usize = 32_768;

#[derive(Clone, Debug, Default)]
pub(crate) struct Applies(OrdMap<ApplyId, (Position, Arc<Applied>)>);

impl Applies {
    pub(crate) fn get(&self, id: &ApplyId) -> Option<&(Position, Arc<Applied>)> {
        self.0.get(id)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&ApplyId, &(Position, Arc<Applied>))> {
        self.0.iter()
    }

    pub(crate) fn insert<'a>(
        &mut self,
        position: Position,
        id: &ApplyId,
        applied: &Arc<Applied>,
        caches: impl Iterator<Item = &'a Cache>,
    ) {
        let is_new = self.0.insert(id.clone(), (position, applied.clone())).is_none();
        if is_new && self.0.len() > MAX_UNCACHED && self.0.len().is_multiple_of(MAX_UNCACHED / 8) {
            self.trim(&Vec::from_iter(caches));
        }
    }

    pub(crate) fn remove(&mut self, id: &ApplyId) {
        self.0.remove(id);
    }

    pub(crate) fn remove_object(&mut self, object: &Object) {
        if self.0.is_empty() {
            return;
        }
        let first = ApplyId { key: object.key().clone(), resource: "".into(), manager: "".into() };
        let of_key = self.0.range(first..).take_while(|(id, _)| id.key == *object.key());
        let of_object = of_key.filter(|(_, (_, applied))| applied.result.uid == object.uid());
        for id in Vec::from_iter(of_object.map(|(id, _)| id.clone())) {
            self.0.remove(&id);
        }
    }

    fn trim(&mut self, caches: &[&Cache]) {
        let mut uncached = Vec::new();
        for (id, (position, applied)) in &self.0 {
            if !caches.iter().flat_map(|cache| cache.get(&id.key)).any(|object| object.uid() == applied.result.uid) {
                uncached.push((*position, id.clone()));
            }
        }
        uncached.sort();
        for (_, id) in uncached.iter().rev().skip(MAX_UNCACHED) {
            self.0.remove(id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ApplyResult, Key};

    #[test]
    fn only_the_latest_applies_to_uncached_objects_are_remembered() {
        let id = |n: u64| ApplyId { key: Key::new("", &n.to_string()), resource: "jobs".into(), manager: "m".into() };
        let (uid, version) = ("u".into(), "1".into());
        let result = ApplyResult { uid, version, content: [0; 16], other_metadata: [0; 16] };
        let applied = Arc::new(Applied { request: [0; 16], sorted_request: [0; 16], result });
        let mut applies = Applies::default();
        for number in 0..50_000 {
            applies.insert(number, &id(number), &applied, std::iter::empty());
        }
        assert!(applies.0.len() <= MAX_UNCACHED + MAX_UNCACHED / 8);
        assert!(applies.get(&id(0)).is_none() && applies.get(&id(50_000 - MAX_UNCACHED as u64)).is_some());
    }
}
