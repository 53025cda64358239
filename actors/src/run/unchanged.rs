//! Decides whether a write would leave an object as it is. Where that is uncertain, the write is sent.
//!
//! What a patch or a replacement does mostly follows from the object. What an apply does depends on the server's
//! defaults, its webhooks and who owns each field, so it is judged by what the server made of the same request before.
//! So is a patch or a replacement that seemed to change something, and that the server found to change nothing.

use std::{
    borrow::Cow,
    sync::{Arc, OnceLock},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use decklog_store::{
    Applied, ApplyId, ApplyResult, Digest, Form, PatchKind, Position, Request, State, Verb, Version, diff,
    object::{Parsed, members},
    withhold,
};
use serde_json::Value;
use sha2::{Digest as _, Sha256};

/// The members of metadata that each manager has its own keys in.
const SHARED_MAPS: [&[u8]; 2] = [b"labels", b"annotations"];

/// A write that is judged by what came of the same request before.
pub(super) struct Repeatable<'a> {
    pub(super) id: ApplyId,
    request: &'a Request,
    schema: String,
    /// Nothing if it has a resourceVersion, which asks the server whether the object is still at that.
    digest: Option<Digest>,
    sorted_digest: OnceLock<Digest>,
    sets_status: bool,
    /// The keys that it sets in each of the `SHARED_MAPS`.
    keys: [Vec<&'a [u8]>; 2],
}

impl<'a> Repeatable<'a> {
    /// `schema` gives what tells the kind's schemas apart. Under another, the server may keep a field that it pruned.
    pub(super) fn of(request: &'a Request, schema: impl FnOnce() -> String) -> Option<Self> {
        let Request { verb, kind, key, subresource, parameters, body } = request;
        // It is remembered beside the manager's apply, which has the bare name.
        let suffix = match verb {
            Verb::Patch(PatchKind::Apply) => "",
            Verb::Patch(PatchKind::Merge) if body != "{}" => " (merge patch)",
            Verb::Patch(PatchKind::Strategic) if body != "{}" => " (strategic patch)",
            Verb::Replace => " (replacement)",
            _ => return None,
        };
        let mut sets_status = *verb == Verb::Replace;
        let mut has_version = false;
        let mut keys = [Vec::new(), Vec::new()];
        for (name, value) in members(body.as_bytes()) {
            sets_status |= name == b"status";
            for (name, value) in members(value).take_while(|_| name == b"metadata") {
                has_version |= name == b"resourceVersion";
                if let Some(map) = SHARED_MAPS.iter().position(|map| *map == name) {
                    keys[map].extend(members(value).map(|(key, _)| key));
                }
            }
        }
        let can_repeat = !has_version && matches!(subresource.as_deref(), None | Some("status"));
        // Any apply ends what the one before it made.
        if !can_repeat && *verb != Verb::Patch(PatchKind::Apply) {
            return None;
        }

        let (_, manager) = parameters.iter().find(|(name, _)| name == "fieldManager")?;
        let mut resource = kind.plural().to_owned();
        if !kind.group().is_empty() {
            resource.extend([".", kind.group()]);
        }
        resource.extend(subresource.iter().flat_map(|name| ["/", name]));
        let id = ApplyId { key: key.clone(), resource: resource.into(), manager: [manager, suffix].concat().into() };
        let mut write =
            Self { id, request, schema: schema(), digest: None, sorted_digest: OnceLock::new(), sets_status, keys };
        write.digest = can_repeat.then(|| write.digest_of(&write.withheld(body.as_bytes())));
        Some(write)
    }

    pub(super) fn is_apply(&self) -> bool {
        self.request.verb == Verb::Patch(PatchKind::Apply)
    }

    /// Takes what came of the manager's last such write to the object, and gives it back if that was the same request.
    pub(super) fn repeats(&self, known: Option<(Position, Arc<Applied>)>) -> Option<(Position, Arc<Applied>)> {
        let (position, last) = known?;
        (last.request == self.digest? || last.sorted_request == self.sorted_digest()).then_some((position, last))
    }

    /// A handler that builds its object from a `HashMap` has the members in another order each time.
    fn sorted_digest(&self) -> Digest {
        *self.sorted_digest.get_or_init(|| {
            let mut body: Value =
                serde_json::from_slice(&self.withheld(self.request.body.as_bytes())).unwrap_or_default();
            body.sort_all_objects();
            self.digest_of(&serde_json::to_vec(&body).unwrap_or_default())
        })
    }

    fn digest_of(&self, body: &[u8]) -> Digest {
        digest(Sha256::new_with_prefix(&self.schema).chain_update(body))
    }

    /// What to remember, if this state of the object is what the request makes of it.
    pub(super) fn outcome(&self, json: &[u8]) -> Option<Applied> {
        Some(Applied { request: self.digest?, sorted_request: self.sorted_digest(), result: self.result(json)? })
    }

    /// A state of the object, as far as the request is concerned.
    ///
    /// A change that others make to the status, or to their own labels and annotations, leaves its content as it is.
    pub(super) fn result(&self, json: &[u8]) -> Option<ApplyResult> {
        let parsed = Parsed::new(json).ok()?;
        let lean = self.request.kind.is_sensitive().then(|| parsed.normalized(&self.request.kind, &Form::Lean));
        let json = self.withheld(lean.as_deref().unwrap_or(json));

        let (mut content, mut other_metadata) = (Sha256::new(), Sha256::new());
        let add = |hasher: &mut Sha256, parts: &[&[u8]]| {
            for part in parts {
                hasher.update(part);
                hasher.update([0]);
            }
        };
        for (name, value) in members(&json) {
            match name {
                b"apiVersion" | b"kind" => {}
                b"status" if !self.sets_status => {}
                b"metadata" => {
                    for (name, value) in members(value) {
                        if let Some(map) = SHARED_MAPS.iter().position(|map| *map == name) {
                            for (key, value) in members(value) {
                                let is_ours = self.keys[map].contains(&key);
                                add(if is_ours { &mut content } else { &mut other_metadata }, &[name, key, value]);
                            }
                        } else if !matches!(name, b"resourceVersion" | b"generation" | b"managedFields") {
                            add(&mut content, &[name, value]);
                        }
                    }
                }
                _ => add(&mut content, &[name, value]),
            }
        }
        Some(ApplyResult {
            uid: parsed.uid().into(),
            version: parsed.version().0.into(),
            content: digest(content),
            other_metadata: digest(other_metadata),
        })
    }

    /// Whether a later apply of another run has been answered first.
    pub(super) fn is_superseded(&self, applied: &Applied, state: &State) -> bool {
        state
            .applied(&self.id)
            .is_some_and(|(_, known)| Version(&known.result.version) > Version(&applied.result.version))
    }

    /// Whether an object has the values that the digests leave out, because they are withheld from the journal.
    pub(super) fn has_withheld_values(&self, json: &[u8]) -> bool {
        if !self.request.kind.is_sensitive() {
            return true;
        }
        let (Ok(live), Ok(mut wanted)) =
            (serde_json::from_slice::<Value>(json), serde_json::from_str::<Value>(&self.request.body))
        else {
            return false;
        };
        // The server shows a Secret's `stringData` as `data`.
        if self.request.kind.plural() == "secrets"
            && let Some(Value::Object(strings)) = wanted.get_mut("stringData").map(Value::take)
        {
            for (name, text) in strings {
                wanted["data"][name] = BASE64_STANDARD.encode(text.as_str().unwrap_or_default()).into();
            }
        }
        let mut compared = [self.withheld_fields(&wanted), self.withheld_fields(&live)].concat();
        let (wanted, live) = (diff::leaves(&wanted), diff::leaves(&live));
        // The server may merge a list by name, so its elements must be in the same places for their values to compare.
        let is_in_list = |field: &String| field.split('[').skip(1).any(|rest| rest.starts_with(char::is_numeric));
        if compared.iter().any(|field| is_in_list(field) && wanted.contains_key(field)) {
            compared.extend(wanted.keys().filter(|field| is_in_list(field)).cloned());
        }
        compared
            .iter()
            .all(|field| wanted.get(field).is_none_or(|value| value.is_null() || live.get(field) == Some(value)))
    }

    fn withheld_fields(&self, object: &Value) -> Vec<String> {
        let stored = serde_json::from_slice(&self.withheld(object.to_string().as_bytes())).unwrap_or_default();
        let stored = diff::leaves(&stored);
        let leaves = diff::leaves(object).into_iter();
        leaves.filter(|(field, value)| stored.get(field) != Some(value)).map(|(field, _)| field).collect()
    }

    fn withheld<'j>(&self, json: &'j [u8]) -> Cow<'j, [u8]> {
        let kind = &self.request.kind;
        if kind.is_sensitive() { withhold::object(kind, json).into_bytes().into() } else { json.into() }
    }
}

