//! Turns events, lists and manifests into the journal that `record` would have made of them.

use std::{collections::BTreeMap, io, sync::Arc};

use anyhow::{Context, bail};
use decklog_store::{
    Binding, CacheId, Entry, Kind, LOCAL, Object, Record, Scope, Start, State, Via,
    journal::Segment,
    object::{Packing, Parsed},
    storage::Directory,
};
use jiff::Timestamp;
use kube::api::{ApiResource, GroupVersionKind};
use serde_json::Value;

use crate::replay::RECORDER;

const BATCH_ENTRIES: usize = 1024;

/// A manifest need not name its namespace, so its lack of one does not tell.
const CLUSTER_SCOPED: &str = "APIService CSIDriver CSINode CertificateSigningRequest ClusterRole ClusterRoleBinding \
    CustomResourceDefinition FlowSchema IngressClass MutatingWebhookConfiguration Namespace Node PersistentVolume \
    PriorityClass PriorityLevelConfiguration RuntimeClass StorageClass ValidatingAdmissionPolicy \
    ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration VolumeAttachment";

pub(super) struct Recording {
    directory: Directory,
    segment: Option<Segment>,
    state: State,
    unwritten: Vec<Entry>,
    /// The files have no times, so a change gets the latest that any object so far has mentioned.
    time: Timestamp,
    /// By apiVersion and kind.
    caches: BTreeMap<(String, String), (CacheId, Scope)>,
    /// By group and kind, the plural and whether it is namespaced, from the definitions in the file.
    defined: BTreeMap<(String, String), (String, bool)>,
    changes: u64,
    errors: u64,
}

impl Recording {
    pub(super) fn new(directory: Directory) -> Self {
        let (segment, state, unwritten, time, caches, defined) = Default::default();
        Self { directory, segment, state, unwritten, time, caches, defined, changes: 0, errors: 0 }
    }

    pub(super) fn add(&mut self, mut document: Value) -> anyhow::Result<()> {
        if let Value::Array(documents) = document {
            return documents.into_iter().try_for_each(|document| self.add(document));
        }
        if document.get("object").is_some() && document.get("kind").is_none() {
            let object = document["object"].take();
            return match document["type"].as_str() {
                Some("ADDED" | "MODIFIED") => self.add_objects(object, false),
                Some("DELETED") => self.add_objects(object, true),
                Some("BOOKMARK") => Ok(()),
                Some("ERROR") => {
                    self.errors += 1;
                    Ok(())
                }
                _ => bail!("an event's type must be ADDED, MODIFIED, DELETED, BOOKMARK or ERROR"),
            };
        }
        self.add_objects(document, false)
    }

    pub(super) fn notes(&self) -> Option<String> {
        (self.errors > 0)
            .then(|| format!("{} ERROR events were left out; changes may be missing after them", self.errors))
    }

    /// Gives the number of changes and the names of their kinds.
    pub(super) fn finish(mut self) -> io::Result<(u64, Vec<String>)> {
        self.append(Record::Stopped)?;
        self.flush()?;
        self.segment.iter().try_for_each(Segment::sync)?;
        Ok((self.changes, self.caches.into_keys().map(|(_, name)| name).collect()))
    }

