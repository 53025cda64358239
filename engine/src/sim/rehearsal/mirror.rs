//! Makes a recorded change again in an embedded cluster, whose objects have UIDs and versions of their own.

use std::collections::{BTreeMap, BTreeSet};

use decklog_store::{Form, Key, Kind, LOCAL, Object as Stored};
use kube::{
    Api,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};

use crate::{
    Result,
    history::{Change, Event},
    sim::Sim,
};

const SET_BY_THE_SERVER: [&str; 7] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
];

pub(super) struct Mirror<'a> {
    sim: &'a Sim,
    /// Each cluster's kinds and namespaces that are known to be there.
    prepared: BTreeSet<(String, String)>,
    /// The last state played of each object, since two caches of a kind both have each change.
    last_played: BTreeMap<(Kind, Key), (String, Event, Form)>,
    pub(super) played: u64,
    pub(super) refused: Option<(u64, String)>,
}

impl<'a> Mirror<'a> {
    pub(super) fn new(sim: &'a Sim) -> Self {
        Self { sim, prepared: BTreeSet::new(), last_played: BTreeMap::new(), played: 0, refused: None }
    }

    /// Owners go first, so that their children can refer to them.
    pub(super) async fn create_all(&mut self, mut changes: Vec<Change>) {
        while !changes.is_empty() {
            let waiting: BTreeSet<_> =
                changes.iter().map(|change| (change.kind.name().to_owned(), change.key.name().to_owned())).collect();
            let waits = |change: &Change| {
                change
                    .latest
                    .owners()
                    .iter()
                    .any(|owner| waiting.contains(&(owner.kind.to_string(), owner.name.to_string())))
            };
            let (later, now): (Vec<_>, Vec<_>) = changes.into_iter().partition(waits);
            // Objects that own each other.
            let (later, now) = if now.is_empty() { (now, later) } else { (later, now) };
            for change in &now {
                self.play(change).await;
            }
            changes = later;
        }
    }

    pub(super) async fn play(&mut self, change: &Change) {
        let (id, version) = ((change.kind.clone(), change.key.clone()), change.latest.version().0);
        let is_removal = |event: Event| event == Event::Removed;
        let is_repeat = |(last, event, form): &(String, Event, Form)| {
            !version.is_empty()
                && last == version
                && is_removal(*event) == is_removal(change.event)
                && form.includes(&change.form)
        };
        if self.last_played.get(&id).is_some_and(is_repeat) {
            return;
        }
        self.last_played.insert(id, (version.into(), change.event, change.form.clone()));
        self.played += 1;
        if let Err(error) = self.make(change).await {
            self.refused.get_or_insert_with(|| (0, format!("{} {}: {error}", change.kind, change.key))).0 += 1;
        }
    }

    async fn make(&mut self, change: &Change) -> Result<()> {
        let (sim, name) = (self.sim.cluster(change.key.cluster()), change.key.name());
        self.prepare(&sim, &change.kind, &change.key).await?;
        let api = api(&sim, &change.kind, change.key.namespace());
        let was_terminating = change.old.as_ref().is_some_and(|old| old.is_terminating());
        if change.event == Event::Removed {
            // Whoever held it has let go, or else it will stay and be reported.
            if was_terminating {
                api.patch(name, &PatchParams::default(), &Patch::Merge(json!({"metadata": {"finalizers": null}})))
                    .await
                    .ok();
            }
            return delete(&api, name, &DeleteParams::background().grace_period(0)).await;
        }

        let mut new = self.portable(&sim, &change.kind, &change.latest).await;
        let mut old = match &change.old {
            Some(old) => self.portable(&sim, &change.kind, old).await,
            None => match api.create(&PostParams::default(), &serde_json::from_value(new.clone())?).await {
                // The app has made it, or every cluster has it.
                Err(kube::Error::Api(status)) if status.is_already_exists() => json!({}),
                created => created.map(|_| json!({"metadata": new["metadata"], "spec": new["spec"]}))?,
            },
        };
        let statuses = [&mut old, &mut new]
            .map(|object| json!({"status": object.as_object_mut().and_then(|o| o.remove("status"))}));
        let manager = PatchParams { field_manager: Some("outside".into()), ..PatchParams::default() };
        if let Some(patch) = merge_patch(&old, &new) {
            api.patch(name, &manager, &Patch::Merge(patch)).await?;
        }
        if let Some(patch) = merge_patch(&statuses[0], &statuses[1])
            && api.patch_status(name, &manager, &Patch::Merge(&patch)).await.is_err()
        {
            // Its kind has no status subresource.
            api.patch(name, &manager, &Patch::Merge(patch)).await?;
        }
        if change.latest.is_terminating() && !was_terminating {
            delete(&api, name, &DeleteParams::background()).await?;
        }
        Ok(())
    }

