//! Creates, imports, updates and deletes Huawei Cloud CCE clusters, each described by a `CCEClusterConfig`.

pub mod api;
pub mod cloud;
mod cluster;
mod create;
mod delete;
mod halt;
mod intent;
pub mod model;
mod network;
mod pools;
mod run;
pub mod scenario;
mod secret;
mod update;
mod validate;

use std::{sync::Arc, time::Duration};

use decklog::{
    Access, App, Caches, Controller, GeneratingHandler, Key, Predicate, Result, StatusHandler, Watch, kind_of,
};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use self::{
    api::ClusterConfig,
    cloud::{Connection, Endpoint, Https},
};
use crate::flags::duration;

const FINALIZER: &str = "wrangler.cattle.io/cce-operator-remove";
const BY_CREDENTIAL: &str = "credential";

/// The operator's flags.
#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[group(skip)]
pub struct Flags {
    /// cce: where the cloud's services are. {service} and {region} are filled in
    #[arg(long, value_name = "URL", default_value_t)]
    pub cce_endpoint: Endpoint,
    /// cce: how often a slow operation is looked at. Refusals and active clusters wait ten times as long
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration)]
    pub cce_poll_interval: Duration,
    /// cce: the longest time from sending a create until the cloud's lists show its result
    #[arg(long, value_name = "DURATION", default_value = "3m", value_parser = duration)]
    pub cce_read_lag: Duration,
}

impl Default for Flags {
    fn default() -> Self {
        Self {
            cce_endpoint: Endpoint::default(),
            cce_poll_interval: Duration::from_secs(30),
            cce_read_lag: Duration::from_secs(180),
        }
    }
}

/// Adds the operator to an app.
pub fn install(app: App, flags: &Flags) -> App {
    let pace = halt::Pace { poll: flags.cce_poll_interval, read_lag: flags.cce_read_lag };
    let endpoint = flags.cce_endpoint.clone();
    let connect = move || std::future::ready(Https::new(endpoint.clone()).map(|https| Connection(Arc::new(https))));

    let configs =
        Watch::<ClusterConfig>::new().index(BY_CREDENTIAL, |config| [config.spec.huawei_credential_secret.clone()]);
    // Its own notes in the status and the annotations must not cut a wait short.
    let clusters = Controller::on("cce-cluster", configs)
        .own_access(Access::Update)
        .when(Predicate::generation_changed())
        .watch(Watch::<Secret>::new().triggers(concerned))
        .finalizer(FINALIZER, move |config, cx| delete::finalize(config, cx, pace))
        .status(StatusHandler::new(move |config, status, cx| cluster::reconcile(config, status, cx, pace)));
    let secrets = Controller::<ClusterConfig>::new("cce-secret")
        .own_access(Access::Update)
        .when(Predicate::new(|old, new| old.map(secret::source) != new.map(secret::source)))
        .owns::<Secret>()
        .generating(GeneratingHandler::new(move |config, status, cx| secret::generate(config, status, cx, pace)));
    let app = app.sensitive_field(kind_of::<ClusterConfig>(), "spec.authentication.authenticatingProxy.privateKey");
    let app = app.crd::<ClusterConfig>().service(connect).controller(clusters).controller(secrets);
    app.scenario(scenario::life_cycle()).scenario(scenario::borrowed()).scenario(scenario::abandoned())
}

/// The configs that take their keys from a Secret, and the one that may be waiting for it to be made.
fn concerned(secret: &Secret, caches: &Caches) -> Result<Vec<Key>> {
    let (namespace, name) = (secret.namespace().unwrap_or_default(), secret.name_any());
    let users = caches.index::<ClusterConfig>(BY_CREDENTIAL, &format!("{namespace}:{name}"))?;
    let users = users.iter().map(|config| Key::new(&config.namespace().unwrap_or_default(), &config.name_any()));
    let is_child = secret.annotations().contains_key(secret::CLUSTER_ID);
    Ok(users.chain(is_child.then(|| Key::new(&namespace, &name))).collect())
}
