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
}

impl<'a> Intake<'a> {
    pub(super) fn new(feed: &'a Feed) -> Self {
        Self { feed, dictionary: feed.view().dictionary().cloned(), trainer: Trainer::default() }
    }

    /// Finds an object's metadata. One bad object is reported and holds up no other.
    pub(super) fn parse<'j>(&self, json: &'j [u8]) -> Option<(Parsed<'j>, Key)> {
        let parsed = Parsed::new(json).inspect_err(|error| self.report(error)).ok()?;
        let key = parsed.key(&self.feed.connection.cluster);
        Some((parsed, key))
    }

    pub(super) fn object(&mut self, parsed: &Parsed<'_>, key: Key) -> Option<Arc<Object>> {
        let object = Object::new(parsed, key, &self.feed.scope, self.dictionary.as_ref());
        let object = object.inspect_err(|error| self.report(error)).ok()?;
        if self.dictionary.is_none()
            && let Some(dictionary) = self.trainer.sample(&object).map(Arc::new)
        {
            self.feed.world.journal.append(Record::Trained { cache: self.feed.cache, dictionary: dictionary.clone() });
            self.dictionary = Some(dictionary);
        }
        Some(Arc::new(object))
    }

    fn report(&self, error: &InvalidObject) {
        tracing::error!(cluster = &*self.feed.connection.cluster, "skipping a {}: {error}", self.feed.scope.kind);
    }
}
