//! An object as the cache, the journal and the snapshot share it: compressed JSON and a little metadata.

pub(crate) mod dictionary;
mod parsed;
mod scan;

use std::{
    borrow::Cow,
    cmp::Ordering,
    fmt,
    sync::{Arc, OnceLock},
};

pub use dictionary::{Dictionary, Trainer};
pub use parsed::{InvalidObject, Parsed};
pub use scan::{ScanError, Scanner};
use serde::{Deserialize, Serialize};

use crate::{Key, Scope, withhold};

/// The largest object that is kept. etcd stores 1.5 MiB by default.
pub const MAX_BYTES: usize = 16 << 20;

/// A resourceVersion. The order holds only within one resource and one sync.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version<'a>(pub &'a str);

impl Ord for Version<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.0.len(), self.0).cmp(&(other.0.len(), other.0))
    }
}

impl PartialOrd for Version<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// One of an object's owner references.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Owner<'a> {
    /// The owner's group and version.
    #[serde(borrow)]
    pub api_version: Cow<'a, str>,
    /// The owner's kind.
    #[serde(borrow)]
    pub kind: Cow<'a, str>,
    /// The owner's name.
    #[serde(borrow)]
    pub name: Cow<'a, str>,
    /// Whether this owner is the object's controller.
    pub controller: Option<bool>,
}

/// One version of one object.
#[derive(Serialize, Deserialize)]
pub struct Object {
    key: Key,
    /// The resourceVersion, the UID, and the JSON of the labels and owners, with NULs between.
    metadata: Box<str>,
    generation: i64,
    annotations_hash: u32,
    terminating: bool,
    withheld: bool,
    size: u32,
    dictionary_id: Option<u32>,
    #[serde(with = "serde_bytes")]
    packed: Box<[u8]>,
    #[serde(skip)]
    dictionary: OnceLock<Arc<Dictionary>>,
    /// The JSON with its withheld values, which exists only in the process that fetched it.
    #[serde(skip)]
    clear: Option<Box<[u8]>>,
}

impl Object {
    /// Makes the form that a cache of `scope` keeps.
    pub fn new(
        parsed: &Parsed<'_>,
        key: Key,
        scope: &Scope,
        dictionary: Option<&Arc<Dictionary>>,
    ) -> Result<Self, InvalidObject> {
        if parsed.json.len() > MAX_BYTES {
            return Err(InvalidObject::TooLarge { key, bytes: parsed.json.len() });
        }
        let json = parsed.normalized(&scope.kind, scope.form);
        let withheld = scope.kind.is_sensitive();
        let (stored, clear) = if withheld {
            (withhold::object(&scope.kind, &json).into_bytes(), Some(json.into()))
        } else {
            (json, None)
        };
        let metadata = [parsed.version.as_bytes(), parsed.uid.as_bytes(), parsed.labels, parsed.owners].join(&0);
        Ok(Self {
            key,
            metadata: String::from_utf8_lossy(&metadata).into(),
            generation: parsed.generation,
            // A checksum of a withheld annotation would let a short secret be guessed.
            annotations_hash: if withheld { annotations_hash(&stored) } else { crc32fast::hash(parsed.annotations) },
            terminating: parsed.terminating,
            withheld,
            size: stored.len() as u32,
            dictionary_id: dictionary.map(|dictionary| dictionary.id()),
            // Copied, because shrinking in place would leave the allocator a hole per object.
            packed: dictionary::compress(&stored, dictionary.map(Arc::as_ref)).as_slice().into(),
            dictionary: dictionary.cloned().map(OnceLock::from).unwrap_or_default(),
            clear,
        })
    }

