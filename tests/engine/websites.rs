//! The tutorial operator as a process: busy, killed and replayed.

use std::collections::BTreeMap;

use anyhow::ensure;
use decklog_store::{Call, Step};
use decklog_tests::ServerOptions;
use futures::future::join_all;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Service};
use kube::CustomResource;
use serde::{Deserialize, Serialize};

use crate::support::*;

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize)]
#[kube(group = "example.decklog.dev", version = "v1", kind = "Website", namespaced)]
#[kube(status = "Value", schema = "disabled")]
pub(crate) struct WebsiteSpec {
    replicas: i32,
}

pub(crate) fn site(replicas: usize) -> Value {
    json!({"spec": {"host": "shop.example.com", "image": "nginx", "replicas": replicas}})
}

pub(crate) async fn converged(scene: &Scene<'_>) {
    eventually("every Website has its children and its status", async || {
        let (deployments, services) = (scene.list::<Deployment>().await, scene.list::<Service>().await);
        for site in scene.list::<Website>().await {
            let name = &site.metadata.name;
            let deployment = deployments.iter().find(|deployment| deployment.metadata.name == *name);
            let replicas = deployment.and_then(|deployment| deployment.spec.replicas);
            ensure!(replicas == Some(site.spec.replicas), "{name:?} has {replicas:?} replicas");
            ensure!(services.iter().any(|service| service.metadata.name == *name), "{name:?} has no Service");
            let status =
                json!({"zone": "example.com", "readyReplicas": 0, "observedGeneration": site.metadata.generation});
            ensure!(site.status == Some(status), "{name:?} has the status {:?}", site.status);
        }
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_busy_history_replays_with_no_server_and_shows_a_changed_field() {
    const SITES: usize = 200;
    let Some(server) = Server::start(ServerOptions::default()).await else { return };
    Operator::install_crds(&server).await;
    let scene = Scene::on(&server).await;
    let running = Operator::synced(&scene, &["run"]).await;
    scene.fill::<Website>(SITES, |_| site(1)).await;
    scene.fill::<Website>(SITES, |_| site(2)).await;
    converged(&scene).await;
    scene.fill::<Website>(SITES / 4, |_| site(3)).await;
    join_all((0..SITES).map(async |index| scene.delete::<Website>(&format!("n{index}")).await)).await;
    let get = || operator(&["journal", "get", scene.state.path(), "websites", "--json"]).exits(0).stdout;
    until("the journal has every deletion", || serde_json::from_str::<Value>(&get()).unwrap()["items"] == json!([]))
        .await;
    running.stop().await;
    server.stop();

    let open = scene.state.entries().into_iter().scan(0, |open, entry| {
        *open += i32::from(matches!(entry.record, Record::RunStarted(_)));
        *open -= i32::from(matches!(entry.record, Record::RunEnded { .. }));
        Some(*open)
    });
    assert!((2..=16).contains(&open.max().unwrap()), "runs overlap, up to the default concurrency");
    let runs = scene.state.runs().len();
    let same = operator(&["replay", scene.state.path(), "--json"]).exits(0).json_lines();
    assert!(runs >= SITES && same.len() == 1, "{runs} runs: {same:?}");
    assert_eq!([&same[0]["runs"], &same[0]["identical"]], [runs, runs]);

    let changed = finish(command(&["replay", scene.state.path()]).env("TEST_OPERATOR", "changed")).exits(1).stdout;
    let example = changed.split_once("for Website ").and_then(|(_, rest)| rest.split(' ').next()).unwrap();
    assert!(changed.contains(&format!("apply Deployment {example}: spec.replicas: ")), "{changed}");
    assert!(changed.contains(&format!("{runs} runs: 0 identical, {runs} diverged")), "{changed}");
    assert_eq!(changed.matches("adding a spare\n").count(), runs, "a handler may print");
}

#[tokio::test]
async fn sigkill_hides_no_write_and_a_restart_converges() {
    const SITES: usize = 5;
    let Some(server) = second_server().await else { return };
    Operator::install_crds(server).await;
    let scene = Scene::on(server).await;
    let verify = || operator(&["journal", "verify", scene.state.path()]).exits(0);
    let writes = || scene.proxy.requests(Match::writes()).len();
    let mut random = fastrand::Rng::with_seed(1);
    Operator::synced(&scene, &["run"]).await.stop().await;

    for round in 1..=decklog_tests::share(6, 50) {
        scene.fill::<Website>(SITES, |_| site(round)).await;
        // Half of the kills fall in the start, and half among the two writes that a change to each site needs.
        let kill_at = writes() + if random.bool() { 0 } else { random.usize(1..2 * SITES) };
        let doomed = Operator::spawn(&scene, &["run"]);
        let is_in_start = writes() == kill_at;
        let moment = async {
            while writes() < kill_at {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            tokio::time::sleep(Duration::from_millis(random.u64(..if is_in_start { 80 } else { 4 }))).await;
        };
        tokio::time::timeout(60 * SECOND, moment).await.unwrap();
        drop(doomed);
        verify();

        let restarted = Operator::synced(&scene, &["run"]).await;
        converged(&scene).await;
        // Some rounds start from a snapshot, and some from what another kill left.
        if random.bool() {
            restarted.stop().await;
        } else {
            drop(restarted);
        }
        verify();
    }

    let mut journaled = BTreeMap::<_, usize>::new();
    for step in scene.state.runs().into_iter().flat_map(|run| run.steps) {
        if let Step::Call(Call::Request(request)) = step {
            let body = serde_json::from_str::<Value>(&request.body).unwrap().to_string();
            *journaled.entry((request.kind.plural().to_owned(), request.key.name().to_owned(), body)).or_default() += 1;
        }
    }
    let mut accepted = server.accepted_writes();
    accepted.retain(|write| write.namespace == scene.namespace && write.url.contains("fieldManager=website"));
    assert!(accepted.len() >= 3 * SITES);
    for write in accepted {
        let left =
            journaled.entry((write.resource.clone(), write.name.clone(), write.request.to_string())).or_default();
        *left = left.checked_sub(1).unwrap_or_else(|| panic!("the journal lacks {write:?}"));
    }
    let summary = operator(&["replay", scene.state.path(), "--json"]).exits(0).json_lines().pop().unwrap();
    assert!(summary["unverifiable"] == 0 && summary["interrupted"] != 0, "{summary}");
}
