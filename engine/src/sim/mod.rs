//! Simulation and chaos: the real engine against embedded clusters, on one thread and a virtual clock.
//!
//! A test is a script that plays the user:
//!
//! ```
//! use std::sync::Arc;
//!
//! use decklog::{Action, App, Context, Controller, Result, serde_json::json, sim::{Scenario, Sim}};
//! use k8s_openapi::api::core::v1::ConfigMap;
//!
//! async fn back_up(original: Arc<ConfigMap>, cx: Context) -> Result<Action> {
//!     let metadata = cx.child(format!("{}-backup", cx.key().name()));
//!     cx.apply(&ConfigMap { metadata, data: original.data.clone(), ..ConfigMap::default() }).await?;
//!     Ok(Action::done())
//! }
//!
//! fn app() -> App {
//!     App::new("backups", &()).controller(Controller::new("backups").labels("backup=true").reconcile(back_up))
//! }
//!
//! async fn script(sim: &Sim) -> Result<()> {
//!     let metadata = json!({"name": "menu", "labels": {"backup": "true"}});
//!     sim.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})).await?;
//!     sim.settle().await;
//!     assert!(sim.get::<ConfigMap>("menu-backup").is_some());
//!     Ok(())
//! }
//!
//! let scenario = Scenario::new("one-backup", app, script);
//! scenario.test(); // Once, without faults.
//! scenario.chaos(0..30).assert_passed(); // With the faults that each seed gives.
//! scenario.crash_at_every_step().assert_passed();
//! ```
//!
//! Everything follows from the seed, so a failure comes back whenever its seed is run again.

mod audit;
mod chaos;
mod control;
mod effects;
mod failover;
mod fault;
mod injector;
mod objects;
mod process;
mod rehearsal;
mod report;
mod rest;
mod review;
mod scenario;
mod trial;
mod wire;
mod world;

pub use control::Sim;
pub use decklog_cluster::Cluster;
pub use effects::Outside;
pub use fault::{Fault, Injection};
use process::Life;
pub use rehearsal::{Rehearsal, Rehearsed};
pub use report::{Failure, Problem, Report};
pub use scenario::Scenario;
pub use trial::Trial;
pub use world::{Actor, Happening};

pub use crate::history::{Write, Writes};
