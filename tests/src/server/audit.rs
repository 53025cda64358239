//! The API server's own record of the writes that it accepted.

use serde::Deserialize;
use serde_json::{Value, json};

/// A write that the API server answered with success.
#[derive(Clone, Debug)]
pub struct AuditedWrite {
    /// `create`, `update`, `patch`, `delete` or `deletecollection`.
    pub verb: String,
    /// The path and query.
    pub url: String,
    /// The client's `User-Agent`, or empty.
    pub user_agent: String,
    /// The plural, such as `configmaps`.
    pub resource: String,
    /// Such as `status`, or empty.
    pub subresource: String,
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    /// Empty for a collection, and for a name that the server generated.
    pub name: String,
    /// The request's body, or null.
    pub request: Value,
    /// The response's body, or null.
    pub response: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Event {
    verb: String,
    #[serde(rename = "requestURI")]
    request_uri: String,
    user_agent: String,
    object_ref: Value,
    response_status: Value,
    request_object: Value,
    response_object: Value,
}

/// Logs the writes of `user`, with their bodies.
pub(super) fn policy(user: &str) -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [{
            "level": "RequestResponse",
            "users": [user],
            "verbs": ["create", "update", "patch", "delete", "deletecollection"],
        }],
    })
}

pub(super) fn accepted_writes(log: &[u8]) -> Vec<AuditedWrite> {
    log.split_inclusive(|byte| *byte == b'\n')
        // The server may be in the middle of the last line.
        .filter(|line| line.ends_with(b"\n"))
        .map(|line| serde_json::from_slice::<Event>(line).expect("the audit log is JSON lines"))
        .filter(|event| matches!(event.response_status["code"].as_u64(), Some(200..300)))
        .map(|event| {
            let target = |field: &str| event.object_ref[field].as_str().unwrap_or_default().to_owned();
            AuditedWrite {
                resource: target("resource"),
                subresource: target("subresource"),
                namespace: target("namespace"),
                name: target("name"),
                verb: event.verb,
                url: event.request_uri,
                user_agent: event.user_agent,
                request: event.request_object,
                response: event.response_object,
            }
        })
        .collect()
}
