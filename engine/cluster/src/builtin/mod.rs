//! The built-in kinds. Three tables describe them, and are read once per process; the rest of this folder is what a
//! table cannot say.
//!
//! `openapi.json` is kube-apiserver's own OpenAPI without the descriptions. The conformance suite writes and checks it.

mod defaults;
mod pod;
mod prepare;
mod rules;
mod service;

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use serde_json::{Value, json};

pub(crate) use prepare::{TEMPLATE_GENERATION, convert_event};
pub(crate) use rules::check_metadata;
pub(crate) use service::Addresses;

use crate::{
    json::{Json, Path},
    kind::Kind,
    schema::{Check, Format, Go, List, Schema},
};

pub(crate) static OPENAPI: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("openapi.json")).expect("openapi.json is JSON"));

static TYPES: LazyLock<BTreeMap<String, Schema>> = LazyLock::new(|| {
    let notes = serde_saphyr::from_str(include_str!("types.yaml")).expect("types.yaml is YAML");
    let mut types = Types { notes, built: BTreeMap::new() };
    OPENAPI.entries().for_each(|(name, _)| drop(types.named(name)));
    types.built
});

static KINDS: LazyLock<Vec<Arc<Kind>>> = LazyLock::new(|| {
    let kinds: Vec<Kind> = serde_saphyr::from_str(include_str!("kinds.yaml")).expect("kinds.yaml lists kinds");
    let finish = |kind: Kind| {
        let schema = Arc::new(TYPES[&type_name(&kind)].clone());
        let names = if kind.names == Format::Any { Format::DnsSubdomain } else { kind.names };
        let (singular, list_kind) = (kind.kind.to_lowercase(), format!("{}List", kind.kind));
        Kind { version: "v1".into(), singular, list_kind, names, ..kind }.finish(schema)
    };
    kinds.into_iter().map(finish).collect()
});

pub(crate) fn kinds() -> &'static [Arc<Kind>] {
    &KINDS
}

pub(crate) fn metadata_schema() -> Schema {
    TYPES["meta.ObjectMeta"].clone()
}

/// The name of a kind's type in the tables, such as `rbac.Role`.
pub(crate) fn type_name(kind: &Kind) -> String {
    format!("{}.{}", kind.group.split('.').next().filter(|group| !group.is_empty()).unwrap_or("core"), kind.kind)
}

struct Types {
    notes: Value,
    built: BTreeMap<String, Schema>,
}

impl Types {
    fn named(&mut self, name: &str) -> Schema {
        if let Some(schema) = self.built.get(name) {
            return schema.clone();
        }
        let (mut node, notes) = (OPENAPI[name].clone(), self.notes[name].clone());
        let required = node.unset("required").unwrap_or_default();
        node.set("notBlank", notes["require"].clone());
        match name {
            "meta.MicroTime" => node["format"] = "micro-time".into(),
            "resource.Quantity" => node["format"] = "quantity".into(),
            "meta.FieldsV1" => node["additionalProperties"] = true.into(),
            _ => {}
        }

        let mut zeros = Vec::new();
        for (field, property) in node.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten() {
            let is_required = required.strings().any(|required| required == field);
            if let Some(mut zero) = notes["zero"].get(field).cloned().or(take_zero(name, field, property, is_required))
            {
                if zero.is_object() {
                    self.read(property)
                        .decode(&mut zero, Path::Root, &mut Default::default())
                        .expect("an empty struct decodes");
                }
                zeros.push((field.clone(), zero));
            }
            annotate(field, property, &notes);
        }
        let mut schema = self.read(&node);
        schema.checks.extend(rules::of_type(name).map(Check::Rule));
        schema.go = Some(Go { zeros, complete: defaults::of_type(name), ..Go::default() });
        self.built.insert(name.to_owned(), schema.clone());
        schema
    }

    fn read(&mut self, node: &Value) -> Schema {
        let base = node["$ref"].as_str().map(|name| self.named(name)).unwrap_or_default();
        let mut schema = base.read(node, &mut |child| self.read(child));
        let go = schema.go.get_or_insert_default();
        go.omit_blank = node["omit"] == true;
        if node["x-kubernetes-patch-strategy"].text().contains("merge") {
            let key = node["x-kubernetes-patch-merge-key"].as_str();
            go.patch = key.map_or(List::Set, |key| List::Map(vec![key.to_owned()]));
        }
        schema
    }
}

/// What Go writes for a field that is unset, if anything. OpenAPI gives most of those as blank defaults.
fn take_zero(type_name: &str, field: &str, property: &mut Value, is_required: bool) -> Option<Value> {
    if property.get("default").is_some_and(Json::is_blank) {
        // The name in a reference is the one field that has a blank default and is still left out.
        return property.unset("default").filter(|_| is_required || field != "name");
    }
    let writes_null_times = ["Condition", "Event", "ContainerState"].iter().any(|part| type_name.contains(part));
    match property["$ref"].text() {
        "intstr.IntOrString" if is_required => Some(json!(0)),
        "meta.Time" | "meta.MicroTime" if writes_null_times => Some(Value::Null),
        _ => is_required.then_some(Value::Null),
    }
}

/// Turns the notes on a type into keywords of one of its properties.
fn annotate(field: &str, property: &mut Value, notes: &Value) {
    let listed = |note: &str| notes[note].strings().any(|listed| listed == field);
    let has_length = matches!(property["type"].text(), "string" | "array" | "object");
    property["omit"] = (has_length && !listed("keep") || listed("omit") || field == "readOnly").into();
    property.or("default", notes["default"][field].clone());
    property.or("format", notes["format"][field].clone());
    property.or("minimum", notes["range"][field][0].clone());
    property.or("maximum", notes["range"][field][1].clone());
}
