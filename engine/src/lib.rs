#![doc = include_str!("../tutorial.md")]

mod action;
mod app;
#[cfg(feature = "cli")]
pub mod cli;
mod context;
mod controller;
mod decode;
mod difference;
mod error;
mod history;
mod kubeconfig;
mod object;
mod operations;
pub mod prelude;
pub mod replay;
mod sensitive;
#[cfg(feature = "sim")]
pub mod sim;
mod styles;
mod write;

pub use action::Action;
pub use app::{App, Engine, Options};
pub use context::{Access, Caches, Context, EffectError, Listed, Locate};
pub use controller::{Controller, Predicate, Watch};
pub use decklog_actors::{
    CacheStatus, ClusterStatus, Clusters, Connect, ControllerStatus, JournalStatus, LeaderElection, LeaseStatus,
    RateLimit, StartError, Status, Timeouts,
};
#[cfg(feature = "cli")]
pub use decklog_macros::config;
pub use decklog_macros::{data, resource};
pub use decklog_store::{
    Availability, Key, Kind, LOCAL, SealingKey, ShortKey, cache::Numbers, diff::FieldChange, journal::Retention,
};
pub use error::{Error, Result};
pub use object::{AsObject, Object, kind_of};
pub use operations::Endpoints;
pub use sensitive::Sensitive;
pub use styles::{
    ChildAction, ChildChange, Children, ClusterSecrets, Conditions, Ensured, EventHandler, Factory, GeneratingHandler,
    Handle, StatusHandler, StatusMut, StatusType,
};
pub use write::EventType;
pub use {futures, jiff, k8s_openapi, kube, schemars, serde, serde_json, tokio, tracing};
