//! The structure of a kind, read from OpenAPI. Decoding, defaulting, validation and merging all walk it.

mod decode;
mod format;
mod quantity;
mod validate;

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

use serde_json::Value;

pub(crate) use decode::Decoding;
pub(crate) use format::Format;
pub(crate) use validate::Check;

use crate::json::Json;

#[derive(Clone, Default)]
pub(crate) struct Schema {
    pub(crate) ty: Type,
    pub(crate) format: Format,
    pub(crate) properties: BTreeMap<String, Arc<Schema>>,
    pub(crate) additional: Option<Arc<Schema>>,
    pub(crate) items: Option<Arc<Schema>>,
    pub(crate) list: List,
    /// A map that is owned and replaced as a whole.
    pub(crate) atomic: bool,
    /// Unknown fields are kept.
    pub(crate) open: bool,
    pub(crate) nullable: bool,
    /// The values of absent fields.
    pub(crate) defaults: Vec<(String, Value)>,
    pub(crate) checks: Vec<Check>,
    pub(crate) go: Option<Go>,
}

/// What a built-in type has beyond OpenAPI, because the real server decodes it into a Go value.
#[derive(Clone, Default)]
pub(crate) struct Go {
    /// The fields that Go writes even when nobody has set them.
    pub(crate) zeros: Vec<(String, Value)>,
    /// As a field, this is left out when it is blank.
    pub(crate) omit_blank: bool,
    /// How a strategic merge patch treats this list.
    pub(crate) patch: List,
    /// Sets the defaults that depend on other fields.
    pub(crate) complete: Option<fn(&mut Value)>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Type {
    #[default]
    Any,
    IntOrString,
    Named(&'static str),
}

/// What identifies the items of a list.
#[derive(Clone, Default, PartialEq)]
pub(crate) enum List {
    #[default]
    Atomic,
    Set,
    Map(Vec<String>),
}

pub(crate) static ANYTHING: LazyLock<Schema> =
    LazyLock::new(|| Schema { open: true, nullable: true, ..Schema::default() });

impl Type {
    const NAMES: [&str; 6] = ["object", "array", "string", "integer", "number", "boolean"];

    pub(crate) fn of(value: &Value) -> &'static str {
        match value {
            Value::Null => "null",
            Value::Bool(_) => "boolean",
            Value::Number(number) if number.is_f64() => "number",
            Value::Number(_) => "integer",
            Value::String(_) => "string",
            Value::Array(_) => "array",
            Value::Object(_) => "object",
        }
    }

    pub(crate) fn admits(self, value: &Value) -> bool {
        match self {
            Type::Any => true,
            Type::IntOrString => value.is_string() || value.is_i64(),
            Type::Named(name) => name == Self::of(value) || name == "number" && value.is_number(),
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Type::Any => "anything",
            Type::IntOrString => "integer,string",
            Type::Named(name) => name,
        }
    }
}

impl Schema {
    /// Reads the keywords of one node over `self`. `child` reads the nodes below it.
    pub(crate) fn read(mut self, node: &Value, child: &mut dyn FnMut(&Value) -> Schema) -> Self {
        if let Some(name) = Type::NAMES.into_iter().find(|name| node["type"] == *name) {
            self.ty = Type::Named(name);
        }
        if node["x-kubernetes-int-or-string"] == true || node["format"] == "int-or-string" {
            self.ty = Type::IntOrString;
        }
        if let Some(format) = Format::named(&node["format"]) {
            self.format = format;
        }
        for (name, property) in node["properties"].entries() {
            self.defaults.extend(property.get("default").map(|default| (name.clone(), default.clone())));
            self.properties.insert(name.clone(), Arc::new(child(property)));
        }
        match &node["additionalProperties"] {
            Value::Bool(allowed) => self.open |= allowed,
            Value::Null => {}
            values => self.additional = Some(Arc::new(child(values))),
        }
        if let Some(items) = node.get("items") {
            self.items = Some(Arc::new(child(items)));
        }
        self.list = match node["x-kubernetes-list-type"].text() {
            "set" => List::Set,
            "map" => List::Map(node["x-kubernetes-list-map-keys"].strings().map(str::to_owned).collect()),
            _ => List::Atomic,
        };
        self.atomic |= node["x-kubernetes-map-type"] == "atomic";
        self.open |= node["x-kubernetes-preserve-unknown-fields"] == true;
        self.nullable = node["nullable"] == true;
        self.checks.extend(node.entries().filter_map(|(keyword, _)| Check::read(keyword, node, child)));
        self
    }

    /// The schema of a field, unless the field is unknown.
    pub(crate) fn field(&self, name: &str) -> Option<&Schema> {
        let known = self.properties.get(name).or(self.additional.as_ref());
        known.map(Arc::as_ref).or_else(|| self.open.then(|| &*ANYTHING))
    }

    pub(crate) fn field_or_any(&self, name: &str) -> &Schema {
        self.field(name).unwrap_or(&ANYTHING)
    }

    pub(crate) fn item(&self) -> &Schema {
        self.items.as_deref().unwrap_or(&ANYTHING)
    }

    /// What tells an item of this list from the others: its key fields, or the item itself in a set.
    pub(crate) fn identity(&self, item: &Value) -> Value {
        let List::Map(keys) = &self.list else { return item.clone() };
        let schema = self.item();
        let implied = || schema.defaults.iter().chain(schema.go.iter().flat_map(|go| &go.zeros));
        let field = |key: &String| {
            let value = item.get(key).or_else(|| implied().find(|(name, _)| name == key).map(|(_, value)| value))?;
            Some((key.clone(), value.clone()))
        };
        Value::Object(keys.iter().filter_map(field).collect())
    }
}
