//! The reads and writes that the styles share. They work on JSON, so that they lose no field.

use decklog_store::{Key, Kind, Object as Stored, PatchKind, Request, Verb, withhold};
use kube::core::DynamicObject;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::json;
use crate::{Context, Result};

/// How often a write is tried against a fresh read before the run fails with the conflict.
pub(crate) const ATTEMPTS: usize = 4;

/// One object, whether or not it exists.
pub(crate) struct Target {
    pub(crate) cx: Context,
    pub(crate) kind: Kind,
    pub(crate) key: Key,
}

impl Target {
    pub(crate) fn new(cx: &Context, kind: &Kind, key: Key) -> Self {
        Self { cx: cx.cluster(key.cluster()).dynamic(kind), kind: kind.clone(), key }
    }

    /// An object as a write would give it: with its type, and without what the server adds.
    pub(crate) fn encode(&self, object: &impl Serialize) -> Result<Value> {
        let mut object = json::without_nulls(json::unstored(serde_json::to_value(object)?));
        (object["apiVersion"], object["kind"]) = (self.kind.api_version().into(), self.kind.name().into());
        Ok(object)
    }

    /// The object as the cache has it, which may be [trimmed](Self::is_trimmed).
    pub(crate) fn cached(&self) -> Result<Option<Value>> {
        Ok(self.cx.get::<DynamicObject>(&self.key)?.map(serde_json::to_value).transpose()?)
    }

    /// Whether the cache keeps only some of its fields, so that it has to be fetched to be compared or replaced.
    pub(crate) fn is_trimmed(&self) -> bool {
        self.cx.declared.kept_fields(&self.kind, self.key.cluster()).is_some()
    }

    pub(crate) async fn fetch(&self) -> Result<Option<Value>> {
        Ok(self.cx.fetch::<DynamicObject>(&self.key).await?.map(serde_json::to_value).transpose()?)
    }

    pub(crate) async fn write(&self, verb: Verb, body: &Value) -> Result<Value> {
        self.send(&self.cx, verb, None, body).await
    }

    /// Sends the merge patch that `patch_for` gives for the latest state, and tries again if that state turns out to be
    /// stale. Gives the object as it then is, unless it is gone.
    ///
    /// The version is what spares a successor: the status of a custom resource ignores a UID in a patch.
    pub(crate) async fn amend<T: DeserializeOwned>(
        &self,
        mut latest: Value,
        subresource: Option<&str>,
        patch_for: impl Fn(&Value) -> Result<Option<Value>>,
    ) -> Result<Option<T>> {
        let mut attempt = 0;
        while let Some(mut patch) = patch_for(&latest)? {
            if let version @ Value::String(_) = &latest["metadata"]["resourceVersion"] {
                patch["metadata"]["resourceVersion"] = version.clone();
            }
            let error = match self.send(&self.cx, Verb::Patch(PatchKind::Merge), subresource, &patch).await {
                Ok(amended) => return Ok(Some(amended)),
                Err(error) if error.is_conflict() || error.is_not_found() => error,
                Err(error) => return Err(error),
            };
            let Some(live) = self.fetch().await?.filter(|live| live["metadata"]["uid"] == latest["metadata"]["uid"])
            else {
                return Ok(None);
            };
            attempt += 1;
            match subresource {
                Some(name) if error.is_not_found() => {
                    return Err(format!("{} has no {name} subresource", self.kind).into());
                }
                _ if attempt == ATTEMPTS => return Err(error),
                _ => latest = live,
            }
        }
        Ok(Some(serde_json::from_value(latest)?))
    }

    /// What the server would store.
    pub(crate) async fn preview(&self, verb: Verb, body: &Value) -> Result<Value> {
        self.send(&self.cx.dry_run(), verb, None, body).await
    }

    /// Deletes the object only if it is still as it was read. It is no error if it is gone.
    pub(crate) async fn delete(&self, live: &Value) -> Result<()> {
        let Value::Object(metadata) = &live["metadata"] else { return Err("an object has no metadata".into()) };
        let preconditions = json!({"uid": metadata.get("uid"), "resourceVersion": metadata.get("resourceVersion")});
        let options = json!({"propagationPolicy": "Background", "preconditions": preconditions});
        self.cx.delete_key(&self.kind, self.key.clone(), &options).await
    }

    /// Whether a valid object could take the place of the one that is there.
    pub(crate) async fn check_creatable(&self, body: &Value) -> Result<()> {
        // The server finds that the name is taken only once the object has passed every other check.
        self.preview(Verb::Create, body).await.map(drop).or_else(|error| error.is_conflict().then_some(()).ok_or(error))
    }

    /// Whether `test` fails for two states of the object.
    ///
    /// A replay cannot compare withheld values. It knows that they differed if the run went on to write the object.
    pub(crate) fn differs(&self, a: &Value, b: &Value, test: impl Fn(&Value, &Value) -> bool) -> bool {
        match self.kind.is_sensitive().then(|| self.cx.replays_write_to(&self.kind, &self.key)).flatten() {
            Some(has_written) => has_written || !test(&self.withheld(a), &self.withheld(b)),
            None => !test(a, b),
        }
    }

    /// A state of the object as it may be shown.
    pub(crate) fn withheld(&self, object: &Value) -> Value {
        if !self.kind.is_sensitive() {
            return object.clone();
        }
        serde_json::from_str(&withhold::object(&self.kind, object.to_string().as_bytes())).unwrap_or_default()
    }

    async fn send<T: DeserializeOwned>(
        &self,
        cx: &Context,
        verb: Verb,
        subresource: Option<&str>,
        body: &Value,
    ) -> Result<T> {
        let request = cx.request(verb, &self.kind, self.key.clone())?;
        let request =
            Request { subresource: subresource.map(Into::into), body: serde_json::to_string(body)?, ..request };
        Ok(serde_json::from_str(&cx.exchange(request).await?)?)
    }
}

impl Context {
    /// [Amends](Target::amend) the run's object.
    pub(crate) async fn amend_own(
        &self,
        subresource: Option<&str>,
        patch_for: impl Fn(&Value) -> Result<Option<Value>>,
    ) -> Result<Option<Value>> {
        let (kind, own) = self.owner()?;
        let latest = serde_json::from_slice(&self.current(own).as_deref().unwrap_or(own).json())?;
        Target::new(self, kind, own.key().clone()).amend(latest, subresource, patch_for).await
    }

    pub(crate) fn owner(&self) -> Result<(&Kind, &Stored)> {
        self.own().ok_or_else(|| "this needs the context of a run that has an object".into())
    }
}

/// Whether an object's deletion has begun.
pub(crate) fn is_terminating(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// Whether the server refused an object as invalid.
pub(crate) fn is_invalid(error: &crate::Error) -> bool {
    error.status().is_some_and(|status| status.code == 422)
}
