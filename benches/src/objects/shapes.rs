//! Small custom resources, large ConfigMaps, and Pods from a journal.

use std::path::Path;

use anyhow::{Result, ensure};
use decklog_store::{
    journal::{History, Moment},
    storage,
};
use fastrand::Rng;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Template, words};

const FILES: usize = 50;
const FILE_BYTES: usize = 10_000;

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "bench.decklog.dev", version = "v1", kind = "Widget", namespaced, status = "WidgetStatus")]
pub(crate) struct WidgetSpec {
    pub(crate) group: String,
    pub(crate) image: String,
    pub(crate) size: u64,
}

#[derive(Clone, Debug, Hash, Serialize, Deserialize, JsonSchema)]
pub(crate) struct WidgetStatus {
    pub(crate) phase: String,
    pub(crate) count: u64,
}

pub(super) fn widget(rng: &mut Rng) -> Template {
    let image = format!("{}:{}", words::word(rng), words::release(rng));
    let spec = json!({"group": words::word(rng), "image": image, "size": "~#generation~"});
    let fields = json!({"f:spec": {".": {}, "f:group": {}, "f:image": {}, "f:size": {}}});
    template(metadata(rng, fields), &json!({"spec": spec, "status": {"phase": "Ready", "count": "~#restarts~"}}))
}

/// 500 KB of settings, of which one changes.
pub(super) fn config_map(rng: &mut Rng) -> Template {
    let (mut data, mut fields) = (json!({"reloaded-at": "~restarted~"}), json!({}));
    for number in 0..FILES {
        let (name, mut text) = (format!("{}-{number}.conf", words::word(rng)), String::new());
        while text.len() < FILE_BYTES {
            let (name, value) = words::setting(rng);
            text += &format!("{name}={value}\n");
        }
        (fields[format!("f:{name}")], data[&name]) = (json!({}), text.into());
    }
    template(metadata(rng, json!({"f:data": fields})), &json!({"data": data}))
}

/// The Pods that a journal ends with, as they were stored. A change gives one another message in its status.
pub(super) fn recorded_pods(path: &Path) -> Result<Vec<Template>> {
    let mut history = History::open(storage::open(path)?)?;
    let caches = history.advance_to(Moment::END)?.caches().filter(|cache| cache.scope().kind.plural() == "pods");
    let template = |json: Vec<u8>| {
        // A tilde would start a hole.
        let mut pod: Value = serde_json::from_str(&String::from_utf8(json)?.replace('~', "-"))?;
        let (mut metadata, prefix) =
            (pod["metadata"].take(), |metadata: &Value| format!("{}-", metadata["name"].as_str().unwrap_or_default()));
        (metadata["name"], metadata["generateName"]) =
            (format!("{}~suffix~", prefix(&metadata)).into(), prefix(&metadata).into());
        for (field, hole) in [("uid", "~uid~"), ("resourceVersion", "~version~"), ("generation", "~#generation~")] {
            metadata[field] = hole.into();
        }
        pod["status"]["message"] = "restarted at ~restarted~".into();
        Ok(template(metadata, &json!({"spec": pod["spec"], "status": pod["status"]})))
    };
    let pods = caches.flat_map(|cache| cache.list(None));
    let templates: Vec<_> = pods.map(|pod| template(pod.stored_json())).collect::<Result<_>>()?;
    ensure!(!templates.is_empty(), "{} ends with no Pod; make one with `decklog record pods`", path.display());
    Ok(templates)
}

fn metadata(rng: &mut Rng, fields: Value) -> Value {
    let prefix = format!("{}-{}-", words::word(rng), words::word(rng));
    let manager = json!({"manager": "kubectl", "operation": "Update", "time": "~edited~", "fieldsType": "FieldsV1", "fieldsV1": fields});
    json!({
        "name": format!("{prefix}~suffix~"),
        "generateName": prefix,
        "namespace": format!("team-{}", words::word(rng)),
        "uid": "~uid~",
        "resourceVersion": "~version~",
        "generation": "~#generation~",
        "creationTimestamp": "~created~",
        "labels": {"app.kubernetes.io/part-of": words::word(rng)},
        "managedFields": [manager],
    })
}

fn template(metadata: Value, rest: &Value) -> Template {
    let rest = rest.to_string();
    Template::new(&metadata, &metadata.to_string(), &rest[1..rest.len() - 1])
}
