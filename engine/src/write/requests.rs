//! Live reads and writes.

use decklog_store::{Answer, Key, Kind, PatchKind, Request, Verb, journal::MAX_VALUE_BYTES};
use kube::api::{DeleteParams, Patch};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::json::{self, without_nulls};
use crate::{Access, AsObject, Context, Error, Locate, Object, Result, decode::from_json, object::Typing};

impl Context {
    /// Reads one object from the API server.
    pub async fn fetch<K: Object>(&self, name: impl Locate) -> Result<Option<K>> {
        let kind = self.kind::<K>(None, "fetches")?;
        absent_as_none(self.send(self.request(Verb::Get, kind, self.key_in(kind, &name))?).await)
    }

    /// Creates an object, in the run's namespace unless it names one.
    ///
    /// The engine expands `generateName` itself, so that it can look for the object if the answer is lost.
    pub async fn create<K: Object>(&self, object: &K) -> Result<K> {
        self.send(self.write_of(Verb::Create, object)?).await
    }

    /// Replaces an object, unless it has changed since the resourceVersion that it carries.
    ///
    /// It is refused for a kind of which a watch [keeps](crate::Watch::keep) only some fields.
    pub async fn replace<K: Object>(&self, object: &impl AsObject<K>) -> Result<K> {
        self.send(self.write_of(Verb::Replace, object.as_object())?).await
    }

    /// Replaces an object's status, unless the object has changed since the resourceVersion that it carries.
    pub async fn replace_status<K: Object>(&self, object: &impl AsObject<K>) -> Result<K> {
        self.send(of_status(self.write_of(Verb::Replace, object.as_object())?)).await
    }

    /// Creates or updates an object by server-side apply. The controller takes over the fields that it sets, and
    /// those that it set before and now leaves out are removed.
    pub async fn apply<K: Object>(&self, object: &K) -> Result<K> {
        self.send(self.write_of(Verb::Patch(PatchKind::Apply), object)?).await
    }

    /// Patches an object.
    pub async fn patch<K: Object>(&self, name: impl Locate, patch: Patch<impl Serialize>) -> Result<K> {
        self.send(self.patch_of::<K>(&name, patch)?).await
    }

    /// Patches an object's status.
    pub async fn patch_status<K: Object>(&self, name: impl Locate, patch: Patch<impl Serialize>) -> Result<K> {
        self.send(of_status(self.patch_of::<K>(&name, patch)?)).await
    }

    /// Deletes an object and, in the background, its dependents. A successor of the same name is never touched, and
    /// it is no error if the object is already gone.
    pub async fn delete<K: Object>(&self, object: &impl AsObject<K>) -> Result<()> {
        let object = object.as_object();
        let (kind, key) = self.target(object)?;
        let options = json!({"propagationPolicy": "Background", "preconditions": {"uid": object.meta().uid}});
        match self.delete_key(kind, key, &options).await {
            Err(error) if error.is_conflict() && object.meta().uid.is_some() => Ok(()),
            other => other,
        }
    }

    /// Deletes whatever object has a name, with the given options. It is no error if there is none.
    pub async fn delete_with<K: Object>(&self, name: impl Locate, options: &DeleteParams) -> Result<()> {
        let kind = self.writable::<K>(None)?;
        let context = if options.dry_run { self.dry_run() } else { self.clone() };
        context.delete_key(kind, self.key_in(kind, &name), &serde_json::to_value(options)?).await
    }

    pub(crate) async fn delete_key(&self, kind: &Kind, key: Key, options: &Value) -> Result<()> {
        let mut options = options.clone();
        // The server ignores a DELETE's parameters when it has a body.
        if self.is_dry_run() {
            options["dryRun"] = json!(["All"]);
        }
        let request = Request { body: without_nulls(options).to_string(), ..self.request(Verb::Delete, kind, key)? };
        absent_as_none(self.exchange(request).await).map(drop)
    }

    fn write_of<K: Object>(&self, verb: Verb, object: &K) -> Result<Request> {
        let generated = match (verb, object.meta().name.as_deref(), &object.meta().generate_name) {
            (Verb::Create, None | Some(""), Some(prefix)) => Some(self.generate_name(prefix)),
            _ => None,
        };
        let (kind, mut key) = self.target(object)?;
        if let Some(name) = &generated {
            key = Key::at(key.cluster(), key.namespace(), name);
        }
        if K::metadata_api() && verb != Verb::Patch(PatchKind::Apply) {
            return Err(format!("cannot {verb} {kind} {key} from its metadata alone; patch it instead").into());
        }
        match verb {
            Verb::Replace => self.check_replace(kind, &key)?,
            Verb::Patch(PatchKind::Apply) => self.check_apply(kind, &key, object.meta().uid.is_some())?,
            _ => {}
        }
        let mut body = json::to_string(object)?;
        // Most objects are sent as they are, and then need not be taken apart.
        if generated.is_some() || !starts_with_type(&body, kind) {
            let mut edited: Value = serde_json::from_str(&body)?;
            set_type(&mut edited, kind);
            edited["metadata"]["name"] = key.name().into();
            body = edited.to_string();
        }
        Ok(Request { body, ..self.request(verb, kind, key)? })
    }

