//! Turns the server's JSON into objects for one cache.

use std::sync::Arc;

use decklog_store::{
    Key, Object, Record,
    object::{Dictionary, InvalidObject, Parsed, Trainer},
};

use super::Feed;

pub(super) struct Intake<'a> {
    pub(super) feed: &'a Feed,
    dictionary: Option<Arc<Dictionary>>,
    trainer: Trainer,
    /// The last object made. In a first list, the next is often its sibling.
    last: Option<Arc<Object>>,
}

impl<'a> Intake<'a> {
    pub(super) fn new(feed: &'a Feed) -> Self {
        Self { feed, dictionary: feed.view().dictionary().cloned(), trainer: Trainer::default(), last: None }
    }

    /// Finds an object's metadata. One bad object is reported and holds up no other.
    pub(super) fn parse<'j>(&self, json: &'j [u8]) -> Option<(Parsed<'j>, Key)> {
        let parsed = Parsed::new(json).inspect_err(|error| self.report(error)).ok()?;
        let key = parsed.key(&self.feed.connection.cluster);
        Some((parsed, key))
    }

    pub(super) fn object(&mut self, parsed: &Parsed<'_>, key: Key) -> Option<Arc<Object>> {
        let near =
            self.feed.world.journal.lock().state().cache(self.feed.cache).and_then(|it| it.watched_near(&key)).cloned();
        let similar = near.as_deref().or(self.last.as_deref());
        let object = Object::like(similar, parsed, key, &self.feed.scope, self.dictionary.as_ref());
        let object = Arc::new(object.inspect_err(|error| self.report(error)).ok()?);
        if self.dictionary.is_none()
            && let Some(dictionary) = self.trainer.sample(&object).map(Arc::new)
        {
            self.feed.world.journal.append(Record::Trained { cache: self.feed.cache, dictionary: dictionary.clone() });
            self.dictionary = Some(dictionary);
        }
        Some(self.last.insert(object).clone())
    }

    fn report(&self, error: &InvalidObject) {
        tracing::error!(cluster = &*self.feed.connection.cluster, "skipping a {}: {error}", self.feed.scope.kind);
    }
}
