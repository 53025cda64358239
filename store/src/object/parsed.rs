//! An object's JSON with its metadata found, before anything is copied.

use std::{borrow::Cow, ops::Range};

use super::{
    MAX_BYTES, Version,
    scan::{ScanError, Scanner},
    trim::trim,
};
use crate::{Form, Key, Kind, Scope};

/// JSON that cannot be kept as an object.
#[derive(Debug, thiserror::Error)]
pub enum InvalidObject {
    /// It is not a JSON object.
    #[error("an object is not valid JSON: {0}")]
    Json(#[from] ScanError),
    /// It has no name.
    #[error("an object has no metadata.name")]
    Nameless,
    /// It is past [`MAX_BYTES`].
    #[error("{key} is {bytes} bytes long, past the limit of {} MiB for one object", MAX_BYTES >> 20)]
    TooLarge {
        /// The object.
        key: Key,
        /// Its size.
        bytes: usize,
    },
}

/// An object as it arrived.
#[derive(Debug, Default)]
pub struct Parsed<'a> {
    pub(super) json: &'a [u8],
    namespace: Cow<'a, str>,
    name: Cow<'a, str>,
    pub(super) uid: Cow<'a, str>,
    pub(super) version: Cow<'a, str>,
    pub(super) generation: i64,
    pub(super) labels: &'a [u8],
    pub(super) annotations: &'a [u8],
    pub(super) owners: &'a [u8],
    pub(super) terminating: bool,
    has_finalizers: bool,
    grace_is_over: bool,
    has_type: bool,
    metadata: Range<usize>,
    /// The member with one of the commas beside it.
    managed_fields: Option<Range<usize>>,
}

impl<'a> Parsed<'a> {
    /// Reads the JSON as far as the end of its metadata.
    pub fn new(json: &'a [u8]) -> Result<Self, InvalidObject> {
        let mut parsed = Self::default();
        parsed.scan(json)?;
        if parsed.name.is_empty() { Err(InvalidObject::Nameless) } else { Ok(parsed) }
    }

    /// The key in as much of an object as has arrived, to name it in an error.
    pub fn key_in_fragment(json: &'a [u8], cluster: &str) -> Option<Key> {
        let mut parsed = Self::default();
        parsed.scan(json).ok();
        (!parsed.name.is_empty()).then(|| parsed.key(cluster))
    }

    fn scan(&mut self, json: &'a [u8]) -> Result<(), ScanError> {
        self.json = json.trim_ascii();
        let mut scanner = Scanner::new(self.json);
        scanner.enter(b'{')?;
        while let Some(name) = scanner.member()? {
            if name == b"metadata" {
                self.scan_metadata(&mut scanner)?;
            } else {
                self.has_type |= name == b"kind";
                scanner.value()?;
            }
            if self.has_type && !self.metadata.is_empty() {
                break;
            }
        }
        Ok(())
    }

    fn scan_metadata(&mut self, scanner: &mut Scanner<'a>) -> Result<(), ScanError> {
        let start = scanner.offset();
        scanner.enter(b'{')?;
        let first_member = scanner.offset();
        let mut member = first_member;
        while let Some(name) = scanner.member()? {
            match name {
                b"name" => self.name = scanner.text()?,
                b"namespace" => self.namespace = scanner.text()?,
                b"uid" => self.uid = scanner.text()?,
                b"resourceVersion" => self.version = scanner.text()?,
                b"generation" => self.generation = serde_json::from_slice(scanner.raw()?).unwrap_or_default(),
                b"labels" => self.labels = scanner.raw()?,
                b"annotations" => self.annotations = scanner.raw()?,
                b"ownerReferences" => self.owners = scanner.raw()?,
                b"finalizers" => self.has_finalizers = scanner.raw()?.contains(&b'"'),
                b"deletionTimestamp" => self.terminating = scanner.raw()? != b"null",
                b"deletionGracePeriodSeconds" => self.grace_is_over = scanner.raw()? == b"0",
                b"managedFields" => {
                    let mut end = scanner.value()?.end;
                    if member == first_member && self.json[end..].trim_ascii_start().starts_with(b",") {
                        end = self.json.len() - self.json[end..].trim_ascii_start().len() + 1;
                    }
                    self.managed_fields = Some(member..end);
                }
                _ => scanner.skip()?,
            }
            member = scanner.offset();
        }
        self.metadata = start..scanner.offset();
        Ok(())
    }

