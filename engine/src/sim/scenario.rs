//! What an author gives the runner.

use std::{
    any::{TypeId, type_name},
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, future::LocalBoxFuture};
use serde::Serialize;

use super::{Fault, Outside, Sim, control::LONGEST_BACKOFF, injector::mix};
use crate::{App, Options, Result};

pub(super) type Build = dyn Fn() -> App + Send + Sync;
pub(super) type Script = dyn Fn(Sim) -> LocalBoxFuture<'static, Result<()>> + Send + Sync;
pub(super) type Check = dyn Fn(&Sim) -> Result<()> + Send + Sync;
type Install = dyn Fn(&Sim) + Send + Sync;

/// An app, a script that plays its user, the world around them, and what must hold.
///
/// A script or a check fails by returning an error or by panicking, so `assert!` will do.
#[derive(Clone)]
#[must_use]
pub struct Scenario {
    pub(super) name: String,
    pub(super) app: Arc<Build>,
    pub(super) script: Arc<Script>,
    pub(super) setup: Vec<Arc<Script>>,
    pub(super) options: Arc<dyn Fn(Options) -> Options + Send + Sync>,
    pub(super) clusters: BTreeSet<String>,
    pub(super) models: Vec<Arc<Install>>,
    /// As JSON, by the name of their type.
    pub(super) timeout_errors: BTreeMap<&'static str, String>,
    pub(super) stand_ins: Vec<(&'static str, Arc<Script>)>,
    pub(super) invariants: Vec<(String, Arc<Check>)>,
    pub(super) rest_checks: Vec<(String, Arc<Check>)>,
    pub(super) end_checks: Vec<(String, Arc<Check>)>,
    pub(super) ignored: Vec<(String, String)>,
    pub(super) secrets: Vec<String>,
    pub(super) excluded: BTreeSet<Fault>,
    pub(super) allows_panics: bool,
    pub(super) has_standby: bool,
    /// Answers that effects get without being carried out.
    pub(super) recorded: Arc<super::rehearsal::RecordedEffects>,
    pub(super) builds_services: bool,
    pub(super) quiet: Duration,
    pub(super) patience: Duration,
}

impl App {
    /// Adds a scenario for the `chaos` command. The `demo` command plays the one named `demo`, or else the first.
    pub fn scenario(mut self, scenario: Scenario) -> Self {
        self.attachments.push(Box::new(scenario));
        self
    }

    /// In the order in which they were added.
    pub(crate) fn scenarios(&self) -> Vec<&Scenario> {
        self.attachments.iter().filter_map(|attached| attached.downcast_ref()).collect()
    }
}

impl Scenario {
    /// `app` is called at each start of the engine. The script begins once the app's CRDs are installed and the engine
    /// has started, and the system has to settle after it.
    pub fn new(
        name: &str,
        app: impl Fn() -> App + Send + Sync + 'static,
        script: impl AsyncFn(&Sim) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: name.into(),
            app: Arc::new(app),
            script: boxed(script),
            setup: Vec::new(),
            options: Arc::new(|options| options),
            clusters: BTreeSet::new(),
            models: Vec::new(),
            timeout_errors: BTreeMap::new(),
            stand_ins: Vec::new(),
            invariants: Vec::new(),
            rest_checks: Vec::new(),
            end_checks: Vec::new(),
            ignored: Vec::new(),
            secrets: Vec::new(),
            excluded: BTreeSet::new(),
            allows_panics: false,
            has_standby: false,
            recorded: Arc::default(),
            builds_services: true,
            quiet: LONGEST_BACKOFF,
            patience: Duration::from_secs(3600),
        }
        .timeout_error(String::from("the request timed out"))
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Prepares the clusters before the engine first starts.
    pub fn setup(mut self, setup: impl AsyncFn(&Sim) -> Result<()> + Send + Sync + 'static) -> Self {
        self.setup.push(boxed(setup));
        self
    }

    /// Changes the engine's options, such as its namespaces.
    pub fn options(self, change: impl Fn(Options) -> Options + Send + Sync + 'static) -> Self {
        Self { options: Arc::new(change), ..self }
    }

    /// Another cluster, which has the app's CRDs and has joined from the start. See [`Sim::join`] for later ones.
    pub fn cluster(mut self, name: &str) -> Self {
        self.clusters.insert(name.into());
        self
    }

