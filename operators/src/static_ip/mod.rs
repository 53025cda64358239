//! Gives nodes on AWS static addresses, each described by an `ExternalIP`, and opens their ports by `FirewallRule`s.

mod address;
pub mod api;
mod auto_assign;
pub mod cloud;
mod firewall;
mod halt;
pub mod model;
mod node;
mod run;
pub mod scenario;

use std::{sync::Arc, time::Duration};

use api::{ExternalIPDefinition, FirewallRule};
use decklog::App;
use serde::{Deserialize, Serialize};

use crate::flags::duration;

/// The operator's flags.
#[derive(Clone, Debug, clap::Args, Serialize, Deserialize)]
#[group(skip)]
#[serde(default)]
pub struct Flags {
    /// The cluster's name in the tags of its addresses and security groups
    #[arg(long, help_heading = "static-ip", value_name = "ID")]
    pub cluster_id: Option<String>,
    /// The VPC of the nodes
    #[arg(long, help_heading = "static-ip", value_name = "ID")]
    pub vpc_id: Option<String>,
    /// Set preventEIPDeallocation on the ExternalIPs that are made for nodes
    #[arg(long, help_heading = "static-ip")]
    pub prevent_eip_deallocation: bool,
    /// The least time between two looks at whether a node needs an ExternalIP
    #[arg(long, help_heading = "static-ip", value_name = "DURATION", default_value = "10s", value_parser = duration)]
    pub node_min_reconciliation_interval: Duration,
    /// How often each node, its address and its security group are checked
    #[arg(long, help_heading = "static-ip", value_name = "DURATION", default_value = "1m", value_parser = duration)]
    pub node_reconciliation_requeue_interval: Duration,
    /// The longest time from sending a write until EC2's reads show it
    #[arg(long, help_heading = "static-ip", value_name = "DURATION", default_value = "2m", value_parser = duration)]
    pub ec2_read_lag: Duration,
}

impl Default for Flags {
    fn default() -> Self {
        Self {
            cluster_id: None,
            vpc_id: None,
            prevent_eip_deallocation: false,
            node_min_reconciliation_interval: Duration::from_secs(10),
            node_reconciliation_requeue_interval: Duration::from_secs(60),
            ec2_read_lag: Duration::from_secs(120),
        }
    }
}

impl Flags {
    fn check(&self) -> Result<(), String> {
        for (flag, value) in [("--cluster-id", &self.cluster_id), ("--vpc-id", &self.vpc_id)] {
            let value = value.as_deref().filter(|value| !value.is_empty()).ok_or(format!("static-ip needs {flag}"))?;
            // In a filter these are wildcards, which would match other clusters' resources.
            if value.contains(['*', '?', '\\']) || value.len() > 256 {
                return Err(format!("{flag} must have at most 256 characters, and no *, ? or \\"));
            }
        }
        Ok(())
    }
}

/// Adds the operator to an app.
pub fn install(app: App, flags: &Flags) -> App {
    #[cfg(feature = "aws")]
    let app = app.service(cloud::connect);
    #[cfg(not(feature = "aws"))]
    let app = app.requires(Err("static-ip needs the AWS SDK, which this build leaves out; \
        build it with `cargo install --locked --path operators --features aws`"
        .into()));
    controllers(app, flags).scenario(scenario::life_cycle()).scenario(scenario::churn())
}

/// All but the provider, for which a simulation has its model.
fn controllers(app: App, flags: &Flags) -> App {
    let flags = Arc::new(flags.clone());
    app.crd::<ExternalIPDefinition>()
        .crd::<FirewallRule>()
        .requires(flags.check())
        .controller(address::controller(&flags))
        .controller(auto_assign::controller(&flags))
        .controller(firewall::rule::controller(&flags))
        .controller(firewall::owner::controller(&flags))
}
