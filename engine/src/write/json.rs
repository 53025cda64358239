//! Comparing and merging objects as JSON, which has the fields that a Rust type does not model.

use std::io;

use serde::Serialize;
use serde_json::{Map, Serializer, Value, ser::Formatter};

/// The members by which Kubernetes tells the elements of a list apart.
const IDENTITIES: [&str; 7] = ["name", "type", "uid", "mountPath", "containerPort", "port", "ip"];

/// Spells an `f32` as a [`Value`] does, so that a number is the same whichever call writes it.
struct WideFloats;

impl Formatter for WideFloats {
    fn write_f32<W: ?Sized + io::Write>(&mut self, writer: &mut W, value: f32) -> io::Result<()> {
        self.write_f64(writer, value.into())
    }
}

/// The JSON of an object, without building a [`Value`] first.
pub(crate) fn to_string(object: &impl Serialize) -> serde_json::Result<String> {
    let mut json = Vec::with_capacity(1024);
    object.serialize(&mut Serializer::with_formatter(&mut json, WideFloats))?;
    Ok(String::from_utf8_lossy_owned(json))
}

/// Makes in `stored` the edit that turned `old` into `new`. `old` is what a Rust type kept of `stored`.
pub(crate) fn carry(old: &Value, new: &Value, stored: &mut Value) {
    match (old, new, stored) {
        (Value::Object(old), Value::Object(new), Value::Object(stored)) => {
            for (name, old) in old {
                if !old.is_null() && new.get(name).is_none_or(Value::is_null) {
                    stored.remove(name);
                }
            }
            for (name, new) in new.iter().filter(|(_, new)| !new.is_null()) {
                carry(old.get(name).unwrap_or(&Value::Null), new, stored.entry(name).or_insert(Value::Null));
            }
        }
        (Value::Array(old), Value::Array(new), Value::Array(stored)) if old.len() == stored.len() => {
            let element = |(new, origin): (&Value, Option<usize>)| {
                let (old, mut element) =
                    origin.map_or((&Value::Null, Value::Null), |at| (&old[at], stored[at].clone()));
                carry(old, new, &mut element);
                element
            };
            *stored = new.iter().zip(origins(old, new)).map(element).collect();
        }
        (old, new, stored) if old == new && !stored.is_null() => {}
        (_, new, stored) => *stored = without_nulls(new.clone()),
    }
}

/// The element of `old` that each of `new` came from: an equal one, one with its identity, or else the next that has
/// no identity.
fn origins(old: &[Value], new: &[Value]) -> Vec<Option<usize>> {
    let tests: [fn(&Value, &Value) -> bool; 2] = [|a, b| a == b, |a, b| identity(a) == identity(b)];
    let (mut origins, mut unclaimed) = (vec![None; new.len()], Vec::from_iter(0..old.len()));
    for is_same in tests {
        for (new, origin) in new.iter().zip(&mut origins).filter(|(_, origin)| origin.is_none()) {
            *origin = unclaimed.iter().position(|at| is_same(&old[*at], new)).map(|found| unclaimed.remove(found));
        }
    }
    origins
}

fn identity(element: &Value) -> Option<&Value> {
    IDENTITIES.iter().find_map(|name| element.get(name).filter(|value| !value.is_null()))
}

/// Both edits of `base`, unless they change one field in different ways. Conditions count as fields.
pub(crate) fn merge(base: &Value, ours: &Value, theirs: &Value) -> Option<Value> {
    if base == ours || ours == theirs {
        return Some(theirs.clone());
    }
    if base == theirs {
        return Some(ours.clone());
    }
    if let (Value::Object(our_members), Value::Object(their_members)) = (ours, theirs) {
        let names = their_members.keys().chain(our_members.keys().filter(|name| !their_members.contains_key(*name)));
        let merged = names.map(|name| Some((name.clone(), merge(&base[name], &ours[name], &theirs[name])?)));
        return merged.filter(|member| member.as_ref().is_none_or(|(_, value)| !value.is_null())).collect();
    }
    let by_type = |list: &Value| -> Option<Value> {
        let elements = if list.is_null() { &[][..] } else { list.as_array()? };
        let typed = elements.iter().map(|element| Some((element["type"].as_str()?.into(), element.clone())));
        typed.collect::<Option<Map<_, _>>>().filter(|types| types.len() == elements.len()).map(Value::Object)
    };
    let mut merged = merge(&by_type(base)?, &by_type(ours)?, &by_type(theirs)?)?;
    let in_order = theirs.as_array().into_iter().chain(ours.as_array()).flatten();
    Some(in_order.filter_map(|element| merged.as_object_mut()?.remove(element["type"].as_str()?)).collect())
}

/// The merge patch that turns `old` into `new`.
pub(crate) fn patch(old: &Value, new: &Value) -> Value {
    let (Value::Object(old_members), Value::Object(new_members)) = (old, new) else { return new.clone() };
    let names = old_members.keys().chain(new_members.keys()).filter(|name| old[name] != new[name]);
    names.map(|name| (name.clone(), patch(&old[name], &new[name]))).collect()
}

