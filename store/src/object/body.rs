//! The compressed JSON that an object's versions share.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::{Dictionary, MAX_BYTES, dictionary};

#[derive(Serialize, Deserialize)]
pub(super) struct Body {
    size: u32,
    pub(super) dictionary_id: Option<u32>,
    #[serde(with = "serde_bytes")]
    pub(super) packed: Box<[u8]>,
    #[serde(skip)]
    dictionary: OnceLock<Arc<Dictionary>>,
}

impl Body {
    pub(super) fn new(json: &[u8], dictionary: Option<&Arc<Dictionary>>) -> Self {
        Self {
            size: json.len() as u32,
            dictionary_id: dictionary.map(|dictionary| dictionary.id()),
            // Copied, because shrinking in place would leave the allocator a hole per object.
            packed: dictionary::compress(json, dictionary.map(Arc::as_ref)).as_slice().into(),
            dictionary: dictionary.cloned().map(OnceLock::from).unwrap_or_default(),
        }
    }

    pub(super) fn size(&self) -> usize {
        self.size as usize
    }

    pub(super) fn json(&self) -> Option<Vec<u8>> {
        // Placeholders can make the stored form of an object longer than the limit.
        dictionary::decompress(&self.packed, self.size().min(8 * MAX_BYTES), self.dictionary.get().map(Arc::as_ref))
    }

    /// Gives a body that was read from disk its dictionary. False if that is not to be found.
    pub(super) fn link(&self, find: impl FnOnce(u32) -> Option<Arc<Dictionary>>) -> bool {
        match self.dictionary_id {
            Some(id) if self.dictionary.get().is_none() => find(id).map(|found| self.dictionary.set(found)).is_some(),
            _ => true,
        }
    }
}
