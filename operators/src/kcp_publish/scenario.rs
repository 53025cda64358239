//! Publications that arrive in any order and then change at random, while an administrator edits the export.

use std::{collections::BTreeSet, time::Duration};

use decklog::{
    Result,
    sim::{Scenario, Sim},
};
use kube::ResourceExt;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    Flags, KCP,
    api::{APIExport, APIResourceSchema, PublishedResource},
};
use crate::{Config, Operator};

/// CRDs for kcp's kinds that validate nothing.
pub const KCP_CRDS: &str = include_str!("../../samples/kcp-publish/stand-ins/kcp.yaml");
/// The name of the export.
pub const EXPORT: &str = "kitchen";
/// The group of the entries that the administrator makes.
const FOREIGN: &str = ".foreign.example";

/// The resources that the export has listed, and the claims that it has had.
#[derive(Default)]
struct Seen(Mutex<BTreeSet<String>>);

/// A script in a world with a workspace, that is held to the operator's invariants. The export is the script's to make.
pub fn world(name: &str, script: impl AsyncFn(&Sim) -> Result<()> + Send + Sync + 'static) -> Scenario {
    Scenario::new(name, || crate::app(config()), script)
        .cluster(KCP)
        .model(|_| Seen::default())
        .setup(async |sim| sim.cluster(KCP).apply_yaml(KCP_CRDS).await)
        .invariant("entries name existing schemas, one for each resource, and none is ever lost", check_entries)
        .at_rest("schemas are never changed or deleted, and the export is never made", |sim| {
            assert_eq!(sim.count(" apiresourceschemas"), sim.count("create apiresourceschemas"));
            assert_eq!(sim.count(" apiexports"), sim.count("replace apiexports"));
            Ok(())
        })
        .end_state(|_| Ok(()))
}

/// The configuration of the operator in a [`world`].
pub fn config() -> Config {
    let kcp_publish =
        Flags { kcp_kubeconfig: Some("simulated".into()), api_export: Some(EXPORT.into()), ..Flags::default() };
    Config { kcp_publish, ..Config::of(Operator::KcpPublish) }
}

/// What `decklog chaos kcp-publish` runs.
pub fn catalogue() -> Scenario {
    world("catalogue", async |sim| {
        arrive_in_any_order(sim).await?;
        change_at_random(sim).await
    })
}

async fn arrive_in_any_order(sim: &Sim) -> Result<()> {
    let related = |group, resource| json!({"origin": "kcp", "group": group, "resource": resource});
    let related = [related("", "secrets"), related("example.com", "ovens")];
    // Among themselves they keep this order, which is their age.
    let mut publications = vec![
        published("ovens", "Oven", json!({})),
        published("missing", "Ghost", json!({"projection": {"group": "ghosts.example"}})),
        published("kettles", "Kettle", json!({"related": related, "enableWorkspacePaths": true})),
        published("rival", "Kettle", json!({"projection": {"kind": "Oven"}})),
    ];
    let mut others = vec![crd("Oven", 0), crd("Kettle", 0), export()];
    while !(publications.is_empty() && others.is_empty()) {
        sim.advance(Duration::from_millis([0, 20, 2000][sim.random(3)])).await;
        match sim.random(publications.len() + others.len()) {
            index if index >= others.len() => sim.apply(&publications.remove(0)).await?,
            index if others[index]["kind"] == "APIExport" => sim.cluster(KCP).apply(&others.remove(index)).await?,
            index => sim.apply(&others.remove(index)).await?,
        }
    }
    sim.settle().await;
    let names = ["kettles", "ovens"].map(|name| schema_name(sim, name).unwrap_or_default());
    assert_eq!(listed(sim), names, "the result depends on the order of events");
    assert_eq!(claimed(sim), ["/events", "/namespaces", "/secrets", "core.kcp.io/logicalclusters"]);
    Ok(())
}

