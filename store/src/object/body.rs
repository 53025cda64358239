//! The JSON that an object's versions share: compressed, or as edits to that of a sibling.

use std::{borrow::Cow, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Packing, delta, packed::Packed};

#[derive(Serialize, Deserialize)]
pub(super) struct Body {
    pub(super) base: Arc<Packed>,
    #[serde(with = "serde_bytes")]
    pub(super) edits: Box<[u8]>,
    pub(super) checksum: u32,
}

impl Body {
    pub(super) fn new(json: &[u8], sibling: Option<&Self>, packing: Packing<'_>) -> Self {
        // Each record has a copy of its base, which must therefore be no larger than it has to be.
        let derived = sibling.filter(|it| it.base.size().abs_diff(json.len()) <= json.len() / 4).and_then(
            |Self { base, .. }| {
                let edits = delta::between(&base.json()?, json, base.compressed_size().min(json.len() / 4))?;
                Some((base.clone(), edits.as_slice().into()))
            },
        );
        let (base, edits) = derived.unwrap_or_else(|| (Arc::new(Packed::new(json, packing)), Box::default()));
        Self { base, edits, checksum: crc32fast::hash(json) }
    }

    pub(super) fn json(&self) -> Option<Cow<'_, [u8]>> {
        delta::edited(self.base.json()?, &self.edits)
    }
}
