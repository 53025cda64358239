//! Blocks: the unit that is compressed, checksummed, and lost if damaged.

use std::{
    borrow::Cow,
    io::{self, Read},
};

use super::{
    codec,
    focus::{self, Fingerprint},
};
use crate::{Entry, Position, object::dictionary};

/// The most that one block may hold.
pub const MAX_BLOCK_BYTES: usize = 64 << 20;
/// The most that one request, response or effect value may hold, which leaves its block room to spare.
pub const MAX_VALUE_BYTES: usize = 48 << 20;
/// A block is closed once it holds this much.
const FULL_BYTES: usize = 128 << 10;

/// Compressing a smaller block costs the most and saves the least. That waits until its segment is packed.
const WORTH_COMPRESSING: usize = 16 << 10;

/// The first byte of a block's entries says how they are stored. In format 1 they are a zstd frame, which starts so.
const FORMAT_1: u8 = 0x28;
const PLAIN: u8 = 0;
const COMPRESSED: u8 = 1;

const MARKER: [u8; 4] = *b"\xD1\xCEBK";
const HEADER_BYTES: usize = 28;

/// Makes blocks. Its buffers serve again and again, since one of each size would pin a page of the allocator's.
#[derive(Default)]
pub(super) struct Encoder {
    /// The entries of the next block.
    pub(super) plain: Vec<u8>,
    fingerprints: Vec<Fingerprint>,
    block: Vec<u8>,
}

impl Encoder {
    /// Encodes entries as blocks, and hands each to `emit`.
    pub(super) fn encode<E: AsRef<Entry>>(
        &mut self,
        entries: impl IntoIterator<Item = E>,
        mut emit: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut entries = entries.into_iter().peekable();
        while let Some(entry) = entries.next() {
            codec::encode_entry(entry.as_ref(), &mut self.plain);
            self.fingerprints.extend(focus::fingerprint(&entry.as_ref().record));
            if self.plain.len() >= FULL_BYTES || entries.peek().is_none() {
                emit(self.seal(entry.as_ref().position))?;
            }
        }
        // One large entry must not leave its size behind.
        if self.plain.capacity() > 16 * FULL_BYTES {
            *self = Self::default();
        }
        Ok(())
    }

    /// Ends a block, whose last entry has this position.
    pub(super) fn seal(&mut self, last: Position) -> &[u8] {
        let Self { plain, fingerprints, block } = self;
        fingerprints.sort_unstable();
        fingerprints.dedup();
        block.clear();
        block.extend([0; HEADER_BYTES]);
        // A full block has far fewer than 65,536 records.
        block.extend((fingerprints.len() as u16).to_le_bytes());
        block.extend(fingerprints.drain(..).flat_map(u16::to_le_bytes));
        if plain.len() < WORTH_COMPRESSING {
            block.push(PLAIN);
            block.extend_from_slice(plain);
        } else {
            block.push(COMPRESSED);
            dictionary::compress(plain, None, block);
        }
        let header = header(&block[HEADER_BYTES..], plain.len(), last);
        block[..HEADER_BYTES].copy_from_slice(&header);
        plain.clear();
        block
    }
}

impl AsRef<Entry> for Entry {
    fn as_ref(&self) -> &Entry {
        self
    }
}

