//! Writes. Every one ends in [`State::insert`] or [`State::update`], or deletes.

mod collector;
mod delete;
mod namespace;
mod verbs;

use std::sync::Arc;

use serde_json::Value;

pub(crate) use collector::Collector;
pub(crate) use delete::{Deleted, Deletion};

use crate::{
    builtin,
    failure::{Causes, Failure, Result},
    fields::Managers,
    json::{Json, NULL, Path},
    kind::Kind,
    object::Object,
    state::{DEFINITIONS, NAMESPACES, State},
    store::Id,
};

/// The letters of a generated name. With no vowels, they spell no words.
const SUFFIX_LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

/// A decoded value that is to replace a stored object.
pub(crate) struct Update<'a> {
    pub(crate) stored: &'a Arc<Object>,
    pub(crate) value: Value,
    pub(crate) managers: Managers,
    pub(crate) status: bool,
    pub(crate) dry_run: bool,
}

impl State {
    /// Creates an object from a decoded value.
    pub(crate) fn insert(
        &mut self,
        kind: &Kind,
        mut value: Value,
        managers: Managers,
        dry_run: bool,
    ) -> Result<Arc<Object>> {
        let meta = &mut value["metadata"];
        self.admit(kind, meta)?;
        meta["uid"] = self.new_uid().into();
        meta["creationTimestamp"] = self.now().to_string().into();
        meta.unset("selfLink");
        clear_deletion(meta);
        meta.set("generation", if kind.generation { 1.into() } else { meta.at("generation").clone() });
        let id = self.name(kind, meta);
        // A Node is the one kind that is created with its status.
        if kind.status && kind.resource != "nodes" {
            value.set("status", kind.blank["status"].clone());
        }
        self.prepare(kind, &mut value, None, false)?;
        let prepared = value.clone();
        kind.schema.fill(&mut value);
        let has_unstored_defaults = value != prepared;

        let meta = &value["metadata"];
        if !dry_run && meta["resourceVersion"].text().parse().is_ok_and(|version: u64| version > 0) {
            return Err(Failure::unclassified("resourceVersion should not be set on objects to be created"));
        }
        if let Some(holder) = self.store.get(&id) {
            let state = if holder.is_deleting() { "object is being deleted: " } else { "" };
            let message = format!("{state}{} {:?} already exists", kind.resource, holder.name());
            return Err(Failure::new(409, "AlreadyExists", message).about(kind, holder.name()));
        }
        let value = kind.to_storage(value);
        if dry_run {
            return Ok(Object::new(value, managers, kind.edition()));
        }
        let object = self.commit(&kind.storage, value, managers, kind.edition());
        self.unstored_defaults.extend(has_unstored_defaults.then(|| object.uid().to_owned()));
        Ok(object)
    }

    /// Nothing is created in a namespace, or under a definition, that is absent or on its way out.
    fn admit(&self, kind: &Kind, meta: &Value) -> Result<()> {
        let name = meta["name"].as_str().unwrap_or(meta["generateName"].text());
        let definition = kind.custom.as_ref().and_then(|_| self.store.get(&Id::new(DEFINITIONS, "", &kind.resource)));
        if definition.is_some_and(|definition| definition.is_deleting()) {
            return Err(Failure::forbidden(
                kind,
                name,
                "create not allowed while custom resource definition is terminating",
            ));
        }
        let namespace = meta["namespace"].text();
        match self.store.get(&Id::new(NAMESPACES, "", namespace)) {
            _ if kind.cluster_scoped => Ok(()),
            None => Err(Failure::not_found(&self.storage_kind(NAMESPACES), namespace)),
            Some(found) if found.is_deleting() => {
                let why =
                    format!("unable to create new content in namespace {namespace} because it is being terminated");
                let message = format!("namespace {namespace} is being terminated");
                let cause =
                    [("reason", "NamespaceTerminating"), ("message", &message), ("field", "metadata.namespace")];
                Err(Failure::forbidden(kind, name, why).with_causes(vec![Value::from_iter(cause)].into()))
            }
            Some(_) => Ok(()),
        }
    }

    /// Expands `generateName` to a name that is free, and says where the object belongs.
    fn name(&mut self, kind: &Kind, meta: &mut Value) -> Id {
        let prefix = meta.at("generateName").as_str().filter(|_| meta.at("name").is_null());
        let prefix: Option<String> = prefix.map(|prefix| prefix.chars().take(58).collect());
        loop {
            if let Some(prefix) = &prefix {
                let suffix = (0..5).map(|_| char::from(SUFFIX_LETTERS[self.random.u32(..27) as usize]));
                meta["name"] = prefix.chars().chain(suffix).collect::<String>().into();
            }
            let id = Id::new(&kind.storage, meta.at("namespace").text(), meta.at("name").text());
            if prefix.is_none() || self.store.get(&id).is_none() {
                return id;
            }
        }
    }

