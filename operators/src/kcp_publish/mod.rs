//! Publishes a service cluster's custom resources as APIs of a kcp workspace.

pub mod api;
mod claims;
mod export;
mod names;
mod projection;
pub mod scenario;
mod schema;

use std::path::PathBuf;

use api::{APIResourceSchema, PublishedResource};
use decklog::{App, Clusters, Watch};
use kube::core::PartialObjectMeta;
use serde::{Deserialize, Serialize};

/// The workspace, as the journal names it.
pub const KCP: &str = "_kcp";
/// The label and the annotation that name the agent.
pub const AGENT_NAME: &str = "syncagent.kcp.io/agent-name";
/// The annotation with the generation of the CRD that a schema was made from.
pub const SOURCE_GENERATION: &str = "syncagent.kcp.io/source-generation";
const DEFAULT_AGENT: &str = "decklog";

/// The operator's flags.
#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[group(skip)]
#[serde(default)]
pub struct Flags {
    /// The kubeconfig of the kcp workspace
    #[arg(long, help_heading = "kcp-publish", value_name = "FILE")]
    pub kcp_kubeconfig: Option<PathBuf>,
    /// The APIExport to publish in, which an administrator creates
    #[arg(long, help_heading = "kcp-publish", value_name = "NAME")]
    pub api_export: Option<String>,
    /// The name with which schemas and the export are marked
    #[arg(long, help_heading = "kcp-publish", value_name = "NAME", default_value = DEFAULT_AGENT)]
    pub agent_name: String,
    /// Only PublishedResources that match this label selector
    #[arg(long, help_heading = "kcp-publish", value_name = "SELECTOR")]
    pub published_resource_selector: Option<String>,
}

impl Default for Flags {
    fn default() -> Self {
        let (kcp_kubeconfig, api_export, published_resource_selector) = Default::default();
        Self { kcp_kubeconfig, api_export, agent_name: DEFAULT_AGENT.into(), published_resource_selector }
    }
}

impl Flags {
    fn check(&self) -> Result<(), String> {
        self.kcp_kubeconfig.as_ref().ok_or("kcp-publish needs --kcp-kubeconfig, the kubeconfig of the workspace")?;
        let export = self.api_export.as_ref().ok_or("kcp-publish needs --api-export, the name of an APIExport")?;
        names::DOMAIN.check("--api-export", export)?;
        names::LABEL_VALUE.check("--agent-name", &self.agent_name)
    }

    fn watch_published(&self) -> Watch<PublishedResource> {
        self.published_resource_selector.iter().fold(Watch::new(), Watch::labels)
    }
}

/// Adds the operator to an app.
pub fn install(app: App, flags: &Flags) -> App {
    app.crd::<PublishedResource>()
        .requires(flags.check())
        .cluster(KCP, flags.kcp_kubeconfig.clone().unwrap_or_default())
        .controller(schema::controller(flags))
        .controller(export::controller(flags))
        .scenario(scenario::catalogue())
}

/// Schemas never change, so their metadata says all that there is to know.
fn watch_schemas() -> Watch<PartialObjectMeta<APIResourceSchema>> {
    Watch::new().clusters(Clusters::Named(KCP.into()))
}
