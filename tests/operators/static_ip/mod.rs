//! The `static-ip` operator.

mod addresses;
mod failures;
mod firewall;
#[cfg(feature = "aws")]
mod moto;
#[cfg(feature = "aws")]
mod real;

use std::sync::Arc;

use decklog::{Conditions, Result, sim::Sim};
use decklog_operators::static_ip::{
    api::{ExternalIP, ExternalIPStatus, FirewallRule, FirewallRuleStatus},
    model::Model,
    scenario::{churn, external_ip, life_cycle, rule, stage},
};
use decklog_tests::share;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde_json::json;

use crate::support::decklog;

#[test]
fn chaos_finds_nothing() {
    let report = decklog(&["chaos", "static-ip", "--seeds", share("30", "2000")]);
    assert_eq!(report.matches("trials passed").count(), 2, "{report}");
}

#[test]
fn a_crash_at_any_step_leaks_nothing() {
    let brief = stage("one-of-each", async |sim| {
        sim.apply(&external_ip("one", json!({"nodeName": "a"}))).await?;
        sim.apply(&rule("one", json!({"nodeName": "a"}))).await?;
        sim.settle().await;
        sim.delete::<ExternalIP>("one").await?;
        sim.delete::<FirewallRule>("one").await
    });
    for scenario in share(vec![brief], vec![churn(), life_cycle()]) {
        scenario.crash_at_every_step().assert_passed();
    }
}

#[cfg(not(feature = "aws"))]
#[tokio::test]
async fn a_build_without_the_sdk_says_how_to_get_it() {
    let Some(server) = decklog_tests::Server::shared().await else { return };
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_decklog"));
    let output = command.args(["run", "static-ip", "--kubeconfig"]).arg(server.kubeconfig()).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("--features aws"), "{output:?}");
}

/// Runs a script without faults. At each rest, and at its end, the account must match the cluster.
#[track_caller]
fn play(script: impl AsyncFn(&Sim) -> Result<()> + Send + Sync + 'static) {
    stage("test", script).test();
}

fn model(sim: &Sim) -> Arc<Model> {
    sim.model()
}

fn writes(sim: &Sim, action: &str) -> usize {
    model(sim).account().writes.iter().filter(|sent| sent.contains(action)).count()
}

async fn minutes(sim: &Sim, minutes: u64) {
    sim.advance(std::time::Duration::from_secs(60 * minutes)).await;
}

fn ip_status(sim: &Sim, name: &str) -> ExternalIPStatus {
    sim.get::<ExternalIP>(name).unwrap().status.unwrap_or_default()
}

fn rule_status(sim: &Sim, name: &str) -> FirewallRuleStatus {
    sim.get::<FirewallRule>(name).unwrap().status.unwrap_or_default()
}

#[track_caller]
fn assert_fails(conditions: &[Condition], type_: &str, reason: &str, cause: &str) {
    let condition = conditions.condition(type_).filter(|it| it.status == "False" && it.reason == reason);
    assert!(condition.is_some_and(|it| it.message.contains(cause)), "no {cause:?} in {conditions:?}");
}
