//! What Decklog keeps: objects, caches, the journal and the snapshot. No network, no actors.
//!
//! The [`State`] of an engine is the fold of its [`Record`]s. A live engine, a restart and a replay
//! all reach it through [`State::apply`], so they cannot disagree about what a cache held.

pub mod cache;
pub mod diff;
mod error;
pub mod journal;
mod kept;
mod key;
mod kind;
pub mod object;
mod printable;
pub mod query;
mod record;
mod run;
mod seal;
mod selector;
pub mod snapshot;
mod state;
pub mod storage;
pub mod withhold;
mod work;

pub use cache::{Cache, CacheId};
pub use error::Error;
pub use kept::Kept;
pub use key::{Key, LOCAL};
pub use kind::{Form, Kind, Scope, Secrecy};
pub use object::{Object, Version};
pub use printable::{Printable, reorders_text, with_causes};
pub use record::{Binding, Entry, Position, Record, Start, Via};
pub use run::{
    Answer, Availability, Call, Delivery, Outcome, PatchKind, Query, Request, Response, RunId, RunStart, Select,
    Series, Step, Trigger, Verb,
};
pub use seal::{Sealed, SealingKey, ShortKey};
pub use selector::{FieldSelector, InvalidSelector, Selector};
pub use state::State;
pub use work::{Deletion, Schedule, Work};

/// The name of a cluster or a controller.
pub type Name = std::sync::Arc<str>;

#[cfg(test)]
mod samples;
