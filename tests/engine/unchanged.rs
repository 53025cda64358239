//! A write that would change nothing is not sent, and drift is still repaired.

use decklog::{Engine, Predicate, SealingKey, replay::Replay};
use decklog_store::Step;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Secret};
use kube::api::{Patch, PatchParams};
use serde_json::from_value;

use crate::support::*;

/// Gives each Widget a Deployment, with a label while its size is 7. It notes the size and the ready replicas.
fn deployer(seen: &Seen<(usize, i32)>) -> App {
    let deploy = with(seen, |widget: Arc<Widget>, cx, seen| async move {
        let (size, labels) = (widget.spec.size, json!({"app": "web"}));
        let mut metadata = cx.child("web");
        metadata.labels = (size == 7).then(|| [("lucky".into(), "yes".into())].into());
        // The server spells this quantity in another way, and fills in many defaults.
        let container = json!({"name": "web", "image": "web:1", "resources": {"limits": {"cpu": "0.5"}}});
        let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
        let spec = json!({"replicas": size.min(6), "selector": {"matchLabels": labels}, "template": template});
        let child = cx.apply(&Deployment { metadata, spec: from_value(spec)?, status: None }).await?;
        seen.push((size, child.status.and_then(|status| status.ready_replicas).unwrap_or(0)));
        Ok(Action::done())
    });
    app(Controller::new("deployer").when(Predicate::generation_changed()).owns::<Deployment>().reconcile(deploy))
}

fn writes(scene: &Scene<'_>) -> usize {
    scene.proxy.requests(Match::writes()).len()
}

async fn edit_child(scene: &Scene<'_>, patch: Value) {
    scene.api::<Deployment>().patch("web", &PatchParams::default(), &Patch::Merge(patch)).await.unwrap();
}

async fn make_ready(scene: &Scene<'_>, ready: i32) {
    let status = json!({"status": {"replicas": ready, "readyReplicas": ready}});
    scene.api::<Deployment>().patch_status("web", &PatchParams::default(), &Patch::Merge(status)).await.unwrap();
}

async fn until_child(scene: &Scene<'_>, what: &str, holds: impl Fn(&Deployment) -> bool) {
    eventually(what, async || {
        anyhow::ensure!(scene.list::<Deployment>().await.iter().any(&holds));
        Ok(())
    })
    .await;
}

/// Starts again, and waits for the runs of the start.
async fn restart<T: Clone + std::fmt::Debug>(scene: &Scene<'_>, engine: Engine, app: App, seen: &Seen<T>) -> Engine {
    engine.shutdown().await;
    let runs = seen.all().len();
    let engine = scene.start(app).await;
    seen.at_least(runs + 1).await;
    idle(&engine).await;
    engine
}

#[tokio::test]
async fn a_spec_change_costs_one_apply_and_a_restart_none() {
    let Some(scene) = Scene::new().await else { return };
    let seen = Seen::new();
    let engine = scene.start(deployer(&seen)).await;
    for size in 1..=3 {
        scene.widget("w", size).await;
        seen.has((size, size as i32 - 1)).await;
        edit_child(&scene, json!({"metadata": {"annotations": {"example.com/revision": size.to_string()}}})).await;
        make_ready(&scene, size as i32).await;
        seen.has((size, size as i32)).await;
        assert_eq!(writes(&scene), size);
    }
    restart(&scene, engine, deployer(&seen), &seen).await.shutdown().await;
    assert_eq!((writes(&scene), seen.all().pop()), (3, Some((3, 3))));

    let last = scene.state.runs().pop().unwrap();
    let is_unsent = |step: &Step| matches!(step, Step::Answer { answer: decklog_store::Answer::Unchanged(_), .. });
    assert!(last.steps[0].request().is_some_and(|request| request.is_write()) && is_unsent(&last.steps[1]), "{last:?}");
    let log = operator(&["journal", "log", scene.state.path()]).exits(0).stdout;
    assert!(log.contains("was not sent, since it would change nothing"), "{log}");
    let replayed = Seen::new();
    scene.state.assert_replays(|| deployer(&replayed));
    assert_eq!(replayed.sorted(), seen.sorted());
}

