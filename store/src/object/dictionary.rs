//! Compression with a dictionary per cache, since objects of one kind repeat each other.

use std::{
    cell::RefCell,
    fmt,
    io::Cursor,
    sync::{Arc, OnceLock},
};

use serde::{Deserialize, Serialize};
use zstd::zstd_safe::{CCtx, CDict, DCtx, DDict, compress_bound};

use super::Object;

const LEVEL: i32 = 1;
const DICTIONARY_BYTES: usize = 64 << 10;
/// A dictionary is every so many of the first objects. A smaller cache would not earn back its size.
const STRIDE: usize = 4;
const BYTES_PER_SAMPLE: usize = 8 << 10;

thread_local! {
    // Scratch space, which costs more to set up than an object costs to compress.
    static COMPRESSOR: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

/// Samples of JSON for zstd to refer to.
#[derive(Serialize, Deserialize)]
pub struct Dictionary {
    id: u32,
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
    #[serde(skip)]
    for_writing: OnceLock<CDict<'static>>,
    #[serde(skip)]
    for_reading: OnceLock<DDict<'static>>,
}

impl Dictionary {
    pub(crate) fn id(&self) -> u32 {
        self.id
    }
}

impl fmt::Debug for Dictionary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Dictionary({:08x})", self.id)
    }
}

/// Appends a frame to `into`.
pub(crate) fn compress(plain: &[u8], dictionary: Option<&Dictionary>, into: &mut Vec<u8>) {
    into.reserve(compress_bound(plain.len()));
    let end = into.len();
    let mut packed = Cursor::new(into);
    packed.set_position(end as u64);
    COMPRESSOR
        .with_borrow_mut(|context| match dictionary {
            Some(Dictionary { bytes, for_writing, .. }) => context.compress_using_cdict(
                &mut packed,
                plain,
                for_writing.get_or_init(|| CDict::create(bytes, LEVEL)),
            ),
            None => context.compress(&mut packed, plain, LEVEL),
        })
        .expect("the buffer holds the worst case");
}

/// Gives nothing unless `packed` is a frame of at most `size` bytes made with this dictionary.
pub(crate) fn decompress(packed: &[u8], size: usize, dictionary: Option<&Dictionary>) -> Option<Vec<u8>> {
    let mut plain = Vec::with_capacity(size);
    let written = DECOMPRESSOR.with_borrow_mut(|context| match dictionary {
        Some(Dictionary { bytes, for_reading, .. }) => {
            context.decompress_using_ddict(&mut plain, packed, for_reading.get_or_init(|| DDict::create(bytes)))
        }
        None => context.decompress(&mut plain, packed),
    });
    written.ok().map(|_| plain)
}

/// Collects a cache's first objects until there is enough for a dictionary.
///
/// zstd's own trainer would make objects an eighth smaller, and take 10 MB and 20 ms for each cache.
#[derive(Default)]
pub struct Trainer {
    objects: Vec<Arc<Object>>,
    bytes: usize,
}

impl Trainer {
    /// Takes one more object, and gives the dictionary once it has enough.
    ///
    /// It reads what the journal would, so withheld values never enter a dictionary.
    pub fn sample(&mut self, object: &Arc<Object>) -> Option<Dictionary> {
        object.has_own_base().then_some(())?;
        self.bytes += object.size().min(BYTES_PER_SAMPLE);
        self.objects.push(object.clone());
        if self.bytes < STRIDE * DICTIONARY_BYTES {
            return None;
        }
        let samples = std::mem::take(self).objects.into_iter().step_by(STRIDE).map(|object| object.stored_json());
        let bytes: Vec<_> = samples.flat_map(|json| json.into_iter().take(BYTES_PER_SAMPLE)).collect();
        Some(Dictionary {
            id: crc32fast::hash(&bytes),
            bytes,
            for_writing: OnceLock::new(),
            for_reading: OnceLock::new(),
        })
    }
}
