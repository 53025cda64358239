//! The tutorial operator: each Website gets a Deployment, a Service and a status.

#[path = "website/scenarios.rs"]
pub mod scenarios;

use std::process::ExitCode;

use decklog::prelude::*;
use k8s::{apps::v1::Deployment, core::v1::Service};

/// A site to serve.
#[decklog::resource(
    group = "example.decklog.dev",
    version = "v1",
    kind = "Website",
    namespaced,
    status = "WebsiteStatus"
)]
#[kube(doc = "A site to serve.")]
pub struct WebsiteSpec {
    /// The name that it answers to, such as `shop.example.com`.
    pub host: String,
    /// The container image that serves it.
    pub image: String,
    /// How many Pods serve it.
    pub replicas: i32,
}

/// How a site is doing.
#[decklog::data]
pub struct WebsiteStatus {
    /// The DNS zone of its host.
    pub zone: String,
    /// How many of its Pods are ready.
    pub ready_replicas: i32,
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
}

/// The operator's flags, which the journal keeps for replay.
#[decklog::config]
pub struct Config {
    /// The DNS zones that sites may be in
    #[arg(long = "zone", value_name = "ZONE", default_value = "example.com")]
    pub zones: Vec<String>,
}

/// Stands for the client of a DNS provider.
pub struct Dns(pub Vec<String>);

impl Dns {
    async fn zone_of(&self, host: String) -> Result<Option<String>, String> {
        Ok(self.0.iter().filter(|zone| host.ends_with(&format!(".{zone}"))).max_by_key(|zone| zone.len()).cloned())
    }
}

/// Brings one site's children and status into line with its spec.
pub async fn reconcile(site: Arc<Website>, cx: Context) -> Result<Action> {
    let (name, WebsiteSpec { host, image, replicas }) = (cx.key().name(), &site.spec);
    let zone = cx.effect("zone", host.clone(), Dns::zone_of).await?;
    let zone = zone.ok_or_else(|| Error::terminal(format!("{host} is in none of our zones")))?;

    let labels = json!({"example.decklog.dev/website": name});
    let container = json!({"name": "web", "image": image, "env": [{"name": "ZONE", "value": zone}]});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
    let deployment = cx.apply(&Deployment { metadata: cx.child(name), spec: from_value(spec)?, status: None }).await?;

    let spec = json!({"selector": labels, "ports": [{"port": 80}]});
    cx.apply(&Service { metadata: cx.child(name), spec: from_value(spec)?, status: None }).await?;

    let ready_replicas = deployment.status.and_then(|status| status.ready_replicas).unwrap_or(0);
    cx.set_status(&site, &WebsiteStatus { zone, ready_replicas, observed_generation: site.metadata.generation })
        .await?;
    Ok(Action::requeue_after(Duration::from_secs(300)))
}

/// The whole operator, from its configuration alone.
pub fn app(config: Config) -> App {
    App::new("website", &config)
        .crd::<Website>()
        .service(move || std::future::ready(Ok(Dns(config.zones.clone()))))
        .controller(Controller::new("website").owns::<Deployment>().owns::<Service>().reconcile(reconcile))
        .scenario(scenarios::twenty_sites())
        .scenario(scenarios::demo())
}

/// `run`, `replay`, `journal`, `chaos`, `demo` and the rest.
pub fn main() -> ExitCode {
    decklog::cli::main(app)
}
