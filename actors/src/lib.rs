//! Decklog's actors, which know objects only as bytes.
//!
//! An event goes one way: from the socket (`api`) to the kind's `supervisor`, which journals it and routes it to a
//! controller's `handler` actor, whose run reaches the world through a [`Recorder`]. The `hub` starts and stops them.

mod api;
mod backoff;
mod contain;
mod controller;
mod events;
mod handler;
mod host;
mod hub;
mod journal;
mod launch;
mod lease;
mod metrics;
mod registry;
mod signal;
mod status;
mod supervisor;
mod world;

pub use api::Connect;
pub use contain::panic_message;
pub use controller::{Change, Clusters, ControllerSpec, Deliveries, Handler, Input, Outside, Route, Source, newest};
pub use handler::Recorder;
pub use host::Host;
pub use launch::{Running, Setup, StartError, StatePlace, Timeouts, launch};
pub use lease::LeaderElection;
pub use registry::{Connector, Registry};
pub use signal::Signal;
pub use status::{CacheStatus, ClusterStatus, ControllerStatus, JournalStatus, LeaseStatus, Status};
