//! The labels that the operator keeps on other people's objects.

use decklog::{Context, Object, Result};
use kube::{ResourceExt, api::Patch};
use serde_json::{Map, Value, json};

/// Whether a name can be a label's value, as the names of subnets and interfaces must.
pub(super) fn check_value(name: &str) -> Result<(), String> {
    let is_letter = |c: char| c.is_ascii_alphanumeric();
    let is_plain = name.starts_with(is_letter) && name.ends_with(is_letter);
    let fits = is_plain && name.len() <= 63 && name.chars().all(|c| is_letter(c) || "-_.".contains(c));
    fits.then_some(()).ok_or_else(|| format!("{name:?} is not a name of 1 to 63 letters, digits, '-', '_' or '.'"))
}

/// Gives the run's object these labels or, with no values, takes them away. It writes nothing if nothing changes.
pub(super) async fn set<K: Object, const N: usize>(
    cx: &Context,
    object: &K,
    names: [&str; N],
    values: Option<[String; N]>,
) -> Result<()> {
    let wanted = names.iter().enumerate().map(|(index, name)| (*name, values.as_ref().map(|values| &values[index])));
    let changed = wanted.filter(|(name, value)| object.labels().get(*name) != *value);
    let labels: Map<_, Value> = changed.map(|(name, value)| (name.into(), json!(value))).collect();
    if labels.is_empty() {
        return Ok(());
    }
    match cx.patch::<K>(cx.key(), Patch::Merge(json!({"metadata": {"uid": object.uid(), "labels": labels}}))).await {
        Err(error) if !error.is_not_found() => Err(error),
        _ => Ok(()),
    }
}