/// Whether a patch or a replacement would leave this state of its target as it is.
///
/// An empty patch never is, since it has the server run its webhooks and store the object anew.
pub(super) fn is_no_op(request: &Request, json: &[u8]) -> bool {
    let is_judged = match request.verb {
        Verb::Replace => true,
        Verb::Patch(_) => !matches!(&*request.body, "{}" | "[]"),
        _ => false,
    };
    if !is_judged || !matches!(request.subresource.as_deref(), None | Some("status")) {
        return false;
    }
    let Ok(body) = serde_json::from_str(&request.body) else { return false };
    let live = || serde_json::from_slice::<Value>(json).unwrap_or_default();
    match request.verb {
        // A strategic patch differs only in its directives and in how it merges lists, and those count as changes here.
        Verb::Patch(PatchKind::Merge | PatchKind::Strategic) => is_merged(&body, json) && !request.body.contains("\"$"),
        Verb::Patch(PatchKind::Json) => {
            let Ok(operations) = serde_json::from_value::<json_patch::Patch>(body) else { return false };
            let mut patched = live();
            json_patch::patch(&mut patched, &operations).is_ok() && patched == live()
        }
        _ => is_same_object(body, live()),
    }
}

/// Whether an object already has what a merge patch sets. Most patches change the status, so that is looked at first.
fn is_merged(patch: &Value, json: &[u8]) -> bool {
    let Value::Object(patch) = patch else { return false };
    patch.iter().rev().all(|(name, patch)| {
        let member = members(json).find(|(found, _)| *found == name.as_bytes());
        let live: Value = member.and_then(|(_, value)| serde_json::from_slice(value).ok()).unwrap_or_default();
        let mut patched = live.clone();
        json_patch::merge(&mut patched, patch);
        patched == live
    })
}

