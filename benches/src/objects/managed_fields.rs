//! The `managedFields` that the API server records for a Pod that one manager created and the kubelet runs.

use serde_json::{Map, Value, json};

/// Owned as a whole, so nothing is recorded of their contents.
const ATOMIC: &[&str] = &["containerStatuses", "fieldRef", "nodeSelector", "secretKeyRef"];
/// Fields that even an empty Pod has, so nobody owns the field itself.
const ALWAYS_THERE: &[&str] = &["metadata", "spec", "status", "containers"];
/// Set by the server, which is no manager.
const UNOWNED: &[&str] = &["qosClass"];

pub(super) fn of(metadata: &Value, spec: &Value, status: &Value) -> Value {
    let owned = ["generateName", "labels", "annotations", "ownerReferences"].map(|key| (key, metadata[key].clone()));
    let entry = |manager: &str, time: &str, fields: Value| {
        json!({
            "manager": manager, "operation": "Update", "apiVersion": "v1", "time": time,
            "fieldsType": "FieldsV1", "fieldsV1": fields,
        })
    };
    let created = json!({ "f:metadata": fields("metadata", &Value::from_iter(owned)), "f:spec": fields("spec", spec) });
    let mut running = entry("kubelet", "~restarted~", json!({ "f:status": fields("status", status) }));
    running["subresource"] = "status".into();
    json!([entry("kube-controller-manager", "~edited~", created), running])
}

fn fields(field: &str, value: &Value) -> Value {
    let mut set: Map<_, _> = match value {
        _ if ATOMIC.contains(&field) => Map::new(),
        Value::Object(object) => {
            let owned = object.iter().filter(|(key, _)| !UNOWNED.contains(&key.as_str()));
            owned.map(|(key, value)| (format!("f:{key}"), fields(key, value))).collect()
        }
        Value::Array(items) if !list_keys(field).is_empty() => {
            items.iter().map(|item| list_item(field, item)).collect()
        }
        _ => Map::new(),
    };
    if !set.is_empty() && !ALWAYS_THERE.contains(&field) {
        set.insert(".".to_owned(), json!({}));
    }
    set.into()
}

fn list_item(list: &str, item: &Value) -> (String, Value) {
    let key: Value = list_keys(list).iter().map(|key| (*key, item[key].clone())).collect();
    (format!("k:{key}"), if list == "ownerReferences" { json!({}) } else { fields("", item) })
}

/// What identifies an item of a list. A list with none is atomic.
fn list_keys(list: &str) -> &'static [&'static str] {
    match list {
        "containers" | "env" | "volumes" => &["name"],
        "conditions" => &["type"],
        "ownerReferences" => &["uid"],
        "podIPs" => &["ip"],
        "ports" => &["containerPort", "protocol"],
        "volumeMounts" => &["mountPath"],
        _ => &[],
    }
}
