//! What server-side apply does to the content of an object.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::set::{Fields, field_step, item_step};
use crate::{
    json::{Json, Path},
    schema::{List, Schema, Type},
};

/// Refuses a configuration whose fields cannot be told apart or placed in the schema.
pub(super) fn check(config: &Value, schema: &Schema, path: Path) -> Result<(), String> {
    if !config.is_null()
        && !schema.ty.admits(config)
        && (schema.ty, Type::of(config)) != (Type::Named("integer"), "number")
    {
        return Err(format!(".{path}: expected {}, got {}", schema.ty.name(), Type::of(config)));
    }
    for (name, field) in config.entries() {
        let path = Path::Field(&path, name);
        check(field, schema.field(name).ok_or_else(|| format!(".{path}: field not declared in schema"))?, path)?;
    }
    let mut seen = BTreeSet::new();
    for (index, item) in config.list().iter().enumerate() {
        check(item, schema.item(), Path::Index(&path, index))?;
        if matches!(schema.list, List::Map(_)) && schema.identity(item).is_blank() {
            return Err(format!(".{path}: element {index}: associative list has an element that omits its keys"));
        }
        if schema.list != List::Atomic && !seen.insert(item_step(schema, item)) {
            return Err(format!(".{path}: duplicate entries for key {}", schema.identity(item)));
        }
    }
    Ok(())
}

/// Lays `config` over `live`.
pub(super) fn merge(live: &mut Value, config: Value, schema: &Schema) {
    match (live, config) {
        (Value::Object(live), Value::Object(config)) if !schema.atomic => {
            for (name, field) in config {
                let schema = schema.field_or_any(&name);
                merge(live.entry(name).or_insert(Value::Null), field, schema);
            }
        }
        (Value::Array(live), Value::Array(config)) if schema.list != List::Atomic => {
            *live = merge_items(std::mem::take(live), config, schema);
        }
        // Null claims a map or list without saying anything about its parts, which may be someone else's.
        (Value::Object(live), Value::Null) if !schema.atomic && !live.is_empty() && schema.ty != Type::Any => {}
        (Value::Array(live), Value::Null) if schema.list != List::Atomic && !live.is_empty() => {}
        (live, config) => *live = config,
    }
}

/// The configuration orders its own items. Other items stay ahead of the configured item that they preceded.
fn merge_items(live: Vec<Value>, config: Vec<Value>, schema: &Schema) -> Vec<Value> {
    let wanted: Vec<_> = config.iter().map(|item| item_step(schema, item)).collect();
    let (mut shared, mut walk) = (BTreeMap::new(), Vec::new());
    for item in live {
        let step = item_step(schema, &item);
        if wanted.contains(&step) {
            shared.insert(step.clone(), item);
            walk.push((step, None));
        } else {
            walk.push((step, Some(item)));
        }
    }
    let (mut walk, mut merged) = (walk.into_iter().peekable(), Vec::new());
    for (index, item) in config.into_iter().enumerate() {
        let next_shared = wanted[index..].iter().find(|step| shared.contains_key(*step));
        while let Some((_, foreign)) = walk.next_if(|(step, _)| Some(step) != next_shared) {
            merged.extend(foreign);
        }
        walk.next_if(|(step, _)| *step == wanted[index]);
        let mut live = shared.remove(&wanted[index]).unwrap_or_default();
        merge(&mut live, item, schema.item());
        merged.push(live);
    }
    merged.extend(walk.filter_map(|(_, foreign)| foreign));
    merged
}

/// Removes what the applier claimed `before`, unless one of the present `owners` holds it.
pub(super) fn prune(value: &mut Value, schema: &Schema, before: &Fields, owners: &[&Fields]) {
    let keep = |step: &str, part: &mut Value, part_schema: &Schema, is_declared: bool| {
        let Some(before) = before.children.get(step) else { return true };
        let owners: Vec<_> = owners.iter().filter_map(|owner| owner.children.get(step)).collect();
        // Holding anything below a declared field counts as holding the field.
        let holds = |fields: &Fields| fields.member || is_declared;
        if holds(before) && !owners.iter().any(|owner| holds(owner)) {
            return false;
        }
        let was_blank = part.is_blank();
        prune(part, part_schema, before, &owners);
        // As on the real server, a map or list that this empties becomes null, even where the schema forbids that.
        if part.is_blank() && !was_blank {
            *part = Value::Null;
        }
        true
    };
    match value {
        Value::Object(fields) if !schema.atomic => fields.retain(|name, field| {
            keep(&field_step(name), field, schema.field_or_any(name), schema.properties.contains_key(name))
        }),
        Value::Array(items) if schema.list != List::Atomic => {
            items.retain_mut(|item| keep(&item_step(schema, item), item, schema.item(), false));
        }
        _ => {}
    }
}
