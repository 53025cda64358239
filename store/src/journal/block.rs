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

/// Encodes entries as blocks, and hands each to `emit`.
pub(super) fn encode<E: AsRef<Entry>>(
    entries: impl IntoIterator<Item = E>,
    mut emit: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut entries = entries.into_iter().peekable();
    let (mut plain, mut fingerprints) = (Vec::new(), Vec::new());
    while let Some(entry) = entries.next() {
        codec::encode_entry(entry.as_ref(), &mut plain);
        fingerprints.extend(focus::fingerprint(&entry.as_ref().record));
        if plain.len() >= FULL_BYTES || entries.peek().is_none() {
            emit(&seal(&plain, std::mem::take(&mut fingerprints), entry.as_ref().position))?;
            plain.clear();
        }
    }
    Ok(())
}

impl AsRef<Entry> for Entry {
    fn as_ref(&self) -> &Entry {
        self
    }
}

/// Writes a file's blocks again, with the small ones joined and compressed. False if there is nothing to gain, or if
/// the file is damaged, which must stay to be seen.
pub(super) fn join(reader: &mut Reader, mut emit: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<bool> {
    let (mut plain, mut fingerprints, mut last) = (Vec::new(), Vec::new(), 0);
    let mut has_joined = false;
    loop {
        let block = match reader.next()? {
            Next::Block(block) => Some(block),
            Next::End => None,
            Next::Damage { .. } => return Ok(false),
        };
        let small = block.as_ref().and_then(|block| Some((block, block.parts()?.1.strip_prefix(&[PLAIN])?)));
        if let Some((block, entries)) = small {
            has_joined |= !plain.is_empty();
            plain.extend_from_slice(entries);
            fingerprints.extend(block.fingerprints());
            last = block.last;
        }
        if plain.len() >= FULL_BYTES || (small.is_none() && !plain.is_empty()) {
            emit(&seal(&plain, std::mem::take(&mut fingerprints), last))?;
            plain.clear();
        }
        match &block {
            Some(block) if small.is_none() => emit(&with_header(&block.payload, block.size, block.last))?,
            Some(_) => {}
            None => return Ok(has_joined),
        }
    }
}

pub(super) fn seal(plain: &[u8], mut fingerprints: Vec<Fingerprint>, last: Position) -> Vec<u8> {
    fingerprints.sort_unstable();
    fingerprints.dedup();
    // A full block has far fewer than 65,536 records.
    let listed = [fingerprints.len() as u16].into_iter().chain(fingerprints);
    let mut payload: Vec<u8> = listed.flat_map(u16::to_le_bytes).collect();
    if plain.len() < WORTH_COMPRESSING {
        payload.push(PLAIN);
        payload.extend_from_slice(plain);
    } else {
        payload.push(COMPRESSED);
        payload.extend(dictionary::compress(plain, None));
    }
    with_header(&payload, plain.len(), last)
}

fn with_header(payload: &[u8], size: usize, last: Position) -> Vec<u8> {
    let mut block = Vec::with_capacity(HEADER_BYTES + payload.len());
    block.extend(MARKER);
    block.extend((payload.len() as u32).to_le_bytes());
    block.extend((size as u32).to_le_bytes());
    block.extend(last.to_le_bytes());
    block.extend(crc32fast::hash(payload).to_le_bytes());
    block.extend(crc32fast::hash(&block).to_le_bytes());
    block.extend_from_slice(payload);
    block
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
