//! Everything in one trial that outlives the engine's process.

use std::{
    any::{Any, TypeId},
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use decklog_actors::{Signal, panic_message};
use decklog_cluster::Cluster;
use fastrand::Rng;
use futures::FutureExt;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};
use tower::Service;

use super::{
    Fault, Problem, Scenario, Sim,
    failover::LEASE_CLUSTER,
    injector::{Fate, Injector, Plan, mix},
    process::Process,
    rest::Rest,
    scenario::Check,
    wire::Target,
};

/// Who did something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Actor {
    /// The scenario's script.
    User,
    /// The stand-in of this name.
    StandIn(&'static str),
    /// The app under test.
    Engine,
    /// The process around it, whose steps are `start`, `crash` and `lose state`.
    Process,
}

/// A write or an effect, or a start or crash of the engine.
#[derive(Clone, Debug)]
pub struct Happening {
    /// When.
    pub time: Timestamp,
    /// Who.
    pub actor: Actor,
    /// What, such as `patch websites default/shop status` or `effect zone`.
    pub step: String,
    /// Whether it changed an object other than an Event or a Lease.
    pub changed: bool,
}

/// The script's randomness is apart from the rest, so that one script can be run with other generated values.
#[derive(Clone, Copy)]
pub(super) struct Seeds {
    pub(super) script: u64,
    pub(super) world: u64,
}

pub(super) struct World {
    pub(super) scenario: Scenario,
    pub(super) seeds: Seeds,
    began: Instant,
    members: Mutex<BTreeMap<String, Arc<Member>>>,
    pub(super) models: Mutex<BTreeMap<TypeId, Arc<dyn Any + Send + Sync>>>,
    pub(super) replicas: Vec<watch::Sender<Process>>,
    /// The replica, and which of its lives, that last wrote the Lease.
    pub(super) leader: Mutex<(usize, u32)>,
    pub(super) injector: Mutex<Injector>,
    /// Absent until the script draws from it.
    pub(super) random: Mutex<Option<Rng>>,
    pub(super) story: Mutex<Vec<Happening>>,
    /// Touched after each change and each effect.
    pub(super) news: watch::Sender<()>,
    pub(super) changed_at: Mutex<Instant>,
    /// When the last fault ends.
    pub(super) disturbed_until: Mutex<Instant>,
    /// How many stand-ins are reacting and how many steps hang.
    pub(super) under_way: AtomicUsize,
    pub(super) rests: Mutex<Vec<Rest>>,
    /// The first one ends the trial.
    pub(super) problem: watch::Sender<Option<Problem>>,
}

/// One cluster, and the state of the way to it.
pub(super) struct Member {
    pub(super) name: String,
    pub(super) cluster: Cluster,
    pub(super) is_reachable: Signal<bool>,
    pub(super) stale_until: Mutex<Instant>,
}

impl World {
    pub(super) fn new(scenario: &Scenario, seeds: Seeds, plan: Plan) -> Arc<Self> {
        let (began, has_standby) = (Instant::now(), scenario.has_standby || plan.needs_standby());
        let (members, models, random, story, news, under_way, rests, problem) = Default::default();
        Arc::new(Self {
            replicas: (0..=usize::from(has_standby)).map(|_| watch::Sender::new(Process::new(scenario))).collect(),
            leader: Mutex::default(),
            injector: Injector::new(seeds.world, plan, scenario.excluded.clone()).into(),
            changed_at: began.into(),
            disturbed_until: began.into(),
            scenario: scenario.clone(),
            seeds,
            began,
            members,
            models,
            random,
            story,
            news,
            under_way,
            rests,
            problem,
        })
    }

    pub(super) fn now(&self) -> Timestamp {
        Cluster::EPOCH + self.began.elapsed()
    }

    pub(super) fn has_standby(&self) -> bool {
        self.replicas.len() > 1
    }

    /// The replica that leads or last led, which may be the only one.
    pub(super) fn leader(&self) -> usize {
        self.leader.lock().0
    }

    pub(super) fn edit_replicas(&self, change: impl Fn(&mut Process)) {
        self.replicas.iter().for_each(|replica| replica.send_modify(&change));
    }

