//! Follows a change back through writes, runs and triggers to one that was made from outside.

mod change;
mod run;
mod write;

use std::sync::Arc;

use decklog_store::{Error, Trigger, journal::Moment, storage::Storage};
pub(crate) use run::RunLink;
use serde::Serialize;
pub(crate) use write::WriteLink;

use super::{Change, Event, Filter, QueryError, Target};

/// A chain is cut here. One this long is a loop.
const MAX_LINKS: usize = 60;
/// How many of a run's triggers are weighed against each other.
const WEIGHED_TRIGGERS: usize = 6;

/// A change, and then the cause of each link before.
#[derive(Debug, Serialize)]
pub(crate) struct Chain {
    /// From the effect to the cause.
    pub(crate) links: Vec<Link>,
    /// What lies behind the last link.
    pub(crate) origin: Origin,
}

/// One cause.
#[derive(Debug, Serialize)]
#[serde(tag = "link", rename_all = "kebab-case")]
pub(crate) enum Link {
    /// An object changed.
    Change(Change),
    /// A request made that change.
    Write(WriteLink),
    /// A run sent that request, or asked for the run before it in the chain.
    Run(RunLink),
}

/// Where a chain ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Origin {
    /// No recorded write accounts for the change: a user, another controller or the cluster made it.
    Outside,
    /// The same, in a journal with a gap or an export with omissions, which may have had the write.
    OutsideOrUnrecorded,
    /// The service that hosts the engine wrote or enqueued.
    Host,
    /// The controller started, resynced, or saw a cluster come or go, and ran every object.
    Routine,
    /// The cause is older than the journal.
    BeforeJournal,
    /// The chain is too long to follow.
    Loop,
}

/// What to explain.
#[derive(Clone, Debug)]
pub(crate) struct Question {
    /// The object.
    pub(crate) target: Target,
    /// Its namespace and cluster.
    pub(crate) filter: Filter,
    /// A field, to explain its last change and not the object's.
    pub(crate) field: Option<String>,
    /// Only changes up to this moment count.
    pub(crate) at: Moment,
}

/// Explains an object's last change. Gives nothing if the journals never saw the object, or the field.
///
/// Given the journals of several replicas, it follows causes from one into another.
pub(crate) fn why(journals: &[Arc<dyn Storage>], question: &Question) -> Result<Option<Chain>, QueryError> {
    let mut found = Vec::new();
    for (index, journal) in journals.iter().enumerate() {
        found.extend(change::last(journal, index, question)?);
    }
    let Some(change) = found.into_iter().max_by(Change::compare) else { return Ok(None) };
    let mut links = Vec::new();
    let mut next = Cause::Change(Box::new(change));
    while links.len() < MAX_LINKS {
        next = match next {
            Cause::Origin(origin) => return Ok(Some(Chain { links, origin })),
            Cause::Change(change) => explain_change(journals, *change, &mut links)?,
            Cause::Run(run) => explain_run(&journals[run.journal], *run, &mut links)?,
        };
    }
    Ok(Some(Chain { links, origin: Origin::Loop }))
}

enum Cause {
    Change(Box<Change>),
    Run(Box<RunLink>),
    Origin(Origin),
}

impl From<Option<RunLink>> for Cause {
    fn from(run: Option<RunLink>) -> Self {
        run.map_or(Self::Origin(Origin::BeforeJournal), |run| Self::Run(Box::new(run)))
    }
}

fn explain_change(journals: &[Arc<dyn Storage>], change: Change, links: &mut Vec<Link>) -> Result<Cause, Error> {
    let mut writes = Vec::new();
    for (index, journal) in journals.iter().enumerate() {
        writes.extend(write::behind(&change, journal, index)?);
    }
    let write = writes.into_iter().max_by_key(|write| (write.is_certain, write.time));
    let origin = match change.event {
        Event::Existed => Origin::BeforeJournal,
        _ if change.has_omissions => Origin::OutsideOrUnrecorded,
        _ => Origin::Outside,
    };
    links.push(Link::Change(change));
    let Some(write) = write else { return Ok(Cause::Origin(origin)) };
    let (journal, run, position) = (write.journal, write.run, write.position);
    links.push(Link::Write(write));
    run.map_or(Ok(Cause::Origin(Origin::Host)), |run| {
        run::read(&journals[journal], journal, run, position).map(Cause::from)
    })
}

fn explain_run(journal: &Arc<dyn Storage>, run: RunLink, links: &mut Vec<Link>) -> Result<Cause, Error> {
    let effect = links.iter().rev().find_map(|link| if let Link::Change(change) = link { Some(change) } else { None });
    let mut changes = Vec::new();
    for trigger in run.triggers.iter().filter(|trigger| trigger.object().is_some()).take(WEIGHED_TRIGGERS) {
        changes.extend(change::of_trigger(journal, run.journal, trigger)?);
    }
    // The change that brought the value which was written, or else the one that came first.
    let best = changes.iter().position(|change| effect.is_some_and(|effect| change.shares_a_value_with(effect)));
    let enqueued =
        run.triggers.iter().find_map(|trigger| if let Trigger::Enqueued(step) = trigger { *step } else { None });
    let cause = match (changes.into_iter().nth(best.unwrap_or(0)), enqueued) {
        (Some(change), _) => Cause::Change(Box::new(change)),
        (None, Some(step)) => match run::of_step(journal, step)? {
            Some(None) => Cause::Origin(Origin::Host),
            Some(Some(id)) => run::read(journal, run.journal, id, step)?.into(),
            None => Cause::Origin(Origin::BeforeJournal),
        },
        (None, None) if run.triggers.iter().any(run::is_continuation) => run::before(journal, &run)?.into(),
        (None, None) if run.triggers.iter().any(|trigger| trigger.object().is_some()) => {
            Cause::Origin(Origin::BeforeJournal)
        }
        (None, None) => Cause::Origin(Origin::Routine),
    };
    links.push(Link::Run(run));
    Ok(cause)
}
