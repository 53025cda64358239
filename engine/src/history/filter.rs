//! Which part of a journal a question is about.

use std::{fmt, str::FromStr, sync::Arc};

use decklog_store::{
    Entry, Error, Key, Kind, Outcome, Record, RunId, RunStart,
    journal::{Focus, History, Item, Moment},
    storage::Storage,
};

use super::{QueryError, spells};

/// Narrows a journal. A record must meet every part that is set, and any one element of a list.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Objects, or whole kinds.
    pub targets: Vec<Target>,
    /// A namespace. Cluster-scoped objects are in none.
    pub namespace: Option<String>,
    /// A cluster's name. The local one's is empty.
    pub cluster: Option<String>,
    /// Runs of this controller.
    pub controller: Option<String>,
    /// Runs that ended in one of these ways.
    pub endings: Vec<Ending>,
    /// This one run.
    pub run: Option<RunId>,
    /// Records from this moment on. A run counts by its start.
    pub since: Option<Moment>,
    /// Records up to this moment.
    pub until: Option<Moment>,
}

/// A kind, or an object of it, spelt as in kubectl: `deploy` or `deploy/web`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// The kind's spelling.
    pub kind: String,
    /// The object's name.
    pub name: Option<String>,
}

/// How a run ended, without the details.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    /// It had nothing more to do.
    Done,
    /// It asked to be run again.
    Requeue,
    /// It returned an error. As a filter, this takes in terminal errors, panics and timeouts too.
    Failed,
    /// It returned a terminal error.
    Terminal,
    /// It panicked.
    Panicked,
    /// It was cancelled at its timeout.
    TimedOut,
    /// The engine stopped or died first.
    Interrupted,
}

impl Filter {
    /// Whether an object is among those asked for.
    pub fn covers(&self, kind: &Kind, key: &Key) -> bool {
        self.cluster.as_deref().is_none_or(|cluster| cluster == key.cluster())
            && (self.targets.is_empty() || self.targets.iter().any(|target| target.covers(kind, key)))
            // As in kubectl, a namespace does not hide a cluster-scoped kind that is asked for by name.
            && self.namespace.as_deref().is_none_or(|only| only == key.namespace() || !(kind.is_namespaced() || self.targets.is_empty()))
    }

    /// Whether a run is asked for, as far as its start can tell.
    pub fn admits_run(&self, entry: &Entry, start: &RunStart) -> bool {
        self.admits_run_of_any_object(entry, start) && self.covers(&start.kind, &start.key)
    }

    pub(super) fn admits_run_of_any_object(&self, entry: &Entry, start: &RunStart) -> bool {
        self.is_in_range(entry)
            && self.run.is_none_or(|run| run == entry.position)
            && self.controller.as_deref().is_none_or(|controller| controller == &*start.controller)
    }

    /// Whether a run that ended like this is asked for. One with no outcome was interrupted.
    pub fn admits_outcome(&self, outcome: Option<&Outcome>) -> bool {
        let ending = outcome.map_or(Ending::Interrupted, Ending::of);
        self.endings.is_empty()
            || self.endings.contains(&ending)
            || (ending.is_failure() && self.endings.contains(&Ending::Failed))
    }

    /// Whether no run that starts after this record can be asked for.
    pub fn is_past(&self, entry: &Entry) -> bool {
        self.run.is_some_and(|run| entry.position >= run)
            || self.until.is_some_and(|until| !until.has_reached(entry.position, entry.time))
    }

    /// The filter, unless it names a kind that none of the journals watched.
    pub fn checked(self, journals: &[Arc<dyn Storage>]) -> Result<Self, QueryError> {
        let mut known = Vec::new();
        for journal in journals.iter().filter(|_| !self.targets.is_empty()) {
            let mut history = History::open_near(journal.clone(), Moment::START, Focus::on([""]))?;
            history.advance_to(Moment::START)?;
            let mut is_more = true;
            while is_more {
                let watched = history.state().caches().map(|cache| &cache.scope().kind);
                known.extend(watched.filter(|kind| !known.contains(*kind)).cloned().collect::<Vec<_>>());
                is_more = self.unknown(&known).is_some()
                    && history.any(|item| matches!(item, Ok(Item::Entry(Entry { record: Record::Opened { .. }, .. }))));
            }
        }
        match self.unknown(&known) {
            Some(target) => Err(QueryError::unknown_kind(target, known.iter())),
            None => Ok(self),
        }
    }

