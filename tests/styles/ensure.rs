//! Ensure.

use std::sync::Arc;

use decklog::{Action, App, Context, Controller, Ensured, Factory, Result, kind_of};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Secret},
};
use kube::api::DynamicObject;
use serde::{Deserialize, Serialize};
use serde_json::{Value, from_value, json};

use crate::{
    generating::deployment,
    site::Site,
    stage::{Seen, Stage, idle, on_both},
};

on_both!(
    an_object_is_created_updated_paused_and_otherwise_left_alone,
    fields_that_the_type_lacks_survive,
    defaults_are_no_difference_and_recreation_is_checked_first,
    an_object_of_another_owner_is_refused,
    an_absent_object_can_stay_absent,
);

const PAUSE: &str = "example.com/paused";

/// An app that ensures whatever `factory` makes of a Site's mode, and notes `MODE: WHAT HAPPENED`.
fn app_of<K: decklog::Object>(seen: &Seen, factory: fn(String) -> Factory<'static, K>) -> App {
    let seen = seen.clone();
    let controller = Controller::<Site>::new("sites").owns::<ConfigMap>().owns::<Secret>().writes::<Deployment>();
    App::new("styles", &()).controller(controller.reconcile(move |site, cx| {
        let (seen, mode) = (seen.clone(), site.spec.mode.clone());
        async move {
            let happened = match cx.dynamic(&kind_of::<ConfigMap>()).ensure(factory(mode.clone())).await {
                Ok(Ensured::Created(_)) => "created".into(),
                Ok(Ensured::Updated(_)) => "updated".into(),
                Ok(Ensured::Recreated(_)) => "recreated".into(),
                Ok(Ensured::Unchanged(_)) => "unchanged".into(),
                Ok(Ensured::Paused(_)) => "paused".into(),
                Ok(Ensured::Absent) => "absent".into(),
                Err(error) => error.status().map_or(error.to_string(), |status| status.code.to_string()),
            };
            seen.note(format!("{mode}: {}", happened.replace(&format!("{}/", cx.key().namespace()), "")));
            Ok(Action::done())
        }
    }))
}

impl Stage {
    async fn expect(&self, seen: &Seen, mode: &str, happened: &str) {
        self.objects::<Site>().put("a", json!({"spec": {"mode": mode}})).await;
        seen.wait_for(&format!("{mode}: {happened}")).await;
    }
}

fn settings(mode: String) -> Factory<'static, ConfigMap> {
    let edit = move |map: &mut ConfigMap| {
        map.metadata.name = Some("not this".into());
        map.data.get_or_insert_default().insert("v".into(), mode.clone());
        Ok(())
    };
    let last_word = |map: &mut ConfigMap| {
        map.metadata.labels.get_or_insert_default().insert("tier".into(), "last".into());
        Ok(())
    };
    Factory::new("x", edit).owned().labels([("app", "shop"), ("tier", "first")]).modify(last_word).paused_by(PAUSE)
}

/// It is made from nothing each time, so it lacks the type that the server gives it.
fn password(mode: String) -> Factory<'static, Secret> {
    Factory::from_existing("s", move |_| Ok(from_value(json!({"stringData": {"v": mode}}))?)).owned()
}

/// Its selector is its mode. It too is made from nothing.
fn workload(mode: String) -> Factory<'static, Deployment> {
    Factory::from_existing("d", move |_| Ok(from_value(deployment("d", &mode))?))
        .image_pull_secrets(["pull", "pull"])
        .recreate()
}

/// All three at once.
pub(crate) fn app() -> App {
    async fn reconcile(site: Arc<Site>, cx: Context) -> Result<Action> {
        if site.metadata.deletion_timestamp.is_none() {
            cx.ensure_all(vec![settings(site.spec.mode.clone())]).await?;
            cx.ensure(password(site.spec.mode.clone())).await?;
            cx.ensure(workload(site.spec.mode.clone()).owned()).await?;
        }
        Ok(Action::done())
    }
    let controller = Controller::new("sites").owns::<ConfigMap>().owns::<Secret>().owns::<Deployment>();
    App::new("styles", &()).crd::<Site>().controller(controller.reconcile(reconcile))
}

async fn an_object_is_created_updated_paused_and_otherwise_left_alone(stage: Stage) {
    let (sites, maps, seen) = (stage.sites().await, stage.objects::<ConfigMap>(), Seen::default());
    let engine = stage.start(app_of(&seen, settings)).await;
    stage.expect(&seen, "1", "created").await;
    let made = &maps.get("x").await["metadata"];
    assert_eq!(made["labels"], json!({"app": "shop", "tier": "last"}));
    assert_eq!(made["ownerReferences"][0]["uid"], sites.get("a").await["metadata"]["uid"]);

    maps.put("x", json!({"data": {"v": "drift", "theirs": "1"}})).await;
    seen.wait_for("1: updated").await;
    maps.put("x", json!({"metadata": {"annotations": {PAUSE: "true"}}})).await;
    stage.expect(&seen, "2", "paused").await;
    assert_eq!(maps.get("x").await["data"], json!({"v": "1", "theirs": "1"}));
    maps.put("x", json!({"metadata": {"annotations": {PAUSE: "false"}}})).await;
    maps.shows("x", "/data", json!({"v": "2", "theirs": "1"})).await;
    engine.shutdown().await;
    stage.assert_converged(app_of(&seen, settings)).await;
    stage.assert_replays(|| app_of(&Seen::default(), settings));
}

