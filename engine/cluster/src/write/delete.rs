//! Deletion: at once, or by marking an object that finalizers or a grace period still hold.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::{
    api::Call,
    custom,
    failure::{Causes, Failure, Result, details, qualified},
    json::Json,
    kind::Kind,
    object::Object,
    state::{DEFINITIONS, NAMESPACES, State},
    store::Id,
};

pub(super) const ORPHAN: &str = "orphan";
pub(super) const FOREGROUND: &str = "foregroundDeletion";
pub(super) const CLEANUP: &str = "customresourcecleanup.apiextensions.k8s.io";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Policy {
    Background,
    Foreground,
    Orphan,
}

/// The options of a deletion.
#[derive(Default)]
pub(crate) struct Deletion {
    pub(super) policy: Option<Policy>,
    pub(super) grace: Option<i64>,
    pub(super) preconditions: Value,
    pub(super) dry_run: bool,
}

pub(crate) enum Deleted {
    Gone(Arc<Object>),
    Marked(Arc<Object>),
}

impl Deletion {
    /// The options are in the body, or in the query if there is no body.
    pub(crate) fn of(call: &Call) -> Result<Self> {
        let body = if call.body.is_empty() { None } else { Some(call.object()?) };
        let option = |name: &str| match &body {
            Some(body) => body[name].as_str().map_or_else(|| body[name].to_string().replace("null", ""), str::to_owned),
            None => call.query.get(name).to_owned(),
        };
        let policy = match (option("propagationPolicy").as_str(), option("orphanDependents").as_str()) {
            ("", "") => None,
            ("Background", "") | ("", "false") => Some(Policy::Background),
            ("Foreground", "") => Some(Policy::Foreground),
            ("Orphan", "") | ("", "true") => Some(Policy::Orphan),
            (policy, _) => {
                let mut causes = Causes::default();
                causes.one_of("propagationPolicy", &policy.into(), &["Foreground", "Background", "Orphan"]);
                if causes.len() == 0 {
                    causes.invalid("propagationPolicy", policy, "cannot be set together with orphanDependents");
                }
                return causes.verdict("meta.k8s.io", "DeleteOptions", "").map(|()| Self::default());
            }
        };
        let dry_run = option("dryRun").contains("All");
        let grace = option("gracePeriodSeconds").parse().ok();
        Ok(Self {
            policy,
            grace,
            dry_run,
            preconditions: body.map(|body| body["preconditions"].clone()).unwrap_or_default(),
        })
    }

    fn check_preconditions(&self, kind: &Kind, object: &Object) -> Result<()> {
        let checks = [("uid", "UID", "deleted and then recreated"), ("resourceVersion", "ResourceVersion", "modified")];
        for (field, name, guess) in checks {
            let found = object.meta(field).text();
            let Some(wanted) = self.preconditions[field].as_str().filter(|wanted| *wanted != found) else { continue };
            let message = format!(
                "Operation cannot be fulfilled on {} {:?}: the {name} in the precondition ({wanted}) does not match \
                 the {name} in record ({found}). The object might have been {guess}",
                qualified(&kind.kind, &kind.group),
                object.name(),
            );
            return Err(Failure::new(409, "Conflict", message).with_details(details(
                &kind.group,
                &kind.kind,
                object.name(),
            )));
        }
        Ok(())
    }
}

/// Whether something keeps an object that is marked for deletion from going.
pub(super) fn is_held(kind: &Kind, value: &Value) -> bool {
    !value["metadata"]["finalizers"].is_blank()
        || !value["metadata"]["deletionGracePeriodSeconds"].is_blank()
        || kind.resource == NAMESPACES && !value["spec"]["finalizers"].is_blank()
}

impl State {
    pub(crate) fn delete(&mut self, kind: &Kind, stored: &Arc<Object>, options: &Deletion) -> Result<Deleted> {
        if kind.resource == NAMESPACES && ["default", "kube-public", "kube-system"].contains(&stored.name()) {
            return Err(Failure::forbidden(kind, stored.name(), "this namespace may not be deleted"));
        }
        options.check_preconditions(kind, stored)?;
        Ok(self.remove(&self.storage_kind(&kind.storage), stored, options))
    }