    /// Its cluster, namespace and name.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// Its resourceVersion.
    pub fn version(&self) -> Version<'_> {
        Version(self.part(0))
    }

    /// Its UID, which is its identity.
    pub fn uid(&self) -> &str {
        self.part(1)
    }

    /// Its generation, or 0 if its kind has none.
    pub fn generation(&self) -> i64 {
        self.generation
    }

    /// Whether its deletion has been asked for.
    pub fn is_terminating(&self) -> bool {
        self.terminating
    }

    /// The value of one label.
    pub fn label(&self, key: &str) -> Option<&str> {
        label(self.part(2).as_bytes(), key)
    }

    /// Whether both have the same labels.
    pub fn same_labels(&self, other: &Self) -> bool {
        self.part(2) == other.part(2)
    }

    /// Whether both have the same annotations.
    pub fn same_annotations(&self, other: &Self) -> bool {
        self.annotations_hash == other.annotations_hash
    }

    /// Its owner references.
    pub fn owners(&self) -> Vec<Owner<'_>> {
        serde_json::from_str(self.part(3)).unwrap_or_default()
    }

    /// Whether [`json`](Self::json) has placeholders where values were withheld.
    pub fn has_placeholders(&self) -> bool {
        self.withheld && self.clear.is_none()
    }

    /// Its JSON, with any withheld values that this process knows.
    pub fn json(&self) -> Cow<'_, [u8]> {
        self.clear.as_deref().map_or_else(|| self.stored_json().into(), Cow::Borrowed)
    }

    /// Its JSON as the journal has it. This is empty if its dictionary was lost in a gap.
    pub fn stored_json(&self) -> Vec<u8> {
        let size = (self.size as usize).min(4 * MAX_BYTES);
        dictionary::decompress(&self.packed, size, self.dictionary.get().map(Arc::as_ref)).unwrap_or_default()
    }

    /// The length of its JSON.
    pub fn size(&self) -> usize {
        self.size as usize
    }

    pub(crate) fn dictionary_id(&self) -> Option<u32> {
        self.dictionary_id
    }

    /// Gives an object that was read from disk its dictionary. False if that is not to be found.
    pub(crate) fn link(&self, find: impl FnOnce(u32) -> Option<Arc<Dictionary>>) -> bool {
        match self.dictionary_id {
            Some(id) if self.dictionary.get().is_none() => find(id).map(|found| self.dictionary.set(found)).is_some(),
            _ => true,
        }
    }

    fn part(&self, index: usize) -> &str {
        self.metadata.split('\0').nth(index).unwrap_or_default()
    }
}

/// Leaves out the content, which may be a Secret's.
impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.key, self.version().0)
    }
}

fn annotations_hash(json: &[u8]) -> u32 {
    Parsed::new(json).map_or(0, |parsed| crc32fast::hash(parsed.annotations))
}

/// Label keys and values need no escapes in JSON, so they are compared as they stand.
fn label<'a>(labels: &'a [u8], key: &str) -> Option<&'a str> {
    let mut scanner = Scanner::new(labels);
    scanner.enter(b'{').ok()?;
    loop {
        let (name, value) = (scanner.member().ok()??, scanner.raw().ok()?);
        if name == key.as_bytes() {
            return str::from_utf8(value).ok().map(|value| value.trim_matches('"'));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::samples::{object, pods};

    #[test]
    fn versions_order_by_length_first() {
        assert!(Version("9") < Version("10"));
    }

    #[test]
    fn metadata_is_read_without_the_body() {
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "controller": true});
        let metadata = json!({"name": "a", "uid": "u", "labels": {"app": "web"}, "ownerReferences": [owner]});
        let pod = object(&pods(), &json!({"metadata": metadata}), None).unwrap();
        assert_eq!((pod.uid(), pod.label("app"), pod.label("web")), ("u", Some("web"), None));
        assert_eq!(pod.owners()[0].name, "web");
    }

    #[test]
    fn an_object_past_the_limit_is_refused_by_name() {
        let huge = json!({"metadata": {"name": "huge", "namespace": "a"}, "spec": "x".repeat(MAX_BYTES)});
        let error = object(&pods(), &huge, None).unwrap_err().to_string();
        assert!(error.starts_with("a/huge is ") && error.contains("16 MiB"), "{error}");
    }
}
