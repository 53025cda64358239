//! The handler styles. Each is an adapter to the one [form of handler](crate::controller::Handler).

mod lifecycle;

pub(crate) use lifecycle::Lifecycle;
