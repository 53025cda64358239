//! Keys, kinds and selectors, and the records that the journal holds.

mod applied;
mod field_set;
mod kept;
mod key;
mod kind;
mod record;
mod run;
mod selector;
mod work;

pub use applied::{Applied, ApplyId, ApplyResult, Digest};
pub use field_set::FieldSet;
pub use kept::Kept;
pub use key::{Key, LOCAL};
pub use kind::{Form, Kind, Scope, Secrecy};
pub use record::{Binding, Entry, Position, Record, Start, Via};
pub use run::{
    Answer, Availability, Call, Current, Delivery, Outcome, PatchKind, Query, Request, Response, RunId, RunStart,
    Select, Series, Step, Trigger, Verb,
};
pub use selector::{FieldSelector, InvalidSelector, Selector};
pub use work::{Deletion, Schedule, Work};

/// The name of a cluster or a controller.
pub type Name = std::sync::Arc<str>;
