//! An app, the options that it is started with, and the engine that then runs it.

mod engine;
mod options;

use std::{
    any::{Any, type_name},
    collections::BTreeMap,
    path::PathBuf,
    sync::Arc,
};

use decklog_actors::{Connect, RateLimit, Setup, StartError};
use decklog_store::{Kind, Name, SealingKey, Secrecy, Start, withhold};
pub use engine::Engine;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
pub use options::Options;
use parking_lot::Mutex;
use serde::Serialize;

use crate::{
    ClusterSecrets, Controller, Object, Result, Watch,
    context::{Declared, Services, Shared, SharedValues},
    controller::{Draft, Plan, WatchDraft},
    decode::{Decoder, Mode},
    kubeconfig,
    styles::children_finalizer,
};

/// Builds again a controller that was added to a running engine, from its name and kind.
type Rebuild = dyn Fn(&str, &Kind) -> Option<Draft> + Send + Sync;

/// A set of controllers and the services that they use.
///
/// Build it in a function of its configuration alone, with no cluster or credentials at hand. Replay calls that
/// function again with the configuration in the journal.
#[must_use]
pub struct App {
    name: String,
    pub(crate) deployed_as: String,
    pub(crate) version: String,
    pub(crate) config: serde_json::Result<String>,
    controllers: Vec<Draft>,
    added: Vec<Box<Rebuild>>,
    pub(crate) cluster_secrets: Option<ClusterSecrets>,
    /// Other clusters, by their kubeconfig files.
    clusters: BTreeMap<Name, PathBuf>,
    unmet: Option<String>,
    caches: Vec<WatchDraft>,
    sensitive: Vec<Kind>,
    pub(crate) services: Services,
    values: SharedValues,
    crds: Vec<CustomResourceDefinition>,
    /// What other modules keep with the app. Each finds its own by their type.
    #[allow(dead_code, reason = "only optional features attach anything")]
    pub(crate) attachments: Vec<Box<dyn Any + Send + Sync>>,
}

/// An app with its scopes settled.
pub(crate) struct Assembly {
    /// Whether the function that built the app looked at a withheld value of its configuration.
    pub(crate) saw_placeholders: bool,
    pub(crate) shared: Arc<Shared>,
    pub(crate) controllers: Vec<Arc<Plan>>,
    added: Vec<Box<Rebuild>>,
    rebuilt: Mutex<BTreeMap<(Name, Kind), Arc<Plan>>>,
    /// What the app declares besides its controllers.
    pub(crate) host: Declared,
    pub(crate) caches: Vec<decklog_actors::Source>,
}

impl App {
    /// An app with no controllers yet. The journal keeps its name and `config`, less any
    /// [`Sensitive`](crate::Sensitive) values.
    pub fn new(name: &str, config: &impl Serialize) -> Self {
        Self {
            name: name.into(),
            deployed_as: name.into(),
            version: String::new(),
            config: serde_json::to_string(config),
            controllers: Vec::new(),
            added: Vec::new(),
            cluster_secrets: None,
            clusters: BTreeMap::new(),
            unmet: None,
            caches: Vec::new(),
            sensitive: Vec::new(),
            services: Services::default(),
            values: SharedValues::default(),
            crds: Vec::new(),
            attachments: Vec::new(),
        }
    }

    /// The version that the journal notes at each start.
    pub fn version(self, version: &str) -> Self {
        Self { version: version.into(), ..self }
    }

    /// What its Lease and its manifests are named by default, if not after the app.
    pub fn deployed_as(self, name: &str) -> Self {
        Self { deployed_as: name.into(), ..self }
    }

    /// Adds a controller.
    pub fn controller<K: Object>(mut self, controller: Controller<K>) -> Self {
        self.controllers.push(controller.draft);
        self
    }

    /// Tells replay how to build the controllers that the host [adds](Engine::add) to a running engine, given the name
    /// and the kind in a run's record. Give nothing for a name that is not this function's.
    pub fn added_controllers<K: Object>(
        mut self,
        build: impl Fn(&str, &Kind) -> Option<Controller<K>> + Send + Sync + 'static,
    ) -> Self {
        self.added.push(Box::new(move |name, kind| Some(build(name, kind)?.draft)));
        self
    }

    /// Lets clusters join, change and leave with their kubeconfig Secrets, which are read from the
    /// [cluster namespace](Options::cluster_namespace). No handler runs until those that exist have joined.
    pub fn cluster_secrets(self, secrets: ClusterSecrets) -> Self {
        Self { cluster_secrets: Some(secrets), ..self }
    }

