//! The strategic merge patch: a merge patch in which some lists merge by key, steered by `$` directives.

use serde_json::{Map, Value};

use crate::{
    failure::{Failure, Result},
    json::{Json, NULL},
    schema::{List, Schema},
};

const ORDER: &str = "$setElementOrder/";
const DELETE: &str = "$deleteFromPrimitiveList/";

pub(crate) fn merge(live: &mut Value, patch: &Value, schema: &Schema) -> Result<()> {
    if !patch.is_object() {
        *live = patch.clone();
        return Ok(());
    }
    match patch["$patch"].as_str() {
        None if live.is_object() => {}
        None | Some("replace") => *live = Map::new().into(),
        Some("delete") => {
            *live = Map::new().into();
            return Ok(());
        }
        Some(other) => return Err(Failure::unclassified(format!("unknown patch type: {other}"))),
    }
    if let (Some(retained), Some(fields)) = (patch.get("$retainKeys"), live.as_object_mut()) {
        fields.retain(|name, _| retained.strings().any(|kept| kept == name));
    }
    for (key, change) in patch.entries() {
        if let Some(name) = key.strip_prefix(DELETE) {
            if let Some(Value::Array(items)) = live.get_mut(name) {
                items.retain(|item| !change.list().contains(item));
            }
            continue;
        }
        let name = key.strip_prefix(ORDER).unwrap_or(key);
        let field = schema.field_or_any(name);
        let strategy = field.go.as_ref().map_or(&List::Atomic, |go| &go.patch);
        if name.starts_with('$') || name != key && patch.get(name).is_some() {
            // A directive that is obeyed elsewhere.
        } else if change.is_null() {
            live.unset(name);
        } else if change.is_array() && *strategy != List::Atomic {
            let order = patch.get(format!("{ORDER}{name}")).unwrap_or(change);
            live[name] = merge_items(live[name].list(), patch[name].list(), order.list(), strategy, field)?.into();
        } else if name == key {
            merge(&mut live[name], change, field)?;
        }
    }
    Ok(())
}

fn merge_items(live: &[Value], patch: &[Value], order: &[Value], by: &List, schema: &Schema) -> Result<Vec<Value>> {
    let key = if let List::Map(keys) = by { keys.first() } else { None };
    let same = |a: &Value, b: &Value| key.map_or(a == b, |key| a[key] == b[key]);
    let position = |list: &[Value], item: &Value| list.iter().position(|other| same(other, item));

    let (directives, changes): (Vec<_>, Vec<_>) = patch.iter().partition(|item| item.get("$patch").is_some());
    let mut live = live.to_vec();
    for directive in directives {
        match directive["$patch"].text() {
            "replace" => live.clear(),
            "delete" => live.retain(|item| !same(item, directive)),
            other => return Err(Failure::unclassified(format!("unknown patch type: {other}"))),
        }
    }
    let mut merged = live.clone();
    for change in changes {
        if let Some(key) = key.filter(|key| change[key] == NULL) {
            return Err(Failure::unclassified(format!("a list item does not contain declared merge key: {key}")));
        }
        let index = position(&merged, change).unwrap_or_else(|| {
            merged.push(Value::Null);
            merged.len() - 1
        });
        merge(&mut merged[index], change, schema.item())?;
    }

    // The patch orders the items that it names. Another item goes ahead of one of those only if it was there before.
    let (mut named, others): (Vec<_>, Vec<_>) = merged.into_iter().partition(|item| position(order, item).is_some());
    named.sort_by_key(|item| position(order, item));
    let (mut others, mut ordered) = (others.into_iter().peekable(), Vec::new());
    for item in named {
        while let Some(other) = others.next_if(|other| position(&live, other) < position(&live, &item)) {
            ordered.push(other);
        }
        ordered.push(item);
    }
    ordered.extend(others);
    Ok(ordered)
}
