//! What only the embedded cluster does. Its likeness to a real server is the conformance suite's concern.

use std::time::Duration;

use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::time::Instant;
use tower::ServiceExt;

use crate::{Body, Cluster, builtin, json::Json};

const MAPS: &str = "/api/v1/namespaces/default/configmaps";
const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const KNOTS: &str = "/apis/example.com/v1/knots";

/// A runtime with paused time and no I/O driver, as a simulation has.
fn simulate<T>(test: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(test)
}

async fn open(cluster: &Cluster, method: &str, url: &str, body: Value) -> Body {
    let content_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
    let body = if body.is_null() { Vec::new() } else { body.to_string().into() };
    let request = http::Request::builder().method(method).uri(url).header("content-type", content_type);
    cluster.clone().oneshot(request.body(body.into()).unwrap()).await.unwrap().into_body()
}

async fn next(body: &mut Body) -> Option<Value> {
    Some(serde_json::from_slice(&body.frame().await?.unwrap().into_data().unwrap()).unwrap())
}

async fn send(cluster: &Cluster, method: &str, url: &str, body: Value) -> Value {
    next(&mut open(cluster, method, url, body).await).await.unwrap()
}

async fn get(cluster: &Cluster, url: &str) -> Value {
    send(cluster, "GET", url, Value::Null).await
}

async fn add(cluster: &Cluster, name: &str) -> Value {
    send(cluster, "POST", MAPS, json!({"metadata": {"name": name}})).await
}

async fn watch(cluster: &Cluster, url: &str, since: u64, more: &str) -> Body {
    open(cluster, "GET", &format!("{url}?watch=true&resourceVersion={since}{more}"), Value::Null).await
}

/// The definition of a Knot, whose one field has the schema `size`.
fn definition(size: Value) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"size": size}}});
    json!({"metadata": {"name": "knots.example.com"}, "spec": {
        "group": "example.com", "scope": "Cluster", "names": {"kind": "Knot", "plural": "knots"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    }})
}

#[test]
fn a_seed_decides_every_generated_value() {
    let run = |seed| {
        simulate(async {
            let cluster = Cluster::new(seed);
            tokio::time::sleep(Duration::from_secs(90)).await;
            let spec = json!({"type": "NodePort", "ports": [{"port": 80}]});
            let service = json!({"metadata": {"generateName": "web-"}, "spec": spec});
            (send(&cluster, "POST", "/api/v1/namespaces/default/services", service).await, cluster.objects())
        })
    };
    let ((service, all), (other, _)) = (run(1), run(2));
    assert_eq!((&service, &all), (&run(1).0, &run(1).1));
    assert_eq!(all.len(), 5);
    assert_eq!(service["metadata"]["creationTimestamp"], "2025-01-01T00:01:30Z");
    for path in ["metadata.name", "metadata.uid", "spec.clusterIP", "spec.ports"] {
        assert_ne!(service.at(path), other.at(path));
    }
}

#[test]
fn a_kube_client_works_with_no_io_driver() {
    use k8s_openapi::api::core::v1::ConfigMap;
    simulate(async {
        let cluster = Cluster::new(0);
        add(&cluster, "a").await;
        let listed = kube::Api::<ConfigMap>::all(cluster.client()).list_metadata(&Default::default()).await.unwrap();
        assert_eq!(listed.items[0].metadata.name.as_deref(), Some("a"));
        assert_eq!(cluster.objects_of("v1", "ConfigMap"), [get(&cluster, &format!("{MAPS}/a")).await]);
    });
}

#[test]
fn an_idle_watch_gets_a_bookmark_each_minute_and_ends_on_time() {
    simulate(async {
        let (cluster, start) = (Cluster::new(0), Instant::now());
        let mut body = watch(&cluster, MAPS, 4, "&allowWatchBookmarks=true&timeoutSeconds=150").await;
        send(&cluster, "POST", "/api/v1/namespaces/default/secrets", json!({"metadata": {"name": "other"}})).await;
        let mut times = Vec::new();
        while let Some(event) = next(&mut body).await {
            assert_eq!((event["type"].text(), event.at("object.metadata.resourceVersion").text()), ("BOOKMARK", "5"));
            times.push(start.elapsed().as_secs());
        }
        assert_eq!((times, start.elapsed().as_secs()), (vec![60, 120, 148], 150));
    });
}

