//! The engine's writes that changed something.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use decklog_store::{
    Answer, Entry, Error, Form, Object, Position, Record, Request, RunId, State, Step, Verb,
    diff::{self, FieldChange},
    journal::{Focus, History, Item},
    object::Parsed,
    storage::Storage,
};
use jiff::Timestamp;
use serde_json::Value;

use super::{Change, Event, Filter};

/// A write that the server accepted, and answered with something else than the caches held.
#[derive(Clone, Debug)]
pub struct Write {
    /// Where the journal has the request.
    pub position: Position,
    /// When it was sent.
    pub time: Timestamp,
    /// Its run, unless the host service sent it.
    pub run: Option<RunId>,
    /// The request.
    pub request: Request,
    /// The target as the caches had it then.
    pub before: Option<Arc<Object>>,
    /// Whether it made a new object.
    pub is_creation: bool,
    /// How much of the target `before` has.
    form: Form,
    response: String,
}

impl Write {
    /// What it changed in an object that a cache had.
    pub fn fields(&self) -> Vec<FieldChange> {
        let after =
            Parsed::new(self.response.as_bytes()).ok().map(|after| after.normalized(&self.request.kind, &self.form));
        let after = after.and_then(|json| serde_json::from_slice::<Value>(&json).ok());
        let mut fields = self
            .before
            .as_ref()
            .zip(after)
            .map(|(before, after)| diff::fields(&before.stored_value(), &after))
            .unwrap_or_default();
        fields.retain(|field| !field.is_bookkeeping());
        fields
    }
}

/// Pairs requests with their answers.
#[derive(Default)]
pub(super) struct Unanswered(BTreeMap<Position, Write>);

impl Unanswered {
    /// Takes in an entry, which `state` has, and gives the write that it completes.
    pub(super) fn read(&mut self, entry: &Entry, state: &State) -> Option<Write> {
        match &entry.record {
            Record::Step { run, step } => {
                if let Some(request) = step.request().filter(|request| request.is_write()) {
                    let caches = state
                        .caches_in(request.key.cluster())
                        .filter(|cache| cache.scope().kind.same_resource(&request.kind));
                    let states = caches.flat_map(|cache| Some((cache.get(&request.key)?, &cache.scope().form)));
                    let newest = states.max_by_key(|(object, form)| (object.version(), form.includes(&Form::Lean)));
                    let before = newest.map(|(object, _)| object.clone());
                    let form = newest.map(|(_, form)| form.clone()).unwrap_or_default();
                    let (position, time, request) = (entry.position, entry.time, request.clone());
                    self.0.insert(
                        position,
                        Write {
                            position,
                            time,
                            run: *run,
                            request,
                            before,
                            is_creation: false,
                            form,
                            response: String::new(),
                        },
                    );
                }
                let Step::Answer { call, answer } = &**step else { return None };
                let (write, Answer::Response(response)) = (self.0.remove(call)?, answer) else { return None };
                let after = Parsed::new(response.body.as_bytes()).ok();
                let is_same = after
                    .zip(write.before.as_ref())
                    .is_some_and(|(after, before)| after.version() == before.version() && !after.is_finalized());
                let is_change = response.is_success()
                    && (!is_same
                        || (write.request.verb == Verb::Delete
                            && write.before.as_ref().is_some_and(|b| !b.is_terminating())));
                return is_change.then(|| Write {
                    is_creation: response.status == 201,
                    response: response.body.clone(),
                    ..write
                });
            }
            Record::RunEnded { run, .. } => self.0.retain(|_, write| write.run != Some(*run)),
            Record::Started(_) => self.0.clear(),
            _ => {}
        }
        None
    }
}

/// Every write that changed something, in the order of their answers.
pub struct Writes {
    history: History,
    unanswered: Unanswered,
}

impl Writes {
    /// From the start of a filter's time range.
    pub(crate) fn open(journal: Arc<dyn Storage>, filter: &Filter) -> Result<Self, Error> {
        let filter = Filter { since: filter.since, ..Filter::default() };
        Ok(Self { history: filter.open(journal, Focus::default())?, unanswered: Unanswered::default() })
    }
}

impl Iterator for Writes {
    type Item = Result<Write, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            match self.history.next()? {
                Ok(Item::Entry(entry)) => {
                    if let Some(write) = self.unanswered.read(&entry, self.history.state()) {
                        return Some(Ok(write));
                    }
                }
                Ok(Item::Damage(_)) => {}
                Err(error) => return Some(Err(error)),
            }
        }
    }
}

/// Which write made each version, by its answer alone, for a reader of many changes. It takes 32 bytes a write.
#[derive(Default)]
pub(crate) struct Authors {
    hasher: RandomState,
    writes: HashMap<u64, (Position, Option<RunId>)>,
}

impl Authors {
    /// Reads a filter's time range.
    pub(crate) fn of(journal: Arc<dyn Storage>, filter: &Filter) -> Result<Self, Error> {
        let mut authors = Self::default();
        for write in Writes::open(journal, filter)? {
            let Write { position, run, request, before, response, .. } = write?;
            let after = Parsed::new(response.as_bytes()).ok();
            let is_gone = after
                .as_ref()
                .is_none_or(|after| after.is_finalized() || (request.verb == Verb::Delete && !after.is_terminating()));
            let uid = after.as_ref().map(Parsed::uid).or(before.as_ref().map(|before| before.uid()));
            let version = after.as_ref().filter(|_| !is_gone).map(|after| after.version().0);
            authors.writes.entry(authors.hasher.hash_one((uid, version))).or_insert((position, run));
        }
        Ok(authors)
    }

    /// The position and the run of the write that made a change in the same journal, unless it came from outside.
    pub(crate) fn write_behind(&self, change: &Change) -> Option<(Position, Option<RunId>)> {
        self.write_answered_with(change).filter(|(position, _)| *position < change.position)
    }

    /// The same for a change in any replica's journal.
    pub(crate) fn write_answered_with(&self, change: &Change) -> Option<(Position, Option<RunId>)> {
        let version = (change.event != Event::Removed).then(|| change.latest.version().0);
        self.writes.get(&self.hasher.hash_one((Some(change.latest.uid()), version))).copied()
    }
}
