//! What running in a cluster takes: probes, metrics and permissions.

mod endpoints;
mod rbac;

pub use endpoints::Endpoints;