#[test]
fn expiry_fails_old_watches_and_pages_but_spares_open_watches() {
    simulate(async {
        let cluster = Cluster::new(0);
        let mut early = watch(&cluster, MAPS, 4, "").await;
        add(&cluster, "a").await;
        add(&cluster, "b").await;
        let page = get(&cluster, &format!("{MAPS}?limit=1")).await;
        add(&cluster, "c").await;
        cluster.expire_history();

        assert_eq!(
            get(&cluster, &format!("{MAPS}?continue={}", page["metadata"]["continue"].text())).await["code"],
            410
        );
        let mut late = watch(&cluster, MAPS, 6, "").await;
        assert_eq!(next(&mut late).await.unwrap()["object"]["reason"], "Expired");
        assert_eq!(next(&mut late).await, None);

        let mut current = watch(&cluster, MAPS, cluster.resource_version(), "").await;
        add(&cluster, "d").await;
        cluster.close_watches();
        add(&cluster, "unseen").await;
        for (body, expected) in [(&mut early, "abcd"), (&mut current, "d")] {
            let mut names = String::new();
            while let Some(event) = next(body).await {
                names += event.at("object.metadata.name").text();
            }
            assert_eq!(names, expected);
        }
    });
}

#[test]
fn a_long_list_pages_as_of_its_first_page_and_history_is_bounded() {
    simulate(async {
        let cluster = Cluster::new(0);
        let names: Vec<_> = (0..10_050).map(|index| format!("m{index:05}")).collect();
        for name in &names {
            open(&cluster, "POST", MAPS, json!({"metadata": {"name": name}})).await;
        }
        assert_eq!(next(&mut watch(&cluster, MAPS, 4, "").await).await.unwrap()["object"]["code"], 410);

        let (mut seen, mut token) = (Vec::new(), String::new());
        loop {
            let page = get(&cluster, &format!("{MAPS}?limit=500&continue={token}")).await;
            seen.extend(page["items"].list().iter().map(|item| item.at("metadata.name").text().to_owned()));
            assert_eq!(page["metadata"]["remainingItemCount"].int() as usize, names.len() - seen.len());
            let Some(upcoming) = names.get(seen.len()) else { break };
            send(&cluster, "DELETE", &format!("{MAPS}/{upcoming}"), Value::Null).await;
            add(&cluster, &format!("{upcoming}x")).await;
            token = page["metadata"]["continue"].text().to_owned();
        }
        assert_eq!(seen, names);
    });
}

#[test]
fn a_long_chain_of_owners_is_collected_before_the_answer() {
    simulate(async {
        let cluster = Cluster::new(0);
        let mut owner = add(&cluster, "m0").await["metadata"].take();
        for index in 1..2000 {
            let reference = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": owner["name"], "uid": owner["uid"],
                "blockOwnerDeletion": true});
            let child = json!({"metadata": {"name": format!("m{index}"), "ownerReferences": [reference]}});
            owner = send(&cluster, "POST", MAPS, child).await["metadata"].take();
        }
        assert_eq!(cluster.objects_of("v1", "ConfigMap").len(), 2000);
        send(&cluster, "DELETE", &format!("{MAPS}/m0"), json!({"propagationPolicy": "Foreground"})).await;
        assert_eq!(cluster.objects_of("v1", "ConfigMap"), [Value::Null; 0]);
    });
}

