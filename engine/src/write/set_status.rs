//! A status as one call of a reconcile loop.

use serde::Serialize;
use serde_json::{Value, json};

use super::{json::without_nulls, untyped::Target};
use crate::{Context, Object, Result};

impl Context {
    /// Gives an object this status, and writes nothing if a cache shows that it already has it.
    ///
    /// Fields that `K` does not model are left alone. A successor of the same name is never touched, and it is no
    /// error if the object is gone.
    pub async fn set_status<K: Object>(&self, object: &K, status: &impl Serialize) -> Result<()> {
        let (given, mut status) = (serde_json::to_value(object)?, serde_json::to_value(status)?);
        let (kind, key) = self.target::<K>(&given)?;
        self.check_set_status(kind, &key)?;
        // The object in hand may be from before this run's own writes.
        let cached =
            self.dynamic(kind).get::<K>(&key).ok().flatten().filter(|cached| cached.meta().uid == object.meta().uid);
        let cached = cached.map(|cached| serde_json::to_value(&*cached)).transpose()?;
        if cached.as_ref().is_some_and(|it| without_nulls(status.clone()) == without_nulls(it["status"].clone())) {
            return Ok(());
        }
        let latest = cached.unwrap_or(given);
        null_dropped_fields(&latest["status"], &mut status);
        let patch_for = |_: &Value| Ok(Some(json!({"status": status})));
        Target::new(self, kind, key).amend(latest, Some("status"), patch_for).await.map(drop)
    }
}

/// Makes `new` a merge patch that also removes what only `old` has.
fn null_dropped_fields(old: &Value, new: &mut Value) {
    if let (Value::Object(old), Value::Object(new)) = (old, new) {
        old.iter().for_each(|(name, old)| null_dropped_fields(old, new.entry(name).or_insert(Value::Null)));
    }
}