/// Whether applying `wanted` is sure to leave `live` as it is.
///
/// Other writers and the server's defaults may add members, except to what an apply replaces whole: a selector, or a
/// list whose elements have no identity.
pub(crate) fn covers(live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        (Value::Object(_), Value::Object(members)) => members.iter().all(|(name, wanted)| match &**name {
            _ if name == "selector" || name.ends_with("Selector") => live[name] == *wanted,
            // The server drops these when they are empty. Elsewhere `{}` may mean something, as in `emptyDir`.
            "labels" | "annotations" | "data" | "binaryData" if wanted.as_object().is_some_and(Map::is_empty) => true,
            _ => covers(&live[name], wanted),
        }),
        (Value::Array(live), Value::Array(wanted)) => {
            let fits = |(live, wanted)| if identity(wanted).is_some() { covers(live, wanted) } else { live == wanted };
            live.len() == wanted.len() && live.iter().zip(wanted).all(fits)
        }
        (Value::Null, Value::Array(wanted)) => wanted.is_empty(),
        _ => live == wanted,
    }
}

/// An object without what the server changes on any write.
pub(crate) fn content(object: &Value) -> Value {
    without_metadata(object.clone(), &["resourceVersion", "generation", "managedFields"])
}

/// An object without what the server adds to it.
pub(crate) fn unstored(object: Value) -> Value {
    without_metadata(content(&object), &["uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"])
}

fn without_metadata(mut object: Value, names: &[&str]) -> Value {
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|name, _| !names.contains(&name.as_str()));
    }
    object
}

/// Whether two values are equal if a member that is null counts as absent.
pub(crate) fn is_same_but_for_nulls(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Object(of_a), Value::Object(of_b)) => {
            of_a.iter().all(|(name, a)| is_same_but_for_nulls(a, &b[name]))
                && of_b.iter().all(|(name, b)| b.is_null() || of_a.contains_key(name))
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same_but_for_nulls(a, b))
        }
        _ => a == b,
    }
}

pub(crate) fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(members) => {
            members.into_iter().filter(|(_, v)| !v.is_null()).map(|(k, v)| (k, without_nulls(v))).collect()
        }
        Value::Array(elements) => elements.into_iter().map(without_nulls).collect(),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_edit_keeps_unmodelled_fields_wherever_their_elements_move() {
        let mut stored = json!({"x": 1, "gone": 2, "list": [{"name": "a", "x": 1}, {"name": "b", "n": 1, "x": 2}]});
        let old = json!({"gone": 2, "list": [{"name": "a"}, {"name": "b", "n": 1}]});
        carry(&old, &json!({"gone": null, "list": [{"name": "b", "n": 2}, {"name": "c", "n": null}]}), &mut stored);
        assert_eq!(stored, json!({"x": 1, "list": [{"name": "b", "n": 2, "x": 2}, {"name": "c"}]}));
    }

    #[test]
    fn elements_without_an_identity_keep_theirs_too() {
        let mut stored = json!([{"n": 1, "x": 1}, {"n": 2, "x": 2}]);
        carry(&json!([{"n": 1}, {"n": 2}]), &json!([{"n": 2}, {"n": 3}]), &mut stored);
        assert_eq!(stored, json!([{"n": 2, "x": 2}, {"n": 3, "x": 1}]));
    }

    #[test]
    fn edits_of_different_fields_and_conditions_merge() {
        let ours = json!({"id": 1, "conditions": [{"type": "A"}]});
        let theirs = json!({"old": 1, "note": 2, "conditions": [{"type": "B"}]});
        let both = json!({"id": 1, "note": 2, "conditions": [{"type": "B"}, {"type": "A"}]});
        assert_eq!(merge(&json!({"old": 1}), &ours, &theirs), Some(both));
    }

    #[test]
    fn a_float_is_spelt_as_a_value_spells_it() {
        assert_eq!(to_string(&[0.1_f32]).unwrap(), json!([0.1_f32]).to_string());
    }

    #[test]
    fn edits_of_one_field_do_not() {
        assert_eq!(merge(&json!({"used": [1]}), &json!({"used": [1, 2]}), &json!({"used": [1, 3]})), None);
    }

    #[test]
    fn additions_are_covered_except_where_an_apply_would_remove_them() {
        assert!(covers(&json!({"a": 1, "ports": [{"port": 1, "x": 1}]}), &json!({"ports": [{"port": 1}], "b": []})));
        assert!(!covers(&json!({"selector": {"a": 1, "b": 2}}), &json!({"selector": {"a": 1}})));
        assert!(!covers(&json!({"rules": [{"verbs": [], "x": 1}]}), &json!({"rules": [{"verbs": []}]})));
        assert!(!covers(&json!({"args": ["a", "b"]}), &json!({"args": ["a"]})));
    }
}
