//! Reads a journal from front to back, keeping the state that its records add up to.

use std::{collections::VecDeque, fmt, io, sync::Arc};

use jiff::Timestamp;

use super::{
    Focus, Moment,
    block::{self, Next},
    checkpoint,
    files::{self, FileId, Header, Role},
};
use crate::{Entry, Error, Position, Record, State, object::Siblings, storage::Storage};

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
    entries: VecDeque<(Entry, usize)>,
    siblings: Siblings,
    focus: Focus,
    reads_everything: bool,
    end: Moment,
    stored_bytes: usize,
    reloads: u64,
    block_offset: u64,
    damage: VecDeque<Damage>,
    /// Whether damage already accounts for the next jump in positions.
    loss_reported: bool,
}

impl History {
    /// Starts at the oldest record that is retained.
    pub fn open(storage: Arc<dyn Storage>) -> Result<Self, Error> {
        Self::open_near(storage, Moment::START, Focus::default())
    }

    /// Starts at the last sound checkpoint that a moment has reached, or else at the oldest record.
    pub fn open_near(storage: Arc<dyn Storage>, moment: Moment, focus: Focus) -> Result<Self, Error> {
        files::check_format(&*storage)?;
        let files = files::list(&*storage).map_err(Error::io("read the journal in", &storage))?;
        let Some((oldest, _)) = files.first() else { return Err(Error::NoJournal(storage.to_string())) };
        let is_reached =
            |id: FileId| files::made(&*storage, id).is_some_and(|made| moment.has_reached(id.first - 1, made));
        let mut checkpoints = files.iter().rev().filter(|(id, _)| id.role == Role::Checkpoint && is_reached(*id));
        let state = checkpoints.find_map(|(id, _)| checkpoint::read(&*storage, *id, &focus).ok()).unwrap_or_default();
        // Records that retention removed are no damage.
        let loss_reported = state.position() + 1 < oldest.first;
        Ok(Self { focus, loss_reported, ..Self::resume(storage, state) })
    }

    /// Starts at a position, at once, for a reader of runs' records that has no use for the state.
    pub fn skim(storage: Arc<dyn Storage>, position: Position) -> Self {
        let mut state = State::default();
        state.skip_to(position.saturating_sub(1));
        Self::resume(storage, state)
    }

    /// Starts behind a state that came from elsewhere.
    pub(super) fn resume(storage: Arc<dyn Storage>, state: State) -> Self {
        Self {
            storage,
            state,
            whole: true,
            reached: 0,
            segment: None,
            successor: None,
            entries: VecDeque::new(),
            siblings: Siblings::default(),
            focus: Focus::default(),
            reads_everything: false,
            end: Moment::END,
            stored_bytes: 0,
            reloads: 0,
            block_offset: 0,
            damage: VecDeque::new(),
            loss_reported: false,
        }
    }

    /// Makes the iterator end at a moment, until it is given a later one.
    pub fn end_at(&mut self, moment: Moment) {
        self.end = moment;
    }

    /// Reads up to a moment, for the state that it had.
    pub fn advance_to(&mut self, moment: Moment) -> Result<&State, Error> {
        let end = std::mem::replace(&mut self.end, moment);
        let read = self.try_for_each(|item| item.map(drop));
        self.end = end;
        read.map(|()| &self.state)
    }

    /// Makes a focused reader pass over no block, while it waits for the rest of a run.
    pub fn read_everything(&mut self, is_waiting: bool) {
        self.reads_everything = is_waiting;
    }

    /// The position and time of the oldest state that the journal has.
    pub fn oldest(&self) -> Result<(Position, Timestamp), Error> {
        let oldest = self.files()?.into_iter().find_map(|id| Some((id.first - 1, files::made(&*self.storage, id)?)));
        Ok(oldest.unwrap_or_default())
    }

    /// The last position that the journal has so far.
    pub fn newest(&self) -> Result<Position, Error> {
        let mut skimming = Self::skim(self.storage.clone(), Position::MAX);
        while skimming.advance()? {}
        Ok(skimming.reached)
    }

    /// The journal that it reads, to read again from elsewhere.
    pub fn into_storage(self) -> Arc<dyn Storage> {
        self.storage
    }

    /// The last entry's share of the length of its block.
    pub fn stored_bytes(&self) -> usize {
        self.stored_bytes
    }

    /// How often a checkpoint has replaced the state on the way.
    pub fn reloads(&self) -> u64 {
        self.reloads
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
        let damaged =
            checkpoints.filter_map(|id| Some((id, checkpoint::read(&*self.storage, id, &Focus::default()).err()?)));
        // One that retention has just removed is no damage.
        Ok(damaged.filter(|(id, _)| self.storage.read(&id.name()).is_ok()).map(|(_, damage)| damage).collect())
    }

    pub(super) fn reached(&self) -> Position {
        self.reached
    }

    fn files(&self) -> Result<Vec<FileId>, Error> {
        let files = files::list(&*self.storage).map_err(Error::io("read the journal in", &self.storage))?;
        // A file whose header has yet to be written is picked up once it has.
        Ok(files.into_iter().filter(|(_, length)| *length >= files::HEADER_BYTES as u64).map(|(id, _)| id).collect())
    }

    /// Reads on by one block or one file. False at the end.
    fn advance(&mut self) -> Result<bool, Error> {
        let next = self.segment.as_mut().map_or(Ok(Next::End), |(_, reader)| reader.next());
        match next {
            Ok(Next::Block(block)) => {
                (self.reached, self.block_offset) = (block.last, block.offset);
                if !(self.reads_everything || self.focus.wants(block.fingerprints())) {
                    self.state.skip_to(block.last);
                } else if block.last > self.state.position() {
                    match block.entries() {
                        Some(entries) => self.entries = entries.into(),
                        None => self.lose(block.offset, "a block's records cannot be decoded".into()),
                    }
                }
            }
            Ok(Next::Damage { offset, problem }) => self.lose(offset, problem),
            Ok(Next::End) => match self.successor.take() {
                Some(successor) if self.segment.is_some() && !self.is_reached(successor) => return Ok(false),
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

    /// Entering a segment may load its checkpoint, which must not be later than the end.
    fn is_reached(&self, segment: FileId) -> bool {
        self.end == Moment::END
            || files::made(&*self.storage, segment).is_none_or(|made| self.end.has_reached(segment.first - 1, made))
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
            if let Ok(state) = checkpoint::read(&*self.storage, checkpoint, &self.focus) {
                self.block_offset = 0;
                let lost = self.state.position() + 1..id.first;
                (self.state, self.whole, self.reloads) = (state, true, self.reloads + 1);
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
        let is_marked = first_entry.is_none_or(|(entry, _)| matches!(entry.record, Record::Gap(_) | Record::Omitted));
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
            let Some((mut entry, bytes)) = self.entries.pop_front() else {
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
            if !self.end.has_reached(entry.position, entry.time) {
                self.entries.push_front((entry, bytes));
                return None;
            }
            if entry.position > expected && !matches!(entry.record, Record::Omitted) {
                self.whole = false;
                if !(self.loss_reported || matches!(entry.record, Record::Gap(_))) {
                    self.lose(self.block_offset, missing(expected..entry.position));
                    self.entries.push_front((entry, bytes));
                    continue;
                }
            }
            (self.loss_reported, self.stored_bytes) = (false, bytes);
            if self.focus.ignores(&entry.record) {
                self.state.skip_to(entry.position);
                return Some(Ok(Item::Entry(entry)));
            }
            self.siblings.join(&mut entry.record);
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
