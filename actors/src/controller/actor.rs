//! The controller's actor: its state, and the messages that change it.

use std::{collections::VecDeque, sync::Arc};

use actix::prelude::*;
use decklog_store::{Key, LOCAL, Name, Record, Schedule, State, Trigger};
use jiff::Timestamp;
use tokio::{sync::watch, task::spawn_local, time::Instant};

use super::{
    HEARTBEAT, Published, hot_loop::HotLoopLimiter, queue::earliest, standby::KeptDeletions, work_queue::WorkQueue,
    workers::Workers,
};
use crate::{
    contain::Task,
    host::bounded,
    inbox::{Committed, Inbox, Notice},
    run::{Environment, Runner},
};

pub(super) struct ControllerActor {
    pub(super) runner: Arc<Runner>,
    pub(super) environment: Arc<Environment>,
    pub(super) inbox: Arc<Inbox>,
    pub(super) address: Addr<Self>,
    pub(super) published: Arc<Published>,
    pub(super) work: WorkQueue,
    pub(super) workers: Workers,
    pub(super) hot_loops: HotLoopLimiter,
    /// Absent until a standby sees a deletion.
    pub(super) kept_deletions: Option<KeptDeletions>,
    /// Changes whose map functions wait for a cache's first sync, each with its source.
    pub(super) deferred: VecDeque<(usize, Committed)>,
    /// When the journal was last told how far routing has got.
    pub(super) routed_at: Timestamp,
    /// Whether work has begun in any cluster, and the engine still leads.
    pub(super) has_opened: watch::Sender<bool>,
    /// The weight of the messages that it has handled, until its status shows what came of them.
    pub(super) taken_in: usize,
    /// It reads the outside streams.
    pump: Option<Task>,
}

/// What the hub tells a controller.
pub(crate) enum Instruction {
    /// These are the clusters now, and every supervisor knows of the controller. It is also sent for each new term.
    Arrange {
        clusters: Vec<Name>,
        state: Box<State>,
    },
    /// A cache that it reads in another cluster has come, failed, recovered or gone.
    ClusterChanged {
        cluster: Name,
        is_back: bool,
    },
    Drain,
}

impl ControllerActor {
    pub(super) fn new(runner: Arc<Runner>, inbox: Arc<Inbox>, address: Addr<Self>, published: Arc<Published>) -> Self {
        let (spec, environment) = (&runner.spec, runner.environment.clone());
        Self {
            work: WorkQueue::new(spec.concurrency, spec.is_serial, spec.pace),
            workers: Workers::new(&environment.host, spec),
            runner,
            environment,
            inbox,
            address,
            published,
            hot_loops: HotLoopLimiter::default(),
            kept_deletions: None,
            deferred: VecDeque::new(),
            routed_at: Timestamp::UNIX_EPOCH,
            has_opened: watch::Sender::new(false),
            taken_in: 0,
            pump: None,
        }
    }

    pub(super) fn now(&self) -> Timestamp {
        self.environment.host.now()
    }

    /// Brings the journal's account of a key into line with the queue's.
    pub(super) fn persist(&self, key: &Key, mut schedule: Schedule, now: Timestamp) {
        let controller = &self.runner.spec.name;
        let mut journal = self.environment.journal.lock();
        let saved = journal.state().schedule(controller, key);
        // An enqueue is on record before its notice gets here.
        schedule.enqueued_at = earliest(schedule.enqueued_at, saved.enqueued_at.filter(|due| *due > now));
        if schedule != saved {
            journal.append(Record::Scheduled { controller: controller.clone(), key: key.clone(), schedule });
        }
        // A timer that has fired is a trigger too, and stays one if its run is interrupted.
        let is_pending = self.runner.spec.journals_triggers
            && self.work.get(key.cluster()).is_some_and(|cluster| cluster.queue.is_triggered(key));
        if is_pending != journal.state().is_triggered(controller, key) {
            journal.append(Record::Triggered { controller: controller.clone(), key: key.clone(), is_pending });
        }
    }

    /// Runs every object again. If each cluster is run on its own, then only the objects of one that is back.
    fn notice_cluster(&mut self, cluster: Name, is_back: bool) {
        let (spec, trigger) = (&self.runner.spec, Trigger::Cluster(cluster.clone()));
        if spec.clusters.only().is_some() && &*cluster != LOCAL {
            self.sweep_open(&trigger);
        } else if is_back && spec.reconciles {
            self.sweep(&self.environment.journal.view(), &cluster, &trigger);
        }
    }

    fn beat(&mut self) {
        self.show_life();
        self.note_routed();
        self.workers.stop_if_idle();
        (self.runner.spec.tidy)();
    }

    pub(super) fn show_life(&self) {
        *self.published.heartbeat.lock() = Some(self.workers.busy_since().unwrap_or_else(Instant::now));
    }
}

impl Actor for ControllerActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        if self.environment.host.has_threads() {
            self.show_life();
            context.run_interval(HEARTBEAT, |actor, _| actor.beat());
        }
        if let Some(period) = self.runner.spec.resync {
            context.run_interval(bounded(period), |actor, _| actor.sweep_open(&Trigger::Resync));
        }
        if self.pump.is_none() {
            self.pump = Some(Task(spawn_local(self.read_streams())));
            self.recover_triggers();
        }
        self.open_queues(&self.environment.journal.view());
        self.spawn_dispatcher(context);
    }
}

/// A panic may have cut a notice short, so every queue opens anew, from the caches and the journal.
impl Supervised for ControllerActor {
    fn restarting(&mut self, _: &mut Context<Self>) {
        self.work.close_unless(None);
    }
}

impl Message for Instruction {
    type Result = ();
}

impl Handler<Instruction> for ControllerActor {
    type Result = ();

    fn handle(&mut self, instruction: Instruction, _: &mut Context<Self>) {
        self.taken_in += 1;
        match instruction {
            Instruction::Arrange { mut clusters, state } => {
                clusters.retain(|cluster| self.runner.spec.clusters.includes(cluster));
                self.work.keep(&clusters);
                self.open_queues(&state);
            }
            Instruction::ClusterChanged { cluster, is_back } => self.notice_cluster(cluster, is_back),
            Instruction::Drain => {
                if let Some(pump) = &self.pump {
                    pump.0.abort();
                }
            }
        }
    }
}

impl Handler<Notice> for ControllerActor {
    type Result = ();

    fn handle(&mut self, notice: Notice, _: &mut Context<Self>) {
        self.taken_in += notice.weight();
        match notice {
            Notice::Changes(batch) => self.take_in(batch),
            Notice::Enqueued { key, due, position } => self.enqueue(&key, due, position),
            Notice::Replaced { key, position } => {
                self.forget(&key, position, &self.environment.journal.view(), self.now());
            }
            Notice::Overflowed => self.catch_up(),
        }
    }
}
