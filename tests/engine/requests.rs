//! Live reads and writes: what the server does with them, and that replay answers alike.

use decklog::{Access, Factory, Kind};
use k8s_openapi::api::{core::v1::Secret, rbac::v1::ClusterRole};
use kube::api::{DeleteParams, DynamicObject, Patch};
use serde_json::from_value;

use crate::{
    context::{live_then_replayed, problem},
    support::*,
};

fn with_maps(controller: Controller<Widget>) -> App {
    app(controller.reads::<ConfigMap>().writes::<ConfigMap>())
}

#[tokio::test]
async fn each_kind_of_write_does_what_it_says() {
    let Some(scene) = Scene::new().await else { return };
    let found = live_then_replayed(&scene, with_maps, |_, cx| async move {
        let created = cx.create(&ConfigMap { metadata: cx.child("a"), ..config_map("", "created") }).await?;
        let replaced = cx.replace(&ConfigMap { data: config_map("", "replaced").data, ..created.clone() }).await?;
        let conflicts = [cx.create(&config_map("a", "")).await, cx.replace(&created).await];
        cx.patch::<ConfigMap>("a", Patch::Merge(json!({"data": {"merge": "1"}}))).await?;
        cx.patch::<ConfigMap>("a", Patch::Strategic(json!({"data": {"strategic": "1"}}))).await?;
        let operations = from_value(json!([{"op": "add", "path": "/data/json", "value": "1"}]))?;
        cx.patch::<ConfigMap>("a", Patch::<()>::Json(operations)).await?;
        cx.patch::<ConfigMap>("a", Patch::Apply(json!({"data": {"dropped": "1"}}))).await?;
        cx.apply(&config_map("a", "applied")).await?;
        cx.patch::<ConfigMap>("b", Patch::Apply(json!({"data": {"new": "1"}}))).await?;
        let missing = cx.patch::<ConfigMap>("missing", Patch::Merge(json!({}))).await;
        let conflicts = conflicts.map(|result| result.is_err_and(|error| error.is_conflict()));
        Ok(json!([value(&replaced), conflicts, missing.is_err_and(|error| error.is_not_found())]))
    })
    .await;
    assert_eq!(found, json!(["replaced", [true, true], true]));
    let stored = scene.list::<ConfigMap>().await.remove(0);
    assert_eq!(json!(stored.data), json!({"value": "applied", "merge": "1", "strategic": "1", "json": "1"}));
    assert_eq!(Some(&stored.owner_references()[0].uid), scene.list::<Widget>().await[0].metadata.uid.as_ref());
}

#[tokio::test]
async fn a_status_is_written_in_each_way_and_not_when_it_is_the_same() {
    let Some(scene) = Scene::new().await else { return };
    let phases = live_then_replayed(&scene, app, |widget, cx| async move {
        let status = |phase: &str| WidgetStatus { phase: phase.into() };
        let replaced = cx.replace_status(&Widget { status: Some(status("replaced")), ..(*widget).clone() }).await?;
        let patched: Widget = cx.patch_status("w", Patch::Merge(json!({"status": status("patched")}))).await?;
        cx.set_status(&patched, &status("patched")).await?;
        cx.set_status(&patched, &status("set")).await?;
        Ok(json!([replaced.phase(), patched.phase(), cx.fetch::<Widget>("w").await?.unwrap().phase()]))
    })
    .await;
    assert_eq!(phases, json!(["replaced", "patched", "set"]));
    assert_eq!(scene.proxy.requests(Match::writes()).len(), 3);
}

