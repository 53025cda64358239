//! Which objects a list or watch is about: a namespace, a label selector and a field selector.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::{
    failure::{Failure, Result},
    json::Json,
    kind::Kind,
    object::Object,
    schema::Format,
};

pub(crate) struct Selector {
    namespace: String,
    labels: Vec<(String, Test)>,
    /// By the dotted path of the field in the stored object.
    fields: Vec<(String, Test)>,
}

enum Test {
    Exists(bool),
    In(Vec<String>),
    NotIn(Vec<String>),
    Above(i64),
    Below(i64),
}

impl Test {
    fn passes(&self, value: Option<&str>) -> bool {
        let among = |values: &[String]| values.iter().any(|listed| Some(listed.as_str()) == value);
        let number = || value?.parse::<i64>().ok();
        match self {
            Test::Exists(wanted) => value.is_some() == *wanted,
            Test::In(values) => among(values),
            Test::NotIn(values) => !among(values),
            Test::Above(bound) => number().is_some_and(|number| number > *bound),
            Test::Below(bound) => number().is_some_and(|number| number < *bound),
        }
    }
}

impl Selector {
    pub(crate) fn parse(kind: &Kind, namespace: &str, labels: &str, fields: &str) -> Result<Self> {
        let mut in_set = false;
        let between_terms = |c| {
            in_set = c == '(' || in_set && c != ')';
            c == ',' && !in_set
        };
        let label = |term| {
            label_term(term).ok_or_else(|| Failure::bad_request(format!("unable to parse requirement: {term:?}")))
        };
        let labels = match labels.trim() {
            "" => Vec::new(),
            labels => labels.split(between_terms).map(label).collect::<Result<_>>()?,
        };
        let fields = fields.split(',').filter(|term| !term.is_empty()).map(|term| field_term(kind, term));
        Ok(Self { namespace: namespace.to_owned(), labels, fields: fields.collect::<Result<_>>()? })
    }

    /// Whether every object of the namespace matches.
    pub(crate) fn is_everything(&self) -> bool {
        self.labels.is_empty() && self.fields.is_empty()
    }

    pub(crate) fn matches(&self, object: &Object) -> bool {
        (self.namespace.is_empty() || self.namespace == object.namespace())
            && self.labels.iter().all(|(key, test)| test.passes(object.meta("labels")[key].as_str()))
            && self.fields.iter().all(|(path, test)| {
                // A field may name what its absence reads as: `spec.unschedulable|false`.
                let (path, absent) = path.split_once('|').unwrap_or((path, ""));
                match object.value.at(path) {
                    Value::Null => test.passes(Some(absent)),
                    Value::String(text) => test.passes(Some(text)),
                    other => test.passes(Some(&other.to_string())),
                }
            })
    }
}

fn label_term(term: &str) -> Option<(String, Test)> {
    static TERM: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(?:! *([^ ]+)|([^ !=<>]+)(?: *(==|!=|[=<>]) *([^ ]*)| +(in|notin) *\(([^()]*)\))?)$")
            .expect("a valid pattern")
    });
    let parts = TERM.captures(term.trim())?;
    let either = |a, b| parts.get(a).or(parts.get(b)).map_or("", |part| part.as_str());
    let (key, operator, operand) = (either(1, 2), either(3, 5), either(4, 6));
    let values: Vec<_> = operand.split(',').map(|value| value.trim().to_owned()).collect();
    if !Format::QualifiedName.admits(key) || !values.iter().all(|value| Format::LabelValue.admits(value)) {
        return None;
    }
    let test = match operator {
        "" => Test::Exists(parts.get(1).is_none()),
        "=" | "==" | "in" => Test::In(values),
        ">" => Test::Above(operand.parse().ok()?),
        "<" => Test::Below(operand.parse().ok()?),
        _ => Test::NotIn(values),
    };
    Some((key.to_owned(), test))
}

fn field_term(kind: &Kind, term: &str) -> Result<(String, Test)> {
    let Some((label, value)) = term.split_once('=') else {
        return Err(Failure::bad_request(format!("invalid selector: can't understand '{term}'")));
    };
    let (label, test) = match label.strip_suffix('!') {
        Some(label) => (label, Test::NotIn(vec![value.to_owned()])),
        None => (label, Test::In(vec![value.strip_prefix('=').unwrap_or(value).to_owned()])),
    };
    let known = ["metadata.name", "metadata.namespace"].into_iter().chain(kind.selectable.iter().map(String::as_str));
    let mut known = known.map(|entry| entry.split_once('=').unwrap_or((entry, entry)));
    match known.find(|(name, _)| *name == label) {
        Some((_, path)) => Ok((path.to_owned(), test)),
        None => Err(Failure::bad_request(format!("field label not supported: {label}"))),
    }
}

/// Whether a LabelSelector object selects `labels`.
pub(crate) fn selects(selector: &Value, labels: &Value) -> bool {
    selector["matchLabels"].entries().all(|(key, value)| labels[key] == *value)
        && selector["matchExpressions"].list().iter().all(|term| {
            let values = term["values"].strings().map(str::to_owned).collect();
            let test = match term["operator"].text() {
                "In" => Test::In(values),
                "NotIn" => Test::NotIn(values),
                operator => Test::Exists(operator == "Exists"),
            };
            test.passes(labels[term["key"].text()].as_str())
        })
}
