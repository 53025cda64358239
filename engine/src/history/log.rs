//! The records that a filter asks for.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use decklog_store::{
    Entry, Error, Position, Record, RunId, State, Step,
    journal::{History, Item},
    storage::Storage,
};

use super::Filter;

/// The records about some objects or runs: changes, whole runs, and other runs' writes to those objects.
///
/// Like a [`History`], it goes on when asked again after the journal has grown.
pub(crate) struct Log {
    history: History,
    filter: Filter,
    /// Runs that are asked for and under way, with their records if these wait for the outcome to be known.
    runs: BTreeMap<RunId, Vec<Entry>>,
    /// Other runs' writes that have been given, and have yet to be answered.
    writes: BTreeSet<(Option<RunId>, Position)>,
    ready: VecDeque<Entry>,
    is_past: bool,
}

impl Log {
    /// Starts at the first record that the filter can ask for.
    pub(crate) fn open(storage: Arc<dyn Storage>, filter: Filter) -> Result<Self, Error> {
        let history = match filter.run {
            Some(run) => History::open(storage.clone()).map(|_| History::skim(storage, run))?,
            None => filter.open(storage, filter.focus())?,
        };
        Ok(Self {
            history,
            filter,
            runs: BTreeMap::new(),
            writes: BTreeSet::new(),
            ready: VecDeque::new(),
            is_past: false,
        })
    }

    /// The state that the reader has reached, which knows the caches that its records name.
    pub(crate) fn state(&self) -> &State {
        self.history.state()
    }

    /// Whether nothing that is yet to be written can be asked for.
    pub(crate) fn is_finished(&self) -> bool {
        self.is_past && self.runs.is_empty() && self.writes.is_empty() && self.ready.is_empty()
    }

    /// Takes the runs that are still under way for interrupted, as they are if nothing more is written.
    pub(crate) fn abandon_runs(&mut self) {
        let abandoned = std::mem::take(&mut self.runs).into_values().flatten();
        self.ready.extend(abandoned.filter(|_| self.filter.admits_outcome(None)));
        self.writes.clear();
    }

    fn read(&mut self, entry: Entry) {
        self.is_past |= self.filter.is_past(&entry);
        match &entry.record {
            Record::RunStarted(start) if self.filter.admits_run(&entry, start) => {
                drop(self.runs.insert(entry.position, Vec::new()))
            }
            Record::RunEnded { run, .. } => self.writes.retain(|(writer, _)| *writer != Some(*run)),
            Record::Started(_) => self.abandon_runs(),
            _ => {}
        }
        match entry.run().filter(|run| self.runs.contains_key(run)) {
            Some(run) => self.read_step(run, entry),
            None if !self.filter.narrows_runs() && self.is_about_the_objects(&entry) => self.ready.push_back(entry),
            None => {}
        }
        self.history.read_everything(!(self.runs.is_empty() && self.writes.is_empty()));
    }

    fn read_step(&mut self, run: RunId, entry: Entry) {
        let mut held = self.runs.remove(&run).unwrap_or_default();
        let is_admitted = if let Record::RunEnded { outcome, .. } = &entry.record {
            Some(self.filter.admits_outcome(Some(outcome)))
        } else {
            None
        };
        held.push(entry);
        if is_admitted.unwrap_or(self.filter.endings.is_empty()) {
            self.ready.extend(held.drain(..));
        }
        if is_admitted.is_none() {
            self.runs.insert(run, held);
        }
    }

    fn is_about_the_objects(&mut self, entry: &Entry) -> bool {
        if let Record::Step { run, step } = &entry.record
            && let Step::Answer { call, .. } = **step
            && self.writes.remove(&(*run, call))
        {
            return true;
        }
        let scope = entry.record.cache().and_then(|cache| self.history.state().cache(cache)).map(|cache| cache.scope());
        self.filter.is_in_range(entry)
            && match (&entry.record, scope.zip(entry.record.key())) {
                _ if !self.filter.narrows_objects() => true,
                (_, Some((scope, key))) => self.filter.covers(&scope.kind, key),
                (Record::Step { run, step }, _) => {
                    let is_write = step.request().is_some_and(|r| r.is_write() && self.filter.covers(&r.kind, &r.key));
                    is_write && self.writes.insert((*run, entry.position))
                }
                // These say when nothing was being recorded.
                (record, _) => matches!(record, Record::Started(_) | Record::Stopped | Record::Gap(_)),
            }
    }
}

impl Iterator for Log {
    type Item = Result<Item, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.is_empty() && !self.is_finished() {
            match self.history.next()? {
                Ok(Item::Entry(entry)) => self.read(entry),
                other => return Some(other),
            }
        }
        self.ready.pop_front().map(|entry| Ok(Item::Entry(entry)))
    }
}
