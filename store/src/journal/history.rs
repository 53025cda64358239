//! Reads a journal from front to back, keeping the state that its records add up to.

use std::{collections::VecDeque, fmt, io, sync::Arc};

use super::{
    block::{self, Next},
    files::{self, FileId, Header, Role},
};
use crate::{Entry, Error, Position, Record, State, storage::Storage};

/// What a reader meets.
#[derive(Debug)]
pub enum Item {
    /// The next record, already applied to [`History::state`].
    Entry(Entry),
    /// Something that cannot be read. Reading goes on behind it.
    Damage(Damage),
}

/// A part of a journal that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Damage {
    /// The file.
    pub file: String,
    /// The offset in the file.
    pub offset: u64,
    /// What is wrong there.
    pub problem: String,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at byte {}: {}", self.file, self.offset, self.problem)
    }
}

/// A reader of a journal, which another process may be writing.
///
/// It is an iterator that ends where the journal ends for now, and goes on when asked again after it has grown.
pub struct History {
    storage: Arc<dyn Storage>,
    state: State,
    /// Whether the state has taken in every record up to its position.
    whole: bool,
    /// The last position that the files are known to reach.
    reached: Position,
    segment: Option<(FileId, block::Reader)>,
    /// Set from when a later segment is seen until the current one has been read once more.
    successor: Option<FileId>,
    entries: VecDeque<Entry>,
    block_offset: u64,
    damage: VecDeque<Damage>,
    /// Whether damage already accounts for the next jump in positions.
    loss_reported: bool,
}

impl History {
    /// Starts at the oldest record that is retained.
    pub fn open(storage: Arc<dyn Storage>) -> Result<Self, Error> {
        Self::open_near(storage, 0)
    }

    /// Starts at the last sound checkpoint before a position, or else at the oldest record.
    pub fn open_near(storage: Arc<dyn Storage>, position: Position) -> Result<Self, Error> {
        files::check_format(&*storage)?;
        let files = files::list(&*storage).map_err(Error::io("read the journal in", &storage))?;
        let Some((oldest, _)) = files.first() else { return Err(Error::NoJournal(storage.to_string())) };
        let mut checkpoints = files.iter().rev().filter(|(id, _)| id.role == Role::Checkpoint && id.first <= position);
        let state = checkpoints.find_map(|(id, _)| read_checkpoint(&*storage, *id).ok());
        let mut history = Self::resume(storage, state.unwrap_or_default());
        // Records that retention removed are no damage.
        history.loss_reported = history.state.position() + 1 < oldest.first;
        Ok(history)
    }

    /// Starts behind a state that came from elsewhere.
    pub(super) fn resume(storage: Arc<dyn Storage>, state: State) -> Self {
        let (entries, damage) = Default::default();
        let (segment, successor, loss_reported) = (None, None, false);
        Self {
            storage,
            state,
            whole: true,
            reached: 0,
            segment,
            successor,
            entries,
            block_offset: 0,
            damage,
            loss_reported,
        }
    }

    /// The state as of the last entry given.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// False from a gap or damage until the next checkpoint, while the state may lack something.
    pub fn is_whole(&self) -> bool {
        self.whole
    }

    /// Checks every checkpoint, which reading from front to back has no need to open.
    pub fn damaged_checkpoints(&self) -> Result<Vec<Damage>, Error> {
        let checkpoints = self.files()?.into_iter().filter(|id| id.role == Role::Checkpoint);
        let damaged = checkpoints.filter_map(|id| Some((id, read_checkpoint(&*self.storage, id).err()?)));
        // One that retention has just removed is no damage.
        Ok(damaged.filter(|(id, _)| self.storage.read(&id.name()).is_ok()).map(|(_, damage)| damage).collect())
    }

    pub(super) fn reached(&self) -> Position {
        self.reached
    }

    fn files(&self) -> Result<Vec<FileId>, Error> {
        let files = files::list(&*self.storage).map_err(Error::io("read the journal in", &self.storage))?;
        Ok(files.into_iter().map(|(id, _)| id).collect())
    }

    /// Reads on by one block or one file. False at the end.
    fn advance(&mut self) -> Result<bool, Error> {
        let next = self.segment.as_mut().map_or(Ok(Next::End), |(_, reader)| reader.next());
        match next {
            Ok(Next::Block(block)) => {
                (self.reached, self.block_offset) = (block.last, block.offset);
                if block.last > self.state.position() {
                    match block.entries() {
                        Some(entries) => self.entries = entries.into(),
                        None => self.lose(block.offset, "a block's records cannot be decoded".into()),
                    }
                }
            }
            Ok(Next::Damage { offset, problem }) => self.lose(offset, problem),
            Ok(Next::End) => match self.successor.take() {
                Some(successor) => self.enter(successor),
                None => {
                    self.successor = self.next_segment()?;
                    return Ok(self.successor.is_some());
                }
            },
            Err(cause) => self.abandon_segment(&cause),
        }
        Ok(true)
    }

