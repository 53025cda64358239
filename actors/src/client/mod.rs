//! Talks to an API server in raw bytes. kube-runtime's watcher would decode every object.

mod connection;
mod list;
mod versions;
mod warnings;
mod watch;

pub(crate) use connection::{ApiError, Connection};
pub use connection::{Connect, TOO_LONG};
pub(crate) use list::list;
pub(crate) use versions::{Stamp, versions};
pub(crate) use watch::{Event, Watch};
