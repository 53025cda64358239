//! The names and headers of a journal's files.

use std::{
    io::{self, Read},
    sync::Arc,
};

use jiff::Timestamp;

use super::block;
use crate::{
    Error, Position,
    storage::{File, Storage},
};

/// The version of the format that this build writes, and the newest that it reads.
pub const FORMAT: u32 = 2;

const MAGIC: &[u8; 8] = b"DECKLOG\n";
pub(super) const HEADER_BYTES: usize = 24;

/// A checkpoint sorts before the segment that it is the starting state of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    Checkpoint,
    Segment,
}

/// A file of the journal. `first` is a segment's first position, and the one after a checkpoint's last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FileId {
    pub(super) first: Position,
    pub(super) role: Role,
}

impl FileId {
    pub(super) fn name(self) -> String {
        format!("{:020}.{}", self.first, if self.role == Role::Segment { "segment" } else { "checkpoint" })
    }

    fn parse(name: &str) -> Option<Self> {
        let first = name.split_once('.')?.0.parse().ok().filter(|first| (1..1 << 63).contains(first))?;
        [Role::Checkpoint, Role::Segment].map(|role| Self { first, role }).into_iter().find(|id| id.name() == name)
    }
}

/// The journal's files in order, with their lengths.
pub(super) fn list(storage: &dyn Storage) -> io::Result<Vec<(FileId, u64)>> {
    let named = storage.list()?.into_iter().filter_map(|(name, length)| Some((FileId::parse(&name)?, length)));
    let mut files: Vec<_> = named.collect();
    files.sort();
    Ok(files)
}

pub(super) fn header(format: u32, made: Timestamp) -> Vec<u8> {
    let mut header = [&MAGIC[..], &format.to_le_bytes(), &made.as_microsecond().to_le_bytes()].concat();
    header.extend(crc32fast::hash(&header).to_le_bytes());
    header
}

pub(super) fn create(storage: &dyn Storage, name: &str, made: Timestamp) -> io::Result<Arc<dyn File>> {
    let file = storage.create(name)?;
    file.append(&header(FORMAT, made))?;
    Ok(file)
}

pub(super) enum Header {
    Whole { format: u32, made: Timestamp },
    Cut,
    Damaged,
}

pub(super) fn open(storage: &dyn Storage, id: FileId) -> io::Result<(Header, block::Reader)> {
    begin(storage.read(&id.name())?)
}

pub(super) fn begin(mut file: Box<dyn Read + Send>) -> io::Result<(Header, block::Reader)> {
    let mut bytes = [0; HEADER_BYTES];
    let header = match file.read_exact(&mut bytes) {
        Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Header::Cut,
        Err(cause) => return Err(cause),
        Ok(()) => parse_header(&bytes).unwrap_or(Header::Damaged),
    };
    Ok((header, block::Reader::new(file, HEADER_BYTES as u64)))
}

/// When a file was made, if its header says.
pub(super) fn made(storage: &dyn Storage, id: FileId) -> Option<Timestamp> {
    if let (Header::Whole { made, .. }, _) = open(storage, id).ok()? { Some(made) } else { None }
}

fn parse_header(bytes: &[u8]) -> Option<Header> {
    let format = u32::from_le_bytes(*bytes[8..].first_chunk()?);
    let made = Timestamp::from_microsecond(i64::from_le_bytes(*bytes[12..].first_chunk()?)).ok()?;
    (header(format, made) == bytes).then_some(Header::Whole { format, made })
}

/// Refuses a journal that a later release has written to.
pub(crate) fn check_format(storage: &dyn Storage) -> Result<(), Error> {
    for (id, _) in list(storage).map_err(Error::io("read the journal in", storage))? {
        if let Ok((Header::Whole { format, .. }, _)) = open(storage, id)
            && format > FORMAT
        {
            return Err(Error::NewerFormat { place: storage.to_string(), found: format });
        }
    }
    Ok(())
}
