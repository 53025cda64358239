//! Generating handlers: what is made, repaired and pruned.

use std::{sync::Arc, time::Duration};

use decklog::{Action, App, Children, Context, Controller, GeneratingHandler, Result, StatusMut, Watch};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Namespace, Secret, Service},
    rbac::v1::ClusterRole,
};
use kube::api::DynamicObject;
use serde_json::{Value, json};

use crate::{
    site::{Objects, Site, SiteStatus, assert_says},
    stage::{Seen, Stage, idle, on_both},
};

on_both!(
    children_are_made_repaired_and_pruned,
    secrets_follow_their_owner_and_replay,
    a_dropped_kind_is_pruned_without_the_state_directory,
    a_finalizer_covers_children_that_no_reference_can,
    a_set_that_is_not_allowed_writes_nothing,
    pruning_can_be_turned_off,
    an_immutable_change_replaces_only_when_asked,
    unchanged_children_can_be_skipped,
    any_handler_can_plan_and_apply,
);

pub(crate) const RECORD: &str = "/metadata/annotations/children.decklog.dev~1sites";

/// The set that a Site's spec spells out. The password is not in the Site, since that is no Secret.
fn set_of(site: &Site) -> Result<Children> {
    let objects: Vec<DynamicObject> = serde_json::from_str(&site.spec.children.replace("PASSWORD", "hunter2"))?;
    site.spec.mode.split_whitespace().try_fold(Children::from_iter(objects), |set, word| match word {
        "cluster" => Ok(set.allow_cluster_scoped()),
        "cross" => Ok(set.allow_cross_namespace()),
        "loose" => Ok(set.without_owner_references()),
        "keep" => Ok(set.without_pruning()),
        "keep-secrets" => Ok(set.without_pruning_of::<Secret>()),
        "replace" => Ok(set.replace_on_immutable_change()),
        "adopt" => Ok(set.adopt_existing()),
        "skip" => Ok(set.skip_if_unchanged()),
        "again" => Ok(set.requeue_after(Duration::from_secs(3600))),
        other => Err(format!("cannot {other}").into()),
    })
}

async fn generate(site: Arc<Site>, mut status: StatusMut<SiteStatus>, _: Context) -> Result<Children> {
    status.progress = Some(site.spec.mode.clone());
    set_of(&site)
}

pub(crate) fn app_with(controller: Controller<Site>) -> App {
    let handler = GeneratingHandler::new(generate).condition("Ready", |status| &mut status.conditions);
    App::new("styles", &()).crd::<Site>().controller(controller.generating(handler))
}

pub(crate) fn controller() -> Controller<Site> {
    Controller::new("sites").owns::<ConfigMap>().owns::<Secret>().owns::<Deployment>().owns::<ClusterRole>()
}

pub(crate) fn app() -> App {
    app_with(controller())
}

pub(crate) fn spec(mode: &str, children: &[Value]) -> Value {
    json!({"mode": mode, "children": json!(children).to_string()})
}

pub(crate) fn map(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
}

pub(crate) fn secret(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data})
}

pub(crate) fn deployment(name: &str, app: &str) -> Value {
    let container = json!({"name": "web", "image": "web:1", "ports": [{"containerPort": 80}]});
    let template = json!({"metadata": {"labels": {"app": app}}, "spec": {"containers": [container]}});
    let spec = json!({"selector": {"matchLabels": {"app": app}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec})
}

pub(crate) fn role(name: &str) -> Value {
    let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]);
    json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules})
}

pub(crate) fn within(namespace: &str, mut object: Value) -> Value {
    object["metadata"]["namespace"] = namespace.into();
    object
}

impl Objects {
    /// Gives the Site `a` these children, and checks that they were applied.
    pub(crate) async fn produce(&self, mode: &str, children: &[Value]) {
        assert_says(&self.outcome("a", spec(mode, children)).await, "True", "Reconciled", "");
    }
}

