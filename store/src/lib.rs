//! What Decklog keeps: objects, caches, the journal and the snapshot. No network, no actors.
//!
//! The [`State`] of an engine is the fold of its [`Record`]s. A live engine, a restart and a replay
//! all reach it through [`State::apply`], so they cannot disagree about what a cache held.

mod applies;
pub mod cache;
pub mod diff;
mod error;
pub mod journal;
mod model;
pub mod object;
mod predecessor;
mod printable;
mod redact;
pub mod snapshot;
mod state;
pub mod storage;

pub use cache::{Cache, CacheId};
pub use error::Error;
pub use model::*;
pub use object::{Object, Version};
pub use predecessor::Predecessor;
pub use printable::{Printable, reorders_text, with_causes};
pub use redact::{Sealed, SealingKey, ShortKey, withhold};
pub use state::State;

#[cfg(test)]
mod samples;
