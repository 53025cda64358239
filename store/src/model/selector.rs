//! Label and field selectors, spelt as in kubectl.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Kind;

/// A selector that cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {term:?} in the selector {selector:?}; expected {expected}")]
pub struct InvalidSelector {
    selector: String,
    term: String,
    expected: &'static str,
}

/// A label selector, such as `app=web,tier in (a,b),!legacy`. The empty one matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Selector(Vec<Term>);

/// A field selector, such as `spec.nodeName=a,status.phase!=Failed`. The empty one matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FieldSelector(Vec<Term>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
struct Term {
    key: String,
    /// Empty for a test of presence.
    values: Vec<String>,
    negated: bool,
}

impl Selector {
    /// Whether it matches everything.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether an object matches, given the way to look up its labels.
    pub fn matches<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|term| term.holds(label(&term.key)))
    }

    /// The selector that needs both to match.
    pub fn and(&self, other: &Self) -> Self {
        Self(canonical([&self.0[..], &other.0].concat()))
    }
}

impl FieldSelector {
    /// Whether it matches everything.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether an object of a kind matches.
    pub fn matches(&self, kind: &Kind, object: &Value) -> bool {
        self.0.iter().all(|term| term.holds(Some(&selected_value(kind, object, &term.key))))
    }
}

/// What the API server compares for a field label. Most labels are paths, and an absent field is empty.
fn selected_value(kind: &Kind, object: &Value, label: &str) -> String {
    let (paths, absent): (&[&str], _) = match (kind.group(), kind.plural(), label) {
        ("batch", "jobs", "status.successful") => (&["status.succeeded"], "0"),
        ("", "replicationcontrollers", "status.replicas") | ("apps", "replicasets", "status.replicas") => {
            (&[label], "0")
        }
        ("", "nodes", "spec.unschedulable") | ("", "pods", "spec.hostNetwork") => (&[label], "false"),
        ("", "pods", "spec.host") => (&["spec.nodeName"], ""),
        // The server takes this label, and gives it no value.
        ("", "pods", "status.podIPs") => (&[], ""),
        ("", "events", "source") => (&["source.component", "reportingComponent"], ""),
        _ => (&[label], ""),
    };
    let mut values = paths.iter().map(|path| path.split('.').fold(object, |value, field| &value[field]));
    match values.find(|value| !value.is_null()) {
        None => absent.into(),
        Some(Value::String(text)) => text.clone(),
        Some(other) => other.to_string(),
    }
}

impl Term {
    fn holds(&self, value: Option<&str>) -> bool {
        value.is_some_and(|value| self.values.is_empty() || self.values.iter().any(|v| v == value)) != self.negated
    }

    fn new<'a>(key: &str, values: impl IntoIterator<Item = &'a str>, negated: bool) -> Self {
        Self { key: key.trim().into(), values: values.into_iter().map(|v| v.trim().into()).collect(), negated }
    }

    fn comparison(text: &str) -> Option<Self> {
        let (key, value) = text.split_once('=')?;
        let term = match key.strip_suffix('!') {
            Some(key) => Self::new(key, [value], true),
            None => Self::new(key, [value.strip_prefix('=').unwrap_or(value)], false),
        };
        (!term.key.is_empty()).then_some(term)
    }

    fn label(text: &str) -> Option<Self> {
        let term = if let Some((head, values)) = text.split_once('(') {
            let (key, operator) = head.trim_end().rsplit_once(char::is_whitespace)?;
            let negated = ["in", "notin"].iter().position(|known| *known == operator)? == 1;
            Self::new(key, values.strip_suffix(')')?.split(','), negated)
        } else if text.contains('=') {
            Self::comparison(text)?
        } else {
            Self::new(text.strip_prefix('!').unwrap_or(text), [], text.starts_with('!'))
        };
        let is_word = |word: &String| word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
        (!term.key.is_empty() && is_word(&term.key) && term.values.iter().all(is_word)).then_some(term)
    }
}

