//! One version of an object. It never changes, so it is encoded at most once.

use std::{
    ops::Range,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use serde::Serialize;
use serde_json::Value;

use crate::{fields::Managers, json::Json};

pub(crate) struct Object {
    /// Everything but `metadata.managedFields`.
    pub(crate) value: Value,
    pub(crate) managers: Managers,
    /// The edition of the custom kind that shaped the value. Built-in kinds have none.
    pub(crate) edition: Option<u64>,
    encoded: OnceLock<Encoded>,
}

struct Encoded {
    bytes: Bytes,
    metadata: Range<usize>,
}

impl Object {
    pub(crate) fn new(value: Value, managers: Managers, edition: Option<u64>) -> Arc<Self> {
        Arc::new(Self { value, managers, edition, encoded: OnceLock::new() })
    }

    pub(crate) fn at_revision(&self, revision: u64) -> Arc<Self> {
        let mut value = self.value.clone();
        value["metadata"]["resourceVersion"] = revision.to_string().into();
        Self::new(value, self.managers.clone(), self.edition)
    }

    pub(crate) fn meta(&self, field: &str) -> &Value {
        &self.value["metadata"][field]
    }

    pub(crate) fn name(&self) -> &str {
        self.meta("name").text()
    }

    pub(crate) fn namespace(&self) -> &str {
        self.meta("namespace").text()
    }

    pub(crate) fn uid(&self) -> &str {
        self.meta("uid").text()
    }

    pub(crate) fn owners(&self) -> &[Value] {
        self.meta("ownerReferences").list()
    }

    pub(crate) fn is_deleting(&self) -> bool {
        !self.meta("deletionTimestamp").is_null()
    }

    pub(crate) fn has_finalizer(&self, finalizer: &str) -> bool {
        self.meta("finalizers").strings().any(|held| held == finalizer)
    }

    /// The whole object, with `metadata.managedFields`.
    pub(crate) fn to_value(&self) -> Value {
        let mut value = self.value.clone();
        value["metadata"].set("managedFields", serde_json::json!(self.managers));
        value
    }

    pub(crate) fn bytes(&self) -> &Bytes {
        &self.encoded().bytes
    }

    /// Appends the object as an item of a list, where a built-in kind has no `kind` or `apiVersion`.
    pub(crate) fn write_item(&self, out: &mut Vec<u8>) {
        let Encoded { bytes, metadata } = self.encoded();
        if self.edition.is_some() {
            return out.extend_from_slice(bytes);
        }
        out.extend_from_slice(br#"{"metadata":"#);
        out.extend_from_slice(&bytes[metadata.start..]);
    }

    /// Appends the object as a PartialObjectMetadata.
    pub(crate) fn write_metadata(&self, out: &mut Vec<u8>) {
        let Encoded { bytes, metadata } = self.encoded();
        out.extend_from_slice(br#"{"kind":"PartialObjectMetadata","apiVersion":"meta.k8s.io/v1","metadata":"#);
        out.extend_from_slice(&bytes[metadata.clone()]);
        out.push(b'}');
    }

    /// As on a real server, built-in kinds lead with their type and metadata, and custom kinds are alphabetical.
    fn encoded(&self) -> &Encoded {
        self.encoded.get_or_init(|| {
            let leading: &[&str] = if self.edition.is_none() { &["kind", "apiVersion", "metadata"] } else { &[] };
            let rest = self.value.entries().map(|(key, _)| key.as_str()).filter(|key| !leading.contains(key));
            let (mut out, mut metadata) = (Vec::with_capacity(1024), 0..0);
            for key in leading.iter().copied().chain(rest) {
                out.push(if out.is_empty() { b'{' } else { b',' });
                write_json(&mut out, key);
                out.push(b':');
                let start = out.len();
                write_json(&mut out, &self.value[key]);
                if key == "metadata" {
                    self.append_managers(&mut out);
                    metadata = start..out.len();
                }
            }
            out.push(b'}');
            Encoded { bytes: out.into(), metadata }
        })
    }

    /// Reopens the metadata that `out` ends with, to add its last field.
    fn append_managers(&self, out: &mut Vec<u8>) {
        if !self.managers.is_empty() {
            out.pop();
            out.extend_from_slice(br#","managedFields":"#);
            write_json(out, &self.managers);
            out.push(b'}');
        }
    }
}

pub(crate) fn write_json(out: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    serde_json::to_writer(out, value).expect("JSON values always encode");
}
