//! Records and workloads that change at random, in clusters that join, leave and become unreachable.

use std::{collections::BTreeSet, time::Duration};

use decklog::{
    Result,
    sim::{Scenario, Sim},
};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Secret};
use kube::ResourceExt;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    RECORD_UID, WORKLOAD,
    api::{AccessLogRecord, EnvoyFilter, State},
};
use crate::{Config, Operator};

/// A CRD for EnvoyFilters that validates nothing.
pub const ENVOY_FILTER_CRD: &str = include_str!("../../samples/access-log/stand-ins/envoyfilters.yaml");
const CLUSTERS: [&str; 2] = ["east", "west"];
const KINDS: [&str; 3] = ["Deployment", "StatefulSet", "DaemonSet"];
/// Where a filter has the status code of a [`record`].
const CODE: &str = "/0/patch/value/typed_config/access_log/0/filter/status_code_filter/comparison/value/default_value";

/// The clusters that the script has cut off.
#[derive(Default)]
struct Outages(Mutex<BTreeSet<String>>);

/// A script in a world of two registered clusters, `east` and `west`, that is held to the operator's invariants.
///
/// Each has the namespace `shop`, and a filter `default/theirs` that is not the operator's.
pub fn world(name: &str, script: impl AsyncFn(&Sim) -> Result<()> + Send + Sync + 'static) -> Scenario {
    Scenario::new(name, || crate::app(Config::of(Operator::AccessLog)), script)
        .model(|_| Outages::default())
        .setup(async |sim| {
            for name in CLUSTERS {
                let cluster = sim.cluster(name);
                cluster.apply_yaml(ENVOY_FILTER_CRD).await?;
                cluster.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}})).await?;
                cluster.apply(&EnvoyFilter::new("theirs", Default::default())).await?;
                register(sim, name).await?;
            }
            Ok(())
        })
        .at_rest("unlabelled filters are untouched", |sim| {
            assert_eq!(sim.count("envoyfilters default/theirs"), 0);
            Ok(())
        })
        .at_rest("filters and statuses follow from the selected pairs", check_pairs)
        .end_state(|_| Ok(()))
}

/// What `decklog chaos access-log` runs.
pub fn fleet() -> Scenario {
    world("fleet", script).at_rest("a failed list is never treated as empty", |sim| {
        // Nothing in `default` ever stops being selected.
        assert_eq!(sim.count("delete envoyfilters default/"), 0);
        Ok(())
    })
}

async fn script(sim: &Sim) -> Result<()> {
    for cluster in CLUSTERS.map(|name| sim.cluster(name)) {
        cluster.apply(&workload("StatefulSet", "default", "steady", "db")).await?;
        cluster.apply(&workload("Deployment", "shop", "a", "web")).await?;
    }
    sim.apply(&record("steady", json!([{"namespaces": ["default"]}]), 500)).await?;
    sim.apply(&record("a", json!([{"namespaces": ["shop"]}]), 500)).await?;
    for _ in 0..2 {
        for _ in 0..7 {
            sim.advance(Duration::from_millis([0, 20, 500, 5000][sim.random(4)])).await;
            change(sim).await?;
        }
        sim.settle().await;
    }
    for name in ["a", "b"] {
        sim.delete::<AccessLogRecord>(name).await?;
    }
    for name in CLUSTERS {
        set_reachable(sim, name, true);
        register(sim, name).await?;
    }
    Ok(())
}

async fn change(sim: &Sim) -> Result<()> {
    let pick = |choices: &[&'static str]| choices[sim.random(choices.len())];
    let (place, name, tier) = (pick(&CLUSTERS), pick(&["a", "b"]), pick(&["web", "db"]));
    let cluster = sim.cluster(place);
    let filter = cluster.list::<EnvoyFilter>().pop().filter(|filter| filter.namespace().as_deref() == Some("shop"));
    let filter = filter.map(|filter| ("shop", filter.name_any()));
    let changed = match (sim.random(13), filter) {
        (0..=2, _) => {
            let by_tier = json!({"namespaces": ["shop"], "labels": {"tier": tier}});
            let by_cluster = json!({"namespaces": ["shop"], "clusters": [place]});
            let selectors = [json!([by_tier]), json!([by_cluster]), json!([by_tier, by_cluster])];
            sim.apply(&record(name, selectors[sim.random(3)].clone(), [404, 500, 503, 99][sim.random(4)])).await
        }
        (3, _) => sim.delete::<AccessLogRecord>(name).await,
        (4, _) => {
            sim.delete::<AccessLogRecord>(name).await?;
            sim.patch::<AccessLogRecord>(name, json!({"metadata": {"finalizers": null}})).await
        }
        (5, _) => cluster.delete::<Deployment>(("shop", name)).await,
        (6, Some(filter)) => cluster.delete::<EnvoyFilter>(filter).await,
        (7, Some(filter)) => cluster.patch::<EnvoyFilter>(filter, json!({"spec": {"configPatches": []}})).await,
        (8, _) if sim.get::<Secret>(place).is_some() => sim.delete::<Secret>(place).await,
        (8 | 9, _) => register(sim, place).await,
        (10 | 11, _) => {
            set_reachable(sim, place, !is_reachable(sim, place));
            Ok(())
        }
        _ => cluster.apply(&workload(pick(&KINDS), "shop", name, tier)).await,
    };
    changed.or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })
}

