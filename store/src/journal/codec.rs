//! The only place that knows bincode, which is unmaintained.
//!
//! It encodes our own envelopes alone. It silently misreads Kubernetes types, so those stay JSON inside them.

use bincode::config::{self, Config};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::MAX_BLOCK_BYTES;
use crate::{Entry, Position, Record};

/// The number of [`Record::Unknown`] among the variants.
const UNKNOWN_TAG: u32 = 29;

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

/// An entry behind its length. That leaves room for new records, and for optional fields at an entry's end, which a
/// reader passes over unless it knows them.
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
    let entry = bytes.split_off(..length as usize)?;
    decode(&mut &*entry).or_else(|| unknown(entry))
}

/// An entry whose kind of record was added after [`Record::Unknown`]. Any other that does not decode is damage.
fn unknown(mut entry: &[u8]) -> Option<Entry> {
    let (position, microseconds, tag): (Position, i64, u32) = decode(&mut entry)?;
    let time = Timestamp::from_microsecond(microseconds).ok()?;
    (tag > UNKNOWN_TAG).then(|| Entry::new(position, time, Record::Unknown))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_record_or_field_costs_a_reader_nothing_else() {
        let time = Timestamp::from_second(1_800_000_000).unwrap();
        let mut bytes = Vec::new();
        let mut add = |entry: Vec<u8>| bytes.extend([&(entry.len() as u32).to_le_bytes()[..], &entry].concat());
        let mut new_record = Vec::new();
        encode(&(7_u64, time.as_microsecond(), 200_u32, "its content"), &mut new_record);
        add(new_record);
        let mut new_field = Vec::new();
        encode(&(Entry::new(8, time, Record::Stopped), "a new field"), &mut new_field);
        add(new_field);

        let mut rest = &bytes[..];
        let [first, second] = [(); 2].map(|()| decode_entry(&mut rest, 2).unwrap());
        assert!(matches!((first.position, first.record), (7, Record::Unknown)) && first.time == time);
        assert!(matches!((second.position, second.record), (8, Record::Stopped)) && rest.is_empty());

        let mut tag = Vec::new();
        encode(&Record::Unknown, &mut tag);
        assert_eq!(decode(&mut &tag[..]), Some(UNKNOWN_TAG));
        let mut cut_off = Vec::new();
        encode(&(9_u64, time.as_microsecond(), 0_u32), &mut cut_off);
        assert!(unknown(&cut_off).is_none());
    }
}
