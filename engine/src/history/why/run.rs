//! Finds a run, what it had read, and the run that it carries on from.

use std::{collections::BTreeMap, sync::Arc};

use decklog_store::{
    Answer, Call, Entry, Error, Key, Kind, Name, Position, Record, RunId, RunStart, Step, Trigger,
    journal::{Focus, History, Item, Moment},
    storage::Storage,
};
use jiff::Timestamp;
use serde::Serialize;

/// A run, as far as the step that the chain came by.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct RunLink {
    /// Which of the journals has it.
    pub(crate) journal: usize,
    /// Its id.
    pub(crate) run: RunId,
    /// When it started.
    pub(crate) time: Timestamp,
    /// Its controller.
    pub(crate) controller: Name,
    /// The kind of its object.
    #[serde(serialize_with = "crate::history::changes::kind_name")]
    pub(crate) kind: Kind,
    /// Its object.
    pub(crate) key: Key,
    /// All that triggered it.
    #[serde(serialize_with = "as_text")]
    pub(crate) triggers: Vec<Trigger>,
    /// What it had learnt by then, besides its object.
    pub(crate) reads: Vec<Read>,
    /// How many retries and requeues lie between it and the run before it in the chain.
    pub(crate) repeats: u64,
}

/// Something that a run learnt.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Read {
    /// The position to look at the caches as of.
    pub(crate) position: Position,
    /// A cache query, a live read, or an effect with its result.
    pub(crate) what: String,
}

/// A run as far as its step at `until`.
pub(super) fn read(
    journal: &Arc<dyn Storage>,
    index: usize,
    id: RunId,
    until: Position,
) -> Result<Option<RunLink>, Error> {
    let mut history = History::skim(journal.clone(), id);
    history.end_at(Moment::Position(until));
    let (mut link, mut effects) = (None::<RunLink>, BTreeMap::new());
    for item in history {
        let Item::Entry(entry) = item? else { continue };
        let (position, is_own) = (entry.position, entry.run() == Some(id));
        match (entry.record, &mut link) {
            (Record::RunStarted(start), None) if is_own => {
                let RunStart { controller, kind, key, triggers, .. } = *start;
                link = Some(RunLink {
                    journal: index,
                    run: id,
                    time: entry.time,
                    controller,
                    kind,
                    key,
                    triggers,
                    reads: Vec::new(),
                    repeats: 0,
                });
            }
            (Record::Step { step, .. }, Some(link)) if is_own => {
                link.reads.extend(learnt(position, *step, &mut effects))
            }
            (Record::RunEnded { .. }, _) if is_own => break,
            (Record::Started(_), _) | (_, None) => break,
            _ => {}
        }
    }
    Ok(link)
}

fn learnt(position: Position, step: Step, effects: &mut BTreeMap<Position, String>) -> Option<Read> {
    let what = match step {
        Step::Read(query) => query.to_string(),
        Step::Found(keys) => format!("which were {keys:?}"),
        Step::Call(Call::Request(request)) if !request.is_write() => format!("{request}, live"),
        Step::Call(Call::Effect { name, input }) => {
            return effects.insert(position, format!("effect {name}({input})")).and(None);
        }
        Step::Answer { call, answer: Answer::Returned(output) } => format!("{} = {output}", effects.remove(&call)?),
        Step::Answer { call, answer: Answer::Failed(error) | Answer::Lost(error) } => {
            format!("{} failed: {error}", effects.remove(&call)?)
        }
        _ => return None,
    };
    Some(Read { position, what })
}

/// The run that took the step at a position, if the journal has that step. The host's belongs to none.
pub(super) fn of_step(journal: &Arc<dyn Storage>, position: Position) -> Result<Option<Option<RunId>>, Error> {
    let first = History::skim(journal.clone(), position).find(|item| !matches!(item, Ok(Item::Damage(_))));
    Ok(match first.transpose()? {
        Some(Item::Entry(entry)) if entry.position == position => Some(entry.run()),
        _ => None,
    })
}

/// Whether a run was triggered by what an earlier run of its key left behind.
pub(super) fn is_continuation(trigger: &Trigger) -> bool {
    matches!(trigger, Trigger::Requeue | Trigger::Retry | Trigger::Pending | Trigger::Enqueued(None))
}

/// The last run of the same key that something else triggered.
pub(super) fn before(journal: &Arc<dyn Storage>, run: &RunLink) -> Result<Option<RunLink>, Error> {
    let mut history = History::open_near(journal.clone(), Moment::START, Focus::on([run.key.name()]))?;
    history.end_at(Moment::Position(run.run).just_before());
    let (mut found, mut repeats) = (None, 0);
    for item in history {
        if let Item::Entry(Entry { position, record: Record::RunStarted(start), .. }) = item?
            && (&start.controller, &start.key) == (&run.controller, &run.key)
        {
            let is_repeat = start.triggers.iter().all(is_continuation);
            (found, repeats) = if is_repeat { (found, repeats + 1) } else { (Some(position), 0) };
        }
    }
    let link = found.map(|id| read(journal, run.journal, id, run.run)).transpose()?.flatten();
    Ok(link.map(|link| RunLink { repeats, ..link }))
}

fn as_text<S: serde::Serializer>(triggers: &[Trigger], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(triggers.iter().map(Trigger::to_string))
}