    fn patch_of<K: Object>(&self, name: &impl Locate, patch: Patch<impl Serialize>) -> Result<Request> {
        let kind = self.writable::<K>(None)?;
        let (language, mut body) = match patch {
            Patch::Apply(body) => (PatchKind::Apply, serde_json::to_value(body)?),
            Patch::Merge(body) => (PatchKind::Merge, serde_json::to_value(body)?),
            Patch::Strategic(body) => (PatchKind::Strategic, serde_json::to_value(body)?),
            Patch::Json(operations) => (PatchKind::Json, serde_json::to_value(operations)?),
            _ => return Err("this kind of patch is not supported".into()),
        };
        let key = self.key_in(kind, name);
        if language == PatchKind::Apply {
            self.check_apply(kind, &key, body["metadata"]["uid"].is_string())?;
            set_type(&mut body, kind);
            // The server does not take the name of a new object from the URL.
            if let Some(Value::Object(metadata)) =
                body.as_object_mut().map(|body| body.entry("metadata").or_insert(json!({})))
            {
                metadata.entry("name").or_insert(key.name().into());
            }
        }
        Ok(Request { body: body.to_string(), ..self.request(Verb::Patch(language), kind, key)? })
    }

    /// The kind and key of an object that is to be written.
    pub(crate) fn target<K: Object>(&self, object: &K) -> Result<(&Kind, Key)> {
        // Only a dynamic object has to be asked what it is.
        let dynamic = if K::DynamicType::STATIC.is_none() { serde_json::to_value(object)? } else { Value::Null };
        let kind = self.writable::<K>(dynamic["apiVersion"].as_str().zip(dynamic["kind"].as_str()))?;
        let namespace = object.meta().namespace.as_deref().filter(|namespace| !namespace.is_empty());
        let place = (namespace.unwrap_or(self.key().namespace()), object.meta().name.as_deref().unwrap_or_default());
        Ok((kind, self.key_in(kind, &place)))
    }

    pub(crate) fn writable<K: Object>(&self, own_type: Option<(&str, &str)>) -> Result<&Kind> {
        let kind = self.kind::<K>(own_type, "writes")?;
        if self.declared.access[kind] > Access::Read { Ok(kind) } else { Err(self.undeclared(kind.name(), "writes")) }
    }

    pub(crate) fn request(&self, verb: Verb, kind: &Kind, key: Key) -> Result<Request> {
        if self.declared.access.get(kind).is_some_and(|access| *access < Access::needed_for(verb)) {
            return Err(self.undeclared(kind.name(), "writes"));
        }
        // Escaped or not, these would address something else.
        let is_segment = |text: &str| !matches!(text, "" | "." | "..") && !text.contains(['/', '%']);
        let (is_list, namespace) = (verb == Verb::List, key.namespace());
        if !(is_list || is_segment(key.name())) {
            return Err(format!("cannot {verb} a {kind} named {:?}", key.name()).into());
        }
        if kind.is_namespaced() && !(is_segment(namespace) || (is_list && namespace.is_empty())) {
            return Err(format!("cannot {verb} {kind} {} in the namespace {namespace:?}", key.name()).into());
        }
        let mut request = Request::new(verb, kind.clone(), key);
        if self.is_dry_run() && request.is_write() {
            request = request.with("dryRun", "All");
        }
        Ok(match verb {
            Verb::Get | Verb::List | Verb::Delete => request,
            Verb::Patch(PatchKind::Apply) => request.with("fieldManager", &self.declared.name).with("force", true),
            _ => request.with("fieldManager", &self.declared.name),
        })
    }

    pub(super) async fn send<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        let (kind, key) = (request.kind.clone(), request.key.clone());
        from_json(&kind, key, self.exchange(request).await?.as_bytes())
    }

    /// Gives the body of a successful response.
    pub(crate) async fn exchange(&self, request: Request) -> Result<String> {
        if request.body.len() > MAX_VALUE_BYTES {
            return Err(format!("cannot {request}: its body is past the limit of {} MiB", MAX_VALUE_BYTES >> 20).into());
        }
        self.check_owner_reference(&request)?;
        // Only what an error names is kept.
        let named = Request::new(request.verb, request.kind.clone(), request.key.clone());
        let named = Request { subresource: request.subresource.clone(), ..named };
        match self.backend.request(request).await {
            Answer::Response(response) if response.is_success() => Ok(response.body),
            Answer::Response(response) => Err(Error::refused(&named, &response)),
            Answer::Lost(reason) => Err(Error::unanswered(&named, reason)),
            _ => Err(format!("the journal's answer to {named} is not a response").into()),
        }
    }

    /// As the API server would: the prefix cut to fit 63 characters, then five that cannot spell a word.
    fn generate_name(&self, prefix: &str) -> String {
        const ALPHABET: &[u8; 27] = b"bcdfghjklmnpqrstvwxz2456789";
        let digits = std::iter::successors(Some(self.random()), |number| Some(number / 27));
        prefix
            .chars()
            .take(58)
            .chain(digits.take(5).map(|number| char::from(ALPHABET[(number % 27) as usize])))
            .collect()
    }
}

fn of_status(request: Request) -> Request {
    Request { subresource: Some("status".into()), ..request }
}

fn absent_as_none<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        // A kind that is not served answers 404 too, without naming any object.
        Err(error)
            if error.is_not_found()
                && error.status().and_then(|s| s.details.as_ref()).is_some_and(|d| !d.name.is_empty()) =>
        {
            Ok(None)
        }
        other => other.map(Some),
    }
}

/// Whether JSON begins by saying that it is of a kind, as that of `k8s-openapi` and of a derived resource does.
fn starts_with_type(json: &str, kind: &Kind) -> bool {
    let parts = [r#"{"apiVersion":""#, kind.api_version(), r#"","kind":""#, kind.name(), r#"","#];
    parts.into_iter().try_fold(json, |rest, part| rest.strip_prefix(part)).is_some()
}

pub(super) fn set_type(object: &mut Value, kind: &Kind) {
    if let Some(members) = object.as_object_mut() {
        members.extend([("apiVersion".into(), kind.api_version().into()), ("kind".into(), kind.name().into())]);
    }
}
