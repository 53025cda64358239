//! The CCE operator: over HTTP on a real API server, and in simulation.

mod client;
mod failures;
mod fake;
mod ownership;
mod pools;
mod sdk;
mod server;

use std::time::Duration;

use decklog::{
    Result,
    sim::{Fault, Sim},
};
use decklog_operators::cce::{
    api::{ClusterConfig, Phase, Status},
    model::{Kind, Model},
    scenario::{self, sample, scenario},
};
use decklog_tests::share;
use serde_json::{Value, json};

const MINUTE: Duration = Duration::from_secs(60);

#[test]
fn chaos_neither_leaks_nor_doubles_a_resource() {
    for scenario in [scenario::life_cycle(), scenario::borrowed(), scenario::abandoned()] {
        scenario.chaos(0..share(8, 2000)).assert_passed();
    }
}

#[test]
fn a_crash_neither_leaks_nor_doubles_a_resource() {
    for noun in ["publicip", "vpc", "subnet", "nat_gateway", "snat_rule", "cluster", "node pool"] {
        let crash = async move |sim: &Sim| {
            sim.inject(Fault::CrashAfterEffect, &format!("create {noun}"));
            sim.inject(Fault::LostState, "");
            Ok(())
        };
        scenario::life_cycle().setup(crash).test();
    }
    for scenario in share(vec![], vec![scenario::life_cycle(), scenario::borrowed(), scenario::abandoned()]) {
        scenario.crash_at_every_step().assert_passed();
    }
}

#[test]
fn a_life_without_faults_sends_nothing_out_of_order_and_nothing_once_converged() {
    simulate(async |sim, model| {
        create(sim, &sample()).await?;
        let whole = [(Kind::Vpc, 1), (Kind::Subnet, 1), (Kind::Eip, 2), (Kind::NatGateway, 1), (Kind::SnatRule, 1)];
        assert_eq!(model.census(None), whole.into_iter().chain([(Kind::Cluster, 1), (Kind::Pool, 1)]).collect());
        let subnet = &model.made(Kind::Subnet)[0];
        assert_eq!([&subnet["primary_dns"], &subnet["secondary_dns"]], ["100.125.1.250", "100.125.64.250"]);

        let (writes, reads, patches) = (model.writes(), model.requests().len(), sim.count("patch"));
        sim.lose_state();
        sim.start().await;
        sim.advance(60 * MINUTE).await;
        assert!(model.requests().len() > reads, "it goes on looking for drift");
        assert_eq!((model.writes(), sim.count("patch")), (writes, patches));

        delete(sim).await?;
        assert_eq!((model.census(None), model.mistakes()), Default::default());
        Ok(())
    });
}

#[track_caller]
fn simulate(script: impl AsyncFn(&Sim, &Model) -> Result<()> + Send + Sync + 'static) {
    scenario("test", async move |sim| script(sim, &sim.model()).await).test();
}

/// Applies a config, and waits until it is active.
async fn create(sim: &Sim, config: &Value) -> Result<()> {
    sim.apply(config).await?;
    sim.settle().await;
    let status = status_of(sim, config["metadata"]["name"].as_str().unwrap());
    assert_eq!((status.phase, status.failure_message.as_str()), (Phase::Active, ""));
    Ok(())
}

/// Merges into the spec of `shop`.
async fn change(sim: &Sim, spec: Value) -> Result<()> {
    sim.patch::<ClusterConfig>("shop", json!({"spec": spec})).await
}

async fn delete(sim: &Sim) -> Result<()> {
    sim.delete::<ClusterConfig>("shop").await?;
    sim.until("the config is gone", |sim| sim.get::<ClusterConfig>("shop").is_none()).await;
    Ok(())
}

/// Waits until `shop` reports a failure with this in it.
async fn fails_with(sim: &Sim, cause: &str) {
    sim.until(cause, |sim| status_of(sim, "shop").failure_message.contains(cause)).await;
}

async fn recovers(sim: &Sim) {
    let is_well = |status: Status| status.phase == Phase::Active && status.failure_message.is_empty();
    sim.until("the config is active", |sim| is_well(status_of(sim, "shop"))).await;
}

fn status_of(sim: &Sim, name: &str) -> Status {
    sim.get::<ClusterConfig>(name).unwrap().status.unwrap_or_default()
}

/// The sample with a merge patch on its spec.
fn sample_with(spec: Value) -> Value {
    let mut config = sample();
    json_patch::merge(&mut config, &json!({"spec": spec}));
    config
}

fn id(resource: &Value) -> &str {
    resource["id"].as_str().or(resource["metadata"]["uid"].as_str()).unwrap()
}