/// Writes a file's blocks again, with the small ones joined and compressed. False if there is nothing to gain, or if
/// the file is damaged, which must stay to be seen.
pub(super) fn join(reader: &mut Reader, mut emit: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<bool> {
    let mut joined = Encoder::default();
    let mut last = 0;
    let mut has_joined = false;
    loop {
        let block = match reader.next()? {
            Next::Block(block) => Some(block),
            Next::End => None,
            Next::Damage { .. } => return Ok(false),
        };
        let small = block.as_ref().and_then(|block| Some((block, block.parts()?.1.strip_prefix(&[PLAIN])?)));
        if let Some((block, entries)) = small {
            has_joined |= !joined.plain.is_empty();
            joined.plain.extend_from_slice(entries);
            joined.fingerprints.extend(block.fingerprints());
            last = block.last;
        }
        if joined.plain.len() >= FULL_BYTES || (small.is_none() && !joined.plain.is_empty()) {
            emit(joined.seal(last))?;
        }
        match &block {
            Some(block) if small.is_none() => {
                emit(&[&header(&block.payload, block.size, block.last)[..], &block.payload].concat())?;
            }
            Some(_) => {}
            None => return Ok(has_joined),
        }
    }
}

fn header(payload: &[u8], size: usize, last: Position) -> Vec<u8> {
    let mut header = Vec::with_capacity(HEADER_BYTES);
    header.extend(MARKER);
    header.extend((payload.len() as u32).to_le_bytes());
    header.extend((size as u32).to_le_bytes());
    header.extend(last.to_le_bytes());
    header.extend(crc32fast::hash(payload).to_le_bytes());
    header.extend(crc32fast::hash(&header).to_le_bytes());
    header
}

/// What a file holds next.
pub(super) enum Next {
    Block(Block),
    Damage {
        offset: u64,
        problem: String,
    },
    /// Nothing whole, for now. A block that is cut off is being written, or was when its process died.
    End,
}

pub(super) struct Block {
    pub(super) offset: u64,
    /// The position of its last entry.
    pub(super) last: Position,
    size: usize,
    payload: Vec<u8>,
}

impl Block {
    pub(super) fn fingerprints(&self) -> impl Iterator<Item = Fingerprint> {
        self.parts().unwrap_or_default().0.as_chunks().0.iter().map(|bytes| u16::from_le_bytes(*bytes))
    }

    /// Its entries, each with its share of the block's length.
    pub(super) fn entries(&self) -> Option<Vec<(Entry, usize)>> {
        let stored = self.parts()?.1;
        let (format, plain) = match stored.split_first()? {
            (&FORMAT_1, _) => (1, Cow::Owned(dictionary::decompress(stored, self.size, None)?)),
            (&PLAIN, entries) => (2, Cow::Borrowed(entries)),
            (&COMPRESSED, frame) => (2, Cow::Owned(dictionary::decompress(frame, self.size, None)?)),
            _ => return None,
        };
        let (mut rest, mut entries, mut unshared) = (&*plain, Vec::new(), HEADER_BYTES + self.payload.len());
        while let before @ 1.. = rest.len() {
            let entry = codec::decode_entry(&mut rest, format)?;
            let share = unshared * (before - rest.len()) / before;
            unshared -= share;
            entries.push((entry, share));
        }
        Some(entries)
    }

    /// The fingerprints and the entries as they are stored.
    fn parts(&self) -> Option<(&[u8], &[u8])> {
        let (count, rest) = self.payload.split_first_chunk()?;
        rest.split_at_checked(2 * usize::from(u16::from_le_bytes(*count)))
    }
}

/// Reads a file's blocks, and finds the next one after damage.
pub(super) struct Reader {
    file: Box<dyn Read + Send>,
    buffer: Vec<u8>,
    /// The offset in the file of the buffer's first byte.
    offset: u64,
    in_damage: bool,
}

impl Reader {
    pub(super) fn new(file: Box<dyn Read + Send>, offset: u64) -> Self {
        Self {
            file: Box::new(io::BufReader::with_capacity(64 << 10, file)),
            buffer: Vec::new(),
            offset,
            in_damage: false,
        }
    }

    pub(super) fn next(&mut self) -> io::Result<Next> {
        while self.fill(HEADER_BYTES)? {
            let offset = self.offset;
            let number = |at: usize| u32::from_le_bytes(*self.buffer[at..].first_chunk().expect("within the header"));
            if !self.buffer.starts_with(&MARKER) || crc32fast::hash(&self.buffer[..24]) != number(24) {
                self.skip_to_marker()?;
                if std::mem::replace(&mut self.in_damage, true) {
                    continue;
                }
                return Ok(Next::Damage { offset, problem: "a block's header is damaged".into() });
            }
            let (length, size, checksum) = (number(4) as usize, number(8) as usize, number(20));
            let last = u64::from(number(12)) | (u64::from(number(16)) << 32);
            self.in_damage = length.max(size) > MAX_BLOCK_BYTES;
            if self.in_damage {
                self.skip_to_marker()?;
                let (claimed, limit) = (length.max(size), MAX_BLOCK_BYTES >> 20);
                return Ok(Next::Damage {
                    offset,
                    problem: format!("a block of {claimed} bytes is past the limit of {limit} MiB"),
                });
            }
            if !self.fill(HEADER_BYTES + length)? {
                break;
            }
            let payload = self.buffer[HEADER_BYTES..][..length].to_vec();
            self.consume(HEADER_BYTES + length);
            return Ok(if crc32fast::hash(&payload) == checksum {
                Next::Block(Block { offset, last, size, payload })
            } else {
                Next::Damage { offset, problem: "a block fails its checksum".into() }
            });
        }
        Ok(Next::End)
    }

    fn skip_to_marker(&mut self) -> io::Result<()> {
        self.fill(4096)?;
        let found = memchr::memmem::find(&self.buffer[1..], &MARKER);
        self.consume(found.map_or(self.buffer.len() - (MARKER.len() - 1), |at| at + 1));
        Ok(())
    }

    /// Whether the file had enough to make the buffer this long.
    fn fill(&mut self, length: usize) -> io::Result<bool> {
        let missing = length.saturating_sub(self.buffer.len());
        (&mut self.file).take(missing as u64).read_to_end(&mut self.buffer)?;
        Ok(self.buffer.len() >= length)
    }

    fn consume(&mut self, count: usize) {
        self.buffer.drain(..count);
        self.offset += count as u64;
    }
}
