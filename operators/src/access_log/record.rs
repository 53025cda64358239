//! Applies each record to every workload cluster, and withdraws it when it is deleted.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use decklog::{
    Access, Action, Availability, Context, Controller, Error, LOCAL, Predicate, Result, Watch,
    futures::future::join_all,
};

use kube::ResourceExt;
use serde_json::Value;

use super::{
    BY_UID, FINALIZER, Flags,
    api::{AccessLogRecord, AccessLogRecordStatus, EnvoyFilter, State, WorkloadRef},
    envoy, orphans,
    output::{self, RECORD_UID},
    workload::{DaemonSet, Deployment, StatefulSet, Workload},
};

/// A cluster that comes back triggers its records. This is for one that only a lost answer put in doubt.
const RECHECK: Duration = Duration::from_secs(60);
/// Keeps a status within the size of an object.
const MAX_ERRORS: usize = 100;

pub(super) fn controller(flags: &Flags) -> Controller<AccessLogRecord> {
    let collector: Arc<str> = flags.access_log_cluster.as_str().into();
    let drift = Predicate::generation_changed().or(Predicate::labels_changed()).or(Predicate::annotations_changed());
    let filters = output::watch().when(drift).triggers(|filter, caches| {
        let records = caches.cluster(LOCAL).index::<AccessLogRecord>(BY_UID, &filter.labels()[RECORD_UID])?;
        Ok(records.into_iter().map(|record| output::key(&*record)))
    });
    Controller::on("access-log", Watch::<AccessLogRecord>::new().index(BY_UID, ResourceExt::uid))
        .own_access(Access::Update)
        .when(Predicate::generation_changed())
        .watch(Workload::watch::<Deployment>())
        .watch(Workload::watch::<StatefulSet>())
        .watch(Workload::watch::<DaemonSet>())
        .watch(filters)
        .writes::<EnvoyFilter>()
        .reconcile(move |record, cx| reconcile(record, cx, collector.clone()))
        .finalizer(FINALIZER, withdraw)
        .on_deleted(orphans::left_by)
}

async fn reconcile(record: Arc<AccessLogRecord>, cx: Context, collector: Arc<str>) -> Result<Action> {
    let patch = match envoy::patch(&record.spec.filters, &cx.key().to_string(), &collector) {
        Ok(patch) => patch,
        Err(errors) => {
            let problem = errors.join("; ");
            let workloads = record.status.iter().flat_map(|status| status.workloads.clone()).collect();
            set_status(&record, State::Invalid, errors, workloads, &cx).await?;
            return Err(Error::terminal(problem));
        }
    };
    let clusters: Vec<_> = cx.clusters().iter().map(|name| cx.cluster(name)).collect();
    let tally = Tally::sum(join_all(clusters.iter().map(|cx| apply(&record, &patch, cx))).await);

    // After a restart every cluster is syncing for a moment, which is no news.
    let is_reported = record.status.as_ref().is_some_and(|it| it.observed_generation == record.metadata.generation);
    if !(tally.is_syncing && is_reported) {
        let state = match tally.errors[..] {
            [] if tally.is_syncing => State::Pending,
            [] => State::Accepted,
            _ => State::Failed,
        };
        set_status(&record, state, tally.errors.clone(), tally.workloads.clone(), &cx).await?;
    }
    tally.next()
}

/// Makes the record's filters in one cluster those of the workloads that it selects.
async fn apply(record: &AccessLogRecord, patch: &Value, cx: &Context) -> Tally {
    let mut tally = Tally::default();
    let applied = async {
        let kinds = [
            cx.availability::<Deployment>()?,
            cx.availability::<StatefulSet>()?,
            cx.availability::<DaemonSet>()?,
            cx.availability::<EnvoyFilter>()?,
        ];
        if !tally.can_read(&kinds, cx) {
            return Ok(());
        }
        let workloads = Workload::selected(&record.spec, cx)?;
        if kinds[3] == Availability::LacksKind && !workloads.is_empty() {
            tally.note(cx, "it does not serve EnvoyFilters; is Istio installed?");
            return Ok(());
        }
        let (existing, mut wanted) = (output::of(record, cx)?, BTreeSet::new());
        for workload in &workloads {
            let subject = format!("{} {}/{}", workload.kind, workload.namespace, workload.name);
            if workload.match_labels.is_empty() {
                tally.note(cx, format!("{subject} has no matchLabels, so a filter would select its whole namespace"));
                continue;
            }
            wanted.insert((Some(workload.namespace.clone()), output::name(record, workload)));
            match cx.ensure(output::factory(record, workload, patch)).await {
                Ok(_) => tally.workloads.push(workload.reference()),
                Err(error) => tally.fail(cx, &subject, error)?,
            }
        }
        for filter in existing.iter().filter(|filter| !wanted.contains(&(filter.namespace(), filter.name_any()))) {
            tally.remove(filter, cx).await?;
        }
        Ok(())
    };
    let applied = applied.await;
    tally.ended(applied, cx)
}