#[tokio::test]
async fn drift_is_repaired_while_it_runs_and_after_it_was_down() {
    let Some(scene) = Scene::new().await else { return };
    let seen = Seen::new();
    let is_whole = |child: &Deployment| {
        let images = child.spec.template.spec.iter().flat_map(|pod| &pod.containers).map(|it| it.image.as_deref());
        child.spec.replicas == Some(6) && child.labels().contains_key("lucky") && images.eq([Some("web:1")])
    };
    let mut engine = scene.start(deployer(&seen)).await;
    scene.widget("w", 7).await;
    until_child(&scene, "it is made", is_whole).await;
    for drift in [
        json!({"spec": {"replicas": 1}}),
        json!({"metadata": {"labels": {"lucky": null}}}),
        json!({"spec": {"template": {"spec": {"containers": [{"name": "web", "image": "other"}]}}}}),
    ] {
        edit_child(&scene, drift.clone()).await;
        until_child(&scene, "it is repaired", is_whole).await;
        engine.shutdown().await;
        edit_child(&scene, drift).await;
        engine = scene.start(deployer(&seen)).await;
        until_child(&scene, "it is repaired at a start", is_whole).await;
    }
    scene.delete::<Deployment>("web").await;
    until_child(&scene, "it is made again", is_whole).await;
}

#[tokio::test]
async fn a_label_that_an_unanswered_apply_or_another_leader_added_is_removed() {
    let Some(scene) = Scene::new().await else { return };
    let (seen, is_lucky) = (Seen::new(), |child: &Deployment| child.labels().contains_key("lucky"));
    let engine = scene.start(deployer(&seen)).await;
    scene.widget("w", 6).await;
    seen.at_least(2).await;

    scene.proxy.always(Match::writes(), Fault::LoseAnswer);
    scene.widget("w", 7).await;
    until_child(&scene, "it has the label", is_lucky).await;
    scene.widget("w", 6).await;
    until_child(&scene, "it has lost the label", |child| !is_lucky(child)).await;
    scene.proxy.clear();
    make_ready(&scene, 1).await;
    seen.has((6, 1)).await;
    engine.shutdown().await;

    let other_state = StateDir::new();
    let other = scene.start_with(deployer(&seen), scene.options().state_dir(other_state.path())).await;
    scene.widget("w", 7).await;
    until_child(&scene, "it has the label", is_lucky).await;
    other.shutdown().await;
    scene.widget("w", 6).await;
    let _engine = scene.start(deployer(&seen)).await;
    until_child(&scene, "it has lost the label", |child| !is_lucky(child)).await;
}

#[tokio::test]
async fn a_child_that_no_cache_has_is_read_in_place_of_being_written() {
    let Some(scene) = Scene::new().await else { return };
    let build = |seen: &Seen<String>| {
        let back_up = with(seen, |original: Arc<ConfigMap>, cx, seen| async move {
            let backup =
                ConfigMap { metadata: cx.child("backup"), data: original.data.clone(), ..ConfigMap::default() };
            seen.push(value(&cx.apply(&backup).await?).into());
            Ok(Action::done())
        });
        app(Controller::new("backups").labels("backup=true").reconcile(back_up))
    };
    let seen = Seen::new();
    scene.put_labelled("original", "1", json!({"backup": "true"})).await;
    let engine = scene.start(build(&seen)).await;
    seen.at_least(1).await;
    let engine = restart(&scene, engine, build(&seen), &seen).await;
    assert_eq!(writes(&scene), 1);

    scene.put("backup", "spoilt").await;
    restart(&scene, engine, build(&seen), &seen).await.shutdown().await;
    assert_eq!((writes(&scene), seen.all()), (2, ["1"; 3].map(String::from).into()));
    scene.state.assert_replays(|| build(&Seen::new()));
}

#[tokio::test]
async fn a_secret_is_applied_again_only_when_a_value_differs() {
    let Some(scene) = Scene::new().await else { return };
    let build = |seen: &Seen<Vec<u8>>| {
        let keep = with(seen, |widget: Arc<Widget>, cx, seen| async move {
            let string_data = Some([("password".into(), format!("hush-{}", widget.spec.size))].into());
            let secret = cx.apply(&Secret { metadata: cx.child("login"), string_data, ..Secret::default() }).await?;
            seen.push(secret.data.unwrap_or_default()["password"].0.clone());
            Ok(Action::done())
        });
        app(Controller::new("keeper").owns::<Secret>().reconcile(keep))
    };
    let key = SealingKey::new(b"a key that guards nothing but a test").unwrap();
    let (seen, options) = (Seen::new(), || scene.options().key(key.clone()));
    let engine = scene.start_with(build(&seen), options()).await;
    for size in [1, 2] {
        scene.widget("w", size).await;
        seen.at_least(2 * size).await;
    }
    scene.apply::<Secret>("login", json!({"stringData": {"password": "spoilt"}})).await;
    seen.at_least(6).await;
    engine.shutdown().await;
    let engine = scene.start_with(build(&seen), options()).await;
    assert_eq!(seen.at_least(7).await[2..], [b"hush-2"; 5]);
    engine.shutdown().await;
    assert_eq!(writes(&scene), 3);

    assert!(scene.state.tree().values().all(|file| !file.windows(5).any(|bytes| bytes == b"hush-")));
    let replayed = Seen::new();
    Replay::open(scene.state.path()).unwrap().key(key).run(|()| build(&replayed)).unwrap().assert_identical();
    assert_eq!(replayed.sorted(), seen.sorted());
}