async fn children_are_made_repaired_and_pruned(stage: Stage) {
    let (sites, maps, engine) = (stage.sites().await, stage.objects::<ConfigMap>(), stage.start(app()).await);
    sites
        .produce("again", &[map("x", json!({"a": "1", "b": "2"})), map("y", json!({"a": "1"})), deployment("d", "web")])
        .await;
    let site = sites.get("a").await;
    assert_eq!(maps.get("x").await["metadata"]["ownerReferences"][0]["uid"], site["metadata"]["uid"]);
    assert_eq!(site["metadata"]["finalizers"], Value::Null);
    idle(&engine).await;
    assert!(engine.status().controllers[0].next_due.is_some(), "the requeue is lost");

    maps.put("x", json!({"data": {"a": "drift", "theirs": "3"}})).await;
    maps.shows("x", "/data", json!({"a": "1", "b": "2", "theirs": "3"})).await;
    maps.put("x", json!({"metadata": {"labels": null, "annotations": null}})).await;
    maps.shows("x", "/metadata/labels/decklog.dev~1owner-uid", site["metadata"]["uid"].clone()).await;
    maps.delete("y").await;
    maps.shows("y", "/data/a", "1").await;

    assert_says(&sites.outcome("a", spec("fail", &[])).await, "False", "Error", "cannot fail");
    assert_eq!(sites.get("a").await["status"]["progress"], "fail");
    assert_eq!(maps.get("y").await["data"]["a"], "1");

    sites.produce("", &[map("x", json!({"a": "1"})), deployment("d", "web")]).await;
    assert_eq!(maps.get("x").await["data"], json!({"a": "1", "theirs": "3"}));
    assert_eq!(maps.get("y").await, Value::Null);
    engine.shutdown().await;
    stage.assert_converged(app()).await;
    stage.assert_replays(app);
}

async fn secrets_follow_their_owner_and_replay(stage: Stage) {
    let (sites, secrets, engine) = (stage.sites().await, stage.objects::<Secret>(), stage.start(app()).await);
    let mark = |secret: &Value| secret["metadata"]["annotations"].clone();
    sites.produce("", &[secret("s", json!({"a": "1", "b": "2"}))]).await;
    sites.produce("", &[secret("s", json!({"a": "1"}))]).await;
    let before = secrets.shows("s", "/data", json!({"a": "MQ=="})).await;
    sites.produce("skip", &[secret("s", json!({"a": "3"}))]).await;
    let after = secrets.shows("s", "/data", json!({"a": "Mw=="})).await;
    assert_eq!(mark(&before), mark(&after), "the digest gives the value away");
    secrets.put("s", json!({"stringData": {"a": "drift"}})).await;
    secrets.shows("s", "/data", json!({"a": "Mw=="})).await;
    engine.shutdown().await;
    stage.assert_converged(app()).await;
    stage.assert_replays(app);
}

async fn a_dropped_kind_is_pruned_without_the_state_directory(stage: Stage) {
    let (sites, engine) = (stage.sites().await, stage.start(app()).await);
    sites.produce("cluster", &[map("x", json!({})), secret("s", json!({"a": "1"})), role(&stage.namespace)]).await;
    engine.shutdown().await;

    let newer = || app_with(Controller::new("sites").owns::<ConfigMap>());
    sites.put("a", json!({"spec": spec("", &[map("x", json!({}))])})).await;
    let engine = stage.start_with(newer(), decklog::Options::new().namespace(&stage.namespace)).await;
    stage.objects::<Secret>().vanishes("s").await;
    stage.objects::<ClusterRole>().vanishes(&stage.namespace).await;
    let entry =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "plural": "configmaps", "namespaces": [stage.namespace]});
    idle(&engine).await;
    let record: Value = serde_json::from_str(sites.get("a").await.pointer(RECORD).unwrap().as_str().unwrap()).unwrap();
    assert_eq!(record, json!({"": [entry]}));
    assert_ne!(stage.get("x").await, None);

    sites.delete("a").await;
    sites.vanishes("a").await;
    engine.shutdown().await;
}