    /// The cluster of a name, which is made when it is first asked for.
    pub(super) fn member(&self, name: &str) -> Arc<Member> {
        let began = self.began;
        let make = || Member {
            name: name.into(),
            cluster: Cluster::with_clock(mix((self.seeds.world, name)), move || Cluster::EPOCH + began.elapsed()),
            is_reachable: Signal::new(true),
            stale_until: began.into(),
        };
        self.members.lock().entry(name.into()).or_insert_with(|| Arc::new(make())).clone()
    }

    pub(super) fn model<M: Send + Sync + 'static>(&self) -> Option<Arc<M>> {
        self.models.lock().get(&TypeId::of::<M>())?.clone().downcast().ok()
    }

    pub(super) fn members(&self) -> Vec<Arc<Member>> {
        self.members.lock().values().filter(|member| member.name != LEASE_CLUSTER).cloned().collect()
    }

    pub(super) fn decide(&self, step: &str, faults: impl IntoIterator<Item = Fault>) -> Fate {
        let fate = self.injector.lock().decide(step, faults);
        if fate.fault.is_some() {
            self.disturb(fate.duration());
        }
        fate
    }

    /// Unlike a fault, a change uses up the scenario's patience.
    pub(super) fn change_until(&self, end: Instant) {
        let mut at = self.changed_at.lock();
        *at = end.max(*at);
    }

    /// Quiet does not count as rest for this long.
    pub(super) fn disturb(&self, duration: Duration) {
        let mut until = self.disturbed_until.lock();
        *until = (Instant::now() + duration).max(*until);
    }

    /// Never answers. The fault lasts until the engine gives up waiting.
    pub(super) async fn hang<T>(&self) -> T {
        struct Hanging<'a>(&'a World);
        impl Drop for Hanging<'_> {
            fn drop(&mut self) {
                self.0.under_way.fetch_sub(1, Ordering::Relaxed);
                self.0.disturb(Duration::ZERO);
            }
        }
        self.under_way.fetch_add(1, Ordering::Relaxed);
        let _hanging = Hanging(self);
        std::future::pending().await
    }

    /// Has a cluster answer a request, and takes note if it is a write.
    pub(super) fn deliver(
        self: &Arc<Self>,
        member: &Member,
        actor: Actor,
        target: &Target,
        request: http::Request<kube::client::Body>,
    ) -> http::Response<decklog_cluster::Body> {
        let before = member.cluster.resource_version();
        let response = member.answer(request);
        if target.is_write {
            let changed = member.cluster.resource_version() != before && !target.is_bookkeeping;
            self.tell(actor, &target.step, changed);
            if changed {
                self.change_until(Instant::now());
                self.announce(&target.step);
            }
        }
        response
    }

    pub(super) fn tell(&self, actor: Actor, step: &str, changed: bool) {
        self.story.lock().push(Happening { time: self.now(), actor, step: step.into(), changed });
    }

    /// A cluster has changed, or a model may have.
    pub(super) fn announce(self: &Arc<Self>, step: &str) {
        self.news.send_replace(());
        self.check(&self.scenario.invariants, || format!("after {step}"));
    }

    pub(super) fn check(self: &Arc<Self>, checks: &[(String, Arc<Check>)], when: impl Fn() -> String) {
        for (name, check) in checks {
            let checked = catch_unwind(AssertUnwindSafe(|| check(&Sim::new(self, Actor::User))));
            if let Err(error) = checked.unwrap_or_else(|panic| Err(panic_message(&*panic).into())) {
                self.fail(Problem::new(name, format!("{}: {error}", when())));
            }
        }
    }

    pub(super) fn fail(&self, problem: Problem) {
        self.problem.send_modify(|first| _ = first.get_or_insert(problem));
    }
}

impl Member {
    pub(super) fn answer(&self, request: http::Request<kube::client::Body>) -> http::Response<decklog_cluster::Body> {
        let Ok(response) = self.cluster.clone().call(request).now_or_never().expect("a cluster answers at once");
        response
    }
}
