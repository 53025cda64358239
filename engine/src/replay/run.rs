//! Replays one run.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use decklog_actors::{Input, panic_message};
use decklog_store::{
    Delivery, Outcome, RunStart,
    withhold::{self, SENSITIVE},
};
use futures::FutureExt;
use tokio::time::{Instant, sleep};

use super::{Difference, RunReport, Verdict, trace::Trace};
use crate::{
    app::Assembly,
    context::{RecordedRun, RunBackend},
    sensitive::take_exposure,
};

/// What tokio's panic says when a socket is opened on a runtime that has no I/O driver.
const NO_IO_DRIVER: &str = "IO is disabled";

/// Needs a runtime with a paused clock and no I/O driver.
pub(super) async fn replay(app: &Assembly, trace: Trace, ignored: &Arc<[String]>) -> RunReport {
    let blank = RunReport::of(&trace, Verdict::Identical);
    let report = |verdict, difference, used_placeholders| RunReport { verdict, difference, used_placeholders, ..blank };
    let Trace {
        id,
        start: RunStart { controller, kind, key, delivery, .. },
        state,
        steps,
        outcome: recorded,
        is_whole,
    } = trace;
    let Some(plan) = app.controller(&controller, &kind) else {
        let problem = "is not in this app; if it was added to a running engine, see `App::added_controllers`";
        return report(Verdict::Diverged, Some(Difference::new("the controller", problem)), false);
    };
    let object = plan.spec.object(&state, &key).cloned();
    if object.is_none() && delivery.is_none() {
        return report(
            Verdict::Unverifiable,
            Some(Difference::new("the object", "is in no recorded cache of this scope")),
            false,
        );
    }

    let breaks_off = matches!(recorded, None | Some(Outcome::Interrupted));
    let recorded_run = Arc::new(RecordedRun::new(id, state, steps, ignored.clone(), app.shared.decoder.key().cloned()));
    if matches!(&delivery, Some(Delivery::Generic(event)) if event.contains(SENSITIVE) && *event == withhold::sensitive_values(event))
    {
        recorded_run.note_placeholders();
    }
    let input = Input { key, object, delivery, arrived: None };
    let handled =
        AssertUnwindSafe(async { plan.run(input, RunBackend::Replay(recorded_run.clone())).await }).catch_unwind();
    let outcome = tokio::select! {
        biased;
        handled = handled => handled.unwrap_or_else(|panic| Outcome::Panicked(panic_message(&*panic))),
        () = recorded_run.surprised(), if !breaks_off => Outcome::Interrupted,
        () = stuck(&recorded_run, plan.spec.timeout) => Outcome::TimedOut,
    };

    let (findings, difference) = recorded_run.conclude(breaks_off);
    let outcome = outcome.map_message(|message| withhold::message(message, &findings.withheld)).shortened();
    let difference = match &outcome {
        Outcome::Panicked(message) if message.contains(NO_IO_DRIVER) => {
            Some(Difference::new("the handler", "opens a socket outside its context; move that call into an effect"))
        }
        // That is why its remaining calls were not made.
        _ if outcome.needs_retry()
            && findings.surprise.is_none()
            && difference.is_some()
            && outcome != Outcome::TimedOut =>
        {
            difference.map(|dropped| Difference {
                summary: format!("{}, since the run now {outcome}", dropped.summary),
                ..dropped
            })
        }
        _ => difference.or_else(|| {
            recorded
                .as_ref()
                .filter(|recorded| !breaks_off && **recorded != outcome)
                .map(|recorded| Difference::of_outcome(recorded, &outcome))
        }),
    };
    let used_placeholders = findings.saw_placeholders | take_exposure();
    let verdict = match &difference {
        Some(_) if !is_whole || used_placeholders || app.saw_placeholders || findings.missed_cache => {
            Verdict::Unverifiable
        }
        Some(_) => Verdict::Diverged,
        None if recorded.is_none() && !is_whole => Verdict::Unverifiable,
        None if breaks_off => Verdict::Interrupted,
        None => Verdict::Identical,
    };
    report(verdict, difference, used_placeholders)
}

/// Resolves when the handler has been unable to go on for its whole timeout. The paused clock moves only then.
async fn stuck(recorded_run: &RecordedRun, timeout: Duration) {
    const TICK: Duration = Duration::from_millis(1);
    let (began, mut wait) = (Instant::now(), TICK);
    while let Some(left) =
        timeout.min(Duration::from_secs(1 << 30)).checked_sub(began.elapsed()).filter(|left| !left.is_zero())
    {
        sleep(wait.min(left)).await;
        wait = if recorded_run.skip_unasked() { TICK } else { wait * 2 };
    }
}
