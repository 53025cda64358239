//! Field ownership, and the two patches that merge by schema: server-side apply and the strategic merge patch.

mod apply;
mod managers;
mod set;
pub(crate) mod strategic;

pub(crate) use managers::{Managers, Writer};