    /// Another cluster, which joins at the start by a kubeconfig file. The file is not read in replay, nor if the
    /// [options](Options::cluster) or a scenario give a cluster of that name.
    ///
    /// Start the name with `_` to keep the cluster out of [`Clusters::Joined`](crate::Clusters::Joined).
    pub fn cluster(mut self, name: &str, kubeconfig: impl Into<PathBuf>) -> Self {
        self.clusters.insert(name.into(), kubeconfig.into());
        self
    }

    /// Refuses to start if a check of the configuration has failed. Commands that start nothing, such as `crds`, work
    /// all the same.
    pub fn requires(self, check: Result<(), String>) -> Self {
        Self { unmet: self.unmet.or(check.err()), ..self }
    }

    /// Gives every handler and map function a value, in place of any of the same type.
    ///
    /// Reading it is not journaled. So make it from the configuration alone, and keep in a [service](Self::service)
    /// whatever changes.
    ///
    /// ```
    /// use decklog::prelude::*;
    ///
    /// struct Domain(String);
    ///
    /// fn host_name(cx: &Context) -> Result<String> {
    ///     Ok(format!("{}.{}", cx.key().name(), cx.shared::<Domain>()?.0))
    /// }
    ///
    /// let app = |domain: String| App::new("hosts", &domain).shared(Domain(domain));
    /// ```
    pub fn shared<T: Any + Send + Sync>(mut self, value: T) -> Self {
        self.values.insert(value);
        self
    }

    /// Adds the client of an outside system, in place of any of the same type.
    ///
    /// It is built when an [effect](crate::Context::effect) first needs it, and so never in replay. The tasks that it
    /// spawns, then or in any call, run on a thread that the app's services share. They outlive every controller, and
    /// end once the engine has stopped and been dropped.
    pub fn service<S, F>(mut self, build: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        S: Send + Sync + 'static,
        F: Future<Output = Result<S>> + Send + 'static,
    {
        self.services.insert(build);
        self
    }

    /// Limits the [effects](crate::Context::effect) that call a service, of all controllers together. An effect waits
    /// for its turn within its run.
    ///
    /// ```
    /// use decklog::{App, RateLimit};
    ///
    /// struct Dns;
    ///
    /// let app = App::new("zones", &()).service(async || Ok(Dns)).service_rate_limit::<Dns>(RateLimit::per_second(5));
    /// ```
    pub fn service_rate_limit<S: Send + Sync + 'static>(mut self, limit: RateLimit) -> Self {
        self.services.limit::<S>(limit);
        let problem = format!("the rate limit of {} has a count or a burst of zero", type_name::<S>());
        self.requires(if limit.allows_nothing() { Err(problem) } else { Ok(()) })
    }

    /// Keeps and journals a cache that no controller needs, for the host service to read.
    pub fn cache<K: Object>(mut self, watch: Watch<K>) -> Self {
        self.caches.push(watch.draft);
        self
    }

    /// Withholds all but the metadata of a kind from the journal, as is always done for Secrets.
    pub fn sensitive(mut self, kind: Kind) -> Self {
        self.sensitive.push(kind.sensitive());
        self
    }

    /// Withholds one field of a kind from the journal, such as `spec.database.password`, and all that is in it.
    ///
    /// The path lies outside `metadata`, and goes through a list without an index. For an object that was deleted
    /// while the engine was down, a handler finds the field empty.
    pub fn sensitive_field(mut self, kind: Kind, path: &str) -> Self {
        let is_path =
            path.split('.').all(|name| name.starts_with(char::is_alphabetic) && !name.contains(['[', '/', '*']));
        let is_content = !matches!(path.split('.').next(), Some("apiVersion" | "kind" | "metadata"));
        let problem =
            format!("the sensitive field {path:?} of {kind} must be names with dots between, outside the metadata");
        self.sensitive.push(kind.withholding(&Secrecy::Fields([path.into()].into())));
        self.requires((is_path && is_content).then_some(()).ok_or(problem))
    }

    /// Names a custom resource that the app defines, for the `crds` command to print.
    pub fn crd<K: CustomResourceExt>(mut self) -> Self {
        self.crds.push(K::crd());
        self
    }

    /// The app's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The custom resources that the app defines.
    pub fn crds(&self) -> &[CustomResourceDefinition] {
        &self.crds
    }

