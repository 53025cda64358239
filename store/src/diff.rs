//! Field-level differences between two JSON values.

use std::{collections::BTreeSet, fmt};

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

fn compare(field: String, old: Option<&Value>, new: Option<&Value>, changes: &mut Vec<FieldChange>) {
    match (old, new) {
        _ if old == new => {}
        (Some(Value::Object(old)), Some(Value::Object(new))) => {
            for name in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                let inner = if field.is_empty() { name.clone() } else { format!("{field}.{name}") };
                compare(inner, old.get(name), new.get(name), changes);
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
