//! Runs recorded runs again, with no cluster, and checks that they decide the same.
//!
//! ```no_run
//! # fn app(config: ()) -> decklog::App { decklog::App::new("website", &config) }
//! let summary = decklog::replay::Replay::open("state")?.run(app)?;
//! assert!(summary.passed(), "{summary:#?}");
//! # Ok::<(), decklog::replay::ReplayError>(())
//! ```
//!
//! Replay checks runs, not triggers: it cannot see that changed code would have run at other times. It reports a
//! handler that opens a tokio socket, but it is no sandbox, and a blocking call in a handler really happens.

mod groups;
#[cfg(feature = "sim")]
mod inline;
mod report;
mod run;

mod trace;

use std::{
    collections::VecDeque,
    io,
    num::NonZero,
    path::Path,
    sync::{Arc, mpsc},
    thread,
};

use decklog_actors::StartError;
use decklog_store::{
    Record, SealingKey, Start,
    journal::{Focus, History, Item},
    storage::{self, Storage},
};
pub use decklog_store::{
    diff::FieldChange,
    journal::{Damage, Moment},
};

pub use groups::Group;
#[cfg(feature = "sim")]
pub(crate) use inline::Inline;
use parking_lot::Mutex;
pub use report::{RunReport, Summary, Verdict};
use serde::de::DeserializeOwned;

use trace::{OpenRuns, Trace};

use crate::{App, app::Assembly, decode::Mode};
pub use crate::{
    difference::Difference,
    history::{Ending, Filter, QueryError, Target},
};

/// The app of a journal that only recorded objects. Any binary can read it.
pub(crate) const RECORDER: &str = "decklog-record";
const BATCH_RUNS: usize = 128;

/// Why a journal cannot be replayed.
#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    /// It cannot be read.
    #[error(transparent)]
    Journal(#[from] decklog_store::Error),
    /// Another app recorded it.
    #[error(
        "the journal was recorded by the app {recorded:?}, and this is {found:?}; replay it with that app's binary"
    )]
    OtherApp {
        /// The app in the journal.
        recorded: String,
        /// The app that was given.
        found: String,
    },
    /// Its configuration does not fit this app.
    #[error("the journal was recorded by the app {app:?}, whose configuration this binary cannot read: {cause}")]
    Config {
        /// The app in the journal.
        app: String,
        /// What does not fit.
        cause: serde_json::Error,
    },
    /// The app is put together wrongly.
    #[error(transparent)]
    App(#[from] StartError),
    /// The operating system has no thread to give.
    #[error("cannot start a thread: {0}")]
    Thread(#[from] io::Error),
}

/// Replays a state directory or an exported file, for a `#[test]`.
///
/// # Panics
/// With the differences, unless the journal has runs and none of them differs.
#[track_caller]
pub fn assert_identical<C: DeserializeOwned>(path: impl AsRef<Path>, app: impl Fn(C) -> App) {
    Replay::open(path).and_then(|replay| replay.run(app)).unwrap_or_else(|error| panic!("{error}")).assert_identical();
}

/// A journal that is about to be replayed.
#[must_use]
pub struct Replay {
    journal: Arc<dyn Storage>,
    filter: Filter,
    ignored: Vec<String>,
    key: Option<SealingKey>,
}

/// Runs for a worker, and where their reports go.
type Batch = (Arc<Assembly>, Vec<Trace>, mpsc::Sender<Vec<RunReport>>);

impl Replay {
    /// Opens a state directory, which may be a running engine's, or an exported file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, ReplayError> {
        Ok(Self::of(History::open(storage::open(path.as_ref())?)?))
    }

    pub(crate) fn of(history: History) -> Self {
        Self { journal: history.into_storage(), filter: Filter::default(), ignored: Vec::new(), key: None }
    }

    /// Only the runs that a filter asks for.
    pub fn filter(self, filter: Filter) -> Self {
        Self { filter, ..self }
    }

    /// Gives handlers the values that were [sealed](crate::Options::key) with this key. Reports still withhold them.
    pub fn key(self, key: SealingKey) -> Self {
        Self { key: Some(key), ..self }
    }

    /// Takes a field of requests and effect inputs, and all inside it, as equal. The run goes on with the recorded
    /// answer, so that replay finds what else differs.
    pub fn ignore(mut self, field: impl Into<String>) -> Self {
        self.ignored.push(field.into());
        self
    }

    /// Replays every run, on all cores, and blocks until it is done. `app` is given each recorded configuration.
    pub fn run<C: DeserializeOwned>(self, app: impl Fn(C) -> App) -> Result<Summary, ReplayError> {
        self.run_each(app, |_| {})
    }

    /// The same, with a call for each run, in the order in which they ended.
    pub fn run_each<C: DeserializeOwned>(
        self,
        app: impl Fn(C) -> App,
        mut each: impl FnMut(&RunReport),
    ) -> Result<Summary, ReplayError> {
        // One run is replayed on one thread, for a debugger's sake.
        let workers =
            thread::available_parallelism().ok().filter(|_| self.filter.run.is_none()).map_or(1, NonZero::get);
        let ignored: Arc<[String]> = self.ignored.clone().into();
        let (batches, to_replay) = mpsc::channel();
        let to_replay = Mutex::new(to_replay);
        thread::scope(|scope| {
            for _ in 0..workers {
                let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
                thread::Builder::new()
                    .stack_size(8 << 20)
                    .spawn_scoped(scope, || work(runtime, &to_replay, &ignored))?;
            }
            let mut pool = Pool { batches, pending: VecDeque::new(), limit: 2 * workers, summary: Summary::default() };
            self.read(app, &mut pool, &mut each)?;
            pool.collect(0, &mut each);
            pool.summary.groups.sort_by_key(|group| std::cmp::Reverse(group.runs));
            Ok(pool.summary)
        })
    }

    fn read<C: DeserializeOwned>(
        self,
        build: impl Fn(C) -> App,
        pool: &mut Pool,
        each: &mut dyn FnMut(&RunReport),
    ) -> Result<(), ReplayError> {
        let mut history = self.filter.open(self.journal.clone(), Focus::default())?;
        // Only the runs that are asked for count, since earlier ones may have had another key.
        let check_key = |start: &Option<Arc<Start>>, is_needed: bool| match start.as_ref().zip(self.key.as_ref()) {
            Some((start, key)) if is_needed && start.refuses(key) => {
                Err(decklog_store::Error::WrongKey(self.journal.to_string()))
            }
            _ => Ok(()),
        };
        let (mut open, mut ended) = (OpenRuns::new(self.filter.clone(), self.key.clone()), Vec::new());
        let (mut start, mut app) = (None::<Arc<Start>>, None);
        while !open.is_finished()
            && let Some(item) = history.next().transpose()?
        {
            match &item {
                Item::Damage(damage) => pool.summary.damage.push(damage.clone()),
                Item::Entry(entry) => pool.summary.gaps += u64::from(matches!(entry.record, Record::Gap(_))),
            }
            open.read(item, &history, &mut ended);
            let current = history.state().start();
            let is_new_app = current.map(Arc::as_ptr) != start.as_ref().map(Arc::as_ptr);
            if is_new_app || ended.len() >= BATCH_RUNS {
                check_key(&start, !ended.is_empty())?;
                pool.submit(app.as_ref(), &mut ended, each);
            }
            if is_new_app {
                start = current.cloned();
                app = start.as_deref().map(|start| assemble(start, self.key.as_ref(), &build)).transpose()?.flatten();
            }
        }
        open.abandon(&mut ended);
        check_key(&start, true)?;
        pool.submit(app.as_ref(), &mut ended, each);
        Ok(())
    }
}

