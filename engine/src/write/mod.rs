//! The calls of a [`Context`](crate::Context) that go to the API server, and what the styles build theirs from.

mod event;
pub(crate) mod json;
mod list;
pub(crate) mod ownership;
mod requests;
mod set_status;
mod trimmed;
pub(crate) mod untyped;

pub use event::EventType;
