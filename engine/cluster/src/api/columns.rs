//! What `kubectl get` shows for the built-in kinds.

use jiff::Timestamp;
use serde_json::Value;

use super::table::age;
use crate::{json::Json, kind::Kind};

const NONE: &str = "<none>";

pub(super) fn cell(kind: &Kind, heading: &str, object: &Value, now: Timestamp) -> Value {
    let (spec, status) = (&object["spec"], &object["status"]);
    let number = |value: &Value| value.int().into();
    match (kind.kind.as_str(), heading) {
        (_, "Data") => (object["data"].entries().count() + object["binaryData"].entries().count()).into(),
        (_, "Secrets") => object["secrets"].list().len().into(),
        (_, "Active") => status["active"].list().len().into(),
        (_, "Allowed Disruptions") => number(&status["disruptionsAllowed"]),
        (_, "Count") => object["series"]["count"].as_i64().unwrap_or(object["count"].int().max(1)).into(),
        ("DaemonSet", "Desired") => number(&status["desiredNumberScheduled"]),
        ("DaemonSet", "Current") => number(&status["currentNumberScheduled"]),
        ("DaemonSet", "Ready") => number(&status["numberReady"]),
        ("DaemonSet", "Up-to-date") => number(&status["updatedNumberScheduled"]),
        ("DaemonSet", "Available") => number(&status["numberAvailable"]),
        ("Deployment", "Up-to-date") => number(&status["updatedReplicas"]),
        ("Deployment", "Available") => number(&status["availableReplicas"]),
        ("ReplicaSet", "Desired") => number(&spec["replicas"]),
        ("ReplicaSet", "Current") => number(&status["replicas"]),
        ("ReplicaSet", "Ready") => number(&status["readyReplicas"]),
        _ => match plain(&kind.kind, heading) {
            Some((path, absent)) => or(show(object.at(path)), absent).into(),
            None => composed(kind, heading, object, now).into(),
        },
    }
}

/// The columns that show one field: its path, and what stands for it when it is absent.
fn plain(kind: &str, heading: &str) -> Option<(&'static str, &'static str)> {
    Some(match (kind, heading) {
        (_, "Name") => ("metadata.name", ""),
        (_, "Created At") => ("metadata.creationTimestamp", ""),
        ("Namespace", "Status") => ("status.phase", ""),
        ("Service", "Type") => ("spec.type", ""),
        (_, "Type") => ("type", ""),
        (_, "Cluster-IP") => ("spec.clusterIP", NONE),
        (_, "IP") => ("status.podIP", NONE),
        (_, "Node") => ("spec.nodeName", NONE),
        (_, "Nominated Node") => ("status.nominatedNodeName", NONE),
        (_, "Version") => ("status.nodeInfo.kubeletVersion", ""),
        (_, "OS-Image") => ("status.nodeInfo.osImage", "<unknown>"),
        (_, "Kernel-Version") => ("status.nodeInfo.kernelVersion", "<unknown>"),
        (_, "Container-Runtime") => ("status.nodeInfo.containerRuntimeVersion", "<unknown>"),
        (_, "Reason") => ("reason", ""),
        (_, "Message") => ("message", ""),
        (_, "Subobject") => ("involvedObject.fieldPath", ""),
        (_, "Volume") => ("spec.volumeName", ""),
        (_, "Capacity") => ("status.capacity.storage", ""),
        (_, "StorageClass") => ("spec.storageClassName", ""),
        (_, "VolumeAttributesClass") => ("spec.volumeAttributesClassName", "<unset>"),
        (_, "VolumeMode") => ("spec.volumeMode", "<unset>"),
        (_, "Schedule") => ("spec.schedule", ""),
        (_, "Timezone") => ("spec.timeZone", NONE),
        (_, "Class") => ("spec.ingressClassName", NONE),
        (_, "Min Available") => ("spec.minAvailable", "N/A"),
        (_, "Max Unavailable") => ("spec.maxUnavailable", "N/A"),
        (_, "Holder") => ("spec.holderIdentity", ""),
        (_, "AddressType") => ("addressType", ""),
        _ => return None,
    })
}

