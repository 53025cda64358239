//! A script's hold on time, the engine's process and the ways to its clusters.

use std::{
    any::type_name,
    future::pending,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use decklog_store::LOCAL;
use fastrand::Rng;
use jiff::Timestamp;
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{
    Actor, Fault, Happening, Life, Problem, Scenario,
    injector::mix,
    process::Phase,
    rest::Rest,
    wire::DOMAIN,
    world::{Member, World},
};
use crate::{App, Engine, Result, StartError, Status};

/// By this time, whatever failed has been tried again, however often it had failed before.
pub(super) const LONGEST_BACKOFF: Duration = Duration::from_secs(6 * 60);
const GLANCE: Duration = Duration::from_secs(1);

/// A running simulation, as scripts, stand-ins and checks see it. It reads and writes one cluster, at first the local.
///
/// A bare name refers to the namespace `default`.
#[derive(Clone)]
pub struct Sim {
    pub(super) world: Arc<World>,
    pub(super) member: Arc<Member>,
    pub(super) actor: Actor,
}

impl Sim {
    pub(super) fn new(world: &Arc<World>, actor: Actor) -> Self {
        Self { world: world.clone(), member: world.member(LOCAL), actor }
    }

    /// Runs a script once without faults. Short for [`Scenario::test`].
    #[track_caller]
    pub fn test(
        app: impl Fn() -> App + Send + Sync + 'static,
        script: impl AsyncFn(&Self) -> Result<()> + Send + Sync + 'static,
    ) {
        Scenario::new("test", app, script).test();
    }

    /// The virtual time.
    pub fn now(&self) -> Timestamp {
        self.world.now()
    }

    /// Lets virtual time pass.
    pub async fn advance(&self, duration: Duration) {
        sleep(duration).await;
    }

    /// A number below `bound`, which follows from the seed.
    pub fn random(&self, bound: usize) -> usize {
        let seeded = || Rng::with_seed(mix((self.world.seeds.script, "script")));
        self.world.random.lock().get_or_insert_with(seeded).usize(..bound)
    }

    /// Waits until the system is at rest, and then runs the checks [for that](Scenario::at_rest).
    ///
    /// At rest, no run is under way, and for the [quiet period](Scenario::quiet) no fault has been active and no object
    /// has changed. The trial fails if that takes more than the scenario's [patience](Scenario::patience).
    pub async fn settle(&self) {
        let (world, began, mut was_busy) = (&self.world, Instant::now(), false);
        loop {
            let (now, (is_busy, is_retrying)) = (Instant::now(), self.condition());
            let quiet = world.scenario.quiet.max(if is_retrying { LONGEST_BACKOFF } else { Duration::ZERO });
            let calm = began.max(*world.disturbed_until.lock());
            let due = calm.max(*world.changed_at.lock()) + quiet;
            // A run that has just ended may be about to be retried.
            if !std::mem::replace(&mut was_busy, is_busy) && !is_busy && now >= due {
                break;
            }
            if now > calm + quiet + world.scenario.patience {
                let story = world.story.lock().iter().rfind(|happening| happening.changed).cloned();
                let detail = match story.filter(|_| now < due) {
                    Some(last) => format!("objects keep changing, last by {}", last.step),
                    None => "a run or a stand-in is always under way".into(),
                };
                return self.give_up(Problem::new("the system settles", detail)).await;
            }
            // What is being retried now may soon have succeeded.
            sleep_until(due.min(now + world.scenario.quiet).max(now + GLANCE)).await;
        }
        world.check(&world.scenario.rest_checks, || "at rest".into());
        world.rests.lock().push(Rest::of(world));
    }

    /// Waits until a condition holds. The trial fails if that takes more than the scenario's patience.
    pub async fn until(&self, what: &str, condition: impl Fn(&Self) -> bool) {
        let (mut news, began) = (self.world.news.subscribe(), Instant::now());
        while !condition(self) {
            if Instant::now() > began.max(*self.world.disturbed_until.lock()) + self.world.scenario.patience {
                return self.give_up(Problem::new(what, "it never came about")).await;
            }
            timeout(GLANCE, news.changed()).await.ok();
        }
    }

    /// The scenario's [model](Scenario::model) of this type.
    pub fn model<M: Send + Sync + 'static>(&self) -> Arc<M> {
        let model = self.world.model();
        model.unwrap_or_else(|| panic!("the scenario has no model of type {}", type_name::<M>()))
    }

    /// Every write and effect so far, with the engine's starts and crashes.
    pub fn story(&self) -> Vec<Happening> {
        self.world.story.lock().clone()
    }

    /// The engine's writes and effects so far whose steps contain `part`, such as `"patch websites"` or `"effect"`.
    pub fn count(&self, part: &str) -> usize {
        self.world.story.lock().iter().filter(|it| it.actor == Actor::Engine && it.step.contains(part)).count()
    }

    /// Gives a fault to the next step that is open to it and whose name contains `part`.
    pub fn inject(&self, fault: Fault, part: &str) {
        self.world.injector.lock().armed.push((fault, part.into()));
    }

    /// The engine that leads, once one does. The next crash leaves this handle stopped.
    pub async fn engine(&self) -> Engine {
        loop {
            let leader = self.world.leader();
            self.phase(leader, |phase| matches!(phase, Phase::Up(_) | Phase::Down)).await;
            let engine = self.world.replicas[leader].borrow().engine();
            let engine = engine.expect("the script has stopped the engine; call `start` first");
            if !self.world.has_standby() || leads(&engine.status()) {
                return engine;
            }
            sleep(GLANCE).await;
        }
    }

    /// Kills the engine, and any standby, as `kill -9` would. It stays down until [`start`](Self::start).
    pub fn crash(&self) {
        self.world.tell(Actor::Process, "crash", false);
        self.world.kill_all();
    }

    /// Shuts the engine down cleanly. It stays down until [`start`](Self::start).
    pub async fn stop(&self) {
        // The leader goes last, so that nothing takes over.
        let leader = self.world.leader();
        for replica in (0..self.world.replicas.len()).filter(|replica| *replica != leader).chain([leader]) {
            if let Some(engine) = self.engine_if_up(replica).await {
                engine.shutdown().await;
            }
            self.world.kill(replica, Phase::Down);
        }
    }

    /// Kills the engine if it is up, and deletes its state directory.
    pub fn lose_state(&self) {
        self.world.kill_all();
        (0..self.world.replicas.len()).for_each(|replica| self.world.lose_state(replica));
    }

    /// Starts the engine if it is down.
    pub async fn start(&self) {
        self.world.edit_replicas(|process| {
            if matches!(process.phase, Phase::Down) {
                process.phase = Phase::Due(Instant::now());
            }
        });
        for replica in 0..self.world.replicas.len() {
            self.phase(replica, |phase| matches!(phase, Phase::Up(_))).await;
        }
    }

    /// Stops the engine, and starts another version of the app on its state directory.
    pub async fn upgrade(&self, app: impl Fn() -> App + Send + Sync + 'static) {
        self.stop().await;
        let app = Arc::new(app);
        self.world.edit_replicas(|process| process.app = app.clone());
        self.start().await;
    }

    /// The same simulation, reading and writing another cluster. One is made, empty, when its name is first used.
    pub fn cluster(&self, name: &str) -> Self {
        Self { member: self.world.member(name), ..self.clone() }
    }

    /// Adds this cluster to the engine, now and at each restart.
    pub async fn join(&self) -> Result<()> {
        for (replica, process) in self.world.replicas.iter().enumerate() {
            let (engine, name) = (self.engine_if_up(replica).await, &self.member.name);
            process.send_modify(|process| _ = process.joined.insert(name.clone()));
            let Some(engine) = engine else { continue };
            unless_stopped(engine.join(name, Life::current(&self.world, replica).client(name)).await)?;
        }
        Ok(())
    }

    /// Takes this cluster away from the engine.
    pub async fn leave(&self) -> Result<()> {
        for (replica, process) in self.world.replicas.iter().enumerate() {
            let (engine, name) = (self.engine_if_up(replica).await, &self.member.name);
            process.send_modify(|process| _ = process.joined.remove(name));
            let Some(engine) = engine else { continue };
            unless_stopped(engine.leave(name).await)?;
        }
        Ok(())
    }

    /// A kubeconfig that leads to this cluster from a [Secret](crate::App::cluster_secrets), if its name is a DNS label.
    pub fn kubeconfig(&self) -> String {
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sim",
            "contexts": [{"name": "sim", "context": {"cluster": "sim", "user": "sim"}}],
            "clusters": [{"name": "sim", "cluster": {"server": format!("https://{}{DOMAIN}", self.member.name)}}],
            "users": [{"name": "sim", "user": {"token": "simulated"}}],
        });
        kubeconfig.to_string()
    }

    /// Cuts or mends the engine's way to this cluster. Scripts and stand-ins reach it either way.
    pub fn set_reachable(&self, is_reachable: bool) {
        self.member.is_reachable.update(|_| is_reachable);
    }

    pub(super) async fn engine_if_up(&self, replica: usize) -> Option<Engine> {
        self.phase(replica, |phase| !matches!(phase, Phase::Starting)).await;
        self.world.replicas[replica].borrow().engine()
    }

    async fn phase(&self, replica: usize, is_wanted: impl Fn(&Phase) -> bool) {
        self.world.replicas[replica].subscribe().wait_for(|process| is_wanted(&process.phase)).await.ok();
    }

    /// Whether something is under way, and whether something that failed is waiting to be tried again.
    fn condition(&self) -> (bool, bool) {
        let is_under_way = self.world.under_way.load(Ordering::Relaxed) > 0;
        let status = match &self.world.replicas[self.world.leader()].borrow().phase {
            Phase::Up(engine) => engine.status(),
            Phase::Down => return (is_under_way, false),
            Phase::Due(_) | Phase::Starting => return (true, false),
        };
        (
            is_under_way
                || !leads(&status)
                || status.controllers.iter().any(|controller| !controller.running.is_empty()),
            status.controllers.iter().any(|controller| controller.delayed + controller.waiting > 0)
                || status.caches.iter().any(|cache| !cache.watching),
        )
    }

    async fn give_up(&self, problem: Problem) {
        self.world.fail(problem);
        pending().await
    }
}

/// The next life takes up what a crash cut short.
fn unless_stopped(result: Result<(), StartError>) -> Result<()> {
    match result {
        Err(StartError::Stopped) => Ok(()),
        other => Ok(other?),
    }
}

fn leads(status: &Status) -> bool {
    status.lease.as_ref().is_none_or(|lease| lease.is_leader)
}
