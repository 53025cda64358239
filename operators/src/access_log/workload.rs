//! Deployments, StatefulSets and DaemonSets, and which of them a record selects.

use std::collections::BTreeMap;

use decklog::{Caches, Clusters, LOCAL, Object, Predicate, Result, Watch};
use k8s_openapi::{api::apps::v1 as apps, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::{Resource, ResourceExt};
use serde::{Deserialize, Serialize};

use super::{
    api::{AccessLogRecord, RecordSpec, WorkloadRef},
    output::key,
};

type Labels = BTreeMap<String, String>;

/// What matters of a workload of any kind.
#[derive(PartialEq)]
pub(super) struct Workload {
    pub(super) cluster: String,
    pub(super) kind: String,
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) match_labels: Labels,
    template_labels: Labels,
}

/// A kind of workload. Its type has only the fields that matter, since each run reads every workload.
pub(super) trait Outline: Object<DynamicType = ()> {
    fn spec(&self) -> &Spec;
}

macro_rules! outlines {
    ($($kind:ident: $whole:literal),*) => {$(
        #[derive(Resource, Serialize, Deserialize)]
        #[resource(inherit = $whole)]
        pub(super) struct $kind {
            metadata: ObjectMeta,
            #[serde(default)]
            spec: Spec,
        }

        impl Outline for $kind {
            fn spec(&self) -> &Spec {
                &self.spec
            }
        }
    )*};
}

outlines!(Deployment: "apps::Deployment", StatefulSet: "apps::StatefulSet", DaemonSet: "apps::DaemonSet");

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Spec {
    selector: Selector,
    template: Template,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Selector {
    match_labels: Labels,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Template {
    metadata: Labelled,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Labelled {
    labels: Labels,
}

impl Workload {
    /// Those that a record selects in the cluster of `caches`.
    pub(super) fn selected(spec: &RecordSpec, caches: &Caches) -> Result<Vec<Self>> {
        let kinds =
            [Self::all::<Deployment>(caches)?, Self::all::<StatefulSet>(caches)?, Self::all::<DaemonSet>(caches)?];
        Ok(kinds.into_iter().flatten().filter(|workload| workload.is_selected_by(spec)).collect())
    }

    /// A workload that comes, goes or changes its labels triggers the records that select it. A rollout does not.
    pub(super) fn watch<K: Outline>() -> Watch<K> {
        let labels_changed = Predicate::new(|old: Option<&K>, new| old.map(K::spec) != new.map(K::spec));
        Watch::new().clusters(Clusters::Joined).when(Predicate::generation_changed().and(labels_changed)).triggers(
            |object, caches| {
                let workload = Self::of(object, caches);
                let records = caches.cluster(LOCAL).list::<AccessLogRecord>()?.into_iter();
                let selecting = records.filter(move |record| workload.is_selected_by(&record.spec));
                Ok(selecting.map(|record| key(&*record)))
            },
        )
    }

    /// How a status names it, which has no field for the cluster or the kind.
    pub(super) fn reference(&self) -> WorkloadRef {
        let Self { name, namespace, cluster, kind, .. } = self;
        let name = format!("{name}-{namespace}-{cluster}-{}", kind.to_lowercase());
        WorkloadRef { name: Some(name), namespace: Some(namespace.clone()) }
    }

    fn all<K: Outline>(caches: &Caches) -> Result<Vec<Self>> {
        Ok(caches.list::<K>()?.complete()?.iter().map(|object| Self::of(&**object, caches)).collect())
    }

    fn of<K: Outline>(object: &K, caches: &Caches) -> Self {
        Self {
            cluster: caches.cluster_name().into(),
            kind: K::kind(&()).into(),
            namespace: object.namespace().unwrap_or_default(),
            name: object.name_any(),
            match_labels: object.spec().selector.match_labels.clone(),
            template_labels: object.spec().template.metadata.labels.clone(),
        }
    }

    fn is_selected_by(&self, spec: &RecordSpec) -> bool {
        let admits = |names: &[String], name| names.is_empty() || names.contains(name);
        spec.workload_selectors.is_empty()
            || spec.workload_selectors.iter().any(|selector| {
                admits(&selector.clusters, &self.cluster)
                    && admits(&selector.namespaces, &self.namespace)
                    && selector.labels.iter().all(|(name, value)| self.template_labels.get(name) == Some(value))
            })
    }
}