/// Holds the finalizer until every registered cluster is known to be clean.
async fn withdraw(record: Arc<AccessLogRecord>, cx: Context) -> Result<Action> {
    let clusters: Vec<_> = cx.clusters().iter().map(|name| cx.cluster(name)).collect();
    let tally = Tally::sum(join_all(clusters.iter().map(|cx| clean(&record, cx))).await);
    if tally.is_syncing {
        return Ok(Action::requeue_after(RECHECK));
    }
    if !tally.errors.is_empty() {
        set_status(&record, State::Failed, tally.errors.clone(), Vec::new(), &cx).await?;
    }
    tally.next()
}

async fn clean(record: &AccessLogRecord, cx: &Context) -> Tally {
    let mut tally = Tally::default();
    let cleaned = async {
        if !tally.can_read(&[cx.availability::<EnvoyFilter>()?], cx) {
            return Ok(());
        }
        for filter in output::of(record, cx)? {
            tally.remove(&filter, cx).await?;
        }
        for held in output::of(record, cx)?.iter().filter(|filter| filter.metadata.deletion_timestamp.is_some()) {
            tally.note(cx, format!("the EnvoyFilter {} is held by {:?}", output::key(&**held), held.finalizers()));
            tally.is_waiting = true;
        }
        Ok(())
    };
    let cleaned = cleaned.await;
    tally.ended(cleaned, cx)
}

async fn set_status(
    record: &AccessLogRecord,
    state: State,
    mut errors: Vec<String>,
    mut workloads: Vec<WorkloadRef>,
    cx: &Context,
) -> Result<()> {
    if errors.len() > MAX_ERRORS {
        let more = errors.split_off(MAX_ERRORS).len();
        errors.push(format!("and {more} more"));
    }
    workloads.sort();
    let observed_generation = record.metadata.generation;
    cx.set_status(record, &AccessLogRecordStatus { observed_generation, state: Some(state), errors, workloads }).await
}

/// How the work went, in one cluster or in all.
#[derive(Default)]
struct Tally {
    workloads: Vec<WorkloadRef>,
    errors: Vec<String>,
    is_syncing: bool,
    is_waiting: bool,
    /// The first error that only a retry can mend.
    failure: Option<String>,
}

impl Tally {
    fn sum(parts: Vec<Self>) -> Self {
        parts.into_iter().fold(Self::default(), |all, part| Self {
            workloads: [all.workloads, part.workloads].concat(),
            errors: [all.errors, part.errors].concat(),
            is_syncing: all.is_syncing || part.is_syncing,
            is_waiting: all.is_waiting || part.is_waiting,
            failure: all.failure.or(part.failure),
        })
    }

    fn next(self) -> Result<Action> {
        match self.failure {
            Some(failure) => Err(failure.into()),
            None if self.is_waiting => Ok(Action::requeue_after(RECHECK)),
            None => Ok(Action::done()),
        }
    }

    fn can_read(&mut self, kinds: &[Availability], cx: &Context) -> bool {
        if let Some(unreachable) = kinds.iter().find(|kind| matches!(kind, Availability::Unreachable(_))) {
            self.note(cx, unreachable);
            self.is_waiting = true;
        } else {
            self.is_syncing = kinds.contains(&Availability::Syncing);
        }
        !(self.is_waiting || self.is_syncing)
    }

    async fn remove(&mut self, filter: &EnvoyFilter, cx: &Context) -> Result<()> {
        output::remove(filter, cx).await.or_else(|error| self.fail(cx, "an unwanted filter", error))
    }

    /// A refusal is one object's trouble. Silence is the cluster's, and ends the work there.
    fn fail(&mut self, cx: &Context, subject: &str, error: Error) -> Result<()> {
        if error.status().is_none() && !error.is_terminal() {
            return Err(error);
        }
        self.note_failure(cx, format!("{subject}: {error}"));
        Ok(())
    }

    fn ended(mut self, result: Result<()>, cx: &Context) -> Self {
        if let Err(error) = result {
            self.note_failure(cx, error);
        }
        self
    }

    fn note_failure(&mut self, cx: &Context, problem: impl std::fmt::Display) {
        self.note(cx, problem);
        self.failure = self.failure.take().or_else(|| self.errors.last().cloned());
    }

    fn note(&mut self, cx: &Context, problem: impl std::fmt::Display) {
        self.errors.push(format!("cluster {}: {problem}", cx.cluster_name()));
    }
}
