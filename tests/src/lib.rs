//! What Decklog's tests stand on: a real Kubernetes API server on loopback, and a proxy that puts faults before it.
//!
//! These helpers panic when they cannot do their job, since that fails the test.
//!
//! ```no_run
//! # async fn test() {
//! let Some(server) = decklog_tests::Server::shared().await else { return };
//! let namespace = server.namespace("greeting").await;
//! server.kubectl(&["-n", &namespace, "create", "configmap", "hello"]).await;
//! # }
//! ```

mod eventually;
mod loopback;
#[cfg(doctest)]
mod manual;
mod proxy;
mod server;
#[path = "examples/service.rs"]
pub mod service;
mod share;
mod skip;
#[path = "examples/website.rs"]
pub mod website;

pub use eventually::{eventually, eventually_within};
pub use proxy::{Answer, Fault, Match, Proxy, Request, Rule};
pub use server::{AuditedWrite, Process, Server, ServerOptions};
pub use share::share;
pub use skip::skip;
