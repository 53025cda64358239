//! Errors, in the shape and words of the real server.

use std::fmt::Display;

use http::Response;
use http_body_util::{BodyExt, Full};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{Body, api, json::Json, kind::Kind};

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug)]
pub(crate) struct Failure {
    code: u16,
    reason: &'static str,
    message: String,
    details: Value,
}

impl Failure {
    pub(crate) fn new(code: u16, reason: &'static str, message: impl Display) -> Self {
        Self { code, reason, message: message.to_string(), details: Value::Null }
    }

    pub(crate) fn with_details(self, details: Value) -> Self {
        Self { details, ..self }
    }

    pub(crate) fn with_causes(mut self, causes: Value) -> Self {
        self.details["causes"] = causes;
        self
    }

    pub(crate) fn bad_request(message: impl Display) -> Self {
        Self::new(400, "BadRequest", message)
    }

    /// The real server has no reason for some faults in a request, and answers those with a bare 500.
    pub(crate) fn unclassified(message: impl Display) -> Self {
        Self::new(500, "", message)
    }

    /// Something that a real server would do. The code is one that clients do not retry.
    pub(crate) fn unsupported(what: impl Display) -> Self {
        Self::bad_request(format!("{what} is not supported by the embedded cluster"))
    }

    pub(crate) fn no_route() -> Self {
        Self::new(404, "NotFound", "the server could not find the requested resource").with_details(json!({}))
    }

    /// Where no API group answers, a real server's reply is plain text.
    pub(crate) fn no_page() -> Self {
        Self::new(404, "", "404 page not found\n")
    }

    pub(crate) fn wrong_method() -> Self {
        Self::new(405, "MethodNotAllowed", "the server does not allow this method on the requested resource")
            .with_details(json!({}))
    }

    pub(crate) fn not_found(kind: &Kind, name: &str) -> Self {
        Self::new(404, "NotFound", format!("{} {name:?} not found", kind.resource)).about(kind, name)
    }

    pub(crate) fn conflict(kind: &Kind, name: &str, why: impl Display) -> Self {
        let message = format!("Operation cannot be fulfilled on {} {name:?}: {why}", kind.resource);
        Self::new(409, "Conflict", message).about(kind, name)
    }

    pub(crate) fn forbidden(kind: &Kind, name: &str, why: impl Display) -> Self {
        Self::new(403, "Forbidden", format!("{} {name:?} is forbidden: {why}", kind.resource)).about(kind, name)
    }

    pub(crate) fn about(self, kind: &Kind, name: &str) -> Self {
        self.with_details(details(&kind.group, &kind.plural, name))
    }

    pub(crate) fn response(self) -> Response<Body> {
        match (self.code, self.reason) {
            (404, "") => api::respond_with(404, "text/plain; charset=utf-8", Full::from(self.message).boxed_unsync()),
            _ => api::respond(self.code, &self.status()),
        }
    }

    pub(crate) fn status(&self) -> Value {
        let mut status = json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "message": self.message, "code": self.code,
        });
        status.set("reason", Some(self.reason).filter(|reason| !reason.is_empty()));
        status.set("details", self.details.clone());
        status
    }
}

/// The part of a Status that names an object.
pub(crate) fn details(group: &str, kind: &str, name: &str) -> Value {
    let fields = [("group", group), ("kind", kind), ("name", name)];
    fields.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}

/// `deployments.apps`, or just `pods` in the core group.
pub(crate) fn qualified(name: &str, group: &str) -> String {
    if group.is_empty() { name.to_owned() } else { format!("{name}.{group}") }
}

/// What validation found wrong with an object, field by field.
#[derive(Default)]
pub(crate) struct Causes(Vec<Value>);

impl Causes {
    pub(crate) fn add(&mut self, reason: &str, field: impl Display, message: impl Display) {
        let field = Some(field.to_string()).filter(|field| !field.is_empty()).unwrap_or_else(|| "<nil>".into());
        self.0.push(json!({"reason": reason, "field": field, "message": message.to_string()}));
    }

    pub(crate) fn invalid(&mut self, field: impl Display, value: impl Into<Value>, why: impl Display) {
        self.add("FieldValueInvalid", field, format!("Invalid value: {}: {why}", value.into()));
    }

    pub(crate) fn required(&mut self, field: impl Display) {
        self.add("FieldValueRequired", field, "Required value");
    }

    pub(crate) fn forbidden(&mut self, field: impl Display, why: impl Display) {
        self.add("FieldValueForbidden", field, format!("Forbidden: {why}"));
    }

    pub(crate) fn duplicate(&mut self, field: impl Display, value: &Value) {
        self.add("FieldValueDuplicate", field, format!("Duplicate value: {value}"));
    }

    pub(crate) fn one_of(&mut self, field: impl Display, value: &Value, allowed: &[impl PartialEq<Value> + Serialize]) {
        if !allowed.iter().any(|choice| choice == value) {
            let allowed: Vec<_> = allowed.iter().map(|choice| json!(choice).to_string()).collect();
            let message = format!("Unsupported value: {value}: supported values: {}", allowed.join(", "));
            self.add("FieldValueNotSupported", field, message);
        }
    }

    pub(crate) fn immutable(&mut self, path: &str, new: &Value, old: &Value) {
        if new.at(path) != old.at(path) {
            self.invalid(path, new.at(path).clone(), "field is immutable");
        }
    }

    pub(crate) fn extend(&mut self, more: Causes) {
        self.0.extend(more.0);
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn reasons(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|cause| cause["reason"].text())
    }

    /// Fails with `422 Invalid` if anything was found.
    pub(crate) fn verdict(self, group: &str, kind: &str, name: &str) -> Result<()> {
        let lines: Vec<_> =
            self.0.iter().map(|cause| format!("{}: {}", cause["field"].text(), cause["message"].text())).collect();
        let summary = match lines.as_slice() {
            [] => return Ok(()),
            [only] => only.clone(),
            several => format!("[{}]", several.join(", ")),
        };
        let message = format!("{} {name:?} is invalid: {summary}", qualified(kind, group));
        Err(Failure::new(422, "Invalid", message).with_details(details(group, kind, name)).with_causes(self.0.into()))
    }
}
