//! Finds the state that a restarted engine goes on from.

use std::sync::Arc;

use super::{
    Focus, History, Item, Moment,
    files::{self, Role},
};
use crate::{Error, State, snapshot::Snapshot, storage::Storage};

/// Where a journal left off.
#[derive(Default)]
pub struct Recovered {
    /// The state after the last record. The next segment starts at the position after it.
    pub state: State,
    /// Why the state may lack something. The engine then marks a gap and writes a checkpoint.
    pub loss: Option<String>,
    /// The length of the last checkpoint.
    pub checkpoint_bytes: u64,
    /// The length of the segments since.
    pub appended_bytes: u64,
    /// When the last checkpoint was made, or else the journal.
    pub began: Option<jiff::Timestamp>,
}

/// Reads the snapshot, or else the last checkpoint, and then the records behind it. Damage never fails it.
pub fn recover(storage: &Arc<dyn Storage>, snapshot: Option<&Snapshot>) -> Result<Recovered, Error> {
    let files = files::list(&**storage).map_err(Error::io("read the journal in", storage))?;
    let Some((newest, newest_length)) = files.last().copied() else {
        if let Some(snapshot) = snapshot {
            snapshot.discard();
        }
        return Ok(Recovered::default());
    };

    let mut from_snapshot = None;
    if let Some(snapshot) = snapshot
        && let Some(state) = snapshot.load()
    {
        let saved_at = state.position();
        let (history, damage) = read_to_end(History::resume(storage.clone(), state))?;
        // A snapshot that is ahead of the journal belongs to records that are lost.
        if history.reached() >= saved_at && history.is_whole() {
            from_snapshot = Some((history, damage));
        } else {
            snapshot.discard();
        }
    }
    let (history, damage) = match from_snapshot {
        Some(found) => found,
        None => read_to_end(History::open_near(storage.clone(), Moment::END, Focus::default())?)?,
    };

    let mut state = history.state().clone();
    let mut whole = history.is_whole();
    // A segment with no readable record keeps its name, unless it has nothing in it but a torn first block.
    let is_reusable = whole || newest_length <= files::HEADER_BYTES as u64;
    let floor = if is_reusable { newest.first - 1 } else { newest.first };
    whole &= state.position() >= floor;
    state.skip_to(floor);

    let checkpoint = files.iter().rposition(|(id, _)| id.role == Role::Checkpoint);
    Ok(Recovered {
        state,
        loss: (!whole).then(|| damage.unwrap_or_else(|| "records were lost before the last start".into())),
        began: files::made(&**storage, files[checkpoint.unwrap_or(0)].0),
        checkpoint_bytes: checkpoint.map_or(0, |index| files[index].1),
        appended_bytes: files[checkpoint.map_or(0, |index| index + 1)..].iter().map(|(_, length)| length).sum(),
    })
}

fn read_to_end(mut history: History) -> Result<(History, Option<String>), Error> {
    let mut last_damage = None;
    for item in &mut history {
        if let Item::Damage(damage) = item? {
            tracing::warn!(%damage, "the journal is damaged");
            last_damage = Some(damage.to_string());
        }
    }
    Ok((history, last_damage))
}