/// A Deployment, of which it models little but its containers' names and images.
#[derive(Clone, Debug, Serialize, Deserialize, kube::Resource)]
#[resource(inherit = Deployment)]
struct Slim {
    metadata: kube::api::ObjectMeta,
    spec: SlimSpec,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct SlimSpec {
    template: SlimTemplate,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct SlimTemplate {
    spec: SlimPod,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct SlimPod {
    containers: Vec<SlimContainer>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct SlimContainer {
    name: String,
    image: String,
}

async fn fields_that_the_type_lacks_survive(stage: Stage) {
    let factory = |image: String| {
        Factory::update_only("d", move |slim: &mut Slim| {
            let containers = &mut slim.spec.template.spec.containers;
            containers.retain(|container| container.name == "web");
            containers[0].image.clone_from(&image);
            containers.insert(0, SlimContainer { name: "side".into(), image: "side:1".into() });
            Ok(())
        })
    };
    let (_, deployments, seen) = (stage.sites().await, stage.objects::<Deployment>(), Seen::default());
    let mut expected = deployments.put("d", deployment("d", "web")).await["spec"].take();
    let engine = stage.start(app_of(&seen, factory)).await;
    stage.expect(&seen, "web:2", "updated").await;
    let mut spec = deployments.get("d").await["spec"].take();
    let side = spec["template"]["spec"]["containers"].as_array_mut().unwrap().remove(0);
    expected["template"]["spec"]["containers"][0]["image"] = "web:2".into();
    assert_eq!((spec, &side["name"], &side["ports"]), (expected, &json!("side"), &Value::Null));
    engine.shutdown().await;
    stage.assert_converged(app_of(&seen, factory)).await;
    stage.assert_replays(|| app_of(&Seen::default(), factory));
}

async fn defaults_are_no_difference_and_recreation_is_checked_first(stage: Stage) {
    let (sites, deployments, seen) = (stage.sites().await, stage.objects::<Deployment>(), Seen::default());
    let engine = stage.start(app_of(&seen, workload)).await;
    stage.expect(&seen, "one", "created").await;
    let first = deployments.get("d").await;
    assert_eq!(first["spec"]["template"]["spec"]["imagePullSecrets"], json!([{"name": "pull"}]));
    sites.put("a", json!({"spec": {"children": "again"}})).await;
    seen.wait_for("one: unchanged").await;
    stage.expect(&seen, "not valid", "422").await;
    assert_eq!(deployments.get("d").await, first);
    stage.expect(&seen, "two", "recreated").await;
    assert_ne!(deployments.get("d").await["metadata"]["uid"], first["metadata"]["uid"]);
    engine.shutdown().await;
    stage.assert_replays(|| app_of(&Seen::default(), workload));
}

async fn an_object_of_another_owner_is_refused(stage: Stage) {
    let (sites, secrets, seen) = (stage.sites().await, stage.objects::<Secret>(), Seen::default());
    let engine = stage.start(app_of(&seen, password)).await;
    stage.expect(&seen, "1", "created").await;
    seen.wait_for("1: unchanged").await;
    stage.expect(&seen, "2", "updated").await;
    let (secret, uid) = (secrets.get("s").await, sites.get("a").await["metadata"]["uid"].take());
    sites.put("b", json!({"spec": {"mode": "3"}})).await;
    seen.wait_for(&format!("3: Secret s is controlled by Site a ({})", uid.as_str().unwrap())).await;
    assert_eq!(secrets.get("s").await, secret);
    engine.shutdown().await;
    stage.assert_replays(|| app_of(&Seen::default(), password));
}

async fn an_absent_object_can_stay_absent(stage: Stage) {
    let factory = |mode: String| {
        let factory = Factory::update_only("x", |map: &mut DynamicObject| {
            map.data["data"]["v"] = "ours".into();
            Ok(())
        });
        if mode == "pull" { factory.image_pull_secrets(["pull"]) } else { factory }
    };
    let (_, seen) = (stage.sites().await, Seen::default());
    let engine = stage.start(app_of(&seen, factory)).await;
    stage.expect(&seen, "1", "absent").await;
    idle(&engine).await;
    assert_eq!(stage.writes(), 0);
    stage.put("x", json!({})).await;
    stage.expect(&seen, "pull", "ConfigMap x has no Pod spec to take image pull secrets").await;
    stage.expect(&seen, "2", "updated").await;
    engine.shutdown().await;
}
