//! An object as the cache, the journal and the snapshot share it: compressed JSON and a little metadata.

mod body;
mod delta;
pub(crate) mod dictionary;
mod packed;
mod parsed;
mod scan;
mod trim;
mod unpacked;
mod withheld;

use std::{borrow::Cow, cmp::Ordering, fmt, sync::Arc};

use arcstr::ArcStr;
use body::Body;
use compact_str::CompactString;
pub use dictionary::{Dictionary, Trainer};
pub use packed::Packing;
pub(crate) use packed::Siblings;
pub use parsed::{InvalidObject, Parsed};
pub use scan::{ScanError, Scanner, members};
use serde::{Deserialize, Serialize};
pub use unpacked::Unpacked;
use withheld::Withheld;

use crate::{Key, Record, Scope, SealingKey, withhold};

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
    uid: ArcStr,
    /// The JSON of its labels and of its owners, with a NUL between. Siblings share it.
    relations: ArcStr,
    body: Arc<Body>,
    revision: Revision,
}

/// What one version of an object does not share with the one before.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Revision {
    version: CompactString,
    generation: i64,
    annotations_hash: u32,
    terminating: bool,
    withheld: Option<Arc<Withheld>>,
    /// What turns the body into this version.
    #[serde(with = "serde_bytes")]
    edits: Box<[u8]>,
}

/// A version of an object without all that it shares with the one before, as the journal stores most updates.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Update {
    key: Key,
    /// A checksum of what is shared, so that an update is never joined to the wrong version after a gap.
    lineage: u32,
    revision: Revision,
}

impl Update {
    /// The object that was updated.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// The whole object, if this follows on from `previous`.
    pub(crate) fn after(&self, previous: &Object) -> Option<Object> {
        (self.lineage == previous.lineage()).then(|| Object {
            key: previous.key.clone(),
            uid: previous.uid.clone(),
            relations: previous.relations.clone(),
            body: previous.body.clone(),
            revision: self.revision.clone(),
        })
    }
}

impl Object {
    /// Makes the form that a cache of `scope` keeps.
    pub fn new(
        parsed: &Parsed<'_>,
        key: Key,
        scope: &Scope,
        dictionary: Option<&Arc<Dictionary>>,
    ) -> Result<Self, InvalidObject> {
        Self::like(None, parsed, key, scope, Packing::Compressed(dictionary)).map(|(object, _)| object)
    }

    /// Makes that form, sharing what it can with a similar object: its own previous version, or a sibling.
    ///
    /// It also gives the object's [JSON](Self::json), which is at hand now and would have to be unpacked later.
    pub fn like(
        similar: Option<&Self>,
        parsed: &Parsed<'_>,
        key: Key,
        scope: &Scope,
        packing: Packing<'_>,
    ) -> Result<(Self, Vec<u8>), InvalidObject> {
        Self::like_with(&mut Unpacked::default(), similar, parsed, key, scope, packing)
    }

    /// Makes that form as [`like`](Self::like) does, for one of a stream of changes.
    pub fn like_with(
        unpacked: &mut Unpacked,
        similar: Option<&Self>,
        parsed: &Parsed<'_>,
        key: Key,
        scope: &Scope,
        packing: Packing<'_>,
    ) -> Result<(Self, Vec<u8>), InvalidObject> {
        if parsed.json.len() > MAX_BYTES {
            return Err(InvalidObject::TooLarge { key, bytes: parsed.json.len() });
        }
        let json = parsed.normalized(&scope.kind, &scope.form);
        let (stored, withheld) = if scope.kind.is_sensitive() {
            (Cow::Owned(withhold::object(&scope.kind, &json).into_bytes()), Some(Arc::new(Withheld::new(json.clone()))))
        } else {
            (Cow::Borrowed(&json), None)
        };
        let previous = similar.filter(|similar| similar.key == key && *similar.uid == *parsed.uid);
        let edited = previous.and_then(|Self { body, .. }| {
            let edits = unpacked.edits(&key, body, &stored)?;
            Some((body.clone(), edits.as_slice().into()))
        });
        let (body, edits) = edited.unwrap_or_else(|| {
            // An object's own first body is no sibling's.
            let is_sibling = |it: &&Self| {
                let has_same_owners = it.relations().1.as_bytes() == parsed.owners && parsed.owners.contains(&b'{');
                has_same_owners
                    && it.key.namespace() == key.namespace()
                    && (previous.is_none() || !it.body.edits.is_empty())
            };
            let sibling = similar.filter(is_sibling).map(|sibling| &*sibling.body);
            (Arc::new(Body::new(&stored, sibling, packing)), Box::default())
        });
        let relations = [parsed.labels, parsed.owners].join(&0);
        let shared_relations =
            similar.map(|similar| &similar.relations).filter(|shared| shared.as_bytes() == relations);
        let revision = Revision {
            version: parsed.version.as_ref().into(),
            generation: parsed.generation,
            // A checksum of a withheld annotation would let a short secret be guessed.
            annotations_hash: if withheld.is_some() {
                annotations_hash(&stored)
            } else {
                crc32fast::hash(parsed.annotations)
            },
            terminating: parsed.terminating,
            withheld,
            edits,
        };
        let object = Self {
            key: previous.map_or(key, |previous| previous.key.clone()),
            uid: previous.map_or_else(|| parsed.uid.as_ref().into(), |previous| previous.uid.clone()),
            relations: shared_relations.cloned().unwrap_or_else(|| String::from_utf8_lossy(&relations).into()),
            body,
            revision,
        };
        Ok((object, json))
    }

