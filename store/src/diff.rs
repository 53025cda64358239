//! Field-level differences between two JSON values.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::Serialize;
use serde_json::Value;

/// One field that differs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct FieldChange {
    /// Where it is, such as `spec.ports[0].name`. Empty for the whole value.
    pub field: String,
    /// What it was, if it was there.
    pub old: Option<Value>,
    /// What it is, if it is there.
    pub new: Option<Value>,
}

/// The innermost fields in which two values differ, in order of their names.
pub fn fields(old: &Value, new: &Value) -> Vec<FieldChange> {
    let mut changes = Vec::new();
    compare(String::new(), Some(old), Some(new), &mut changes);
    changes
}

/// Every scalar in a value, by its field.
pub fn leaves(value: &Value) -> BTreeMap<String, &Value> {
    let (mut leaves, mut pending) = (BTreeMap::new(), vec![(String::new(), value)]);
    while let Some((field, value)) = pending.pop() {
        match value {
            Value::Object(members) => {
                pending.extend(members.iter().map(|(name, member)| (member_of(&field, name), member)))
            }
            Value::Array(elements) => {
                pending.extend(elements.iter().enumerate().map(|(i, element)| (format!("{field}[{i}]"), element)))
            }
            _ => drop(leaves.insert(field, value)),
        }
    }
    leaves
}

/// Whether `field` is `outer` or lies inside it. `[]` in `outer`, or no index at all, stands for any index.
pub fn is_within(field: &str, outer: &str) -> bool {
    let outer = outer.trim_start_matches('.');
    let starts = |field: &str, outer: &str| {
        field.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    };
    outer.is_empty()
        || starts(field, outer)
        || starts(&without_indexes(field).replace("[]", ""), &outer.replace("[]", "").replace("[*]", ""))
}

/// `spec.ports[0].name` as `spec.ports[].name`.
pub fn without_indexes(field: &str) -> String {
    let mut is_index = false;
    let is_kept = |c: &char| {
        is_index = *c == '[' || (is_index && *c != ']');
        !is_index || *c == '['
    };
    field.chars().filter(is_kept).collect()
}

fn member_of(field: &str, name: &str) -> String {
    if field.is_empty() { name.into() } else { format!("{field}.{name}") }
}

impl FieldChange {
    /// Whether all that it adds, removes or changes lies within these fields.
    pub fn is_within_any(&self, fields: &[String]) -> bool {
        let is_covered = |field: &str| fields.iter().any(|outer| is_within(field, outer));
        let mut inner = self.old.iter().chain(&self.new).flat_map(leaves).map(|(inner, _)| inner).peekable();
        let joined = |inner: String| {
            if inner.is_empty() || inner.starts_with('[') {
                format!("{}{inner}", self.field)
            } else {
                member_of(&self.field, &inner)
            }
        };
        is_covered(&self.field) || (inner.peek().is_some() && inner.all(|inner| is_covered(&joined(inner))))
    }

    /// Whether the server keeps this field up by itself, on any write.
    pub fn is_bookkeeping(&self) -> bool {
        ["metadata.resourceVersion", "metadata.generation", "metadata.managedFields"]
            .iter()
            .any(|own| self.field.starts_with(own))
    }
}

fn compare(field: String, old: Option<&Value>, new: Option<&Value>, changes: &mut Vec<FieldChange>) {
    match (old, new) {
        _ if old == new => {}
        (Some(Value::Object(old)), Some(Value::Object(new))) => {
            for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                compare(member_of(&field, name), old.get(name), new.get(name), changes);
            }
        }
        (Some(Value::Array(old)), Some(Value::Array(new))) => {
            for index in 0..old.len().max(new.len()) {
                compare(format!("{field}[{index}]"), old.get(index), new.get(index), changes);
            }
        }
        _ => changes.push(FieldChange { field, old: old.cloned(), new: new.cloned() }),
    }
}

impl fmt::Display for FieldChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |value: &Option<Value>| value.as_ref().map_or("(absent)".into(), Value::to_string);
        if !self.field.is_empty() {
            write!(f, "{}: ", self.field)?;
        }
        write!(f, "{} -> {}", show(&self.old), show(&self.new))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_field_lies_within_its_parents_at_any_index() {
        for outer in
            [".spec", "spec.ports", "spec.ports[1]", "spec.ports[].port", "spec.ports[*].port", "spec.ports.port"]
        {
            assert!(is_within("spec.ports[1].port", outer), "{outer}");
        }
        for outer in ["spec.port", "spec.ports[0]", "spec.ports[1].port.x"] {
            assert!(!is_within("spec.ports[1].port", outer), "{outer}");
        }
    }

    #[test]
    fn the_innermost_fields_are_named() {
        let old = json!({"spec": {"ports": [{"port": 80}], "paused": true}, "same": 1});
        let new = json!({"spec": {"ports": [{"port": 81}, 2]}, "same": 1});
        let lines: Vec<_> = fields(&old, &new).iter().map(ToString::to_string).collect();
        assert_eq!(
            lines,
            ["spec.paused: true -> (absent)", "spec.ports[0].port: 80 -> 81", "spec.ports[1]: (absent) -> 2"]
        );
    }
}