    /// Replaces an object, or just its status. `old` is the stored object as `kind` serves it.
    pub(crate) fn update(&mut self, kind: &Kind, old: &Value, update: Update) -> Result<Arc<Object>> {
        let Update { mut value, status, .. } = update;
        let (old_meta, name) = (&old["metadata"], update.stored.name());
        match value.at("metadata.resourceVersion").text() {
            "" | "0" if kind.needs_version => {
                let mut causes = Causes::default();
                causes.invalid("metadata.resourceVersion", 0, "must be specified for an update");
                causes.verdict(kind.home_group(), &kind.plural, name)?;
            }
            version if version.is_empty() || version == "0" || old_meta["resourceVersion"] == version => {}
            _ => {
                let why = "the object has been modified; please apply your changes to the latest version and try again";
                return Err(Failure::conflict(kind, name, why));
            }
        }

        if status {
            value = with_status(kind, old, value);
        } else if kind.status {
            value.set("status", old["status"].clone());
        }
        let meta = &mut value["metadata"];
        for field in ["resourceVersion", "generation", "creationTimestamp", "selfLink"] {
            meta.set(field, old_meta[field].clone());
        }
        meta.or("uid", old_meta["uid"].clone());
        meta.or("deletionGracePeriodSeconds", old_meta["deletionGracePeriodSeconds"].clone());
        if let Some(since) = old_meta.get("deletionTimestamp") {
            meta["deletionTimestamp"] = since.clone();
        }
        self.prepare(kind, &mut value, Some(old), status)?;
        if kind.generation && !status && is_new_generation(kind, old, &value) {
            value["metadata"]["generation"] = old_meta["generation"].int().saturating_add(1).into();
        }

        let value = kind.to_storage(value);
        if update.dry_run {
            return Ok(Object::new(value, update.managers, kind.edition()));
        }
        Ok(self.save(kind, update.stored, value, update.managers))
    }

    /// Stores a new version, unless nothing changed, or the write let go of an object that was waiting to be deleted.
    fn save(&mut self, kind: &Kind, stored: &Arc<Object>, value: Value, managers: Managers) -> Arc<Object> {
        if stored.is_deleting() && !delete::is_held(kind, &value) {
            self.change(&Id::new(&kind.storage, stored.namespace(), stored.name()), None);
            Object::new(value, managers, kind.edition())
        } else if self.is_stored(stored, &value, &managers) {
            stored.clone()
        } else {
            self.commit(&kind.storage, value, managers, kind.edition())
        }
    }

    fn is_stored(&self, stored: &Object, value: &Value, managers: &Managers) -> bool {
        *value == stored.value && managers.same_as(&stored.managers) && !self.unstored_defaults.contains(stored.uid())
    }

    /// Lets the kind have its say on a value, and refuses one that is invalid.
    fn prepare(&mut self, kind: &Kind, value: &mut Value, old: Option<&Value>, status: bool) -> Result<()> {
        let mut causes = Causes::default();
        builtin::check_metadata(kind, &value["metadata"], old.map(|old| &old["metadata"]), &mut causes);
        if kind.custom.is_none() && !status {
            self.prepare_builtin(kind, value, old, &mut causes)?;
        }
        kind.schema.validate(value, old.unwrap_or(&NULL), Path::Root, &mut causes);
        if let Some(custom) = &kind.custom {
            custom.check_rules(value, old, &mut causes)?;
        }
        causes.verdict(kind.home_group(), &kind.kind, value.at("metadata.name").text())
    }
}

fn clear_deletion(meta: &mut Value) {
    meta.unset("deletionTimestamp");
    meta.unset("deletionGracePeriodSeconds");
}

/// What a write to the status subresource keeps: the status and, in a built-in kind, most of the metadata.
fn with_status(kind: &Kind, old: &Value, mut sent: Value) -> Value {
    let mut value = old.clone();
    match sent.unset("status") {
        Some(status) => value["status"] = status,
        None => drop(value.unset("status")),
    }
    if kind.custom.is_none() {
        value["metadata"] = sent["metadata"].take();
    }
    match kind.resource.as_str() {
        "deployments.apps" => value["metadata"].set("labels", old.at("metadata.labels").clone()),
        "pods" => {
            value["metadata"].set("ownerReferences", old.at("metadata.ownerReferences").clone());
            value["status"].or("qosClass", old.at("status.qosClass").clone());
        }
        _ => {}
    }
    value
}

fn is_new_generation(kind: &Kind, old: &Value, new: &Value) -> bool {
    let also = match kind.resource.as_str() {
        "deployments.apps" => "metadata.annotations",
        "endpointslices.discovery.k8s.io" => "metadata.labels",
        _ => "metadata.name",
    };
    let counts = |(field, _): &(&String, &Value)| *field != "metadata" && !(kind.status && *field == "status");
    old.at(also) != new.at(also) || !old.entries().filter(counts).eq(new.entries().filter(counts))
}