    fn unknown(&self, known: &[Kind]) -> Option<&Target> {
        self.targets.iter().find(|target| !known.iter().any(|kind| spells(&target.kind, kind, &[])))
    }

    /// Opens a journal just before the first record that can be asked for.
    pub fn open(&self, storage: Arc<dyn Storage>, focus: Focus) -> Result<History, Error> {
        let before = self.run.map(Moment::Position).or(self.since).map_or(Moment::START, Moment::just_before);
        let mut history = History::open_near(storage, before, focus)?;
        history.advance_to(before)?;
        Ok(history)
    }

    pub(super) fn is_in_range(&self, entry: &Entry) -> bool {
        let is_reached = |moment: Moment| moment.has_reached(entry.position, entry.time);
        self.since.is_none_or(|since| !is_reached(since.just_before())) && self.until.is_none_or(is_reached)
    }

    /// Whether it asks for more than a time range.
    pub fn is_narrow(&self) -> bool {
        self.narrows_objects() || self.narrows_runs()
    }

    pub(super) fn narrows_objects(&self) -> bool {
        !self.targets.is_empty() || self.namespace.is_some() || self.cluster.is_some()
    }

    pub(super) fn narrows_runs(&self) -> bool {
        self.controller.is_some() || !self.endings.is_empty() || self.run.is_some()
    }

    /// The names to focus on, if every target has one.
    pub(super) fn focus(&self) -> Focus {
        let names: Option<Vec<_>> = self.targets.iter().map(|target| target.name.as_deref()).collect();
        Focus::on(names.unwrap_or_default())
    }
}

impl Target {
    fn covers(&self, kind: &Kind, key: &Key) -> bool {
        self.name.as_deref().is_none_or(|name| name == key.name()) && spells(&self.kind, kind, &[])
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, name) = text.split_once('/').map_or((text, None), |(kind, name)| (kind, Some(name)));
        if kind.is_empty() || name.is_some_and(|name| name.is_empty() || name.contains('/')) {
            return Err("expected KIND or KIND/NAME, such as deploy/web; give the namespace with -n".into());
        }
        Ok(Self { kind: kind.into(), name: name.map(Into::into) })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.kind)?;
        self.name.iter().try_for_each(|name| write!(f, "/{name}"))
    }
}

impl Ending {
    const ALL: [Self; 7] =
        [Self::Done, Self::Requeue, Self::Failed, Self::Terminal, Self::Panicked, Self::TimedOut, Self::Interrupted];

    /// How an outcome ends a run.
    pub fn of(outcome: &Outcome) -> Self {
        match outcome {
            Outcome::Done => Self::Done,
            Outcome::Requeue(_) => Self::Requeue,
            Outcome::Failed(_) => Self::Failed,
            Outcome::Terminal(_) => Self::Terminal,
            Outcome::Panicked(_) => Self::Panicked,
            Outcome::TimedOut => Self::TimedOut,
            Outcome::Interrupted => Self::Interrupted,
        }
    }

    /// Its name on the command line and in JSON.
    pub fn name(self) -> &'static str {
        ["done", "requeue", "failed", "terminal", "panicked", "timed-out", "interrupted"][self as usize]
    }

    /// Whether the handler went wrong.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Terminal | Self::Panicked | Self::TimedOut)
    }
}

impl FromStr for Ending {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let known = Self::ALL.into_iter().find(|ending| ending.name() == text);
        known.ok_or_else(|| format!("expected one of {}", Self::ALL.map(Self::name).join(", ")))
    }
}