#[test]
fn a_new_default_changes_the_hash_closes_watches_and_keeps_versions() {
    simulate(async {
        let cluster = Cluster::new(0);
        send(&cluster, "POST", DEFINITIONS, definition(json!({"type": "integer"}))).await;
        let knot = json!({"apiVersion": "example.com/v1", "kind": "Knot", "metadata": {"name": "a"}});
        let mut knot = send(&cluster, "POST", KNOTS, knot).await;
        let before = get(&cluster, "/openapi/v3").await;
        let (mut body, start) = (watch(&cluster, KNOTS, cluster.resource_version(), "").await, Instant::now());

        let changed = definition(json!({"type": "integer", "default": 3}));
        send(&cluster, "PATCH", &format!("{DEFINITIONS}/knots.example.com"), changed).await;
        assert_eq!((next(&mut body).await, start.elapsed()), (None, Duration::ZERO));
        let after = get(&cluster, "/openapi/v3").await;
        assert_ne!(before["paths"]["apis/example.com/v1"], after["paths"]["apis/example.com/v1"]);
        assert_eq!(before["paths"]["api/v1"], after["paths"]["api/v1"]);
        knot["size"] = 3.into();
        assert_eq!(get(&cluster, KNOTS).await["items"], json!([knot]));
    });
}

#[test]
fn what_is_not_modelled_is_refused_by_name() {
    simulate(async {
        let cluster = Cluster::new(0);
        for (url, named) in [
            ("/api/v1/namespaces/default/pods/a/log", "the log subresource of pods"),
            ("/apis/apps/v1/namespaces/default/deployments/a/scale", "the scale subresource of deployments.apps"),
            ("/api/v1/persistentvolumes/a", "the resource persistentvolumes"),
            ("/apis/storage.k8s.io/v1/storageclasses", "the resource storageclasses.storage.k8s.io"),
            ("/metrics", "the path /metrics"),
        ] {
            assert_eq!(
                get(&cluster, url).await["message"],
                format!("{named} is not supported by the embedded cluster")
            );
        }

        let mut hooked = definition(json!({"type": "integer"}));
        hooked["spec"]["conversion"] = json!({"strategy": "Webhook"});
        let refusal = send(&cluster, "POST", DEFINITIONS, hooked).await;
        assert!(refusal["message"].text().starts_with("a conversion webhook is not supported"), "{refusal}");

        let rule = "isURL(self)";
        send(
            &cluster,
            "POST",
            DEFINITIONS,
            definition(json!({"type": "string", "x-kubernetes-validations": [{"rule": rule}]})),
        )
        .await;
        let knot = json!({"apiVersion": "example.com/v1", "kind": "Knot", "metadata": {"name": "a"}, "size": "big"});
        let refusal = send(&cluster, "POST", KNOTS, knot).await;
        assert!(refusal["message"].text().contains(&format!("{rule:?} is not supported")), "{refusal}");
    });
}

#[test]
fn a_streamed_list_ends_with_a_marked_bookmark() {
    simulate(async {
        let cluster = Cluster::new(0);
        add(&cluster, "a").await;
        let mut plain = open(&cluster, "GET", &format!("{MAPS}?watch=true"), Value::Null).await;
        let streaming = "&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";
        let mut streamed = watch(&cluster, MAPS, 0, streaming).await;
        add(&cluster, "b").await;

        for name in ["a", "b"] {
            assert_eq!(next(&mut plain).await.unwrap().at("object.metadata.name"), name);
        }
        assert_eq!(next(&mut streamed).await.unwrap().at("object.metadata.name"), "a");
        let end = json!({"resourceVersion": "5", "annotations": {"k8s.io/initial-events-end": "true"}});
        assert_eq!(*next(&mut streamed).await.unwrap().at("object.metadata"), end);
        assert_eq!(next(&mut streamed).await.unwrap().at("object.metadata.name"), "b");
    });
}

#[test]
fn a_client_that_prefers_protobuf_gets_json() {
    simulate(async {
        let cluster = Cluster::new(0);
        let ask = async |media_types: &[&str]| {
            let accept: Vec<_> =
                media_types.iter().map(|it| format!("{it};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1")).collect();
            let request = http::Request::get("/api/v1/namespaces").header("accept", accept.join(","));
            let response = cluster.clone().oneshot(request.body(Vec::new().into()).unwrap()).await.unwrap();
            assert_eq!(response.headers()["content-type"], "application/json");
            next(&mut response.into_body()).await.unwrap()
        };
        let protobuf = "application/vnd.kubernetes.protobuf";
        assert_eq!(ask(&[protobuf, "application/json"]).await["items"][0]["kind"], "PartialObjectMetadata");
        assert_eq!(ask(&[protobuf]).await["code"], 406);
    });
}

