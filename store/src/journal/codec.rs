//! The only place that knows bincode, which is unmaintained.
//!
//! It encodes our own envelopes alone. It silently misreads Kubernetes types, so those stay JSON inside them.

use bincode::config::{self, Config};
use serde::{Deserialize, Serialize};

use super::MAX_BLOCK_BYTES;
use crate::Entry;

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

/// An entry behind its length. That leaves room for optional fields at its end, which a reader passes over unless it
/// knows them.
pub(super) fn encode_entry(entry: &Entry, into: &mut Vec<u8>) {
    let start = into.len();
    into.extend([0; 4]);
    encode(entry, into);
    let length = (into.len() - start - 4) as u32;
    into[start..][..4].copy_from_slice(&length.to_le_bytes());
}

/// Decodes one entry of a format from the front of `bytes`, and moves past it.
pub(super) fn decode_entry(bytes: &mut &[u8], format: u32) -> Option<Entry> {
    if format == 1 {
        return decode(bytes);
    }
    let length = u32::from_le_bytes(*bytes.split_off(..4)?.first_chunk()?);
    decode(&mut bytes.split_off(..length as usize)?)
}
