//! Watches that keep only some fields of each object.

use decklog::{Children, Ensured, Factory, StatusHandler};
use k8s_openapi::api::core::v1::Pod;
use kube::{api::Patch, core::PartialObjectMeta};

use crate::support::*;

const DROPPED: &str = "a-dropped-value";

async fn put(scene: &Scene<'_>, name: &str, value: &str) {
    let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": DROPPED, "note": "kept"});
    let data = json!({"value": value, "tls.crt": "public", "tls.key": DROPPED});
    scene.apply::<ConfigMap>(name, json!({"metadata": {"annotations": annotations}, "data": data})).await;
}

fn keys(map: &ConfigMap) -> String {
    Vec::from_iter(map.data.iter().flatten().map(|(key, _)| key.as_str())).join(" ")
}

async fn nothing<K>(_: Arc<K>, _: Context) -> Result<Action> {
    Ok(Action::done())
}

async fn refusal(scene: &Scene<'_>, app: App) -> String {
    app.start(scene.proxy.config(), scene.options()).await.err().expect("the start is refused").to_string()
}

#[tokio::test]
async fn dropped_fields_reach_no_cache_and_no_record_of_one() {
    let Some(scene) = Scene::new().await else { return };
    let build = |seen: &Seen<String>| {
        let handler = with(seen, |map: Arc<ConfigMap>, cx, seen| async move {
            cx.patch::<ConfigMap>(cx.key(), Patch::Merge(json!({"metadata": {"labels": {"seen": "yes"}}}))).await?;
            let written = cx.get::<ConfigMap>(cx.key())?.unwrap();
            seen.push(format!("{}: {}; {} {:?}", map.name_any(), keys(&map), keys(&written), written.annotations()));
            Ok(Action::done())
        });
        app(Controller::new("certificates").keep(["data.tls.crt"]).reconcile(handler))
    };
    put(&scene, "listed", "1").await;
    let seen = Seen::new();
    let engine = scene.start(build(&seen)).await;
    put(&scene, "watched", "1").await;
    seen.has(r#"listed: tls.crt; tls.crt {"note": "kept"}"#).await;
    seen.has(r#"watched: tls.crt; tls.crt {"note": "kept"}"#).await;
    engine.shutdown().await;

    let entries = scene.state.entries();
    let stored: Vec<_> = entries.iter().flat_map(|entry| entry.record.objects()).map(|it| it.stored_value()).collect();
    assert!(stored.len() >= 4 && stored.iter().all(|object| !object.to_string().contains(DROPPED)), "{stored:?}");
    let got = operator(&["journal", "get", scene.state.path(), "cm/listed", "--json"]).exits(0);
    assert_eq!(serde_json::from_str::<Value>(&got.stdout).unwrap()["data"], json!({"tls.crt": "public"}));
    assert!(got.stderr.contains("kept only some fields"), "{}", got.stderr);
    scene.state.assert_replays(|| build(&Seen::new()));
}

#[tokio::test]
async fn a_field_selector_may_name_a_field_that_is_dropped() {
    let Some(scene) = Scene::new().await else { return };
    let containers = json!([{"name": "web", "image": "nginx"}, {"name": "log", "image": "vector"}]);
    scene.apply::<Pod>("a", json!({"spec": {"nodeName": "node-1", "containers": containers}})).await;
    let seen = Seen::new();
    let handler = with(&seen, |_: Arc<Pod>, cx, seen| async move {
        cx.patch::<Pod>(cx.key(), Patch::Merge(json!({"metadata": {"labels": {"seen": "yes"}}}))).await?;
        let spec = cx.get::<Pod>(cx.key())?.unwrap().spec.clone().unwrap();
        seen.push((spec.node_name, Vec::from_iter(spec.containers.into_iter().flat_map(|it| it.image))));
        Ok(Action::done())
    });
    let pods = Watch::new().fields("spec.nodeName=node-1").keep(["spec.containers.image"]);
    let _engine = scene.start(app(Controller::on("images", pods).reconcile(handler))).await;
    assert_eq!(seen.at_least(1).await[0], (None, vec!["nginx".into(), "vector".into()]));
}

#[tokio::test]
async fn what_cannot_work_is_refused_at_the_start() {
    let Some(scene) = Scene::new().await else { return };
    let widgets = |path: &str| Controller::<Widget>::new("widgets").keep([path]);
    let status = StatusHandler::<Widget, Value>::new(async |_, _, _| Ok(Action::done()));
    let some_whole = Watch::<Widget>::new().labels("important");
    let names = Controller::<PartialObjectMeta<Widget>>::new("names").keep(["spec"]);
    for (app, expected) in [
        (app(widgets("spec.sise").reconcile(nothing)), r#"spec has no field "sise", only size"#),
        (app(widgets("spec.parts[0]").reconcile(nothing)), "without an index"),
        (app(widgets("status.phase").status(status)), r#"add "status" to `keep`"#),
        (app(widgets("spec").watch(some_whole).reconcile(nothing)), "give both a `keep`"),
        (app(names.reconcile(nothing)), "watch the full type"),
        (App::new("test", &()).cache(Watch::<Pod>::new().keep(["spec.nodename"])), r#"no field "nodename""#),
    ] {
        let refusal = refusal(&scene, app).await;
        assert!(refusal.contains(expected), "{refusal}");
    }
}

#[tokio::test]
async fn a_required_field_that_is_dropped_is_named_with_the_remedy() {
    let Some(scene) = Scene::new().await else { return };
    scene.apply::<Widget>("a", json!({"spec": {"size": 1}})).await;
    let status = Patch::Merge(json!({"status": {"phase": "Up"}}));
    scene.api::<Widget>().patch_status("a", &Default::default(), &status).await.unwrap();
    let _engine = scene.start(app(Controller::<Widget>::new("widgets").keep(["status"]).reconcile(nothing))).await;
    let line = scene.log.line("cannot decode Widget").await;
    assert!(line.contains("keeps only status"), "{line}");
}

#[tokio::test]
async fn a_controller_reads_a_kind_in_one_shape() {
    let Some(scene) = Scene::new().await else { return };
    put(&scene, "a", "1").await;
    let seen = Seen::new();
    let reader = |name: &'static str, other: Watch<ConfigMap>| {
        let handler = with(&seen, move |map: Arc<ConfigMap>, cx, seen| async move {
            seen.push(format!("{name}: {}; {}", keys(&map), keys(&cx.list::<ConfigMap>()?[0])));
            Ok(Action::done())
        });
        Controller::new(name).keep(["data.value"]).watch(other).reconcile(handler)
    };
    let both = app(reader("trimmed", Watch::new().keep(["data.tls.crt"]))).controller(reader("whole", Watch::new()));
    let engine = scene.start(both).await;
    seen.at_least(2).await;
    let whole = "tls.crt tls.key value";
    assert_eq!(seen.sorted(), ["trimmed: tls.crt value; tls.crt value".into(), format!("whole: {whole}; {whole}")]);
    assert_eq!(scene.proxy.requests(Match::lists()).len(), 2);

    // The host service reads the fullest cache, and is told when none is.
    let read = || engine.context().get::<ConfigMap>((&scene.namespace, "a")).map(|map| keys(&map.unwrap()));
    assert_eq!(read().unwrap(), whole);
    engine.remove("whole").await.unwrap();
    assert_eq!(read().unwrap(), "tls.crt value");
    engine.add(Controller::<ConfigMap>::new("keys").keep(["data.tls.key"]).reconcile(nothing)).await.unwrap();
    let refusal = read().unwrap_err().to_string();
    assert!(refusal.contains("App::cache"), "{refusal}");
}

#[tokio::test]
async fn no_write_erases_a_dropped_field() {
    let Some(scene) = Scene::new().await else { return };
    put(&scene, "a", "1").await;
    let build = |seen: &Seen<Vec<String>>| {
        let handler = with(seen, |map: Arc<ConfigMap>, cx, seen| async move {
            let refusals = [
                cx.replace(&*map).await.unwrap_err(),
                cx.replace_status(&*map).await.unwrap_err(),
                cx.apply(&*map).await.unwrap_err(),
                cx.patch::<ConfigMap>(cx.key(), Patch::Apply(&*map)).await.unwrap_err(),
                cx.apply_children(&Children::new().with(&*map)).await.unwrap_err(),
                cx.set_status(&*map, &json!({})).await.unwrap_err(),
            ];
            let edit = Factory::<ConfigMap>::update_only("a", |map| {
                let data = map.data.get_or_insert_default();
                data.insert("value".into(), format!("{} keys", data.len()));
                Ok(())
            });
            if let Ensured::Unchanged(_) = cx.ensure(edit).await? {
                seen.push(refusals.iter().map(ToString::to_string).collect());
            }
            Ok(Action::done())
        });
        let maps = Controller::new("maps").keep(["data.value"]).finalizer("test.decklog.dev/hold", nothing);
        app(maps.watch(Watch::<ConfigMap>::new().keep(["data.value"]).triggers_owner()).reconcile(handler))
    };
    let seen = Seen::new();
    let engine = scene.start(build(&seen)).await;
    for refusal in &seen.at_least(1).await[0] {
        assert!(refusal.contains("maps keeps only data.value") && refusal.contains("`patch"), "{refusal}");
    }
    let live = scene.api::<ConfigMap>().get("a").await.unwrap();
    assert_eq!(json!(live.data), json!({"value": "3 keys", "tls.crt": "public", "tls.key": DROPPED}));
    assert_eq!((live.annotations().len(), live.finalizers().len()), (2, 1));
    idle(&engine).await;
    engine.shutdown().await;
    scene.state.assert_replays(|| build(&Seen::new()));
}

#[tokio::test]
async fn a_child_is_compared_whole_and_a_kept_status_is_written_once() {
    let Some(scene) = Scene::new().await else { return };
    scene.apply::<Widget>("a", json!({"spec": {"size": 1, "note": DROPPED}})).await;
    let seen = Seen::new();
    let handler = with(&seen, |widget: Arc<Widget>, cx, seen| async move {
        let changes = cx.apply_children(&Children::new().with(&config_map("child", "wanted"))).await?;
        cx.set_status(&*widget, &WidgetStatus { phase: "Up".into() }).await?;
        seen.push(Vec::from_iter(changes.iter().map(|it| format!("{:?} {}", it.action, it.fields.len()))).concat());
        Ok(Action::done())
    });
    let children = Watch::<ConfigMap>::new().keep(["immutable"]).triggers_owner();
    let widgets = Controller::new("widgets").keep(["spec.size", "status"]).watch(children).writes::<ConfigMap>();
    let engine = scene.start(app(widgets.reconcile(handler))).await;
    seen.has("Create 0").await;
    seen.has("").await;
    scene.put("child", "drifted").await;
    seen.has("Update 1").await;
    idle(&engine).await;
    engine.shutdown().await;
    assert_eq!(value(&scene.api::<ConfigMap>().get("child").await.unwrap()), "wanted");

    let runs = scene.state.runs();
    let requests = runs.iter().flat_map(|run| &run.steps).flat_map(|step| step.request());
    let sent: Vec<_> = requests.filter(|request| request.is_write() || request.is_dry_run()).collect();
    assert_eq!(sent.iter().filter(|request| request.subresource.is_some()).count(), 1, "{sent:#?}");
    assert_eq!(sent.iter().filter(|request| request.key.name() == "child" && request.is_dry_run()).count(), 1);
}

#[tokio::test]
async fn a_change_of_fields_between_restarts_loses_no_deletion_and_invents_none() {
    let Some(scene) = Scene::new().await else { return };
    // Gives the deletions that one life of the engine is told of.
    let live = async |paths: Option<&[&str]>| {
        let seen = Seen::new();
        let controller = match paths {
            Some(paths) => observer(&seen).keep(paths.iter().copied()),
            None => observer(&seen),
        };
        // It goes on using the cache that the observer leaves.
        let bystander = Controller::<ConfigMap>::new("bystander").reconcile(nothing);
        let engine = scene.start(app(controller).controller(bystander)).await;
        seen.has("stays=1").await;
        idle(&engine).await;
        engine.shutdown().await;
        Vec::from_iter(seen.sorted().into_iter().filter(|note| note.starts_with('-')))
    };
    for name in ["stays", "first", "remade", "second", "third"] {
        put(&scene, name, "1").await;
    }
    assert_eq!(live(None).await, [""; 0]);

    scene.delete::<ConfigMap>("first").await;
    scene.delete::<ConfigMap>("remade").await;
    put(&scene, "remade", "2").await;
    assert_eq!(live(Some(&["data.value"])).await, ["-first=1", "-remade=1"]);
    assert_eq!(live(Some(&["data.value"])).await, [""; 0]);

    scene.delete::<ConfigMap>("second").await;
    assert_eq!(live(Some(&["data.value", "data.tls.crt"])).await, ["-second=1"]);

    scene.delete::<ConfigMap>("third").await;
    assert_eq!(live(None).await, ["-third=1"]);
}
