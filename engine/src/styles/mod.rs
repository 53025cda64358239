//! The handler styles. Each is an adapter to the one [form of handler](crate::controller::Handler).

mod clusters;
mod events;
mod handle;
mod lifecycle;

pub use clusters::ClusterSecrets;
pub use events::EventHandler;
pub use handle::Handle;
pub(crate) use lifecycle::Lifecycle;