async fn change_at_random(sim: &Sim) -> Result<()> {
    let (kcp, mut revision) = (sim.cluster(KCP), 0);
    for step in 0..8 {
        sim.advance(Duration::from_millis([0, 5, 50, 3000][sim.random(4)])).await;
        match sim.random(8) {
            0..=2 => {
                revision = sim.random(3);
                sim.apply(&crd("Oven", revision)).await?;
            }
            3 | 4 => add_foreign_entry(sim, &format!("v1.things{step}{FOREIGN}")).await?,
            5 => sim.delete::<PublishedResource>("kettles").await?,
            6 => sim.apply(&published("loud", "Oven", json!({"projection": {"plural": "OVENS"}}))).await?,
            _ => kcp.set_reachable(sim.random(3) == 0),
        }
    }
    kcp.set_reachable(true);
    sim.settle().await;
    let name = schema_name(sim, "ovens").unwrap_or_default();
    let schema = kcp.get::<APIResourceSchema>(&name).ok_or("the status names no schema")?;
    assert_eq!(schema.spec.versions[0].schema["description"], format!("revision {revision}"));
    assert!(listed(sim).contains(&name), "{name} is not in {:?}", listed(sim));
    // Three of Oven at the most, however often they alternated, and those of `kettles` and `rival`.
    assert!(kcp.list::<APIResourceSchema>().len() <= 5);
    Ok(())
}

/// Adds an entry as a careful administrator would, who reads the export again if it has changed.
pub async fn add_foreign_entry(sim: &Sim, entry: &str) -> Result<()> {
    let kcp = sim.cluster(KCP);
    loop {
        let version = kcp.get::<APIExport>(EXPORT).ok_or("there is no export")?.resource_version();
        let entries = [vec![entry.into()], listed(sim)].concat();
        let patch = json!({"metadata": {"resourceVersion": version}, "spec": {"latestResourceSchemas": entries}});
        match kcp.patch::<APIExport>(EXPORT, patch).await {
            Err(error) if error.is_conflict() => {}
            other => return other,
        }
    }
}

fn check_entries(sim: &Sim) -> Result<()> {
    let (kcp, mut held) = (sim.cluster(KCP), BTreeSet::from_iter(claimed(sim)));
    for name in listed(sim) {
        let is_foreign = name.ends_with(FOREIGN);
        assert!(is_foreign || kcp.get::<APIResourceSchema>(&name).is_some(), "{name} does not exist");
        let resource = name.split_once('.').filter(|_| !is_foreign).map_or(&*name, |(_, resource)| resource);
        assert!(held.insert(resource.into()), "{resource} is listed twice");
    }
    let seen = sim.model::<Seen>();
    let before = std::mem::replace(&mut *seen.0.lock(), held.clone());
    assert!(before.is_subset(&held), "the export has lost {:?}", &before - &held);
    Ok(())
}

/// The schemas that the export lists.
pub fn listed(sim: &Sim) -> Vec<String> {
    sim.cluster(KCP).get::<APIExport>(EXPORT).map(|export| export.spec.latest_resource_schemas).unwrap_or_default()
}

/// What the export claims, as `group/resource`.
pub fn claimed(sim: &Sim) -> Vec<String> {
    let claims = sim.cluster(KCP).get::<APIExport>(EXPORT).into_iter().flat_map(|export| export.spec.permission_claims);
    claims.map(|claim| format!("{}/{}", claim.group, claim.resource)).collect()
}

/// The schema in a PublishedResource's status.
pub fn schema_name(sim: &Sim, published: &str) -> Option<String> {
    sim.get::<PublishedResource>(published)?.status?.resource_schema_name
}

/// An empty export.
pub fn export() -> Value {
    json!({"apiVersion": "apis.kcp.io/v1alpha1", "kind": "APIExport", "metadata": {"name": EXPORT}, "spec": {}})
}

/// A PublishedResource for a kind in `example.com`, with the rest of its spec.
pub fn published(name: &str, kind: &str, mut spec: Value) -> Value {
    spec["resource"] = json!({"apiGroup": "example.com", "kind": kind});
    json!({"apiVersion": "syncagent.kcp.io/v1alpha1", "kind": "PublishedResource", "metadata": {"name": name}, "spec": spec})
}

/// A CRD in `example.com`, whose schema differs with the revision.
pub fn crd(kind: &str, revision: usize) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "description": format!("revision {revision}")}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.example.com")},
        "spec": {
            "group": "example.com",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    })
}
