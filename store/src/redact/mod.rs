//! Keeps secret values off the disk: withheld, or sealed for whoever has the key.

mod seal;
pub mod withhold;

pub use seal::{Sealed, SealingKey, ShortKey};
