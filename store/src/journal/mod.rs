//! The journal: append-only segments of checksummed blocks, with checkpoints to start reading from.
//!
//! `docs/storage-format.md` gives the layout byte by byte.

mod block;
mod changes;
pub(crate) mod checkpoint;
pub(crate) mod codec;
mod files;
mod focus;
mod history;
mod moment;
mod recovery;
mod retention;
mod writer;

pub use block::{MAX_BLOCK_BYTES, MAX_VALUE_BYTES};
pub use changes::changes_between;
pub use files::FORMAT;
pub(crate) use files::check_format;
pub use focus::Focus;
pub use history::{Damage, History, Item};
pub use moment::{InvalidMoment, Moment};
pub use recovery::{Recovered, recover};
pub use retention::Retention;
pub use writer::{Segment, pack_segments, write_checkpoint};

#[cfg(test)]
mod tests;
