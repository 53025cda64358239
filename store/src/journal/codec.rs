//! The only place that knows bincode, which is unmaintained.
//!
//! It encodes our own envelopes alone. It silently misreads Kubernetes types, so those stay JSON inside them.

use bincode::config::{self, Config};
use serde::{Deserialize, Serialize};

use super::MAX_BLOCK_BYTES;

/// Without a limit, a corrupt length would abort the process.
fn config() -> impl Config {
    config::standard().with_limit::<MAX_BLOCK_BYTES>()
}

pub(crate) fn encode(value: &impl Serialize, into: &mut Vec<u8>) {
    bincode::serde::encode_into_std_write(value, into, config()).expect("envelopes have known lengths");
}

/// Decodes one value from the front of `bytes`, and moves past it.
pub(crate) fn decode<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Option<T> {
    let (value, length) = bincode::serde::borrow_decode_from_slice(bytes, config()).ok()?;
    *bytes = &bytes[length..];
    Some(value)
}
