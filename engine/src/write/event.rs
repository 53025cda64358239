//! Kubernetes Events.

use decklog_store::{Key, Kind, PatchKind, Printable, Request, Verb};
use k8s_openapi::{api::core::v1::ObjectReference, apimachinery::pkg::apis::meta::v1::MicroTime};
use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{Context, Object, Result};

/// The API server refuses a longer note.
const MAX_NOTE_BYTES: usize = 1024;

/// How an Event is listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum EventType {
    /// Things went as they should.
    Normal,
    /// Someone may need to act.
    Warning,
}

impl Context {
    /// Publishes an Event about the run's object. `reason` is one word, such as `ZoneMissing`.
    ///
    /// Events are a courtesy, so one that cannot be written is logged and fails nothing. Identical ones are counted in
    /// one object, and an object gets 25 different ones at once and then one every five minutes.
    pub async fn event(&self, event_type: EventType, reason: &str, note: &str) {
        let regarding = self.own().map(|(kind, object)| ObjectReference {
            api_version: Some(kind.api_version().into()),
            kind: Some(kind.name().into()),
            namespace: kind.is_namespaced().then(|| object.key().namespace().into()),
            name: Some(object.key().name().into()),
            uid: Some(object.uid().into()),
            ..ObjectReference::default()
        });
        self.publish(regarding.ok_or("there is no object for it to be about".into()), event_type, reason, note).await;
    }

    /// Publishes an Event about another object.
    pub async fn event_about<K>(&self, object: &K, event_type: EventType, reason: &str, note: &str)
    where
        K: Object<DynamicType = ()>,
    {
        self.publish(Ok(object.object_ref(&())), event_type, reason, note).await;
    }

    async fn publish(&self, regarding: Result<ObjectReference>, event_type: EventType, reason: &str, note: &str) {
        let published = async {
            let regarding = regarding?;
            let (cluster, note) = (self.key().cluster(), &note[..note.floor_char_boundary(MAX_NOTE_BYTES)]);
            // Without its version, which would make each Event about a changing object a new one.
            let regarding = ObjectReference { resource_version: None, ..regarding };
            let mut body = json!({
                "apiVersion": "events.k8s.io/v1",
                "kind": "Event",
                "reportingController": self.declared.name,
                "reportingInstance": self.declared.shared.start.app,
                "action": "Reconcile",
                "type": event_type,
                "reason": reason,
                "note": note,
                "regarding": regarding,
            });
            let (object, fingerprint) = (hash(&json!([cluster, regarding])), hash(&json!([cluster, body])));
            let Some(series) = self.backend.event(object, fingerprint) else { return Ok(String::new()) };
            let subject = regarding.name.as_deref().unwrap_or_default().to_lowercase();
            let prefix: String = subject.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '-').take(50).collect();
            let name = format!("{}.{:016x}", prefix.trim_matches('-'), series.id).trim_start_matches('.').to_owned();
            let key = Key::at(cluster, regarding.namespace.as_deref().unwrap_or("default"), &name);
            (body["metadata"], body["eventTime"]) = (json!({"name": name}), json!(MicroTime(series.began)));
            // An apply, since the first of a series may have failed or expired.
            let verb = if series.count == 1 { Verb::Create } else { Verb::Patch(PatchKind::Apply) };
            if series.count > 1 {
                body["series"] = json!({"count": series.count, "lastObservedTime": MicroTime(self.now())});
            }
            let request = self.request(verb, &Kind::namespaced("events.k8s.io/v1", "Event", "events"), key)?;
            self.exchange(Request { body: body.to_string(), ..request }).await
        };
        if let Err(error) = published.await {
            tracing::warn!("cannot publish the Event {}: {}", Printable(reason), Printable(error));
        }
    }
}

/// The same in every build, since the journal keeps it.
fn hash(value: &Value) -> u64 {
    u64::from_le_bytes(*Sha256::digest(value.to_string()).first_chunk().expect("a digest is longer"))
}
