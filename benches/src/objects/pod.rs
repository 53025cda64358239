//! One Deployment's running Pod, with the server's defaults filled in.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    Template, managed_fields, ordered,
    words::{self, pick, word},
};

const TOKEN_VOLUME: &str = "kube-api-access-~token~";

pub(super) fn template(rng: &mut Rng) -> Template {
    let (namespace, app) = (format!("team-{}", word(rng)), format!("{}-{}", word(rng), word(rng)));
    let mut metadata = metadata(rng, &namespace, &app);
    let spec = spec(rng, &app);
    let status = status(rng, &spec);
    metadata["managedFields"] = managed_fields::of(&metadata, &spec, &status);
    let [head, spec, status] = [("metadata", &metadata), ("spec", &spec), ("status", &status)]
        .map(|(field, value)| ordered::to_json(field, value));
    Template::new(&metadata, &head, &format!(r#""spec":{spec},"status":{status}"#))
}

fn metadata(rng: &mut Rng, namespace: &str, app: &str) -> Value {
    let hash = words::suffix(rng, 10);
    let mut annotations = json!({ "checksum/config": words::digest(rng) });
    for _ in 0..rng.u8(0..4) {
        annotations[format!("{}.example.com/{}", word(rng), word(rng))] = words::setting(rng).1.into();
    }
    json!({
        "name": format!("{app}-{hash}-~suffix~"),
        "generateName": format!("{app}-{hash}-"),
        "namespace": namespace,
        "uid": "~uid~",
        "resourceVersion": "~version~",
        "generation": "~#generation~",
        "creationTimestamp": "~created~",
        "labels": {
            "app.kubernetes.io/name": app,
            "app.kubernetes.io/part-of": word(rng),
            "app.kubernetes.io/version": words::release(rng),
            "pod-template-hash": hash,
        },
        "annotations": annotations,
        "ownerReferences": [{
            "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": format!("{app}-{hash}"), "uid": words::uid(rng),
            "controller": true, "blockOwnerDeletion": true,
        }],
    })
}

fn spec(rng: &mut Rng, app: &str) -> Value {
    let mut volumes = Vec::new();
    for number in 0..rng.u8(0..3) {
        let name = format!("{}-{number}", word(rng));
        volumes.push(match rng.u8(0..3) {
            0 => json!({ "name": name, "emptyDir": {} }),
            1 => json!({ "name": name, "configMap": { "name": format!("{app}-{}", word(rng)), "defaultMode": 420 } }),
            _ => {
                json!({ "name": name, "secret": { "secretName": format!("{app}-{}", word(rng)), "defaultMode": 420 } })
            }
        });
    }
    let mut containers = vec![main_container(rng, app, &volumes)];
    if rng.u8(0..5) < 2 {
        let name = pick(rng, &["envoy", "fluent-bit", "otel-agent", "sql-proxy", "vault-agent"]);
        let image = format!("registry.example.com/platform/{name}:{}", words::release(rng));
        containers.push(container(rng, name, &image, 3, &[]));
    }
    volumes.push(token_volume());
    let spread = json!({
        "weight": rng.u8(1..=100),
        "podAffinityTerm": {
            "labelSelector": { "matchLabels": { "app.kubernetes.io/name": app } },
            "topologyKey": pick(rng, &["kubernetes.io/hostname", "topology.kubernetes.io/zone"]),
        },
    });
    let tolerate = |taint: &str| {
        let key = format!("node.kubernetes.io/{taint}");
        json!({ "key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300 })
    };
    json!({
        "volumes": volumes,
        "containers": containers,
        "restartPolicy": "Always",
        "terminationGracePeriodSeconds": pick(rng, &[30, 30, 45, 60, 120]),
        "dnsPolicy": "ClusterFirst",
        "nodeSelector": { "example.com/pool": word(rng) },
        "serviceAccountName": app,
        "serviceAccount": app,
        "nodeName": "~node~",
        "securityContext": { "runAsUser": rng.u16(1000..), "runAsNonRoot": true },
        "affinity": { "podAntiAffinity": { "preferredDuringSchedulingIgnoredDuringExecution": [spread] } },
        "schedulerName": "default-scheduler",
        "tolerations": [tolerate("not-ready"), tolerate("unreachable")],
        "priority": 0,
        "enableServiceLinks": true,
        "preemptionPolicy": "PreemptLowerPriority",
    })
}

fn main_container(rng: &mut Rng, app: &str, volumes: &[Value]) -> Value {
    let image = format!("registry.example.com/{}/{app}:{}-r~build~", word(rng), words::release(rng));
    let mut container = container(rng, app, &image, 14, volumes);
    let port = rng.u16(3000..9999);
    container["ports"] = json!([{ "name": "http", "containerPort": port, "protocol": "TCP" }]);
    for probe in ["livenessProbe", "readinessProbe"] {
        container[probe] = json!({
            "httpGet": { "path": pick(rng, &["/healthz", "/ready", "/-/health"]), "port": port, "scheme": "HTTP" },
            "initialDelaySeconds": rng.u8(1..60),
            "timeoutSeconds": rng.u8(1..6),
            "periodSeconds": rng.u8(5..30),
            "successThreshold": 1,
            "failureThreshold": rng.u8(2..7),
        });
    }
    if rng.bool() {
        container["securityContext"] = json!({ "capabilities": { "drop": ["ALL"] }, "readOnlyRootFilesystem": true, "allowPrivilegeEscalation": false });
    }
    container
}

fn container(rng: &mut Rng, name: &str, image: &str, most_settings: u8, volumes: &[Value]) -> Value {
    let field = json!({ "fieldRef": { "apiVersion": "v1", "fieldPath": "metadata.name" } });
    let mut env = vec![json!({ "name": "POD_NAME", "valueFrom": field })];
    for _ in 0..rng.u8(most_settings / 4..=most_settings) {
        let (name, value) = words::setting(rng);
        env.push(match rng.u8(0..6) {
            0 => json!({ "name": name, "valueFrom": { "secretKeyRef": { "name": word(rng), "key": word(rng) } } }),
            _ => json!({ "name": name, "value": value }),
        });
    }
    let mut mounts: Vec<_> = (volumes.iter().filter_map(|volume| volume["name"].as_str()))
        .map(|name| json!({ "name": name, "mountPath": format!("/etc/{name}") }))
        .collect();
    let token_path = "/var/run/secrets/kubernetes.io/serviceaccount";
    mounts.push(json!({ "name": TOKEN_VOLUME, "readOnly": true, "mountPath": token_path }));
    let args: Vec<_> = (0..rng.u8(2..8)).map(|_| format!("--{}={}", word(rng), words::setting(rng).1)).collect();
    let memory = rng.u16(4..31) * 16;
    json!({
        "name": name,
        "image": image,
        "args": args,
        "env": env,
        "resources": {
            "limits": { "memory": format!("{}Mi", memory * 2) },
            "requests": { "cpu": format!("{}m", rng.u16(1..99) * 10), "memory": format!("{memory}Mi") },
        },
        "volumeMounts": mounts,
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
        "imagePullPolicy": pick(rng, &["IfNotPresent", "Always"]),
    })
}

fn token_volume() -> Value {
    let namespace =
        json!({ "path": "namespace", "fieldRef": { "apiVersion": "v1", "fieldPath": "metadata.namespace" } });
    let sources = json!([
        { "serviceAccountToken": { "expirationSeconds": 3607, "path": "token" } },
        { "configMap": { "name": "kube-root-ca.crt", "items": [{ "key": "ca.crt", "path": "ca.crt" }] } },
        { "downwardAPI": { "items": [namespace] } },
    ]);
    json!({ "name": TOKEN_VOLUME, "projected": { "sources": sources, "defaultMode": 420 } })
}

fn status(rng: &mut Rng, spec: &Value) -> Value {
    let transitions = [
        ("PodReadyToStartContainers", "~started~"),
        ("Initialized", "~created~"),
        ("Ready", "~restarted~"),
        ("ContainersReady", "~restarted~"),
        ("PodScheduled", "~created~"),
    ];
    let conditions = transitions.map(
        |(kind, time)| json!({ "type": kind, "status": "True", "lastProbeTime": null, "lastTransitionTime": time }),
    );
    let lives =
        [("~restarted~", json!("~#restarts~"), "~main-container~"), ("~started~", json!(0), "~side-container~")];
    let containers = spec["containers"].as_array().expect("it is a list").iter().zip(lives);
    let statuses = containers.map(|(container, (started, restarts, id))| {
        let (repository, _) =
            container["image"].as_str().and_then(|image| image.split_once(':')).expect("it has a tag");
        json!({
            "name": container["name"],
            "state": { "running": { "startedAt": started } },
            "lastState": {},
            "ready": true,
            "restartCount": restarts,
            "image": container["image"],
            "imageID": format!("{repository}@sha256:{}", words::digest(rng)),
            "containerID": format!("containerd://{id}"),
            "started": true,
            "allocatedResources": container["resources"]["requests"],
            "resources": container["resources"],
            "user": { "linux": { "uid": spec["securityContext"]["runAsUser"], "gid": 0, "supplementalGroups": [0] } },
        })
    });
    json!({
        "phase": "Running",
        "conditions": conditions,
        "hostIP": "~host-ip~",
        "hostIPs": [{ "ip": "~host-ip~" }],
        "podIP": "~pod-ip~",
        "podIPs": [{ "ip": "~pod-ip~" }],
        "startTime": "~created~",
        "containerStatuses": statuses.collect::<Vec<_>>(),
        "qosClass": "Burstable",
    })
}
