//! Bounds a journal by dropping whole generations: a checkpoint and the segments behind it.

use std::{io, time::Duration};

use jiff::Timestamp;

use super::files::{self, FileId, Role};
use crate::{Position, snapshot::Snapshot, storage::Storage};

/// The size limit never takes a journal below this many generations.
const KEPT_GENERATIONS: usize = 3;

/// How much history is kept. What is kept always replays.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    /// The most that the journal and the snapshot may hold. 1 GiB by default.
    pub bytes: u64,
    /// How long records are kept, if they fit. 30 days by default.
    pub age: Duration,
}

impl Default for Retention {
    fn default() -> Self {
        Self { bytes: 1 << 30, age: Duration::from_secs(30 * 24 * 60 * 60) }
    }
}

impl Retention {
    /// Whether to start a new generation. Checkpoints never take more than half of what is written.
    pub fn wants_checkpoint(&self, last_checkpoint: u64, appended: u64, age: Duration) -> bool {
        appended >= self.generation_bytes(last_checkpoint) || (appended >= last_checkpoint && age >= self.age / 8)
    }

    fn generation_bytes(&self, checkpoint: u64) -> u64 {
        // Short enough that a reader reaches any position from the checkpoint before it within a second.
        (2 * checkpoint).max((self.bytes / 16).min(16 << 20))
    }

    /// Drops what is past the limits, but nothing that a run which started at `pinned` needs.
    pub fn enforce(&self, storage: &dyn Storage, pinned: Position, now: Timestamp) -> io::Result<()> {
        let files = files::list(storage)?;
        let generations: Vec<_> = files.chunk_by(|_, (next, _)| next.role == Role::Segment).collect();
        let newest_checkpoint =
            files.iter().rfind(|(id, _)| id.role == Role::Checkpoint).map_or(0, |(_, length)| *length);
        // The newest generation will grow, and end in another checkpoint, before this is called again.
        let growth = self.generation_bytes(newest_checkpoint) + newest_checkpoint;
        let snapshot = storage.snapshot_folder().map(Snapshot::new);
        let (saved, bad) = snapshot.as_ref().map(Snapshot::bytes).unwrap_or_default();
        // The next save may be the first, or larger. sled's smallest store would take all of a tiny limit.
        let next_save = snapshot.as_ref().map_or(0, |_| saved.max(2 * newest_checkpoint).min(self.bytes / 2));
        let mut total = growth + next_save + files.iter().map(|(_, length)| length).sum::<u64>();
        if total + bad > self.bytes {
            snapshot.map(|snapshot| snapshot.discard_bad());
        }

        for (index, pair) in generations.windows(2).enumerate() {
            let (oldest, (successor, _)) = (pair[0], pair[1][0]);
            let is_over_size = total > self.bytes;
            let can_shrink = generations.len() - index > KEPT_GENERATIONS;
            if successor.first > pinned || !((is_over_size && can_shrink) || self.is_expired(storage, successor, now)) {
                if is_over_size && generations.len() - index == KEPT_GENERATIONS {
                    tracing::warn!(
                        limit = self.bytes,
                        "three checkpoints do not fit the journal's size limit; keeping three"
                    );
                }
                break;
            }
            // From the front, so that a crash half way leaves no hole behind a checkpoint.
            for (id, length) in oldest {
                storage.remove(&id.name())?;
                total -= length;
            }
        }
        Ok(())
    }

    /// For a disk that has filled before the size limit was reached: drops a bad snapshot, or else the oldest
    /// generation that can be spared, or else the snapshot.
    pub fn make_room(storage: &dyn Storage) -> io::Result<()> {
        let snapshot = storage.snapshot_folder().map(Snapshot::new);
        if snapshot.as_ref().is_some_and(Snapshot::discard_bad) {
            return Ok(());
        }
        let files = files::list(storage)?;
        let mut generations = files.chunk_by(|_, (next, _)| next.role == Role::Segment);
        let Some(oldest) = generations.next().filter(|_| generations.count() >= KEPT_GENERATIONS) else {
            snapshot.iter().for_each(Snapshot::discard);
            return Ok(());
        };
        oldest.iter().try_for_each(|(id, _)| storage.remove(&id.name()))
    }

    /// Whether everything before this checkpoint is too old to keep.
    fn is_expired(&self, storage: &dyn Storage, checkpoint: FileId, now: Timestamp) -> bool {
        let age = files::made(storage, checkpoint).and_then(|made| Duration::try_from(now.duration_since(made)).ok());
        age.is_some_and(|age| age > self.age)
    }
}
