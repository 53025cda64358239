//! How a client wants to see objects: whole, as metadata, or as a table.

use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::table;
use crate::{
    builtin::TEMPLATE_GENERATION,
    failure::{Failure, Result},
    json::Json,
    kind::Kind,
    object::{Object, write_json},
};

#[derive(Clone)]
pub(super) struct View {
    kind: Arc<Kind>,
    shape: Shape,
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Whole,
    Metadata,
    /// With the shape of the object in each row, if there is to be one.
    Table(Option<&'static Shape>),
}

impl View {
    /// Takes the first of the accepted media types that is JSON.
    pub(super) fn negotiate(kind: &Arc<Kind>, accept: &str, in_rows: &str) -> Result<Self> {
        let shape = accept.split(',').find_map(|choice| {
            let mut parts = choice.split(';').map(str::trim);
            parts.next().filter(|media| matches!(*media, "" | "*/*" | "application/*" | "application/json"))?;
            match (parts.find_map(|part| part.strip_prefix("as=")), in_rows) {
                (None, _) => Some(Shape::Whole),
                (Some("PartialObjectMetadata" | "PartialObjectMetadataList"), _) => Some(Shape::Metadata),
                (Some("Table"), "None") => Some(Shape::Table(None)),
                (Some("Table"), "Object") => Some(Shape::Table(Some(&Shape::Whole))),
                (Some("Table"), _) => Some(Shape::Table(Some(&Shape::Metadata))),
                _ => None,
            }
        });
        let refusal =
            || format!("{accept:?} is not supported by the embedded cluster, which answers in application/json");
        Ok(Self { kind: kind.clone(), shape: shape.ok_or_else(|| Failure::new(406, "NotAcceptable", refusal()))? })
    }

    pub(super) fn object(&self, stored: &Arc<Object>, now: Timestamp) -> Bytes {
        match self.shape {
            Shape::Whole => self.kind.view(stored).bytes().clone(),
            Shape::Metadata => {
                let mut out = Vec::new();
                self.kind.view(stored).write_metadata(&mut out);
                out.into()
            }
            Shape::Table(_) => {
                self.list(std::slice::from_ref(stored), json!({"resourceVersion": stored.meta("resourceVersion")}), now)
            }
        }
    }

    /// An object that has nothing but the given metadata.
    pub(super) fn bookmark(&self, metadata: Value, now: Timestamp) -> Bytes {
        let mut value = self.kind.blank.clone();
        value["apiVersion"] = self.kind.api_version.as_str().into();
        value["kind"] = self.kind.kind.as_str().into();
        value["metadata"] = metadata;
        let value = self.kind.to_storage(value);
        match self.shape {
            Shape::Table(_) => self.list(&[], value["metadata"].clone(), now),
            _ => self.object(&Object::new(value, Default::default(), self.kind.edition()), now),
        }
    }

    pub(super) fn list(&self, objects: &[Arc<Object>], mut metadata: Value, now: Timestamp) -> Bytes {
        let kind = &self.kind;
        let (api_version, list_kind) = match self.shape {
            Shape::Whole => (kind.api_version.as_str(), kind.list_kind.as_str()),
            Shape::Metadata => ("meta.k8s.io/v1", "PartialObjectMetadataList"),
            Shape::Table(in_rows) => return self.table(objects, in_rows, &metadata, now),
        };
        let write_items = |out: &mut Vec<u8>| {
            if objects.is_empty() && self.shape == Shape::Metadata {
                return out.extend_from_slice(b"null");
            }
            out.push(b'[');
            for (index, object) in objects.iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                match self.shape {
                    Shape::Whole => kind.view(object).write_item(out),
                    _ => kind.view(object).write_metadata(out),
                }
            }
            out.push(b']');
        };
        // A list of a custom kind is alphabetical too, so its resourceVersion comes after its items.
        let mut out;
        if kind.custom.is_some() && self.shape == Shape::Whole {
            metadata.or("continue", "");
            out = format!(r#"{{"apiVersion":"{api_version}","items":"#).into_bytes();
            write_items(&mut out);
            out.extend_from_slice(br#","kind":"#);
            write_json(&mut out, list_kind);
            out.extend_from_slice(br#","metadata":"#);
            write_json(&mut out, &metadata);
        } else {
            out =
                format!(r#"{{"kind":"{list_kind}","apiVersion":"{api_version}","metadata":{metadata},"items":"#).into();
            write_items(&mut out);
        }
        out.push(b'}');
        out.into()
    }

    fn table(&self, objects: &[Arc<Object>], in_rows: Option<&Shape>, metadata: &Value, now: Timestamp) -> Bytes {
        let row = |stored: &Arc<Object>| {
            let bytes = in_rows.map(|&shape| Self { shape, ..self.clone() }.object(stored, now));
            let mut object: Value = bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();
            // The real server takes this metadata from its internal form, where the count is not an annotation.
            if self.kind.resource == "daemonsets.apps" && in_rows == Some(&Shape::Metadata) {
                let meta = &mut object["metadata"];
                meta["annotations"].unset(TEMPLATE_GENERATION);
                meta.set("annotations", Some(meta["annotations"].clone()).filter(|rest| !rest.is_blank()));
            }
            json!({"cells": table::cells(&self.kind, stored, now), "object": object})
        };
        let table = json!({
            "kind": "Table", "apiVersion": "meta.k8s.io/v1", "metadata": metadata,
            "columnDefinitions": table::columns(&self.kind), "rows": Value::from_iter(objects.iter().map(row)),
        });
        table.to_string().into()
    }
}
