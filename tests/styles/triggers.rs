//! Predicates and related objects.

use std::{future::ready, sync::Arc, time::Duration};

use decklog::{Action, App, Context, Controller, Key, Predicate, Result, Watch};
use k8s_openapi::api::{
    apps::v1::Deployment,
    coordination::v1::Lease,
    core::v1::{ConfigMap, Secret},
};
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
    core::PartialObjectMeta,
};
use serde_json::{Value, json};

use crate::{
    reconcile::{app_of, noting, refusal},
    stage::{Seen, Stage, idle, on_both, value},
};

on_both!(
    each_predicate_passes_its_own_changes,
    only_a_new_generation_passes,
    a_predicate_for_any_kind_filters_every_watch,
    a_change_to_a_child_triggers_its_owner,
    a_map_function_sees_old_and_new_metadata_and_reads_caches,
    a_map_function_that_fails_triggers_every_key,
    a_resync_is_held_to_the_minimum_interval,
);

/// Applies an object of any namespaced kind.
pub(crate) async fn apply<K>(stage: &Stage, name: &str, mut object: Value)
where
    K: decklog::Object<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope> + Clone + std::fmt::Debug,
{
    (object["apiVersion"], object["kind"]) = (json!(K::api_version(&())), json!(K::kind(&())));
    object["metadata"]["name"] = json!(name);
    stage.api::<K>().patch(name, &PatchParams::apply("test").force(), &Patch::Apply(object)).await.unwrap();
}

async fn each_predicate_passes_its_own_changes(stage: Stage) {
    let app = |seen: &Seen| {
        let (labels, annotations) = (Predicate::labels_changed, Predicate::annotations_changed);
        let predicates = [
            ("labels", labels()),
            ("annotations", annotations()),
            ("either", labels().or(annotations())),
            ("both", labels().and(annotations())),
            ("not", !labels()),
            ("selector", Predicate::labels_match("tier in (a,b)")),
            ("closure", Predicate::new(|old, new| old.map(value) == Some("1") && new.map(value) == Some("2"))),
        ];
        predicates.into_iter().fold(App::new("styles", &()), |app, (name, predicate)| {
            let seen = seen.clone();
            app.controller(Controller::<ConfigMap>::new(name).when(predicate).on_updated(move |_, new, _| {
                seen.note(format!("{name} {}", value(&new)));
                ready(Ok(Action::done()))
            }))
        })
    };
    let seen = Seen::default();
    let engine = stage.start(app(&seen)).await;
    let steps = [
        json!({}),
        json!({"labels": {"tier": "a"}}),
        json!({"annotations": {"note": "a"}}),
        json!({"labels": {"tier": "c"}, "annotations": {"note": "b"}}),
        json!({}),
    ];
    for (step, metadata) in steps.into_iter().enumerate() {
        stage.put("a", json!({"metadata": metadata, "data": {"v": step.to_string()}})).await;
    }
    seen.wait_for("not 4").await;
    idle(&engine).await;
    engine.shutdown().await;

    let mut passed = seen.all();
    passed.sort();
    let expected = "annotations 2,annotations 3,both 3,closure 2,either 1,either 2,either 3,labels 1,labels 3,\
                    not 2,not 4,selector 1,selector 2,selector 3";
    assert_eq!(passed.join(","), expected);
    stage.assert_converged(app(&seen)).await;
    stage.assert_replays(|| app(&Seen::default()));
}

async fn only_a_new_generation_passes(stage: Stage) {
    let seen = Seen::default();
    let noted = seen.clone();
    let controller = Controller::<Deployment>::new("deployments").when(Predicate::generation_changed()).on_updated(
        move |_, new, _| {
            noted.note(format!("generation {}", new.metadata.generation.unwrap()));
            ready(Ok(Action::done()))
        },
    );
    let engine = stage.start(App::new("styles", &()).controller(controller)).await;
    for (label, image) in [("a", "a"), ("b", "a"), ("b", "b")] {
        let pod =
            json!({"metadata": {"labels": {"app": "a"}}, "spec": {"containers": [{"name": "a", "image": image}]}});
        let spec = json!({"selector": {"matchLabels": {"app": "a"}}, "template": pod});
        apply::<Deployment>(&stage, "a", json!({"metadata": {"labels": {"tier": label}}, "spec": spec})).await;
    }
    seen.wait_for("generation 2").await;
    engine.shutdown().await;
    assert_eq!(seen.all(), ["generation 2"]);
}

async fn a_predicate_for_any_kind_filters_every_watch(stage: Stage) {
    let seen = Seen::default();
    let controller = Controller::new("maps")
        .when_any_kind(Predicate::labels_match("on"))
        .watches(|lease: &Lease| [Key::new(&lease.namespace().unwrap(), &lease.name_any())])
        .reconcile(noting(&seen, "ran"));
    let engine = stage.start(app_of(controller)).await;
    let on = json!({"metadata": {"labels": {"on": "yes"}}});
    stage.put("quiet", json!({})).await;
    stage.put("by-lease", json!({})).await;
    stage.put("by-itself", on.clone()).await;
    seen.wait_for("ran by-itself=").await;
    apply::<Lease>(&stage, "quiet", json!({})).await;
    apply::<Lease>(&stage, "by-lease", on).await;
    seen.wait_for("ran by-lease=").await;
    idle(&engine).await;
    engine.shutdown().await;
    assert_eq!(seen.all(), ["ran by-itself=", "ran by-lease="]);
}

