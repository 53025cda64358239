//! A whole state as the bytes of one file, which is a checkpoint or the contents of the snapshot.

use std::io::{self, Read};

use super::{
    Damage, FORMAT, Focus,
    block::{self, Next},
    files::{self, FileId, Header},
};
use crate::{Record, State, object::Siblings, storage::Storage};

/// Hands the bytes to `emit` a block at a time, and gives their length.
pub(crate) fn encode(state: &State, mut emit: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<u64> {
    let mut length = 0;
    let mut emit = |bytes: &[u8]| emit(bytes).map(|()| length += bytes.len() as u64);
    emit(&files::header(FORMAT, state.time()))?;
    let entries = state.outline().into_iter().chain(state.objects()).chain(state.applies()).chain([state.end()]);
    block::Encoder::default().encode(entries, emit)?;
    Ok(length)
}

pub(super) fn read(storage: &dyn Storage, id: FileId, focus: &Focus) -> Result<State, Damage> {
    let file = storage.read(&id.name()).map_err(|cause| (0, cause.to_string()));
    file.and_then(|file| decode(file, focus)).map_err(|(offset, problem)| Damage { file: id.name(), offset, problem })
}

/// Gives the state, or else the offset of a problem and what it is.
pub(crate) fn decode(file: Box<dyn Read + Send>, focus: &Focus) -> Result<State, (u64, String)> {
    let (header, mut reader) = files::begin(file).map_err(|cause| (0, cause.to_string()))?;
    if !matches!(header, Header::Whole { format: ..=FORMAT, .. }) {
        return Err((0, "the file's header is damaged".into()));
    }
    let (mut state, mut siblings, mut offset) = (State::default(), Siblings::default(), 0);
    loop {
        let block = match reader.next().map_err(|cause| (offset, cause.to_string()))? {
            Next::Block(block) if !focus.wants(block.fingerprints()) => continue,
            Next::Block(block) => block,
            Next::Damage { offset, problem } => return Err((offset, problem)),
            Next::End => return Err((offset, "the checkpoint is cut off".into())),
        };
        offset = block.offset;
        let entries = block.entries().ok_or_else(|| (offset, "a block's records cannot be decoded".into()))?;
        for (mut entry, _) in entries.into_iter().filter(|(entry, _)| !focus.ignores(&entry.record)) {
            siblings.join(&mut entry.record);
            state.apply(&entry);
            if matches!(entry.record, Record::Checkpoint) {
                return Ok(state);
            }
        }
    }
}
