//! How a child says whose it is, where an owner reference cannot.

use decklog_store::{Key, Kind, Object as Stored};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::context::OWNER_LABEL;

/// The annotation that has the [`Mark`].
pub(crate) const MARK: &str = "decklog.dev/child";

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mark {
    #[serde(flatten)]
    pub(crate) set: SetId,
    /// The child itself, since tools copy labels and annotations to objects that are no children.
    pub(crate) child: String,
    /// Of what was last produced for it.
    pub(crate) digest: String,
    /// Whether the owner's finalizer deletes it.
    pub(crate) finalized: bool,
}

/// Names a set. It has no API version, so that a new version of the owner's kind orphans nothing.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SetId {
    pub(crate) controller: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) set: String,
    pub(crate) owner: Owner,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Owner {
    /// The plural and the group.
    resource: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    cluster: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    namespace: String,
    name: String,
}

impl Mark {
    /// The mark of an object, unless it has none or has another's.
    pub(crate) fn of(object: &Value, kind: &Kind, key: &Key) -> Option<Self> {
        let mark: Self = serde_json::from_str(object["metadata"]["annotations"][MARK].as_str()?).ok()?;
        (mark.child == Self::child(kind, key)).then_some(mark)
    }

    pub(crate) fn child(kind: &Kind, key: &Key) -> String {
        format!("{kind} {}", Key::new(key.namespace(), key.name()))
    }
}

impl SetId {
    /// Whether two sets of one owner, as told by its UID, are the same. The name of its cluster may have changed.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        (&self.controller, &self.set) == (&other.controller, &other.set)
    }
}

impl Owner {
    pub(crate) fn new(kind: &Kind, key: &Key) -> Self {
        let (cluster, namespace, name) = (key.cluster().into(), key.namespace().into(), key.name().into());
        Self { resource: resource(kind), cluster, namespace, name }
    }

    pub(crate) fn key(&self) -> Key {
        Key::at(&self.cluster, &self.namespace, &self.name)
    }
}

/// The owner of this kind whose set an object is in.
pub(crate) fn marked_owner(object: &Stored, kind: &Kind, owner_kind: &Kind) -> Option<Key> {
    object.label(OWNER_LABEL)?;
    let owner = Mark::of(&serde_json::from_slice(&object.json()).ok()?, kind, object.key())?.set.owner;
    (owner.resource == resource(owner_kind)).then(|| owner.key())
}

fn resource(kind: &Kind) -> String {
    format!("{}.{}", kind.plural(), kind.group()).trim_end_matches('.').into()
}
