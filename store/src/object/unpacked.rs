//! Spares a large object that keeps changing from being unpacked for each change.

use std::{borrow::Cow, sync::Arc};

use foldhash::HashMap;

use super::{body::Body, delta, packed::LARGE_BYTES};
use crate::Key;

/// The unpacked bodies of the large objects that have changed, which their next changes are compared with.
///
/// Its owner drops it from time to time, so that an object at rest takes only its compressed size.
#[derive(Default)]
pub struct Unpacked {
    bodies: HashMap<Key, (Arc<Body>, Vec<u8>)>,
}

impl Unpacked {
    /// Lets go of an object that is gone.
    pub fn forget(&mut self, key: &Key) {
        self.bodies.remove(key);
    }

    /// The edits that turn an object's body into `json`, unless a new body would be smaller.
    pub(super) fn edits(&mut self, key: &Key, body: &Arc<Body>, json: &[u8]) -> Option<Vec<u8>> {
        let old = match self.bodies.remove(key) {
            Some((known, old)) if Arc::ptr_eq(&known, body) => Cow::Owned(old),
            _ => body.json()?,
        };
        // Edits add up from version to version.
        let edits = delta::between(&old, json, body.base.compressed_size() / 2)?;
        if let Cow::Owned(old) = old
            && old.len() > LARGE_BYTES
        {
            self.bodies.insert(key.clone(), (body.clone(), old));
        }
        Some(edits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::Packing;

    #[test]
    fn only_a_large_body_is_kept_and_never_taken_for_another() {
        let text = |word: &str, count, version| format!(r#"{{"version":{version},"data":"{}"}}"#, word.repeat(count));
        let (mut unpacked, key) = (Unpacked::default(), Key::new("", "a"));
        for (word, count, is_kept) in [("one ", 20_000, true), ("two ", 20_000, true), ("three ", 2000, false)] {
            let body = Arc::new(Body::new(text(word, count, 1).as_bytes(), None, Packing::Compressed(None)));
            for version in [2, 3] {
                let new = text(word, count, version);
                let edits = unpacked.edits(&key, &body, new.as_bytes()).unwrap();
                assert_eq!(delta::edited(body.json().unwrap(), &edits).unwrap(), new.as_bytes());
                assert_eq!(unpacked.bodies.contains_key(&key), is_kept);
            }
        }
    }
}