#[tokio::test]
async fn a_patch_or_a_replacement_that_changes_nothing_is_not_sent() {
    let Some(scene) = Scene::new().await else { return };
    let seen = Seen::new();
    let write = with(&seen, |widget: Arc<Widget>, cx, seen| async move {
        let set = |text: &str| Patch::Merge(json!({"data": {"value": text}}));
        let same: ConfigMap = cx.patch("a", set("1")).await?;
        cx.replace(&same).await?;
        if widget.spec.size == 2 {
            cx.patch::<ConfigMap>("a", Patch::Merge(json!({}))).await?;
            // The cache cannot show whether this one happened, so the next must not be judged by it.
            cx.patch::<ConfigMap>("a", set("2")).await.ok();
            cx.patch::<ConfigMap>("a", set("1")).await?;
        }
        seen.push(widget.spec.size);
        Ok(Action::done())
    });
    scene.put("a", "1").await;
    let _engine =
        scene.start(app(Controller::new("writer").reads::<ConfigMap>().writes::<ConfigMap>().reconcile(write))).await;
    scene.widget("w", 1).await;
    seen.has(1).await;
    assert_eq!(writes(&scene), 0);

    scene.proxy.always(Match::watches().resource("configmaps"), Fault::Silence);
    let count = std::sync::atomic::AtomicUsize::new(0);
    let second = Match::writes().and(move |_| count.fetch_add(1, std::sync::atomic::Ordering::SeqCst) == 1);
    scene.proxy.times(1, second, Fault::LoseAnswer);
    scene.widget("w", 2).await;
    seen.has(2).await;
    assert_eq!((writes(&scene), value(&scene.list::<ConfigMap>().await[0])), (3, "1"));
}

#[tokio::test]
async fn a_cache_that_is_behind_hides_no_drift_unless_it_is_sure_to_trigger_the_key() {
    let watches = [
        Watch::<ConfigMap>::new(),
        Watch::new().triggers_owner(),
        Watch::new().triggers(|_, _| Ok([Key::new("elsewhere", "w")])),
    ];
    for watch in watches {
        assert_drift_is_repaired(watch, false).await;
    }
    assert_drift_is_repaired(Watch::new().triggers_owner().when(Predicate::labels_changed()), true).await;
}

async fn assert_drift_is_repaired(watch: Watch<ConfigMap>, is_child: bool) {
    let Some(scene) = Scene::new().await else { return };
    let seen = Seen::new();
    let write = with(&seen, move |widget: Arc<Widget>, cx, seen| async move {
        cx.patch::<ConfigMap>("patched", Patch::Merge(json!({"data": {"value": "1"}}))).await?;
        let mut applied = config_map("applied", "1");
        if is_child {
            applied.metadata = cx.child("applied");
        }
        cx.apply(&applied).await?;
        seen.push(widget.spec.size);
        Ok(Action::done())
    });
    scene.put("patched", "1").await;
    scene.proxy.always(Match::watches().resource("configmaps"), Fault::Silence);
    let _engine = scene.start(app(Controller::new("writer").watch(watch).writes::<ConfigMap>().reconcile(write))).await;
    for size in [1, 2] {
        scene.widget("w", size).await;
        seen.has(size).await;
    }
    assert_eq!(writes(&scene), 1);

    tokio::join!(scene.put("patched", "spoilt"), scene.put("applied", "spoilt"));
    scene.widget("w", 3).await;
    seen.has(3).await;
    assert_eq!(Vec::from_iter(scene.list::<ConfigMap>().await.iter().map(value)), ["1", "1"]);
}

