//! Reconcilers, finalizers and deletion handlers.

use std::{
    future::{Ready, ready},
    sync::Arc,
    time::Duration,
};

use anyhow::ensure;
use decklog::{Action, App, Context, Controller, Options, Predicate, Result};
use decklog_cluster::Cluster;
use decklog_tests::eventually;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde_json::json;

use crate::stage::{Seen, Stage, idle, on_both, value};

on_both!(
    finalizers_stay_until_their_cleanup_is_done,
    cleanup_completes_after_a_deletion_during_downtime,
    deletions_during_downtime_bring_the_last_state,
    leaving_a_selector_is_no_deletion,
);

/// A handler that notes `WHAT NAME=VALUE`.
pub(crate) fn noting(
    seen: &Seen,
    what: &'static str,
) -> impl Fn(Arc<ConfigMap>, Context) -> Ready<Result<Action>> + use<> {
    let seen = seen.clone();
    move |map, _| {
        seen.note(format!("{what} {}={}", map.name_any(), value(&map)));
        ready(Ok(Action::done()))
    }
}

pub(crate) fn app_of(controller: Controller<ConfigMap>) -> App {
    App::new("styles", &()).controller(controller)
}

/// The error that an app gets at its start.
pub(crate) async fn refusal(app: App) -> String {
    app.start(Cluster::default().client(), Options::new()).await.err().expect("the app is refused").to_string()
}

/// The second cleanup waits until the value is `free`. The predicate drops the start of a deletion.
fn finalizing(seen: &Seen) -> App {
    let (for_main, for_second) = (seen.clone(), seen.clone());
    let controller = Controller::<ConfigMap>::new("maps")
        .when(Predicate::labels_changed())
        .reconcile(move |map, _| {
            for_main.note(format!("reconcile with {}", map.finalizers().join(" ")));
            ready(Ok(Action::done()))
        })
        .finalizer("example.com/first", noting(seen, "first"))
        .finalizer("example.com/second", move |map, _| {
            for_second.note("second");
            let wait = Action::requeue_after(Duration::from_millis(20));
            ready(Ok(if value(&map) == "free" { Action::done() } else { wait }))
        });
    app_of(controller)
}

async fn finalizers_stay_until_their_cleanup_is_done(stage: Stage) {
    let seen = Seen::default();
    stage.put("a", json!({"metadata": {"finalizers": ["example.com/other"]}})).await;
    let engine = stage.start(finalizing(&seen)).await;
    seen.wait_for("reconcile with example.com/other example.com/first example.com/second").await;
    engine.shutdown().await;
    assert_eq!(seen.all().len(), 1);
    stage.assert_converged(finalizing(&Seen::default())).await;

    let engine = stage.start(finalizing(&seen)).await;
    idle(&engine).await;
    stage.delete("a").await;
    seen.wait_for_times("second", 3).await;
    assert_eq!(stage.get("a").await.unwrap().finalizers(), ["example.com/other", "example.com/second"]);

    stage.put("a", json!({"data": {"v": "free"}})).await;
    eventually("only the stranger's finalizer is left", async || {
        ensure!(stage.get("a").await.unwrap().finalizers() == ["example.com/other"]);
        Ok(())
    })
    .await;
    engine.shutdown().await;
    assert_eq!(seen.count("first a="), 1);
    assert!(seen.all()[2..].iter().all(|line| !line.starts_with("reconcile")), "{:?}", seen.all());
    stage.assert_replays(|| finalizing(&Seen::default()));
}

async fn cleanup_completes_after_a_deletion_during_downtime(stage: Stage) {
    let seen = Seen::default();
    let app = |seen: &Seen| app_of(Controller::new("maps").finalizer("example.com/only", noting(seen, "cleanup")));
    stage.put("a", json!({"data": {"v": "1"}})).await;
    let engine = stage.start(app(&seen)).await;
    idle(&engine).await;
    engine.shutdown().await;
    stage.delete("a").await;
    assert!(stage.get("a").await.is_some());

    // The finalizer is in the cluster, so this needs no state directory.
    let engine = stage.start_with(app(&seen), Options::new().namespace(&stage.namespace)).await;
    idle(&engine).await;
    engine.shutdown().await;
    assert_eq!((stage.get("a").await, seen.all()), (None, vec!["cleanup a=1".into()]));
}

async fn deletions_during_downtime_bring_the_last_state(stage: Stage) {
    let app = |seen: &Seen| {
        app_of(Controller::new("maps").reconcile(noting(seen, "reconcile")).on_deleted(noting(seen, "deleted")))
    };
    let seen = Seen::default();
    stage.put("a", json!({"data": {"v": "1"}})).await;
    let engine = stage.start(app(&seen)).await;
    stage.put("a", json!({"data": {"v": "2"}})).await;
    seen.wait_for("reconcile a=2").await;
    engine.shutdown().await;

    stage.delete("a").await;
    stage.put("a", json!({"data": {"v": "successor"}})).await;
    let seen = Seen::default();
    let engine = stage.start(app(&seen)).await;
    seen.wait_for("reconcile a=successor").await;
    engine.shutdown().await;
    assert_eq!(seen.all(), ["deleted a=2", "reconcile a=successor"]);

    stage.assert_converged(app(&seen)).await;
    assert_eq!(seen.count("deleted a=2"), 1);
    stage.assert_replays(|| app(&Seen::default()));
}

async fn leaving_a_selector_is_no_deletion(stage: Stage) {
    let app = |seen: &Seen| app_of(Controller::new("maps").labels("on=yes").on_deleted(noting(seen, "deleted")));
    let seen = Seen::default();
    for name in ["leaves", "goes", "leaves-later", "goes-later"] {
        stage.put(name, json!({"metadata": {"labels": {"on": "yes"}}})).await;
    }
    let engine = stage.start(app(&seen)).await;
    stage.put("leaves", json!({"metadata": {"labels": {"on": "no"}}})).await;
    stage.delete("goes").await;
    seen.wait_for("deleted goes=").await;
    idle(&engine).await;
    assert_eq!(engine.context().list::<ConfigMap>().unwrap().len(), 2);
    engine.shutdown().await;

    stage.put("leaves-later", json!({"metadata": {"labels": {"on": "no"}}})).await;
    stage.delete("goes-later").await;
    let engine = stage.start(app(&seen)).await;
    idle(&engine).await;
    engine.shutdown().await;
    assert_eq!(seen.all(), ["deleted goes=", "deleted goes-later="]);
    stage.assert_replays(|| app(&Seen::default()));
}

#[tokio::test]
async fn misuse_is_named_at_the_start() {
    let handler = || noting(&Seen::default(), "");
    let named = |name| Controller::new("maps").finalizer(name, handler());
    for (app, cause) in [
        (app_of(Controller::new("maps")), "has no handler"),
        (app_of(named("no spaces")), "the finalizer \"no spaces\""),
        (app_of(named("a.b/c").finalizer("a.b/c", handler())), "two finalizers named \"a.b/c\""),
        (app_of(named("a.b/c")).controller(named("a.b/d")), "two controllers are named \"maps\""),
    ] {
        let refusal = refusal(app).await;
        assert!(refusal.contains(cause), "{refusal}");
    }
}
