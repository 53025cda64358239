//! The operators that are built into the `decklog` command.

pub mod access_log;
pub mod cce;
mod flags;
pub mod flat_network;
pub mod kcp_publish;
pub mod static_ip;

use std::collections::BTreeSet;

use clap::ValueEnum;
use decklog::App;
use serde::{Deserialize, Serialize};

/// A built-in operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Operator {
    /// Turns on Envoy access logs for workloads in other clusters
    AccessLog,
    /// Creates, imports and updates Huawei Cloud CCE clusters
    Cce,
    /// Gives Pods addresses on macvlan and ipvlan subnets
    FlatNetwork,
    /// Publishes custom resources as APIs of a kcp workspace
    KcpPublish,
    /// Gives nodes on AWS static addresses and firewall rules
    StaticIp,
}

/// The operators to run, and the flags of each.
#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
#[group(skip)]
#[serde(default)]
pub struct Config {
    /// The operators, by name
    #[arg(value_name = "OPERATOR", required = true)]
    pub operators: Vec<Operator>,
    /// The flags of `cce`.
    #[command(flatten)]
    pub cce: cce::Flags,
    /// The flags of `access-log`.
    #[command(flatten)]
    pub access_log: access_log::Flags,
    /// The flags of `flat-network`.
    #[command(flatten)]
    pub flat_network: flat_network::Flags,
    /// The flags of `kcp-publish`.
    #[command(flatten)]
    pub kcp_publish: kcp_publish::Flags,
    /// The flags of `static-ip`.
    #[command(flatten)]
    pub static_ip: static_ip::Flags,
}

impl Config {
    /// One operator, with its flags at their defaults.
    pub fn of(operator: Operator) -> Self {
        Self { operators: vec![operator], ..Self::default() }
    }
}

/// The chosen operators as one app, in which they share their watches and their journal.
pub fn app(config: Config) -> App {
    let app = App::new("decklog", &config).version(env!("CARGO_PKG_VERSION"));
    // Only `chaos` and `demo` may name none.
    let chosen = if config.operators.is_empty() { Operator::value_variants() } else { &config.operators };
    let chosen = BTreeSet::from_iter(chosen);
    // Operators that are deployed apart must not wait for one Lease.
    let names: Vec<_> =
        chosen.iter().flat_map(|operator| operator.to_possible_value()).map(|it| it.get_name().to_owned()).collect();
    chosen.into_iter().fold(app.deployed_as(&names.join("-")), |app, operator| match operator {
        Operator::AccessLog => access_log::install(app, &config.access_log),
        Operator::Cce => cce::install(app, &config.cce),
        Operator::FlatNetwork => flat_network::install(app, &config.flat_network),
        Operator::KcpPublish => kcp_publish::install(app, &config.kcp_publish),
        Operator::StaticIp => static_ip::install(app, &config.static_ip),
    })
}
