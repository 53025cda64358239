//! The EnvoyFilters that the operator writes: their names, their marks, and their removal.

use std::sync::Arc;

use decklog::{Availability, Caches, Clusters, Context, Error, Factory, Key, Result, Watch};
use kube::{
    ResourceExt,
    api::{DeleteParams, Preconditions},
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    api::{AccessLogRecord, EnvoyFilter},
    workload::Workload,
};

/// The label with the UID of a filter's record. A filter without it is someone else's.
pub const RECORD_UID: &str = "access-log.decklog.dev/record-uid";
/// The annotation with the `namespace/name` of a filter's record.
pub const RECORD: &str = "access-log.decklog.dev/record";
/// The annotation with the `Kind/name` of a filter's workload.
pub const WORKLOAD: &str = "access-log.decklog.dev/workload";

/// The operator's filters in every workload cluster.
pub(super) fn watch() -> Watch<EnvoyFilter> {
    Watch::new().clusters(Clusters::Joined).labels(RECORD_UID)
}

/// A record's filters in the cluster of `caches`. One without Istio has none.
pub(super) fn of(record: &AccessLogRecord, caches: &Caches) -> Result<Vec<Arc<EnvoyFilter>>> {
    if caches.availability::<EnvoyFilter>()? == Availability::LacksKind {
        return Ok(Vec::new());
    }
    caches.select(None, &format!("{RECORD_UID}={}", record.uid().unwrap_or_default()))?.complete()
}

/// The name of the filter for a record and a workload.
pub(super) fn name(record: &AccessLogRecord, workload: &Workload) -> String {
    let Workload { cluster, kind, namespace, name, .. } = workload;
    let hash = Sha256::digest(format!("{}/{cluster}/{kind}/{namespace}/{name}", record.uid().unwrap_or_default()));
    format!("access-log-{}", hex::encode(&hash[..10]))
}

/// The filter that applies a record's patch to a workload.
pub(super) fn factory<'a>(
    record: &'a AccessLogRecord,
    workload: &'a Workload,
    patch: &'a Value,
) -> Factory<'a, EnvoyFilter> {
    let make = move |existing: Option<EnvoyFilter>| {
        if let Some(foreign) = existing.as_ref().filter(|filter| !filter.labels().contains_key(RECORD_UID)) {
            let name = foreign.name_any();
            return Err(Error::terminal(format!("the EnvoyFilter {name} lacks the label {RECORD_UID}; delete it")));
        }
        let mut filter = existing.unwrap_or_default();
        filter.spec.workload_selector = json!({"labels": workload.match_labels});
        filter.spec.config_patches = json!([patch]);
        filter.annotations_mut().extend([
            (RECORD.into(), key(record).to_string()),
            (WORKLOAD.into(), format!("{}/{}", workload.kind, workload.name)),
        ]);
        Ok(filter)
    };
    Factory::from_existing((&workload.namespace, name(record, workload)), make)
        .labels([(RECORD_UID, record.uid().unwrap_or_default())])
}

/// Deletes a filter only as it was read, since it may have lost its label meanwhile.
pub(super) async fn remove(filter: &EnvoyFilter, cx: &Context) -> Result<()> {
    if filter.metadata.deletion_timestamp.is_some() {
        return Ok(());
    }
    let as_read = Preconditions { uid: filter.uid(), resource_version: filter.resource_version() };
    cx.delete_with::<EnvoyFilter>(key(filter), &DeleteParams::background().preconditions(as_read)).await
}

pub(super) fn key(object: &impl ResourceExt) -> Key {
    Key::new(&object.namespace().unwrap_or_default(), &object.name_any())
}
