//! Starts a run for each key whose turn has come, and takes in how it went.

use std::{
    pin::{Pin, pin},
    sync::atomic::Ordering::{Relaxed, SeqCst},
    task::{self, Poll},
    time::Duration,
};

use actix::prelude::*;
use decklog_store::{Outcome, Printable, Trigger};
use jiff::Timestamp;
use tokio::time::{Instant, Sleep, sleep};

use super::{actor::ControllerActor, queue::Report};
use crate::{
    host::{between, bounded, later},
    lease::Term,
    run::{Job, Turn},
};

/// The mailbox and the timers get their turn after this many runs. By count, so that a simulation is repeatable.
const RUNS_PER_POLL: usize = 32;
/// On a real clock, they also get it after this long.
const TIME_PER_POLL: Duration = Duration::from_millis(1);
/// The least time between two records of how far routing has got.
const ROUTED_INTERVAL: Duration = Duration::from_secs(1);

/// actix polls it whenever the actor has handled its messages, so a burst of those is dispatched once.
struct Dispatcher {
    timer: Pin<Box<Sleep>>,
    /// What the timer is set for.
    due: Option<Timestamp>,
}

/// A run has ended that the actor was not polling itself.
struct Finished {
    turn: Turn,
    busy: Duration,
}

impl ActorFuture<ControllerActor> for Dispatcher {
    type Output = ();

    fn poll(
        mut self: Pin<&mut Self>,
        actor: &mut ControllerActor,
        context: &mut Context<ControllerActor>,
        task: &mut task::Context<'_>,
    ) -> Poll<()> {
        actor.acknowledge();
        let has_more = actor.start_runs();
        actor.work.describe(&mut actor.published.status.lock());
        if actor.published.is_draining.load(SeqCst) && actor.work.running() == 0 {
            actor.note_routed();
            context.stop();
            return Poll::Ready(());
        }
        if actor.environment.journal.is_behind() {
            let journal = actor.environment.journal.clone();
            context.wait(async move { journal.flushed().await }.into_actor(actor));
        } else if has_more {
            // This has the task polled again once the runtime has looked at its timers and sockets.
            let _ = pin!(tokio::task::yield_now()).poll(task);
        }

        let due = actor.work.next_due();
        if let Some(due) = due.filter(|due| self.due != Some(*due)) {
            self.timer.as_mut().reset(Instant::now() + bounded(between(actor.now(), due)));
        }
        self.due = due;
        if due.is_some() && self.timer.as_mut().poll(task).is_ready() {
            self.due = None;
            task.waker().wake_by_ref();
        }
        Poll::Pending
    }
}

impl ControllerActor {
    pub(super) fn spawn_dispatcher(&self, context: &mut Context<Self>) {
        context.spawn(Dispatcher { timer: Box::pin(sleep(Duration::ZERO)), due: None });
    }

    /// Publishes what the messages so far have triggered, and then lets the inbox know that they are done with.
    fn acknowledge(&mut self) {
        if self.taken_in == 0 {
            return;
        }
        self.work.describe(&mut self.published.status.lock());
        self.inbox.acknowledge(std::mem::take(&mut self.taken_in));
        if self.runner.spec.journals_triggers && between(self.routed_at, self.now()) >= ROUTED_INTERVAL {
            self.note_routed();
        }
    }

    /// Starts as many runs as there is room for. True if it stopped short of that.
    fn start_runs(&mut self) -> bool {
        let began = self.now();
        self.work.advance(began);
        let mut now = began;
        for _ in 0..RUNS_PER_POLL {
            let term = self.environment.leadership.term().filter(|_| !self.published.is_draining.load(SeqCst));
            let Some((term, job)) = term.and_then(|term| Some((term, self.work.take(term, now)?))) else {
                return false;
            };
            now = self.start(term, job);
            if between(began, now) >= TIME_PER_POLL {
                self.show_life();
                break;
            }
        }
        true
    }

    /// Gives the time after that.
    fn start(&mut self, term: Term, job: Job) -> Timestamp {
        self.published.meters.wait_time.observe(job.waited.as_secs_f64());
        self.published.meters.turns.fetch_add(1, Relaxed);
        // Before the handler is called, since it may block.
        let mut status = self.published.status.lock();
        status.running.push(job.key.clone());
        status.running_since.push(job.began);
        self.work.describe(&mut status);
        drop(status);

        let address = &self.address;
        let report = || {
            let address = address.clone();
            move |turn, busy| address.do_send(Finished { turn, busy })
        };
        let leaves_room = self.work.has_room_in(job.key.cluster());
        match self.workers.run(Box::pin(self.runner.clone().take_turn(term, job)), leaves_room, report) {
            Some((turn, busy)) => self.finish(turn, busy),
            None => self.now(),
        }
    }

    /// Gives the time.
    fn finish(&mut self, turn: Turn, busy: Duration) -> Timestamp {
        let Turn { mut job, outcome, run, keeps_triggers, writes, retry_after } = turn;
        let (spec, now) = (&self.runner.spec, self.now());
        let is_first = job.triggers.contains(&Trigger::Start);
        self.workers.count(busy, is_first);
        if let Some(outcome) = &outcome {
            self.published.meters.count(outcome, between(job.began, now));
        }

        let brake = self.hot_loops.judge(&job.key, &job.triggers, &writes, now);
        if let Some(warning) = brake.as_ref().and_then(|brake| brake.warning.as_ref()) {
            let span = tracing::info_span!("run", id = run, controller = &*spec.name, key = %job.key);
            span.in_scope(|| tracing::warn!("{}", Printable(warning)));
        }
        let interval_ends =
            (run.is_some() && !spec.pace.min_interval.is_zero()).then(|| later(job.began, spec.pace.min_interval));
        let report = Report {
            random: if outcome.as_ref().is_some_and(Outcome::needs_retry) { self.environment.host.random() } else { 0 },
            outcome,
            run,
            is_extra: run.is_some() && is_first,
            not_before: interval_ends.max(brake.map(|brake| later(now, brake.delay))),
            retry_after,
        };
        if !keeps_triggers {
            job.triggers.clear();
        }
        let key = job.key.clone();
        if let Some(schedule) = self.work.finish(job, &report, now) {
            self.persist(&key, schedule, now);
        }

        let mut status = self.published.status.lock();
        if let Some(index) = status.running.iter().position(|running| *running == key) {
            status.running.remove(index);
            status.running_since.remove(index);
        }
        self.work.describe(&mut status);
        now
    }
}

impl Message for Finished {
    type Result = ();
}

impl Handler<Finished> for ControllerActor {
    type Result = ();

    fn handle(&mut self, Finished { turn, busy }: Finished, _: &mut Context<Self>) {
        self.finish(turn, busy);
    }
}
