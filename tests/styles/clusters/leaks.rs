//! A cluster that comes and goes leaves nothing behind.

use std::{env, fs, process::Command};

use anyhow::ensure;
use decklog::{Action, ClusterSecrets, Clusters, Controller, Engine, Options};
use decklog_tests::eventually;
use k8s_openapi::api::core::v1::Secret;
use serde_json::json;

use super::{Far, put_secret, secret_of};
use crate::{
    reconcile::app_of,
    stage::{Stage, put},
};

const ALONE: &str = "DECKLOG_TEST_ALONE";
/// Of text that hardly compresses, in the cluster's cache.
const CACHED_BYTES: usize = 300_000;

/// It counts what the whole process holds, so it runs in one of its own.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_cluster_joins_and_leaves_a_hundred_times() {
    if env::var_os(ALONE).is_none() {
        let name = std::thread::current().name().unwrap().to_owned();
        let output =
            Command::new(env::current_exe().unwrap()).args(["--exact", &name]).env(ALONE, "1").output().unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        return assert!(printed.contains("1 passed"), "{printed}");
    }
    let (stage, far) = (Stage::embedded(), Far::embedded().await);
    let mut random = fastrand::Rng::with_seed(1);
    let text: String = (0..CACHED_BYTES).map(|_| random.alphanumeric()).collect();
    put(&far.maps(), "large", json!({"data": {"v": text}})).await;
    let controller = Controller::new("maps").clusters(Clusters::Joined);
    let controller = controller.reconcile(async |_, _| Ok(Action::requeue_after(std::time::Duration::from_secs(3600))));
    let engine = stage.start_with(app_of(controller).cluster_secrets(ClusterSecrets::new()), Options::new()).await;

    for _ in 0..10 {
        join_and_leave(&stage, &far, &engine).await;
    }
    let count = |folder: &str| fs::read_dir(folder).unwrap().count();
    let (files, threads, memory) = (count("/proc/self/fd"), count("/proc/self/task"), resident_bytes());
    for _ in 0..100 {
        join_and_leave(&stage, &far, &engine).await;
    }
    eventually("every file and thread is given back", async || {
        ensure!(count("/proc/self/fd") <= files && count("/proc/self/task") <= threads);
        Ok(())
    })
    .await;
    let grown = resident_bytes().saturating_sub(memory);
    assert!(grown < 20 * CACHED_BYTES, "the process grew by {grown} bytes");
    engine.shutdown().await;
}

/// Each of a cluster's tasks holds its client.
#[tokio::test]
async fn no_task_keeps_the_client_of_a_cluster_that_has_left() {
    let (stage, far, token) = (Stage::embedded(), Far::embedded().await, std::sync::Arc::new(()));
    stage.put("a", json!({})).await;
    let engine = stage.start(super::mirror("default")).await;
    for round in 0..100 {
        let (client, held) = (far.client.clone(), token.clone());
        let service = tower::service_fn(move |request| {
            let (client, _held) = (client.clone(), &held);
            async move { client.send(request).await }
        });
        engine.join("east", kube::Client::new(service, "default")).await.unwrap();
        // The others leave in the middle of their sync.
        if round % 10 == 0 {
            eventually("it is watched", async || {
                ensure!(engine.status().caches.iter().all(|it| it.watching));
                Ok(())
            })
            .await;
        }
        engine.leave("east").await.unwrap();
    }
    eventually("no client is left", async || {
        ensure!(std::sync::Arc::strong_count(&token) == 1);
        Ok(())
    })
    .await;
    assert_eq!(engine.status().caches.len(), 2);
    engine.shutdown().await;
}

async fn join_and_leave(stage: &Stage, far: &Far, engine: &Engine) {
    put_secret(stage, "east", secret_of(&far.kubeconfig)).await;
    let has_timer = || engine.status().controllers[0].next_due.is_some();
    eventually("its object has been run", async || {
        ensure!(has_timer());
        Ok(())
    })
    .await;
    stage.api::<Secret>().delete("east", &Default::default()).await.unwrap();
    eventually("its work, caches and sockets are gone", async || {
        ensure!(!has_timer() && engine.status().caches.len() == 1 && far.open_connections() == 0);
        Ok(())
    })
    .await;
}

fn resident_bytes() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let kib = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    kib.trim().trim_end_matches(" kB").parse::<usize>().unwrap() << 10
}
