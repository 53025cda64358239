//! Decides where a run is polled: on the controller's own thread, which wakes no other, until there is work for more.

use std::{
    collections::BTreeMap,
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
/// The first runs after a start are worth moving if they take this long. Every object waits for them, and the watches
/// leave the other cores free.
const WORTH_SHARING: Duration = Duration::from_micros(20);
/// A run this long holds up the next, however rare they are.
const LONG: Duration = Duration::from_millis(2);
const IDLE: Duration = Duration::from_secs(5);

/// When a thread began the poll of a run that it is still in.
type PollStart = Mutex<Option<Instant>>;

pub(super) struct Workers {
    name: Name,
    /// How many runs can usefully compute at once.
    threads: usize,
    /// By their number of threads, each made when first needed. No other controller shares them, so a handler that
    /// blocks holds up none.
    pools: BTreeMap<usize, Runtime>,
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

/// Where the next runs are polled.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Here,
    /// In the pool, but for the last that there is room for. The controller's thread then stays awake, and hands over
    /// many runs for each wake-up.
    Both,
    Pool,
}

/// How much its runs compute. It takes the time as an argument.
struct Load {
    since: Instant,
    busy: Duration,
    runs: u32,
    place: Place,
}

impl Load {
    fn new(now: Instant) -> Self {
        Self { since: now, busy: Duration::ZERO, runs: 0, place: Place::Here }
    }

    fn count(&mut self, busy: Duration, is_first: bool, now: Instant) {
        self.busy += busy;
        self.runs += 1;
        let elapsed = now - self.since;
        if elapsed < WINDOW {
            return;
        }
        let mean = self.busy / self.runs;
        let fills_a_thread = self.busy >= elapsed * 3 / 4;
        let place = if mean >= LONG {
            Place::Pool
        } else if is_first && fills_a_thread && mean >= WORTH_SHARING {
            Place::Both
        } else if fills_a_thread && mean >= WORTH_MOVING {
            Place::Pool
        } else {
            Place::Here
        };
        *self = Self { place, ..Self::new(now) };
    }
}

impl Workers {
    pub(super) fn new(host: &Host, spec: &ControllerSpec) -> Self {
        let cores = if host.has_threads() { thread::available_parallelism().map_or(1, NonZero::get) } else { 1 };
        // Each cluster has its own share of concurrency.
        let runs = if spec.clusters.only().is_some() { spec.concurrency } else { usize::MAX };
        let (name, load) = (spec.name.clone(), Load::new(Instant::now()));
        Self {
            name,
            threads: cores.min(runs),
            pools: BTreeMap::new(),
            in_pool: Vec::new(),
            used_at: Instant::now(),
            load,
        }
    }

    /// Gives a run's output and how long it computed, if it ends without waiting. Otherwise `report` is given those.
    ///
    /// `leaves_room` says whether another run could start while this one is under way.
    pub(super) fn run<T: Send + 'static, R>(
        &mut self,
        mut run: BoxFuture<'static, T>,
        leaves_room: bool,
        report: impl FnOnce() -> R,
    ) -> Option<(T, Duration)>
    where
        R: FnOnce(T, Duration) + Send + 'static,
    {
        if let Some(pool) = self.pool(leaves_room) {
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

    /// Takes in how long a run computed, and whether it was its key's first after a start.
    pub(super) fn count(&mut self, busy: Duration, is_first: bool) {
        self.load.count(busy, is_first, Instant::now());
    }

    /// Gives back the pool's threads if no run has needed them for a while.
    pub(super) fn stop_if_idle(&mut self) {
        let is_idle = self.used_at.elapsed() >= IDLE && self.in_pool.iter().all(|start| start.strong_count() == 0);
        if is_idle {
            self.stop_pools();
        }
    }

    /// When the longest poll that the pool is still in began.
    pub(super) fn busy_since(&self) -> Option<Instant> {
        self.in_pool.iter().flat_map(|start| *start.upgrade()?.lock()).min()
    }

    /// The pool, if the next run belongs there.
    fn pool(&mut self, leaves_room: bool) -> Option<&Runtime> {
        let threads = match self.load.place {
            _ if self.threads < 2 => return None,
            Place::Pool => self.threads,
            Place::Both if leaves_room => self.threads - 1,
            Place::Both | Place::Here => return None,
        };
        if !self.pools.contains_key(&threads) {
            let mut builder = Builder::new_multi_thread();
            builder.worker_threads(threads).thread_name(&*self.name).thread_stack_size(STACK_BYTES);
            match builder.build() {
                Ok(pool) => {
                    self.pools.insert(threads, pool);
                }
                Err(error) => {
                    tracing::warn!(controller = &*self.name, %error, "cannot start more threads; it goes on with one");
                    self.threads = 1;
                }
            }
        }
        self.used_at = Instant::now();
        self.pools.get(&threads)
    }

    fn stop_pools(&mut self) {
        for pool in std::mem::take(&mut self.pools).into_values() {
            pool.shutdown_background();
        }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.stop_pools();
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

    /// Where runs go that compute this long, and end this far apart.
    fn place(busy_micros: u64, apart_micros: u64, is_first: bool) -> Place {
        let start = Instant::now();
        let mut load = Load::new(start);
        for run in 1..=1000 {
            load.count(Duration::from_micros(busy_micros), is_first, start + Duration::from_micros(apart_micros) * run);
        }
        load.place
    }

    #[test]
    fn runs_move_to_other_threads_only_if_they_are_long_or_fill_one() {
        for (busy, apart) in [(300, 300), (300, 150), (50_000, 1_000_000)] {
            assert_eq!(place(busy, apart, false), Place::Pool);
        }
        for is_first in [false, true] {
            assert_eq!([place(300, 1000, is_first), place(10, 10, is_first)], [Place::Here; 2]);
        }
    }

    #[test]
    fn short_runs_are_shared_only_after_a_start() {
        assert_eq!([place(20, 20, false), place(20, 20, true)], [Place::Here, Place::Both]);
        assert_eq!([place(300, 300, true), place(5000, 5000, true)], [Place::Both, Place::Pool]);
    }
}