fn assemble<C: DeserializeOwned>(
    start: &Start,
    key: Option<&SealingKey>,
    app: impl Fn(C) -> App,
) -> Result<Option<Arc<Assembly>>, ReplayError> {
    if start.app == RECORDER {
        return Ok(None);
    }
    let unsealed = key.zip(start.sealed_config.as_ref()).and_then(|(key, sealed)| key.open(sealed));
    let app = app(serde_json::from_slice(unsealed.as_deref().unwrap_or(start.config.as_bytes()))
        .map_err(|cause| ReplayError::Config { app: start.app.clone(), cause })?);
    if app.name() != start.app {
        return Err(ReplayError::OtherApp { recorded: start.app.clone(), found: app.name().into() });
    }
    Ok(Some(Arc::new(app.assemble(start, Mode::Replay, unsealed.and(key.cloned()))?)))
}

/// Hands runs to the workers, and takes their reports in order, with a bounded number in between.
struct Pool {
    batches: mpsc::Sender<Batch>,
    pending: VecDeque<mpsc::Receiver<Vec<RunReport>>>,
    limit: usize,
    summary: Summary,
}

impl Pool {
    fn submit(&mut self, app: Option<&Arc<Assembly>>, traces: &mut Vec<Trace>, each: &mut dyn FnMut(&RunReport)) {
        let (reply, reports) = mpsc::channel();
        let traces = std::mem::take(traces);
        match app {
            Some(app) => drop(self.batches.send((app.clone(), traces, reply))),
            // Damage has taken the record that says which app these runs belong to.
            None => drop(reply.send(traces.iter().map(|trace| RunReport::of(trace, Verdict::Unverifiable)).collect())),
        }
        self.pending.push_back(reports);
        self.collect(self.limit, each);
    }

    fn collect(&mut self, leave: usize, each: &mut dyn FnMut(&RunReport)) {
        for reports in self.pending.drain(..self.pending.len().saturating_sub(leave)) {
            for report in reports.recv().into_iter().flatten() {
                self.summary.count(&report);
                each(&report);
            }
        }
    }
}

fn work(runtime: tokio::runtime::Runtime, batches: &Mutex<mpsc::Receiver<Batch>>, ignored: &Arc<[String]>) {
    while let Ok((app, traces, reply)) = { batches.lock().recv() } {
        reply.send(traces.into_iter().map(|trace| runtime.block_on(run::replay(&app, trace, ignored))).collect()).ok();
    }
}