/// Gives a cluster its kubeconfig Secret.
pub async fn register(sim: &Sim, cluster: &str) -> Result<()> {
    sim.apply(&secret("default", cluster, &sim.cluster(cluster).kubeconfig())).await
}

/// Cuts a cluster off or mends the way to it, and lets the checks know.
pub fn set_reachable(sim: &Sim, cluster: &str, is_reachable: bool) {
    sim.cluster(cluster).set_reachable(is_reachable);
    let outages = sim.model::<Outages>();
    _ = if is_reachable { outages.0.lock().remove(cluster) } else { outages.0.lock().insert(cluster.into()) };
}

fn is_reachable(sim: &Sim, cluster: &str) -> bool {
    !sim.model::<Outages>().0.lock().contains(cluster)
}

/// A Secret that registers a cluster.
pub fn secret(namespace: &str, cluster: &str, kubeconfig: &str) -> Value {
    let (metadata, data) = (json!({"namespace": namespace, "name": cluster}), json!({"kubeconfig": kubeconfig}));
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": "solo.io/kubeconfig", "stringData": data})
}

/// A record that logs one status code.
pub fn record(name: &str, selectors: Value, code: u16) -> Value {
    json!({
        "apiVersion": "observability.enterprise.mesh.gloo.solo.io/v1alpha1",
        "kind": "AccessLogRecord",
        "metadata": {"name": name},
        "spec": {"workloadSelectors": selectors, "filters": [{"statusCodeMatcher": {"value": code}}]},
    })
}

/// A workload that selects `app`, and whose Pods also have the label `tier`.
pub fn workload(kind: &str, namespace: &str, app: &str, tier: &str) -> Value {
    let pod = json!({"containers": [{"name": "main", "image": "example.com/main"}]});
    let template = json!({"metadata": {"labels": {"app": app, "tier": tier}}, "spec": pod});
    let spec = json!({"selector": {"matchLabels": {"app": app}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"namespace": namespace, "name": app}, "spec": spec})
}

/// Works the pairs out again from the raw objects, with none of the operator's code.
fn check_pairs(sim: &Sim) -> Result<()> {
    let registered = sim.list::<Secret>().into_iter().map(|secret| secret.name_any());
    let (reachable, away): (Vec<_>, Vec<_>) = registered.partition(|name| is_reachable(sim, name));
    let (mut expected, mut invalid) = (BTreeSet::new(), BTreeSet::new());
    for record in sim.list::<AccessLogRecord>() {
        let (name, status) = (record.name_any(), record.status.clone().unwrap_or_default());
        if record.metadata.deletion_timestamp.is_some() {
            assert!(!away.is_empty(), "{name} is held although every cluster can be reached");
            continue;
        }
        assert_eq!(status.observed_generation, record.metadata.generation, "{name}");
        let code = json!(record.spec)["filters"][0]["statusCodeMatcher"]["value"].clone();
        if code.as_u64().is_some_and(|code| code < 100) {
            assert_eq!(status.state, Some(State::Invalid), "{name}");
            invalid.extend(record.uid());
            continue;
        }
        let before = expected.len();
        for (cluster, kind) in reachable.iter().flat_map(|cluster| KINDS.map(|kind| (cluster, kind))) {
            for it in sim.cluster(cluster).objects("apps/v1", kind).iter().filter(|it| selects(&record, cluster, it)) {
                let workload = format!("{kind}/{}", it["metadata"]["name"].as_str().unwrap_or_default());
                let (namespace, labels) = (&it["metadata"]["namespace"], &it["spec"]["selector"]["matchLabels"]);
                expected.insert(json!([record.uid(), cluster, namespace, workload, labels, code]).to_string());
            }
        }
        let state = if away.is_empty() { State::Accepted } else { State::Failed };
        let found = (status.state, status.errors.len(), status.workloads.len());
        assert_eq!(found, (Some(state), away.len(), expected.len() - before), "{name}: {status:?}");
    }

    let mut found = Vec::new();
    for cluster in &reachable {
        for filter in sim.cluster(cluster).list::<EnvoyFilter>() {
            let Some(uid) = filter.labels().get(RECORD_UID).filter(|uid| !invalid.contains(*uid)) else { continue };
            let (labels, code) = (&filter.spec.workload_selector["labels"], filter.spec.config_patches.pointer(CODE));
            let workload = filter.annotations().get(WORKLOAD);
            found.push(json!([uid, cluster, filter.namespace(), workload, labels, code]).to_string());
        }
    }
    found.sort();
    assert_eq!(found, Vec::from_iter(expected));
    Ok(())
}

fn selects(record: &AccessLogRecord, cluster: &str, workload: &Value) -> bool {
    let (selectors, labels) = (&record.spec.workload_selectors, &workload["spec"]["template"]["metadata"]["labels"]);
    let rejecting = selectors.iter().filter(|selector| {
        let excludes = |names: &[String], name: &Value| !names.is_empty() && names.iter().all(|other| name != other);
        excludes(&selector.clusters, &cluster.into())
            || excludes(&selector.namespaces, &workload["metadata"]["namespace"])
            || selector.labels.iter().any(|(name, value)| labels[name] != *value)
    });
    selectors.is_empty() || rejecting.count() < selectors.len()
}
