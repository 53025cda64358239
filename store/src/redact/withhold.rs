//! Replaces what must never reach a disk with placeholders.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{Answer, Call, Current, Kind, PatchKind, Request, Response, Secrecy, Verb, diff};

/// What stands in for a withheld string.
pub const PLACEHOLDER: &str = "withheld";
/// The same in base64, where a decoder expects that.
const ENCODED_PLACEHOLDER: &str = "d2l0aGhlbGQ=";
/// The only member of the JSON object that wraps a sensitive value.
pub const SENSITIVE: &str = "$sensitive";

/// The annotation in which `kubectl apply` keeps a copy of the object.
pub(crate) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// An object of a sensitive kind without its contents.
pub fn object(kind: &Kind, json: &[u8]) -> String {
    edit(json, |object| contents(kind, &mut Vec::new(), object))
}

/// An object with its placeholders removed, for a live handler that gets the last state of a deleted one.
pub fn without_placeholders(kind: &Kind, json: &[u8]) -> String {
    edit(json, |object| {
        if let Some(annotations) = object.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut) {
            annotations.remove(LAST_APPLIED);
        }
        if let Secrecy::Fields(fields) = kind.secrecy() {
            // Emptied and not removed, since the handler's type may require it.
            leaves(&mut Vec::new(), object, &|path, leaf| {
                if leaf.is_string() && fields.iter().any(|field| lies_in(path, field)) {
                    *leaf = "".into();
                }
            });
        } else if let Some(members) = object.as_object_mut() {
            members.retain(|name, value| !holds_placeholder(value) || name == "metadata");
        }
    })
}

/// Any JSON without the values that are wrapped as sensitive.
pub fn sensitive_values(json: &str) -> String {
    if !json.contains(SENSITIVE) {
        return json.into();
    }
    edit(json.as_bytes(), |value| each_sensitive(value, &mut |inner| *inner = PLACEHOLDER.into()))
}

/// A run's error or panic message without the withheld values that the run had seen, in the JSON of `seen`.
pub fn message(mut message: String, seen: &[(Option<Kind>, Vec<u8>)]) -> String {
    let mut spellings = Vec::new();
    for (kind, json) in seen {
        let mut clear: Value = serde_json::from_slice(json).unwrap_or_default();
        let mut values = Vec::new();
        match kind {
            Some(kind) => {
                let mut stored = clear.clone();
                object_or_list(kind, &mut stored);
                values.extend(diff::fields(&clear, &stored).into_iter().flat_map(|change| change.old));
            }
            None => each_sensitive(&mut clear, &mut |inner| values.extend(diff::leaves(inner).into_values().cloned())),
        }
        for text in values.iter().flat_map(Value::as_str) {
            for bytes in [Some(text.into()), BASE64_STANDARD.decode(text).ok()].into_iter().flatten() {
                let text = String::from_utf8_lossy(&bytes);
                spellings.extend([text.trim().to_owned(), text.escape_debug().to_string(), format!("{bytes:?}")]);
            }
        }
    }
    // Anything shorter is found in ordinary words.
    spellings.retain(|spelling| spelling.len() >= 5);
    spellings.sort_by_key(|spelling| std::cmp::Reverse(spelling.len()));
    spellings.iter().for_each(|spelling| message = message.replace(spelling, PLACEHOLDER));
    message
}

fn each_sensitive(value: &mut Value, visit: &mut dyn FnMut(&mut Value)) {
    match value {
        Value::Object(members) => members
            .iter_mut()
            .for_each(|(name, member)| if name == SENSITIVE { visit(member) } else { each_sensitive(member, visit) }),
        Value::Array(elements) => elements.iter_mut().for_each(|element| each_sensitive(element, visit)),
        _ => {}
    }
}

