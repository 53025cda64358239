//! Questions to a journal. Each streams through it, in memory that does not grow with its length.
//!
//! Replay needs only the filter. A rehearsal also needs the changes and the writes, and the commands need it all.

#[cfg(any(feature = "cli", feature = "sim"))]
#[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only the commands ask for every detail of a change"))]
mod changes;
mod error;
#[cfg(feature = "cli")]
mod export;
#[cfg_attr(not(feature = "cli"), allow(dead_code, reason = "only the commands ask a filter everything"))]
mod filter;
#[cfg(feature = "cli")]
mod log;
#[cfg(feature = "cli")]
mod objects;
mod spelling;
#[cfg(feature = "cli")]
mod stats;
#[cfg(feature = "cli")]
pub(crate) mod why;
#[cfg(any(feature = "cli", feature = "sim"))]
#[cfg_attr(not(feature = "sim"), allow(dead_code, unreachable_pub, reason = "only a rehearsal hands out writes"))]
mod writes;

pub use error::QueryError;
pub use filter::{Ending, Filter, Target};
pub(crate) use spelling::spells;
#[cfg(feature = "sim")]
pub use writes::{Write, Writes};
#[cfg(any(feature = "cli", feature = "sim"))]
pub(crate) use {
    changes::{Change, Changes, Event},
    writes::Authors,
};
#[cfg(feature = "cli")]
pub(crate) use {
    export::export,
    log::Log,
    objects::{Found, objects_at},
    stats::{Row, Stats, stats},
};
