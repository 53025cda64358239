//! A record as a line for people, and as JSON with all that it holds.

use std::fmt;

use decklog_store::{
    Answer, CacheId, Call, Delivery, Entry, Key, Record, RunStart, State, Step, Trigger, Via, cache::Overlay,
};
use serde_json::{Value, json};

use crate::history::Ending;

pub(super) struct Description<'a> {
    entry: &'a Entry,
    /// The state once the entry is applied.
    state: &'a State,
}

impl<'a> Description<'a> {
    pub(super) fn of(entry: &'a Entry, state: &'a State) -> Self {
        Self { entry, state }
    }

    pub(super) fn json(&self, journal: Option<&str>) -> Value {
        let (name, text) = self.summary();
        let head = json!({"position": self.entry.position, "time": self.entry.time, "record": name, "text": text});
        merge(merge(head, journal.map(|journal| json!({"journal": journal})).into()), self.details())
    }

    /// The body, value or event that it carries.
    pub(super) fn content(&self) -> Option<Value> {
        let mut details = self.details();
        let contents = ["body", "input", "output", "event"].map(|name| details.get_mut(name).map(Value::take));
        let mut content = contents.into_iter().flatten().find(|content| !content.is_null())?;
        content.get_mut("metadata").and_then(Value::as_object_mut).map(|metadata| metadata.remove("managedFields"));
        Some(content)
    }

    pub(super) fn summary(&self) -> (&'static str, String) {
        let by_sync = |via: &Via| if *via == Via::Sync { ", found by a sync" } else { "" };
        match &self.entry.record {
            Record::Started(start) => ("started", format!("{} {}", start.app, start.version).trim_end().into()),
            Record::Stopped => ("stopped", String::new()),
            Record::Elected(identity) => ("elected", format!("as {identity}")),
            Record::Standby(reason) => ("standby", reason.clone()),
            Record::Gap(reason) => ("gap", reason.clone()),
            Record::Checkpoint => ("checkpoint", String::new()),
            Record::Unknown => ("unknown", "a record that only a later version of Decklog can read".into()),
            Record::Omitted | Record::Trimmed(_) => ("omitted", "records that the export left out".into()),
            Record::Joined(cluster) => ("joined", format!("cluster {cluster}")),
            Record::Left(cluster) => ("left", format!("cluster {cluster}")),
            Record::Retired(controller) => ("retired", format!("controller {controller}")),
            Record::Opened { .. } => ("opened", self.cache(self.entry.position)),
            Record::Closed(cache) => ("closed", format!("the cache opened at #{cache}")),
            Record::Trained { cache, .. } => ("trained", format!("a dictionary for {}", self.cache(*cache))),
            Record::Changed { cache, object, via } => {
                ("changed", format!("{} {object:?}{}", self.kind(*cache), by_sync(via)))
            }
            Record::Updated { cache, update, .. } => {
                ("changed", format!("{} {}, from a version that is lost", self.kind(*cache), update.key()))
            }
            Record::Removed { cache, object, via } => {
                ("removed", format!("{} {}{}", self.kind(*cache), object.key(), by_sync(via)))
            }
            Record::Synced { cache, version, .. } => ("synced", format!("{} at {version}", self.cache(*cache))),
            Record::Overlaid { cache, key, overlay } => {
                let state = if let Overlay::Present(object) = overlay {
                    format!("at {}", object.version().0)
                } else {
                    "is gone".into()
                };
                ("overlaid", format!("{} {key} {state}", self.kind(*cache)))
            }
            Record::Scheduled { controller, key, schedule } => {
                let due = schedule.requeue_at.into_iter().chain(schedule.enqueued_at).min();
                let due = due.map_or("nothing".into(), |due| format!("{due:.3}"));
                ("scheduled", format!("{controller} {key} for {due}, failures: {}", schedule.failures))
            }
            Record::DeletionPending { controller, deletion } => {
                ("owed", format!("{controller} the deletion of {}", deletion.last.key()))
            }
            Record::Settled { controller, key, .. } => ("settled", format!("{controller} the deletion of {key}")),
            Record::Dismissed { controller, key, .. } => {
                ("dismissed", format!("{controller} the deletion of {key}, which a predicate dropped"))
            }
            Record::Triggered { controller, key, is_pending: true } => ("triggered", format!("{controller} {key}")),
            Record::Triggered { controller, key, .. } => ("triggered", format!("{controller} {key} no longer")),
            Record::Routed(controller) => ("routed", format!("every change so far for {controller}")),
            Record::Applied { id, applied } => {
                let version = applied.as_ref().map_or("an unknown version", |applied| &applied.result.version);
                ("applied", format!("{} {} as {}, at {version}", id.resource, id.key, id.manager))
            }
            Record::RunStarted(start) => {
                let triggers: Vec<_> = start.triggers.iter().map(Trigger::to_string).collect();
                (
                    "run",
                    format!("{} {} {}, triggered by {}", start.controller, start.kind, start.key, triggers.join(", ")),
                )
            }
            Record::Step { run, step } => {
                let (name, text) = step_summary(step);
                (name, format!("{}: {text}", run.map_or("host".into(), |run| format!("run {run}"))))
            }
            Record::RunEnded { run, outcome } => ("outcome", format!("run {run}: {outcome}")),
        }
    }