/// Two spellings of one selector must compare equal, because they share a cache.
fn canonical(mut terms: Vec<Term>) -> Vec<Term> {
    terms.iter_mut().for_each(|term| term.values.sort());
    terms.sort();
    terms.dedup();
    terms
}

fn parse(text: &str, term: fn(&str) -> Option<Term>, expected: &'static str) -> Result<Vec<Term>, InvalidSelector> {
    if text.trim().is_empty() {
        return Ok(Vec::new());
    }
    let mut in_set = false;
    let between_terms = |c| {
        in_set = c == '(' || (in_set && c != ')');
        c == ',' && !in_set
    };
    let invalid = |part: &str| InvalidSelector { selector: text.into(), term: part.into(), expected };
    let terms = text.split(between_terms).map(|part| term(part.trim()).ok_or_else(|| invalid(part)));
    terms.collect::<Result<_, _>>().map(canonical)
}

impl FromStr for Selector {
    type Err = InvalidSelector;

    fn from_str(text: &str) -> Result<Self, InvalidSelector> {
        parse(text, Term::label, "key, !key, key=value, key!=value, key in (a,b) or key notin (a,b)").map(Self)
    }
}

impl FromStr for FieldSelector {
    type Err = InvalidSelector;

    fn from_str(text: &str) -> Result<Self, InvalidSelector> {
        parse(text, Term::comparison, "field=value or field!=value").map(Self)
    }
}

fn show(terms: &[Term], f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let spelt = terms.iter().map(|Term { key, values, negated }| match (values.as_slice(), negated) {
        ([], false) => key.clone(),
        ([], true) => format!("!{key}"),
        ([value], false) => format!("{key}={value}"),
        ([value], true) => format!("{key}!={value}"),
        (_, false) => format!("{key} in ({})", values.join(",")),
        (_, true) => format!("{key} notin ({})", values.join(",")),
    });
    f.write_str(&spelt.collect::<Vec<_>>().join(","))
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        show(&self.0, f)
    }
}

impl fmt::Display for FieldSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        show(&self.0, f)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn selects_web(selector: &str) -> bool {
        selector.parse::<Selector>().unwrap().matches(|key| (key == "app").then_some("web"))
    }

    #[test]
    fn negations_match_an_absent_label() {
        for selector in ["", "app", "app==web", "app in (db, web),!tier", "tier!=a", "tier notin (a,b)"] {
            assert!(selects_web(selector), "{selector}");
        }
        for selector in ["!app", "app=db", "app=", "app notin (web)", "app=web,tier"] {
            assert!(!selects_web(selector), "{selector}");
        }
    }

    #[test]
    fn spellings_of_one_selector_are_equal() {
        let selector: Selector = " b in (y,x) , a==1".parse().unwrap();
        assert_eq!(selector.to_string(), "a=1,b in (x,y)");
    }

    #[test]
    fn a_bad_term_is_named() {
        for term in ["a b", "=x", "a on (x)", "a in (x", "a=b&watch=1", ""] {
            let error = format!("ok,{term}").parse::<Selector>().unwrap_err();
            assert_eq!(error.term, term);
        }
    }

    #[test]
    fn an_omitted_field_has_its_zero_value() {
        let matches = |plural: &str, text: &str| {
            let object = json!({"spec": {}, "status": {"phase": "Running"}});
            text.parse::<FieldSelector>().unwrap().matches(&Kind::namespaced("v1", "A", plural), &object)
        };
        assert!(matches("pods", "spec.nodeName=,spec.hostNetwork=false,status.phase!=Failed"));
        assert!(matches("nodes", "spec.unschedulable=false") && !matches("nodes", "spec.unschedulable="));
        assert!(!matches("pods", "spec.nodeName!=") && !matches("pods", "spec.nodeName=0"));
    }
}
