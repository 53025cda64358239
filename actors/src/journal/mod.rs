//! The live end of the journal: it numbers records, folds them into the state, and queues them for the writer.

mod writer;

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use decklog_store::{Entry, Outcome, Position, Record, RunId, SealingKey, State, storage::Storage};
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use tokio::{
    sync::{Notify, oneshot},
    time::{sleep, timeout},
};
pub(crate) use writer::Writer;

use crate::{Host, JournalStatus};

/// The disk's time is counted in these. A process that was stopped or starved sees one, however long that lasted.
const TICK: Duration = Duration::from_millis(100);
/// How many an action waits for one call to the disk.
const TICKS_FOR_A_CALL: u32 = 10;
/// How many it waits for a disk that is working through a backlog, such as a large sync.
const TICKS_FOR_A_BACKLOG: u32 = 50;
/// How long records that nobody waits for are gathered into one block.
const GATHERING: Duration = Duration::from_millis(100);
const BATCH_ENTRIES: usize = 1024;
/// Past this many unwritten records, whoever makes more waits for the writer.
const BACKLOG_ENTRIES: usize = 8 * BATCH_ENTRIES;

/// One lock orders every record and every read, so that a read's own position says exactly what it saw.
pub(crate) struct Journal {
    host: Host,
    key: Option<SealingKey>,
    /// Where earlier records can be read. The writer holds it, and so lets go of the state directory when it ends.
    storage: Option<Weak<dyn Storage>>,
    head: Mutex<Head>,
    has_entries: Notify,
    is_urgent: Notify,
    /// Counts each start and end of the writer's calls to the disk, and so is odd during one.
    disk_calls: AtomicU64,
}

struct Head {
    state: State,
    unwritten: Vec<Entry>,
    /// The last position that the operating system has.
    written: Position,
    /// What is to be done once it has a position.
    waiting: Vec<(Position, Box<dyn FnOnce() + Send>)>,
    status: JournalStatus,
    /// Why records went missing, until a gap record that says so is on disk.
    unmarked_gap: Option<String>,
    open_runs: BTreeMap<RunId, Timestamp>,
    totals: Totals,
}

impl Head {
    fn owes(&self, position: Position) -> bool {
        self.written < position && self.status == JournalStatus::Recording
    }
}

/// Since the engine started.
#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    pub(crate) bytes: u64,
    pub(crate) gaps: u64,
}

/// The journal, held so that no other record or read comes in between.
pub(crate) struct Locked<'a> {
    journal: &'a Journal,
    head: MutexGuard<'a, Head>,
    /// Records that are made in one step have one time.
    time: Option<Timestamp>,
}

impl Locked<'_> {
    pub(crate) fn state(&self) -> &State {
        &self.head.state
    }

    pub(crate) fn append(&mut self, record: Record) -> Position {
        self.append_withheld(record, || None)
    }

    pub(crate) fn reserve(&mut self, records: usize) {
        if self.head.status == JournalStatus::Recording {
            self.head.unwritten.reserve(records);
        }
    }

    /// Appends a record that may lack values. If it does, `clear` gives the whole of it, to be sealed.
    pub(crate) fn append_withheld(&mut self, record: Record, clear: impl FnOnce() -> Option<Record>) -> Position {
        let sealed = self.journal.key.as_ref().and_then(|key| {
            record.objects().for_each(|object| object.seal(key));
            clear()?.sealed(key)
        });
        let head = &mut *self.head;
        let position = head.state.position() + 1;
        let time = *self.time.get_or_insert_with(|| self.journal.host.now());
        if let Record::RunStarted(_) = record {
            head.open_runs.insert(position, time);
        } else if let Record::RunEnded { run, .. } = record {
            head.open_runs.remove(&run);
        }
        let entry = head.state.append(Entry { position, time, record, sealed });
        if head.status == JournalStatus::Recording {
            head.unwritten.push(entry);
            match head.unwritten.len() {
                1 => self.journal.has_entries.notify_one(),
                BATCH_ENTRIES => self.journal.is_urgent.notify_one(),
                _ => {}
            }
        }
        position
    }

    /// If there is a gap, goes back to recording behind a record of it.
    fn resume(&mut self) {
        if let Some(reason) = self.head.unmarked_gap.clone() {
            self.head.status = JournalStatus::Recording;
            self.append(Record::Gap(reason));
        }
    }
}

impl Journal {
    /// Without storage, it records nothing.
    pub(crate) fn new(host: Host, key: Option<SealingKey>, state: State, storage: Option<Arc<dyn Storage>>) -> Self {
        let head = Head {
            written: state.position(),
            state,
            unwritten: Vec::new(),
            waiting: Vec::new(),
            status: if storage.is_some() { JournalStatus::Recording } else { JournalStatus::Off },
            unmarked_gap: None,
            open_runs: BTreeMap::new(),
            totals: Totals::default(),
        };
        Self {
            host,
            key,
            storage: storage.as_ref().map(Arc::downgrade),
            head: Mutex::new(head),
            has_entries: Notify::new(),
            is_urgent: Notify::new(),
            disk_calls: AtomicU64::new(0),
        }
    }

    pub(crate) fn storage(&self) -> Option<Arc<dyn Storage>> {
        self.storage.as_ref()?.upgrade()
    }

    pub(crate) fn totals(&self) -> Totals {
        self.head.lock().totals
    }