#[tokio::test]
async fn a_delete_spares_a_successor_and_minds_no_absence() {
    let Some(scene) = Scene::new().await else { return };
    let found = live_then_replayed(&scene, with_maps, |_, cx| async move {
        let first = cx.create(&config_map("a", "first")).await?;
        cx.delete(&first).await?;
        cx.delete(&first).await?;
        cx.create(&config_map("a", "second")).await?;
        cx.delete(&first).await?;
        let spared = [
            cx.get::<ConfigMap>("a")?.as_deref().map(value).map(String::from),
            cx.fetch("a").await?.as_ref().map(value).map(String::from),
        ];
        cx.delete_with::<ConfigMap>("a", &DeleteParams::background()).await?;
        cx.delete_with::<ConfigMap>("a", &DeleteParams::default()).await?;
        Ok(json!([spared, cx.get::<ConfigMap>("a")?, cx.fetch::<ConfigMap>("a").await?]))
    })
    .await;
    assert_eq!(found, json!([["second", "second"], null, null]));
}

#[tokio::test]
async fn a_status_survives_a_stale_version_and_spares_a_successor() {
    let Some(scene) = Scene::new().await else { return };
    let engine = scene
        .start(App::new("test", &()).controller(
            Controller::new("idle").labels("never").reconcile(async |_: Arc<Widget>, _| Ok(Action::done())),
        ))
        .await;
    let (cx, stored) = (engine.context(), async || scene.list::<Widget>().await.remove(0));
    scene.widget("w", 1).await;
    let first = stored().await;
    scene.widget("w", 2).await;
    cx.set_status(&first, &json!({"phase": "Old"})).await.unwrap();
    assert_eq!(stored().await.phase(), "Old");
    scene.delete::<Widget>("w").await;
    scene.widget("w", 3).await;
    cx.set_status(&first, &json!({"phase": "Older"})).await.unwrap();
    assert_eq!(stored().await.phase(), "");
}

#[tokio::test]
async fn a_dry_run_is_checked_and_answered_and_changes_nothing() {
    let Some(scene) = Scene::new().await else { return };
    scene.put("a", "kept").await;
    let before = scene.list::<ConfigMap>().await;
    let found = live_then_replayed(&scene, with_maps, |_, cx| async move {
        let dry = cx.dry_run();
        let answers = [dry.create(&config_map("b", "created")).await?, dry.apply(&config_map("a", "applied")).await?];
        dry.delete(&answers[1]).await?;
        cx.delete_with::<ConfigMap>("a", &DeleteParams::default().dry_run()).await?;
        let is_checked = dry.create(&config_map("Not A Name", "")).await.is_err();
        let cached = cx.list::<ConfigMap>()?;
        Ok(json!([answers.each_ref().map(value), is_checked, cached.len(), value(&cached[0])]))
    })
    .await;
    assert_eq!((found, scene.list().await), (json!([["created", "applied"], true, 1, "kept"]), before));
}