impl Call {
    /// The call as the journal may hold it.
    pub fn withheld(&self) -> Self {
        match self {
            Self::Effect { name, input } => Self::Effect { name: name.clone(), input: sensitive_values(input) },
            Self::Request(request) if request.kind.is_sensitive() => {
                let body = match request.verb {
                    Verb::Get | Verb::List | Verb::Delete => request.body.clone(),
                    Verb::Patch(PatchKind::Json) => edit(request.body.as_bytes(), |ops| json_patch(&request.kind, ops)),
                    _ => object(&request.kind, request.body.as_bytes()),
                };
                Self::Request(Request { body, ..request.clone() })
            }
            other => other.clone(),
        }
    }
}

impl Answer {
    /// The answer to `call` as the journal may hold it.
    pub fn withheld(&self, call: &Call) -> Self {
        match (self, call) {
            (Self::Returned(json), _) => Self::Returned(sensitive_values(json)),
            (Self::Failed(json), _) => Self::Failed(sensitive_values(json)),
            (Self::Response(response), Call::Request(Request { kind, .. }))
                if kind.is_sensitive() && response.is_success() =>
            {
                let body = edit(response.body.as_bytes(), |body| object_or_list(kind, body));
                Self::Response(Response { body, ..*response })
            }
            (Self::Unchanged(Current::Fetched(response)), Call::Request(Request { kind, .. }))
                if kind.is_sensitive() =>
            {
                let body = object(kind, response.body.as_bytes());
                Self::Unchanged(Current::Fetched(Response { body, ..*response }))
            }
            _ => self.clone(),
        }
    }

    /// The JSON of this answer to `call`, and its kind if it is an object, if the journal withholds any of it.
    pub fn withheld_json(&self, call: &Call) -> Option<(Option<Kind>, Vec<u8>)> {
        match (self, call) {
            (Self::Returned(json) | Self::Failed(json), _) if json.contains(SENSITIVE) => {
                Some((None, json.clone().into()))
            }
            (
                Self::Response(response) | Self::Unchanged(Current::Fetched(response)),
                Call::Request(Request { kind, .. }),
            ) if kind.is_sensitive() && response.is_success() => {
                Some((Some(kind.clone()), response.body.clone().into()))
            }
            _ => None,
        }
    }
}

fn is_path(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./[]".contains(c))
}

/// A warning about a request. If that wrote a sensitive kind, only one that names a field and no value is kept.
pub fn warning(request: &Request, text: String) -> String {
    let unknown_field = text.strip_prefix("unknown field \"").and_then(|rest| rest.strip_suffix('"'));
    if !request.kind.is_sensitive() || request.body.is_empty() || unknown_field.is_some_and(is_path) {
        return text;
    }
    "(the server's warning is withheld, since it may quote the object)".into()
}

/// The server's refusal of a write to a sensitive kind, without its free text, which can quote the stored object.
pub fn refusal(status: &str) -> String {
    let status: Value = serde_json::from_str(status).unwrap_or_default();
    let causes = status["details"]["causes"].as_array().into_iter().flatten();
    let fields: Vec<_> = causes.filter_map(|cause| cause["field"].as_str().filter(|field| is_path(field))).collect();
    let reason = status["reason"].as_str().unwrap_or("Refused");
    let place = if fields.is_empty() { String::new() } else { format!(" at {}", fields.join(", ")) };
    let message = format!("{reason}{place} (the server's message is withheld, since it may quote the object)");
    let mut scrubbed =
        json!({"kind": "Status", "status": "Failure", "code": status["code"], "reason": reason, "message": message});
    // The name is what tells a missing object from a kind that is not served.
    if let Some(name) = status["details"]["name"].as_str() {
        scrubbed["details"] = json!({"name": name});
    }
    scrubbed.to_string()
}

/// What cannot be parsed cannot be told apart, so all of it goes.
fn edit(json: &[u8], change: impl FnOnce(&mut Value)) -> String {
    let mut value = serde_json::from_slice(json).unwrap_or_default();
    change(&mut value);
    value.to_string()
}