#[tokio::test]
async fn a_replacement_of_an_outdated_state_is_a_conflict_even_if_the_cache_has_that_state() {
    let Some(scene) = Scene::new().await else { return };
    let seen = Seen::new();
    let write = with(&seen, |_: Arc<Widget>, cx, seen| async move {
        let cached = cx.get::<ConfigMap>("a")?.expect("it was listed");
        seen.push(cx.replace(&*cached).await.is_err_and(|error| error.is_conflict()));
        Ok(Action::done())
    });
    scene.put("a", "1").await;
    scene.proxy.always(Match::watches().resource("configmaps"), Fault::Silence);
    let _engine = scene.start(app(Controller::new("writer").owns::<ConfigMap>().reconcile(write))).await;
    scene.put("a", "2").await;
    scene.widget("w", 1).await;
    assert_eq!(seen.at_least(1).await, [true]);
}

#[tokio::test]
async fn a_write_that_only_the_server_can_judge_is_sent_once_and_again_after_drift() {
    let Some(scene) = Scene::new().await else { return };
    let build = |seen: &Seen<usize>| {
        let write = with(seen, |widget: Arc<Widget>, cx, seen| async move {
            let containers = json!([{"name": "web", "image": "web:1"}]);
            let image = json!({"spec": {"template": {"spec": {"containers": containers}}}});
            cx.patch::<Deployment>("web", Patch::Strategic(image)).await?;
            cx.patch::<Deployment>("web", Patch::Merge(json!({"spec": {"paused": false}}))).await?;
            cx.patch::<Secret>("login", Patch::Merge(json!({"stringData": {"password": "hush"}}))).await?;
            cx.replace(&config_map("a", "1")).await?;
            seen.push(widget.spec.size);
            Ok(Action::done())
        });
        let reader = Controller::new("writer").reads::<Deployment>().reads::<Secret>().reads::<ConfigMap>();
        app(reader.writes::<Deployment>().writes::<Secret>().writes::<ConfigMap>().reconcile(write))
    };
    let deployment = |image: &str| {
        let labels = json!({"app": "web"});
        let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "web", "image": image}]}});
        json!({"spec": {"selector": {"matchLabels": labels}, "template": pod}})
    };
    let password = |text: &str| json!({"stringData": {"password": text}});
    scene.apply::<Deployment>("web", deployment("web:1")).await;
    scene.apply::<Secret>("login", password("hush")).await;
    // A replacement by another manager than the one that applied it would change its `managedFields`.
    scene.api::<ConfigMap>().create(&Default::default(), &config_map("a", "1")).await.unwrap();

    let seen = Seen::new();
    let engine = scene.start(build(&seen)).await;
    for size in [1, 2] {
        scene.widget("w", size).await;
        seen.has(size).await;
    }
    let engine = restart(&scene, engine, build(&seen), &seen).await;
    assert_eq!(writes(&scene), 4);

    scene.apply::<Deployment>("web", deployment("spoilt")).await;
    scene.apply::<Secret>("login", password("spoilt")).await;
    scene.put_labelled("a", "1", json!({"added": "1"})).await;
    scene.widget("w", 3).await;
    seen.has(3).await;
    engine.shutdown().await;
    let web = json!(scene.list::<Deployment>().await[0]);
    assert_eq!(web["spec"]["template"]["spec"]["containers"][0]["image"], "web:1");
    assert_eq!(scene.list::<Secret>().await[0].data.as_ref().unwrap()["password"].0, b"hush");
    assert!(scene.list::<ConfigMap>().await[0].labels().is_empty());
}

#[tokio::test]
async fn a_run_for_a_deleted_object_asks_the_server_since_nothing_will_trigger_it_again() {
    let Some(scene) = Scene::new().await else { return };
    let seen = Seen::new();
    let make = with(&seen, |_: Arc<Widget>, cx, seen| async move {
        for name in ["drifted", "same"] {
            cx.apply(&ConfigMap { metadata: cx.child(name), ..config_map(name, "1") }).await?;
        }
        seen.push("made");
        Ok(Action::done())
    });
    let reset = with(&seen, |_: Arc<Widget>, cx, seen| async move {
        for name in ["drifted", "same"] {
            cx.patch::<ConfigMap>(name, Patch::Merge(json!({"data": {"value": "1"}}))).await?;
        }
        seen.push("reset");
        Ok(Action::done())
    });
    scene.proxy.always(Match::watches().resource("configmaps"), Fault::Silence);
    let _engine =
        scene.start(app(Controller::new("maker").owns::<ConfigMap>().reconcile(make).on_deleted(reset))).await;
    scene.widget("w", 1).await;
    seen.has("made").await;
    scene.put("drifted", "spoilt").await;
    scene.delete::<Widget>("w").await;
    seen.has("reset").await;
    assert_eq!(Vec::from_iter(scene.list::<ConfigMap>().await.iter().map(value)), ["1", "1"]);
    assert_eq!(writes(&scene), 3);
}
