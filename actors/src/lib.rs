//! Decklog's actors, which know objects only as bytes.
//!
//! An event goes one way. The `client` reads it from the socket. The kind's `supervisor` commits it to its cache and
//! the `journal`, and sends it to the `inbox` of each `controller`. That actor queues the keys and starts a `run` for
//! each, whose requests go out through the `clusters`. The `runtime` starts and stops them all.

mod backoff;
mod client;
mod clusters;
mod contain;
mod controller;
mod host;
mod inbox;
mod journal;
mod lease;
mod metrics;
mod rate_limit;
mod run;
mod runtime;
mod signal;
mod spec;
mod status;
mod supervisor;
mod timeouts;

pub use backoff::Backoff;
pub use client::{Connect, TOO_LONG};
pub use clusters::{Connector, Registry};
pub use contain::panic_message;
pub use host::Host;
pub use lease::LeaderElection;
pub use rate_limit::{RateLimit, RateLimiter};
pub use run::{Handler, Recorder};
pub use runtime::{Running, Setup, StartError, StatePlace, launch};
pub use signal::Signal;
pub use spec::{
    Arrived, Change, Clusters, ControllerSpec, Deliveries, Input, Outside, Pace, Route, RouteError, Source, newest,
};
pub use status::{CacheStatus, ClusterStatus, ControllerStatus, JournalStatus, LeaseStatus, Status};
pub use timeouts::Timeouts;
