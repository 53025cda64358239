//! The actor that puts records on disk. Whatever can wait long on the disk, it leaves to background jobs.

use std::{
    io,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use actix::prelude::*;
use decklog_store::{
    Cache, Entry, Position, State,
    journal::{Recovered, Retention, Segment, pack_segments, write_checkpoint},
    snapshot::Snapshot,
    storage::Storage,
};
use jiff::Timestamp;
use tokio::time::Instant;

use super::{BATCH_ENTRIES, Journal};
use crate::{JournalStatus, host::between};

const SYNC_INTERVAL: Duration = Duration::from_millis(200);
const SNAPSHOT_INTERVAL: Duration = Duration::from_secs(60);
/// A save writes the whole snapshot, so it also waits for the journal to grow by this fraction of the last one.
const SNAPSHOT_SHARE: u64 = 4;
/// Caches of no more objects than this, and too small to compress, are read from the journal faster than from sled.
const FEW_OBJECTS: usize = 2000;
/// A run that blocks its thread never ends, and must not keep the journal growing.
const LONGEST_PIN: Duration = Duration::from_secs(3600);
/// How long a disk that failed is left alone.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Writer {
    journal: Arc<Journal>,
    storage: Arc<dyn Storage>,
    snapshot: Option<Snapshot>,
    retention: Retention,
    segment: Option<Segment>,
    /// The emptied list of the last entries, for the next to be gathered in.
    spare: Vec<Entry>,
    generation: Generation,
    /// Whether readers cannot make sense of new records until there is a checkpoint.
    needs_checkpoint: bool,
    snapshot_at: Instant,
    /// How much more the journal must grow before the next save.
    bytes_to_snapshot: u64,
    retry_at: Instant,
    is_sync_planned: bool,
    is_housekeeping: bool,
}

/// The last checkpoint and what has been appended since.
#[derive(Clone, Copy)]
struct Generation {
    checkpoint_bytes: u64,
    appended_bytes: u64,
    began: Timestamp,
}

impl Writer {
    pub(crate) fn new(
        journal: Arc<Journal>,
        storage: Arc<dyn Storage>,
        snapshot: Option<Snapshot>,
        retention: Retention,
        recovered: &Recovered,
    ) -> Self {
        let now = Instant::now();
        let Recovered { checkpoint_bytes, appended_bytes, began, .. } = *recovered;
        let began = began.unwrap_or_else(|| journal.host.now());
        Self {
            journal,
            storage,
            snapshot,
            retention,
            segment: None,
            spare: Vec::new(),
            generation: Generation { checkpoint_bytes, appended_bytes, began },
            needs_checkpoint: recovered.loss.is_some(),
            snapshot_at: now + SNAPSHOT_INTERVAL,
            bytes_to_snapshot: 0,
            retry_at: now,
            is_sync_planned: false,
            is_housekeeping: false,
        }
    }

    fn write(&mut self, context: &mut Context<Self>) {
        let now = Instant::now();
        let Generation { checkpoint_bytes, appended_bytes, began } = self.generation;
        let is_free = !self.is_housekeeping && now >= self.retry_at;
        let wants_checkpoint = self.needs_checkpoint
            || self.retention.wants_checkpoint(
                checkpoint_bytes,
                appended_bytes,
                between(began, self.journal.host.now()),
            );
        let wants_snapshot = self.due_snapshot().is_some();

        let mut head = self.journal.head.lock();
        let mut entries = std::mem::replace(&mut head.unwritten, std::mem::take(&mut self.spare));
        let status = head.status.clone();
        let cut = (is_free && (wants_checkpoint || wants_snapshot)).then(|| head.state.clone());
        drop(head);

        let written = self.append(&entries, context);
        entries.clear();
        if entries.capacity() <= BATCH_ENTRIES {
            self.spare = entries;
        }
        match (status, written, cut) {
            (JournalStatus::Closed, ..) => self.finish(context),
            (_, Err(cause), _) => self.fail(&cause),
            (JournalStatus::Gap(_), ..) => self.heal(context),
            (_, Ok(()), Some(state)) => self.keep_house(state, wants_checkpoint, context),
            (_, Ok(()), None) => {}
        }
    }

