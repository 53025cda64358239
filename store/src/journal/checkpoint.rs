//! Reads the state that a checkpoint holds.

use super::{
    Damage, Focus,
    block::Next,
    files::{self, FileId, Header},
};
use crate::{Record, State, object::Siblings, storage::Storage};

pub(super) fn read(storage: &dyn Storage, id: FileId, focus: &Focus) -> Result<State, Damage> {
    let damage = |offset, problem: &dyn ToString| Damage { file: id.name(), offset, problem: problem.to_string() };
    let (header, mut reader) = files::open(storage, id).map_err(|cause| damage(0, &cause))?;
    if !matches!(header, Header::Whole { .. }) {
        return Err(damage(0, &"the file's header is damaged"));
    }
    let (mut state, mut siblings, mut offset) = (State::default(), Siblings::default(), 0);
    loop {
        let block = match reader.next().map_err(|cause| damage(offset, &cause))? {
            Next::Block(block) if !focus.wants(block.fingerprints()) => continue,
            Next::Block(block) => block,
            Next::Damage { offset, problem } => return Err(damage(offset, &problem)),
            Next::End => return Err(damage(offset, &"the checkpoint is cut off")),
        };
        offset = block.offset;
        let entries = block.entries().ok_or_else(|| damage(offset, &"a block's records cannot be decoded"))?;
        for (mut entry, _) in entries.into_iter().filter(|(entry, _)| !focus.ignores(&entry.record)) {
            siblings.join(&mut entry.record);
            state.apply(&entry);
            if matches!(entry.record, Record::Checkpoint) {
                return Ok(state);
            }
        }
    }
}
