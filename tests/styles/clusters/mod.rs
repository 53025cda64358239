//! Many clusters. The real tests run on two servers.

mod far;
mod leaks;
mod mirror;

use std::future::ready;

use anyhow::ensure;
use decklog::{Action, App, Availability, ClusterSecrets, Clusters, Controller, Engine, Key, Kind, LOCAL, Watch};
use decklog_tests::eventually;
use far::Far;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, CustomResourceExt, ResourceExt, core::DynamicObject};
pub(crate) use mirror::mirror;
use serde_json::{Value, json};

use crate::{
    reconcile::app_of,
    stage::{Seen, Stage, idle, put, value},
};

macro_rules! on_both_pairs {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use super::{Far, Stage};

            #[tokio::test]
            async fn embedded() {
                super::$name(Stage::embedded(), Far::embedded().await).await;
            }

            #[tokio::test]
            async fn real() {
                let (Some(stage), Some(far)) = (Stage::real().await, Far::real().await) else { return };
                super::$name(stage, far).await;
            }
        }
    )*};
}

on_both_pairs!(
    a_cluster_follows_its_secret,
    a_finalizer_waits_for_every_registered_cluster_after_a_restart,
    every_style_runs_in_each_cluster_and_none_holds_up_another,
    a_cluster_that_lacks_the_kind_is_skipped_until_it_appears,
    a_change_triggers_keys_in_its_own_cluster_or_another,
);

async fn put_secret(stage: &Stage, name: &str, secret: Value) {
    crate::triggers::apply::<Secret>(stage, name, secret).await;
}

pub(crate) fn secret_of(kubeconfig: &str) -> Value {
    json!({"type": "solo.io/kubeconfig", "data": {"kubeconfig": k8s_openapi::ByteString(kubeconfig.into())}})
}

async fn until_value(maps: &Api<ConfigMap>, name: &str, wanted: Option<&str>) {
    eventually(&format!("{name} has the value {wanted:?}"), async || {
        let found = maps.get_opt(name).await?;
        ensure!(found.as_ref().map(value) == wanted, "{found:?}");
        Ok(())
    })
    .await;
}

async fn problem_of(engine: &Engine, cluster: &str) -> String {
    eventually(&format!("{cluster} has a problem"), async || {
        let status = engine.status().clusters.into_iter().find(|status| &*status.name == cluster);
        status.and_then(|status| status.problem).ok_or(anyhow::anyhow!("it has none"))
    })
    .await
}

async fn a_cluster_follows_its_secret(stage: Stage, far: Far) {
    let app = || mirror(&far.namespace);
    put_secret(&stage, "opaque", json!({"stringData": {"kubeconfig": far.kubeconfig}})).await;
    stage.put("a", json!({"data": {"v": "1"}})).await;
    let engine = stage.start(app()).await;
    put_secret(&stage, "east", secret_of(&far.kubeconfig)).await;
    until_value(&far.maps(), "a", Some("1")).await;
    assert_eq!(engine.context().clusters(), ["east"]);
    assert!(engine.leave("east").await.unwrap_err().to_string().contains("follows the Secret"));
    assert!(engine.handle::<Secret>().list().is_err(), "kubeconfigs are not for handlers to read");

    put(&far.maps(), "a", json!({"data": {"v": "drift"}})).await;
    until_value(&far.maps(), "a", Some("1")).await;
    idle(&engine).await;

    // Had either of these changes made a new connection, the engine would have listed again.
    let syncs = || stage.journal().matches("Synced").count();
    let before = syncs();
    let mut labelled = secret_of(&far.kubeconfig);
    labelled["metadata"] = json!({"labels": {"region": "east"}});
    put_secret(&stage, "east", labelled).await;
    put_secret(&stage, "east", secret_of("users: hush")).await;
    let problem = problem_of(&engine, "east").await;
    assert!(problem.contains(&format!("Secret {}/east", stage.namespace)) && !problem.contains("hush"), "{problem}");
    stage.put("a", json!({"data": {"v": "2"}})).await;
    until_value(&far.maps(), "a", Some("2")).await;
    assert_eq!(syncs(), before);

    let connections = far.connections_so_far();
    put_secret(&stage, "east", secret_of(&far.kubeconfig)).await;
    eventually("it has reconnected", async || {
        ensure!(far.connections_so_far() > connections && engine.status().clusters[0].problem.is_none());
        Ok(())
    })
    .await;
    stage.put("a", json!({"data": {"v": "3"}})).await;
    until_value(&far.maps(), "a", Some("3")).await;
    idle(&engine).await;
    engine.shutdown().await;

    let version = far.maps().get("a").await.unwrap().resource_version();
    let (writes, engine) = (stage.writes(), stage.start(app()).await);
    let copies = engine.handle::<ConfigMap>().cluster("east");
    eventually("east is synced", async || {
        ensure!(copies.list().is_ok());
        Ok(())
    })
    .await;
    idle(&engine).await;
    assert_eq!((stage.writes(), far.maps().get("a").await.unwrap().resource_version()), (writes, version));

    stage.api::<Secret>().delete("east", &Default::default()).await.unwrap();
    eventually("it has left", async || {
        ensure!(engine.status().clusters.is_empty() && far.open_connections() == 0);
        Ok(())
    })
    .await;
    assert!(copies.list().unwrap_err().to_string().contains("no cluster of that name"));
    idle(&engine).await;
    engine.shutdown().await;
    stage.assert_replays(app);
}