async fn a_finalizer_covers_children_that_no_reference_can(stage: Stage) {
    let (sites, other) = (stage.sites().await, format!("{}-other", stage.namespace));
    stage.objects::<Namespace>().put(&other, json!({})).await;
    let (far, roles) = (Objects::of::<ConfigMap>(&stage.client, &other), stage.objects::<ClusterRole>());
    let maps = Watch::<ConfigMap>::new().namespace(&stage.namespace).namespace(&other).triggers_owner();
    let engine =
        stage.start(app_with(Controller::new("sites").watch(maps).writes::<ConfigMap>().owns::<ClusterRole>())).await;
    let children = [map("near", json!({})), within(&other, map("far", json!({"a": "1"}))), role(&stage.namespace)];
    sites.produce("cluster cross", &children).await;
    assert_eq!(far.get("far").await["metadata"]["ownerReferences"], Value::Null);
    far.put("far", json!({"data": {"a": "drift"}})).await;
    far.shows("far", "/data/a", "1").await;
    let narrowed = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"], "resourceNames": ["one"]}]);
    roles.put(&stage.namespace, json!({"rules": narrowed})).await;
    roles.shows(&stage.namespace, "/rules", children[2]["rules"].clone()).await;
    sites.produce("cluster cross loose", &children).await;
    assert_eq!(stage.get("near").await.unwrap().metadata.owner_references, None);
    engine.shutdown().await;

    // The owner goes while the engine is down, and the next version has neither state nor children.
    sites.delete("a").await;
    assert_eq!(sites.get("a").await["metadata"]["finalizers"], json!(["children.decklog.dev/sites"]));
    let bare = Controller::<Site>::new("sites").reconcile(async |_, _| Ok(Action::done()));
    let options = decklog::Options::new().namespace(&stage.namespace);
    let engine = stage.start_with(App::new("styles", &()).controller(bare), options).await;
    sites.vanishes("a").await;
    assert_eq!(
        [far.get("far").await, roles.get(&stage.namespace).await, json!(stage.get("near").await)],
        [const { Value::Null }; 3]
    );
    engine.shutdown().await;
}

async fn a_set_that_is_not_allowed_writes_nothing(stage: Stage) {
    let (sites, engine) = (stage.sites().await, stage.start(app_with(controller().writes::<Service>())).await);
    let other = |kind: &str| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "s"}});
    for (mode, child, message) in [
        ("cross", role("r"), "ClusterRole r is cluster-scoped; allow that with `Children::allow_cluster_scoped`"),
        ("cluster", within("far", map("y", json!({}))), "ConfigMap far/y is outside its owner's namespace"),
        ("", other("Pod"), "add `.owns::<Pod>()`"),
        ("", other("Service"), "add `.owns::<Service>()`"),
        ("", map("x", json!({"a": "1"})), "x is in the set twice"),
        ("", map("", json!({})), "a child ConfigMap has no name"),
    ] {
        let condition = sites.outcome("a", spec(mode, &[map("x", json!({})), child])).await;
        assert_says(&condition, "False", "TerminalError", message);
        assert_eq!((stage.get("x").await, sites.get("a").await.pointer(RECORD)), (None, None));
    }
    engine.shutdown().await;
}

async fn pruning_can_be_turned_off(stage: Stage) {
    let (sites, maps, engine) = (stage.sites().await, stage.objects::<ConfigMap>(), stage.start(app()).await);
    let exists = async || {
        [maps.get("x").await, maps.get("y").await, stage.objects::<Secret>().get("s").await].map(|it| !it.is_null())
    };
    sites.produce("", &[map("x", json!({})), map("y", json!({})), secret("s", json!({}))]).await;
    maps.put("y", json!({"metadata": {"labels": {"decklog.dev/prune": "false"}}})).await;
    sites.produce("keep", &[]).await;
    assert_eq!(exists().await, [true, true, true]);
    sites.produce("keep-secrets", &[]).await;
    assert_eq!(exists().await, [false, true, true]);
    sites.produce("", &[]).await;
    assert_eq!(exists().await, [false, true, false]);

    sites.produce("loose keep", &[map("x", json!({}))]).await;
    sites.delete("a").await;
    sites.vanishes("a").await;
    assert!(exists().await[0]);
    engine.shutdown().await;
    stage.assert_replays(app);
}

