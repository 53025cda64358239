//! A version of an object as edits to an earlier one. Finding them costs a fraction of compressing it anew.

use std::borrow::Cow;

use memchr::memchr2;
use prost::encoding::{decode_varint, encode_varint};

/// How much of the new text must be found in the old one to take the two as aligned again.
const ANCHOR_BYTES: usize = 12;
/// How far ahead in the old text that is looked for.
const WINDOW_BYTES: usize = 512;
/// How many places are tried for anchors in all, and how many more for each byte of the new text. Texts that have
/// little in common would otherwise take quadratic time, on the thread of every watch.
const SEARCH_PLACES: usize = 256 << 10;
const SEARCH_PLACES_PER_BYTE: usize = 2;

/// The edits that turn `old` into `new`, unless they would take more than `limit` bytes or too long to find.
///
/// Each is three varints, for bytes to keep, drop and insert, and then those to insert. What follows the last is kept.
pub(super) fn between(mut old: &[u8], mut new: &[u8], limit: usize) -> Option<Vec<u8>> {
    let mut edits = Vec::with_capacity(256);
    let mut places = SEARCH_PLACES + SEARCH_PLACES_PER_BYTE * new.len();
    loop {
        let kept = common_prefix(old, new);
        (old, new) = (&old[kept..], &new[kept..]);
        if old.is_empty() && new.is_empty() {
            return Some(edits);
        }
        let (dropped, inserted) = realign(old, new, limit.checked_sub(edits.len())?, &mut places)?;
        // They often agree again some way before the anchor.
        let shared = common_suffix(&old[..dropped], &new[..inserted]);
        let (dropped, inserted) = (dropped - shared, inserted - shared);
        [kept, dropped, inserted].into_iter().for_each(|count| encode_varint(count as u64, &mut edits));
        edits.extend(&new[..inserted]);
        (old, new) = (&old[dropped..], &new[inserted..]);
    }
}

/// Gives nothing unless the edits were made for text like `old`.
pub(super) fn edited<'a>(old: Cow<'a, [u8]>, edits: &[u8]) -> Option<Cow<'a, [u8]>> {
    if edits.is_empty() { Some(old) } else { apply(&old, edits).map(Cow::Owned) }
}

fn apply(mut old: &[u8], mut edits: &[u8]) -> Option<Vec<u8>> {
    let mut new = Vec::with_capacity(old.len() + edits.len());
    while !edits.is_empty() {
        let mut count = || usize::try_from(decode_varint(&mut edits).ok()?).ok();
        let (kept, dropped, inserted) = (count()?, count()?, count()?);
        new.extend(old.split_off(..kept)?);
        new.extend(edits.split_off(..inserted)?);
        old = old.get(dropped..)?;
    }
    new.extend(old);
    Some(new)
}

/// Where two texts that differ at their first byte agree again. In JSON, that is at a quote or a comma.
///
/// It gives up once it has tried as many `places` as are left.
fn realign(old: &[u8], new: &[u8], limit: usize, places: &mut usize) -> Option<(usize, usize)> {
    let mut at = 0;
    while let Some(anchor) = memchr2(b'"', b',', &new[at..]).and_then(|next| {
        at += next;
        new[at..].first_chunk::<ANCHOR_BYTES>().filter(|_| at <= limit)
    }) {
        // It is mostly found within a few bytes, too soon for a vector search to pay for its set-up.
        let searched = &old[..old.len().min(at + WINDOW_BYTES)];
        let found = searched.array_windows().position(|window| window == anchor);
        *places = places.checked_sub(found.unwrap_or(searched.len()))?;
        if let Some(found) = found {
            return Some((found, at));
        }
        at += 1;
    }
    (new.len() <= limit).then_some((old.len(), new.len()))
}

fn common_prefix(a: &[u8], b: &[u8]) -> usize {
    let chunks = std::iter::zip(a.as_chunks::<32>().0, b.as_chunks::<32>().0);
    let whole = 32 * chunks.take_while(|(a, b)| a == b).count();
    whole + std::iter::zip(&a[whole..], &b[whole..]).take_while(|(a, b)| a == b).count()
}

fn common_suffix(a: &[u8], b: &[u8]) -> usize {
    std::iter::zip(a.iter().rev(), b.iter().rev()).take_while(|(a, b)| a == b).count()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::samples::{json_values, seeded};

    #[test]
    fn scattered_changes_cost_little_more_than_themselves() {
        let text = |version: u32, phase: &str| {
            let spec: Vec<_> = (0..200).map(|n| format!("setting number {n}")).collect();
            json!({"metadata": {"resourceVersion": version}, "spec": spec, "status": {"phase": phase, "zone": "somewhere"}})
        };
        let [old, new] = [text(9, "Pending"), text(10, "Running")].map(|json| json.to_string().into_bytes());
        assert!(between(&old, &new, 1000).unwrap().len() < 30);
        assert_eq!(between(&old, &[b'x'; 1001], 1000), None);
    }

    #[test]
    fn the_search_ends_early_for_long_texts_that_have_little_in_common() {
        let new = r#"{"id":7,"on":true},"#.repeat(2000);
        assert_eq!(between(&[b'f'; 40_000], new.as_bytes(), usize::MAX), None);
    }

    #[test]
    fn an_edit_ends_where_the_texts_agree_again() {
        let text = |node: &str| format!(r#"{{"node":"{node}.eu-west-1.compute.internal","phase":"Running"}}"#);
        assert_eq!(between(text("a").as_bytes(), text("b").as_bytes(), 100).unwrap(), [9, 1, 1, b'b']);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn edits_give_back_the_new_text(shared in json_values(), a in json_values(), b in json_values()) {
            let [old, new] = [json!([a, shared, b]), json!([shared, b, a, shared])].map(|json| json.to_string().into_bytes());
            prop_assert_eq!(apply(&old, &between(&old, &new, usize::MAX).unwrap()), Some(new));
        }
    }
}