    /// A model of an outside system. Each trial makes a new one, which lives through crashes, takes the place of the
    /// app's service of the same type, and is open to checks through [`Sim::model`].
    pub fn model<M: Send + Sync + 'static>(self, make: impl Fn(Outside) -> M + Send + Sync + 'static) -> Self {
        let number = self.models.len();
        self.service(move |sim| {
            make(Outside { world: Arc::downgrade(&sim.world), seed: mix((sim.world.seeds.world, "model", number)) })
        })
    }

    /// Replaces a service whose type is not its model's: `.service(|sim| sim.model::<Fake>() as Arc<dyn Cloud>)`.
    pub fn service<S: Send + Sync + 'static>(mut self, make: impl Fn(&Sim) -> S + Send + Sync + 'static) -> Self {
        self.models.push(Arc::new(move |sim| {
            let service = make(sim);
            sim.world.models.lock().insert(TypeId::of::<S>(), Arc::new(service));
        }));
        self
    }

    /// The error that the real client returns when its request times out.
    ///
    /// An effect with this error type fails with it when the effect or its answer is lost, so the handler cannot tell
    /// which. `String` has one from the start. Other effects get [`Unknown`](crate::EffectError::Unknown).
    pub fn timeout_error<E: Serialize>(mut self, error: E) -> Self {
        self.timeout_errors.insert(type_name::<E>(), serde_json::to_string(&error).expect("an effect's error is JSON"));
        self
    }

    /// Another actor, such as a kubelet. It is called at the start and shortly after every change or effect, and does
    /// whatever the state calls for. A conflict or a missing object only makes it run again.
    pub fn stand_in(
        mut self,
        name: &'static str,
        react: impl AsyncFn(&Sim) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.stand_ins.push((name, boxed(react)));
        self
    }

    /// What must hold after every change to a cluster and every effect.
    pub fn invariant(mut self, name: &str, check: impl Fn(&Sim) -> Result<()> + Send + Sync + 'static) -> Self {
        self.invariants.push((name.into(), Arc::new(check)));
        self
    }

    /// What must hold whenever the system has [settled](Sim::settle).
    pub fn at_rest(mut self, name: &str, check: impl Fn(&Sim) -> Result<()> + Send + Sync + 'static) -> Self {
        self.rest_checks.push((name.into(), Arc::new(check)));
        self
    }

    /// What must hold at the end, in place of the comparison with the trial without faults. It is for scenarios that
    /// have several right end states.
    pub fn end_state(mut self, check: impl Fn(&Sim) -> Result<()> + Send + Sync + 'static) -> Self {
        self.end_checks.push(("the end state is right".into(), Arc::new(check)));
        self
    }

    /// Leaves a kind's field out of that comparison: `.ignore("Website", "status.attempts")`. An empty field stands
    /// for the objects themselves.
    pub fn ignore(mut self, kind: &str, field: &str) -> Self {
        self.ignored.push((kind.into(), field.into()));
        self
    }

    /// A value that the journal must never hold, plainly or in base64.
    pub fn secret(mut self, value: &str) -> Self {
        self.secrets.push(value.into());
        self
    }

    /// Keeps chaos from injecting a fault that the app does not claim to survive.
    pub fn without(mut self, fault: Fault) -> Self {
        self.excluded.insert(fault);
        self
    }

    /// Runs a standby beside the leader in every trial, and not only in those with a [failover](Fault::Failover).
    pub fn standby(self) -> Self {
        Self { has_standby: true, ..self }
    }

    /// A handler's panic is no failure.
    pub fn allow_panics(self) -> Self {
        Self { allows_panics: true, ..self }
    }

    /// How long nothing must change for the system to be at rest. 6 minutes by default. Make it longer than any wait
    /// after which the app goes on with its work.
    pub fn quiet(self, quiet: Duration) -> Self {
        Self { quiet, ..self }
    }

    /// How long the system may go on changing after the last fault. An hour by default.
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }
}

fn boxed(script: impl AsyncFn(&Sim) -> Result<()> + Send + Sync + 'static) -> Arc<Script> {
    let script = Arc::new(script);
    Arc::new(move |sim| {
        let script = script.clone();
        async move { script(&sim).await }.boxed_local()
    })
}
