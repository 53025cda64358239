//! An API server that is away, goes back in time, refuses or lacks a kind, and a handler that holds up a stop.

use std::time::Instant;

use decklog::{
    Kind,
    sim::{Scenario, Sim},
};
use decklog_tests::ServerOptions;
use kube::core::DynamicObject;

use super::{scrape, until_cache_is_true, until_readiness};
use crate::support::*;

#[tokio::test]
async fn the_caches_equal_the_server_after_its_restart_and_after_a_restore_of_etcd() {
    let Some(server) = Server::start(ServerOptions::default()).await else { return };
    let (scene, seen) = (Scene::on(&server).await, Seen::new());
    let engine = app(observer(&seen)).start(server.config(), scene.options()).await.unwrap();
    scene.fill::<ConfigMap>(50, |_| json!({"data": {"value": "old"}})).await;
    let (maps, cx) = (scene.api::<ConfigMap>(), engine.context());
    let load = async {
        for step in 0..usize::MAX {
            let mut map = config_map(&format!("busy-{}", step % 20), &step.to_string());
            map.metadata.namespace = Some(scene.namespace.clone());
            match step % 3 {
                0 => drop(maps.delete(&map.name_any(), &Default::default()).await),
                1 => drop(maps.create(&Default::default(), &map).await),
                _ => drop(cx.apply(&map).await),
            }
            tokio::time::sleep(SECOND / 100).await;
        }
    };
    let restart = async {
        seen.at_least(100).await;
        server.restart().await;
        seen.at_least(seen.all().len() + 50).await;
    };
    tokio::select! { () = load => {}, () = restart => {} }
    until_cache_is_true(&scene, &engine).await;

    server.back_up().await;
    scene.fill::<ConfigMap>(60, |_| json!({"data": {"value": "new"}})).await;
    scene.delete::<ConfigMap>("n0").await;
    until_cache_is_true(&scene, &engine).await;
    server.restore().await;
    // These get versions that the lost writes had too.
    scene.fill::<ConfigMap>(30, |_| json!({"data": {"value": "other"}})).await;
    scene.delete::<ConfigMap>("n0").await;
    until_cache_is_true(&scene, &engine).await;
    seen.has("-n59=new").await;
    scene.put("n40", "after").await;
    until_cache_is_true(&scene, &engine).await;
    engine.shutdown().await;
    scene.state.assert_replays(|| app(observer(&Seen::new())));
}

#[tokio::test]
async fn a_crd_that_comes_late_is_waited_for_with_the_reason() {
    let Some(scene) = Scene::new().await else { return };
    let (seen, kind) = (Seen::new(), Kind::namespaced("late.decklog.dev/v1", "Widget", "widgets"));
    let late = Controller::on("late", Watch::dynamic(kind)).reconcile(with(
        &seen,
        |it: Arc<DynamicObject>, _, seen| async move {
            seen.push(it.name_any());
            Ok(Action::done())
        },
    ));
    let engine = app(late).start(scene.proxy.config(), scene.options()).await.unwrap();
    until_readiness(&engine, 503, "does not serve widgets in late.decklog.dev/v1; is its CRD installed?").await;
    scene.server.install_crd(&open_crd("late.decklog.dev", json!({}))).await;
    let widget = json!({"apiVersion": "late.decklog.dev/v1", "kind": "Widget", "metadata": {"name": "w"}});
    scene
        .server
        .kubectl(&["create", "-n", &scene.namespace, "-f", &scene.state.beside("w.json", widget.to_string())])
        .await;
    seen.has("w").await;
    until_readiness(&engine, 200, "synced").await;
}

#[tokio::test]
async fn a_kind_that_is_refused_is_degraded_while_the_others_go_on() {
    for code in [401, 403] {
        let Some(scene) = Scene::new().await else { return };
        let seen = Seen::new();
        let widgets = Controller::new("widgets").reconcile(with(&seen, |it: Arc<Widget>, _, seen| async move {
            seen.push(it.name_any());
            Ok(Action::done())
        }));
        let engine = scene.start(app(observer(&seen)).controller(widgets)).await;
        until("its watch is open", || engine.status().caches.iter().all(|cache| cache.watching)).await;
        let refusal = scene.proxy.always(Match::any().resource("widgets"), Answer::status(code));
        scene.proxy.on_open_watches(Match::watches().resource("widgets"), Fault::Cut).await;
        until_readiness(&engine, 503, &format!("[-]Widget in {}: the API server answered {code}", scene.namespace))
            .await;
        tokio::join!(scene.widget("w", 1), scene.put("a", "1"));
        assert_eq!(seen.has("a=1").await, ["a=1"]);
        let open = scrape(&engine).await.into_iter().filter(|(name, _)| name.starts_with("decklog_watch_open"));
        assert_eq!(Vec::from_iter(open.map(|(_, is_open)| is_open)), [1.0, 0.0]);
        refusal.clear();
        seen.has("w").await;
        until_readiness(&engine, 200, "[+]Widget").await;
    }
}

#[test]
fn ten_minutes_without_a_cluster_delay_its_recovery_by_half_a_minute_at_most() {
    let script = async |sim: &Sim| {
        let engine = sim.engine().await;
        sim.set_reachable(false);
        sim.advance(600 * SECOND).await;
        assert_eq!(super::ask(&engine, "/readyz").await.0, 503);
        sim.set_reachable(true);
        sim.advance(31 * SECOND).await;
        assert_eq!(super::ask(&engine, "/readyz").await.0, 200);
        Ok(())
    };
    Scenario::new("outage", || app(observer(&Seen::new())), script).test();
}

#[tokio::test]
async fn a_handler_that_hangs_holds_up_neither_the_others_nor_the_stop() {
    let Some(scene) = Scene::new().await else { return };
    Operator::install_crds(scene.server).await;
    let running = Operator::synced(&scene, &["run"]).await;
    let stall = scene.proxy.times(1, Match::writes().resource("deployments"), Fault::Stall);
    scene.apply::<crate::websites::Website>("hangs", crate::websites::site(1)).await;
    stall.wait_for_hits(1).await;
    scene.apply::<crate::websites::Website>("works", crate::websites::site(1)).await;
    until("the other site is done", || scene.state.runs().iter().any(|run| run.outcome.is_some())).await;
    let began = Instant::now();
    running.stop().await;
    assert!(began.elapsed() >= 20 * SECOND, "the run got its time");
    let hung = scene.state.runs().remove(0);
    assert_eq!((hung.start.key.name(), hung.outcome), ("hangs", Some(Outcome::Interrupted)));
    assert!(scene.state.entries().last().unwrap().time.duration_since(hung.time).as_secs() < 40);
}
