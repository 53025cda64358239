//! The protobuf bodies that `kubectl create namespace`, `configmap`, `secret` and `serviceaccount` send.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use prost::Message;
use serde_json::{Value, json};

use crate::failure::{Failure, Result};

#[derive(Message)]
struct Envelope {
    #[prost(message, required, tag = "1")]
    of: TypeMeta,
    #[prost(bytes, tag = "2")]
    raw: Vec<u8>,
}

#[derive(Message)]
struct TypeMeta {
    #[prost(string, tag = "2")]
    kind: String,
}

/// The four kinds agree that their metadata is field 1. What fields 2 and 3 hold depends on the kind.
#[derive(Message)]
struct Object {
    #[prost(message, required, tag = "1")]
    metadata: Metadata,
    #[prost(bytes, repeated, tag = "2")]
    second: Vec<Vec<u8>>,
    #[prost(bytes, repeated, tag = "3")]
    third: Vec<Vec<u8>>,
}

#[derive(Message)]
struct Metadata {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "3")]
    namespace: String,
    #[prost(btree_map = "string, string", tag = "12")]
    annotations: BTreeMap<String, String>,
}

#[derive(Message)]
struct Entry {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(bytes, tag = "2")]
    value: Vec<u8>,
}

pub(super) fn decode(body: &[u8]) -> Result<Value> {
    let Envelope { of, raw } = Envelope::decode(body.get(4..).unwrap_or_default()).map_err(Failure::bad_request)?;
    if !["Namespace", "ConfigMap", "Secret", "ServiceAccount"].contains(&of.kind.as_str()) {
        return Err(Failure::unsupported(format!("a {} in protobuf", of.kind)));
    }
    let Object { metadata, second, third } = Object::decode(raw.as_slice()).map_err(Failure::bad_request)?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let base64 = |bytes: &[u8]| BASE64_STANDARD.encode(bytes);
    let map = |entries: &[Vec<u8>], show: &dyn Fn(&[u8]) -> String| -> Result<Value> {
        let entries = entries.iter().map(|entry| Entry::decode(entry.as_slice()).map_err(Failure::bad_request));
        entries.map(|entry| entry.map(|entry| (entry.key, show(&entry.value)))).collect()
    };
    let mut object = match of.kind.as_str() {
        "ConfigMap" => json!({"data": map(&second, &text)?, "binaryData": map(&third, &base64)?}),
        "Secret" => json!({"data": map(&second, &base64)?, "type": text(&third.concat())}),
        _ => json!({}),
    };
    object["kind"] = of.kind.into();
    object["metadata"] =
        json!({"name": metadata.name, "namespace": metadata.namespace, "annotations": metadata.annotations});
    Ok(object)
}
