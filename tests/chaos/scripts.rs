//! What a script can do.

use std::{sync::Arc, time::Duration};

use decklog::{
    Action, App, ClusterSecrets, Clusters, Context, Controller, EffectError, Result,
    sim::{Fault, Scenario, Sim},
};
use decklog_tests::{
    share,
    website::scenarios::{self, site},
};
use serde_json::json;

use crate::cloud::{Cloud, Disk, app, disk};

async fn echo(disk: Arc<Disk>, cx: Context) -> Result<Action> {
    cx.set_status(&*disk, &json!({"size": disk.spec.size})).await.map(|()| Action::done())
}

fn size(sim: &Sim) -> i32 {
    sim.get::<Disk>("a").unwrap().state().size
}

#[test]
fn a_day_passes_in_virtual_time() {
    Sim::test(scenarios::app, async |sim| {
        sim.apply(&site("shop", 2)).await?;
        sim.settle().await;
        let (runs, status_writes) = (sim.count("effect zone"), sim.count("patch websites"));
        sim.advance(Duration::from_secs(24 * 3600)).await;
        assert!((287..=288).contains(&(sim.count("effect zone") - runs)), "it requeues every five minutes");
        assert_eq!(sim.count("patch websites"), status_writes);
        Ok(())
    });
}

#[test]
fn a_stopped_engine_does_nothing_until_it_or_its_successor_starts() {
    let idle = || app(Controller::new("disks").reconcile(async |_, _| Ok(Action::done())));
    let echoing = || app(Controller::new("disks").reconcile(echo));
    let script = async move |sim: &Sim| {
        sim.apply(&disk("a", 1)).await?;
        sim.settle().await;
        assert_eq!(size(sim), 0);
        sim.upgrade(echoing).await;
        sim.until("the new version acts", |sim| size(sim) == 1).await;
        sim.crash();
        sim.apply(&disk("a", 2)).await?;
        sim.settle().await;
        assert_eq!(size(sim), 1);
        sim.start().await;
        sim.settle().await;
        assert_eq!(size(sim), 2);
        Ok(())
    };
    Scenario::new("versions", idle, script).chaos(0..share(15, 500)).assert_passed();
}

fn everywhere() -> App {
    app(Controller::new("disks").clusters(Clusters::Joined).reconcile(echo))
}

/// Applies the next size in a cluster, and gives what the status says at rest.
async fn resize(sim: &Sim, to: i32) -> Result<i32> {
    sim.settle().await;
    sim.apply(&disk("a", to)).await?;
    sim.settle().await;
    Ok(size(sim))
}

#[test]
fn a_cluster_joins_is_cut_off_and_leaves() {
    let script = async |sim: &Sim| {
        let east = sim.cluster("east");
        east.install::<Disk>().await?;
        assert_eq!(resize(&east, 1).await?, 0);
        east.join().await?;
        assert_eq!(resize(&east, 2).await?, 2);
        east.set_reachable(false);
        assert_eq!(resize(&east, 3).await?, 2);
        east.set_reachable(true);
        assert_eq!(resize(&east, 4).await?, 4);
        east.leave().await?;
        assert_eq!(resize(&east, 5).await?, 4);
        Ok(())
    };
    Scenario::new("clusters", everywhere, script).chaos(0..share(15, 500)).assert_passed();
}

#[test]
fn a_kubeconfig_secret_leads_to_its_cluster() {
    let script = async |sim: &Sim| {
        let east = sim.cluster("east");
        east.install::<Disk>().await?;
        let (metadata, data) = (json!({"name": "east"}), json!({"kubeconfig": east.kubeconfig()}));
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "type": "solo.io/kubeconfig", "metadata": metadata, "stringData": data});
        sim.apply(&secret).await?;
        assert_eq!(resize(&east, 1).await?, 1);
        Ok(())
    };
    Scenario::new("secrets", || everywhere().cluster_secrets(ClusterSecrets::new()), script)
        .chaos(0..share(15, 500))
        .assert_passed();
}

#[test]
fn a_lost_answer_is_the_clients_own_timeout() {
    async fn create(disk: Arc<Disk>, cx: Context) -> Result<Action> {
        if disk.status.is_none() {
            let call = async |cloud: &Cloud, tag| cloud.create(tag).await.map_err(|_| 500_u16);
            let error = match cx.effect("create", disk.tag(), call).await {
                Err(EffectError::Failed(code)) => code.to_string(),
                Err(EffectError::Unknown(_)) => "unknown".into(),
                Ok(_) => "none".into(),
            };
            cx.set_status(&*disk, &json!({"error": error})).await?;
        }
        Ok(Action::done())
    }
    let expecting = |fault, error: &'static str, disks| {
        let script = async move |sim: &Sim| {
            sim.inject(fault, "effect create");
            sim.apply(&disk("a", 1)).await?;
            sim.settle().await;
            assert_eq!(
                (&*sim.get::<Disk>("a").unwrap().state().error, sim.model::<Cloud>().tags().len()),
                (error, disks)
            );
            Ok(())
        };
        Scenario::new("lost", || app(Controller::new("disks").reconcile(create)), script).model(Cloud::new)
    };
    expecting(Fault::LostEffectAnswer, "504", 1).timeout_error(504_u16).test();
    expecting(Fault::LostEffect, "504", 0).timeout_error(504_u16).test();
    expecting(Fault::LostEffectAnswer, "unknown", 1).test();
}
