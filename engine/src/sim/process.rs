//! The engine's process: it starts, dies and starts again.

use std::{collections::BTreeSet, future::pending, pin::pin, sync::Arc, task::Poll, time::Duration};

use decklog_actors::{Host, StatePlace};
use decklog_store::{LOCAL, storage::Memory};
use jiff::Timestamp;
use tokio::{
    sync::watch,
    task::LocalSet,
    time::{Instant, sleep_until},
};

use super::{
    Actor, Fault, Problem, Scenario,
    injector::{crash_at, mix},
    scenario::Build,
    world::World,
};
use crate::{Engine, Options};

/// The virtual clock moves only when every task waits. An engine that is polled this often at one instant never will.
const POLLS_PER_INSTANT: u32 = 1500;

pub(super) struct Process {
    /// How many lives have ended.
    pub(super) deaths: u32,
    pub(super) phase: Phase,
    pub(super) app: Arc<Build>,
    /// When each life began, and its app.
    pub(super) lives: Vec<(Timestamp, Arc<Build>)>,
    pub(super) joined: BTreeSet<String>,
    pub(super) disk: Memory,
    /// The state directories that were lost, oldest first.
    pub(super) lost: Vec<Memory>,
    pub(super) cut_off_until: Option<Instant>,
}

pub(super) enum Phase {
    /// Until the script starts it.
    Down,
    Due(Instant),
    Starting,
    Up(Engine),
}

impl Process {
    pub(super) fn new(scenario: &Scenario) -> Self {
        let (lives, disk, lost) = Default::default();
        Self {
            deaths: 0,
            phase: Phase::Down,
            app: scenario.app.clone(),
            lives,
            joined: scenario.clusters.clone(),
            disk,
            lost,
            cut_off_until: None,
        }
    }

    pub(super) fn engine(&self) -> Option<Engine> {
        if let Phase::Up(engine) = &self.phase { Some(engine.clone()) } else { None }
    }
}

/// One life of the process. Its tasks may run on for an instant after its death, but reach nothing.
#[derive(Clone)]
pub(super) struct Life {
    pub(super) world: Arc<World>,
    pub(super) replica: usize,
    pub(super) number: u32,
}

impl Life {
    pub(super) fn current(world: &Arc<World>, replica: usize) -> Self {
        Self { world: world.clone(), replica, number: world.replicas[replica].borrow().deaths }
    }

    pub(super) fn process(&self) -> &watch::Sender<Process> {
        &self.world.replicas[self.replica]
    }

    pub(super) async fn halt_if_over(&self) {
        if self.process().borrow().deaths != self.number {
            pending().await
        }
    }

    pub(super) async fn crash<T>(&self, step: &str, downtime: Duration) -> T {
        self.halt_if_over().await;
        self.world.crash(self.replica, step, downtime);
        pending().await
    }

    async fn live(&self) {
        let world = &self.world;
        let (build, joined, disk) = {
            let process = self.process().borrow();
            (process.app.clone(), process.joined.clone(), process.disk.clone())
        };
        self.process().send_modify(|process| {
            process.phase = Phase::Starting;
            process.lives.push((world.now(), build.clone()));
        });
        world.tell(Actor::Process, "start", false);

        let mut options = (world.scenario.options)(Options::new());
        options.host = Host::simulated(mix((world.seeds.world, self.replica, self.number)), world.now());
        options.election = world.has_standby().then(|| self.election());
        options.state = StatePlace::Storage(Arc::new(disk));
        let life = self.clone();
        options.connector = Arc::new(move |config| life.connect(&config).into());
        let options = joined.iter().fold(options, |options, name| options.cluster(name, self.client(name)));
        let mut app = build();
        app.services.interceptor = Some(Box::new(self.clone()));
        match app.start(self.client(LOCAL), options).await {
            Ok(engine) => {
                self.halt_if_over().await;
                self.process().send_modify(|process| process.phase = Phase::Up(engine));
            }
            Err(error) => world.fail(Problem::new("the engine starts", error)),
        }
        pending().await
    }
}

impl World {
    /// Ends a replica's life at once, leaving on the disk what it holds now.
    pub(super) fn kill(&self, replica: usize, next: Phase) {
        self.replicas[replica].send_modify(|process| {
            (process.deaths, process.phase) = (process.deaths + 1, next);
            process.disk = process.disk.files().into();
        });
    }

    pub(super) fn kill_all(&self) {
        (0..self.replicas.len()).for_each(|replica| self.kill(replica, Phase::Down));
    }

    pub(super) fn crash(&self, replica: usize, step: &str, downtime: Duration) {
        self.tell(Actor::Process, "crash", false);
        self.kill(replica, Phase::Due(Instant::now() + downtime));
        if self.decide(&crash_at(step), [Fault::LostState]).fault.is_some() {
            self.lose_state(replica);
        }
    }

    pub(super) fn lose_state(&self, replica: usize) {
        self.tell(Actor::Process, "lose state", false);
        self.replicas[replica].send_modify(|process| process.lost.push(std::mem::take(&mut process.disk)));
    }

    /// Runs the engine whenever it is meant to be up. Each life has a `LocalSet`, whose drop ends its every task.
    pub(super) async fn host_engine(self: &Arc<Self>, replica: usize) {
        let mut process = self.replicas[replica].subscribe();
        loop {
            let due = if let Phase::Due(at) = process.borrow_and_update().phase { Some(at) } else { None };
            tokio::select! {
                biased;
                _ = process.changed() => continue,
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
            }
            let (life, tasks) = (Life::current(self, replica), LocalSet::new());
            tokio::select! {
                biased;
                _ = process.wait_for(|process| process.deaths != life.number) => {}
                () = until_spinning(tasks.run_until(life.live())) => {
                    return self.fail(Problem::new("the system settles", "runs follow each other without ever waiting"));
                }
            }
        }
    }
}

async fn until_spinning(future: impl Future<Output = ()>) {
    let (mut future, mut instant, mut polls) = (pin!(future), Instant::now(), 0);
    std::future::poll_fn(|context| {
        let now = Instant::now();
        (polls, instant) = (if now == instant { polls + 1 } else { 0 }, now);
        if polls > POLLS_PER_INSTANT { Poll::Ready(()) } else { future.as_mut().poll(context) }
    })
    .await;
}