    /// Its cluster, namespace and name.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// Its resourceVersion.
    pub fn version(&self) -> Version<'_> {
        Version(&self.revision.version)
    }

    /// Its UID, which is its identity.
    pub fn uid(&self) -> &str {
        &self.uid
    }

    /// Its generation, or 0 if its kind has none.
    pub fn generation(&self) -> i64 {
        self.revision.generation
    }

    /// Whether its deletion has been asked for.
    pub fn is_terminating(&self) -> bool {
        self.revision.terminating
    }

    /// The value of one label.
    pub fn label(&self, key: &str) -> Option<&str> {
        label(self.relations().0.as_bytes(), key)
    }

    /// Whether both have the same labels.
    pub fn same_labels(&self, other: &Self) -> bool {
        self.relations().0 == other.relations().0
    }

    /// Whether both have the same annotations.
    pub fn same_annotations(&self, other: &Self) -> bool {
        self.revision.annotations_hash == other.revision.annotations_hash
    }

    /// Its owner references.
    pub fn owners(&self) -> Vec<Owner<'_>> {
        serde_json::from_str(self.relations().1).unwrap_or_default()
    }

    /// Whether [`json`](Self::json) has placeholders where values were withheld.
    pub fn has_placeholders(&self) -> bool {
        self.revision.withheld.as_ref().is_some_and(|withheld| withheld.clear().is_none())
    }

    /// Has its withheld values stored with it from now on, sealed.
    pub fn seal(&self, key: &SealingKey) {
        self.revision.withheld.iter().for_each(|withheld| withheld.seal(key));
    }

    /// Gives it back its withheld values, if they were sealed with this key.
    pub fn unseal(&self, key: &SealingKey) {
        self.revision.withheld.iter().for_each(|withheld| withheld.unseal(key));
    }

    /// Its JSON, with any withheld values that this process knows.
    pub fn json(&self) -> Cow<'_, [u8]> {
        let clear = self.revision.withheld.as_ref().and_then(|withheld| withheld.clear());
        clear.map_or_else(|| self.unpacked(), Cow::Borrowed)
    }

    /// Its JSON as the journal has it. This is empty if its dictionary was lost in a gap.
    pub fn stored_json(&self) -> Vec<u8> {
        self.unpacked().into_owned()
    }

    fn unpacked(&self) -> Cow<'_, [u8]> {
        self.body.json().and_then(|json| delta::edited(json, &self.revision.edits)).unwrap_or_default()
    }

    /// The same, parsed.
    pub fn stored_value(&self) -> serde_json::Value {
        serde_json::from_slice(&self.stored_json()).unwrap_or_default()
    }

    /// About how long its JSON is.
    pub fn size(&self) -> usize {
        self.body.base.size()
    }

    /// This version without what it shares with `previous`, if it shares all that an update can leave out.
    pub(crate) fn update_from(&self, previous: &Self) -> Option<Update> {
        let follows = Arc::ptr_eq(&self.body, &previous.body) && self.relations == previous.relations;
        follows.then(|| Update { key: self.key.clone(), lineage: self.lineage(), revision: self.revision.clone() })
    }

    pub(crate) fn dictionary_id(&self) -> Option<u32> {
        self.body.base.dictionary_id
    }

    /// Gives an object that was read from disk its dictionary. False if that is not to be found.
    pub(crate) fn link(&self, find: impl FnOnce(u32) -> Option<Arc<Dictionary>>) -> bool {
        self.body.base.link(find)
    }

    /// The same with nothing in it of a sibling, a dictionary or an earlier version.
    pub(crate) fn alone(&self) -> Self {
        let (key, uid, relations) = (self.key.clone(), self.uid.clone(), self.relations.clone());
        let revision = Revision { edits: Box::default(), ..self.revision.clone() };
        Self {
            key,
            uid,
            relations,
            body: Arc::new(Body::new(&self.stored_json(), None, Packing::Compressed(None))),
            revision,
        }
    }

    /// Whether its JSON was compressed for it alone.
    fn has_own_base(&self) -> bool {
        self.body.edits.is_empty() && self.revision.edits.is_empty()
    }

    fn lineage(&self) -> u32 {
        self.body.checksum ^ crc32fast::hash(self.relations.as_bytes())
    }

    /// The JSON of its labels and of its owners.
    fn relations(&self) -> (&str, &str) {
        self.relations.split_once('\0').unwrap_or_default()
    }
}

