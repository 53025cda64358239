//! `/openapi`, as far as clients need it: a hash that follows the schemas, and what kubectl reads before it patches.

use std::collections::BTreeMap;

use http::Response;
use http_body_util::{BodyExt, Empty};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::{discovery::kinds_in, respond, respond_with};
use crate::{
    Body, builtin,
    failure::{Failure, Result},
    json::Json,
    kind::Kind,
    state::State,
};

pub(super) fn answer(state: &State, path: &[&str]) -> Result<Response<Body>> {
    match path {
        ["v3"] => Ok(respond(200, &index(state))),
        ["v3", "api", version] => Ok(respond(200, &document(state, "", version)?)),
        ["v3", "apis", group, version] => Ok(respond(200, &document(state, group, version)?)),
        // kubectl wants this protobuf document before it applies a List, and accepts one that describes nothing.
        ["v2"] => Ok(respond_with(200, "application/octet-stream", Empty::new().boxed_unsync())),
        _ => Err(Failure::no_route()),
    }
}

fn root(kind: &Kind) -> String {
    format!("{}/{}", if kind.group.is_empty() { "api" } else { "apis" }, kind.api_version)
}

fn index(state: &State) -> Value {
    let mut hashes = BTreeMap::<_, Sha256>::new();
    for kind in state.kinds() {
        let hash = hashes.entry(root(kind)).or_default();
        hash.update(&kind.resource);
        hash.update(kind.custom.as_ref().map_or("", |custom| custom.text()));
    }
    let paths = hashes.into_iter().map(|(root, hash)| {
        let hash = u128::from_be_bytes(hash.finalize()[..16].try_into().expect("a digest is longer than 16 bytes"));
        let entry = json!({"serverRelativeURL": format!("/openapi/v3/{root}?hash={hash:032X}")});
        (root, entry)
    });
    json!({"paths": Map::from_iter(paths)})
}

fn document(state: &State, group: &str, version: &str) -> Result<Value> {
    let (mut paths, mut schemas) = (Map::new(), Map::new());
    for kind in kinds_in(state, group, version) {
        let gvk = json!({"group": group, "version": version, "kind": kind.kind});
        let name = builtin::type_name(kind);
        let mut patches = vec!["apply-patch+yaml", "json-patch+json", "merge-patch+json"];
        if let Some(custom) = &kind.custom {
            schemas.insert(name.clone(), custom.openapi().clone());
        } else {
            include(&name, &mut schemas);
            patches.push("strategic-merge-patch+json");
        }
        schemas[&name]["x-kubernetes-group-version-kind"] = json!([gvk]);

        let scope = if kind.cluster_scoped { "" } else { "/namespaces/{namespace}" };
        let parameter = |name| json!({"name": name, "in": "query", "schema": {"type": "string"}});
        let content: Value = patches.iter().map(|style| (format!("application/{style}"), json!({}))).collect();
        let patch = json!({
            "x-kubernetes-group-version-kind": gvk,
            "parameters": (["dryRun", "fieldManager", "fieldValidation"].map(parameter)),
            "requestBody": {"content": content},
        });
        paths.insert(format!("/{}{scope}/{}/{{name}}", root(kind), kind.plural), json!({"patch": patch}));
    }
    if paths.is_empty() {
        return Err(Failure::no_route());
    }
    let info = json!({"title": "Kubernetes", "version": "v1.34"});
    Ok(json!({"openapi": "3.0.0", "info": info, "paths": paths, "components": {"schemas": schemas}}))
}

/// Adds a built-in type, and those that it refers to.
fn include(name: &str, schemas: &mut Map<String, Value>) {
    if !schemas.contains_key(name) {
        let mut schema = builtin::OPENAPI[name].clone();
        link(&mut schema, schemas);
        schemas.insert(name.to_owned(), schema);
    }
}

fn link(node: &mut Value, schemas: &mut Map<String, Value>) {
    if let Some(name) = node.unset("$ref") {
        include(name.text(), schemas);
        node["allOf"] = json!([{"$ref": format!("#/components/schemas/{}", name.text())}]);
    }
    node.as_object_mut().into_iter().flatten().for_each(|(_, child)| link(child, schemas));
}
