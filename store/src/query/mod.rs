//! Questions to a journal. Each streams through it, in memory that does not grow with its length.

mod changes;
mod export;
mod filter;
mod log;
mod objects;
mod spelling;
mod stats;
pub mod why;
mod writes;

pub use changes::{Change, Changes, Event};
pub use export::{Exported, export};
pub use filter::{Ending, Filter, Target};
pub use log::Log;
pub use objects::{Found, QueryError, objects_at};
pub use spelling::spells;
pub use stats::{Row, Stats, stats};
pub use writes::{Authors, Write, Writes};
