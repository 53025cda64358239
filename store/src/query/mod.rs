//! Questions to a journal. Each streams through it, in memory that does not grow with its length.

mod export;
mod filter;
mod log;
mod objects;
mod spelling;
mod stats;
pub mod why;

pub use export::{Exported, export};
pub use filter::{Ending, Filter, Target};
pub use log::Log;
pub use objects::{Found, QueryError, objects_at};
pub use spelling::spells;
pub use stats::{Row, Stats, stats};
