//! The actor that owns one controller's queue. It has a thread of its own, on which the app's code runs.

mod actor;
mod dispatch;
mod hot_loop;
mod meters;
mod opening;
mod outside;
mod queue;
mod recovery;
mod routing;
mod standby;
mod work_queue;
mod workers;

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use actix::Addr;
use actor::ControllerActor;
pub(crate) use actor::Instruction;
pub(crate) use meters::{Meters, Outcomes};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use crate::{
    ControllerSpec, ControllerStatus, Handler, Signal,
    contain::{mailbox, supervise},
    host::bounded,
    inbox::Inbox,
    run::{Environment, Runner},
};

pub(crate) const HEARTBEAT: Duration = Duration::from_millis(500);
/// How long cancelled runs get to unwind. Only a blocked thread needs more.
const UNWINDING: Duration = Duration::from_secs(1);

/// A handle on a running controller.
#[derive(Clone)]
pub(crate) struct ControllerHandle {
    pub(crate) inbox: Arc<Inbox>,
    address: Addr<ControllerActor>,
    runner: Arc<Runner>,
    published: Arc<Published>,
}

/// What other threads can know of a controller while its own is blocked.
#[derive(Default)]
struct Published {
    /// Its runs are in the order in which they began.
    status: Mutex<ControllerStatus>,
    meters: Meters,
    /// Since when one of its threads may have been blocked.
    heartbeat: Mutex<Option<Instant>>,
    /// Whether no more runs may start.
    is_draining: AtomicBool,
    has_stopped: Signal<bool>,
}

impl ControllerHandle {
    /// Starts a controller. It runs nothing until it is told its [clusters](Instruction::Arrange).
    pub(crate) fn start(
        environment: Arc<Environment>,
        spec: ControllerSpec,
        handler: Arc<Handler>,
    ) -> io::Result<Self> {
        let (address, mailbox) = mailbox();
        let inbox = Arc::new(Inbox::new(spec.clone(), address.clone().recipient()));
        let (host, name) = (environment.host.clone(), spec.name.clone());
        let runner = Arc::new(Runner { environment, spec, handler, is_cancelled: Signal::new(false) });
        let handle = Self { inbox, address, runner, published: Arc::default() };

        let Self { inbox, address, runner, published } = handle.clone();
        host.isolate(&name, async move || {
            let what = format!("the actor of {}", runner.spec.name);
            supervise(what, ControllerActor::new(runner, inbox, address, published.clone()), mailbox).await;
            published.has_stopped.update(|_| true);
        })?;
        Ok(handle)
    }

    pub(crate) fn spec(&self) -> &ControllerSpec {
        &self.inbox.spec
    }

    pub(crate) fn meters(&self) -> &Meters {
        &self.published.meters
    }

    pub(crate) fn tell(&self, instruction: Instruction) {
        self.inbox.announce(1);
        self.address.do_send(instruction);
    }

    pub(crate) fn status(&self, blocked_after: Duration) -> ControllerStatus {
        let has_mail = !self.inbox.is_empty();
        let mut status = self.published.status.lock().clone();
        self.meters().adds.fetch_max(self.meters().turns.load(SeqCst) + status.waiting as u64, SeqCst);
        // A change that it has yet to look at may be for any key, so it must not seem idle.
        status.waiting = status.waiting.max(has_mail.into());
        status.name = self.spec().name.clone();
        status.blocked = self.is_blocked(blocked_after);
        status.running.sort();
        status
    }

    pub(crate) fn is_blocked(&self, after: Duration) -> bool {
        self.published.heartbeat.lock().is_some_and(|beat| beat.elapsed() > after + HEARTBEAT)
    }

    /// Starts no more runs, and cancels those that outlast `patience`.
    pub(crate) async fn drain(&self, patience: Duration) {
        self.published.is_draining.store(true, SeqCst);
        self.tell(Instruction::Drain);
        let stopped = || self.published.has_stopped.until(|has_stopped| has_stopped);
        timeout(bounded(patience), stopped()).await.ok();
        self.runner.is_cancelled.update(|_| true);
        timeout(UNWINDING, stopped()).await.ok();
    }
}
