//! Short ways to say what a simulated cluster holds.

use decklog::{Result, sim::Sim};
use decklog_operators::flat_network::{
    api::{FlatNetworkIP, FlatNetworkSubnet, IpStatus, NAMESPACE, Range, SubnetStatus},
    scenario::{pod, subnet},
};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

/// A subnet `office` of 10.0.0.0/24, whose gateway is 10.0.0.1, with these Pods served in order.
pub(super) async fn office(sim: &Sim, pods: &[&str]) -> Result<()> {
    add(sim, subnet("office", "10.0.0.0/24", json!({"gateway": "10.0.0.1"}))).await?;
    for name in pods {
        add(sim, pod(name, "office", "auto")).await?;
    }
    Ok(())
}

pub(super) async fn add(sim: &Sim, object: Value) -> Result<()> {
    sim.apply(&object).await?;
    sim.settle().await;
    Ok(())
}

pub(super) async fn annotate(sim: &Sim, pod: &str, annotations: Value) -> Result<()> {
    sim.patch::<Pod>(pod, json!({"metadata": {"annotations": annotations}})).await?;
    sim.settle().await;
    Ok(())
}

pub(super) async fn respec(sim: &Sim, subnet: &str, spec: Value) -> Result<()> {
    sim.patch::<FlatNetworkSubnet>((NAMESPACE, subnet), json!({"spec": spec})).await?;
    sim.settle().await;
    Ok(())
}

pub(super) async fn remove(sim: &Sim, pod: &str) -> Result<()> {
    sim.delete::<Pod>(pod).await?;
    sim.settle().await;
    Ok(())
}

pub(super) fn ip(sim: &Sim, pod: &str) -> IpStatus {
    sim.get::<FlatNetworkIP>(pod).and_then(|ip| ip.status).unwrap_or_default()
}

/// The address of each Pod, which is empty if it has none.
pub(super) fn addresses<const N: usize>(sim: &Sim, pods: [&str; N]) -> [String; N] {
    pods.map(|pod| ip(sim, pod).addr.unwrap_or_default())
}

pub(super) fn status(sim: &Sim, subnet: &str) -> SubnetStatus {
    sim.get::<FlatNetworkSubnet>((NAMESPACE, subnet)).and_then(|subnet| subnet.status).unwrap_or_default()
}

pub(super) fn used(sim: &Sim, subnet: &str) -> String {
    spelt(&status(sim, subnet).used_ip)
}

/// Each as `Kind/namespace/name: ranges`.
pub(super) fn reserved(sim: &Sim, subnet: &str) -> Vec<String> {
    let reserved = status(sim, subnet).reserved_ip.unwrap_or_default();
    reserved.iter().map(|(workload, ranges)| format!("{workload}: {}", spelt(ranges))).collect()
}

/// Such as `10.0.0.1 10.0.0.5..10.0.0.7`.
pub(super) fn spelt(ranges: &Option<Vec<Range>>) -> String {
    let ends = ranges.iter().flatten().map(|range| (range.from.clone().unwrap(), range.to.clone().unwrap()));
    Vec::from_iter(ends.map(|(from, to)| if from == to { from } else { format!("{from}..{to}") })).join(" ")
}

/// The Warnings about an object, each as `reason: note`.
pub(super) fn warnings(sim: &Sim, name: &str) -> Vec<String> {
    let events = sim.objects("events.k8s.io/v1", "Event").into_iter();
    let about = events.filter(|event| event["regarding"]["name"] == name && event["type"] == "Warning");
    about.map(|event| format!("{}: {}", event["reason"].as_str().unwrap(), event["note"].as_str().unwrap())).collect()
}
