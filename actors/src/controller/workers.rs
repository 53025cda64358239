//! Decides where a run is polled: on the controller's own thread, which wakes no other, until there is work for more.

use std::{
    future::poll_fn,
    num::NonZero,
    sync::{Arc, Weak},
    task::{Context, Poll, Waker},
    thread,
    time::Duration,
};

use decklog_store::Name;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::{
    runtime::{Builder, Handle, Runtime},
    task::spawn_local,
    time::Instant,
};
use tracing::instrument::WithSubscriber;

use crate::{ControllerSpec, Host, host::STACK_BYTES};

/// The load is judged once for this much time.
const WINDOW: Duration = Duration::from_millis(10);
/// A shorter run costs less than handing it to another thread.
const WORTH_MOVING: Duration = Duration::from_micros(100);
/// A run this long holds up the next, however rare they are.
const LONG: Duration = Duration::from_millis(2);
const IDLE: Duration = Duration::from_secs(5);

/// When a thread began the poll of a run that it is still in.
type PollStart = Mutex<Option<Instant>>;

pub(super) struct Workers {
    name: Name,
    /// How many runs can usefully compute at once.
    threads: usize,
    /// Each controller has its own, so that a handler that blocks holds up no other's. It is made when first needed.
    pool: Option<Runtime>,
    in_pool: Vec<Weak<PollStart>>,
    used_at: Instant,
    load: Load,
}

/// For a run in the pool.
struct Away {
    /// The controller's runtime. The run's timers and tasks go there, so that they do not end with the pool.
    home: Handle,
    poll_start: Arc<PollStart>,
}

/// How much its runs compute. It takes the time as an argument.
struct Load {
    since: Instant,
    busy: Duration,
    runs: u32,
    needs_threads: bool,
}

impl Load {
    fn new(now: Instant) -> Self {
        Self { since: now, busy: Duration::ZERO, runs: 0, needs_threads: false }
    }

    fn count(&mut self, busy: Duration, now: Instant) {
        self.busy += busy;
        self.runs += 1;
        let elapsed = now - self.since;
        if elapsed >= WINDOW {
            let mean = self.busy / self.runs;
            let fills_a_thread = self.busy >= elapsed * 3 / 4;
            *self = Self { needs_threads: mean >= LONG || (fills_a_thread && mean >= WORTH_MOVING), ..Self::new(now) };
        }
    }
}

impl Workers {
    pub(super) fn new(host: &Host, spec: &ControllerSpec) -> Self {
        let cores = if host.has_threads() { thread::available_parallelism().map_or(1, NonZero::get) } else { 1 };
        // Each cluster has its own share of concurrency.
        let runs = if spec.clusters.only().is_some() { spec.concurrency } else { usize::MAX };
        let (name, load) = (spec.name.clone(), Load::new(Instant::now()));
        Self { name, threads: cores.min(runs), pool: None, in_pool: Vec::new(), used_at: Instant::now(), load }
    }

    /// Gives a run's output and how long it computed, if it ends without waiting. Otherwise `report` is given those.
    pub(super) fn run<T: Send + 'static, R>(
        &mut self,
        mut run: BoxFuture<'static, T>,
        report: impl FnOnce() -> R,
    ) -> Option<(T, Duration)>
    where
        R: FnOnce(T, Duration) + Send + 'static,
    {
        if let Some(pool) = self.pool() {
            let start = Arc::default();
            let away = Away { home: Handle::current(), poll_start: Arc::clone(&start) };
            pool.spawn(drive(run, Duration::ZERO, Some(away), report()).with_current_subscriber());
            self.in_pool.retain(|start| start.strong_count() > 0);
            self.in_pool.push(Arc::downgrade(&start));
            return None;
        }
        let began = Instant::now();
        // A run that has to wait is polled again at once by its task, and leaves that task's waker.
        let polled = run.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        match polled {
            Poll::Ready(output) => Some((output, began.elapsed())),
            Poll::Pending => {
                spawn_local(drive(run, began.elapsed(), None, report()));
                None
            }
        }
    }

    /// Takes in how long a run computed.
    pub(super) fn count(&mut self, busy: Duration) {
        self.load.count(busy, Instant::now());
    }

    /// Gives back the pool's threads if no run has needed them for a while.
    pub(super) fn stop_if_idle(&mut self) {
        let is_idle = self.used_at.elapsed() >= IDLE && self.in_pool.iter().all(|start| start.strong_count() == 0);
        if let Some(pool) = self.pool.take_if(|_| is_idle) {
            pool.shutdown_background();
        }
    }

    /// When the longest poll that the pool is still in began.
    pub(super) fn busy_since(&self) -> Option<Instant> {
        self.in_pool.iter().flat_map(|start| *start.upgrade()?.lock()).min()
    }

    /// The pool, if the next run belongs there.
    fn pool(&mut self) -> Option<&Runtime> {
        if !self.load.needs_threads || self.threads < 2 {
            return None;
        }
        if self.pool.is_none() {
            let mut builder = Builder::new_multi_thread();
            builder.worker_threads(self.threads).thread_name(&*self.name).thread_stack_size(STACK_BYTES);
            match builder.build() {
                Ok(pool) => self.pool = Some(pool),
                Err(error) => {
                    tracing::warn!(controller = &*self.name, %error, "cannot start more threads; it goes on with one");
                    self.threads = 1;
                }
            }
        }
        self.used_at = Instant::now();
        self.pool.as_ref()
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        if let Some(pool) = self.pool.take() {
            pool.shutdown_background();
        }
    }
}

/// Polls a run to its end, and adds up the time that the polls take.
async fn drive<T>(
    mut run: BoxFuture<'static, T>,
    mut busy: Duration,
    away: Option<Away>,
    report: impl FnOnce(T, Duration),
) {
    let show = |began| {
        if let Some(away) = &away {
            *away.poll_start.lock() = began;
        }
    };
    let output = poll_fn(|context| {
        let began = Instant::now();
        let _home = away.as_ref().map(|away| away.home.enter());
        show(Some(began));
        let polled = run.as_mut().poll(context);
        show(None);
        busy += began.elapsed();
        polled
    })
    .await;
    report(output, busy);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether runs that compute this long, and end this far apart, call for more threads.
    fn needs_threads(busy_micros: u64, apart_micros: u64) -> bool {
        let start = Instant::now();
        let mut load = Load::new(start);
        for run in 1..=1000 {
            load.count(Duration::from_micros(busy_micros), start + Duration::from_micros(apart_micros) * run);
        }
        load.needs_threads
    }

    #[test]
    fn runs_move_to_other_threads_only_if_they_are_long_or_fill_one() {
        assert!(needs_threads(300, 300) && needs_threads(300, 150) && needs_threads(50_000, 1_000_000));
        assert!(!needs_threads(300, 1000) && !needs_threads(20, 20));
    }
}