fn json_patch(kind: &Kind, operations: &mut Value) {
    for operation in operations.as_array_mut().into_iter().flatten() {
        let segments = operation["path"].as_str().unwrap_or_default().split('/').skip(1);
        let mut path = segments.map(|segment| segment.replace("~1", "/").replace("~0", "~")).collect();
        if let Some(value) = operation.get_mut("value") {
            contents(kind, &mut path, value);
        }
    }
}

fn object_or_list(kind: &Kind, body: &mut Value) {
    let is_list = body["metadata"]["name"].is_null();
    match body.get_mut("items") {
        Some(Value::Array(items)) if is_list => items.iter_mut().for_each(|item| contents(kind, &mut Vec::new(), item)),
        _ => contents(kind, &mut Vec::new(), body),
    }
}

/// Withholds within `value`, which lies at `path` in an object of `kind`.
fn contents(kind: &Kind, path: &mut Vec<String>, value: &mut Value) {
    let is_secret = kind.plural() == "secrets";
    let is_withheld = |path: &[String], value: &Value| match (path, kind.secrecy()) {
        ([top, field, name, ..], _) if top == "metadata" => field == "annotations" && name == LAST_APPLIED,
        // An empty string hides nothing, and a replay must see that it is empty.
        (_, Secrecy::Fields(fields)) => value != "" && fields.iter().any(|field| lies_in(path, field)),
        ([top, ..], _) if top == "type" || top == "immutable" => !is_secret,
        ([top, ..], _) => !matches!(top.as_str(), "apiVersion" | "kind" | "metadata"),
        ([], _) => true,
    };
    leaves(path, value, &|path, leaf| match leaf {
        _ if !is_withheld(path, leaf) => {}
        Value::String(text) => {
            let is_encoded = path.first().is_some_and(|top| top == "data" || top == "binaryData");
            *text = if is_encoded { ENCODED_PLACEHOLDER } else { PLACEHOLDER }.into();
        }
        Value::Number(number) => *number = 0.into(),
        Value::Bool(flag) => *flag = false,
        _ => {}
    });
}

/// A JSON Patch's path has the indexes of lists in it, and a field has none. A name may have dots of its own.
fn lies_in(path: &[String], field: &str) -> bool {
    let mut names =
        path.iter().filter(|name| *name != "-" && name.parse::<usize>().is_err()).flat_map(|name| name.split('.'));
    field.split('.').all(|wanted| names.next().is_some_and(|name| name == wanted))
}

fn leaves(path: &mut Vec<String>, value: &mut Value, visit: &dyn Fn(&[String], &mut Value)) {
    match value {
        Value::Object(members) => members.iter_mut().for_each(|(name, member)| {
            path.push(name.clone());
            leaves(path, member, visit);
            path.pop();
        }),
        Value::Array(elements) => elements.iter_mut().for_each(|element| leaves(path, element, visit)),
        leaf => visit(path, leaf),
    }
}

