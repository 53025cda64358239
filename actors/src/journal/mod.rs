//! The live end of the journal: it numbers records, folds them into the state, and queues them for the writer.

mod writer;

use std::{collections::BTreeMap, convert::identity, time::Duration};

use decklog_store::{Entry, Outcome, Position, Record, RunId, SealingKey, State};
use parking_lot::{Mutex, MutexGuard};
use tokio::{
    sync::Notify,
    time::{Instant, timeout, timeout_at},
};
pub(crate) use writer::Writer;

use crate::{Host, JournalStatus, Signal};

/// How long an action waits for a disk that takes nothing.
const PATIENCE: Duration = Duration::from_secs(1);
/// How long it waits for a disk that is working through a backlog, such as a large sync.
const PATIENCE_WITH_PROGRESS: Duration = Duration::from_secs(5);
/// How long records that nobody waits for are gathered into one block.
const GATHERING: Duration = Duration::from_millis(20);
const BATCH_ENTRIES: usize = 1024;
/// Past this many unwritten records, whoever makes more waits for the writer.
const BACKLOG_ENTRIES: usize = 8 * BATCH_ENTRIES;

/// One lock orders every record and every read, so that a read's own position says exactly what it saw.
pub(crate) struct Journal {
    host: Host,
    key: Option<SealingKey>,
    head: Mutex<Head>,
    has_entries: Notify,
    is_urgent: Notify,
    /// The last position that the operating system has. It is also touched for each block on the way there.
    written: Signal<Position>,
}

struct Head {
    state: State,
    unwritten: Vec<Entry>,
    status: JournalStatus,
    /// Why records went missing, until a gap record that says so is on disk.
    unmarked_gap: Option<String>,
    open_runs: BTreeMap<RunId, jiff::Timestamp>,
    totals: Totals,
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
}

impl Locked<'_> {
    pub(crate) fn state(&self) -> &State {
        &self.head.state
    }

    pub(crate) fn append(&mut self, record: Record) -> Position {
        self.append_withheld(record, || None)
    }

    /// Appends a record that may lack values. If it does, `clear` gives the whole of it, to be sealed.
    pub(crate) fn append_withheld(&mut self, record: Record, clear: impl FnOnce() -> Option<Record>) -> Position {
        let sealed = self.journal.key.as_ref().and_then(|key| {
            record.objects().for_each(|object| object.seal(key));
            clear()?.sealed(key)
        });
        let head = &mut *self.head;
        let (position, time) = (head.state.position() + 1, self.journal.host.now());
        match record {
            Record::RunStarted(_) => drop(head.open_runs.insert(position, time)),
            Record::RunEnded { run, .. } => drop(head.open_runs.remove(&run)),
            _ => {}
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
    pub(crate) fn new(host: Host, key: Option<SealingKey>, state: State, status: JournalStatus) -> Self {
        let written = Signal::new(state.position());
        let (unwritten, unmarked_gap, open_runs, totals) = Default::default();
        let head = Mutex::new(Head { state, unwritten, status, unmarked_gap, open_runs, totals });
        Self { host, key, head, has_entries: Notify::new(), is_urgent: Notify::new(), written }
    }

    pub(crate) fn totals(&self) -> Totals {
        self.head.lock().totals
    }

    pub(crate) fn lock(&self) -> Locked<'_> {
        Locked { journal: self, head: self.head.lock() }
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

    /// Waits until every record so far would outlive `kill -9`, or else gives up on the disk and opens a gap.
    pub(crate) async fn flushed(&self) {
        let target = self.head.lock().state.position();
        let deadline = Instant::now() + PATIENCE_WITH_PROGRESS;
        loop {
            let progress = self.written.updated();
            if self.written.get() >= target || self.status() != JournalStatus::Recording {
                return;
            }
            self.is_urgent.notify_one();
            if timeout_at(deadline.min(Instant::now() + PATIENCE), progress).await.is_err() {
                self.suspend("the disk is too slow".into());
            }
        }
    }

    /// Bounds the unwritten records.
    pub(crate) async fn has_room(&self) {
        if self.head.lock().unwritten.len() > BACKLOG_ENTRIES {
            self.flushed().await;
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
        drop(head);
        self.written.update(identity);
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

    async fn needs_writer(&self) {
        self.has_entries.notified().await;
        timeout(GATHERING, self.is_urgent.notified()).await.ok();
    }
}
