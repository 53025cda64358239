//! Turns the server's JSON into objects for one cache.

use std::sync::Arc;

use actix::Addr;
use decklog_store::{
    Cache, Key, Object,
    cache::{Overlay, Slot},
    object::{Dictionary, InvalidObject, Packing, Parsed, Trainer, Unpacked},
};

use super::{KindSupervisor, Shared, Trained};

/// A cache with less JSON than this is not compressed. It would save little, and cost much of an event's time.
const SMALL_CACHE_BYTES: usize = 2 << 20;
/// Nor is an object with less JSON than this, in a cache of any size.
const SMALL_OBJECT_BYTES: usize = 1 << 10;

pub(super) struct Intake<'a> {
    pub(super) shared: &'a Shared,
    pub(super) supervisor: Addr<KindSupervisor>,
    dictionary: Option<Arc<Dictionary>>,
    trainer: Trainer,
    /// The last object made. In a first list, the next is often its sibling.
    last: Option<Arc<Object>>,
    pub(super) unpacked: Unpacked,
    /// How many objects a list has brought that are not yet in the cache.
    pub(super) listed: usize,
}

impl<'a> Intake<'a> {
    pub(super) fn new(shared: &'a Shared, supervisor: Addr<KindSupervisor>) -> Self {
        let dictionary = shared.view().dictionary().cloned();
        Self {
            shared,
            supervisor,
            dictionary,
            trainer: Trainer::default(),
            last: None,
            unpacked: Unpacked::default(),
            listed: 0,
        }
    }

    /// Finds an object's metadata. One bad object is reported and holds up no other.
    pub(super) fn parse<'j>(&self, json: &'j [u8]) -> Option<(Parsed<'j>, Key)> {
        let parsed = Parsed::new(json).inspect_err(|error| self.report(error)).ok()?;
        let key = parsed.key(&self.shared.config.connection.cluster);
        Some((parsed, key))
    }

    /// The object, and its JSON. It shares what it can with those in a view of the cache.
    pub(super) fn object(&mut self, cache: &Cache, parsed: &Parsed<'_>, key: Key) -> Option<(Arc<Object>, Vec<u8>)> {
        self.make(cache.watched_near(&key), cache, parsed, key)
    }

    /// The same for a watch event. If a response has already shown that state, its object serves again, and so does
    /// whatever was decoded from it or indexed for it.
    pub(super) fn event(&mut self, cache: &Cache, parsed: &Parsed<'_>, key: Key) -> Option<(Arc<Object>, Vec<u8>)> {
        let slot = cache.slot(&key);
        // A dictionary is trained on the objects that are made here, so none serves again until there is one.
        if let Some(Overlay::Present(shown)) = slot.and_then(Slot::overlay)
            && (shown.uid(), shown.version()) == (parsed.uid(), parsed.version())
            && !packing(self.objects(cache), parsed, self.dictionary.as_ref()).lacks_dictionary()
        {
            return Some((shown.clone(), parsed.normalized(&cache.scope().kind, &cache.scope().form)));
        }
        self.make(slot.map_or_else(|| cache.watched_near(&key), Slot::watched), cache, parsed, key)
    }

    fn make(
        &mut self,
        near: Option<&Arc<Object>>,
        cache: &Cache,
        parsed: &Parsed<'_>,
        key: Key,
    ) -> Option<(Arc<Object>, Vec<u8>)> {
        let similar = near.or(self.last.as_ref()).map(Arc::as_ref);
        let packing = packing(self.objects(cache), parsed, self.dictionary.as_ref());
        let made = Object::like_with(&mut self.unpacked, similar, parsed, key, cache.scope(), packing);
        let (object, json) = made.inspect_err(|error| self.report(error)).ok()?;
        let object = Arc::new(object);
        if packing.lacks_dictionary()
            && let Some(dictionary) = self.trainer.sample(&object).map(Arc::new)
        {
            self.supervisor.do_send(Trained(dictionary.clone()));
            self.dictionary = Some(dictionary);
        }
        self.last = Some(object.clone());
        Some((object, json))
    }

    /// How many the cache has, or is about to.
    fn objects(&self, cache: &Cache) -> usize {
        cache.slots().len().max(self.listed)
    }

    fn report(&self, error: &InvalidObject) {
        let config = &self.shared.config;
        tracing::error!(cluster = &*config.connection.cluster, "skipping a {}: {error}", config.scope.kind);
    }
}

/// How to keep an object in a cache that has so many like it.
pub(super) fn packing<'a>(objects: usize, parsed: &Parsed<'_>, dictionary: Option<&'a Arc<Dictionary>>) -> Packing<'a> {
    let is_small_cache = dictionary.is_none() && (objects + 1) * parsed.lean_size() <= SMALL_CACHE_BYTES;
    if is_small_cache || parsed.lean_size() <= SMALL_OBJECT_BYTES {
        return Packing::Plain;
    }
    Packing::Compressed(dictionary)
}