    /// Its key, given the cluster that it came from.
    pub fn key(&self, cluster: &str) -> Key {
        Key::at(cluster, &self.namespace, &self.name)
    }

    /// How long its JSON is without `managedFields`.
    pub fn lean_size(&self) -> usize {
        self.json.len() - self.managed_fields.as_ref().map_or(0, Range::len)
    }

    /// Its UID.
    pub fn uid(&self) -> &str {
        &self.uid
    }

    /// Its resourceVersion.
    pub fn version(&self) -> Version<'_> {
        Version(&self.version)
    }

    /// Whether its deletion has been asked for.
    pub fn is_terminating(&self) -> bool {
        self.terminating
    }

    /// Whether nothing holds up its deletion any more, so that the server has removed it.
    pub fn is_finalized(&self) -> bool {
        self.terminating && self.grace_is_over && !self.has_finalizers
    }

    /// Whether the scope's selectors match it.
    pub fn is_selected_by(&self, scope: &Scope) -> bool {
        scope.labels.matches(|key| super::label(self.labels, key))
            && (scope.fields.is_empty()
                || serde_json::from_slice(self.json).is_ok_and(|v| scope.fields.matches(&scope.kind, &v)))
    }

    /// The JSON that a cache keeps. It is the same whether a list, a watch or a write brought it.
    pub fn normalized(&self, kind: &Kind, form: &Form) -> Vec<u8> {
        let size = if form.has_managed_fields() { self.json.len() } else { self.lean_size() };
        let mut json = Vec::with_capacity(size + 96);
        let kept = if *form == Form::Metadata {
            json.extend(br#"{"kind":"PartialObjectMetadata","apiVersion":"meta.k8s.io/v1","metadata":"#);
            self.metadata.clone()
        } else if self.has_type {
            0..self.json.len()
        } else {
            // The items of a built-in kind's list do not say what they are.
            for part in [r#"{"kind":""#, kind.name(), r#"","apiVersion":""#, kind.api_version(), r#"","#] {
                json.extend(part.as_bytes());
            }
            1..self.json.len()
        };
        match &self.managed_fields {
            Some(dropped) if !form.has_managed_fields() => {
                json.extend(&self.json[kept.start..dropped.start]);
                json.extend(&self.json[dropped.end..kept.end]);
            }
            _ => json.extend(&self.json[kept]),
        }
        if *form == Form::Metadata {
            json.push(b'}');
        }
        match form.only() {
            Some(fields) => trim(&json, fields),
            None => json,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{FieldSet, samples::pods};

    fn normalized(json: &str, form: Form) -> Value {
        serde_json::from_slice(&Parsed::new(json.as_bytes()).unwrap().normalized(&pods().kind, &form)).unwrap()
    }

    #[test]
    fn managed_fields_are_dropped_wherever_they_stand() {
        for metadata in [
            r#"{"managedFields":[{"a":"}"}],"name":"a"}"#,
            r#"{ "managedFields" : [] , "name":"a" }"#,
            r#"{"name":"a","managedFields":[]}"#,
        ] {
            let kept = normalized(&format!(r#"{{"metadata":{metadata},"spec":1}}"#), Form::Lean);
            assert_eq!(kept, json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": 1}));
        }
    }

    #[test]
    fn each_form_keeps_its_share() {
        let json = r#"{"kind":"Pod","metadata":{"name":"a","managedFields":[1]},"spec":1}"#;
        assert_eq!(normalized(json, Form::Whole)["metadata"]["managedFields"], json!([1]));
        let partial =
            json!({"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": {"name": "a"}});
        assert_eq!(normalized(json, Form::Metadata), partial);
        let only = |has_managed_fields| Form::Only(FieldSet::new([].into(), has_managed_fields).into());
        assert_eq!(normalized(json, only(false)), json!({"kind": "Pod", "metadata": {"name": "a"}}));
        assert_eq!(normalized(json, only(true))["metadata"]["managedFields"], json!([1]));
    }

    #[test]
    fn metadata_in_a_template_is_not_the_objects() {
        let json = br#"{"data":{"metadata":{"name":"inner"}},"kind":"A","metadata":{"name":"a\u003cb"}}"#;
        assert_eq!(Parsed::new(json).unwrap().key(""), Key::new("", "a<b"));
    }
}
