//! The rules of built-in kinds that span several fields.

use serde_json::Value;

use super::pod;
use crate::{
    failure::Causes,
    json::{Json, NULL, Path},
    kind::Kind,
    schema::Format,
    selector::selects,
};

/// The rule of a type, wherever it occurs.
pub(super) fn of_type(name: &str) -> Option<fn(&Value, Path, &mut Causes)> {
    Some(match name {
        "core.PodTemplateSpec" => |template, path, causes| {
            check_labels(&template["metadata"]["labels"], Path::Field(&path, "labels"), causes);
        },
        "core.PersistentVolumeClaimSpec" => |spec, path, causes| {
            if spec.at("resources.requests.storage").is_null() {
                causes.required(format!("{path}.resources[storage]"));
            }
        },
        "meta.LabelSelectorRequirement" => |term, path, causes| {
            if let Some(reason) = term_fault(term) {
                causes.add(reason, Path::Field(&path, "values"), "values go with the operators In and NotIn only");
            }
        },
        "apps.Deployment" | "apps.ReplicaSet" | "apps.StatefulSet" => check_replica_counts,
        "apps.DeploymentStrategy" => |strategy, path, causes| {
            if strategy["type"] == "Recreate" && !strategy["rollingUpdate"].is_null() {
                causes.forbidden(Path::Field(&path, "rollingUpdate"), "may not be specified when `type` is 'Recreate'");
            }
        },
        "policy.PodDisruptionBudgetSpec" => |spec, path, causes| {
            if !spec["minAvailable"].is_null() && !spec["maxUnavailable"].is_null() {
                causes.invalid(path, spec.clone(), "minAvailable and maxUnavailable cannot be both set");
            }
        },
        _ => return None,
    })
}

/// The rules of a kind, for a write to anything but its status.
pub(super) fn check(kind: &Kind, new: &Value, old: Option<&Value>, causes: &mut Causes) {
    if let Some(path) = &kind.pod_template {
        check_template(kind, new, path, causes);
    }
    match kind.resource.as_str() {
        "configmaps" | "secrets" => check_data(kind, new, old.unwrap_or(&NULL), causes),
        "pods" => pod::check_spec(&new["spec"], "spec", &[], causes),
        "events" if new["eventTime"].is_null() => {
            let about = new["involvedObject"]["namespace"].as_str().unwrap_or("default");
            if new["metadata"]["namespace"] != about {
                causes.invalid("involvedObject.namespace", about, "does not match event.namespace");
            }
        }
        "events.events.k8s.io" if old.is_none() => {
            let needed = ["action", "reason", "reportingController", "reportingInstance"];
            needed.iter().filter(|field| new[field].is_null()).for_each(|field| causes.required(field));
            Format::QualifiedName.check("reportingController", new["reportingController"].text(), causes);
            if !matches!(new["type"].text(), "Normal" | "Warning") {
                causes.invalid("type", new["type"].clone(), "must be Normal or Warning");
            }
        }
        _ => {}
    }
    let Some(old) = old else { return };
    kind.immutable.iter().for_each(|path| causes.immutable(path, new, old));
    let (spec, old_spec) = (&new["spec"], &old["spec"]);
    let changed =
        || spec.entries().chain(old_spec.entries()).map(|(key, _)| key).filter(|key| spec[key] != old_spec[key]);
    if !kind.only_mutable.is_empty() && changed().any(|field| !kind.only_mutable.contains(field)) {
        causes
            .forbidden("spec", format!("updates to fields other than {} are forbidden", kind.only_mutable.join(", ")));
    }
    match kind.resource.as_str() {
        "pods" => pod::check_update(spec, old_spec, causes),
        "nodes" => {
            for (field, called) in [("podCIDR", "podCIDRs"), ("providerID", "providerID")] {
                if !old_spec[field].is_null() && spec[field] != old_spec[field] {
                    causes.forbidden(format!("spec.{called}"), "node updates may only set this where it is empty");
                }
            }
        }
        "jobs.batch" => check_job_update(new, old, causes),
        "persistentvolumeclaims" => {
            let may_change = |field: &str| match field {
                "volumeName" | "storageClassName" => old_spec[field].is_null(),
                _ => ["resources", "volumeAttributesClassName"].contains(&field) && old["status"]["phase"] == "Bound",
            };
            if !changed().all(|field| may_change(field)) {
                causes.forbidden("spec", "spec is immutable after creation except resources.requests for bound claims");
            }
        }
        _ => {}
    }
}

