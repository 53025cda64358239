//! What a controller's runs add up to.

use std::{sync::atomic::AtomicU64, time::Duration};

use decklog_store::Outcome;
use parking_lot::Mutex;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

/// controller-runtime's, so that a dashboard can sum over both.
const RECONCILE_BUCKETS: [f64; 40] = [
    0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0, 1.25, 1.5,
    1.75, 2.0, 2.5, 3.0, 3.5, 4.0, 4.5, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 15.0, 20.0, 25.0, 30.0, 40.0, 50.0, 60.0,
];

pub(crate) struct Meters {
    pub(crate) outcomes: Mutex<Outcomes>,
    pub(crate) run_time: Histogram,
    pub(crate) wait_time: Histogram,
    pub(crate) turns: AtomicU64,
    /// The most that the turns and the keys in line have been seen to add up to.
    pub(crate) adds: AtomicU64,
}

/// How many runs have ended in each way.
#[derive(Clone, Copy, Default)]
pub(crate) struct Outcomes {
    pub(crate) done: u64,
    pub(crate) requeued: u64,
    pub(crate) requeued_later: u64,
    /// In any way, the three below included.
    pub(crate) failed: u64,
    pub(crate) terminal: u64,
    pub(crate) panicked: u64,
    pub(crate) timed_out: u64,
}

impl Default for Meters {
    fn default() -> Self {
        let wait_time = Histogram::new(exponential_buckets(1e-8, 10.0, 12));
        Self {
            outcomes: Mutex::default(),
            run_time: Histogram::new(RECONCILE_BUCKETS),
            wait_time,
            turns: AtomicU64::new(0),
            adds: AtomicU64::new(0),
        }
    }
}

impl Meters {
    pub(super) fn count(&self, outcome: &Outcome, took: Duration) {
        self.run_time.observe(took.as_secs_f64());
        let counts = &mut *self.outcomes.lock();
        match outcome {
            Outcome::Done => counts.done += 1,
            Outcome::Requeue(Duration::ZERO) => counts.requeued += 1,
            Outcome::Requeue(_) => counts.requeued_later += 1,
            Outcome::Interrupted => {}
            failure => {
                counts.failed += 1;
                counts.terminal += u64::from(matches!(failure, Outcome::Terminal(_)));
                counts.panicked += u64::from(matches!(failure, Outcome::Panicked(_)));
                counts.timed_out += u64::from(matches!(failure, Outcome::TimedOut));
            }
        }
    }
}