async fn a_finalizer_waits_for_every_registered_cluster_after_a_restart(stage: Stage, far: Far) {
    put_secret(&stage, "east", secret_of(&far.kubeconfig)).await;
    stage.put("a", json!({"data": {"v": "1"}})).await;
    let engine = stage.start(mirror(&far.namespace)).await;
    until_value(&far.maps(), "a", Some("1")).await;
    engine.shutdown().await;
    stage.delete("a").await;

    // With no state directory and no kubeconfig that works, only the Secret's name tells of the cluster.
    let with_command = "users: [{name: u, user: {exec: {command: hush}}}]";
    put_secret(&stage, "east", secret_of(with_command)).await;
    let engine = stage.start_with(mirror(&far.namespace), decklog::Options::new().namespace(&stage.namespace)).await;
    assert!(problem_of(&engine, "east").await.contains("sets `exec`"));
    eventually("the cleanup has failed", async || {
        ensure!(engine.status().controllers[0].delayed == 1);
        Ok(())
    })
    .await;
    assert!(stage.get("a").await.is_some());

    put_secret(&stage, "east", secret_of(&far.kubeconfig)).await;
    until_value(&stage.api(), "a", None).await;
    assert_eq!(far.maps().get_opt("a").await.unwrap(), None);
    engine.shutdown().await;
}

async fn every_style_runs_in_each_cluster_and_none_holds_up_another(stage: Stage, far: Far) {
    let app = |seen: &Seen| {
        let noting = |what: &'static str| {
            let seen = seen.clone();
            move |map: std::sync::Arc<ConfigMap>, cx: decklog::Context| {
                seen.note(format!("{what} {}@{}", map.name_any(), cx.key().cluster()));
                ready(Ok(Action::done()))
            }
        };
        let controller =
            Controller::new("maps").clusters(Clusters::All).namespace(&stage.namespace).namespace(&far.namespace);
        let controller = controller.on_created(noting("created")).on_deleted(noting("deleted"));
        app_of(controller.reconcile(noting("ran")).finalizer("example.com/a", noting("cleanup")))
            .cluster_secrets(ClusterSecrets::new().secret_type("example.com/cluster").key("config"))
    };
    let seen = Seen::default();
    put_secret(&stage, "east", json!({"type": "example.com/cluster", "stringData": {"config": far.kubeconfig}})).await;
    put_secret(&stage, "keyless", json!({"type": "example.com/cluster"})).await;
    put(&far.maps(), "a", json!({})).await;
    put(&far.maps(), "stays", json!({})).await;
    let engine = stage.start(app(&seen)).await;
    seen.wait_for("ran a@east").await;
    seen.wait_for("ran stays@east").await;
    assert!(problem_of(&engine, "keyless").await.contains("nothing under the key \"config\""));
    idle(&engine).await;

    far.cut(true);
    let east = engine.context().cluster("east");
    let is_unreachable = || matches!(east.availability::<ConfigMap>(), Ok(Availability::Unreachable(_)));
    eventually("east is unreachable", async || {
        ensure!(is_unreachable() && east.list::<ConfigMap>().is_err());
        Ok(())
    })
    .await;
    assert!(engine.status().caches.iter().any(|cache| &*cache.cluster == "east" && cache.problem.is_some()));
    far.maps().delete("a", &Default::default()).await.unwrap();
    stage.put("a", json!({})).await;
    seen.wait_for(&format!("ran a@{LOCAL}")).await;

    far.cut(false);
    seen.wait_for("deleted a@east").await;
    idle(&engine).await;
    stage.api::<Secret>().delete("east", &Default::default()).await.unwrap();
    eventually("east has left", async || {
        ensure!(engine.context().clusters() == ["keyless"]);
        Ok(())
    })
    .await;
    idle(&engine).await;
    engine.shutdown().await;
    let counts = ["created a@east", "cleanup a@east", "deleted stays@east", "deleted a@"].map(|line| seen.count(line));
    assert_eq!(counts, [1, 1, 0, 0]);
    stage.assert_replays(|| app(&Seen::default()));
}

