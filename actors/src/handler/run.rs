//! One turn of one key, from the queue to the handler and back.

use std::{panic::AssertUnwindSafe, sync::Arc};

use decklog_store::{Answer, Delivery, Outcome, Printable, Record, Response, RunId, RunStart, Trigger};
use futures::FutureExt;
use tracing::Instrument;

use super::{
    Desk, Phase, Recorder,
    queue::{Job, Report},
};
use crate::{
    Deliveries, Input,
    host::{bounded, later},
    panic_message,
    world::World,
};

pub(super) async fn take_turn(world: &Arc<World>, desk: &Desk, mut job: Job) {
    let report = match resolve_doubts(world, desk, &mut job).await {
        Ok(()) => run(world, desk, &mut job).await,
        Err(reason) => {
            tracing::warn!(controller = &*desk.spec.name, key = %job.key, "cannot learn whether the last write happened: {reason}");
            job.triggers.clear();
            Report { outcome: Some(Outcome::Failed(reason)), random: world.host.random(), ..Report::default() }
        }
    };
    desk.finish(world, job, &report, world.host.now());
}

/// Reads the targets of writes whose answers were lost, which puts what is there into the caches.
async fn resolve_doubts(world: &World, desk: &Desk, job: &mut Job) -> Result<(), String> {
    while let Some(read) = job.doubts.last() {
        let exchange = tokio::select! {
            biased;
            exchange = world.exchange(read.clone()) => exchange,
            () = cancelled(desk) => return Err("the controller is stopping".into()),
        };
        match exchange.answer {
            Answer::Lost(reason) if exchange.is_in_doubt => return Err(reason),
            Answer::Response(Response { status: status @ (401 | 408 | 429 | 500..), .. }) => {
                return Err(format!("the API server answered {status}"));
            }
            _ => drop(job.doubts.pop()),
        }
    }
    Ok(())
}

/// Calls the handler, and leaves in `job` what is still to be done.
async fn run(world: &Arc<World>, desk: &Desk, job: &mut Job) -> Report {
    let (spec, triggers) = (&desk.spec, std::mem::take(&mut job.triggers));
    let Some((id, input)) = begin(world, desk, job, &triggers) else { return Report::default() };
    let not_before = (!spec.min_interval.is_zero()).then(|| later(world.host.now(), spec.min_interval));
    let recorder = Arc::new(Recorder::new(world.clone(), Some(id)));
    let span = tracing::info_span!("run", id, controller = &*spec.name, key = %job.key);

    let handled = AssertUnwindSafe(async { (desk.handler)(input, recorder.clone()).await }).catch_unwind();
    let outcome = tokio::select! {
        biased;
        handled = handled.instrument(span.clone()) => handled.unwrap_or_else(|panic| Outcome::Panicked(panic_message(&*panic))),
        () = async { tokio::time::sleep(bounded(spec.timeout)).await } => Outcome::TimedOut,
        () = cancelled(desk) => Outcome::Interrupted,
    };
    let outcome = outcome.shortened();
    let notes = recorder.end();
    let _entered = span.enter();
    match &outcome {
        Outcome::Done | Outcome::Requeue(_) => tracing::debug!("{outcome}"),
        Outcome::Failed(_) | Outcome::Interrupted => tracing::warn!("{}", Printable(&outcome)),
        _ => tracing::error!("{}", Printable(&outcome)),
    }

    let mut journal = world.journal.lock();
    let is_handled = matches!(outcome, Outcome::Done | Outcome::Terminal(_));
    journal.append(Record::RunEnded { run: id, outcome: outcome.clone() });
    if let Some(Delivery::Deleted(deletion)) = job.delivery.take_if(|_| is_handled) {
        journal.append(Record::Settled {
            controller: spec.name.clone(),
            key: job.key.clone(),
            uid: deletion.last.uid().into(),
        });
        // The triggers that came with the deletion may have been for a successor.
        if spec.deliveries == Deliveries::Deletions && spec.object(journal.state(), &job.key).is_some() {
            job.triggers.clone_from(&triggers);
        }
    }
    drop(journal);

    job.doubts = notes.doubts;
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
    let start = RunStart {
        controller: desk.spec.name.clone(),
        kind: desk.spec.kind.clone(),
        key: key.clone(),
        triggers: triggers.to_vec(),
        delivery: delivery.clone(),
    };
    let mut journal = world.journal.lock();
    let object = desk.spec.object(journal.state(), &key).cloned();
    (object.is_some() || delivery.is_some())
        .then(|| (journal.append(Record::RunStarted(Box::new(start))), Input { key, object, delivery }))
}

async fn cancelled(desk: &Desk) {
    desk.phase.subscribe().wait_for(|phase| *phase >= Phase::Cancelling).await.ok();
}
