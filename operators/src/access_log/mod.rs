//! Turns AccessLogRecords in a management cluster into EnvoyFilters in workload clusters.

pub mod api;
mod envoy;
mod orphans;
mod output;
mod record;
pub mod scenario;
mod workload;

use decklog::{App, ClusterSecrets};
pub use output::{RECORD, RECORD_UID, WORKLOAD};
use serde::{Deserialize, Serialize};

/// Holds a record until its filters are gone.
pub const FINALIZER: &str = "access-log.decklog.dev/filters";
/// What Istio calls the cluster of its `envoyAccessLogService`.
const ISTIO_COLLECTOR: &str = "envoy_accesslog_service";
const BY_UID: &str = "uid";

/// The operator's flags.
#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[group(skip)]
#[serde(default)]
pub struct Flags {
    /// The Envoy cluster that receives the logs
    #[arg(long, help_heading = "access-log", value_name = "NAME", default_value = ISTIO_COLLECTOR)]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub access_log_cluster: String,
}

impl Default for Flags {
    fn default() -> Self {
        Self { access_log_cluster: ISTIO_COLLECTOR.into() }
    }
}

/// Adds the operator to an app.
pub fn install(app: App, flags: &Flags) -> App {
    app.crd::<api::AccessLogRecord>()
        .cluster_secrets(ClusterSecrets::new())
        .controller(record::controller(flags))
        .controller(orphans::controller())
        .scenario(scenario::fleet())
}
