//! The handler styles. Each is an adapter to the one [form of handler](crate::controller::Handler).

mod children;
mod clusters;
mod conditions;
mod ensure;
mod events;
mod generating;
mod handle;
mod status;

pub(crate) use children::finalizer as children_finalizer;
pub use children::{ChildAction, ChildChange, Children};
pub use clusters::ClusterSecrets;
pub use conditions::Conditions;
pub use ensure::{Ensured, Factory};
pub use events::EventHandler;
pub use generating::GeneratingHandler;
pub use handle::Handle;
pub use status::{StatusHandler, StatusMut, StatusType};