#[test]
fn a_definition_that_is_forced_out_takes_its_objects_along() {
    simulate(async {
        let (cluster, url) = (Cluster::new(0), format!("{DEFINITIONS}/knots.example.com"));
        send(&cluster, "POST", DEFINITIONS, definition(json!({"type": "integer"}))).await;
        let metadata = json!({"name": "a", "finalizers": ["example.com/hold"]});
        send(&cluster, "POST", KNOTS, json!({"apiVersion": "example.com/v1", "kind": "Knot", "metadata": metadata}))
            .await;
        send(&cluster, "DELETE", &url, Value::Null).await;
        assert_eq!(cluster.objects().len(), 6);
        send(&cluster, "PATCH", &url, json!({"metadata": {"finalizers": null}})).await;
        assert_eq!(cluster.objects().len(), 4);
    });
}

/// A value that mostly fits an OpenAPI node.
fn garble(node: &Value, random: &mut fastrand::Rng) -> Value {
    let node = node["$ref"].as_str().map_or(node, |name| &builtin::OPENAPI[name]);
    let odd = [
        json!(null),
        json!({}),
        json!([]),
        json!([null]),
        json!(""),
        json!("a"),
        json!(-1),
        json!(1.5),
        json!(i64::MAX),
    ];
    match node["type"].text() {
        _ if random.u8(..40) == 0 => random.choice(odd).unwrap(),
        "object" => {
            let share = node["properties"].entries().count().div_ceil(3) as u32;
            let fields = node["properties"]
                .entries()
                .filter(|(name, _)| !["kind", "apiVersion", "metadata"].contains(&name.as_str()));
            let mut field =
                |(name, node): (&String, _)| (random.u32(..share) == 0).then(|| (name.clone(), garble(node, random)));
            Value::Object(fields.filter_map(&mut field).collect())
        }
        "array" => (0..random.u8(..3)).map(|_| garble(&node["items"], random)).collect(),
        "string" if node["format"].is_null() => random.choice(node["enum"].list()).cloned().unwrap_or(json!("a")),
        "string" => Value::Null,
        "boolean" => random.bool().into(),
        _ => random.u8(..3).into(),
    }
}

#[test]
fn any_body_gets_an_answer_and_a_refusal_changes_nothing() {
    const WRITES: [(&str, &str); 5] = [
        ("POST", "json"),
        ("PUT", "json"),
        ("PATCH", "merge-patch+json"),
        ("PATCH", "strategic-merge-patch+json"),
        ("PATCH", "apply-patch+yaml"),
    ];
    simulate(async {
        let (cluster, mut random, mut accepted) = (Cluster::new(0), fastrand::Rng::with_seed(0), 0);
        for _ in 0..10_000 {
            let (kind, (method, media_type)) =
                (random.choice(builtin::kinds()).unwrap(), random.choice(WRITES).unwrap());
            let mut body = garble(&builtin::OPENAPI[builtin::type_name(kind)], &mut random);
            if body.is_object() {
                json_patch::merge(
                    &mut body,
                    &json!({"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"name": "a"}}),
                );
            }
            let root = if kind.group.is_empty() { "api" } else { "apis" };
            let scope = if kind.cluster_scoped { "" } else { "/namespaces/default" };
            let name = if method == "POST" { "" } else { random.choice(["a", "a", "a/status"]).unwrap() };
            let url = format!("/{root}/{}{scope}/{}/{name}?fieldManager=m", kind.api_version, kind.plural);
            let request =
                http::Request::builder().method(method).uri(url).header("accept", "application/json;as=Table");
            let request = request.header("content-type", format!("application/{media_type}"));

            let before = cluster.resource_version();
            let response =
                cluster.clone().oneshot(request.body(body.to_string().into_bytes().into()).unwrap()).await.unwrap();
            accepted += usize::from(response.status().is_success());
            assert!(response.status().is_success() || cluster.resource_version() == before, "{body}");
        }
        assert!(accepted > 1000, "only {accepted} writes reached storage");
    });
}
