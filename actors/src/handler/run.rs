//! One turn of one key, from the queue to the handler and back.

use std::{collections::BTreeSet, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use decklog_store::{
    Answer, Delivery, LOCAL, Outcome, Printable, Record, Request, Response, RunId, RunStart, Trigger, withhold,
};
use futures::FutureExt;
use tracing::Instrument;

use super::{
    Desk, Phase, Recorder,
    queue::{Job, Report},
};
use crate::{
    Input,
    host::{between, bounded, later},
    lease::Term,
    panic_message,
    world::World,
};

/// How long a run waits to learn the fate of its last write to another cluster.
const PATIENCE_ELSEWHERE: Duration = Duration::from_secs(5);

pub(super) async fn take_turn(world: &Arc<World>, desk: &Desk, term: Term, mut job: Job) {
    let report = match resolve_doubts(world, desk, &mut job).await {
        Ok(()) => run(world, desk, term, &mut job).await,
        Err(reason) => {
            tracing::warn!(controller = &*desk.spec.name, key = %job.key, "cannot learn whether the last write happened: {reason}");
            job.triggers.clear();
            Report { outcome: Some(Outcome::Failed(reason)), random: world.host.random(), ..Report::default() }
        }
    };
    let now = world.host.now();
    report.outcome.iter().for_each(|outcome| desk.meters.count(outcome, between(job.began, now)));
    desk.finish(world, job, &report, now);
}

/// Reads the targets of writes whose answers were lost, which puts what is there into the caches.
///
/// A doubt about another cluster than the key's stays if it cannot be resolved. The run then does without that cluster.
async fn resolve_doubts(world: &World, desk: &Desk, job: &mut Job) -> Result<(), String> {
    let mut silent = BTreeSet::new();
    for index in (0..job.doubts.len()).rev() {
        let read = &job.doubts[index];
        let cluster = read.key.cluster().to_owned();
        if silent.contains(&cluster) {
            continue;
        }
        let is_elsewhere = cluster != job.key.cluster() && cluster != LOCAL;
        let resolved = tokio::select! {
            biased;
            resolved = resolve(world, read) => resolved,
            () = cancelled(desk) => return Err("the controller is stopping".into()),
            () = tokio::time::sleep(PATIENCE_ELSEWHERE), if is_elsewhere => Err(String::new()),
        };
        match resolved {
            Ok(()) => drop(job.doubts.remove(index)),
            Err(_) if is_elsewhere => drop(silent.insert(cluster)),
            Err(reason) => return Err(reason),
        }
    }
    Ok(())
}

async fn resolve(world: &World, read: &Request) -> Result<(), String> {
    let exchange = world.exchange(read.clone()).await;
    match exchange.answer {
        Answer::Lost(reason) if exchange.is_in_doubt => Err(reason),
        Answer::Response(Response { status: status @ (401 | 408 | 429 | 500..), .. }) => {
            Err(format!("the API server answered {status}"))
        }
        _ => Ok(()),
    }
}

/// Calls the handler, and leaves in `job` what is still to be done.
async fn run(world: &Arc<World>, desk: &Desk, term: Term, job: &mut Job) -> Report {
    let (spec, triggers) = (&desk.spec, std::mem::take(&mut job.triggers));
    let Some((id, input)) = begin(world, desk, job, &triggers) else { return Report::default() };
    let not_before = (!spec.min_interval.is_zero()).then(|| later(world.host.now(), spec.min_interval));
    let recorder = Arc::new(Recorder::new(world.clone(), Some((id, term))).without_clusters_of(&job.doubts));
    let span = tracing::info_span!("run", id, controller = &*spec.name, key = %job.key);

    let handled = AssertUnwindSafe(async { (desk.handler)(input, recorder.clone()).await }).catch_unwind();
    let outcome = tokio::select! {
        biased;
        handled = handled.instrument(span.clone()) => handled.unwrap_or_else(|panic| Outcome::Panicked(panic_message(&*panic))),
        () = async { tokio::time::sleep(bounded(spec.timeout)).await } => Outcome::TimedOut,
        () = cancelled(desk) => Outcome::Interrupted,
        () = world.leadership.changed_from(Some(term)) => Outcome::Interrupted,
    };
    let notes = recorder.end();
    let outcome = outcome.map_message(|message| withhold::message(message, &notes.withheld)).shortened();
    let _entered = span.enter();
    match &outcome {
        Outcome::Done | Outcome::Requeue(_) => tracing::debug!("{outcome}"),
        Outcome::Failed(_) | Outcome::Interrupted => tracing::warn!("{}", Printable(&outcome)),
        _ => tracing::error!("{}", Printable(&outcome)),
    }

    let mut journal = world.journal.lock();
    let is_handled = matches!(outcome, Outcome::Done | Outcome::Terminal(_));
    journal.append(Record::RunEnded { run: id, outcome: outcome.clone() });
    if let Some(handled) = job.delivery.take_if(|_| is_handled) {
        if let Delivery::Deleted(deletion) = handled {
            let (controller, key, uid) = (spec.name.clone(), job.key.clone(), deletion.last.uid().into());
            journal.append(Record::Settled { controller, key, uid });
        }
        // The triggers that came with the event are also for the object as it is now, which may be a successor.
        if spec.object(journal.state(), &job.key).is_some_and(|object| spec.runs_for(object)) {
            job.triggers.clone_from(&triggers);
        }
    }
    drop(journal);

    job.doubts.extend(notes.doubts);
    let now = world.host.now();
    let brake =
        (!notes.writes.is_empty()).then(|| desk.damper.lock().judge(&job.key, &triggers, &notes.writes, now)).flatten();
    if let Some(warning) = brake.as_ref().and_then(|brake| brake.warning.as_ref()) {
        tracing::warn!("{}", Printable(warning));
    }
    Report {
        random: if outcome.needs_retry() { world.host.random() } else { 0 },
        outcome: Some(outcome),
        is_extra: triggers.contains(&Trigger::Start),
        not_before: not_before.max(brake.map(|brake| later(now, brake.delay))),
        retry_after: notes.retry_after,
    }
}

/// Records the start of a run, unless there is nothing to run for.
fn begin(world: &World, desk: &Desk, job: &Job, triggers: &[Trigger]) -> Option<(RunId, Input)> {
    let (key, delivery) = (job.key.clone(), job.delivery.clone());
    let started = |delivery| {
        let (controller, kind) = (desk.spec.name.clone(), desk.spec.kind.clone());
        Record::RunStarted(Box::new(RunStart {
            controller,
            kind,
            key: job.key.clone(),
            triggers: triggers.to_vec(),
            delivery,
        }))
    };
    let withheld = match &delivery {
        Some(Delivery::Generic(event)) if event.contains(withhold::SENSITIVE) => {
            Some(Delivery::Generic(withhold::sensitive_values(event)))
        }
        _ => None,
    };
    let clear = withheld.is_some().then(|| started(delivery.clone()));
    let record = started(withheld.or_else(|| delivery.clone()));
    let mut journal = world.journal.lock();
    let object = desk.spec.object(journal.state(), &key).cloned();
    (object.as_ref().is_some_and(|object| desk.spec.runs_for(object)) || delivery.is_some())
        .then(|| (journal.append_withheld(record, || clear), Input { key, object, delivery }))
}

async fn cancelled(desk: &Desk) {
    desk.phase.until(|phase| phase >= Phase::Cancelling).await;
}