    /// Makes sure of an object's cluster, kind and namespace.
    async fn prepare(&mut self, sim: &Sim, kind: &Kind, key: &Key) -> Result<()> {
        let mut is_new = |what: String| self.prepared.insert((key.cluster().into(), what));
        if is_new(format!("{}/{kind}", kind.api_version())) && served(sim, kind.api_version(), kind.name()).is_none() {
            sim.apply(&open_definition(kind)).await?;
        }
        if kind.is_namespaced() && is_new(key.namespace().into()) {
            sim.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": key.namespace()}})).await?;
        }
        if key.cluster() != LOCAL && is_new(String::new()) {
            sim.join().await?;
        }
        Ok(())
    }

    /// An object without what its server gave it, and owned by this cluster's namesakes of its owners.
    async fn portable(&self, sim: &Sim, kind: &Kind, object: &Stored) -> Value {
        let mut json = object.stored_value();
        (json["apiVersion"], json["kind"]) = (kind.api_version().into(), kind.name().into());
        let Some(metadata) = json["metadata"].as_object_mut() else { return json };
        SET_BY_THE_SERVER.iter().for_each(|field| drop(metadata.remove(*field)));
        let Some(Value::Array(recorded)) = metadata.remove("ownerReferences") else { return json };
        let mut owners = Vec::new();
        for mut owner in recorded {
            let field = |name: &str| owner[name].as_str().unwrap_or_default();
            let Some(kind) = served(sim, field("apiVersion"), field("kind")) else { continue };
            // A reference to an owner that is not here would have the object collected.
            if let Ok(found) = api(sim, &kind, object.key().namespace()).get(field("name")).await {
                owner["uid"] = found.metadata.uid.into();
                owners.push(owner);
            }
        }
        metadata.extend((!owners.is_empty()).then(|| ("ownerReferences".into(), owners.into())));
        json
    }
}

fn served(sim: &Sim, api_version: &str, kind: &str) -> Option<Kind> {
    sim.kind_of(&json!({"apiVersion": api_version, "kind": kind})).ok()
}

fn api(sim: &Sim, kind: &Kind, namespace: &str) -> Api<DynamicObject> {
    let resource = ApiResource::from_gvk_with_plural(
        &GroupVersionKind::gvk(kind.group(), kind.version(), kind.name()),
        kind.plural(),
    );
    if kind.is_namespaced() {
        Api::namespaced_with(sim.client(), namespace, &resource)
    } else {
        Api::all_with(sim.client(), &resource)
    }
}

async fn delete(api: &Api<DynamicObject>, name: &str, options: &DeleteParams) -> Result<()> {
    match api.delete(name, options).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        deleted => Ok(deleted.map(drop)?),
    }
}

/// Only what differs, so that whatever the app has changed meanwhile stays.
fn merge_patch(old: &Value, new: &Value) -> Option<Value> {
    match (old, new) {
        _ if old == new => None,
        (Value::Object(old), Value::Object(new)) => {
            let changed = new
                .iter()
                .flat_map(|(name, new)| Some((name.clone(), merge_patch(old.get(name).unwrap_or(&Value::Null), new)?)));
            let removed = old
                .iter()
                .filter(|(name, old)| !(new.contains_key(*name) || old.is_null()))
                .map(|(name, _)| (name.clone(), Value::Null));
            Some(changed.chain(removed).collect::<Value>()).filter(|patch| *patch != json!({}))
        }
        _ => Some(new.clone()),
    }
}

/// A definition that accepts any object, for a kind that the app does not define.
fn open_definition(kind: &Kind) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": format!("{}.{}", kind.plural(), kind.group()),
            "annotations": {"api-approved.kubernetes.io": "unapproved, simulated"},
        },
        "spec": {
            "group": kind.group(),
            "scope": if kind.is_namespaced() { "Namespaced" } else { "Cluster" },
            "names": {"kind": kind.name(), "plural": kind.plural()},
            "versions": [{"name": kind.version(), "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}],
        },
    })
}
