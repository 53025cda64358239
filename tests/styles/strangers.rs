//! Child sets among objects that are not theirs.

use decklog::{Controller, Options};
use decklog_tests::{Fault, Match, Proxy, Server, eventually};
use k8s_openapi::api::{core::v1::ConfigMap, events::v1::Event};
use serde_json::{Value, json};

use crate::{
    generating::{RECORD, app, app_with, map, spec},
    site::{Objects, assert_says},
    stage::{Stage, idle, on_both},
};

on_both!(
    a_stranger_is_adopted_only_when_asked,
    a_copy_of_a_child_is_no_child,
    an_owner_of_the_same_name_starts_afresh,
    a_forged_record_deletes_nothing,
);

async fn adoptions(stage: &Stage) -> usize {
    let events = stage.api::<Event>().list(&Default::default()).await.unwrap();
    events.iter().filter(|event| event.reason.as_deref() == Some("Adopted")).count()
}

async fn a_stranger_is_adopted_only_when_asked(stage: Stage) {
    let (sites, maps, engine) = (stage.sites().await, stage.objects::<ConfigMap>(), stage.start(app()).await);
    let stranger = maps.put("x", json!({"data": {"a": "theirs"}})).await;
    let children = [map("x", json!({"a": "1"})), map("y", json!({}))];
    assert_says(
        &sites.outcome("a", spec("", &children)).await,
        "False",
        "Error",
        "x, which already exists: it is not ours",
    );
    assert_eq!(maps.get("x").await, stranger);
    assert_ne!(maps.get("y").await, Value::Null, "one failure stopped another child");

    sites.produce("adopt", &children).await;
    assert_eq!((&maps.get("x").await["data"]["a"], adoptions(&stage).await), (&json!("1"), 1));
    assert_says(
        &sites.outcome("b", spec("adopt", &children[..1])).await,
        "False",
        "Error",
        "the set that sites keeps for",
    );

    let boss = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "x", "uid": stranger["metadata"]["uid"], "controller": true});
    let controlled = maps.put("z", json!({"metadata": {"ownerReferences": [boss]}})).await;
    assert_says(
        &sites.outcome("b", spec("adopt", &[map("z", json!({}))])).await,
        "False",
        "Error",
        "controlled by ConfigMap x",
    );
    assert_eq!(maps.get("z").await, controlled);

    let mut lent = map("lent", json!({}));
    lent["metadata"]["ownerReferences"] = json!([boss]);
    for value in ["1", "2"] {
        lent["data"]["a"] = value.into();
        assert_says(&sites.outcome("b", spec("loose", &[lent.clone()])).await, "True", "Reconciled", "");
    }
    engine.shutdown().await;
    stage.assert_replays(app);
}

async fn a_copy_of_a_child_is_no_child(stage: Stage) {
    let (sites, maps, engine) = (stage.sites().await, stage.objects::<ConfigMap>(), stage.start(app()).await);
    sites.produce("", &[map("x", json!({}))]).await;
    let original = &maps.get("x").await["metadata"];
    let copy = json!({"metadata": {"labels": original["labels"], "annotations": original["annotations"]}});
    let copy = maps.put("copy", copy).await;
    sites.produce("", &[]).await;
    assert_eq!((maps.get("x").await, maps.get("copy").await), (Value::Null, copy));
    engine.shutdown().await;
}

async fn an_owner_of_the_same_name_starts_afresh(stage: Stage) {
    let (sites, maps, engine) = (stage.sites().await, stage.objects::<ConfigMap>(), stage.start(app()).await);
    let children = [map("doomed", json!({})), map("orphan", json!({}))];
    sites.produce("", &children).await;
    engine.shutdown().await;
    let doomed = maps.put("doomed", json!({"data": {"old": "1"}})).await;
    let orphan = maps.put("orphan", json!({"metadata": {"ownerReferences": null}})).await;
    sites.delete("a").await;
    let owner = sites.put("a", json!({"spec": spec("", &children)})).await;

    let engine = stage.start(app()).await;
    let uid = || owner["metadata"]["uid"].clone();
    let remade = maps.shows("doomed", "/metadata/ownerReferences/0/uid", uid()).await;
    assert!(remade["data"].is_null() && remade["metadata"]["uid"] != doomed["metadata"]["uid"], "{remade}");
    let adopted = maps.shows("orphan", "/metadata/ownerReferences/0/uid", uid()).await;
    idle(&engine).await;
    assert_eq!((&adopted["metadata"]["uid"], adoptions(&stage).await), (&orphan["metadata"]["uid"], 1));
    engine.shutdown().await;
    stage.assert_converged(app()).await;
    stage.assert_replays(app);
}

async fn a_forged_record_deletes_nothing(stage: Stage) {
    let (sites, maps) = (stage.sites().await, stage.objects::<ConfigMap>());
    let entry = |api_version, plural| json!({"apiVersion": api_version, "kind": "X", "plural": plural, "namespaces": [stage.namespace]});
    let record = json!({"": [entry("v1", "configmaps"), entry("gone.example.com/v1", "xs"), entry("v1", "../../x?y")]});
    let annotated = |text: String| json!({"metadata": {"annotations": {"children.decklog.dev/sites": text}}, "spec": spec("", &[])});
    let owner = sites.put("a", annotated(record.to_string())).await;
    let labelled =
        maps.put("x", json!({"metadata": {"labels": {"decklog.dev/owner-uid": owner["metadata"]["uid"]}}})).await;
    let engine = stage.start(app()).await;
    sites.shows("a", RECORD, Value::Null).await;
    assert_eq!(maps.get("x").await, labelled);
    sites.put("a", annotated("{not json".into())).await;
    sites.produce("", &[map("y", json!({}))]).await;
    engine.shutdown().await;
}

#[tokio::test]
async fn a_lagging_cache_neither_adopts_nor_deletes_a_stranger() {
    let (Some(server), Some(stage)) = (Server::shared().await, Stage::real().await) else { return };
    let (sites, maps, proxy) = (stage.sites().await, stage.objects::<ConfigMap>(), Proxy::start(server));
    let app = app_with(Controller::new("sites").owns::<ConfigMap>());
    let engine = app.start(proxy.config(), Options::new().namespace(&stage.namespace)).await.unwrap();
    sites.produce("", &[map("old", json!({}))]).await;
    let watches = || Match::watches().resource("configmaps");
    eventually("the watch is open", async || {
        anyhow::ensure!(proxy.open_watches(watches()) == 1);
        Ok(())
    })
    .await;
    let _silence = proxy.on_open_watches(watches(), Fault::Silence).await;

    maps.delete("old").await;
    let put = async |maps: &Objects, name| maps.put(name, json!({"data": {"a": "theirs"}})).await;
    let strangers = [put(&maps, "old").await, put(&maps, "new").await];
    assert_says(
        &sites.outcome("a", spec("", &[map("new", json!({"a": "1"}))])).await,
        "False",
        "Error",
        "it is not ours",
    );
    assert_eq!([maps.get("old").await, maps.get("new").await], strangers);
    assert_eq!(proxy.requests(Match::any().method(http::Method::DELETE).name("old"))[0].status, Some(409));
    engine.shutdown().await;
}
