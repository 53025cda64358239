//! Which owner references a run may write.

use decklog_store::{Key, Request};
use serde_json::Value;

use crate::{Context, Error, Result};

/// Whether an owner reference from an object of this key can reach the owner.
pub(crate) fn can_refer(key: &Key, owner: &Key) -> bool {
    key.cluster() == owner.cluster() && (owner.namespace().is_empty() || owner.namespace() == key.namespace())
}

impl Context {
    /// Refuses a write that names the run's object as an owner where the garbage collector cannot find that.
    pub(super) fn check_owner_reference(&self, Request { kind, key, subresource, body, .. }: &Request) -> Result<()> {
        let Some((owner_kind, owner)) = self.own() else { return Ok(()) };
        if subresource.is_some() || can_refer(key, owner.key()) || !body.contains(owner.uid()) {
            return Ok(());
        }
        let object: Value = serde_json::from_str(body)?;
        let mut references = object["metadata"]["ownerReferences"].as_array().into_iter().flatten();
        if !references.any(|reference| reference["uid"] == owner.uid()) {
            return Ok(());
        }
        let reason = if key.cluster() != owner.key().cluster() {
            "it is in another cluster, whose garbage collector would delete it at once"
        } else if kind.is_namespaced() {
            "it is in another namespace, so the garbage collector would delete it at once"
        } else {
            "it is cluster-scoped, so the garbage collector would never delete it"
        };
        Err(Error::terminal(format!(
            "{kind} {key} cannot be owned by {owner_kind} {}: {reason}; \
             put it in `Children`, or leave out the owner reference and delete it in a finalizer",
            owner.key()
        )))
    }
}