fn check_template(kind: &Kind, object: &Value, path: &str, causes: &mut Causes) {
    let (template, selector) = (object.at(path), &object["spec"]["selector"]);
    pod::check_spec(&template["spec"], &format!("{path}.spec"), object["spec"]["volumeClaimTemplates"].list(), causes);
    let (policy, policy_path) = (&template["spec"]["restartPolicy"], format!("{path}.spec.restartPolicy"));
    if kind.group == "batch" && policy == "Always" {
        causes.required(policy_path);
    } else if kind.group == "apps" {
        causes.one_of(policy_path, policy, &["Always"]);
    }
    if kind.kind == "CronJob" {
        return;
    }
    if selector.is_null() {
        causes.required("spec.selector");
    } else if selector.is_blank() || selector["matchExpressions"].list().iter().any(|it| term_fault(it).is_some()) {
        causes.invalid("spec.selector", selector.clone(), "the selector is empty or malformed");
    }
    let labels = &template["metadata"]["labels"];
    if selector.is_null() || !selects(selector, labels) {
        causes.invalid("spec.template.metadata.labels", labels.clone(), "`selector` does not match template `labels`");
    }
}

fn check_job_update(new: &Value, old: &Value, causes: &mut Causes) {
    let spec = &new["spec"];
    if spec["completionMode"] != "Indexed" || spec["completions"] != spec["parallelism"] {
        causes.immutable("spec.completions", new, old);
    }
    // Until a suspended Job has started, a queue may still say where its pods are to run.
    let mut allowed = old.clone();
    if old["spec"]["suspend"] == true && old["status"]["startTime"].is_null() {
        let template = &mut allowed["spec"]["template"];
        template["metadata"] = spec["template"]["metadata"].clone();
        for field in ["affinity", "nodeSelector", "schedulingGates", "tolerations"] {
            template["spec"].set(field, spec["template"]["spec"][field].clone());
        }
    }
    causes.immutable("spec.template", new, &allowed);
}

fn check_replica_counts(workload: &Value, _: Path, causes: &mut Causes) {
    let status = &workload["status"];
    for (part, whole) in
        [("readyReplicas", "replicas"), ("updatedReplicas", "replicas"), ("availableReplicas", "readyReplicas")]
    {
        if status[part].int() > status[whole].int() {
            causes.invalid(format!("status.{part}"), status[part].clone(), format!("cannot be greater than {whole}"));
        }
    }
}

/// What is wrong with the values of a term of a label selector, if anything.
fn term_fault(term: &Value) -> Option<&'static str> {
    match (matches!(term["operator"].text(), "In" | "NotIn"), term["values"].is_null()) {
        (true, true) => Some("FieldValueRequired"),
        (false, false) => Some("FieldValueForbidden"),
        _ => None,
    }
}