    /// Starts the engine on threads of its own, given a `kube::Config` or a [ready-made client](Connect::Client).
    ///
    /// It returns before the caches are synced; see [`Engine::ready`].
    pub async fn start(self, connect: impl Into<Connect>, mut options: Options) -> Result<Engine, StartError> {
        if let Some(problem) = self.unmet {
            return Err(StartError::Misuse(problem));
        }
        for (name, path) in &self.clusters {
            if options.clusters.iter().all(|(given, _)| given != name) {
                options = options.cluster(name, kubeconfig::read(path, None).await?);
            }
        }
        let (connect, secrets, deployed_as) = (connect.into(), self.cluster_secrets.clone(), self.deployed_as.clone());
        let start = self.start_record(&options)?;
        let Options { host, state, retention, key, election, timeouts, clusters, cluster_namespace, connector, .. } =
            options;
        let Assembly { shared, controllers, host: declared, caches, .. } =
            self.assemble(&start, Mode::Live, key.clone())?;
        if secrets.is_none() && cluster_namespace.is_some() {
            return Err(StartError::Misuse(format!(
                "{} takes no clusters from Secrets, so it has no use for a cluster namespace",
                start.app
            )));
        }
        let own_namespace = match &connect {
            Connect::Config(config) => &config.default_namespace,
            Connect::Client(client) => client.default_namespace(),
        };
        let election = election.map(|election| Ok((election.lease(&deployed_as, own_namespace)?, election)));
        let election = election.transpose().map_err(StartError::Misuse)?;
        let namespace = cluster_namespace.as_deref().unwrap_or(own_namespace);
        let registry = secrets.map(|secrets| secrets.registry(namespace, connector, &declared)).transpose()?;
        let of_controllers = controllers.iter().map(|plan| plan.declared.clone()).collect();
        let controllers = controllers.into_iter().map(Plan::live).collect();
        let setup = Setup {
            host,
            connect,
            clusters,
            registry,
            state,
            retention,
            key,
            election,
            timeouts,
            start,
            controllers,
            sources: caches,
        };
        Ok(Engine::new(decklog_actors::launch(setup).await?, shared, declared, of_controllers))
    }

    /// What the journal says about a start with these options.
    pub(crate) fn start_record(&self, options: &Options) -> Result<Start, StartError> {
        let unrecordable =
            |error| StartError::Misuse(format!("the configuration of {} cannot be recorded: {error}", self.name));
        let config = self.config.as_ref().map_err(unrecordable)?;
        Ok(Start {
            app: self.name.clone(),
            version: self.version.clone(),
            config: withhold::sensitive_values(config),
            sealed_config: options.key.as_ref().map(|key| key.seal(config.as_bytes())),
            namespaces: options.namespaces.clone(),
            labels: options.labels.parse().map_err(|error| StartError::Misuse(format!("{error}")))?,
        })
    }

    pub(crate) fn assemble(
        mut self,
        start: &Start,
        mode: Mode,
        key: Option<SealingKey>,
    ) -> Result<Assembly, StartError> {
        let Self { services, sensitive, values, .. } = self;
        let shared =
            Arc::new(Shared { start: start.clone(), sensitive, services, values, decoder: Decoder::new(mode, key) });
        let mut controllers: Vec<Arc<Plan>> = Vec::new();
        for draft in self.controllers {
            let plan = draft.plan(&shared, children_finalizer)?;
            if controllers.iter().any(|other| other.spec.name == plan.spec.name) {
                return Err(StartError::Misuse(format!(
                    "two controllers are named {:?}; give each its own name",
                    plan.spec.name
                )));
            }
            controllers.push(Arc::new(plan));
        }
        let mut host = Declared::new(self.name.as_str().into(), None, shared.clone());
        let mut caches = Vec::new();
        WatchDraft::settle_fields(&self.name, &shared, None, &mut self.caches)?;
        for watch in &self.caches {
            caches.extend(watch.declare(&mut host, false, &Default::default())?);
        }
        Ok(Assembly {
            saw_placeholders: crate::sensitive::take_exposure(),
            shared,
            controllers,
            added: self.added,
            rebuilt: Mutex::default(),
            host,
            caches,
        })
    }
}

impl Assembly {
    /// The controller of a recorded run.
    pub(crate) fn controller(&self, name: &Name, kind: &Kind) -> Option<Arc<Plan>> {
        let declared = self.controllers.iter().find(|plan| plan.spec.name == *name);
        if let Some(plan) = declared.filter(|plan| plan.spec.kind == *kind) {
            return Some(plan.clone());
        }
        let (mut rebuilt, id) = (self.rebuilt.lock(), (name.clone(), kind.clone()));
        if !rebuilt.contains_key(&id) {
            let mut drafts = self.added.iter().flat_map(|build| build(name, kind));
            let plan = drafts
                .find(|draft| draft.name == *name)
                .and_then(|draft| draft.plan(&self.shared, children_finalizer).ok());
            rebuilt.extend(plan.map(|plan| (id.clone(), Arc::new(plan))));
        }
        rebuilt.get(&id).or(declared).cloned()
    }
}
