//! Another controller that keeps reverting what a style writes.

use std::{io, sync::LazyLock, time::Duration};

use anyhow::ensure;
use decklog::{
    App,
    sim::{Scenario, Sim},
};
use decklog_tests::eventually;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::WatchEvent;
use serde_json::json;

use crate::{
    generating::{self, map, spec},
    set_chaos::put_site,
    site::Site,
    stage::{Seen, Stage, on_both, value},
};

on_both!(a_fight_over_a_child_is_slowed_and_reported_once);

/// The warnings of every engine in this process.
static WARNINGS: LazyLock<Seen> = LazyLock::new(|| {
    let warnings = Seen::default();
    let writer = warnings.clone();
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::WARN)
        .with_ansi(false)
        .with_writer(move || writer.clone())
        .init();
    warnings
});

impl io::Write for Seen {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.note(String::from_utf8_lossy(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

async fn a_fight_over_a_child_is_slowed_and_reported_once(stage: Stage) {
    let expected = format!("another writer keeps reverting data.v of {}/contested; slowing down", stage.namespace);
    let warnings = || WARNINGS.all().iter().filter(|line| line.contains(&expected)).count();
    assert_eq!(warnings(), 0);
    let (sites, engine) = (stage.sites().await, stage.start(generating::app()).await);
    sites.produce("", &[map("contested", json!({"v": "ours"}))]).await;

    let began = stage.put("contested", json!({"data": {"v": "theirs"}})).await.metadata.resource_version.unwrap();
    let mut events = stage.api::<ConfigMap>().watch(&Default::default(), &began).await.unwrap().boxed();
    let rival = async {
        while let Some(event) = events.try_next().await.unwrap() {
            assert!(!matches!(event, WatchEvent::Error(_)), "{event:?}");
            if matches!(event, WatchEvent::Modified(map) if value(&map) == "ours") {
                stage.put("contested", json!({"data": {"v": "theirs"}})).await;
            }
        }
    };
    let slowed = eventually("the fight is reported and slowed", async || {
        ensure!(warnings() > 0 && engine.status().controllers[0].delayed == 1, "{:?}", WARNINGS.all());
        Ok(())
    });
    tokio::select! {
        () = rival => panic!("the rival's watch ended"),
        () = slowed => {}
    }
    stage.put("contested", json!({"data": {"v": "its last word"}})).await;
    stage.objects::<ConfigMap>().shows("contested", "/data/v", "ours").await;
    engine.shutdown().await;
    assert_eq!(warnings(), 1);
}

/// Counts the engine's writes in a fight of ten virtual minutes.
fn assert_slowed(
    app: fn() -> App,
    written: &'static str,
    revert: impl AsyncFn(&Sim) -> decklog::Result<()> + Send + Sync + 'static,
) {
    let script = async move |sim: &Sim| {
        put_site(sim, "a", spec("keep", &[map("x", json!({"v": "keep"}))])).await?;
        sim.settle().await;
        for _ in 0..6000 {
            revert(sim).await?;
            sim.advance(Duration::from_millis(100)).await;
        }
        let writes = sim.count(written);
        assert!((50..100).contains(&writes), "{writes} writes to {written}");
        Ok(())
    };
    Scenario::new("fight", app, script).test();
}

#[test]
fn every_style_slows_to_a_write_in_ten_seconds() {
    let edit = async |sim: &Sim| match sim.get::<ConfigMap>("x").is_some_and(|map| value(&map) == "keep") {
        true => sim.patch::<ConfigMap>("x", json!({"data": {"v": "theirs"}})).await,
        false => Ok(()),
    };
    assert_slowed(generating::app, "configmaps", edit);
    assert_slowed(crate::ensure::app, "configmaps", edit);
    assert_slowed(generating::app, "configmaps", async |sim| match sim.get::<ConfigMap>("x") {
        Some(_) => sim.delete::<ConfigMap>("x").await,
        None => Ok(()),
    });
    assert_slowed(crate::status::app, "sites", async |sim| {
        match sim.get::<Site>("a").and_then(|site| site.status?.progress) {
            Some(_) => sim.patch_status::<Site>("a", json!({"progress": null})).await,
            None => Ok(()),
        }
    });
}
