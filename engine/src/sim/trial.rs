//! One go at a scenario, from empty clusters to the checks on its journal.

use std::{
    io,
    panic::AssertUnwindSafe,
    path::Path,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use decklog_actors::panic_message;
use decklog_store::{
    LOCAL,
    journal::History,
    storage::{Directory, Memory, Storage},
};
use futures::{FutureExt, future::join_all};
use sha2::{Digest, Sha256};
use tokio::runtime::{Builder, Runtime};

use super::{
    Actor, Happening, Injection, Problem, Scenario, Sim,
    injector::{Openings, Plan},
    rest::{self, Rest},
    review::review,
    scenario::Script,
    world::{Seeds, World},
};
use crate::{Result, Status};

/// How long a stand-in takes to react. Changes within this time are one call.
const REACTION: Duration = Duration::from_millis(100);

/// One finished go at a scenario.
pub struct Trial {
    /// The first check that failed.
    pub problem: Option<Problem>,
    /// The faults that chaos injected.
    pub faults: Vec<Injection>,
    /// Every write, effect, start and crash.
    pub story: Vec<Happening>,
    /// How many runs were replayed.
    pub runs: u64,
    /// The standby's state directories and those that were lost, and then the last.
    disks: Vec<Memory>,
    pub(super) rests: Vec<Rest>,
    pub(super) openings: Openings,
    pub(crate) crash_points: Vec<Injection>,
    /// Whether another seed would have given another script.
    pub(super) is_script_random: bool,
}

impl Trial {
    pub(super) fn run(scenario: &Scenario, seeds: Seeds, plan: Plan) -> Self {
        let (world, status) = virtual_runtime().block_on(async {
            let world = World::new(scenario, seeds, plan);
            let status = play(&world).await;
            // These refer back to the world.
            world.kill_all();
            drop(std::mem::take(&mut *world.models.lock()));
            (world, status)
        });
        let (mut processes, mut injector) =
            (Vec::from_iter(world.replicas.iter().map(|it| it.borrow())), world.injector.lock());
        processes.rotate_left(world.leader() + 1);
        let mut lives: Vec<_> = processes.iter().flat_map(|process| process.lives.clone()).collect();
        lives.sort_by_key(|(began, _)| *began);
        let mut trial = Self {
            problem: world.problem.borrow().clone(),
            faults: std::mem::take(&mut injector.fired),
            story: std::mem::take(&mut world.story.lock()),
            runs: 0,
            disks: processes.iter().flat_map(|process| process.lost.iter().chain([&process.disk])).cloned().collect(),
            rests: std::mem::take(&mut world.rests.lock()),
            openings: std::mem::take(&mut injector.openings),
            crash_points: std::mem::take(&mut injector.crash_points),
            is_script_random: world.random.lock().is_some(),
        };
        let review = |(history, is_last)| review(history, scenario, &lives, status.as_ref().filter(|_| is_last));
        match trial.histories().map(review).sum() {
            Ok(runs) => trial.runs = runs,
            // A panic or a broken promise explains whatever else went wrong.
            Err(problem) => trial.problem = Some(problem),
        }
        trial
    }

    /// The SHA-256 of every byte of the journal.
    pub fn digest(&self) -> String {
        let files = self.disks.iter().flat_map(Memory::files);
        let hash = files.fold(Sha256::new(), |hash, (name, bytes)| hash.chain_update(name).chain_update(bytes));
        hex::encode(hash.finalize())
    }

    /// Writes the journal as a new state directory. Those that a fault took, and a standby's, go inside as `lost-1`
    /// and so on.
    pub fn save(&self, path: &Path) -> io::Result<()> {
        if path.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
            return Err(io::Error::new(io::ErrorKind::AlreadyExists, format!("{} is not empty", path.display())));
        }
        let lost = (1..self.disks.len()).map(|number| path.join(format!("lost-{number}")));
        for (disk, path) in self.disks.iter().zip(lost.chain([path.into()])).collect::<Vec<_>>().into_iter().rev() {
            let directory = Directory::take(&path).map_err(io::Error::other)?;
            disk.files().iter().try_for_each(|(name, bytes)| directory.create(name)?.append(bytes))?;
        }
        Ok(())
    }

    /// Each journal that holds anything, and whether it is the last.
    pub(super) fn histories(&self) -> impl Iterator<Item = (History, bool)> {
        let numbered = (1..).zip(&self.disks);
        numbered.flat_map(|(number, disk)| match History::open(Arc::new(disk.clone())) {
            Err(decklog_store::Error::NoJournal(_)) => None,
            opened => Some((opened.expect("a journal that the engine wrote opens"), number == self.disks.len())),
        })
    }
}

/// With no I/O driver, a service that no model replaces cannot open a tokio socket.
pub(super) fn virtual_runtime() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().expect("a runtime without I/O needs nothing")
}

/// Runs the script beside the engine and the stand-ins. Gives the engine's status at the last rest.
async fn play(world: &Arc<World>) -> Option<Status> {
    let mut problem = world.problem.subscribe();
    let (sim, mut status) = (Sim::new(world, Actor::User), None);
    let stand_ins = world.scenario.stand_ins.iter().map(|(name, react)| stand_in(world, name, &**react));
    let everything = async {
        world.scenario.models.iter().for_each(|install| install(&sim));
        tokio::select! {
            biased;
            _ = problem.wait_for(Option::is_some) => Ok(()),
            _ = join_all((0..world.replicas.len()).map(|replica| world.host_engine(replica))) => Ok(()),
            _ = join_all(stand_ins), if !world.scenario.stand_ins.is_empty() => Ok(()),
            ended = script(&sim) => ended.map(|last| status = last),
        }
    };
    let played = AssertUnwindSafe(everything).catch_unwind().await;
    if let Err(error) = played.unwrap_or_else(|panic| Err(panic_message(&*panic).into())) {
        world.fail(Problem::new("the script runs to its end", error));
    }
    status
}

async fn script(sim: &Sim) -> Result<Option<Status>> {
    let scenario = &sim.world.scenario;
    let app = (scenario.app)();
    for cluster in [LOCAL].into_iter().chain(scenario.clusters.iter().map(String::as_str)) {
        for crd in app.crds() {
            sim.cluster(cluster).apply(crd).await?;
        }
    }
    for setup in &scenario.setup {
        setup(sim.clone()).await?;
    }
    sim.start().await;
    (scenario.script)(sim.clone()).await?;
    sim.settle().await;
    if let Some((fault, part)) = sim.world.injector.lock().armed.first() {
        return Err(format!("no step with {part:?} in its name was open to the injected {fault}").into());
    }
    if let Some(problem) = rest::leftover(&sim.world) {
        sim.world.fail(problem);
    }
    sim.world.check(&scenario.end_checks, || "at the end".into());
    let status = sim.engine_if_up(sim.world.leader()).await.map(|engine| engine.status());
    sim.stop().await;
    Ok(status)
}

async fn stand_in(world: &Arc<World>, name: &'static str, react: &Script) {
    let mut news = world.news.subscribe();
    loop {
        world.under_way.fetch_add(1, Ordering::Relaxed);
        tokio::time::sleep(REACTION).await;
        news.mark_unchanged();
        match react(Sim::new(world, Actor::StandIn(name))).await {
            Err(error) if error.is_conflict() || error.is_not_found() => news.mark_changed(),
            Err(error) => world.fail(Problem::new(&format!("the stand-in {name} runs"), error)),
            Ok(()) => {}
        }
        world.under_way.fetch_sub(1, Ordering::Relaxed);
        news.changed().await.ok();
    }
}
