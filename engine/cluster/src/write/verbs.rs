//! POST, PUT and PATCH: from a request's body to the value and the managers that it asks for.

use std::sync::Arc;

use json_patch::{AddOperation, PatchOperation, ReplaceOperation};
use serde_json::Value;

use super::{Update, clear_deletion};
use crate::{
    api::Call,
    failure::{Causes, Failure, Result},
    fields::{Managers, Writer, strategic},
    json::{Json, Path},
    object::Object,
    schema::Decoding,
    state::State,
};

/// An HTTP status, and the object in its stored form.
type Written = (u16, Arc<Object>);

impl State {
    pub(crate) fn create(&mut self, call: &Call) -> Result<Written> {
        let (value, sent) = call.decode(call.object()?).map_err(|why| call.undecodable(why))?;
        let mut value = call.identify(value)?;
        clear_deletion(&mut value["metadata"]);
        self.create_from(call, value, sent)
    }

    fn create_from(&mut self, call: &Call, value: Value, sent: Option<Managers>) -> Result<Written> {
        let mut managers = sent.unwrap_or_default();
        managers.update(&self.writer(call), &call.kind.blank, &value);
        Ok((201, self.insert(&call.kind, value, managers, call.dry_run)?))
    }

    pub(crate) fn replace(&mut self, call: &Call) -> Result<Written> {
        let (value, sent) = call.decode(call.object()?).map_err(|why| call.undecodable(why))?;
        let mut value = call.identify(value)?;
        let stored = self.store.get(&call.id()).cloned();
        let (wanted, found) = (value.at("metadata.uid").text(), stored.as_ref().map_or("", |stored| stored.uid()));
        if !wanted.is_empty() && wanted != found && (stored.is_some() || call.kind.create_on_update) {
            let why = format!("Precondition failed: UID in precondition: {wanted}, UID in object meta: {found}");
            return Err(Failure::conflict(&call.kind, &call.name, why));
        }
        match stored {
            Some(stored) => self.overwrite(call, &stored, &call.kind.view(&stored), value, sent),
            None if call.kind.create_on_update && !call.status => {
                value["metadata"].unset("resourceVersion");
                self.create_from(call, value, sent)
            }
            None => Err(call.absent()),
        }
    }

    pub(crate) fn patch(&mut self, call: &Call) -> Result<Written> {
        let kind = &call.kind;
        let style = call.content_type.strip_prefix("application/").unwrap_or_default();
        let merges = style == "merge-patch+json" || style == "strategic-merge-patch+json" && kind.custom.is_none();
        let mut options = Causes::default();
        match style {
            "apply-patch+yaml" if call.query.get("fieldManager").is_empty() => options.required("fieldManager"),
            "apply-patch+yaml" => return self.apply(call),
            _ if !merges && style != "json-patch+json" => return Err(call.unknown_media_type()),
            _ if !call.query.get("force").is_empty() => options.forbidden("force", "is only for an apply patch"),
            _ => {}
        }
        options.verdict("meta.k8s.io", "PatchOptions", "")?;

        let stored = self.store.get(&call.id()).cloned().ok_or_else(|| call.not_found())?;
        let old = kind.view(&stored);
        let undecodable = |error| Failure::bad_request(format!("error decoding patch: {error}"));
        let patch: Value = serde_json::from_slice(&call.body).map_err(undecodable)?;
        let touches_managers = !patch.at("metadata.managedFields").is_null()
            || patch.list().iter().any(|step| step["path"].text().starts_with("/metadata/managedFields"));
        let mut value = if touches_managers { old.to_value() } else { old.value.clone() };
        match style {
            "json-patch+json" if patch.is_array() => json_patch(&mut value, patch)
                .map_err(|why| Failure::new(422, "Invalid", why).with_details(serde_json::json!({})))?,
            _ if !merges || !patch.is_object() => return Err(Failure::bad_request("the patch has the wrong shape")),
            "merge-patch+json" => json_patch::merge(&mut value, &patch),
            _ => strategic::merge(&mut value, &patch, &kind.schema)?,
        }
        let (value, sent) = call.decode(value).map_err(|why| {
            let mut causes = Causes::default();
            causes.invalid("patch", "", why);
            causes.verdict("", "", "").expect_err("there is a cause")
        })?;
        self.overwrite(call, &stored, &old, call.identify(value)?, sent)
    }

    fn overwrite(
        &mut self,
        call: &Call,
        stored: &Arc<Object>,
        old: &Object,
        value: Value,
        sent: Option<Managers>,
    ) -> Result<Written> {
        let mut managers = sent.filter(|_| !call.status).unwrap_or_else(|| old.managers.clone());
        // An object whose managers were cleared is not tracked again until someone applies to it.
        if !managers.is_empty() {
            managers.update(&self.writer(call), &old.value, &value);
        }
        let update = Update { stored, value, managers, status: call.status, dry_run: call.dry_run };
        Ok((200, self.update(&call.kind, &old.value, update)?))
    }

