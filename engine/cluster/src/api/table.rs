//! The columns and cells of Table output.

use std::{
    borrow::Cow,
    sync::{Arc, LazyLock},
};

use jiff::Timestamp;
use jsonpath_rust::JsonPath;
use regex::{Captures, Regex};
use serde_json::{Value, json};

use super::columns;
use crate::{custom::Custom, json::Json, kind::Kind, object::Object};

pub(super) fn columns(kind: &Kind) -> Vec<Value> {
    let column = |name: &str, ty: &str, format: &str, priority: i64| {
        json!({
            "name": name, "type": ty, "format": format, "description": "", "priority": priority,
        })
    };
    let Some(custom) = &kind.custom else {
        let columns = kind.columns.iter().map(|entry| (heading(entry), entry.ends_with('*')));
        let format = |name| if name == "Name" { "name" } else { "" };
        return columns.map(|((name, ty), is_wide)| column(name, ty, format(name), is_wide.into())).collect();
    };
    let declared = printer_columns(custom);
    let declared = declared
        .iter()
        .map(|it| column(it["name"].text(), it["type"].text(), it["format"].text(), it["priority"].int()));
    [column("Name", "string", "name", 0)].into_iter().chain(declared).collect()
}

pub(super) fn cells(kind: &Kind, stored: &Arc<Object>, now: Timestamp) -> Vec<Value> {
    let Some(custom) = &kind.custom else {
        return kind.columns.iter().map(|entry| columns::cell(kind, heading(entry).0, &stored.value, now)).collect();
    };
    let object = kind.view(stored);
    let cell = |column: &Value| {
        let found = object.value.query(&to_rfc_9535(column["jsonPath"].text())).ok()?.into_iter().next()?;
        match (column["type"].text(), found) {
            (_, Value::Null) => None,
            ("date", Value::String(_)) => Some(age(found, now).into()),
            ("string", Value::String(_)) | ("number", Value::Number(_)) | ("boolean", Value::Bool(_)) => {
                Some(found.clone())
            }
            ("string", _) => Some(found.to_string().into()),
            ("integer", _) => Some(found.as_i64().or(found.as_f64().map(|number| number as i64))?.into()),
            _ => None,
        }
    };
    [object.name().into()]
        .into_iter()
        .chain(printer_columns(custom).iter().map(|it| cell(it).unwrap_or_default()))
        .collect()
}

/// The name and type in an entry of `kinds.yaml`.
fn heading(entry: &str) -> (&str, &str) {
    let entry = entry.trim_end_matches('*');
    entry.split_once(':').unwrap_or((entry, "string"))
}

fn printer_columns(custom: &Custom) -> Cow<'_, [Value]> {
    match custom.version["additionalPrinterColumns"].list() {
        [] => vec![json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"})].into(),
        declared => declared.into(),
    }
}

/// Kubernetes allows any character in a step, with dots escaped. The standard wants such steps in brackets.
fn to_rfc_9535(path: &str) -> String {
    static STEP: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\[[^\]]*\]|\.((?:\\\.|[^.\[*])+)").expect("a valid pattern"));
    let bracket = |found: &Captures| match found.get(1) {
        Some(step) => format!("['{}']", step.as_str().replace(r"\.", ".")),
        None => found[0].to_owned(),
    };
    format!("${}", STEP.replace_all(path, bracket))
}

/// The time since a timestamp, to two or three digits.
pub(super) fn age(since: &Value, now: Timestamp) -> String {
    let Ok(since) = since.text().parse::<Timestamp>() else { return "<unknown>".into() };
    const MINUTE: (i64, &str) = (60, "m");
    const HOUR: (i64, &str) = (3600, "h");
    const DAY: (i64, &str) = (86_400, "d");
    const YEAR: (i64, &str) = (365 * DAY.0, "y");
    let seconds = now.as_second() - since.as_second();
    let ((size, unit), lesser) = match seconds {
        ..-1 => return "<invalid>".into(),
        -1..120 => return format!("{}s", seconds.max(0)),
        120..600 => (MINUTE, Some((1, "s"))),
        _ if seconds < 3 * HOUR.0 => (MINUTE, None),
        _ if seconds < 8 * HOUR.0 => (HOUR, Some(MINUTE)),
        _ if seconds < 2 * DAY.0 => (HOUR, None),
        _ if seconds < 8 * DAY.0 => (DAY, Some(HOUR)),
        _ if seconds < 2 * YEAR.0 => (DAY, None),
        _ => (YEAR, (seconds < 8 * YEAR.0).then_some(DAY)),
    };
    match lesser.map(|(lesser, unit)| (seconds % size / lesser, unit)) {
        Some((rest, lesser_unit)) if rest > 0 => format!("{}{unit}{rest}{lesser_unit}", seconds / size),
        _ => format!("{}{unit}", seconds / size),
    }
}
