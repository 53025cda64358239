//! The JSON that an object's versions share: compressed, or as edits to that of a sibling.

use std::{borrow::Cow, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Dictionary, delta, packed::Packed};

#[derive(Serialize, Deserialize)]
pub(super) struct Body {
    pub(super) base: Arc<Packed>,
    #[serde(with = "serde_bytes")]
    pub(super) edits: Box<[u8]>,
pub(super) checksum: u32,
}

impl Body {
    pub(super) fn new(json: &[u8], sibling: Option<&Self>, dictionary: Option<&Arc<Dictionary>>) -> Self {
        let derived = sibling.and_then(|Self { base, .. }| {
            let edits = delta::between(&base.json()?, json, base.bytes.len())?;
            Some((base.clone(), edits.as_slice().into()))
        });
        let (base, edits) = derived.unwrap_or_else(|| (Arc::new(Packed::new(json, dictionary)), Box::default()));
Self { base, edits, checksum: crc32fast::hash(json) }
    }

    pub(super) fn json(&self) -> Option<Cow<'_, [u8]>> {
        delta::edited(self.base.json()?, &self.edits)
    }
}
