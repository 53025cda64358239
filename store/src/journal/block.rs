//! Blocks: the unit that is compressed, checksummed, and lost if damaged.

use std::io::{self, Read};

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
        codec::encode(entry.as_ref(), &mut plain);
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

pub(super) fn seal(plain: &[u8], mut fingerprints: Vec<Fingerprint>, last: Position) -> Vec<u8> {
    fingerprints.sort_unstable();
    fingerprints.dedup();
    // A full block has far fewer than 65,536 records.
    let listed = [fingerprints.len() as u16].into_iter().chain(fingerprints);
    let mut packed: Vec<u8> = listed.flat_map(u16::to_le_bytes).collect();
    packed.extend(dictionary::compress(plain, None));
    let mut block = Vec::with_capacity(HEADER_BYTES + packed.len());
    block.extend(MARKER);
    block.extend((packed.len() as u32).to_le_bytes());
    block.extend((plain.len() as u32).to_le_bytes());
    block.extend(last.to_le_bytes());
    block.extend(crc32fast::hash(&packed).to_le_bytes());
    block.extend(crc32fast::hash(&block).to_le_bytes());
    block.extend(packed);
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
    packed: Vec<u8>,
}

impl Block {
    pub(super) fn fingerprints(&self) -> impl Iterator<Item = Fingerprint> {
        self.parts().unwrap_or_default().0.as_chunks().0.iter().map(|bytes| u16::from_le_bytes(*bytes))
    }

    /// Its entries, each with its share of the block's length.
    pub(super) fn entries(&self) -> Option<Vec<(Entry, usize)>> {
        let plain = dictionary::decompress(self.parts()?.1, self.size, None)?;
        let (mut rest, mut entries, mut unshared) = (plain.as_slice(), Vec::new(), HEADER_BYTES + self.packed.len());
        while let before @ 1.. = rest.len() {
            let entry = codec::decode(&mut rest)?;
            let share = unshared * (before - rest.len()) / before;
            unshared -= share;
            entries.push((entry, share));
        }
        Some(entries)
    }

    /// The fingerprints and the compressed entries.
    fn parts(&self) -> Option<(&[u8], &[u8])> {
        let (count, rest) = self.packed.split_first_chunk()?;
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
            let packed = self.buffer[HEADER_BYTES..][..length].to_vec();
            self.consume(HEADER_BYTES + length);
            return Ok(if crc32fast::hash(&packed) == checksum {
                Next::Block(Block { offset, last, size, packed })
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