    fn add_objects(&mut self, mut object: Value, is_removed: bool) -> anyhow::Result<()> {
        let listed = object["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).map(str::to_owned);
        let Some((listed, items)) = listed.zip(object.get_mut("items").map(Value::take)) else {
            return self.add_object(object, is_removed);
        };
        for (index, mut item) in serde_json::from_value::<Option<Vec<Value>>>(items)
            .ok()
            .context("a list's items must be an array")?
            .into_iter()
            .flatten()
            .enumerate()
        {
            // The items of a built-in kind's list do not say what they are.
            if item.is_object() && item.get("kind").is_none() && !listed.is_empty() {
                (item["kind"], item["apiVersion"]) = (listed.clone().into(), object["apiVersion"].clone());
            }
            self.add_objects(item, is_removed).with_context(|| format!("item {} of the list", index + 1))?;
        }
        Ok(())
    }

    fn add_object(&mut self, mut json: Value, is_removed: bool) -> anyhow::Result<()> {
        let text = |value: &Value, field: &str| {
            value
                .as_str()
                .filter(|text| !text.is_empty())
                .map(str::to_owned)
                .with_context(|| format!("this is no Kubernetes object: it has no {field}"))
        };
        let id = (text(&json["apiVersion"], "apiVersion")?, text(&json["kind"], "kind")?);
        text(&json["metadata"]["name"], "metadata.name")?;
        let metadata = &json["metadata"];
        let managed = metadata["managedFields"].as_array().into_iter().flatten().map(|entry| &entry["time"]);
        self.time = managed
            .chain([&metadata["creationTimestamp"]])
            .flat_map(|time| time.as_str()?.parse().ok())
            .fold(self.time, Timestamp::max);
        if id.1 == "CustomResourceDefinition" {
            let (spec, names) = (&json["spec"], &json["spec"]["names"]);
            let defined = (text(&spec["group"], "spec.group")?, text(&names["kind"], "spec.names.kind")?);
            self.defined.insert(defined, (text(&names["plural"], "spec.names.plural")?, spec["scope"] != "Cluster"));
        }

        let (cache, scope) = self.cache(id, &json)?;
        let metadata = json["metadata"].as_object_mut().context("its metadata must be an object")?;
        let namespace = metadata.remove("namespace").filter(|namespace| !namespace.is_null() && namespace != "");
        metadata
            .extend(scope.kind.is_namespaced().then(|| ("namespace".into(), namespace.unwrap_or("default".into()))));

        let json = json.to_string();
        let parsed = Parsed::new(json.as_bytes())?;
        let previous = self.state.watched(cache, &parsed.key(LOCAL)).cloned();
        let object = Arc::new(
            Object::like(previous.as_deref(), &parsed, parsed.key(LOCAL), &scope, Packing::Compressed(None))?.0,
        );
        if let Some(replaced) = previous.filter(|previous| previous.uid() != object.uid()) {
            self.append(Record::Removed { cache, object: replaced, via: Via::Watch })?;
        }
        self.changes += 1;
        Ok(self.append(if is_removed {
            Record::Removed { cache, object, via: Via::Watch }
        } else {
            Record::Changed { cache, object, via: Via::Watch }
        })?)
    }

    fn cache(&mut self, id: (String, String), object: &Value) -> io::Result<(CacheId, Scope)> {
        if let Some(known) = self.caches.get(&id) {
            return Ok(known.clone());
        }
        let (api_version, name) = &id;
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let (plural, is_namespaced) = self.defined.get(&(group.into(), name.clone())).cloned().unwrap_or_else(|| {
            let has = |field: &str| object["metadata"][field].is_string();
            let is_built_in = !group.contains('.') || group.ends_with(".k8s.io");
            let is_cluster_scoped = (is_built_in && CLUSTER_SCOPED.split(' ').any(|kind| kind == name))
                || (has("uid") && !has("namespace"));
            (ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, name)).plural, !is_cluster_scoped)
        });
        let scope =
            Scope::all(if is_namespaced { Kind::namespaced } else { Kind::cluster_scoped }(api_version, name, &plural));
        if self.state.start().is_none() {
            self.append(Record::Started(Arc::new(Start {
                app: RECORDER.into(),
                version: Start::IMPORT.into(),
                config: "null".into(),
                ..Start::default()
            })))?;
        }
        self.append(Record::Opened { cluster: LOCAL.into(), scope: Arc::new(scope.clone()) })?;
        let cache = self.state.position();
        self.append(Record::Synced { cache, began: cache, version: String::new(), binding: Binding::default() })?;
        Ok(self.caches.entry(id).or_insert((cache, scope)).clone())
    }

    fn append(&mut self, record: Record) -> io::Result<()> {
        self.unwritten.push(self.state.append(Entry::new(self.state.position() + 1, self.time, record)));
        if self.unwritten.len() >= BATCH_ENTRIES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        let entries = std::mem::take(&mut self.unwritten);
        if let (None, Some(first)) = (&self.segment, entries.first()) {
            self.segment = Some(Segment::create(&self.directory, first.position, first.time)?);
        }
        self.segment.iter().try_for_each(|segment| segment.append(&entries, drop))
    }
}
