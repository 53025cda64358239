//! Where a journal's activity and bytes went.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    hash::Hash,
    sync::Arc,
};

use decklog_store::{
    Entry, Error, Key, Kind, Name, Outcome, Record, RunId, RunStart, State, Trigger,
    journal::{Focus, Item},
    storage::Storage,
};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::{Ending, Filter, writes::Unanswered};

/// How many rows each ranking has.
const TOP: usize = 10;
/// A tally that reaches this many keys drops its lesser half, so counts are exact below that and lower bounds above.
const MAX_KEYS: usize = 200_000;
/// This many rounds in a row make a hot loop, as they do for the live engine.
const HOT_ROUNDS: u64 = 8;
/// A little more than the engine slows a loop to.
const MAX_ROUND: SignedDuration = SignedDuration::from_secs(15);

/// A summary of a journal.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Stats {
    /// The time of the first record.
    pub(crate) from: Option<Timestamp>,
    /// The time of the last.
    pub(crate) to: Option<Timestamp>,
    /// How many records there are.
    pub(crate) records: u64,
    /// How many places are damaged or marked as gaps.
    pub(crate) losses: u64,
    /// For each controller, how many runs ended in each way.
    pub(crate) runs: BTreeMap<Name, BTreeMap<&'static str, u64>>,
    /// The objects that changed most, counted by changes.
    pub(crate) busiest: Vec<Row>,
    /// The longest runs, counted in milliseconds.
    pub(crate) slowest: Vec<Row>,
    /// The keys that failed most, counted by failures, each with its last.
    pub(crate) failing: Vec<Row>,
    /// The keys whose runs changed something that triggered the next, counted by the most rounds in a row.
    pub(crate) hot_loops: Vec<Row>,
    /// The stored bytes of each kind's changes and runs, without checkpoints.
    pub(crate) bytes: BTreeMap<String, u64>,
}

/// One line of a ranking.
#[derive(Debug, Serialize)]
pub(crate) struct Row {
    /// What is ranked.
    pub(crate) count: u64,
    /// The object's kind.
    pub(crate) kind: String,
    /// The object.
    pub(crate) key: Key,
    /// The controller, unless the row is about changes.
    pub(crate) controller: Option<Name>,
    /// A run to look at.
    pub(crate) run: Option<RunId>,
    /// How that run ended.
    pub(crate) outcome: Option<String>,
}

/// Summarises the objects and runs that a filter asks for.
pub(crate) fn stats(storage: Arc<dyn Storage>, filter: &Filter) -> Result<Stats, Error> {
    let mut history = filter.open(storage, Focus::default())?;
    filter.until.inspect(|until| history.end_at(*until));
    let mut counter = Counter::default();
    while let Some(item) = history.next().transpose()? {
        match item {
            Item::Entry(entry) => counter.read(entry, history.stored_bytes(), history.state(), filter),
            Item::Damage(_) => counter.stats.losses += 1,
        }
    }
    Ok(counter.finish(filter))
}

#[derive(Default)]
struct Counter {
    stats: Stats,
    open: BTreeMap<RunId, OpenRun>,
    unanswered: Unanswered,
    changes: Tally<(Kind, Key), String>,
    failures: Tally<(Name, Key), Row>,
    loops: Tally<(Name, Key), Loop>,
}

struct OpenRun {
    start: RunStart,
    time: Timestamp,
    changed: Vec<Key>,
}

struct Loop {
    rounds: u64,
    at: Timestamp,
    changed: Vec<Key>,
    row: Row,
}

impl Counter {
    fn read(&mut self, entry: Entry, bytes: usize, state: &State, filter: &Filter) {
        self.stats.records += 1;
        self.stats.from.get_or_insert(entry.time);
        self.stats.to = Some(entry.time);
        let cached = entry.record.cache().and_then(|cache| state.cache(cache)).map(|cache| &cache.scope().kind);
        let of_run = match &entry.record {
            Record::RunStarted(start) => Some(&start.kind),
            _ => entry.run().and_then(|run| self.open.get(&run)).map(|run| &run.start.kind),
        };
        let kind = cached.or(of_run).map_or("(other)", Kind::name);
        match self.stats.bytes.get_mut(kind) {
            Some(total) => *total += bytes as u64,
            None => drop(self.stats.bytes.insert(kind.into(), bytes as u64)),
        }

        if let Some(write) = self.unanswered.read(&entry, state)
            && let Some(run) = write.run.and_then(|run| self.open.get_mut(&run))
        {
            run.changed.push(write.request.key);
        }
        let is_admitted = matches!(&entry.record, Record::RunStarted(start) if filter.admits_run(&entry, start));
        match (entry.record, cached) {
            (Record::Changed { object, .. } | Record::Removed { object, .. }, Some(kind))
                if filter.covers(kind, object.key()) =>
            {
                // Two caches of one kind both have the change.
                let (count, last) = self.changes.entry((kind.clone(), object.key().clone()), String::new);
                *count += u64::from(last != object.version().0);
                object.version().0.clone_into(last);
            }
            (Record::RunStarted(start), _) if is_admitted => {
                self.open.insert(entry.position, OpenRun { start: *start, time: entry.time, changed: Vec::new() });
            }
            (Record::RunEnded { run, outcome }, _) => {
                self.open.remove(&run).into_iter().for_each(|open| self.end(run, open, &outcome, entry.time, filter));
            }
            (Record::Started(_), _) => self.abandon_runs(filter),
            (Record::Gap(_), _) => self.stats.losses += 1,
            _ => {}
        }
    }

