//! Removes the filters whose record went while their cluster was away, or without its finalizer.

use std::{sync::Arc, time::Duration};

use decklog::{Access, Action, Clusters, Context, Controller, LOCAL, Predicate, Result, Watch};
use kube::ResourceExt;

use super::{
    BY_UID,
    api::{AccessLogRecord, EnvoyFilter},
    output::{self, RECORD, RECORD_UID},
};

const NAME: &str = "access-log-orphans";

/// It runs for each filter of a cluster that joins or comes back.
pub(super) fn controller() -> Controller<EnvoyFilter> {
    Controller::on(NAME, output::watch().follows_selector(false))
        .own_access(Access::Delete)
        .when(Predicate::labels_changed())
        .watch(
            Watch::<AccessLogRecord>::new()
                .clusters(Clusters::Local)
                .follows_selector(true)
                .index(BY_UID, ResourceExt::uid),
        )
        .resync(Duration::from_secs(3600))
        .reconcile(sweep)
}

/// Hands over the filters of a deleted record. It waits for no cluster, which would hold up a record of the same name.
pub(super) async fn left_by(record: Arc<AccessLogRecord>, cx: Context) -> Result<Action> {
    for cx in cx.clusters().iter().map(|name| cx.cluster(name)) {
        for filter in output::of(&record, &cx).unwrap_or_default() {
            cx.enqueue(NAME, output::key(&*filter))?;
        }
    }
    Ok(Action::done())
}

async fn sweep(filter: Arc<EnvoyFilter>, cx: Context) -> Result<Action> {
    if !has_record(&filter, &cx.cluster(LOCAL)).await? {
        output::remove(&filter, &cx).await?;
    }
    Ok(Action::done())
}

async fn has_record(filter: &EnvoyFilter, cx: &Context) -> Result<bool> {
    let uid = &filter.labels()[RECORD_UID];
    if !cx.index::<AccessLogRecord>(BY_UID, uid)?.is_empty() {
        return Ok(true);
    }
    // The record may be outside this process's namespaces or selector, and be another's to look after.
    let Some(name) = filter.annotations().get(RECORD).and_then(|text| text.split_once('/')) else { return Ok(false) };
    Ok(cx.fetch::<AccessLogRecord>(name).await?.is_some_and(|record| record.uid().as_ref() == Some(uid)))
}
