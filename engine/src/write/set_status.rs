//! A status as one call of a reconcile loop.

use decklog_store::object::members;
use serde::{Serialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{
    json::{self, is_same_but_for_nulls},
    untyped::Target,
};
use crate::{AsObject, Context, Object, Result};

impl Context {
    /// Gives an object this status, and writes nothing if a cache shows that it already has it.
    ///
    /// Fields that `K` does not model are left alone. A successor of the same name is never touched, and it is no
    /// error if the object is gone.
    pub async fn set_status<K: Object>(&self, object: &impl AsObject<K>, status: &impl Serialize) -> Result<()> {
        let object = object.as_object();
        let mut status = serde_json::to_value(status)?;
        let (kind, key) = self.target(object)?;
        self.check_set_status(kind, &key)?;
        // The object in hand may be from before this run's own writes.
        let cached = self.dynamic(kind).stored::<K>(&key).ok().flatten();
        let cached = cached.filter(|cached| Some(cached.uid()) == object.meta().uid.as_deref());
        let cached = cached.and_then(|cached| self.decoder().peek::<K>(kind, &cached).ok());
        let known = cached.as_deref().unwrap_or(object);
        let old = status_of(known)?;
        if cached.is_some() && is_same_but_for_nulls(&old, &status) {
            return Ok(());
        }
        null_dropped_fields(&old, &mut status);
        let latest = json!({"metadata": {"uid": known.meta().uid, "resourceVersion": known.meta().resource_version}});
        let patch_for = |_: &Value| Ok(Some(json!({"status": status})));
        Target::new(self, kind, key).amend::<IgnoredAny>(latest, Some("status"), patch_for).await.map(drop)
    }
}

/// An object's status, as far as its type models that.
fn status_of(object: &impl Serialize) -> serde_json::Result<Value> {
    let json = json::to_string(object)?;
    let status = members(json.as_bytes()).find(|(name, _)| *name == b"status");
    status.map_or(Ok(Value::Null), |(_, status)| serde_json::from_slice(status))
}

/// Makes `new` a merge patch that also removes what only `old` has.
fn null_dropped_fields(old: &Value, new: &mut Value) {
    if let (Value::Object(old), Value::Object(new)) = (old, new) {
        old.iter().for_each(|(name, old)| null_dropped_fields(old, new.entry(name).or_insert(Value::Null)));
    }
}
