//! What `demo` and `chaos` play, and the pieces for more scenarios.

mod checks;
mod objects;

use std::time::Duration;

use decklog::{
    Result,
    sim::{Fault, Scenario, Sim},
};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Pod};
use kube::ResourceExt;
use serde_json::json;

use self::checks::Allocations;
pub use self::objects::{attached, deployment, namespace, pod, range, service, set_up, subnet};
use super::{
    NetworkAttachmentDefinition,
    api::{FlatNetworkIP, FlatNetworkSubnet, IP, MAC, NAMESPACE, SUBNET},
};
use crate::{Config, Operator};

const MACS: &str = "0a:00:00:00:00:01-0a:00:00:00:00:02";

pub(super) fn all() -> [Scenario; 3] {
    [demo(), churn(), edits()]
}

/// A script with the operator, a stand-in for the CNI plugin, and the checks that must always hold.
pub fn scenario(name: &str, script: impl AsyncFn(&Sim) -> Result<()> + Send + Sync + 'static) -> Scenario {
    without_cni(name, script)
        .stand_in("CNI plugin", cni)
        .invariant("addresses and requested MACs are unique within a link", checks::unique)
        .at_rest("each Pod has its address and labels, or nothing is left for it", checks::served)
}

/// The same with no CNI plugin, so that addresses stay `Pending`, and only the check of the subnets' statuses.
pub fn without_cni(name: &str, script: impl AsyncFn(&Sim) -> Result<()> + Send + Sync + 'static) -> Scenario {
    Scenario::new(name, || crate::app(Config::of(Operator::FlatNetwork)), script)
        .setup(async |sim| sim.apply(&namespace(NAMESPACE)).await)
        .at_rest("each subnet's status is its allocations and its gateway", checks::counted)
        // Only timers end later than this, and a simulation waits for those anyway.
        .quiet(Duration::from_secs(10))
        // Which Pod gets which address depends on the order of runs, so the checks at rest are all there is to say.
        .end_state(checks::counted)
}

/// Short enough to be read. The engine dies between making an allocation and hearing that it has.
pub fn demo() -> Scenario {
    scenario("demo", async |sim| {
        sim.apply(&subnet("office", "10.2.3.0/24", json!({"gateway": "10.2.3.1"}))).await?;
        sim.settle().await;
        sim.inject(Fault::CrashAfterWrite, "patch flatnetworkips");
        sim.apply(&pod("web-1", "office", "auto")).await?;
        sim.apply(&pod("web-2", "office", "auto")).await
    })
}

/// Pods come, go and are replaced on three subnets of one link, one of which fills up. Then everything is deleted.
pub fn churn() -> Scenario {
    let script = async |sim: &Sim| {
        let small = json!({"gateway": "10.0.0.1", "ranges": [range("10.0.0.1", "10.0.0.4")]});
        sim.apply(&subnet("small", "10.0.0.0/24", small)).await?;
        sim.apply(&subnet("beside", "10.0.0.0/24", json!({"ranges": [range("10.0.0.10", "10.0.0.19")]}))).await?;
        sim.apply(&subnet("wide", "fd00::/64", json!({}))).await?;
        for _ in 0..2 {
            for _ in 0..7 {
                replace_a_pod(sim).await?;
            }
            sim.settle().await;
        }
        for name in ["small", "beside", "wide"] {
            sim.delete::<FlatNetworkSubnet>((NAMESPACE, name)).await?;
        }
        for pod in sim.list::<Pod>() {
            sim.delete::<Pod>(pod.name_any()).await?;
        }
        Ok(())
    };
    scenario("churn", script)
        .model(|_| Allocations::default())
        .invariant("a Pod never loses its address", |sim| sim.model::<Allocations>().survive(sim))
        .end_state(checks::all_gone)
}

async fn replace_a_pod(sim: &Sim) -> Result<()> {
    let name = format!("pod-{}", sim.random(8));
    sim.delete::<Pod>(&name).await?;
    let (subnet, addresses) = match sim.random(8) {
        0..4 => ("small", "auto"),
        4 => ("small", "10.0.0.3-10.0.0.4"),
        5 => ("beside", "auto"),
        6 => ("wide", "auto"),
        _ => return Ok(()),
    };
    let mut pod = pod(&name, subnet, addresses);
    if sim.random(3) == 0 {
        pod["metadata"]["annotations"][MAC] = MACS.into();
    }
    sim.apply(&pod).await
}

/// A subnet, a workload and Pods are edited while they are in use, behind a Service.
pub fn edits() -> Scenario {
    let script = async |sim: &Sim| {
        sim.apply(&subnet("office", "10.0.0.7/29", json!({"gateway": "10.0.0.1"}))).await?;
        sim.apply(&subnet("lab", "10.0.0.0/29", json!({"vlan": 2}))).await?;
        sim.apply(&deployment("db", "office", "10.0.0.2-10.0.0.3")).await?;
        sim.apply(&service("web")).await?;
        for name in ["a", "b", "c", "d"] {
            sim.apply(&pod(name, "office", "auto")).await?;
        }
        for _ in 0..2 {
            sim.settle().await;
            for _ in 0..2 {
                edit(sim).await?;
            }
        }
        Ok(())
    };
    scenario("edits", script)
        .setup(async |sim| sim.install::<NetworkAttachmentDefinition>().await)
        .at_rest("each namespace has the network", checks::attachable)
        .at_rest("the reservations are those of the workloads", checks::reserved)
        .at_rest("a twin's endpoints are its Pods' addresses", checks::published)
}

async fn edit(sim: &Sim) -> Result<()> {
    let annotate = async |annotations| {
        let name = ["a", "b", "c", "d"][sim.random(4)];
        sim.patch::<Pod>(name, json!({"metadata": {"annotations": annotations}})).await
    };
    let respec = async |spec| sim.patch::<FlatNetworkSubnet>((NAMESPACE, "office"), json!({"spec": spec})).await;
    match sim.random(7) {
        0 => respec(json!({"gateway": "10.0.0.4"})).await,
        1 => respec(json!({"ranges": [range("10.0.0.6", "10.0.0.6"), range("10.0.0.1", "10.0.0.4")]})).await,
        2 => annotate(json!({SUBNET: "lab", IP: "auto"})).await,
        3 => annotate(json!({SUBNET: "office", IP: "10.0.0.3-10.0.0.6"})).await,
        4 => annotate(json!({MAC: MACS})).await,
        5 => annotate(json!({SUBNET: null, IP: null})).await,
        _ => sim.delete::<Deployment>("db").await,
    }
}

/// Stands for Multus and the CNI plugin, which set an address up and say so.
async fn cni(sim: &Sim) -> Result<()> {
    for ip in sim.list::<FlatNetworkIP>() {
        if let Some(patch) = set_up(&ip) {
            let ips = kube::Api::<FlatNetworkIP>::namespaced(sim.client(), &ip.namespace().unwrap_or_default());
            // A conflict means that something has changed, so this is called again.
            if ips.patch_status(&ip.name_any(), &Default::default(), &kube::api::Patch::Merge(patch)).await.is_ok() {
                sim.patch::<Pod>(super::ledger::key_of(&ip), attached(&ip)).await?;
            }
        }
    }
    Ok(())
}
