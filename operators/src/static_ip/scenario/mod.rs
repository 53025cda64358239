//! The operator in simulation, against the [model](super::model).

mod checks;

use std::time::Duration;

use decklog::{
    App, Result,
    sim::{Scenario, Sim},
};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{
    Flags,
    api::{
        AUTO_ASSIGN_LABEL, CLUSTER_TAG, EXTERNAL_IP_TAG, ExternalIP, FirewallRule, MANAGED_TAG, NODE_NAME,
        NOT_ATTACHED_TAINT,
    },
    cloud::{Change, Cloud, CloudError, Tags},
    model::{Model, VPC},
};

/// The simulated cluster's ID.
pub const CLUSTER: &str = "home";
const API_VERSION: &str = "kubestatic.quortex.io/v1alpha1";

/// The flags of a simulation. Fewer rechecks make for quicker trials.
pub fn flags() -> Flags {
    let (cluster_id, vpc_id) = (Some(CLUSTER.into()), Some(VPC.into()));
    Flags { cluster_id, vpc_id, node_reconciliation_requeue_interval: Duration::from_secs(240), ..Flags::default() }
}

/// The operator with no provider of its own.
pub fn app(flags: &Flags) -> App {
    super::controllers(App::new("static-ip", flags), flags)
}

/// A script in a cluster with the tainted nodes `a` and `b`, and an account that another cluster also uses.
pub fn stage(name: &str, script: impl AsyncFn(&Sim) -> Result<()> + Send + Sync + 'static) -> Scenario {
    Scenario::new(name, || app(&flags()), script)
        .model(Model::new)
        .service(|sim| Cloud(sim.model::<Model>()))
        .timeout_error(CloudError::Unknown("request has timed out".into()))
        .setup(async |sim| {
            add_node(sim, "a", "i-a").await?;
            add_node(sim, "b", "i-b").await?;
            sim.model::<Model>().edit(|inventory| {
                inventory.allocate(tags("away", EXTERNAL_IP_TAG, "web"));
                let tags = tags("away", NODE_NAME, "a");
                Ok(inventory.change(Change::CreateGroup { vpc: VPC.into(), name: "away".into(), tags }, 1)?)
            })
        })
        .invariant("what is not ours is untouched", checks::others_are_untouched)
        .at_rest("each ExternalIP has its one address", checks::addresses_match)
        .at_rest("each node's group allows just its rules", checks::groups_match)
        .end_state(checks::addresses_match)
}

/// Addresses and rules are made, moved, handed on and deleted, with a rest after each step.
pub fn life_cycle() -> Scenario {
    strictly(stage("static-ip-life-cycle", async |sim| {
        sim.apply(&external_ip("web", json!({"nodeName": "a"}))).await?;
        sim.apply(&rule("ssh", json!({"nodeName": "a", "fromPort": 22}))).await?;
        ask_for_address(sim, "b").await?;
        sim.settle().await;

        let address = sim.get::<ExternalIP>("web").and_then(|ip| ip.public_ip().cloned());
        sim.apply(&rule("https", json!({"publicIPAddress": address}))).await?;
        add_node(sim, "c", "i-c").await?;
        sim.patch::<ExternalIP>("web", json!({"spec": {"nodeName": "c", "preventEIPDeallocation": true}})).await?;
        sim.patch::<Node>("b", json!({"spec": {"unschedulable": true}})).await?;
        sim.settle().await;

        ask_for_address(sim, "a").await?;
        sim.delete::<Node>("c").await?;
        sim.delete::<ExternalIP>("web").await?;
        sim.settle().await;
        assert_eq!(sim.list::<ExternalIP>().len(), 1, "the cordoned node's address is reused");

        sim.apply(&external_ip("web", json!({}))).await?;
        sim.settle().await;
        assert_eq!(sim.get::<ExternalIP>("web").and_then(|ip| ip.public_ip().cloned()), address);
        delete_all(sim).await
    }))
}

