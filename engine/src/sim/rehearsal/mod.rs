//! Feeds the outside changes of a history to an app on embedded clusters, to see what it would have written.

mod mirror;

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use decklog_store::{
    Answer, Call, Error, Record, Step,
    journal::{Focus, History, Item},
    storage::{self, Storage},
};
use mirror::Mirror;
use parking_lot::Mutex;

use super::{Scenario, Sim, Trial};
use crate::{
    App, Result,
    history::{Authors, Change, Changes, Event, Filter, Writes},
};

/// Changes that were made at one instant still reach the app one by one.
const LEAST_PAUSE: Duration = Duration::from_millis(50);

/// A recorded or imported history, to be played to an app.
///
/// Unlike replay, it runs the whole engine, so it serves an app that never ran there and shows changes to triggers.
/// An effect gets the journal's answer to the same input, or else goes to a model of the app's first scenario.
#[must_use]
pub struct Rehearsal {
    journal: Arc<dyn Storage>,
    filter: Filter,
    builds_services: bool,
}

/// What came of a [`Rehearsal`].
pub struct Rehearsed {
    /// How many changes from outside were played.
    pub played: u64,
    /// How many of them the embedded cluster refused, and why the first was.
    pub refused: Option<(u64, String)>,
    /// The simulation, with its journal.
    pub trial: Trial,
}

impl Rehearsal {
    /// Opens a state directory or an exported file.
    pub fn open(path: impl AsRef<std::path::Path>) -> Result<Self, Error> {
        Ok(Self::of(storage::open(path.as_ref())?))
    }

    pub(crate) fn of(journal: Arc<dyn Storage>) -> Self {
        Self { journal, filter: Filter::default(), builds_services: false }
    }

    /// Only the objects and the time range of a filter.
    pub fn filter(self, filter: Filter) -> Self {
        Self { filter, ..self }
    }

    /// Lets an effect that neither the journal nor a model answers call the app's real service. That cannot open a
    /// tokio socket, but whatever else it does really happens.
    pub fn call_services(self) -> Self {
        Self { builds_services: true, ..self }
    }

    /// Plays the history, and blocks until the system has settled after it.
    pub fn run(self, app: impl Fn() -> App + Send + Sync + 'static) -> Result<Rehearsed, Error> {
        let Self { journal, filter, builds_services } = self;
        let models = app().scenarios().first().map(|scenario| scenario.models.clone()).unwrap_or_default();
        let recorded = Arc::new(RecordedEffects::of(&journal, &filter)?);
        let authors = Authors::of(journal.clone(), &filter)?;
        let mut history = History::open(journal.clone())?;
        history.next().transpose()?;
        let has_times = history.state().start().is_none_or(|start| !start.is_import());
        let tally = Arc::new(Mutex::new((0, None)));
        let shared = tally.clone();
        let script = async move |sim: &Sim| {
            let changes = Changes::open(journal.clone(), &filter)?;
            let mut mirror = Mirror::new(sim);
            play(
                sim,
                &mut mirror,
                has_times,
                changes.filter(|change| change.as_ref().map_or(true, |change| authors.write_behind(change).is_none())),
            )
            .await?;
            *shared.lock() = (mirror.played, mirror.refused);
            Ok(())
        };
        let scenario =
            Scenario { models, recorded, builds_services, ..Scenario::new("rehearsal", app, script).allow_panics() };
        let trial = scenario.trial(0, &[]);
        let (played, refused) = std::mem::take(&mut *tally.lock());
        Ok(Rehearsed { played, refused, trial })
    }
}

impl Rehearsed {
    /// The app's writes that changed something.
    pub fn writes(&self) -> Result<Writes, Error> {
        Writes::open(self.journal()?, &Filter::default())
    }

    pub(crate) fn journal(&self) -> Result<Arc<dyn Storage>, Error> {
        let last = self.trial.histories().last().map(|(history, _)| history.into_storage());
        last.ok_or_else(|| Error::NoJournal("the simulation's memory".into()))
    }
}

async fn play(
    sim: &Sim,
    mirror: &mut Mirror<'_>,
    has_times: bool,
    changes: impl Iterator<Item = Result<Change, Error>>,
) -> Result<()> {
    let mut changes = changes.peekable();
    let mut last_time = None;
    loop {
        // What was already there is in place before the app sees any of it.
        let is_there =
            |change: &Result<Change, Error>| change.as_ref().is_ok_and(|change| change.event == Event::Existed);
        let existing = std::iter::from_fn(|| changes.next_if(is_there)).collect::<Result<Vec<_>, _>>()?;
        if !existing.is_empty() {
            sim.stop().await;
            mirror.create_all(existing).await;
            sim.start().await;
        }
        let Some(change) = changes.next().transpose()? else { return Ok(()) };
        let pause = last_time.replace(change.time).and_then(|last| change.time.duration_since(last).try_into().ok());
        sim.advance(pause.filter(|_| has_times).unwrap_or(Duration::ZERO).max(LEAST_PAUSE)).await;
        mirror.play(&change).await;
    }
}

/// For each effect and input, the answers that it got, without repeats. The last stands for good.
#[derive(Default)]
pub(super) struct RecordedEffects(Mutex<HashMap<(String, String), VecDeque<Answer>>>);

impl RecordedEffects {
    fn of(journal: &Arc<dyn Storage>, filter: &Filter) -> Result<Self, Error> {
        let (mut answers, mut unanswered) = (HashMap::<_, VecDeque<_>>::new(), HashMap::new());
        for item in (Filter { since: filter.since, ..Filter::default() }).open(journal.clone(), Focus::default())? {
            let Item::Entry(entry) = item? else { continue };
            let Record::Step { step, .. } = entry.record else { continue };
            match *step {
                Step::Call(Call::Effect { name, input }) => drop(unanswered.insert(entry.position, (name, input))),
                Step::Answer { call, answer } => {
                    let known = unanswered.remove(&call).map(|effect| answers.entry(effect).or_default());
                    known
                        .filter(|known| known.back() != Some(&answer))
                        .into_iter()
                        .for_each(|known| known.push_back(answer.clone()));
                }
                _ => {}
            }
        }
        Ok(Self(Mutex::new(answers)))
    }

    pub(super) fn next(&self, call: &Call) -> Option<Answer> {
        let mut answers = self.0.lock();
        let Call::Effect { name, input } = (!answers.is_empty()).then(|| call.withheld())? else { return None };
        let known = answers.get_mut(&(name, input))?;
        if known.len() > 1 { known.pop_front() } else { known.front().cloned() }
    }
}