impl Siblings {
    /// Takes a record that has just been decoded.
    pub(crate) fn join(&mut self, record: &mut Record) {
        if let Record::Changed { object, .. } = record
            && let Some(body) = Arc::get_mut(object).and_then(|object| Arc::get_mut(&mut object.body))
            && !body.edits.is_empty()
        {
            self.share(&mut body.base);
        }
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
    use crate::{
        Via,
        journal::codec,
        samples::{object, pods},
    };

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
    fn replicas_share_their_json_in_memory_and_once_they_are_read_back() {
        let spec: Vec<_> = (0..300_u32).map(|n| format!("setting {:x}", n.wrapping_mul(0x9e37_79b9))).collect();
        let pod = |n: usize, owner: &str| {
            json!({"metadata": {"name": format!("web-{n}"), "ownerReferences": [{"name": owner}]}, "spec": spec})
                .to_string()
        };
        let like = |similar: Option<&Object>, json: &str| {
            let parsed = Parsed::new(json.as_bytes()).unwrap();
            Object::like(similar, &parsed, parsed.key(""), &pods(), Packing::Compressed(None)).unwrap().0
        };
        let (first, mut siblings) = (like(None, &pod(0, "web")), Siblings::default());
        assert!(like(Some(&first), &pod(1, "other")).has_own_base());
        let small = json!({"metadata": {"name": "small", "ownerReferences": [{"name": "web"}]}}).to_string();
        assert!(like(Some(&first), &small).has_own_base());
        let ownerless = |n| pod(n, "web").replace("ownerReferences", "unowned");
        assert!(like(Some(&like(None, &ownerless(0))), &ownerless(1)).has_own_base());
        let read_back = |n| {
            let (object, mut bytes) = (like(Some(&first), &pod(n, "web")), Vec::new());
            assert!(Arc::ptr_eq(&object.body.base, &first.body.base) && object.body.edits.len() < 20);
            codec::encode(&Record::Changed { cache: 1, object: object.into(), via: Via::Sync }, &mut bytes);
            let mut record = codec::decode(&mut &bytes[..]).unwrap();
            siblings.join(&mut record);
            record.objects().next().unwrap().clone()
        };
        let replicas: Vec<_> = (1..40).map(read_back).collect();
        assert_eq!(Arc::strong_count(&replicas[0].body.base), 39);
        for (n, replica) in (1..).zip(replicas) {
            assert_eq!(replica.stored_json(), like(None, &pod(n, "web")).stored_json());
        }
    }

    #[test]
    fn a_large_object_is_compressed_and_comes_back_from_its_record() {
        let large = json!({"kind": "Pod", "metadata": {"name": "a"}, "spec": "setting ".repeat(20_000)});
        let mut bytes = Vec::new();
        codec::encode(&object(&pods(), &large, None).unwrap(), &mut bytes);
        assert!(bytes.len() < 2000);
        assert_eq!(codec::decode::<Object>(&mut &bytes[..]).unwrap().stored_value(), large);
    }

    #[test]
    fn an_object_past_the_limit_is_refused_by_name() {
        let huge = json!({"metadata": {"name": "huge", "namespace": "a"}, "spec": "x".repeat(MAX_BYTES)});
        let error = object(&pods(), &huge, None).unwrap_err().to_string();
        assert!(error.starts_with("a/huge is ") && error.contains("16 MiB"), "{error}");
    }
}