/// The server keeps `managedFields` that a replacement leaves out, and most caches do not have them.
fn is_same_object(mut a: Value, mut b: Value) -> bool {
    let [of_a, of_b] = [&mut a, &mut b].map(|it| it.get_mut("metadata")?.as_object_mut()?.remove("managedFields"));
    a == b && of_a.zip(of_b).is_none_or(|(of_a, of_b)| of_a == of_b)
}

/// Whether a patch or a replacement also asks the server what state the object is in, which no cache can answer.
pub(super) fn has_precondition(request: &Request) -> bool {
    let Ok(body) = serde_json::from_str::<Value>(&request.body) else { return false };
    match body.as_array() {
        Some(operations) => operations.iter().any(|it| it["op"] == "test" || it["path"] == "/metadata/resourceVersion"),
        None => !body["metadata"]["resourceVersion"].is_null(),
    }
}

fn digest(hasher: Sha256) -> Digest {
    *hasher.finalize().first_chunk().expect("a SHA-256 is longer")
}

#[cfg(test)]
mod tests {
    use decklog_store::{Key, Kind, Secrecy};
    use serde_json::json;

    use super::*;

    fn request(verb: Verb, plural: &str, body: &Value) -> Request {
        let request = Request::new(verb, Kind::namespaced("v1", "Thing", plural), Key::new("shop", "a"));
        Request { body: body.to_string(), ..request }.with("fieldManager", "m")
    }

