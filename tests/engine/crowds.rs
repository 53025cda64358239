//! Very many objects.

use decklog_tests::{ServerOptions, share};

use crate::support::*;

/// Waits for something that takes longer the more objects there are.
async fn at_length(what: &str, holds: impl Fn() -> bool) {
    decklog_tests::eventually_within(600 * SECOND, what, async || {
        anyhow::ensure!(holds());
        Ok(())
    })
    .await;
}

/// A full count would slow the shared server for every other test.
async fn own_server_if_full() -> Option<Server> {
    if share(false, true) { Server::start(ServerOptions::default()).await } else { None }
}

#[tokio::test]
#[cfg_attr(not(target_os = "linux"), ignore = "reads /proc")]
async fn listing_twice_takes_little_more_memory_than_holding_the_objects() {
    let (own, Some(shared)) = (own_server_if_full().await, Server::shared().await) else { return };
    let mut scene = Scene::on(own.as_ref().unwrap_or(shared)).await;
    // Fewer objects have to be larger to stand out from the process itself.
    let (count, bytes) = share((1_500, 16_000), (100_000, 100));
    let watches = |scene: &Scene<'_>| scene.proxy.requests(Match::watches()).len();

    // The steady figure is that of a process which got the objects one by one.
    let watcher = Operator::synced(&scene, &["record", "configmaps"]).await;
    let empty = watcher.memory("VmRSS");
    let text = |index| {
        let mut random = fastrand::Rng::with_seed(index as u64);
        std::iter::repeat_with(|| random.alphanumeric()).take(bytes).collect::<String>()
    };
    scene.fill::<ConfigMap>(count, |index| json!({"data": {"value": text(index)}})).await;
    scene.put("last", "").await;
    at_length("all have arrived", || operator(&["journal", "get", scene.state.path(), "cm/last"]).code == Some(0))
        .await;
    let steady = watcher.memory("VmRSS");
    drop(watcher);

    // With no schema to go by, the second list has to be a full one too.
    scene.proxy.always(Match::any().and(|request| request.path() == "/openapi/v3"), Answer::status(403));
    scene.state = StateDir::new();
    let before = watches(&scene);
    scene.proxy.times(1, Match::watches(), Answer::status(410));
    let lister = Operator::spawn(&scene, &["record", "configmaps"]);
    at_length("both lists are done", || watches(&scene) >= before + 2).await;
    let peak = lister.memory("VmHWM");
    println!("{count} objects: {empty} KiB with none, {steady} KiB steady, {peak} KiB at the peak of two lists");
    assert!(peak - empty <= (steady - empty) * 3 / 2);
}

#[tokio::test]
async fn a_new_object_overtakes_the_backlog_of_a_restart() {
    let (own, Some(shared)) = (own_server_if_full().await, Server::shared().await) else { return };
    let scene = Scene::on(own.as_ref().unwrap_or(shared)).await;
    let count = share(1_000, 50_000);
    scene.fill::<ConfigMap>(count, |_| json!({})).await;
    let (gate, seen) = (Arc::new(tokio::sync::Semaphore::new(0)), Seen::new());
    let first = scene.start(app(observer(&Seen::new()))).await;
    first.shutdown().await;

    let gated = with(&(gate.clone(), seen.clone()), |map: Arc<ConfigMap>, _, (gate, seen)| async move {
        seen.push(map.name_any());
        gate.acquire().await.map(|_| Action::done()).map_err(Into::into)
    });
    let engine = scene.start(app(Controller::new("observer").reconcile(gated))).await;
    seen.at_least(16).await;
    scene.put("zzz-new", "").await;
    until("it is in line", || engine.status().controllers[0].waiting == count - 16 + 1).await;
    gate.add_permits(16);
    let order = seen.at_least(count + 1).await;
    assert_eq!(order.iter().position(|name| name == "zzz-new"), Some(16));
    engine.shutdown().await;
}