    fn remove(&mut self, kind: &Kind, stored: &Arc<Object>, options: &Deletion) -> Deleted {
        let marked = mark(kind, &kind.view(stored), options, self.now());
        let is_held = is_held(kind, &marked);
        // Even a Pod that goes at once is marked first.
        let object = if marked == stored.value || !is_held && kind.resource != "pods" {
            stored.clone()
        } else if options.dry_run {
            Object::new(marked, stored.managers.clone(), kind.edition())
        } else {
            self.commit(&kind.storage, marked, stored.managers.clone(), kind.edition())
        };
        if is_held {
            return Deleted::Marked(object);
        }
        if options.dry_run {
            return Deleted::Gone(object);
        }
        self.change(&Id::new(&kind.storage, stored.namespace(), stored.name()), None);
        Deleted::Gone(if kind.returns_deleted { object.at_revision(self.store.revision()) } else { object })
    }
}

/// The object as it is while it waits to go.
fn mark(kind: &Kind, stored: &Object, options: &Deletion, now: Timestamp) -> Value {
    let mut value = stored.value.clone();
    let is_first = !stored.is_deleting();
    let mut finalizers: Vec<_> = stored.meta("finalizers").strings().collect();
    // For old clients' sake, a Job leaves its pods behind unless told otherwise.
    let implied = (kind.resource == "jobs.batch" && !stored.has_finalizer(FOREGROUND)).then_some(Policy::Orphan);
    if let Some(policy) = options.policy.or(implied).filter(|_| kind.storage != "events") {
        for (finalizer, of) in [(ORPHAN, Policy::Orphan), (FOREGROUND, Policy::Foreground)] {
            finalizers.retain(|held| *held != finalizer || policy == of);
            finalizers.extend((policy == of && !stored.has_finalizer(finalizer)).then_some(finalizer));
        }
    }
    match kind.resource.as_str() {
        NAMESPACES => value["status"]["phase"] = "Terminating".into(),
        DEFINITIONS if is_first => {
            finalizers.push(CLEANUP);
            let why = "CustomResourceDefinition marked for deletion; CustomResource deletion will begin soon";
            custom::add_condition(&mut value, ["Terminating", "InstanceDeletionPending", why], &now.to_string());
        }
        _ => {}
    }

    let meta = &mut value["metadata"];
    meta.set("finalizers", finalizers);
    if [NAMESPACES, DEFINITIONS].contains(&kind.resource.as_str()) {
        meta.or("deletionTimestamp", now.to_string());
        return value;
    }
    // A grace period can only shrink, and runs from the first request.
    let before = stored.meta("deletionGracePeriodSeconds").as_i64();
    let grace = grace_period(kind, &stored.value, options.grace.or(before)).min(before.unwrap_or(i64::MAX));
    let start = stored.meta("deletionTimestamp").text().parse().unwrap_or(now);
    let end = start.checked_add(SignedDuration::from_secs(grace - before.unwrap_or(0))).unwrap_or(start);
    meta["deletionTimestamp"] = end.to_string().into();
    meta["deletionGracePeriodSeconds"] = grace.into();
    if let Some(generation) = stored.meta("generation").as_i64().filter(|_| is_first) {
        meta["generation"] = generation.saturating_add(1).into();
    }
    value
}

/// Only a Pod that may be running has a grace period. It stays until its kubelet deletes it again, with none.
fn grace_period(kind: &Kind, pod: &Value, wanted: Option<i64>) -> i64 {
    let has_ended = matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed");
    if kind.resource != "pods" || pod["spec"]["nodeName"].is_null() || has_ended {
        return 0;
    }
    let seconds = wanted.unwrap_or(pod["spec"]["terminationGracePeriodSeconds"].int());
    if seconds < 0 { 1 } else { seconds }
}
