//! The clock, randomness and threads, which a simulation replaces.

use std::{
    future::poll_fn,
    io,
    sync::{Arc, mpsc},
    task::Poll,
    thread,
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    runtime::{Builder, LocalOptions},
    time::Instant,
};
use tracing::subscriber::NoSubscriber;

/// Decoding and comparing deep objects takes more stack than a spawned thread gets.
pub(crate) const STACK_BYTES: usize = 8 << 20;

/// Where an engine gets time, randomness and threads.
#[derive(Clone, Debug)]
pub struct Host {
    /// A moment on both the calendar and tokio's clock, if the calendar is to follow that clock.
    simulated: Option<(Timestamp, Instant)>,
    random: Arc<Mutex<fastrand::Rng>>,
}

impl Host {
    /// The system's clock, a fresh seed, and a thread for the watches, for the journal and for each controller.
    pub fn real() -> Self {
        Self { simulated: None, random: Arc::new(fastrand::Rng::new().into()) }
    }

    /// A clock that reads `now` and follows tokio's, and everything on the caller's `LocalSet`.
    pub fn simulated(seed: u64, now: Timestamp) -> Self {
        Self { simulated: Some((now, Instant::now())), random: Arc::new(fastrand::Rng::with_seed(seed).into()) }
    }

    /// The time, to the microsecond that the journal keeps.
    pub fn now(&self) -> Timestamp {
        let now = self.simulated.map_or_else(Timestamp::now, |(epoch, origin)| later(epoch, origin.elapsed()));
        Timestamp::from_microsecond(now.as_microsecond()).expect("rounding stays in range")
    }

    pub(crate) fn random(&self) -> u64 {
        self.random.lock().u64(..)
    }

    pub(crate) fn has_threads(&self) -> bool {
        self.simulated.is_none()
    }

    /// mimalloc asks for transparent huge pages by default. Each thread's few kilobytes would then take 2 MiB, and all
    /// of the 30 MiB that sled allocates and hardly touches would be resident. Linux sets this only for a whole process.
    pub(crate) fn refuse_huge_pages(&self) {
        if self.has_threads() {
            #[cfg(target_os = "linux")]
            rustix::thread::disable_transparent_huge_pages(true).ok();
        }
    }

    /// Runs a future, with the tasks that it spawns, where it cannot block anything else.
    ///
    /// What it gives is dropped once those tasks are gone.
    pub(crate) fn isolate<F>(&self, name: &str, future: impl FnOnce() -> F + Send + 'static) -> io::Result<()>
    where
        F: Future + 'static,
    {
        if !self.has_threads() {
            tokio::task::spawn_local(future());
            return Ok(());
        }
        let subscriber = tracing::dispatcher::get_default(Clone::clone);
        let (report, started) = mpsc::channel();
        thread::Builder::new().name(name.replace('\0', "")).stack_size(STACK_BYTES).spawn(move || {
            let _scope = (!subscriber.is::<NoSubscriber>()).then(|| tracing::dispatcher::set_default(&subscriber));
            match Builder::new_current_thread().enable_all().build_local(LocalOptions::default()) {
                Ok(runtime) => {
                    report.send(Ok(())).ok();
                    // As a task, since waking the future that a runtime blocks on costs two system calls.
                    let output = runtime.block_on(async { tokio::task::spawn_local(future()).await });
                    runtime.shutdown_background();
                    drop(output);
                }
                Err(error) => _ = report.send(Err(error)),
            }
        })?;
        started.recv().map_err(io::Error::other)?
    }

    /// Does disk work off the current thread. Gives nothing if it panicked.
    pub(crate) async fn blocking<T: Send + 'static>(self, job: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        if !self.has_threads() {
            return Some(job());
        }
        let subscriber = tracing::dispatcher::get_default(Clone::clone);
        tokio::task::spawn_blocking(move || tracing::dispatcher::with_default(&subscriber, job)).await.ok()
    }
}

/// Lets whatever else is ready go first. Unlike tokio's `yield_now`, it makes no system call.
pub(crate) async fn yield_once() {
    let mut has_yielded = false;
    poll_fn(|context| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Handlers may ask for any duration. A century is as good as for ever, and every clock can hold it.
pub(crate) fn bounded(duration: Duration) -> Duration {
    duration.min(Duration::from_secs(100 * 365 * 24 * 60 * 60))
}

pub(crate) fn later(time: Timestamp, by: Duration) -> Timestamp {
    time + Duration::from_micros(bounded(by).as_micros() as u64)
}

/// Zero if `to` is not after `from`.
pub(crate) fn between(from: Timestamp, to: Timestamp) -> Duration {
    to.duration_since(from).try_into().unwrap_or_default()
}