    fn details(&self) -> Value {
        let target = |cache: &CacheId, key| merge(json!({"kind": self.kind(*cache)}), key_json(key));
        match &self.entry.record {
            Record::Started(start) => {
                json!({"app": start.app, "version": start.version, "config": parsed(start.config.as_bytes())})
            }
            Record::Changed { cache, object, via } | Record::Removed { cache, object, via } => merge(
                target(cache, object.key()),
                json!({"via": format!("{via:?}").to_lowercase(), "object": object.stored_value()}),
            ),
            Record::Overlaid { cache, key, overlay: Overlay::Present(object) } => {
                merge(target(cache, key), json!({"object": object.stored_value()}))
            }
            Record::Overlaid { cache, key, .. } => target(cache, key),
            Record::DeletionPending { controller, deletion } => {
                json!({"controller": controller, "object": deletion.last.stored_value()})
            }
            Record::RunStarted(start) => merge(json!({"run": self.entry.position}), run_json(start)),
            Record::Step { run, step } => merge(json!({"run": run}), step_json(step)),
            Record::RunEnded { run, outcome } => json!({"run": run, "outcome": Ending::of(outcome).name()}),
            _ => Value::Null,
        }
    }

    fn kind(&self, cache: CacheId) -> &str {
        self.state.cache(cache).map_or("(unknown kind)", |cache| cache.scope().kind.name())
    }

    fn cache(&self, cache: CacheId) -> String {
        match self.state.cache(cache) {
            Some(cache) if cache.cluster().is_empty() => cache.scope().to_string(),
            Some(cache) => format!("{} of cluster {}", cache.scope(), cache.cluster()),
            None => "(unknown cache)".into(),
        }
    }
}

impl fmt::Display for Description<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, text) = self.summary();
        write!(f, "{:>7}  {:.3}  {name:<9}  {text}", self.entry.position, self.entry.time)
    }
}

fn step_summary(step: &Step) -> (&'static str, String) {
    match step {
        Step::Read(query) => ("read", query.to_string()),
        Step::Found(keys) => ("found", format!("{keys:?}")),
        Step::Warning(text) => ("warning", text.clone()),
        Step::Clock(time) => ("clock", time.to_string()),
        Step::Availability { kind, cluster, found } => ("checked", format!("{kind} in {cluster:?}: {found}")),
        Step::Event { series: Some(series), .. } => ("event", format!("number {} of its series", series.count)),
        Step::Event { series: None, .. } => ("event", "held back as a repeat, or by the rate limit".into()),
        Step::Random(number) => ("random", number.to_string()),
        Step::Call(call @ Call::Request(_)) => ("request", call.to_string()),
        Step::Call(Call::Effect { name, .. }) => ("effect", name.clone()),
        Step::Call(Call::Sleep(duration)) => ("sleep", format!("{duration:?}")),
        Step::Call(Call::Enqueue { controller, key, after }) => {
            ("enqueue", format!("{controller} {key} after {after:?}"))
        }
        Step::Answer { call, answer } => {
            let text = match answer {
                Answer::Response(response) => format!("got {}", response.status),
                Answer::Returned(_) => "returned".into(),
                Answer::Failed(error) => format!("failed: {error}"),
                Answer::Unchanged(_) => "was not sent, since it would change nothing".into(),
                Answer::Woke => "woke".into(),
                Answer::Lost(reason) => format!("got no answer: {reason}"),
            };
            ("answer", format!("#{call} {text}"))
        }
    }
}

fn step_json(step: &Step) -> Value {
    match step {
        Step::Call(Call::Request(request)) => {
            let parameters: Value = request.parameters.iter().cloned().collect();
            let what = json!({"verb": request.verb.to_string(), "kind": request.kind.name(), "subresource": request.subresource});
            merge(
                merge(what, key_json(&request.key)),
                json!({"parameters": parameters, "body": parsed(request.body.as_bytes())}),
            )
        }
        Step::Call(Call::Effect { name, input }) => json!({"name": name, "input": parsed(input.as_bytes())}),
        Step::Answer { call, answer } => merge(
            json!({"call": call}),
            match answer {
                Answer::Response(response) => {
                    json!({"status": response.status, "body": parsed(response.body.as_bytes())})
                }
                Answer::Returned(output) => json!({"output": parsed(output.as_bytes())}),
                Answer::Failed(error) => json!({"error": parsed(error.as_bytes())}),
                Answer::Unchanged(_) => json!({"unchanged": true}),
                Answer::Woke | Answer::Lost(_) => Value::Null,
            },
        ),
        _ => Value::Null,
    }
}

fn run_json(RunStart { controller, kind, key, triggers, delivery }: &RunStart) -> Value {
    let triggers: Vec<_> = triggers.iter().map(Trigger::to_string).collect();
    let event = delivery.as_ref().map(|delivery| match delivery {
        Delivery::Created(new) => json!({"new": new.stored_value()}),
        Delivery::Updated { old, new } => json!({"old": old.stored_value(), "new": new.stored_value()}),
        Delivery::Generic(event) => json!({"generic": serde_json::from_str::<Value>(event).ok()}),
        Delivery::Deleted(deletion) => json!({"old": deletion.last.stored_value()}),
    });
    merge(json!({"controller": controller, "kind": kind.name(), "triggers": triggers, "event": event}), key_json(key))
}

fn key_json(key: &Key) -> Value {
    json!({"cluster": key.cluster(), "namespace": key.namespace(), "name": key.name()})
}

/// What is not JSON, such as a proxy's error page, stays text.
fn parsed(json: &[u8]) -> Value {
    serde_json::from_slice(json)
        .unwrap_or_else(|_| if json.is_empty() { Value::Null } else { String::from_utf8_lossy(json).into() })
}

fn merge(mut object: Value, more: Value) -> Value {
    if let (Value::Object(members), Value::Object(more)) = (&mut object, more) {
        members.extend(more);
    }
    object
}
