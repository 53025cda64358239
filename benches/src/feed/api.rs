//! The feed's routes.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Path, Query, State},
    http::{
        HeaderMap, StatusCode,
        header::{ACCEPT, CONTENT_TYPE},
    },
    response::{IntoResponse, Response},
    routing::get,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Cluster, streams};
use crate::objects::Form;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Params {
    watch: String,
    resource_version: String,
    send_initial_events: bool,
    limit: usize,
    r#continue: String,
}

pub(super) fn router(cluster: Arc<Cluster>) -> Router {
    let kind = &cluster.objects.kind;
    let group = format!("{}/{}", if kind.group().is_empty() { "api" } else { "apis" }, kind.api_version());
    let kube_system =
        json!({ "name": "kube-system", "uid": "6f1d0c52-3b7e-4a19-9c44-d2a85e07b3f1", "resourceVersion": "5" });
    let fixed = |body: Value| get(Json(body));
    Router::new()
        .route(
            "/openapi/v3",
            fixed(json!({ "paths": { &group: { "serverRelativeURL": "/openapi/v3/any?hash=5EED" } } })),
        )
        .route(
            "/api/v1/namespaces/kube-system",
            fixed(json!({ "kind": "Namespace", "apiVersion": "v1", "metadata": kube_system })),
        )
        .route(&format!("/{group}/namespaces/{{namespace}}/{}/{{name}}", kind.plural()), get(get_object))
        .route(&format!("/{group}/{}", kind.plural()), get(list_or_watch))
        .fallback(async || not_found())
        .with_state(cluster)
}

async fn get_object(State(cluster): State<Arc<Cluster>>, Path((namespace, name)): Path<(String, String)>) -> Response {
    let Some(object) = cluster.objects.find(&namespace, &name) else { return not_found() };
    let mut body = String::new();
    cluster.objects.write(object, cluster.history.borrow().current[object], Form::Whole, &mut body);
    ([(CONTENT_TYPE, "application/json")], body).into_response()
}

async fn list_or_watch(
    State(cluster): State<Arc<Cluster>>,
    Query(params): Query<Params>,
    headers: HeaderMap,
) -> Response {
    let body = if matches!(params.watch.as_str(), "true" | "1") {
        match params.resource_version.parse() {
            Ok(version @ 1..) if !params.send_initial_events => streams::watch(cluster, version),
            _ => streams::list_and_watch(cluster, params.send_initial_events),
        }
    } else {
        // A token is a version and an offset. Only the current version is kept.
        let version = cluster.history.borrow().version();
        let offset = match params.r#continue.strip_prefix(&format!("{version}-")).map(str::parse) {
            Some(Ok(offset)) => offset,
            _ if params.r#continue.is_empty() => 0,
            _ => return (StatusCode::GONE, Json(expired())).into_response(),
        };
        let accept = headers.get(ACCEPT).and_then(|accept| accept.to_str().ok()).unwrap_or_default();
        streams::page(cluster, offset, params.limit, accept.contains("as=PartialObjectMetadataList"))
    };
    ([(CONTENT_TYPE, "application/json")], body).into_response()
}

fn not_found() -> Response {
    (StatusCode::NOT_FOUND, Json(failure(404, "NotFound", "the feed does not serve this"))).into_response()
}

pub(super) fn expired() -> Value {
    failure(410, "Expired", "too old resource version")
}

fn failure(code: u16, reason: &str, message: &str) -> Value {
    json!({
        "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
        "message": message, "reason": reason, "code": code,
    })
}