    fn repeatable(request: &Request) -> Option<Repeatable<'_>> {
        Repeatable::of(request, || "a schema".into())
    }

    fn live() -> Value {
        let metadata = json!({"name": "a", "uid": "u", "resourceVersion": "1", "labels": {"ours": "1"}});
        json!({"metadata": metadata, "spec": {"size": 1, "ports": [1]}, "status": {"ready": 0}})
    }

    fn edited(patch: Value) -> Vec<u8> {
        let mut object = live();
        json_patch::merge(&mut object, &patch);
        object.to_string().into_bytes()
    }

    #[test]
    fn only_what_an_apply_could_set_is_its_content() {
        let body = json!({"metadata": {"name": "a", "labels": {"ours": "1"}}, "spec": {"size": 1}});
        let request = request(Verb::Patch(PatchKind::Apply), "things", &body);
        let content = |patch| repeatable(&request).unwrap().result(&edited(patch)).unwrap().content;
        for harmless in [
            json!({"status": {"ready": 1}}),
            json!({"metadata": {"resourceVersion": "2", "generation": 2, "managedFields": []}}),
            json!({"metadata": {"labels": {"theirs": "1"}, "annotations": {"ours": "2"}}}),
        ] {
            assert_eq!(content(harmless.clone()), content(json!({})), "{harmless}");
        }
        for drift in [
            json!({"spec": {"size": 2}}),
            json!({"spec": {"selector": {"added": "1"}}}),
            json!({"metadata": {"labels": null}}),
            json!({"metadata": {"labels": {"ours": "2"}}}),
            json!({"metadata": {"ownerReferences": [{"name": "b"}]}}),
        ] {
            assert_ne!(content(drift.clone()), content(json!({})), "{drift}");
        }
    }

    #[test]
    fn an_apply_repeats_another_whatever_the_order_of_its_members() {
        let with =
            |body: &str| Request { body: body.into(), ..request(Verb::Patch(PatchKind::Apply), "things", &json!({})) };
        let first = repeatable(&with(r#"{"spec":{"a":1,"b":2}}"#)).unwrap().outcome(&edited(json!({}))).map(Arc::new);
        let repeats = |body| repeatable(&with(body)).unwrap().repeats(first.clone().map(|first| (1, first))).is_some();
        assert!(repeats(r#"{"spec":{"b":2,"a":1}}"#) && !repeats(r#"{"spec":{"a":2,"b":1}}"#));
    }

    #[test]
    fn a_write_under_another_schema_is_no_repeat() {
        let request = request(Verb::Patch(PatchKind::Merge), "things", &json!({"spec": {"pruned": 1}}));
        let known = repeatable(&request).unwrap().outcome(&edited(json!({}))).map(|first| (1, Arc::new(first)));
        assert!(repeatable(&request).unwrap().repeats(known.clone()).is_some());
        assert!(Repeatable::of(&request, || "another".into()).unwrap().repeats(known).is_none());
    }

    #[test]
    fn a_withheld_value_is_not_compared_with_that_of_another_element() {
        let entry = |name: &str, value: &str| json!({"name": name, "value": value});
        let has_value = |wanted: Value| {
            let mut request = request(Verb::Patch(PatchKind::Strategic), "things", &json!({"spec": {"env": [wanted]}}));
            request.kind = request.kind.withholding(&Secrecy::Fields(["spec.env.value".into()].into()));
            let live = edited(json!({"spec": {"env": [entry("CURRENT", "new"), entry("PREVIOUS", "old")]}}));
            repeatable(&request).unwrap().has_withheld_values(&live)
        };
        assert!(has_value(entry("CURRENT", "new")) && !has_value(entry("PREVIOUS", "new")));
    }

    #[test]
    fn no_digest_covers_a_secret_and_its_values_are_compared_instead() {
        let secret = |text: &str| {
            request(
                Verb::Patch(PatchKind::Apply),
                "secrets",
                &json!({"metadata": {"name": "a"}, "stringData": {"k": text}}),
            )
        };
        let stored = |text: &str| edited(json!({"data": {"k": BASE64_STANDARD.encode(text)}}));
        let [old, new] = [secret("old"), secret("new")];
        let [old, new] = [&old, &new].map(|request| repeatable(request).unwrap());
        assert_eq!(old.outcome(&stored("old")).unwrap(), new.outcome(&stored("new")).unwrap());
        assert!(old.has_withheld_values(&stored("old")) && !new.has_withheld_values(&stored("old")));
    }

    #[test]
    fn what_a_secret_shows_in_the_clear_is_left_to_the_digest() {
        let body = json!({"metadata": {"name": "a", "finalizers": ["ours"]}, "data": {"k": "dg=="}});
        let request = request(Verb::Patch(PatchKind::Apply), "secrets", &body);
        let stored = edited(json!({"metadata": {"finalizers": ["theirs", "ours"]}, "data": {"k": "dg=="}}));
        assert!(repeatable(&request).unwrap().has_withheld_values(&stored));
    }

    #[test]
    fn a_patch_is_a_no_op_unless_it_changes_something_or_would_be_refused() {
        let [merge, strategic, operations] = [PatchKind::Merge, PatchKind::Strategic, PatchKind::Json].map(Verb::Patch);
        for (verb, body, expected) in [
            (merge, json!({"spec": {"size": 1, "absent": null}}), true),
            (merge, json!({"spec": {"size": null}}), false),
            (merge, json!({}), false),
            (merge, json!({"metadata": {"resourceVersion": "1"}}), true),
            (merge, json!({"metadata": {"resourceVersion": "0"}}), false),
            (strategic, json!({"spec": {"ports": [1]}}), true),
            (strategic, json!({"spec": {"$retainKeys": null}}), false),
            (operations, json!([{"op": "replace", "path": "/spec/size", "value": 1}]), true),
            (operations, json!([{"op": "test", "path": "/spec/size", "value": 1}]), true),
            (operations, json!([{"op": "test", "path": "/spec/size", "value": 2}]), false),
            (operations, json!([{"op": "remove", "path": "/spec/absent"}]), false),
            (Verb::Replace, live(), true),
            (
                Verb::Replace,
                serde_json::from_slice(&edited(json!({"metadata": {"resourceVersion": "0"}}))).unwrap(),
                false,
            ),
            (Verb::Create, live(), false),
        ] {
            assert_eq!(is_no_op(&request(verb, "things", &body), &edited(json!({}))), expected, "{verb} {body}");
        }
    }
}