    fn end(&mut self, id: RunId, run: OpenRun, outcome: &Outcome, time: Timestamp, filter: &Filter) {
        if !filter.admits_outcome(Some(outcome)) {
            return;
        }
        let OpenRun { start: RunStart { controller, kind, key, triggers, .. }, changed, .. } = run;
        let row = |count| Row {
            count,
            kind: kind.name().into(),
            key: key.clone(),
            controller: Some(controller.clone()),
            run: Some(id),
            outcome: Some(outcome.to_string()),
        };
        *self.stats.runs.entry(controller.clone()).or_default().entry(Ending::of(outcome).name()).or_default() += 1;

        let milliseconds = time.duration_since(run.time).as_millis().try_into().unwrap_or_default();
        let rank = self.stats.slowest.partition_point(|slower| slower.count >= milliseconds);
        if rank < TOP {
            self.stats.slowest.insert(rank, row(milliseconds));
            self.stats.slowest.truncate(TOP);
        }
        if Ending::of(outcome).is_failure() {
            let (count, last) = self.failures.entry((controller.clone(), key.clone()), || row(0));
            (*count, *last) = (*count + 1, row(0));
        }
        if !changed.is_empty() {
            let new = || Loop { rounds: 0, at: time, changed: Vec::new(), row: row(0) };
            let (longest, last) = self.loops.entry((controller.clone(), key.clone()), new);
            let mut causes = triggers.iter().flat_map(Trigger::object).peekable();
            let is_echo = causes.peek().is_some() && causes.all(|(_, key)| last.changed.contains(key));
            last.rounds = if is_echo && run.time.duration_since(last.at) <= MAX_ROUND { last.rounds + 1 } else { 1 };
            (last.at, last.changed) = (time, changed);
            if last.rounds > *longest {
                (*longest, last.row) = (last.rounds, row(0));
            }
        }
    }

    fn abandon_runs(&mut self, filter: &Filter) {
        for (id, run) in std::mem::take(&mut self.open) {
            let time = run.time;
            self.end(id, run, &Outcome::Interrupted, time, filter);
        }
    }

    fn finish(mut self, filter: &Filter) -> Stats {
        self.abandon_runs(filter);
        let busiest = self.changes.top(|(kind, key), _| Row {
            count: 0,
            kind: kind.name().into(),
            key,
            controller: None,
            run: None,
            outcome: None,
        });
        let mut hot_loops = self.loops.top(|_, hot| hot.row);
        hot_loops.retain(|row| row.count >= HOT_ROUNDS);
        Stats { busiest, failing: self.failures.top(|_, row| row), hot_loops, ..self.stats }
    }
}

/// Counts by key, in bounded memory.
struct Tally<K, V>(HashMap<K, (u64, V)>);

impl<K, V> Default for Tally<K, V> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Hash + Ord, V> Tally<K, V> {
    fn entry(&mut self, key: K, new: impl FnOnce() -> V) -> &mut (u64, V) {
        if self.0.len() >= MAX_KEYS {
            self.0 = self.ranked().into_iter().take(MAX_KEYS / 2).collect();
        }
        self.0.entry(key).or_insert_with(|| (0, new()))
    }

    fn top(mut self, row: impl Fn(K, V) -> Row) -> Vec<Row> {
        self.ranked().into_iter().take(TOP).map(|(key, (count, value))| Row { count, ..row(key, value) }).collect()
    }

    fn ranked(&mut self) -> Vec<(K, (u64, V))> {
        let mut all: Vec<_> = self.0.drain().collect();
        all.sort_by(|(a, (a_count, _)), (b, (b_count, _))| (Reverse(a_count), a).cmp(&(Reverse(b_count), b)));
        all
    }
}