    fn due_snapshot(&self) -> Option<&Snapshot> {
        let is_large = |cache: &Cache| cache.dictionary().is_some() || cache.slots().len() > FEW_OBJECTS;
        let is_large = || self.journal.head.lock().state.caches().any(is_large);
        self.snapshot
            .as_ref()
            .filter(|_| self.bytes_to_snapshot == 0 && Instant::now() >= self.snapshot_at && is_large())
    }

    fn append(&mut self, entries: &[Entry], context: &mut Context<Self>) -> io::Result<()> {
        let (Some(first), Some(last)) = (entries.first(), entries.last()) else { return Ok(()) };
        // Taken, so that nothing is ever appended behind a failed write.
        let segment =
            self.segment.take().map_or_else(|| Segment::create(&*self.storage, first.position, first.time), Ok)?;
        segment.append(entries, |bytes| {
            self.generation.appended_bytes += bytes;
            self.bytes_to_snapshot = self.bytes_to_snapshot.saturating_sub(bytes);
            self.journal.head.lock().totals.bytes += bytes;
            // One call has ended and the next begins.
            self.journal.disk_calls.fetch_add(2, Relaxed);
        })?;
        self.segment = Some(segment);
        let mut head = self.journal.head.lock();
        head.written = last.position;
        self.journal.release(head);
        self.plan_sync(context);
        Ok(())
    }

    fn plan_sync(&mut self, context: &mut Context<Self>) {
        if std::mem::replace(&mut self.is_sync_planned, true) {
            return;
        }
        context.run_later(SYNC_INTERVAL, |writer, context| {
            let (segment, covered) = (writer.segment.clone(), writer.journal.head.lock().written);
            let job = writer.journal.host.clone().blocking(move || segment.map_or(Ok(()), |segment| segment.sync()));
            context.spawn(job.into_actor(writer).map(move |synced, writer, context| {
                writer.is_sync_planned = false;
                match synced {
                    Some(Err(cause)) => writer.fail(&cause),
                    _ if writer.journal.head.lock().written > covered => writer.plan_sync(context),
                    _ => {}
                }
            }));
        });
    }

    fn fail(&mut self, cause: &io::Error) {
        self.segment = None;
        self.retry_at = Instant::now() + RETRY_INTERVAL;
        self.journal.suspend(format!("cannot write to {}: {cause}", self.storage));
        self.make_room(cause);
        // These would start a segment after the lost records with no gap marked.
        self.journal.head.lock().unwritten.clear();
        self.journal.wake_writer();
    }