fn composed(kind: &Kind, heading: &str, object: &Value, now: Timestamp) -> String {
    let (meta, spec, status) = (&object["metadata"], &object["spec"], &object["status"]);
    let pod = &object.at(kind.pod_template.as_deref().unwrap_or_default())["spec"];
    let is_deleting = !meta["deletionTimestamp"].is_null();
    let containers = status["containerStatuses"].list();
    let first_of = |paths: &[&str]| paths.iter().map(|path| object.at(path)).find(|value| !value.is_blank());
    let since = |paths: &[&str]| age(first_of(paths).unwrap_or_default(), now);
    let balancers = || join(&status["loadBalancer"]["ingress"], |it| or(show(&it["ip"]), it["hostname"].text()));
    match (kind.kind.as_str(), heading) {
        (_, "Age") => age(&meta["creationTimestamp"], now),
        (_, "Containers") => join(&pod["containers"], |container| show(&container["name"])),
        (_, "Images") => join(&pod["containers"], |container| show(&container["image"])),
        (_, "Node Selector") => or(pairs(&pod["nodeSelector"]), NONE),
        ("Service", "Selector") => or(pairs(&spec["selector"]), NONE),
        (_, "Selector") => or(selector(&spec["selector"]), NONE),
        ("Deployment" | "StatefulSet", "Ready") => format!("{}/{}", status["readyReplicas"].int(), spec["replicas"]),

        ("Pod", "Ready") => {
            let ready = containers.iter().filter(|it| it["ready"] == true && !it["state"]["running"].is_null());
            format!("{}/{}", ready.count(), spec["containers"].list().len())
        }
        ("Pod" | "PersistentVolumeClaim", "Status") if is_deleting => "Terminating".into(),
        ("Pod" | "PersistentVolumeClaim", "Status") => {
            let reasons =
                containers.iter().flat_map(|it| ["waiting", "terminated"].map(|is| &it["state"][is]["reason"]));
            reasons.chain([&status["reason"], &status["phase"]]).find_map(Value::as_str).unwrap_or_default().into()
        }
        (_, "Restarts") => containers.iter().map(|it| it["restartCount"].int()).sum::<i64>().to_string(),
        (_, "Readiness Gates") => match spec["readinessGates"].list() {
            [] => NONE.into(),
            gates => format!(
                "{}/{}",
                gates.iter().filter(|it| holds(status, it["conditionType"].text())).count(),
                gates.len()
            ),
        },
        (_, "Access Modes") => join(&status["accessModes"], |mode| match mode.text() {
            "ReadOnlyMany" => "ROX".into(),
            "ReadWriteMany" => "RWX".into(),
            other => other.matches(char::is_uppercase).collect(),
        }),

        ("Node", "Status") => {
            let is_known = status["conditions"].list().iter().any(|condition| condition["type"] == "Ready");
            let state = if holds(status, "Ready") {
                "Ready"
            } else if is_known {
                "NotReady"
            } else {
                "Unknown"
            };
            format!("{state}{}", if spec["unschedulable"] == true { ",SchedulingDisabled" } else { "" })
        }
        (_, "Roles") => {
            let roles = meta["labels"].entries().filter_map(|(key, _)| key.strip_prefix("node-role.kubernetes.io/"));
            or(roles.collect::<Vec<_>>().join(","), NONE)
        }
        ("Node", _) => {
            let address = status["addresses"].list().iter().find(|it| it["type"] == heading.replace('-', ""));
            address.map_or(NONE.into(), |address| show(&address["address"]))
        }

        ("Service", "External-IP") => match spec["type"].text() {
            "ExternalName" => show(&spec["externalName"]),
            "LoadBalancer" => or(balancers(), &or(join(&spec["externalIPs"], show), "<pending>")),
            _ => or(join(&spec["externalIPs"], show), NONE),
        },
        (_, "Port(s)") => {
            let numbers = |port: &Value| format!("{}:{}", port["port"], show(&port["nodePort"]));
            or(
                join(&spec["ports"], |it| format!("{}/{}", numbers(it).trim_end_matches(':'), it["protocol"].text())),
                NONE,
            )
        }
        ("Endpoints", _) => {
            let pairs = object["subsets"].list().iter().flat_map(|subset| {
                let addresses = subset["addresses"].list();
                subset["ports"]
                    .list()
                    .iter()
                    .flat_map(|port| addresses.iter().map(|it| format!("{}:{}", it["ip"].text(), port["port"])))
            });
            or(first_three(pairs), NONE)
        }
        ("EndpointSlice", "Ports") => {
            or(first_three(object["ports"].list().iter().map(|it| show(&it["port"]))), "<unset>")
        }
        ("EndpointSlice", _) => or(
            first_three(object["endpoints"].list().iter().flat_map(|it| it["addresses"].list()).map(show)),
            "<unset>",
        ),
        (_, "Hosts") => or(first_three(spec["rules"].list().iter().filter_map(|rule| rule.get("host")).map(show)), "*"),
        (_, "Address") => balancers(),
        ("Ingress", _) => if spec["tls"].is_null() { "80" } else { "80, 443" }.into(),

        ("Job", "Status") => {
            let ended = ["Complete", "Failed"].into_iter().find(|name| holds(status, name));
            let paused = holds(status, "Suspended").then_some("Suspended");
            ended.or(is_deleting.then_some("Terminating")).or(paused).unwrap_or("Running").into()
        }
        (_, "Completions") => match (spec["completions"].as_i64(), spec["parallelism"].int()) {
            (None, parallel @ 2..) => format!("{}/1 of {parallel}", status["succeeded"].int()),
            (wanted, _) => format!("{}/{}", status["succeeded"].int(), wanted.unwrap_or(1)),
        },
        (_, "Duration") if status["startTime"].is_null() => String::new(),
        (_, "Duration") => age(&status["startTime"], status["completionTime"].text().parse().unwrap_or(now)),
        (_, "Suspend") => if spec["suspend"] == true { "True" } else { "False" }.into(),
        (_, "Last Schedule") => status.get("lastScheduleTime").map_or(NONE.into(), |time| age(time, now)),

        (_, "First Seen") => since(&["firstTimestamp", "eventTime"]),
        (_, "Last Seen") => since(&["series.lastObservedTime", "lastTimestamp", "firstTimestamp", "eventTime"]),
        (_, "Object") => {
            let about = &object["involvedObject"];
            format!("{}/{}", about["kind"].text().to_lowercase(), about["name"].text()).trim_end_matches('/').into()
        }
        (_, "Source") => {
            let parts = [
                first_of(&["source.component", "reportingComponent"]),
                first_of(&["source.host", "reportingInstance"]),
            ];
            parts.into_iter().flatten().map(show).collect::<Vec<_>>().join(", ")
        }

        (_, "Role") => format!("{}/{}", object["roleRef"]["kind"].text(), object["roleRef"]["name"].text()),
        (_, subjects) => {
            let listed = object["subjects"].list().iter().filter(|it| it["kind"] == subjects.trim_end_matches('s'));
            let name =
                |it: &Value| format!("{}/{}", it["namespace"].text(), it["name"].text()).trim_start_matches('/').into();
            listed.map(name).collect::<Vec<String>>().join(", ")
        }
    }
}

