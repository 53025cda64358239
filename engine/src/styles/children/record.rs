//! Where an owner's children may be, as an annotation on the owner. It is written before they are, so that neither a
//! crash, a lost state directory nor a version that has forgotten their kind can hide one.

use std::collections::{BTreeMap, BTreeSet};

use decklog_store::{Key, Kind, Secrecy};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Context, Result, write::untyped::is_terminating};

/// The objects of one kind in one namespace of one cluster.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    pub(super) cluster: String,
    pub(super) kind: Kind,
    pub(super) namespace: String,
}

pub(super) type Places = BTreeSet<Place>;

/// The places of each set, by its name.
type Record = BTreeMap<String, Vec<Entry>>;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    cluster: String,
    api_version: String,
    kind: String,
    plural: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    sensitive: bool,
    /// None for a cluster-scoped kind.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    namespaces: Vec<String>,
}

/// The name of both the annotation and the finalizer.
pub(super) fn name_for(controller: &str) -> String {
    format!("children.decklog.dev/{controller}")
}

impl Place {
    pub(super) fn of(kind: &Kind, key: &Key) -> Self {
        Self { cluster: key.cluster().into(), kind: kind.clone(), namespace: key.namespace().into() }
    }
}

/// The recorded places of one set, or of all the controller's.
pub(super) fn read(cx: &Context, owner: &Value, set: Option<&str>) -> Places {
    let sets = decode(cx, owner).into_iter().filter(|(name, _)| set.is_none_or(|set| set == name));
    sets.flat_map(|(_, entries)| entries).flat_map(|entry| entry.places(cx)).collect()
}

/// Changes a set's places, and adds the finalizer if it is wanted. Gives the owner, unless it is going or gone.
pub(super) async fn write(
    cx: &Context,
    set: &str,
    finalizer: bool,
    change: impl Fn(Places) -> Places + Sync,
) -> Result<Option<Value>> {
    let name = name_for(cx.controller());
    let patch_for = |owner: &Value| {
        let (old, mut metadata) = (read(cx, owner, Some(set)), json!({}));
        let new = change(old.clone());
        if new != old {
            let mut record = decode(cx, owner);
            record.insert(set.into(), entries(&new));
            record.retain(|_, entries| !entries.is_empty());
            let text = serde_json::to_string(&record)?;
            metadata["annotations"] = json!({&name: (!record.is_empty()).then_some(text)});
        }
        let held = owner["metadata"]["finalizers"].as_array().map_or(&[][..], Vec::as_slice);
        if finalizer && !held.contains(&json!(name)) {
            metadata["finalizers"] = [held, &[json!(name)]].concat().into();
        }
        Ok((metadata != json!({}) && !is_terminating(owner)).then(|| json!({"metadata": metadata})))
    };
    Ok(cx.amend_own(None, patch_for).await?.filter(|owner| !is_terminating(owner)))
}

/// Anyone who may edit the owner may edit its record. One that is damaged is written afresh.
fn decode(cx: &Context, owner: &Value) -> Record {
    let text = owner["metadata"]["annotations"][name_for(cx.controller())].as_str();
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

fn entries(places: &Places) -> Vec<Entry> {
    let places = Vec::from_iter(places);
    let entry = |places: &[&Place]| Entry {
        cluster: places[0].cluster.clone(),
        api_version: places[0].kind.api_version().into(),
        kind: places[0].kind.name().into(),
        plural: places[0].kind.plural().into(),
        sensitive: *places[0].kind.secrecy() == Secrecy::Contents,
        namespaces: places.iter().map(|place| place.namespace.clone()).filter(|name| !name.is_empty()).collect(),
    };
    places.chunk_by(|a, b| (&a.cluster, &a.kind) == (&b.cluster, &b.kind)).map(entry).collect()
}

impl Entry {
    fn places(self, cx: &Context) -> Vec<Place> {
        // These become a request's path.
        let is_name = |text: &str| {
            text.starts_with(|c: char| c.is_ascii_alphanumeric())
                && text.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
        };
        let mut names = self.api_version.splitn(2, '/').chain([&*self.plural]);
        if !(names.all(is_name) && self.namespaces.iter().all(|name| is_name(name))) {
            return Vec::new();
        }
        let make = if self.namespaces.is_empty() { Kind::cluster_scoped } else { Kind::namespaced };
        let kind = make(&self.api_version, &self.kind, &self.plural);
        let kind = cx.marked(&if self.sensitive { kind.sensitive() } else { kind });
        let namespaces = if self.namespaces.is_empty() { vec![String::new()] } else { self.namespaces };
        let place = |namespace| Place { cluster: self.cluster.clone(), kind: kind.clone(), namespace };
        namespaces.into_iter().map(place).collect()
    }
}