/// Keeps a Lease, held by the ConfigMap's value.
pub(crate) async fn keep_lease(map: Arc<ConfigMap>, cx: Context) -> Result<Action> {
    let spec = Some(serde_json::from_value(json!({"holderIdentity": value(&map)}))?);
    if cx.get::<Lease>(map.name_any())?.is_none_or(|lease| lease.spec != spec) {
        cx.apply(&Lease { metadata: cx.child(map.name_any()), spec }).await?;
    }
    Ok(Action::done())
}

async fn a_change_to_a_child_triggers_its_owner(stage: Stage) {
    let app = || app_of(Controller::new("maps").owns::<Lease>().reconcile(keep_lease));
    let engine = stage.start(app()).await;
    stage.put("a", json!({"data": {"v": "owner"}})).await;
    let repaired = async || {
        decklog_tests::eventually("the Lease is as it should be", async || {
            let holder = stage.api::<Lease>().get("a").await?.spec.and_then(|spec| spec.holder_identity);
            anyhow::ensure!(holder.as_deref() == Some("owner"));
            Ok(())
        })
        .await
    };
    repaired().await;
    apply::<Lease>(&stage, "a", json!({"spec": {"holderIdentity": "thief"}})).await;
    repaired().await;
    stage.api::<Lease>().delete("a", &Default::default()).await.unwrap();
    repaired().await;
    idle(&engine).await;
    engine.shutdown().await;
    stage.assert_converged(app()).await;
    stage.assert_replays(app);
}

async fn a_map_function_sees_old_and_new_metadata_and_reads_caches(stage: Stage) {
    let app = |seen: &Seen| {
        let maps = Watch::<ConfigMap>::new().index("value", |map| [value(map).to_owned()]);
        let secrets = Watch::<PartialObjectMeta<Secret>>::new().triggers(|secret, caches| {
            let users = caches.index::<ConfigMap>("value", &secret.labels()["for"])?;
            Ok(users.into_iter().map(|map| Key::new(&map.namespace().unwrap(), &map.name_any())))
        });
        app_of(Controller::on("maps", maps).watch(secrets).reconcile(noting(seen, "ran")))
    };
    let seen = Seen::default();
    for (name, value) in [("a", "x"), ("b", "y"), ("c", "z")] {
        stage.put(name, json!({"data": {"v": value}})).await;
    }
    apply::<Secret>(&stage, "s", json!({"metadata": {"labels": {"for": "x"}}})).await;
    let engine = stage.start(app(&seen)).await;
    idle(&engine).await;
    apply::<Secret>(&stage, "s", json!({"metadata": {"labels": {"for": "y"}}})).await;
    seen.wait_for_times("ran b=y", 2).await;
    idle(&engine).await;
    assert_eq!(["ran a=x", "ran b=y", "ran c=z"].map(|line| seen.count(line)), [2, 2, 1]);
    assert!(engine.handle::<Secret>().list().is_err(), "only metadata is kept");
    engine.shutdown().await;
    stage.assert_replays(|| app(&Seen::default()));
}

async fn a_map_function_that_fails_triggers_every_key(stage: Stage) {
    let leases = Watch::<Lease>::new().triggers(|lease, _| -> Result<[Key; 0]> {
        assert_ne!(lease.name_any(), "panics");
        Err("it cannot be mapped".into())
    });
    let seen = Seen::default();
    stage.put("a", json!({})).await;
    let engine = stage.start(app_of(Controller::new("maps").watch(leases).reconcile(noting(&seen, "ran")))).await;
    seen.wait_for("ran a=").await;
    for (name, runs) in [("fails", 2), ("panics", 3)] {
        apply::<Lease>(&stage, name, json!({})).await;
        seen.wait_for_times("ran a=", runs).await;
    }
    engine.shutdown().await;
}

async fn a_resync_is_held_to_the_minimum_interval(stage: Stage) {
    const INTERVAL: Duration = Duration::from_millis(100);
    let seen = Seen::default();
    let controller = Controller::new("maps").resync(INTERVAL / 10).min_interval(INTERVAL);
    stage.put("a", json!({})).await;
    let began = std::time::Instant::now();
    let engine = stage.start(app_of(controller.reconcile(noting(&seen, "ran")))).await;
    seen.wait_for_times("ran a=", 5).await;
    engine.shutdown().await;
    assert!(began.elapsed() >= INTERVAL * (seen.all().len() as u32 - 1));
}

#[tokio::test]
async fn a_selector_that_cannot_be_read_is_named_at_the_start() {
    let predicate = !Predicate::labels_changed().or(Predicate::labels_match("tier in a"));
    let refusal = refusal(app_of(Controller::new("maps").when(predicate).reconcile(keep_lease))).await;
    assert!(refusal.contains("maps cannot watch ConfigMap") && refusal.contains("\"tier in a\""), "{refusal}");
}