#[tokio::test]
async fn a_live_list_reads_every_page_with_no_watch() {
    let Some(scene) = Scene::new().await else { return };
    scene.fill::<ConfigMap>(260, |index| json!({"metadata": {"labels": {"n": index.to_string()}}})).await;
    let declare = |controller: Controller<_>| app(controller.fetches::<ConfigMap>());
    let found = live_then_replayed(&scene, declare, |_, cx| async move {
        let here = Some(cx.key().namespace());
        let (all, some) =
            (cx.fetch_all::<ConfigMap>(here, "").await?, cx.fetch_all::<ConfigMap>(here, "n in (7,8)").await?);
        Ok(json!([all.len(), some.len(), problem(cx.fetch::<ConfigMap>("../secrets").await)]))
    })
    .await;
    assert_eq!(found, json!([260, 2, r#"cannot get a ConfigMap named "../secrets""#]));
    assert_eq!(scene.proxy.requests(Match::watches().resource("configmaps")).len(), 0);
}

#[tokio::test]
async fn dynamic_objects_are_read_and_written_like_typed_ones() {
    fn maps() -> Kind {
        Kind::namespaced("v1", "ConfigMap", "configmaps")
    }
    let Some(scene) = Scene::new().await else { return };
    let declare =
        |controller: Controller<_>| app(controller.watch(Watch::dynamic(maps())).access(maps(), Access::Write));
    let found = live_then_replayed(&scene, declare, |_, cx| async move {
        let map: DynamicObject = from_value(json!(config_map("a", "1")))?;
        cx.create(&map).await?;
        let dynamic = cx.dynamic(&maps());
        dynamic.patch::<DynamicObject>("a", Patch::Merge(json!({"data": {"value": "2"}}))).await?;
        let (untyped, typed) = (dynamic.list::<DynamicObject>()?, cx.list::<ConfigMap>()?);
        Ok(json!([untyped[0].data["data"]["value"], value(&typed[0]), cx.list::<DynamicObject>().is_err()]))
    })
    .await;
    assert_eq!(found, json!(["2", "2", true]));
}

#[tokio::test]
async fn a_failed_write_is_sent_once_and_its_failure_replays() {
    let Some(scene) = Scene::new().await else { return };
    scene.proxy.times(1, Match::writes(), Answer::status(503));
    scene.proxy.times(1, Match::writes(), Fault::LoseAnswer);
    let problems = live_then_replayed(&scene, with_maps, |_, cx| async move {
        Ok(json!([problem(cx.create(&config_map("a", "")).await), problem(cx.create(&config_map("b", "")).await)]))
    })
    .await;
    assert!(problems[0].as_str().unwrap().ends_with("(503)") && problems[1].as_str().unwrap().starts_with("no answer"));
    assert_eq!(scene.proxy.requests(Match::writes()).len(), 2);
}

#[tokio::test]
async fn any_text_survives_an_apply() {
    // The server reads an apply as YAML, which refuses some of these and takes others for line breaks.
    const TEXTS: [&str; 6] =
        ["a\u{85}b", "a \u{2028} b\u{2029}", "\u{7f}", "\u{9b}", "\u{feff}\u{ffff}", "\0\n é 🦀 \\u0041"];
    let Some(scene) = Scene::new().await else { return };
    let stored = live_then_replayed(&scene, with_maps, |_, cx| async move {
        let mut stored = Vec::new();
        for text in TEXTS {
            stored.push(
                cx.apply(&config_map("a", text)).await.map_or_else(|error| error.to_string(), |map| value(&map).into()),
            );
        }
        Ok(stored.into())
    })
    .await;
    assert_eq!(stored, json!(TEXTS));
}

#[tokio::test]
async fn a_live_list_takes_a_field_selector_and_objects_of_any_size() {
    let Some(scene) = Scene::new().await else { return };
    let large = "x".repeat(700_000);
    scene.fill::<Secret>(60, |_| json!({"stringData": {"value": large}})).await;
    let declare = |controller: Controller<Widget>| app(controller.fetches::<Secret>());
    let found = live_then_replayed(&scene, declare, |_, cx| async move {
        let all = cx.fetch_all::<Secret>(Some(cx.key().namespace()), "").await?;
        let one = cx.fetch_matching::<Secret>(Some(cx.key().namespace()), "", "metadata.name=n7").await?;
        Ok(json!([all.len(), Vec::from_iter(one.iter().map(Secret::name_any))]))
    })
    .await;
    assert_eq!(found, json!([60, ["n7"]]));
}

#[tokio::test]
async fn a_warning_is_logged_once_and_journaled_each_time() {
    let Some(scene) = Scene::new().await else { return };
    live_then_replayed(&scene, with_maps, |_, cx| async move {
        cx.create(&config_map("a", "")).await?;
        for value in ["1", "2"] {
            cx.patch::<ConfigMap>("a", Patch::Merge(json!({"data": {"value": value}, "misspelt": 1}))).await?;
        }
        Ok(Value::Null)
    })
    .await;
    let logged = scene.log.lines("the API server warns of patch ConfigMap");
    assert!(matches!(&logged[..], [line] if line.contains(r#"unknown field "misspelt""#)), "{logged:?}");
    let log = operator(&["journal", "log", scene.state.path(), "--json"]).exits(0).json_lines();
    assert_eq!(log.iter().filter(|line| line["record"] == "warning").count(), 2);
}

#[tokio::test]
async fn a_warning_that_may_quote_a_secret_is_withheld() {
    let Some(scene) = Scene::new().await else { return };
    let warning = Answer::status(400).header("warning", r#"299 - "the password hunter2 is weak""#);
    let _rule = scene.proxy.always(Match::any().resource("secrets"), warning);
    let declare = |controller: Controller<Widget>| app(controller.writes::<Secret>());
    live_then_replayed(&scene, declare, |_, cx| async move {
        Ok(problem(cx.create(&Secret { metadata: cx.child("a"), ..Secret::default() }).await).into())
    })
    .await;
    let told = format!("{} {:?}", scene.log.text(), scene.state.entries());
    assert!(told.contains("warning is withheld") && !told.contains("hunter2"), "{told}");
}

#[tokio::test]
async fn controllers_that_share_an_object_each_clean_up_once() {
    let Some(scene) = Scene::new().await else { return };
    let build = |seen: &Seen<String>| {
        let holder = |name: &'static str| {
            let clean_up = with(seen, move |map: Arc<ConfigMap>, _, seen| async move {
                seen.push(format!("{name} {}", map.name_any()));
                Ok(Action::done())
            });
            Controller::new(name).finalizer(&format!("example.com/{name}"), clean_up)
        };
        app(holder("a")).controller(holder("b")).controller(holder("c"))
    };
    let seen = Seen::new();
    let engine = scene.start(build(&seen)).await;
    scene.fill::<ConfigMap>(11, |_| json!({})).await;
    let wait_for = async |finalizers: usize| {
        eventually("the finalizers have settled", async || {
            let held: usize = scene.list::<ConfigMap>().await.iter().map(|map| map.finalizers().len()).sum();
            anyhow::ensure!(held == finalizers, "{held} are held");
            Ok(())
        })
        .await;
    };
    wait_for(33).await;
    scene.api::<ConfigMap>().delete_collection(&Default::default(), &Default::default()).await.unwrap();
    wait_for(0).await;
    engine.shutdown().await;
    assert_eq!(seen.all().len(), 33, "{:?}", seen.sorted());
    scene.state.assert_replays(|| build(&Seen::new()));
}

#[tokio::test]
async fn no_call_writes_an_owner_reference_that_cannot_reach_its_owner() {
    let Some(scene) = Scene::new().await else { return };
    let declare = |controller: Controller<Widget>| with_maps(controller.writes::<ClusterRole>());
    let found = live_then_replayed(&scene, declare, |_, cx| async move {
        let role = ClusterRole { metadata: cx.child("reader"), ..ClusterRole::default() };
        let mut far = ConfigMap { metadata: cx.child("far"), ..ConfigMap::default() };
        far.metadata.namespace = Some("default".into());
        let factory = Factory::from_existing(("default", "far"), |_| Ok(far.clone()));
        let of_maps = [
            problem(cx.apply(&far).await),
            problem(cx.create(&far).await),
            problem(cx.patch::<ConfigMap>(("default", "far"), Patch::Merge(&far)).await),
            problem(cx.ensure(factory).await),
        ];
        Ok(json!([problem(cx.apply(&role).await), of_maps]))
    })
    .await;
    let says = |problem: &Value, reason: &str| problem.as_str().is_some_and(|text| text.contains(reason));
    assert!(says(&found[0], "it is cluster-scoped"), "{found}");
    assert!((0..4).all(|call| says(&found[1][call], "it is in another namespace")), "{found}");
    assert_eq!(scene.proxy.requests(Match::writes()).len(), 0);
}

#[tokio::test]
async fn a_handler_reads_a_shared_value_or_is_told_how_to_add_it() {
    let Some(scene) = Scene::new().await else { return };
    let declare = |controller| app(controller).shared(7_u8);
    let found = live_then_replayed(&scene, declare, |_, cx| async move {
        Ok(json!([cx.shared::<u8>()?, problem(cx.shared::<bool>())]))
    })
    .await;
    assert_eq!(found, json!([7, "the app shares no value of type bool; add it with `App::shared`"]));
}
