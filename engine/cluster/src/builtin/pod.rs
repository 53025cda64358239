//! What the default admission plugins add to a Pod, and the little that may change in one.

use serde_json::{Value, json};

use crate::{
    failure::{Causes, Failure, Result},
    json::Json,
};

pub(super) fn prepare(pod: &mut Value, old: Option<&Value>) -> Result<()> {
    let spec = &mut pod["spec"];

    for key in ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"] {
        let tolerates = |given: &Value| {
            (given["key"] == key || given["key"].is_null())
                && (given["effect"] == "NoExecute" || given["effect"].is_null())
        };
        if !spec["tolerations"].list().iter().any(tolerates) {
            let added = json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300});
            spec["tolerations"] = spec["tolerations"].list().iter().cloned().chain([added]).collect();
        }
    }
    let priority = match spec["priorityClassName"].text() {
        "" => 0,
        "system-cluster-critical" => 2_000_000_000,
        "system-node-critical" => 2_000_001_000,
        other => return Err(Failure::unsupported(format!("the PriorityClass {other:?}"))),
    };
    spec.or("priority", priority);
    spec.or("preemptionPolicy", "PreemptLowerPriority");
    if old.is_none() {
        pod["status"] = json!({"phase": "Pending", "qosClass": quality_of_service(spec)});
    }
    Ok(())
}

fn containers(spec: &Value) -> impl Iterator<Item = &Value> {
    spec["containers"].list().iter().chain(spec["initContainers"].list())
}

fn quality_of_service(spec: &Value) -> &'static str {
    let amounts = || {
        let resources = containers(spec).map(|container| &container["resources"]);
        resources.flat_map(|of| ["cpu", "memory"].map(|name| (&of["requests"][name], &of["limits"][name])))
    };
    if amounts().all(|(request, _)| request.is_null()) {
        "BestEffort"
    } else if amounts().all(|(request, limit)| !limit.is_null() && request == limit) {
        "Guaranteed"
    } else {
        "Burstable"
    }
}

/// `claims` are those of a StatefulSet, which become volumes of its pods.
pub(super) fn check_spec(spec: &Value, path: &str, claims: &[Value], causes: &mut Causes) {
    let volumes = spec["volumes"].list().iter().chain(claims.iter().map(|claim| &claim["metadata"]));
    let mut names = Vec::new();
    for list in ["containers", "initContainers"] {
        for (index, container) in spec[list].list().iter().enumerate() {
            if names.contains(&&container["name"]) {
                causes.duplicate(format!("{path}.{list}[{index}].name"), &container["name"]);
            }
            names.push(&container["name"]);
            for (mount_index, mount) in container["volumeMounts"].list().iter().enumerate() {
                if !volumes.clone().any(|volume| volume["name"] == mount["name"]) {
                    let field = format!("{path}.{list}[{index}].volumeMounts[{mount_index}].name");
                    causes.add("FieldValueNotFound", field, format!("Not found: {}", mount["name"]));
                }
            }
        }
    }
}

pub(super) fn check_update(new: &Value, old: &Value, causes: &mut Causes) {
    let fixed_part = |spec: &Value| {
        let mut spec = spec.clone();
        for field in ["activeDeadlineSeconds", "tolerations", "schedulingGates"] {
            spec.unset(field);
        }
        for list in ["containers", "initContainers"] {
            spec.items_mut(list).iter_mut().for_each(|container| drop(container.unset("image")));
        }
        spec
    };
    if new["containers"].list().len() != old["containers"].list().len() {
        causes.forbidden("spec.containers", "pod updates may not add or remove containers");
    } else if new != old && fixed_part(new) != fixed_part(old) {
        let may = "images, `activeDeadlineSeconds`, `tolerations` and `schedulingGates`";
        causes.forbidden("spec", format!("pod updates may not change fields other than {may}"));
    }
}
