//! The embedded cluster's description of the built-in kinds is the real server's.

use std::{collections::BTreeMap, env, fs};

use decklog_cluster::Cluster;
use decklog_tests::Server;
use http::Request;
use kube::Client;
use serde_json::{Value, json};

use crate::side::send;

const TABLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../engine/cluster/src/builtin/openapi.json");

async fn get(client: &Client, path: &str) -> Value {
    let mut answer = send(client, Request::get(path), &Value::Null).await;
    assert_eq!(answer["status"], 200, "{path}");
    answer["body"].take()
}

/// Each group version of the embedded cluster, such as `apis/apps/v1`, with its resources.
async fn served() -> Vec<(String, Vec<Value>)> {
    let (client, mut served) = (Cluster::new(0).client(), Vec::new());
    for root in get(&client, "/openapi/v3").await["paths"].as_object().unwrap().keys() {
        served.push((root.clone(), get(&client, &format!("/{root}")).await["resources"].as_array().unwrap().clone()));
    }
    served
}

#[tokio::test]
async fn every_resource_is_discovered_as_on_the_real_server() {
    let Some(server) = Server::shared().await else { return };
    for (root, resources) in served().await {
        let real = get(&server.client(), &format!("/{root}")).await["resources"].take();
        for resource in resources {
            let theirs = real.as_array().unwrap().iter().find(|it| it["name"] == resource["name"]).unwrap();

            assert_eq!(*theirs, resource);
        }
    }
}

/// With `DECKLOG_BLESS` set this rewrites the table.
#[tokio::test]
async fn the_table_of_types_is_the_real_servers() {
    let Some(server) = Server::shared().await else { return };
    let mut types = BTreeMap::new();
    for (root, resources) in served().await {
        let all = get(&server.client(), &format!("/openapi/v3/{root}")).await["components"]["schemas"].take();
        let group = root.strip_prefix("apis/").unwrap_or_default().trim_end_matches("/v1");
        for (name, schema) in all.as_object().unwrap() {
            let gvk = &schema["x-kubernetes-group-version-kind"][0];
            if gvk["group"] == group && resources.iter().any(|resource| resource["kind"] == gvk["kind"]) {
                include(name, &all, &mut types);
            }
        }
    }
    let lines: Vec<_> = types.iter().map(|(name, schema)| format!("{name:?}:{schema}")).collect();
    let table = format!("{{\n{}\n}}\n", lines.join(",\n"));
    if env::var_os("DECKLOG_BLESS").is_some() {
        fs::write(TABLE, &table).unwrap();
    }
    assert!(fs::read_to_string(TABLE).unwrap() == table, "openapi.json is out of date: run with DECKLOG_BLESS=1");
}

/// Adds a type and those that it refers to. Returns its short name, such as `core.Pod`.
fn include(name: &str, all: &Value, types: &mut BTreeMap<String, Value>) -> String {
    let parts: Vec<_> = name.split('.').filter(|part| *part != "v1").collect();
    let short = parts[parts.len() - 2..].join(".");
    if !types.contains_key(&short) {
        // The one recursive type is read by the code for custom resources.
        let opaque = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let schema = if short.ends_with("JSONSchemaProps") { opaque } else { strip(&all[name], all, types) };
        types.insert(short.clone(), schema);
    }
    short
}

fn strip(node: &Value, all: &Value, types: &mut BTreeMap<String, Value>) -> Value {
    let mut kept = json!({});
    for (keyword, value) in node["allOf"][0].as_object().into_iter().chain(node.as_object()).flatten() {
        kept[keyword] = match keyword.as_str() {
            "$ref" => include(value.as_str().unwrap().rsplit('/').next().unwrap(), all, types).into(),
            "properties" => value.as_object().unwrap().iter().map(|(name, it)| (name, strip(it, all, types))).collect(),
            "items" | "additionalProperties" => {
                let mut element = strip(value, all, types);
                element.as_object_mut().unwrap().remove("default");
                element
            }
            "allOf" | "oneOf" | "description" | "x-kubernetes-unions" | "x-kubernetes-group-version-kind" => continue,
            _ => value.clone(),
        };
    }
    kept
}
