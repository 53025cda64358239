//! Writes segments and checkpoints.

use std::{cell::RefCell, io, sync::Arc};

use jiff::Timestamp;

use super::{
    FORMAT, block, checkpoint,
    files::{self, FileId, Header, Role},
};
use crate::{
    Entry, Position, State,
    storage::{File, Storage},
};

/// The segment that is being written.
///
/// Nothing is ever appended after a failed write or a restart, so a torn block is always the end of its segment.
#[derive(Clone)]
pub struct Segment(Arc<dyn File>);

thread_local! {
    // Scratch space of the one thread that appends.
    static ENCODER: RefCell<block::Encoder> = RefCell::default();
}

impl Segment {
    /// Starts the segment whose first entry will have this position.
    ///
    /// On a full disk it leaves an empty file, whose name tells the next start that records are missing before it.
    pub fn create(storage: &dyn Storage, first: Position, now: Timestamp) -> io::Result<Self> {
        let id = FileId { first, role: Role::Segment };
        files::create(storage, &id.name(), now).map(Self).inspect_err(|_| {
            // The disk is tried again and again, and one such file is enough.
            let files = files::list(storage).unwrap_or_default();
            if let [.., (earlier, length), (newest, _)] = files[..]
                && newest == id
                && length < files::HEADER_BYTES as u64
            {
                storage.remove(&earlier.name()).ok();
            }
        })
    }

    /// Hands entries to the operating system, and tells `progress` the length of each block as it goes.
    pub fn append(&self, entries: &[Entry], mut progress: impl FnMut(u64)) -> io::Result<()> {
        // Taken, so that a panic leaves none of its entries to the next call.
        let mut encoder = ENCODER.take();
        encoder.encode(entries, |block| self.0.append(block).map(|()| progress(block.len() as u64)))?;
        ENCODER.set(encoder);
        Ok(())
    }

    /// Waits until what was appended would outlive a power cut.
    pub fn sync(&self) -> io::Result<()> {
        self.0.sync()
    }
}

/// Stores a state for readers to start from, and gives its length. It appears whole or not at all.
pub fn write_checkpoint(storage: &dyn Storage, state: &State) -> io::Result<u64> {
    const UNFINISHED: &str = "checkpoint.unfinished";
    let written = storage.create(UNFINISHED).and_then(|file| {
        let length = checkpoint::encode(state, |bytes| file.append(bytes))?;
        file.sync()?;
        storage.rename(UNFINISHED, &FileId { first: state.position() + 1, role: Role::Checkpoint }.name())?;
        Ok(length)
    });
    // On a full disk, the remains would keep it full.
    written.inspect_err(|_| drop(storage.remove(UNFINISHED)))
}

/// Compresses the segments that the checkpoint at `end` has closed, which were written a few records at a time.
///
/// Each is replaced whole or not at all, and a reader that has the old one open goes on with that.
pub fn pack_segments(storage: &dyn Storage, end: Position) -> io::Result<()> {
    const UNFINISHED: &str = "segment.unfinished";
    let earlier = files::list(storage)?.into_iter().map(|(id, _)| id).rev().skip_while(|id| id.first > end);
    for id in earlier.take_while(|id| id.role == Role::Segment) {
        let (Header::Whole { format: FORMAT, made }, mut reader) = files::open(storage, id)? else { continue };
        let packed = files::create(storage, UNFINISHED, made).and_then(|file| {
            if block::join(&mut reader, |block| file.append(block))? {
                file.sync()?;
                storage.rename(UNFINISHED, &id.name())?;
            }
            Ok(())
        });
        storage.remove(UNFINISHED).ok();
        packed?;
    }
    Ok(())
}