    fn apply(&mut self, call: &Call) -> Result<Written> {
        let (kind, config) = (&call.kind, call.yaml()?);
        if config["apiVersion"] != kind.api_version || config["kind"] != kind.kind {
            let (api_version, name) = (&config["apiVersion"], &config["kind"]);
            return Err(Failure::bad_request(format!("invalid object type: {api_version}, Kind={name}")));
        }
        if !config.at("metadata.managedFields").is_blank() {
            return Err(Failure::bad_request("metadata.managedFields must be nil"));
        }
        let stored = self.store.get(&call.id()).cloned();
        let old = stored.as_ref().map(|stored| kind.view(stored));
        let mut managers = old.as_ref().map(|old| old.managers.clone()).unwrap_or_default();
        let live = old.as_ref().map_or(&kind.blank, |old| &old.value);
        let merged = managers.apply(&self.writer(call), live, config, call.query.flag("force"))?;
        // Most applies change nothing, and what is stored of a built-in kind is complete and valid already.
        if let Some(stored) = stored.as_ref().filter(|stored| kind.custom.is_none() && !stored.is_deleting())
            && self.is_stored(stored, &merged, &managers)
        {
            return Ok((200, stored.clone()));
        }
        let blanks: Vec<_> = kind.blanks(&merged).map(|field| (field, merged["metadata"][field].clone())).collect();
        let (value, _) = call.decode(merged).map_err(Failure::unclassified)?;
        let mut value = call.identify(value)?;
        blanks.into_iter().for_each(|(field, blank)| value["metadata"][field] = blank);

        if let Some(stored) = &stored {
            let update = Update { stored, value, managers, status: call.status, dry_run: call.dry_run };
            return Ok((200, self.update(kind, live, update)?));
        }
        if let Some(uid) = value.at("metadata.uid").as_str() {
            let why =
                format!("uid mismatch: the provided object specified uid {uid}, and no existing object was found");
            return Err(Failure::conflict(kind, &call.name, why));
        }
        if call.status {
            return Err(call.absent());
        }
        value["metadata"].unset("resourceVersion");
        Ok((201, self.insert(kind, value, managers, call.dry_run)?))
    }

    fn writer<'a>(&self, call: &'a Call) -> Writer<'a> {
        let name = Some(call.query.get("fieldManager")).filter(|name| !name.is_empty()).unwrap_or(call.agent);
        Writer::new(&call.kind, name, call.status, self.now())
    }
}

/// Unlike RFC 6902, the real server takes an absent field of an object for null: it can be tested and replaced.
fn json_patch(value: &mut Value, patch: Value) -> Result<(), Box<dyn std::error::Error>> {
    for step in serde_json::from_value::<Vec<PatchOperation>>(patch)? {
        let path = step.path().as_str();
        let parent = path.rsplit_once('/').and_then(|(parent, _)| value.pointer(parent));
        let is_absent = parent.is_some_and(Value::is_object) && value.pointer(path).is_none();
        let step = match step {
            PatchOperation::Test(test) if is_absent && test.value.is_null() => continue,
            PatchOperation::Replace(ReplaceOperation { path, value }) if is_absent => {
                PatchOperation::Add(AddOperation { path, value })
            }
            step => step,
        };
        json_patch::patch_unsafe(value, &[step])?;
    }
    Ok(())
}

impl Call<'_> {
    /// Prunes and defaults an object, and splits off any `managedFields` that came with it.
    fn decode(&self, mut value: Value) -> Result<(Value, Option<Managers>), String> {
        if !value.is_object() {
            return Err("it is not an object".into());
        }
        for (field, expected) in [("apiVersion", &self.kind.api_version), ("kind", &self.kind.kind)] {
            if self.kind.custom.is_none() && value.at(field).is_blank() {
                value[field] = expected.as_str().into();
            }
            if value.at(field) != expected {
                return Err(format!("its {field} is {}, not {expected:?}", value.at(field)));
            }
        }
        value.or("metadata", serde_json::Map::new());
        let managers = value["metadata"].unset("managedFields").and_then(|entries| Managers::from_json(&entries));
        let mut decoding =
            Decoding { keeps_nulls: self.content_type == "application/apply-patch+yaml", ..Decoding::default() };
        self.kind.schema.decode(&mut value, Path::Root, &mut decoding)?;
        let unknown: Vec<_> = decoding.unknown.iter().map(|path| format!("unknown field {path:?}")).collect();
        match self.query.get("fieldValidation") {
            "Strict" if !unknown.is_empty() => return Err(format!("strict decoding error: {}", unknown.join(", "))),
            "Ignore" => {}
            _ => self.warnings.borrow_mut().extend(unknown),
        }
        self.kind.schema.fill(&mut value);
        Ok((value, managers))
    }

    /// Why a write that cannot create its object fails.
    fn absent(&self) -> Failure {
        if self.kind.create_on_update {
            return Failure::unsupported(format!("creating a {} through its status", self.kind.kind));
        }
        self.not_found()
    }

    fn undecodable(&self, why: String) -> Failure {
        let (name, version) = (&self.kind.kind, &self.kind.version);
        Failure::bad_request(format!("{name} in version {version:?} cannot be handled as a {name}: {why}"))
    }

    /// Checks that a decoded object is the one that the URL names, and fills in what the URL implies.
    fn identify(&self, mut value: Value) -> Result<Value> {
        let kind = &self.kind;
        let meta = &mut value["metadata"];
        let name = meta.at("name").text();
        if !self.name.is_empty() && name != self.name {
            let message = format!("the name of the object ({name}) does not match the name on the URL ({})", self.name);
            return Err(Failure::bad_request(message));
        }
        if !kind.cluster_scoped && meta.at("namespace").as_str().is_some_and(|given| given != self.namespace) {
            let message = "the namespace of the provided object does not match the namespace sent on the request";
            return Err(Failure::bad_request(message));
        }
        meta.set("namespace", (!kind.cluster_scoped).then_some(self.namespace.as_str()));
        Ok(value)
    }
}
