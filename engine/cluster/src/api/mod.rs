//! The HTTP face of a cluster: from a request's path and method to the code that answers it.

mod call;
mod columns;
mod discovery;
mod list;
mod openapi;
mod protobuf;
mod table;
mod view;
mod watch;

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderValue, Method, Response, header, request::Parts};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use parking_lot::Mutex;
use serde_json::{Value, json};

pub(crate) use call::Call;

use crate::{
    Body,
    failure::{Failure, Result, details},
    state::State,
    write::{Deleted, Deletion},
};

const BODY_LIMIT: usize = 3 << 20;

pub(crate) async fn read_body(
    body: impl http_body::Body<Error: std::error::Error + Send + Sync + 'static>,
) -> Result<Bytes> {
    match Limited::new(body, BODY_LIMIT).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => {
            Err(Failure::new(413, "RequestEntityTooLarge", format!("Request entity too large: limit is {BODY_LIMIT}")))
        }
        Err(error) => Err(Failure::bad_request(error)),
    }
}

pub(crate) fn route(shared: &Arc<Mutex<State>>, head: &Parts, body: Bytes) -> Result<Response<Body>> {
    let path: Vec<_> = head.uri.path().split('/').filter(|segment| !segment.is_empty()).collect();
    let state = &mut *shared.lock();
    let (group, version, rest) = match path.as_slice() {
        ["api", version, rest @ ..] if !rest.is_empty() => ("", *version, rest),
        ["apis", group, version, rest @ ..] if !rest.is_empty() => (*group, *version, rest),
        _ if head.method != Method::GET => return Err(Failure::wrong_method()),
        ["openapi", rest @ ..] => return openapi::answer(state, rest),
        path => return discovery::answer(state, path, call::header(head, header::ACCEPT)),
    };
    let call = Call::parse(state, head, (group, version), rest, body)?;
    let has_scope = call.kind.cluster_scoped || !call.namespace.is_empty();
    let answer = match (head.method.as_str(), call.name.is_empty()) {
        ("GET", true) if call.query.flag("watch") => return watch::open(shared, state, &call),
        ("GET", true) => list::list(state, &call).map(|page| (200, page)),
        ("GET", false) => list::get(state, &call).map(|object| (200, object)),
        ("DELETE", true) if has_scope && call.kind.resource != "namespaces" => delete_all(state, &call),
        ("DELETE", false) if !call.status => delete(state, &call),
        (method, is_collection) => {
            let written = match (method, is_collection) {
                ("POST", true) if has_scope => state.create(&call),
                ("PUT", false) => state.replace(&call),
                ("PATCH", false) => state.patch(&call),
                _ => Err(Failure::wrong_method()),
            };
            written.map(|(code, object)| (code, call.view.object(&object, state.now())))
        }
    };
    state.settle();

    let mut response = match answer {
        Ok((code, bytes)) => respond_with(code, JSON, Full::new(bytes).boxed_unsync()),
        Err(failure) => failure.response(),
    };
    for warning in call.warnings.take() {
        if let Ok(value) = HeaderValue::try_from(format!("299 - {warning:?}")) {
            response.headers_mut().append(header::WARNING, value);
        }
    }
    Ok(response)
}

fn delete(state: &mut State, call: &Call) -> Result<(u16, Bytes)> {
    let (kind, options) = (&call.kind, Deletion::of(call)?);
    let stored = state.store.get(&call.id()).cloned().ok_or_else(|| call.not_found())?;
    match state.delete(kind, &stored, &options)? {
        Deleted::Gone(object) if !kind.returns_deleted => {
            let mut details = details(&kind.group, &kind.plural, object.name());
            details["uid"] = object.uid().into();
            let status =
                json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "details": details});
            Ok((200, status.to_string().into()))
        }
        Deleted::Gone(object) | Deleted::Marked(object) => Ok((200, call.view.object(&object, state.now()))),
    }
}

/// Answers with the objects as they were listed.
fn delete_all(state: &mut State, call: &Call) -> Result<(u16, Bytes)> {
    let (options, selector) = (Deletion::of(call)?, call.selector()?);
    let objects = state.store.list(&call.kind.storage, &call.namespace).filter(|object| selector.matches(object));
    let objects: Vec<_> = objects.cloned().collect();
    let listed = call.view.list(&objects, json!({"resourceVersion": state.store.revision().to_string()}), state.now());
    for object in &objects {
        state.delete(&call.kind, object, &options)?;
    }
    Ok((200, listed))
}

const JSON: &str = "application/json";

pub(crate) fn respond(code: u16, value: &Value) -> Response<Body> {
    respond_with(code, JSON, Full::from(value.to_string()).boxed_unsync())
}

pub(crate) fn respond_with(code: u16, content_type: &'static str, body: Body) -> Response<Body> {
    let response =
        Response::builder().status(code).header(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.body(body).expect("the code and header are valid")
}
