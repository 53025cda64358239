//! What the cluster says about itself: its version, health, groups and resources.

use std::{cmp::Reverse, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::Response;
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{respond, respond_with};
use crate::{
    Body,
    failure::{Failure, Result, qualified},
    json::Json,
    kind::Kind,
    state::{DEFINITIONS, NAMESPACES, State},
};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
const STATUS_VERBS: [&str; 3] = ["get", "patch", "update"];

/// What a real server has and this one lacks: whole groups, and resources in the groups that it has.
const UNMODELLED: &str = "admissionregistration.k8s.io apiregistration.k8s.io authentication.k8s.io \
    authorization.k8s.io autoscaling certificates.k8s.io flowcontrol.apiserver.k8s.io node.k8s.io resource.k8s.io \
    scheduling.k8s.io storage.k8s.io bindings componentstatuses limitranges persistentvolumes podtemplates \
    replicationcontrollers resourcequotas watch controllerrevisions.apps ingressclasses.networking.k8s.io \
    ipaddresses.networking.k8s.io networkpolicies.networking.k8s.io servicecidrs.networking.k8s.io";

/// Why there is no such resource. A 404 for one that a real server has would read as "no such object".
pub(super) fn unknown(state: &State, group: &str, version: &str, plural: &str) -> Failure {
    let resource = qualified(plural, group);
    if UNMODELLED.split(' ').any(|lacking| lacking == group || lacking == resource && version == "v1") {
        return Failure::unsupported(format!("the resource {}", resource.trim_start_matches('.')));
    }
    let is_builtin = state.kinds().any(|kind| kind.group == group && kind.custom.is_none());
    if is_builtin { Failure::no_route() } else { Failure::no_page() }
}

pub(super) fn answer(state: &State, path: &[&str], accept: &str) -> Result<Response<Body>> {
    let value = match path {
        ["healthz" | "livez" | "readyz"] => {
            return Ok(respond_with(200, "text/plain", Full::from("ok").boxed_unsync()));
        }
        ["version"] => json!({
            "major": "1", "minor": "34", "gitVersion": "v1.34.3+decklog", "gitCommit": "", "gitTreeState": "",
            "buildDate": "", "goVersion": "", "compiler": "rustc", "platform": "embedded",
        }),
        [root @ ("api" | "apis")] if accept.contains("v=v2;as=APIGroupDiscoveryList") => {
            let groups = if *root == "api" { vec![""] } else { named_groups(state) };
            let items: Vec<_> = groups.iter().map(|group| aggregated(state, group)).collect();
            let list = json!({
                "kind": "APIGroupDiscoveryList", "apiVersion": "apidiscovery.k8s.io/v2", "metadata": {}, "items": items,
            });
            return Ok(respond_with(200, AGGREGATED, Full::from(list.to_string()).boxed_unsync()));
        }
        ["api"] => json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []}),
        ["apis"] => {
            let groups: Vec<_> = named_groups(state).iter().map(|name| group(state, name)).collect();
            json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": groups})
        }
        ["apis", name] if named_groups(state).contains(name) => {
            let mut group = group(state, name);
            group["kind"] = "APIGroup".into();
            group["apiVersion"] = "v1".into();
            group
        }
        ["apis", name] => return Err(unknown(state, name, "", "")),
        ["api", version] => resources(state, "", version)?,
        ["apis", group, version] => resources(state, group, version)?,
        _ => return Err(Failure::unsupported(format!("the path /{}", path.join("/")))),
    };
    Ok(respond(200, &value))
}

fn named_groups(state: &State) -> Vec<&str> {
    let mut groups = Vec::new();
    for group in state.kinds().map(|kind| kind.group.as_str()) {
        if !group.is_empty() && !groups.contains(&group) {
            groups.push(group);
        }
    }
    groups
}

/// The preferred version comes first.
fn versions<'a>(state: &'a State, group: &str) -> Vec<&'a str> {
    let mut versions: Vec<_> = state.kinds().filter(|it| it.group == group).map(|it| it.version.as_str()).collect();
    versions.sort_by_key(|version| Reverse(kube::core::Version::parse(version).priority()));
    versions.dedup();
    versions
}

pub(super) fn kinds_in<'a>(state: &'a State, group: &'a str, version: &'a str) -> impl Iterator<Item = &'a Arc<Kind>> {
    state.kinds().filter(move |kind| kind.group == group && kind.version == version)
}

fn group(state: &State, name: &str) -> Value {
    let entry = |version| json!({"groupVersion": format!("{name}/{version}"), "version": version});
    let versions: Vec<_> = versions(state, name).into_iter().map(entry).collect();
    json!({"name": name, "preferredVersion": versions[0], "versions": versions})
}

/// Adds what both forms of discovery say about a resource.
fn describe(kind: &Kind, mut resource: Value) -> Value {
    let verbs = match kind.custom {
        None => ["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"],
        Some(_) => ["delete", "deletecollection", "get", "list", "patch", "create", "update", "watch"],
    };
    resource["verbs"] =
        verbs.into_iter().filter(|verb| (*verb, &*kind.resource) != ("deletecollection", NAMESPACES)).collect();
    resource.set("shortNames", kind.short_names.clone());
    resource.set("categories", kind.categories.clone());
    resource
}

fn resources(state: &State, group: &str, version: &str) -> Result<Value> {
    let first = kinds_in(state, group, version).next().ok_or_else(|| unknown(state, group, version, ""))?;
    let mut resources = Vec::new();
    for kind in kinds_in(state, group, version) {
        let entry = |name: String, singular: &str| {
            json!({"name": name, "singularName": singular, "namespaced": !kind.cluster_scoped, "kind": kind.kind,
                "verbs": STATUS_VERBS})
        };
        let (mut resource, stored) = (entry(kind.plural.clone(), &kind.singular), state.storage_kind(&kind.storage));
        let version = if stored.resource == DEFINITIONS { "v1beta1" } else { &stored.version };
        let hash = Sha256::digest(format!("{}/{version}/{}", stored.group, stored.kind));
        resource["storageVersionHash"] = BASE64_STANDARD.encode(&hash[..8]).into();
        resources.push(describe(kind, resource));
        resources.extend(kind.status.then(|| entry(format!("{}/status", kind.plural), "")));
    }
    let mut list = json!({"kind": "APIResourceList", "groupVersion": first.api_version, "resources": resources});
    list.set("apiVersion", (!group.is_empty()).then_some("v1"));
    Ok(list)
}

fn aggregated(state: &State, group: &str) -> Value {
    let resource = |kind: &Arc<Kind>| {
        let response = json!({"group": kind.group, "version": kind.version, "kind": kind.kind});
        let status = json!([{"subresource": "status", "responseKind": response, "verbs": STATUS_VERBS}]);
        let scope = if kind.cluster_scoped { "Cluster" } else { "Namespaced" };
        let mut resource = json!({
            "resource": kind.plural, "singularResource": kind.singular, "responseKind": response, "scope": scope,
        });
        resource.set("subresources", kind.status.then_some(status));
        describe(kind, resource)
    };
    let version = |version| {
        let resources: Vec<_> = kinds_in(state, group, version).map(resource).collect();
        json!({"version": version, "resources": resources, "freshness": "Current"})
    };
    json!({"metadata": {"name": group}, "versions": Value::from_iter(versions(state, group).into_iter().map(version))})
}
