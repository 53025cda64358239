//! A status as one call of a reconcile loop.

use kube::api::ObjectMeta;
use serde::{Serialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{json::without_nulls, untyped::Target};
use crate::{Context, Object, Result};

impl Context {
    /// Gives an object this status, and writes nothing if a cache shows that it already has it.
    ///
    /// Fields that `K` does not model are left alone. A successor of the same name is never touched, and it is no
    /// error if the object is gone.
    pub async fn set_status<K: Object>(&self, object: &K, status: &impl Serialize) -> Result<()> {
        let mut status = serde_json::to_value(status)?;
        let (kind, key) = self.target(object)?;
        self.check_set_status(kind, &key)?;
        // The object in hand may be from before this run's own writes.
        let cached = self.dynamic(kind).stored::<K>(&key).ok().flatten();
        let cached = cached.filter(|cached| Some(cached.uid()) == object.meta().uid.as_deref());
        let latest = match cached.and_then(|cached| self.decoder().once::<K>(kind, &cached).ok()) {
            Some(mut cached) => {
                // The rest of the metadata would be most of what is encoded.
                let ObjectMeta { uid, resource_version, .. } = std::mem::take(cached.meta_mut());
                *cached.meta_mut() = ObjectMeta { uid, resource_version, ..ObjectMeta::default() };
                let cached = serde_json::to_value(cached)?;
                if without_nulls(cached["status"].clone()) == without_nulls(status.clone()) {
                    return Ok(());
                }
                cached
            }
            None => serde_json::to_value(object)?,
        };
        null_dropped_fields(&latest["status"], &mut status);
        let patch_for = |_: &Value| Ok(Some(json!({"status": status})));
        Target::new(self, kind, key).amend::<IgnoredAny>(latest, Some("status"), patch_for).await.map(drop)
    }
}

/// Makes `new` a merge patch that also removes what only `old` has.
fn null_dropped_fields(old: &Value, new: &mut Value) {
    if let (Value::Object(old), Value::Object(new)) = (old, new) {
        old.iter().for_each(|(name, old)| null_dropped_fields(old, new.entry(name).or_insert(Value::Null)));
    }
}