    /// On a volume smaller than the size limit, nothing else would ever free any space.
    fn make_room(&self, cause: &io::Error) {
        if matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) {
            Retention::make_room(&*self.storage).ok();
        }
    }

    /// Goes back to recording, behind a gap record and a checkpoint. If the disk still fails, the gap goes on.
    fn heal(&mut self, context: &mut Context<Self>) {
        if self.is_housekeeping || Instant::now() < self.retry_at {
            // Should the process die meanwhile, a segment beyond the last record tells the next one of the gap.
            let state = self.journal.view();
            if self.segment.take().is_some() {
                Segment::create(&*self.storage, state.position() + 1, state.time()).ok();
            }
            context.run_later(RETRY_INTERVAL, |writer, _| writer.journal.wake_writer());
            return;
        }
        let mut locked = self.journal.lock();
        if locked.head.status == JournalStatus::Closed {
            return;
        }
        let state = locked.state().clone();
        locked.resume();
        let marker = std::mem::take(&mut locked.head.unwritten);
        drop(locked);

        (self.segment, self.needs_checkpoint) = (None, true);
        match self.append(&marker, context) {
            Ok(()) => {
                let mut head = self.journal.head.lock();
                // A disk that took the marker too slowly has opened another gap meanwhile.
                let is_healed = head.status == JournalStatus::Recording;
                head.unmarked_gap.take_if(|_| is_healed);
                drop(head);
                if is_healed {
                    tracing::info!("the journal is recording again");
                }
                self.start_job(state, true, None, context);
            }
            Err(cause) => self.fail(&cause),
        }
    }

    /// Stores `state`, which the segment ends with, in the snapshot and perhaps as a checkpoint.
    fn keep_house(&mut self, state: State, checkpoint: bool, context: &mut Context<Self>) {
        let finished = self.segment.clone();
        if checkpoint {
            match Segment::create(&*self.storage, state.position() + 1, state.time()) {
                Ok(next) => self.segment = Some(next),
                Err(cause) => return self.fail(&cause),
            }
        }
        self.start_job(state, checkpoint, finished, context);
    }

    fn start_job(&mut self, state: State, checkpoint: bool, finished: Option<Segment>, context: &mut Context<Self>) {
        let (before, now) = (self.generation, Instant::now());
        if checkpoint {
            self.generation = Generation { appended_bytes: 0, began: self.journal.host.now(), ..before };
        }
        let snapshot = self.due_snapshot().cloned();
        if snapshot.is_some() {
            self.snapshot_at = now + SNAPSHOT_INTERVAL;
        }
        let (journal, storage, retention) = (self.journal.clone(), self.storage.clone(), self.retention);
        let job = move || {
            finished.map_or(Ok(()), |segment| segment.sync())?;
            let length = checkpoint.then(|| write_checkpoint(&*storage, &state)).transpose()?;
            let is_alive = |(_, began): &(Position, Timestamp)| between(*began, state.time()) < LONGEST_PIN;
            let pinned =
                journal.head.lock().open_runs.clone().into_iter().find(is_alive).map_or(Position::MAX, |(run, _)| run);
            if checkpoint {
                if let Err(cause) = pack_segments(&*storage, state.position()) {
                    tracing::warn!(%cause, "cannot compress a segment; it stays as it is");
                }
                retention.enforce(&*storage, pinned, state.time())?;
            }
            io::Result::Ok((length, snapshot.and_then(|snapshot| save(&snapshot, &state))))
        };
        self.is_housekeeping = true;
        context.spawn(self.journal.host.clone().blocking(job).into_actor(self).map(move |done, writer, _| {
            writer.is_housekeeping = false;
            match done.unwrap_or_else(|| Err(io::Error::other("the job panicked"))) {
                Ok((checkpoint_bytes, snapshot_bytes)) => {
                    if let Some(length) = checkpoint_bytes {
                        (writer.generation.checkpoint_bytes, writer.needs_checkpoint) = (length, false);
                    }
                    if let Some(length) = snapshot_bytes {
                        writer.bytes_to_snapshot = length / SNAPSHOT_SHARE;
                    }
                }
                Err(cause) => {
                    tracing::warn!(%cause, "cannot write a checkpoint; trying again later");
                    writer.make_room(&cause);
                    writer.needs_checkpoint |= checkpoint;
                    writer.retry_at = Instant::now() + 10 * RETRY_INTERVAL;
                }
            }
            writer.journal.wake_writer();
        }));
    }

    fn finish(&mut self, context: &mut Context<Self>) {
        if self.is_housekeeping {
            return;
        }
        let state = self.journal.view();
        // A snapshot from behind a gap would hide from the next start that readers need a checkpoint.
        let is_whole = !self.needs_checkpoint && self.journal.head.lock().unmarked_gap.is_none();
        let is_recorded = is_whole && self.journal.head.lock().written >= state.position();
        if self.segment.take().is_some_and(|segment| segment.sync().is_ok()) && is_recorded {
            self.snapshot.as_ref().map(|snapshot| save(snapshot, &state));
        }
        context.stop();
    }
}

fn save(snapshot: &Snapshot, state: &State) -> Option<u64> {
    let warn =
        |cause: &io::Error| tracing::warn!(%cause, "cannot save the snapshot; a restart will read the journal instead");
    snapshot.save(state).inspect_err(warn).ok()
}

impl Actor for Writer {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        // The first records make the directory a journal, so they are not gathered.
        self.journal.is_urgent.notify_one();
        context.add_stream(futures::stream::unfold(self.journal.clone(), async |journal| {
            journal.needs_writer().await;
            Some(((), journal))
        }));
    }
}

impl Supervised for Writer {
    /// A panic may have taken records with it.
    fn restarting(&mut self, _: &mut Context<Self>) {
        self.is_sync_planned = false;
        self.is_housekeeping = false;
        self.fail(&io::Error::other("its writer panicked"));
    }
}

impl StreamHandler<()> for Writer {
    fn handle(&mut self, (): (), context: &mut Context<Self>) {
        self.journal.disk_calls.fetch_or(1, Relaxed);
        self.write(context);
        self.journal.disk_calls.fetch_add(1, Relaxed);
    }
}
