//! JSON that is compressed unless its cache is small, and which an object's siblings may share.

use std::{
    borrow::Cow,
    sync::{Arc, OnceLock, Weak},
};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{Dictionary, MAX_BYTES, dictionary};

/// JSON that this many objects share is kept in the clear too, which costs each a sixteenth of its size at most.
const SHARED_BY_MANY: usize = 16;

/// Unpacking JSON past this size takes most of the time of each of its changes, and LZ4 does that in half of zstd's.
pub(super) const LARGE_BYTES: usize = 64 << 10;
/// The byte before an LZ4 block.
const LZ4: u8 = 1;

/// How an object's JSON is kept.
#[derive(Clone, Copy)]
pub enum Packing<'a> {
    /// As it is, which costs nothing to read.
    Plain,
    /// Compressed, with the cache's dictionary if it has one.
    Compressed(Option<&'a Arc<Dictionary>>),
}

impl Packing<'_> {
    /// Whether it compresses, and has no dictionary for that yet.
    pub fn lacks_dictionary(self) -> bool {
        matches!(self, Self::Compressed(None))
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Packed {
    size: u32,
    pub(super) dictionary_id: Option<u32>,
    /// A zstd frame, an LZ4 block or the JSON itself, which the first byte tells apart.
    #[serde(with = "serde_bytes")]
    pub(super) bytes: Box<[u8]>,
    #[serde(skip)]
    dictionary: OnceLock<Arc<Dictionary>>,
    #[serde(skip)]
    unpacked: OnceLock<Box<[u8]>>,
}

impl Packed {
    pub(super) fn new(json: &[u8], packing: Packing<'_>) -> Self {
        let (bytes, dictionary) = match packing {
            Packing::Plain if json.starts_with(b"{") => (json.into(), None),
            Packing::Plain => return Self::new(json, Packing::Compressed(None)),
            Packing::Compressed(_) if json.len() > LARGE_BYTES => {
                let block = lz4::block::compress(json, None, false).expect("an object is within LZ4's limit of 2 GB");
                ([&[LZ4][..], &block].concat().into(), None)
            }
            // Copied, because shrinking in place would leave the allocator a hole per object.
            Packing::Compressed(dictionary) => {
                let mut frame = Vec::new();
                dictionary::compress(json, dictionary.map(Arc::as_ref), &mut frame);
                (frame.as_slice().into(), dictionary)
            }
        };
        Self {
            size: json.len() as u32,
            dictionary_id: dictionary.map(|dictionary| dictionary.id()),
            bytes,
            dictionary: dictionary.cloned().map(OnceLock::from).unwrap_or_default(),
            unpacked: OnceLock::new(),
        }
    }

    /// About how many bytes it takes compressed, whether or not it is.
    pub(super) fn compressed_size(&self) -> usize {
        if self.is_plain() { self.size() / 3 } else { self.bytes.len() }
    }

    fn is_plain(&self) -> bool {
        self.bytes.starts_with(b"{")
    }

    pub(super) fn size(&self) -> usize {
        self.size as usize
    }

    pub(super) fn json(self: &Arc<Self>) -> Option<Cow<'_, [u8]>> {
        if self.is_plain() {
            return Some(Cow::Borrowed(&self.bytes));
        }
        if let Some(json) = self.unpacked.get() {
            return Some(Cow::Borrowed(json));
        }
        // Placeholders can make the stored form of an object longer than the limit.
        let size = self.size().min(8 * MAX_BYTES);
        let json = match self.bytes.strip_prefix(&[LZ4]) {
            Some(block) => lz4::block::decompress(block, Some(size as i32)).ok()?,
            None => dictionary::decompress(&self.bytes, size, self.dictionary.get().map(Arc::as_ref))?,
        };
        Some(match Arc::strong_count(self) {
            SHARED_BY_MANY.. => Cow::Borrowed(self.unpacked.get_or_init(|| json.into())),
            _ => Cow::Owned(json),
        })
    }

    /// Gives what was read from disk its dictionary. False if that is not to be found.
    pub(super) fn link(&self, find: impl FnOnce(u32) -> Option<Arc<Dictionary>>) -> bool {
        match self.dictionary_id {
            Some(id) if self.dictionary.get().is_none() => find(id).map(|found| self.dictionary.set(found)).is_some(),
            _ => true,
        }
    }
}

/// Lets siblings that are read from disk share again. Each record has its own copy, so that it can be read alone.
#[derive(Default)]
pub(crate) struct Siblings {
    seen: HashMap<u32, Weak<Packed>>,
    sweep_at: usize,
}

impl Siblings {
    pub(super) fn share(&mut self, packed: &mut Arc<Packed>) {
        let seen = self.seen.entry(crc32fast::hash(&packed.bytes)).or_default();
        match seen.upgrade().filter(|seen| (&seen.bytes, seen.dictionary_id) == (&packed.bytes, packed.dictionary_id)) {
            Some(same) => *packed = same,
            None => *seen = Arc::downgrade(packed),
        }
        if self.seen.len() > self.sweep_at {
            self.seen.retain(|_, seen| seen.strong_count() > 0);
            self.sweep_at = 1024 + 2 * self.seen.len();
        }
    }
}