    fn next_segment(&self) -> Result<Option<FileId>, Error> {
        let segments: Vec<_> = self.files()?.into_iter().filter(|id| id.role == Role::Segment).collect();
        Ok(match &self.segment {
            Some((current, _)) => segments.iter().find(|id| *id > current),
            None => segments.iter().rfind(|id| id.first <= self.state.position() + 1).or(segments.first()),
        }
        .copied())
    }

    fn enter(&mut self, id: FileId) {
        self.reached = id.first - 1;
        if !self.whole || self.reached > self.state.position() {
            let checkpoint = FileId { role: Role::Checkpoint, ..id };
            if let Ok(state) = read_checkpoint(&*self.storage, checkpoint) {
                self.block_offset = 0;
                let lost = self.state.position() + 1..id.first;
                (self.state, self.whole) = (state, true);
                self.note_loss_before(id, lost);
            }
        }
        self.segment = Some((id, empty_reader()));
        match files::open(&*self.storage, id) {
            Ok((header, reader)) => {
                self.segment = Some((id, reader));
                if matches!(header, Header::Damaged) {
                    self.report(0, "the file's header is damaged".into());
                }
            }
            Err(cause) => self.abandon_segment(&cause),
        }
    }

    /// A checkpoint has bridged these positions. Their loss is damage unless the segment starts by marking a gap.
    fn note_loss_before(&mut self, segment: FileId, lost: std::ops::Range<Position>) {
        let first_entry = files::open(&*self.storage, segment).ok().and_then(|(_, mut reader)| match reader.next() {
            Ok(Next::Block(block)) => block.entries()?.into_iter().next(),
            _ => None,
        });
        let is_marked = first_entry.is_none_or(|entry| matches!(entry.record, Record::Gap(_)));
        if !(std::mem::take(&mut self.loss_reported) || lost.is_empty() || is_marked) {
            self.damage.push_back(Damage { file: segment.name(), offset: 0, problem: missing(lost) });
        }
    }

    fn abandon_segment(&mut self, cause: &io::Error) {
        self.lose(self.block_offset, format!("it cannot be read: {cause}"));
        self.segment.iter_mut().for_each(|(_, reader)| *reader = empty_reader());
    }

    fn lose(&mut self, offset: u64, problem: String) {
        (self.whole, self.loss_reported) = (false, true);
        self.report(offset, problem);
    }

    fn report(&mut self, offset: u64, problem: String) {
        let file = self.segment.as_ref().map(|(id, _)| id.name()).unwrap_or_default();
        self.damage.push_back(Damage { file, offset, problem });
    }
}

impl Iterator for History {
    type Item = Result<Item, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(damage) = self.damage.pop_front() {
                return Some(Ok(Item::Damage(damage)));
            }
            let Some(entry) = self.entries.pop_front() else {
                match self.advance() {
                    Ok(true) => continue,
                    Ok(false) => return None,
                    Err(error) => return Some(Err(error)),
                }
            };
            let expected = self.state.position() + 1;
            if entry.position < expected {
                continue;
            }
            if entry.position > expected {
                self.whole = false;
                if !(self.loss_reported || matches!(entry.record, Record::Gap(_))) {
                    self.lose(self.block_offset, missing(expected..entry.position));
                    self.entries.push_front(entry);
                    continue;
                }
            }
            self.loss_reported = false;
            return Some(Ok(Item::Entry(self.state.read(entry))));
        }
    }
}

fn missing(positions: std::ops::Range<Position>) -> String {
    format!("records {} to {} are missing before this point", positions.start, positions.end - 1)
}

fn empty_reader() -> block::Reader {
    block::Reader::new(Box::new(io::empty()), 0)
}

fn read_checkpoint(storage: &dyn Storage, id: FileId) -> Result<State, Damage> {
    let damage = |offset, problem: &dyn ToString| Damage { file: id.name(), offset, problem: problem.to_string() };
    let (header, mut reader) = files::open(storage, id).map_err(|cause| damage(0, &cause))?;
    if !matches!(header, Header::Whole { .. }) {
        return Err(damage(0, &"the file's header is damaged"));
    }
    let (mut state, mut offset) = (State::default(), 0);
    loop {
        let entries = match reader.next().map_err(|cause| damage(offset, &cause))? {
            Next::Block(block) => {
                offset = block.offset;
                block.entries().ok_or_else(|| damage(offset, &"a block's records cannot be decoded"))?
            }
            Next::Damage { offset, problem } => return Err(damage(offset, &problem)),
            Next::End => return Err(damage(offset, &"the checkpoint is cut off")),
        };
        entries.iter().for_each(|entry| state.apply(entry));
        if entries.last().is_some_and(|entry| matches!(entry.record, Record::Checkpoint)) {
            return Ok(state);
        }
    }
}