async fn a_change_triggers_keys_in_its_own_cluster_or_another(stage: Stage, far: Far) {
    let seen = Seen::default();
    let (noted, near, home) = (seen.clone(), Key::new(&far.namespace, "a"), Key::new(&stage.namespace, "a"));
    let signals = Watch::<ConfigMap>::new().clusters(Clusters::Joined).namespace(&far.namespace).labels("signal");
    let signals = signals.triggers(move |_, _| Ok([near.clone()])).triggers_local(move |_, _| Ok([home.clone()]));
    let controller = Controller::<ConfigMap>::new("maps").clusters(Clusters::All).labels("!signal").watch(signals);
    let controller = controller.namespace(&stage.namespace).namespace(&far.namespace).reconcile(move |_, cx| {
        let is_owned = cx.cluster("east").child("b").owner_references.is_some();
        noted.note(format!("{:?} owns in east: {is_owned}", cx.key().cluster()));
        ready(Ok(Action::done()))
    });
    let lines = ["\"\" owns in east: false", "\"east\" owns in east: true"];
    stage.put("a", json!({})).await;
    put(&far.maps(), "a", json!({})).await;
    let engine = stage.start_with(app_of(controller), stage.options().cluster("east", far.client.clone())).await;
    seen.wait_for(lines[1]).await;
    idle(&engine).await;
    put(&far.maps(), "signal", json!({"metadata": {"labels": {"signal": "yes"}}})).await;
    for line in lines {
        seen.wait_for_times(line, 2).await;
    }
    engine.shutdown().await;
}

#[derive(kube::CustomResource, Clone, Debug, serde::Serialize, serde::Deserialize, decklog::schemars::JsonSchema)]
#[kube(group = "styles.example.com", version = "v1", kind = "Latecomer", crates(schemars = "decklog::schemars"))]
#[schemars(crate = "decklog::schemars")]
struct LatecomerSpec {}

async fn a_cluster_that_lacks_the_kind_is_skipped_until_it_appears(stage: Stage, far: Far) {
    let kind: Kind = decklog::kind_of::<Latecomer>();
    let app = |seen: &Seen| -> App {
        let (seen, kind) = (seen.clone(), kind.clone());
        let controller = Controller::new("maps").watch(Watch::dynamic(kind.clone()).clusters(Clusters::Joined));
        app_of(controller.reconcile(move |_, cx| {
            let east = cx.cluster("east").dynamic(&kind);
            let found = east.availability::<DynamicObject>();
            seen.note(format!("{found:?} {}", east.list::<DynamicObject>().is_ok()));
            ready(Ok(Action::done()))
        }))
        .cluster_secrets(ClusterSecrets::new())
    };
    let seen = Seen::default();
    put_secret(&stage, "east", secret_of(&far.kubeconfig)).await;
    stage.put("a", json!({})).await;
    let engine = stage.start(app(&seen)).await;
    seen.wait_for("Ok(LacksKind) false").await;
    let problems: Vec<_> = engine.status().caches.into_iter().flat_map(|cache| cache.problem).collect();
    assert!(problems.concat().contains("does not serve latecomers"), "{problems:?}");

    Api::all(far.client.clone()).create(&Default::default(), &Latecomer::crd()).await.unwrap();
    seen.wait_for("Ok(Ready) true").await;
    idle(&engine).await;
    engine.shutdown().await;
    stage.assert_replays(|| app(&Seen::default()));
}

#[tokio::test]
async fn a_secret_cannot_replace_a_cluster_from_code_and_is_read_from_one_namespace() {
    let (stage, far) = (Stage::embedded(), Far::embedded().await);
    let elsewhere = Api::<Secret>::namespaced(stage.client.clone(), "kube-public");
    for (api, name) in [(&elsewhere, "east"), (&stage.api(), "west")] {
        let mut secret: Secret = serde_json::from_value(secret_of(&far.kubeconfig)).unwrap();
        secret.metadata.name = Some(name.into());
        api.create(&Default::default(), &secret).await.unwrap();
    }
    let options = stage.options().cluster_namespace("kube-public").cluster("east", far.client.clone());
    let engine = stage.start_with(mirror("default"), options).await;
    assert!(problem_of(&engine, "east").await.contains("has joined from code"));
    assert_eq!((engine.context().clusters(), far.connections_so_far()), (vec!["east".into()], 0));
    engine.shutdown().await;

    let unused =
        App::new("plain", &()).start(stage.client.clone(), decklog::Options::new().cluster_namespace("a")).await;
    assert!(unused.err().unwrap().to_string().contains("takes no clusters from Secrets"));
}
