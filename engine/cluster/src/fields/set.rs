//! A set of fields, in the form of `fieldsV1`: a tree of `f:name`, `k:{keys}` and `v:value` steps.

use std::collections::BTreeMap;

use compact_str::{CompactString, format_compact};
use serde::{Serialize, Serializer, ser::SerializeMap};
use serde_json::Value;

use crate::{
    json::Json,
    schema::{List, Schema},
};

#[derive(Clone, Default, PartialEq)]
pub(super) struct Fields {
    /// Whether this node is in the set itself, besides leading to others.
    pub(super) member: bool,
    /// No child is empty.
    pub(super) children: BTreeMap<CompactString, Fields>,
}

pub(super) fn field_step(name: &str) -> CompactString {
    let mut step = CompactString::const_new("f:");
    step.push_str(name);
    step
}

pub(super) fn item_step(list: &Schema, item: &Value) -> CompactString {
    format_compact!("{}:{}", if list.list == List::Set { 'v' } else { 'k' }, list.identity(item))
}

/// The parts of a value that can have owners of their own, in the order of their steps.
fn parts<'a>(value: Option<&'a Value>, schema: &'a Schema) -> Vec<(CompactString, &'a Value, &'a Schema)> {
    match value {
        Some(Value::Object(fields)) if !schema.atomic => {
            fields.iter().map(|(name, field)| (field_step(name), field, schema.field_or_any(name))).collect()
        }
        Some(Value::Array(items)) if schema.list != List::Atomic => {
            let mut parts: Vec<_> = items.iter().map(|item| (item_step(schema, item), item, schema.item())).collect();
            parts.sort_by(|a, b| a.0.cmp(&b.0));
            parts
        }
        _ => Vec::new(),
    }
}

impl Fields {
    /// The fields that applying `value` claims.
    pub(super) fn claimed_by(value: &Value, schema: &Schema) -> Self {
        let parts = parts(Some(value), schema);
        let is_keyed_list = value.is_array() && schema.list != List::Atomic;
        let mut claimed = Self { member: parts.is_empty() && !is_keyed_list, ..Self::default() };
        for (step, part, part_schema) in parts {
            let mut child = Self::claimed_by(part, part_schema);
            // Items and map entries exist only because someone wants them. A declared field is just a way down.
            child.member |= is_keyed_list || !schema.properties.contains_key(&step[2..]);
            claimed.adopt(step, child);
        }
        claimed
    }

    /// The fields that were added or changed, and those that were removed.
    pub(super) fn diff(old: Option<&Value>, new: Option<&Value>, schema: &Schema) -> (Self, Self) {
        let (mut changed, mut removed) = (Self::default(), Self::default());
        if old == new {
            return (changed, removed);
        }
        let (before, after) = (parts(old, schema), parts(new, schema));
        let became_leaf = after.is_empty() && (before.is_empty() || new.is_some_and(|new| !is_container(new)));
        changed.member = new.is_some() && (old.is_none() || became_leaf);
        removed.member = new.is_none();

        let mut compare = |step: CompactString, old, new, schema| {
            let (changed_below, removed_below) = Self::diff(old, new, schema);
            removed.adopt(step.clone(), removed_below);
            changed.adopt(step, changed_below);
        };
        let mut before = before.into_iter().peekable();
        for (step, new, schema) in after {
            while let Some((gone, old, schema)) = before.next_if(|(earlier, ..)| *earlier < step) {
                compare(gone, Some(old), None, schema);
            }
            let old = before.next_if(|(same, ..)| *same == step).map(|(_, old, _)| old);
            compare(step, old, Some(new), schema);
        }
        before.for_each(|(gone, old, schema)| compare(gone, Some(old), None, schema));
        (changed, removed)
    }

    pub(super) fn from_json(tree: &Value) -> Self {
        let children = tree.entries().filter(|(step, _)| *step != ".").map(|(step, below)| {
            (step.into(), Self { member: below.is_blank() || below.get(".").is_some(), ..Self::from_json(below) })
        });
        Self { member: false, children: children.collect() }
    }

    fn adopt(&mut self, step: CompactString, child: Self) {
        if !child.is_empty() {
            self.children.insert(step, child);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.member && self.children.is_empty()
    }

    pub(super) fn add(&mut self, other: Self) {
        self.member |= other.member;
        if self.children.is_empty() {
            self.children = other.children;
        } else {
            other.children.into_iter().for_each(|(step, child)| self.children.entry(step).or_default().add(child));
        }
    }

    pub(super) fn subtract(&mut self, other: &Self) {
        self.member &= !other.member;
        self.children.retain(|step, child| {
            if let Some(other) = other.children.get(step) {
                child.subtract(other);
            }
            !child.is_empty()
        });
    }

    pub(super) fn intersection(&self, other: &Self) -> Self {
        let mut common = Self { member: self.member && other.member, ..Self::default() };
        for (step, theirs) in &other.children {
            if let Some(ours) = self.children.get(step) {
                common.adopt(step.clone(), ours.intersection(theirs));
            }
        }
        common
    }

    /// The members, as a conflict names them: `.spec.containers[name="web"].image`.
    pub(super) fn paths(&self, prefix: &str) -> Vec<String> {
        let path = |step: &str| match step.split_once(':') {
            Some(("k", keys)) => {
                let keys: Value = serde_json::from_str(keys).unwrap_or_default();
                let keys: Vec<_> = keys.entries().map(|(key, value)| format!("{key}={value}")).collect();
                format!("{prefix}[{}]", keys.join(","))
            }
            Some(("v", value)) => format!("{prefix}[={value}]"),
            _ => format!("{prefix}.{}", step.trim_start_matches("f:")),
        };
        let members = self.children.iter().filter(|(_, child)| child.member).map(|(step, _)| path(step));
        members.chain(self.children.iter().flat_map(|(step, child)| child.paths(&path(step)))).collect()
    }
}

fn is_container(value: &Value) -> bool {
    value.is_object() || value.is_array() || value.is_null()
}

impl Serialize for Fields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        if self.member && !self.children.is_empty() {
            map.serialize_entry(".", &Self::default())?;
        }
        self.children.iter().try_for_each(|(step, child)| map.serialize_entry(step, child))?;
        map.end()
    }
}