fn check_data(kind: &Kind, new: &Value, old: &Value, causes: &mut Causes) {
    let mut size = 0;
    for field in ["data", "binaryData"] {
        let is_base64 = kind.kind == "Secret" || field == "binaryData";
        for (key, value) in new[field].entries() {
            Format::ConfigKey.check(format_args!("{field}[{key}]"), key, causes);
            size += if is_base64 { value.text().trim_end_matches('=').len() * 3 / 4 } else { value.text().len() };
        }
    }
    if size > 1 << 20 {
        let field = if kind.kind == "Secret" { "data" } else { "[]" };
        causes.add("FieldValueTooLong", field, "Too long: may not be more than 1048576 bytes");
    }
    let needed: &[&str] = match new["type"].text() {
        "kubernetes.io/tls" => &["tls.crt", "tls.key"],
        "kubernetes.io/dockerconfigjson" => &[".dockerconfigjson"],
        "kubernetes.io/ssh-auth" => &["ssh-privatekey"],
        _ => &[],
    };
    needed.iter().filter(|key| new["data"][key].is_null()).for_each(|key| causes.required(format!("data[{key}]")));
    for field in ["immutable", "data", "binaryData"] {
        if old["immutable"] == true && new[field] != old[field] {
            causes.forbidden(field, "field is immutable when `immutable` is set");
        }
    }
}

fn check_labels(labels: &Value, path: Path, causes: &mut Causes) {
    for (key, value) in labels.entries() {
        Format::QualifiedName.check(path, key, causes);
        Format::LabelValue.check(path, value.text(), causes);
    }
}

/// The rules of `metadata`, for every kind. `old` is absent on creation.
pub(crate) fn check_metadata(kind: &Kind, meta: &Value, old: Option<&Value>, causes: &mut Causes) {
    match meta["name"].text() {
        "" => causes.add("FieldValueRequired", "metadata.name", "Required value: name or generateName is required"),
        name => kind.names.check("metadata.name", name, causes),
    }
    check_labels(&meta["labels"], Path::Field(&Path::Root, "metadata.labels"), causes);
    let mut size = 0;
    for (key, value) in meta["annotations"].entries() {
        Format::QualifiedName.check("metadata.annotations", &key.to_lowercase(), causes);
        size += key.len() + value.text().len();
    }
    if size > 256 << 10 {
        causes.add("FieldValueTooLong", "metadata.annotations", "Too long: may not be more than 262144 bytes");
    }

    let owners = meta["ownerReferences"].list();
    for owner in owners {
        for field in ["apiVersion", "kind", "name", "uid"].into_iter().filter(|field| owner[field].is_blank()) {
            causes.invalid(format!("metadata.ownerReferences.{field}"), "", "must not be empty");
        }
    }
    if owners.iter().filter(|owner| owner["controller"] == true).count() > 1 {
        causes.invalid("metadata.ownerReferences", owners, "Only one reference can have Controller set to true");
    }

    let finalizers = &meta["finalizers"];
    for (index, finalizer) in finalizers.strings().enumerate() {
        Format::QualifiedName.check("metadata.finalizers", finalizer, causes);
        let is_standard = ["kubernetes", "orphan", "foregroundDeletion"].contains(&finalizer);
        let is_strict = kind.custom.is_none() && ["", "apps", "batch"].contains(&kind.group.as_str());
        if is_strict && !is_standard && !finalizer.contains('/') {
            let why = "name is neither a standard finalizer name nor is it fully qualified";
            causes.invalid(format!("metadata.finalizers[{index}]"), finalizer, why);
        }
    }
    if ["orphan", "foregroundDeletion"].iter().all(|policy| finalizers.strings().any(|held| held == *policy)) {
        causes.invalid("metadata.finalizers", finalizers.clone(), "orphan and foregroundDeletion cannot be both set");
    }

    let Some(old) = old else { return };
    let is_new = |finalizer| !old["finalizers"].list().contains(finalizer);
    if !old["deletionTimestamp"].is_null() && finalizers.list().iter().any(is_new) {
        causes.forbidden("metadata.finalizers", "no new finalizers can be added if the object is being deleted");
    }
    for field in ["uid", "deletionTimestamp", "deletionGracePeriodSeconds"] {
        if meta[field] != old[field] {
            causes.invalid(format!("metadata.{field}"), meta[field].clone(), "field is immutable");
        }
    }
}