fn show(value: &Value) -> String {
    if value.is_number() { value.to_string() } else { value.text().to_owned() }
}

fn or(text: String, absent: &str) -> String {
    if text.is_empty() { absent.to_owned() } else { text }
}

fn join(list: &Value, show: impl Fn(&Value) -> String) -> String {
    list.list().iter().map(show).collect::<Vec<_>>().join(",")
}

fn first_three(items: impl Iterator<Item = String>) -> String {
    match items.collect::<Vec<_>>() {
        items if items.len() > 3 => format!("{} + {} more...", items[..3].join(","), items.len() - 3),
        items => items.join(","),
    }
}

fn pairs(labels: &Value) -> String {
    labels.entries().map(|(key, value)| format!("{key}={}", value.text())).collect::<Vec<_>>().join(",")
}

fn selector(selector: &Value) -> String {
    let terms = join(&selector["matchExpressions"], |term| match term["operator"].text() {
        "Exists" => show(&term["key"]),
        "DoesNotExist" => format!("!{}", term["key"].text()),
        operator => format!("{} {} ({})", term["key"].text(), operator.to_lowercase(), join(&term["values"], show)),
    });
    format!("{},{terms}", pairs(&selector["matchLabels"])).trim_matches(',').to_owned()
}

fn holds(status: &Value, condition: &str) -> bool {
    status["conditions"].list().iter().any(|it| it["type"] == condition && it["status"] == "True")
}
