//! A Kubernetes controller engine that keeps a log of everything it saw and did.
//!
//! An [`App`] is a set of [`Controller`]s. Each calls a handler for one object at a time, and the handler reaches the
//! world only through its [`Context`]. The engine journals every such *run*, so that [`replay`] can do it again with
//! no cluster and check that the decisions are the same.
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use decklog::{Action, App, Context, Controller, Options, Result, k8s_openapi::api::core::v1::ConfigMap};
//!
//! async fn back_up(original: Arc<ConfigMap>, cx: Context) -> Result<Action> {
//!     let metadata = cx.child(format!("{}-backup", cx.key().name()));
//!     cx.apply(&ConfigMap { metadata, data: original.data.clone(), ..ConfigMap::default() }).await?;
//!     Ok(Action::done())
//! }
//!
//! fn app(config: ()) -> App {
//!     App::new("backups", &config).controller(Controller::new("backups").labels("backup=true").reconcile(back_up))
//! }
//!
//! # async fn host() -> Result<()> {
//! let engine = app(()).start(decklog::kube::Config::infer().await?, Options::new().state_dir("state")).await?;
//! tokio::signal::ctrl_c().await?;
//! engine.shutdown().await;
//! # Ok(()) }
//! ```

mod action;
mod app;
#[cfg(feature = "cli")]
pub mod cli;
mod context;
mod controller;
mod decode;
mod engine;
mod error;
mod kubeconfig;
mod object;
mod operations;
mod options;
pub mod replay;
mod sensitive;
mod services;
#[cfg(feature = "sim")]
pub mod sim;
mod styles;

pub use action::Action;
pub use app::App;
pub use context::{Caches, Context, EffectError, EventType, Listed, Locate};
pub use controller::{Access, Controller, Predicate, Watch};
pub use decklog_actors::{
    CacheStatus, ClusterStatus, Clusters, Connect, ControllerStatus, JournalStatus, LeaderElection, LeaseStatus,
    StartError, Status, Timeouts,
};
pub use decklog_store::{
    Availability, Key, Kind, LOCAL, SealingKey, ShortKey, cache::Numbers, diff::FieldChange, journal::Retention,
};
pub use engine::Engine;
pub use error::{Error, Result};
pub use object::{Object, kind_of};
pub use operations::Endpoints;
pub use options::Options;
pub use sensitive::Sensitive;
pub use styles::{
    ChildAction, ChildChange, Children, ClusterSecrets, Conditions, Ensured, EventHandler, Factory, GeneratingHandler,
    Handle, StatusHandler, StatusMut, StatusType,
};
pub use {futures, jiff, k8s_openapi, kube, schemars, serde, serde_json};