    pub(crate) fn lock(&self) -> Locked<'_> {
        Locked { journal: self, head: self.head.lock(), time: None }
    }

    pub(crate) fn append(&self, record: Record) -> Position {
        self.lock().append(record)
    }

    /// The state as of now. Drop it soon: while it lives, each change has to copy what it touches.
    pub(crate) fn view(&self) -> State {
        self.head.lock().state.clone()
    }

    pub(crate) fn status(&self) -> JournalStatus {
        self.head.lock().status.clone()
    }

    /// Calls `action` once every record so far would outlive `kill -9`, or else gives up on the disk and opens a gap.
    ///
    /// The writer's thread makes the call, so the caller is not woken just to pass it on. The future only keeps watch
    /// on the disk, and need not be awaited to its end.
    pub(crate) fn after_flush(&self, action: impl FnOnce() + Send + 'static) -> impl Future<Output = ()> {
        let mut head = self.head.lock();
        let position = head.state.position();
        if head.owes(position) {
            head.waiting.push((position, Box::new(action)));
            drop(head);
            self.is_urgent.notify_one();
        } else {
            drop(head);
            action();
        }
        self.watch_disk(position)
    }

    /// Waits until every record so far would outlive `kill -9`, or else gives up on the disk and opens a gap.
    pub(crate) async fn flushed(&self) {
        let (done, is_done) = oneshot::channel::<()>();
        let watch = self.after_flush(|| drop(done));
        tokio::select! {
            biased;
            _ = is_done => {}
            () = watch => {}
        }
    }

    async fn watch_disk(&self, position: Position) {
        let (mut call, mut ticks_of_call) = (0, 0);
        for ticks in 1.. {
            sleep(TICK).await;
            if !self.head.lock().owes(position) {
                return;
            }
            let now = self.disk_calls.load(Relaxed);
            ticks_of_call = if now == call && now % 2 == 1 { ticks_of_call + 1 } else { 0 };
            call = now;
            if ticks_of_call >= TICKS_FOR_A_CALL || ticks >= TICKS_FOR_A_BACKLOG {
                return self.suspend("the disk is too slow".into());
            }
        }
    }

    /// Whether so many records are unwritten that whoever makes more should wait until they are [flushed](Self::flushed).
    pub(crate) fn is_behind(&self) -> bool {
        let head = self.head.lock();
        head.unwritten.len() > BACKLOG_ENTRIES && head.status == JournalStatus::Recording
    }

    /// Carries out the actions that need wait no longer.
    fn release(&self, mut head: MutexGuard<'_, Head>) {
        let written = if head.status == JournalStatus::Recording { head.written } else { Position::MAX };
        let due = Vec::from_iter(head.waiting.extract_if(.., |(position, _)| *position <= written));
        drop(head);
        for (_, action) in due {
            action();
        }
    }

    /// Ends the record. Runs that are still open, on a blocked thread, can no longer act.
    pub(crate) fn close(&self) {
        let mut locked = self.lock();
        locked.resume();
        for run in locked.head.open_runs.clone().into_keys() {
            locked.append(Record::RunEnded { run, outcome: Outcome::Interrupted });
        }
        locked.append(Record::Stopped);
        locked.head.status = JournalStatus::Closed;
        self.release(locked.head);
        self.wake_writer();
    }

    fn suspend(&self, reason: String) {
        let mut head = self.head.lock();
        if head.status != JournalStatus::Recording {
            return;
        }
        head.status = JournalStatus::Gap(reason.clone());
        let is_new = head.unmarked_gap.is_none();
        head.totals.gaps += u64::from(is_new);
        head.unmarked_gap.get_or_insert_with(|| reason.clone());
        self.release(head);
        self.wake_writer();
        // Not left to the writer, which a stalled disk holds up.
        if is_new {
            tracing::error!(reason, "the journal has a gap; reconciliation goes on unrecorded");
        }
    }

    fn wake_writer(&self) {
        self.has_entries.notify_one();
        self.is_urgent.notify_one();
    }

    /// The pause comes first, so that a steady stream of records wakes the writer once for each block.
    async fn needs_writer(&self) {
        timeout(GATHERING, self.is_urgent.notified()).await.ok();
        self.has_entries.notified().await;
    }
}

#[cfg(test)]
mod tests {
    use decklog_store::storage::Memory;
    use futures::poll;
    use tokio::time::advance;

    use super::*;

    /// The journal's status after an action has waited through these steps of the clock.
    async fn status_after(is_in_a_call: bool, steps: &[Duration]) -> JournalStatus {
        let storage: Arc<dyn Storage> = Arc::new(Memory::default());
        let journal = Journal::new(Host::real(), None, State::default(), Some(storage));
        journal.append(Record::Stopped);
        journal.disk_calls.store(is_in_a_call.into(), Relaxed);
        let mut flushed = std::pin::pin!(journal.flushed());
        for step in steps {
            if poll!(&mut flushed).is_ready() {
                break;
            }
            advance(*step).await;
        }
        journal.status()
    }

    #[tokio::test(start_paused = true)]
    async fn only_time_that_the_disk_took_while_the_process_ran_opens_a_gap() {
        let gap = JournalStatus::Gap("the disk is too slow".into());
        assert_eq!(status_after(true, &[Duration::from_secs(60); 4]).await, JournalStatus::Recording);
        assert_eq!(status_after(false, &[TICK; 20]).await, JournalStatus::Recording);
        assert_eq!(status_after(true, &[TICK; 20]).await, gap);
        assert_eq!(status_after(false, &[TICK; 60]).await, gap);
    }
}