async fn an_immutable_change_replaces_only_when_asked(stage: Stage) {
    let (sites, deployments, engine) = (stage.sites().await, stage.objects::<Deployment>(), stage.start(app()).await);
    let uid = async || deployments.get("d").await["metadata"]["uid"].clone();
    sites.produce("", &[deployment("d", "one")]).await;
    let first = uid().await;
    assert_says(&sites.outcome("a", spec("", &[deployment("d", "two")])).await, "False", "Error", "immutable");
    assert_says(
        &sites.outcome("a", spec("replace", &[deployment("d", "not valid")])).await,
        "False",
        "Error",
        "not valid",
    );
    assert_eq!(uid().await, first);
    sites.produce("replace", &[deployment("d", "two")]).await;
    assert_eq!(deployments.get("d").await["spec"]["selector"]["matchLabels"]["app"], "two");
    assert_ne!(uid().await, first);
    engine.shutdown().await;
    stage.assert_converged(app()).await;
    stage.assert_replays(app);
}

async fn unchanged_children_can_be_skipped(stage: Stage) {
    let (sites, maps, engine) = (stage.sites().await, stage.objects::<ConfigMap>(), stage.start(app()).await);
    sites.produce("skip", &[map("x", json!({"a": "1"}))]).await;
    engine.shutdown().await;
    maps.put("x", json!({"data": {"a": "edited"}})).await;
    stage.assert_converged(app()).await;
    let engine = stage.start(app()).await;
    sites.produce("skip", &[map("x", json!({"a": "2"}))]).await;
    assert_eq!(maps.get("x").await["data"]["a"], "2");
    engine.shutdown().await;
}

/// Plans a Site's set and then applies it, beside a second set.
fn planning(seen: &Seen) -> App {
    let seen = seen.clone();
    App::new("styles", &()).controller(controller().reconcile(move |site, cx| {
        let seen = seen.clone();
        async move {
            cx.apply_children(
                &Children::new().named("other").with(&ConfigMap { metadata: cx.child("o"), ..Default::default() }),
            )
            .await?;
            let planned = cx.plan_children(&set_of(&site)?).await?;
            let applied = cx.apply_children(&set_of(&site)?).await?;
            let show = |changes: &[_]| Vec::from_iter(changes.iter().map(ToString::to_string)).join(", ");
            let line =
                if planned == applied { show(&applied) } else { format!("{} BUT {}", show(&planned), show(&applied)) };
            seen.note(line.replace(&format!("{}/", cx.key().namespace()), ""));
            Ok(Action::done())
        }
    }))
}

async fn any_handler_can_plan_and_apply(stage: Stage) {
    let (sites, seen) = (stage.sites().await, Seen::default());
    let engine = stage.start(planning(&seen)).await;
    sites
        .put(
            "a",
            json!({"spec": spec("", &[map("x", json!({"a": "1"})), map("y", json!({})), deployment("d", "one")])}),
        )
        .await;
    seen.wait_for("Create ConfigMap x, Create ConfigMap y, Create Deployment d").await;
    sites.put("a", json!({"spec": spec("replace", &[map("x", json!({"a": "2"})), deployment("d", "two")])})).await;
    seen.wait_for(r#"Update ConfigMap x; data.a: "1" -> "2", Replace Deployment d, Delete ConfigMap y"#).await;
    engine.shutdown().await;
    assert_ne!(stage.get("o").await, None);
    stage.assert_replays(|| planning(&Seen::default()));
}
