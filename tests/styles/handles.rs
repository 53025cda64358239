//! Typed handles, and controllers that come and go.

use std::time::Duration;

use anyhow::ensure;
use decklog::{App, Controller, Listed, Watch};
use decklog_tests::eventually;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap};
use kube::{ResourceExt, api::Patch};
use serde_json::json;

use crate::{
    reconcile::{app_of, noting},
    stage::{Seen, Stage, idle, on_both, value},
    triggers::keep_lease,
};

on_both!(the_host_reads_writes_and_enqueues, controllers_come_and_go_and_share_watches);

fn names(listed: decklog::Result<Listed<ConfigMap>>) -> Vec<String> {
    listed.unwrap().iter().map(|map| map.name_any()).collect()
}

async fn the_host_reads_writes_and_enqueues(stage: Stage) {
    let seen = Seen::default();
    let app = |seen: &Seen| {
        let indexed = Watch::<ConfigMap>::new().index("value", |map| [value(map).to_owned()]);
        app_of(Controller::on("maps", indexed).reconcile(noting(seen, "ran")))
    };
    let engine = stage.start(app(&seen)).await;
    let maps = engine.handle::<ConfigMap>().namespace(&stage.namespace);
    for (name, tier) in [("b", "web"), ("a", "db")] {
        let map = json!({"metadata": {"name": name, "labels": {"tier": tier}}, "data": {"v": "x"}});
        maps.create(&serde_json::from_value(map).unwrap()).await.unwrap();
    }
    assert_eq!(names(maps.list()), ["a", "b"]);
    assert_eq!(names(maps.select("tier=web")), ["b"]);
    seen.wait_for("ran a=x").await;
    idle(&engine).await;
    let ran = seen.count("ran a=x");
    maps.enqueue("maps", "a").unwrap();
    seen.wait_for_times("ran a=x", ran + 1).await;
    maps.enqueue_after("maps", "a", Duration::from_millis(30)).unwrap();
    seen.wait_for_times("ran a=x", ran + 2).await;

    let patched = maps.patch("a", Patch::Merge(json!({"data": {"v": "y"}}))).await.unwrap();
    assert_eq!(names(maps.index("value", "y")), ["a"]);
    assert!(names(maps.namespace("elsewhere").index("value", "y")).is_empty());
    assert_eq!(maps.fetch("a").await.unwrap().as_ref().map(value), Some("y"));
    maps.delete(&patched).await.unwrap();
    assert_eq!((maps.get("a").unwrap(), maps.fetch_all("").await.unwrap().len()), (None, 1));

    for (error, cause) in [
        (maps.index("colour", "red").unwrap_err(), "no index named \"colour\""),
        (maps.enqueue("nobody", "b").unwrap_err(), "no controller has that name"),
        (engine.handle::<Lease>().list().unwrap_err(), "add `.reads::<Lease>()`"),
    ] {
        assert!(error.to_string().contains(cause), "{error}");
    }
    idle(&engine).await;
    engine.shutdown().await;
    stage.assert_converged(app(&seen)).await;
    stage.assert_replays(|| app(&Seen::default()));
}

fn tenant(name: &str) -> Controller<ConfigMap> {
    Controller::new(name).labels(format!("tenant={name}")).owns::<Lease>().reconcile(keep_lease)
}

async fn controllers_come_and_go_and_share_watches(stage: Stage) {
    let app = || App::new("styles", &()).added_controllers(|name, _| Some(tenant(name)));
    let engine = stage.start(app()).await;
    let has_caches = async |count: usize| {
        eventually("the caches are those that are needed", async || {
            let caches = engine.status().caches;
            ensure!(caches.len() == count && caches.iter().all(|cache| cache.synced), "{caches:?}");
            Ok(())
        })
        .await
    };
    let put = async |name: &str, tenant: &str| {
        stage.put(name, json!({"metadata": {"labels": {"tenant": tenant}}, "data": {"v": tenant}})).await
    };
    let has_lease =
        async |name: &str| eventually("the Lease exists", async || Ok(stage.api::<Lease>().get(name).await?)).await;
    put("a", "red").await;
    put("b", "blue").await;
    engine.add(tenant("red")).await.unwrap();
    engine.add(tenant("blue")).await.unwrap();
    assert!(engine.add(tenant("red")).await.unwrap_err().to_string().contains("two controllers are named \"red\""));
    has_lease("a").await;
    has_lease("b").await;
    has_caches(3).await;

    engine.remove("red").await.unwrap();
    has_caches(2).await;
    put("c", "red").await;
    put("d", "blue").await;
    has_lease("d").await;
    assert_eq!(stage.api::<Lease>().get_opt("c").await.unwrap(), None);
    assert_eq!(names(engine.handle().list()), ["b", "d"]);

    engine.add(tenant("red")).await.unwrap();
    has_lease("c").await;
    idle(&engine).await;
    engine.shutdown().await;
    stage.assert_replays(app);
}
