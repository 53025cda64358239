//! Defaults that depend on other fields. Like the plain ones, they belong to whoever wrote the object.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::json::Json;

const RBAC: &str = "rbac.authorization.k8s.io";

pub(super) fn of_type(name: &str) -> Option<fn(&mut Value)> {
    Some(match name {
        "apiextensions.CustomResourceDefinition" => definition,
        "apiextensions.JSONSchemaProps" => drop_blank_keywords,
        "apps.DaemonSet" => |set| set["metadata"]["annotations"].or(super::prepare::TEMPLATE_GENERATION, "0"),
        "apps.DaemonSetUpdateStrategy" | "apps.DeploymentStrategy" => |strategy| {
            strategy.or("type", "RollingUpdate");
            if strategy["type"] == "RollingUpdate" {
                strategy.or("rollingUpdate", json!({}));
            }
        },
        "apps.StatefulSetSpec" => stateful_set,
        "batch.Job" => job,
        "core.Container" => container,
        "core.Namespace" => |namespace| {
            let meta = &mut namespace["metadata"];
            if let Some(name) = meta.get("name").cloned() {
                meta["labels"]["kubernetes.io/metadata.name"] = name;
            }
        },
        "core.NodeSpec" => |spec| {
            spec.or("podCIDR", spec["podCIDRs"][0].clone());
            if spec.at("podCIDRs")[0] != *spec.at("podCIDR") {
                spec["podCIDRs"] = json!([spec["podCIDR"]]);
            }
        },
        "core.NodeStatus" => |status| status.or("allocatable", status["capacity"].clone()),
        "core.Pod" => pod,
        // `serviceAccount` is the old name of `serviceAccountName`.
        "core.PodSpec" => |spec| {
            spec.or("serviceAccountName", spec["serviceAccount"].clone());
            spec.set("serviceAccount", spec["serviceAccountName"].clone());
        },
        "core.LoadBalancerIngress" => |ingress| ingress.or("ipMode", ingress.get("ip").map(|_| "VIP")),
        "core.Secret" => |secret| {
            for (key, text) in secret.unset("stringData").unwrap_or_default().entries() {
                secret["data"][key] = BASE64_STANDARD.encode(text.text()).into();
            }
        },
        "core.ServicePort" => |port| {
            if port["targetPort"].is_blank() {
                port["targetPort"] = port["port"].clone();
            }
        },
        "core.ServiceSpec" => service,
        "core.Volume" => |volume| {
            if volume.entries().count() == 1 {
                volume["emptyDir"] = json!({});
            }
        },
        "rbac.RoleRef" => |role| {
            if role["apiGroup"].is_blank() {
                role["apiGroup"] = RBAC.into();
            }
        },
        "rbac.Subject" => |subject| subject.or("apiGroup", (subject["kind"] != "ServiceAccount").then_some(RBAC)),
        _ => return None,
    })
}

fn container(container: &mut Value) {
    let image = container["image"].text();
    let (name, digest) = image.split_once('@').map_or((image, false), |(name, _)| (name, true));
    let tag = name.rsplit('/').next().and_then(|last| last.split_once(':')).map(|(_, tag)| tag);
    let floats = tag.map_or(!digest && !image.is_empty(), |tag| tag == "latest");
    container.or("imagePullPolicy", if floats { "Always" } else { "IfNotPresent" });
}

fn pod(pod: &mut Value) {
    let spec = &mut pod["spec"];
    spec.or("enableServiceLinks", true);
    let on_host = spec["hostNetwork"] == true;
    for list in ["containers", "initContainers"] {
        for container in spec.items_mut(list) {
            for (resource, limit) in container["resources"]["limits"].clone().entries() {
                container["resources"]["requests"].or(resource, limit.clone());
            }
            for port in container.items_mut("ports").iter_mut().filter(|_| on_host) {
                port.or("hostPort", port["containerPort"].clone());
            }
        }
    }
    // The real server fills each of these from the other.
    let status = &mut pod["status"];
    if let Some(first) = status["podIP"].as_str().or(status["podIPs"][0]["ip"].as_str()).map(str::to_owned) {
        if status["podIPs"][0]["ip"] != first {
            status["podIPs"] = json!([{"ip": first}]);
        }
        status["podIP"] = first.into();
    }
}

fn service(spec: &mut Value) {
    spec.or("type", "ClusterIP");
    spec.or("sessionAffinity", "None");
    if spec["sessionAffinity"] == "ClientIP" {
        spec["sessionAffinityConfig"]["clientIP"].or("timeoutSeconds", 10800);
    } else {
        spec.unset("sessionAffinityConfig");
    }
    if super::service::is_external(spec) {
        spec.or("externalTrafficPolicy", "Cluster");
    }
    spec.or("internalTrafficPolicy", (spec["type"] != "ExternalName").then_some("Cluster"));
    spec.or("allocateLoadBalancerNodePorts", (spec["type"] == "LoadBalancer").then_some(true));
}

fn stateful_set(spec: &mut Value) {
    let strategy = &mut spec["updateStrategy"];
    if strategy["type"].is_null() {
        strategy.or("type", "RollingUpdate");
        strategy.or("rollingUpdate", json!({}));
    }
    for claim in spec.items_mut("volumeClaimTemplates") {
        claim["apiVersion"] = "v1".into();
        claim["kind"] = "PersistentVolumeClaim".into();
    }
}

fn job(job: &mut Value) {
    let labels = job.at("spec.template.metadata.labels").clone();
    job["metadata"].or("labels", labels);
    let spec = &mut job["spec"];
    spec.or("completions", spec["parallelism"].is_null().then_some(1));
    spec.or("parallelism", 1);
    spec.or("backoffLimit", if spec["backoffLimitPerIndex"].is_null() { 6 } else { i32::MAX });
    spec.or("completionMode", "NonIndexed");
    spec.or("suspend", false);
    spec.or("manualSelector", false);
    spec.or("podReplacementPolicy", if spec["podFailurePolicy"].is_null() { "TerminatingOrFailed" } else { "Failed" });
}

fn definition(definition: &mut Value) {
    let names = &mut definition["spec"]["names"];
    let kind = names["kind"].text().to_owned();
    names.or("singular", kind.to_lowercase());
    names.or("listKind", kind + "List");
}

/// Go leaves these keywords out of a schema when they are blank.
fn drop_blank_keywords(schema: &mut Value) {
    const OMITTED: [&str; 9] = [
        "description",
        "enum",
        "exclusiveMaximum",
        "exclusiveMinimum",
        "format",
        "nullable",
        "properties",
        "required",
        "uniqueItems",
    ];
    let Some(keywords) = schema.as_object_mut() else { return };
    keywords.retain(|keyword, value| !(value.is_blank() && OMITTED.contains(&keyword.as_str())));
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(properties)) => properties.values_mut().for_each(drop_blank_keywords),
            ("items" | "additionalProperties", schema) => drop_blank_keywords(schema),
            _ => {}
        }
    }
}
