//! Decides how long a key waits: after a run, and after a change.

use std::time::Duration;

use decklog_store::{Outcome, Schedule};
use jiff::Timestamp;

use super::{Report, earliest};
use crate::{Backoff, Pace, backoff::jittered, host::later, rate_limit::TokenBucket};

/// The retry limit adds no more than this, so that a crowd of failing keys does not keep the others' retries away.
const LONGEST_LIMITED: Duration = Backoff::RUN.longest;
/// A key whose changes never pause runs after this many times the debounce.
const LONGEST_DEBOUNCE: u32 = 10;

pub(super) struct Pacer {
    pub(super) debounce: Duration,
    backoff: Backoff,
    retries: TokenBucket,
}

/// What delays one retry.
#[derive(Clone, Copy)]
pub(super) struct Retry {
    backoff: Backoff,
    /// Until the retry limit allows it.
    limited_for: Duration,
}

/// A key that waits for its changes to pause.
#[derive(Clone, Copy)]
pub(super) struct Debounced {
    pub(super) until: Timestamp,
    deadline: Timestamp,
}

impl Default for Pacer {
    fn default() -> Self {
        Self::new(Pace::default())
    }
}

impl Pacer {
    pub(super) fn new(pace: Pace) -> Self {
        Self { debounce: pace.debounce, backoff: pace.backoff, retries: TokenBucket::new(pace.retry_limit) }
    }

    /// Reserves a retry, if the run has failed.
    pub(super) fn retry(&mut self, report: &Report, now: Timestamp) -> Option<Retry> {
        report.outcome.as_ref().filter(|outcome| outcome.needs_retry() && **outcome != Outcome::Interrupted)?;
        let has_room = self.retries.wait(now) < LONGEST_LIMITED;
        let limited_for = if has_room { self.retries.reserve(now) } else { LONGEST_LIMITED };
        Some(Retry { backoff: self.backoff, limited_for })
    }
}

impl Debounced {
    /// After one more change.
    pub(super) fn after(before: Option<Self>, debounce: Duration, now: Timestamp) -> Self {
        let deadline = before.map_or(later(now, debounce.saturating_mul(LONGEST_DEBOUNCE)), |before| before.deadline);
        Self { until: later(now, debounce).min(deadline), deadline }
    }
}

/// A key's schedule after a run.
pub(super) fn reschedule(before: Schedule, report: &Report, retry: Option<Retry>, now: Timestamp) -> Schedule {
    if let Some(Retry { backoff, limited_for }) = retry {
        let failures = before.failures.saturating_add(1);
        let asked = report.retry_after.unwrap_or_default().min(Backoff::RUN.longest);
        let delay = asked.saturating_add(jittered(backoff.after(failures), report.random));
        return Schedule { failures, requeue_at: Some(later(now, delay.max(limited_for))), ..before };
    }
    // A restart must not cancel what the run before it asked for.
    let kept = before.requeue_at.filter(|_| report.is_extra && before.failures == 0);
    let requeue_at = match &report.outcome {
        None => None,
        Some(Outcome::Requeue(after)) => earliest(kept, Some(later(now, (*after).max(Backoff::RUN.first)))),
        Some(Outcome::Interrupted) => return before,
        Some(_) => kept,
    };
    Schedule { failures: 0, requeue_at, ..before }
}
