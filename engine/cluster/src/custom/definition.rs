//! What makes a CustomResourceDefinition acceptable.

use regex::Regex;
use serde_json::Value;

use super::read_schema;
use crate::{
    failure::{Causes, Failure, Result},
    json::{Json, NULL, Path},
    state::State,
};

pub(crate) fn prepare(state: &State, definition: &mut Value, causes: &mut Causes) -> Result<()> {
    let mut stored = definition["status"]["storedVersions"].list().to_vec();
    let (name, spec) = (definition["metadata"]["name"].text(), &definition["spec"]);
    let (group, versions) = (spec["group"].text(), spec["versions"].list());
    refuse_unmodelled(state, name, spec)?;

    if name != format!("{}.{group}", spec["names"]["plural"].text()) {
        causes.invalid("metadata.name", name, r#"must be spec.names.plural+"."+spec.group"#);
    }
    if !group.contains('.') {
        causes.invalid("spec.group", group, "should be a domain with at least one dot");
    }
    let is_protected = ["k8s.io", "kubernetes.io"].iter().any(|own| format!(".{group}").ends_with(&format!(".{own}")));
    if is_protected && definition["metadata"]["annotations"]["api-approved.kubernetes.io"].is_null() {
        causes.required("metadata.annotations[api-approved.kubernetes.io]");
    }
    causes.one_of("spec.scope", &spec["scope"], &["Cluster", "Namespaced"]);

    let storage: Vec<_> = versions.iter().filter(|version| version["storage"] == true).collect();
    if storage.len() != 1 {
        causes.invalid("spec.versions", Value::Null, "must have exactly one version marked as storage version");
    }
    stored.extend(storage.first().map(|version| version["name"].clone()).filter(|name| !stored.contains(name)));
    if stored.is_empty() || storage.len() > 1 {
        causes.invalid("status.storedVersions", stored.clone(), "must have the storage version");
    }
    for (index, name) in stored.iter().enumerate() {
        if !versions.iter().any(|version| version["name"] == *name) {
            causes.invalid(format!("status.storedVersions[{index}]"), name.clone(), "must appear in spec.versions");
        }
    }

    // The real server reports a schema that all versions share under the name that it had in v1beta1.
    let is_shared = versions.windows(2).all(|pair| pair[0]["schema"] == pair[1]["schema"]);
    for (index, version) in versions.iter().enumerate() {
        let own_path = format!("spec.versions[{index}].schema.openAPIV3Schema");
        match &version["schema"]["openAPIV3Schema"] {
            Value::Null => causes.required(own_path),
            root if !is_shared => check_structure(root, &own_path, causes),
            root if index == 0 => check_structure(root, "spec.validation.openAPIV3Schema", causes),
            _ => {}
        }
    }
    definition["status"]["storedVersions"] = stored.into();
    Ok(())
}

fn refuse_unmodelled(state: &State, name: &str, spec: &Value) -> Result<()> {
    if spec["conversion"]["strategy"] == "Webhook" {
        return Err(Failure::unsupported("a conversion webhook"));
    }
    let mut others = state.kinds().filter(|other| other.custom.is_none() || other.resource != name);
    match others
        .find(|other| other.resource == name || spec["group"] == other.group && spec["names"]["kind"] == other.kind)
    {
        Some(other) => Err(Failure::unsupported(format!("a definition whose names clash with {}", other.resource))),
        None => Ok(()),
    }
}

/// A schema must be structural: it gives the type of everything that it describes.
fn check_structure(node: &Value, path: &str, causes: &mut Causes) {
    let is_free = node["x-kubernetes-preserve-unknown-fields"] == true || node["x-kubernetes-int-or-string"] == true;
    if node["type"].is_blank() && !is_free {
        causes.required(format!("{path}.type"));
    } else if !node["type"].is_blank() {
        let types = ["array", "boolean", "integer", "number", "object", "string"];
        causes.one_of(format!("{path}.type"), &node["type"], &types);
    }
    if node["type"] == "array" && node["items"].is_null() {
        causes.required(format!("{path}.items"));
    }
    if node["uniqueItems"] == true {
        causes.forbidden(format!("{path}.uniqueItems"), "uniqueItems cannot be set to true");
    }
    if node.get("$ref").is_some() {
        causes.forbidden(format!("{path}.$ref"), "$ref is not supported");
    }
    if !node["properties"].is_blank() && node.get("additionalProperties").is_some_and(|more| more != true) {
        causes.forbidden(format!("{path}.additionalProperties"), "additionalProperties and properties are exclusive");
    }
    if let Some(Err(error)) = node["pattern"].as_str().map(Regex::new) {
        causes.invalid(format!("{path}.pattern"), node["pattern"].clone(), error);
    }
    if node["x-kubernetes-list-type"] == "map" && node["x-kubernetes-list-map-keys"].is_blank() {
        causes.required(format!("{path}.x-kubernetes-list-map-keys"));
    }
    for key in node["x-kubernetes-list-map-keys"].strings() {
        let items = &node["items"];
        if !items["required"].strings().any(|name| name == key) && items["properties"][key]["default"].is_null() {
            causes.required(format!("{path}.items.properties[{key}].default"));
        }
    }
    if let Some(default) = node.get("default") {
        read_schema(node).validate(default, &NULL, Path::Field(&Path::Root, &format!("{path}.default")), causes);
    }

    for (name, property) in node["properties"].entries() {
        check_structure(property, &format!("{path}.properties[{name}]"), causes);
    }
    for keyword in ["items", "additionalProperties"].into_iter().filter(|keyword| node[keyword].is_object()) {
        check_structure(&node[keyword], &format!("{path}.{keyword}"), causes);
    }
}
