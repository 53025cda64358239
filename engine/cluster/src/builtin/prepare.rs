//! What the server itself writes into an object on its way to storage. No manager owns these fields.

use serde_json::{Value, json};

use super::{pod, rules};
use crate::{
    custom,
    failure::{Causes, Result},
    json::{Json, NULL, Path},
    kind::Kind,
    state::{DEFINITIONS, State},
};

pub(crate) const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";

impl State {
    /// Prepares a built-in object, and checks the rules of its kind. `old` is absent on creation.
    pub(crate) fn prepare_builtin(
        &mut self,
        kind: &Kind,
        new: &mut Value,
        old: Option<&Value>,
        causes: &mut Causes,
    ) -> Result<()> {
        // Storage does not tell an empty list from none.
        let fields = new.as_object_mut().into_iter().flatten();
        fields.filter(|(_, field)| field.is_array() && field.is_blank()).for_each(|(_, field)| *field = Value::Null);
        match (kind.resource.as_str(), old) {
            ("pods", _) => pod::prepare(new, old)?,
            ("services", _) => self.prepare_service(new, old.map_or(&NULL, |old| &old["spec"]), causes),
            ("namespaces", None) => {
                add(&mut new["spec"], "finalizers", json!("kubernetes"));
                // A generated name is only known now.
                kind.schema.fill(new);
            }
            ("namespaces", Some(old)) => new["spec"] = old["spec"].clone(),
            ("nodes", None) => {
                add(&mut new["spec"], "taints", json!({"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}));
            }
            ("persistentvolumeclaims", None) => {
                add(&mut new["metadata"], "finalizers", json!("kubernetes.io/pvc-protection"));
            }
            ("daemonsets.apps", _) => count_templates(new, old),
            ("jobs.batch", None) if new["spec"]["manualSelector"] != true => label_job(new),
            (DEFINITIONS, _) => custom::prepare_definition(self, new, causes)?,
            _ => {}
        }
        rules::check(kind, new, old, causes);
        Ok(())
    }
}

/// Appends to a list that lacks the item.
fn add(object: &mut Value, list: &str, item: Value) {
    if !object[list].list().contains(&item) {
        object[list] = object[list].list().iter().cloned().chain([item]).collect();
    }
}

fn count_templates(new: &mut Value, old: Option<&Value>) {
    let count = old.map_or(1, |old| {
        let before = old["metadata"]["annotations"][TEMPLATE_GENERATION].text().parse().unwrap_or(0);
        before + i64::from(old["spec"]["template"] != new["spec"]["template"])
    });
    new["metadata"]["annotations"][TEMPLATE_GENERATION] = count.to_string().into();
}

/// A Job finds its pods by its own UID.
fn label_job(job: &mut Value) {
    let (name, uid) = (job.at("metadata.name").clone(), job["metadata"]["uid"].clone());
    let inherits = job["metadata"].get("labels") == Some(job.at("spec.template.metadata.labels"));
    let labels = &mut job["spec"]["template"]["metadata"]["labels"];
    for prefix in ["", "batch.kubernetes.io/"] {
        labels.or(&format!("{prefix}job-name"), name.clone());
        labels.or(&format!("{prefix}controller-uid"), uid.clone());
    }
    if inherits {
        job["metadata"]["labels"] = labels.clone();
    }
    job["spec"]["selector"]["matchLabels"].or("batch.kubernetes.io/controller-uid", uid);
}

/// Turns a core Event into one of `events.k8s.io`, or the reverse. They differ in the names of their fields.
pub(crate) fn convert_event(event: &mut Value) {
    const NAMES: [(&str, &str); 7] = [
        ("count", "deprecatedCount"),
        ("firstTimestamp", "deprecatedFirstTimestamp"),
        ("involvedObject", "regarding"),
        ("lastTimestamp", "deprecatedLastTimestamp"),
        ("message", "note"),
        ("reportingComponent", "reportingController"),
        ("source", "deprecatedSource"),
    ];
    let to_core = event["apiVersion"] != "v1";
    for (from, to) in NAMES.map(|(core, newer)| if to_core { (newer, core) } else { (core, newer) }) {
        if let Some(value) = event.unset(from) {
            event[to] = value;
        }
    }
    event["apiVersion"] = if to_core { "v1" } else { "events.k8s.io/v1" }.into();
    let schema = &super::TYPES[if to_core { "core.Event" } else { "events.Event" }];
    schema.decode(event, Path::Root, &mut Default::default()).expect("the fields have the same types");
}
