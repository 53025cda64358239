//! The handler styles. Each is an adapter to the one [form of handler](crate::controller::Handler).

mod children;
mod clusters;
mod conditions;
mod ensure;
mod events;
mod generating;
mod handle;
mod json;
mod lifecycle;
mod set_status;
mod status;
mod untyped;

pub use children::{ChildAction, ChildChange, Children};
pub(crate) use children::{OWNER_LABEL, finalizer as children_finalizer, marked_owner};
pub use clusters::ClusterSecrets;
pub use conditions::Conditions;
pub use ensure::{Ensured, Factory};
pub use events::EventHandler;
pub use generating::GeneratingHandler;
pub use handle::Handle;
pub(crate) use json::without_nulls;
pub(crate) use lifecycle::Lifecycle;
pub use status::{StatusHandler, StatusMut, StatusType};