fn holds_placeholder(value: &Value) -> bool {
    match value {
        Value::Object(members) => members.values().any(holds_placeholder),
        Value::Array(elements) => elements.iter().any(holds_placeholder),
        other => other == PLACEHOLDER || other == ENCODED_PLACEHOLDER,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Key;

    fn secrets() -> Kind {
        Kind::namespaced("v1", "Secret", "secrets")
    }

    #[test]
    fn a_secret_keeps_its_keys_type_and_metadata() {
        let secret = |encoded: &str, plain: &str| {
            let metadata = json!({"name": "a", "annotations": {LAST_APPLIED: plain, "team": "shop"}});
            json!({"metadata": metadata, "type": "Opaque", "data": {"a": encoded}, "stringData": {"b": plain}})
        };
        let stored = object(&secrets(), secret("aHVzaA==", "hush").to_string().as_bytes());
        assert_eq!(stored, secret(ENCODED_PLACEHOLDER, PLACEHOLDER).to_string());
        let bare = json!({"metadata": {"name": "a", "annotations": {"team": "shop"}}, "type": "Opaque"});
        assert_eq!(without_placeholders(&secrets(), stored.as_bytes()), bare.to_string());
    }

    #[test]
    fn a_marked_field_is_withheld_through_lists_and_the_rest_is_kept() {
        let kind =
            Kind::namespaced("a/v1", "Db", "dbs").withholding(&Secrecy::Fields(["spec.users.key".into()].into()));
        let db = |key: &str, applied: &str| {
            let users = json!([{"name": "a", "key": key}, {"name": "b", "key": ""}]);
            json!({"metadata": {"annotations": {LAST_APPLIED: applied}}, "spec": {"key": "public", "users": users}})
        };
        let stored = object(&kind, db("hush", "hush").to_string().as_bytes());
        assert_eq!(stored, db(PLACEHOLDER, PLACEHOLDER).to_string());
        let bare = json!({"metadata": {"annotations": {}}, "spec": db("", "")["spec"]});
        assert_eq!(without_placeholders(&kind, stored.as_bytes()), bare.to_string());

        let body = json!([
            {"op": "add", "path": "/spec/users/0/key", "value": "hush"},
            {"op": "add", "path": "/spec", "value": {"users.key": "hush"}},
            {"op": "add", "path": "/spec/users/-", "value": {"name": "public", "key": "hush"}},
        ]);
        let request = Request::new(Verb::Patch(PatchKind::Json), kind, Key::new("a", "b"));
        let recorded = format!("{:?}", Call::Request(Request { body: body.to_string(), ..request }).withheld());
        assert!(!recorded.contains("hush") && recorded.contains("public"), "{recorded}");
    }

    #[test]
    fn a_json_patch_is_withheld_at_any_depth() {
        let body = json!([
            {"op": "add", "path": "/data/a", "value": "hush"},
            {"op": "test", "path": "", "value": {"stringData": {"a": "hush"}}},
            {"op": "add", "path": "/metadata/annotations", "value": {LAST_APPLIED: "hush"}},
            {"op": "add", "path": "/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration", "value": "hush"},
            {"op": "add", "path": "/metadata/labels/a", "value": "public"},
        ]);
        let request = Request::new(Verb::Patch(PatchKind::Json), secrets(), Key::new("a", "b"));
        let recorded = format!("{:?}", Call::Request(Request { body: body.to_string(), ..request }).withheld());
        assert!(!recorded.contains("hush") && recorded.contains("public"), "{recorded}");
    }

    #[test]
    fn only_wrapped_values_leave_an_effect() {
        let value = |inner: Value| json!({"user": "a", "keys": [{SENSITIVE: inner}]}).to_string();
        assert_eq!(sensitive_values(&value(json!({"hush": 1234}))), value(PLACEHOLDER.into()));
    }

    #[test]
    fn a_message_loses_what_it_quotes_of_a_secret() {
        let secret = json!({"metadata": {"name": "public"}, "data": {"a": BASE64_STANDARD.encode("hunter2")}});
        let seen =
            [(Some(secrets()), secret.to_string().into()), (None, json!([{SENSITIVE: "token"}]).to_string().into())];
        let quoting = format!("public has \"hunter2\", or {:?}, and a token", b"hunter2");
        assert_eq!(message(quoting, &seen), "public has \"withheld\", or withheld, and a withheld");
    }

    #[test]
    fn a_refusal_keeps_its_reason_and_fields() {
        let causes = json!([{"field": "data[a]", "message": "hush"}]);
        let status = json!({"code": 422, "reason": "Invalid", "message": "hush", "details": {"causes": causes}});
        let scrubbed = refusal(&status.to_string());
        assert!(!scrubbed.contains("hush") && scrubbed.contains("Invalid at data[a]"), "{scrubbed}");
    }
}