/// Random changes follow each other faster than EC2's reads do.
pub fn churn() -> Scenario {
    strictly(stage("static-ip-churn", async |sim| {
        sim.model::<Model>().account().always_lags = sim.random(2) == 0;
        for round in 0..12 {
            let (name, node) = (["one", "two"][sim.random(2)], ["a", "b", "a", ""][sim.random(4)]);
            let host = ["a", "b"][sim.random(2)];
            match sim.random(10) {
                0..3 => sim.apply(&external_ip(name, json!({"nodeName": node}))).await?,
                3..6 => sim.apply(&rule(name, json!({"nodeName": node, "fromPort": 80 + sim.random(2)}))).await?,
                6 => sim.delete::<ExternalIP>(name).await?,
                7 => sim.delete::<FirewallRule>(name).await?,
                8 if sim.get::<Node>(host).is_some() => ask_for_address(sim, host).await?,
                _ if sim.get::<Node>(host).is_some() => sim.delete::<Node>(host).await?,
                _ => add_node(sim, host, &format!("i-{host}{round}")).await?,
            }
            sim.advance(Duration::from_millis([0, 10, 30, 2_000, 40_000][sim.random(5)])).await;
        }
        sim.settle().await;
        delete_all(sim).await
    }))
}

/// The rules that only someone at the console may break.
fn strictly(scenario: Scenario) -> Scenario {
    scenario
        .invariant("nothing is made twice", checks::nothing_is_doubled)
        .invariant("the taint never goes before association", checks::taints_wait)
        .model(|_| checks::Served::default())
        .end_state(checks::nothing_is_left)
}

async fn delete_all(sim: &Sim) -> Result<()> {
    for node in sim.list::<Node>() {
        sim.patch::<Node>(node.name_any(), json!({"metadata": {"labels": {AUTO_ASSIGN_LABEL: null}}})).await?;
    }
    for rule in sim.list::<FirewallRule>() {
        sim.delete::<FirewallRule>(rule.name_any()).await?;
    }
    // A watch that lags may show a node that still asks for an address, and so bring about one more ExternalIP.
    while !sim.list::<ExternalIP>().is_empty() {
        for ip in sim.list::<ExternalIP>() {
            sim.delete::<ExternalIP>(ip.name_any()).await?;
        }
        sim.settle().await;
        if sim.list::<ExternalIP>().iter().any(|ip| !ip.is_active()) {
            return Err("an ExternalIP is stuck terminating".into());
        }
    }
    Ok(())
}

/// Launches an instance, and registers it as a Node that is tainted until it has an address.
pub async fn add_node(sim: &Sim, name: &str, instance: &str) -> Result<()> {
    sim.model::<Model>().launch(instance);
    let taints = [NOT_ATTACHED_TAINT, "example.com/other"].map(|key| json!({"key": key, "effect": "NoSchedule"}));
    let spec = json!({"providerID": format!("aws:///eu-west-1a/{instance}"), "taints": taints});
    sim.apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "spec": spec})).await
}

/// Labels a Node for automatic assignment.
pub async fn ask_for_address(sim: &Sim, node: &str) -> Result<()> {
    sim.patch::<Node>(node, json!({"metadata": {"labels": {AUTO_ASSIGN_LABEL: "true"}}})).await
}

/// An ExternalIP's manifest.
pub fn external_ip(name: &str, spec: Value) -> Value {
    json!({"apiVersion": API_VERSION, "kind": "ExternalIP", "metadata": {"name": name}, "spec": spec})
}

/// The manifest of a rule that opens port 443 to one range, but for the fields given.
pub fn rule(name: &str, fields: Value) -> Value {
    let mut spec = json!({"description": name, "direction": "Ingress", "protocol": "tcp", "fromPort": 443});
    spec["ipRanges"] = json!([{"cidr": "203.0.113.0/24", "description": "the office"}]);
    fields.as_object().into_iter().flatten().for_each(|(field, value)| spec[field] = value.clone());
    json!({"apiVersion": API_VERSION, "kind": "FirewallRule", "metadata": {"name": name}, "spec": spec})
}

/// The tags of a cluster's resource.
pub fn tags(cluster: &str, key: &str, value: &str) -> Tags {
    [(MANAGED_TAG, "true"), (CLUSTER_TAG, cluster), (key, value)].map(|(key, value)| (key.into(), value.into())).into()
}
