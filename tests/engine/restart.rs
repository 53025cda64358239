//! What a restart keeps, finds out and never trusts.

use std::{fs, os::unix::fs::PermissionsExt};

use decklog::{Kind, Options};
use kube::api::DynamicObject;

use decklog_store::{
    journal::{History, Moment},
    storage,
};

use crate::support::*;

/// Runs the observer until it has nothing left to do, and gives what it noted.
async fn observe(scene: &Scene<'_>, options: Options) -> Vec<String> {
    let seen = Seen::new();
    let engine = scene.start_with(app(observer(&seen)), options).await;
    idle(&engine).await;
    engine.shutdown().await;
    seen.sorted()
}

#[tokio::test]
async fn what_happened_while_down_is_seen_and_nothing_runs_before_the_list() {
    let Some(scene) = Scene::new().await else { return };
    for name in ["same", "changed", "deleted", "recreated"] {
        scene.put(name, "old").await;
    }
    observe(&scene, scene.options()).await;
    scene.delete::<ConfigMap>("deleted").await;
    scene.delete::<ConfigMap>("recreated").await;
    for name in ["changed", "recreated", "created"] {
        scene.put(name, "new").await;
    }

    let (seen, stall) = (Seen::new(), scene.proxy.always(Match::lists(), Fault::Stall));
    let engine = app(observer(&seen)).start(scene.proxy.config(), scene.options()).await.unwrap();
    stall.wait_for_hits(1).await;
    engine.context().enqueue("observer", (&scene.namespace, "changed")).unwrap();
    let unconfirmed = engine.context().get::<ConfigMap>((&scene.namespace, "changed")).unwrap_err();
    assert!(unconfirmed.to_string().contains("has not been synced"), "{unconfirmed}");
    assert_eq!((engine.status().caches[0].objects, seen.all().len()), (4, 0));
    stall.clear();
    let order = seen.at_least(6).await;
    engine.shutdown().await;

    let expected = ["-deleted=old", "-recreated=old", "changed=new", "created=new", "recreated=new", "same=old"];
    assert_eq!(seen.sorted(), expected);
    assert_eq!(order.iter().find(|note| note.contains("recreated")).unwrap(), "-recreated=old");
    scene.state.assert_replays(|| app(observer(&Seen::new())));
}

#[tokio::test]
async fn a_restart_with_nothing_changed_fetches_no_bodies() {
    let Some(scene) = Scene::new().await else { return };
    scene.fill::<ConfigMap>(30, |index| json!({"data": {"value": index.to_string()}})).await;
    let first = observe(&scene, scene.options()).await;
    let bodies = || {
        let with_bodies = |requests: Match| requests.resource("configmaps").and(|r| !r.accept().contains("as=Partial"));
        [Match::lists(), Match::gets()].map(|requests| scene.proxy.requests(with_bodies(requests)).len())
    };
    assert_eq!((first.len(), bodies()), (30, [1, 0]));

    assert_eq!(observe(&scene, scene.options()).await, first);
    fs::remove_dir_all(format!("{}/snapshot", scene.state.path())).unwrap();
    assert_eq!(observe(&scene, scene.options()).await, first, "from the journal alone");
    assert_eq!(bodies(), [1, 0]);

    scene.put("n7", "new").await;
    assert!(observe(&scene, scene.options()).await.contains(&"n7=new".into()));
    assert_eq!(bodies(), [1, 1]);
}

#[tokio::test]
async fn another_cluster_gives_no_deletion_and_none_of_the_first_ones_content() {
    let (Some(first), Some(other)) = (Scene::new().await, second_server().await) else { return };
    let second = Scene::on(other).await;
    for (scene, value) in [(&first, "first"), (&second, "second")] {
        scene.put_labelled("both", value, json!({"moved": "yes"})).await;
        scene.put_labelled(value, "only", json!({"moved": "yes"})).await;
    }
    let options = || Options::new().labels("moved").state_dir(first.state.path());
    assert_eq!(observe(&first, options()).await, ["both=first", "first=only"]);
    assert_eq!(observe(&second, options()).await, ["both=second", "second=only"]);
    assert!(!first.state.entries().iter().any(|entry| matches!(entry.record, Record::DeletionPending { .. })));
}

#[tokio::test]
async fn without_the_clusters_identity_nothing_counts_as_deleted() {
    let Some(scene) = Scene::new().await else { return };
    scene.proxy.always(Match::gets().name("kube-system"), Answer::status(403));
    scene.put("a", "1").await;
    observe(&scene, scene.options()).await;
    scene.delete::<ConfigMap>("a").await;
    assert_eq!(observe(&scene, scene.options()).await, [""; 0]);
    scene.log.line("cannot tell which cluster this is").await;
}

#[tokio::test]
async fn another_selector_gives_no_deletion_and_no_outdated_content() {
    let Some(scene) = Scene::new().await else { return };
    for (name, team) in [("a", "red"), ("b", "blue"), ("c", "red")] {
        scene.put_labelled(name, "1", json!({"team": team})).await;
    }
    assert_eq!(observe(&scene, scene.options()).await, ["a=1", "b=1", "c=1"]);
    assert_eq!(observe(&scene, scene.options().labels("team=red")).await, ["a=1", "c=1"]);
    scene.put_labelled("a", "2", json!({"team": "red"})).await;
    scene.put_labelled("c", "2", json!({"team": "blue"})).await;
    assert_eq!(observe(&scene, scene.options().labels("team=blue")).await, ["b=1", "c=2"]);
    assert_eq!(observe(&scene, scene.options().labels("team=red")).await, ["a=2"]);
}

#[tokio::test]
async fn a_new_default_in_a_crd_is_seen_although_no_version_changed() {
    const GROUP: &str = "defaults.decklog.dev";
    let Some(scene) = Scene::new().await else { return };
    let published = async || {
        let index: Value = serde_json::from_str(&scene.server.kubectl(&["get", "--raw", "/openapi/v3"]).await).unwrap();
        index["paths"][format!("apis/{GROUP}/v1")].clone()
    };
    let install = async |properties| {
        let before = published().await;
        scene.server.install_crd(&open_crd(GROUP, properties)).await;
        eventually("the schema is published", async || {
            anyhow::ensure!(published().await != before);
            Ok(())
        })
        .await;
    };
    let colours = |seen: &Seen<Value>| {
        let watch = Watch::dynamic(Kind::namespaced(&format!("{GROUP}/v1"), "Widget", "widgets"));
        let note = with(seen, |widget: Arc<DynamicObject>, _, seen| async move {
            seen.push(widget.data["spec"]["colour"].clone());
            Ok(Action::done())
        });
        app(Controller::on("colours", watch).reconcile(note).on_deleted(async |_, _| panic!("nothing is deleted")))
    };
    install(json!({})).await;
    let widget = json!({"apiVersion": format!("{GROUP}/v1"), "kind": "Widget", "metadata": {"name": "a"}, "spec": {}});
    let file = scene.state.beside("widget.json", widget.to_string());
    scene.server.kubectl(&["create", "-n", &scene.namespace, "-f", &file]).await;
    let seen = Seen::new();
    let engine = scene.start(colours(&seen)).await;
    seen.at_least(1).await;
    engine.shutdown().await;

    install(json!({"colour": {"type": "string", "default": "red"}})).await;
    let engine = scene.start(colours(&seen)).await;
    assert_eq!(seen.at_least(2).await, [Value::Null, "red".into()]);
    install(json!({"colour": {"type": "string", "default": "blue"}})).await;
    seen.has("blue").await;
    engine.shutdown().await;
    assert!(scene.state.runs().iter().all(|run| run.start.delivery.is_none()));
}

#[tokio::test]
async fn requeue_times_and_failure_counts_survive() {
    let Some(scene) = Scene::new().await else { return };
    let handler = |is_restarted: bool| {
        app(Controller::<ConfigMap>::new("timers").reconcile(move |map, cx| async move {
            match value(&map) {
                "fail" => Err("not today".into()),
                _ if is_restarted => Ok(Action::done()),
                "requeue" => Ok(Action::requeue_after(4 * SECOND)),
                _ => cx.enqueue_after("timers", cx.key(), 4 * SECOND).map(|()| Action::done()),
            }
        }))
    };
    let failures = || {
        let counts = scene.state.entries().into_iter().filter_map(|entry| match entry.record {
            Record::Scheduled { key, schedule, .. } if key.name() == "fail" => Some(schedule.failures),
            _ => None,
        });
        counts.collect::<Vec<_>>()
    };
    let engine = scene.start(handler(false)).await;
    for name in ["fail", "requeue", "enqueue"] {
        scene.put(name, name).await;
    }
    let has_run = |name: &str| scene.state.runs().iter().any(|run| run.start.key.name() == name);
    until("each has run", || failures().len() >= 3 && has_run("requeue") && has_run("enqueue")).await;
    engine.shutdown().await;
    let (stopped_at, failed) = (engine.status().position, failures().len());

    let engine = scene.start(handler(true)).await;
    for (name, timer) in [("requeue", Trigger::Requeue), ("enqueue", Trigger::Enqueued(None))] {
        let runs = || scene.state.runs().into_iter().filter(|run| run.start.key.name() == name).collect::<Vec<_>>();
        let is_timed = |run: &Run| run.id > stopped_at && run.start.triggers.contains(&timer);
        until("the timer from before the restart has fired", || runs().iter().any(is_timed)).await;
        let runs = runs();
        assert!(runs.iter().find(|run| is_timed(run)).unwrap().time >= runs[0].time + 4 * SECOND);
    }
    engine.shutdown().await;
    let counts = failures();
    assert!(counts.len() > failed && counts.iter().copied().eq(1..=counts.len() as u32), "{counts:?}");
}

#[tokio::test]
async fn a_shutdown_finishes_its_runs_and_frees_the_directory_at_once() {
    let Some(scene) = Scene::new().await else { return };
    scene.put("a", "1").await;
    let slow = |seen: &Seen<()>| {
        app(Controller::<ConfigMap>::new("slow").reconcile(with(seen, |_, cx, seen| async move {
            seen.push(());
            cx.sleep(SECOND / 10).await;
            Ok(Action::done())
        })))
    };
    let seen = Seen::new();
    for round in 1..=5 {
        let engine = scene.start(slow(&seen)).await;
        seen.at_least(round).await;
        engine.shutdown().await;
        assert!(matches!(scene.state.entries().last().unwrap().record, Record::Stopped));
    }
    until("no watch is left open", || scene.proxy.open_watches(Match::any()) == 0).await;
    assert!(scene.state.runs().iter().all(|run| run.outcome == Some(Outcome::Done)));
    assert_eq!(scene.log.lines("WARN"), [""; 0]);
    scene.state.assert_replays(|| slow(&Seen::new()));
}

#[tokio::test]
async fn the_state_directory_is_private() {
    let Some(scene) = Scene::new().await else { return };
    fs::create_dir(scene.state.path()).unwrap();
    fs::set_permissions(scene.state.path(), fs::Permissions::from_mode(0o755)).unwrap();
    scene.put("a", "1").await;
    observe(&scene, scene.options()).await;
    let tree = scene.state.tree();
    assert!(tree.keys().any(|path| path.ends_with("snapshot/db")));
    for path in tree.keys() {
        let mode = path.metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!(mode, if path.is_dir() { 0o700 } else { 0o600 }, "{path:?}");
    }
}

#[tokio::test]
async fn a_damaged_snapshot_and_journal_cost_a_gap_and_no_correctness() {
    let Some(scene) = Scene::new().await else { return };
    scene.fill::<ConfigMap>(20, |index| json!({"data": {"value": index.to_string()}})).await;
    let truth = observe(&scene, scene.options()).await;
    for path in [scene.state.segment(), format!("{}/snapshot/db", scene.state.path()).into()] {
        let mut bytes = fs::read(&path).unwrap();
        bytes.iter_mut().skip(100).step_by(50).for_each(|byte| *byte ^= 1);
        fs::write(path, bytes).unwrap();
    }
    assert_eq!(observe(&scene, scene.options()).await, truth);
    let report = operator(&["journal", "verify", scene.state.path()]).exits(1).stdout;
    assert!(report.contains("damaged: ") && report.contains("gap before"), "{report}");
    let (summary, reports) = scene.state.replay(|| app(observer(&Seen::new())));
    let last = &reports[reports.len() - 20..];
    assert!(last.iter().all(|report| report.verdict == decklog::replay::Verdict::Identical), "{summary:#?}");
}

#[test]
fn the_work_of_a_removed_controller_is_dropped_after_ten_minutes() {
    use decklog::sim::{Scenario, Sim};
    let waiter =
        |name: &str| Controller::<ConfigMap>::new(name).reconcile(async |_, _| Ok(Action::requeue_after(100 * HOUR)));
    let script = async move |sim: &Sim| {
        sim.apply(&config_map("a", "")).await?;
        for name in ["back", "gone"] {
            sim.engine().await.add(waiter(name)).await?;
            sim.advance(HOUR).await;
            sim.engine().await.remove(name).await?;
            sim.advance(HOUR / 12).await;
            if name == "back" {
                sim.engine().await.add(waiter(name)).await?;
            }
        }
        sim.advance(HOUR).await;
        Ok(())
    };
    let build = move || app(waiter("stays")).added_controllers(move |name, _| Some(waiter(name)));
    let (trial, state) = (Scenario::new("retired", build, script).trial(0, &[]), StateDir::new());
    assert!(trial.problem.is_none(), "{:?}", trial.problem);
    trial.save(state.path().as_ref()).unwrap();
    let mut history = History::open(storage::open(state.path().as_ref()).unwrap()).unwrap();
    let end = history.advance_to(Moment::END).unwrap();
    assert_eq!(["stays", "back", "gone"].map(|name| end.work(&name.into()).count()), [1, 1, 0]);
}

#[test]
fn a_controller_that_cannot_start_keeps_no_name_that_has_come_and_gone() {
    use decklog::sim::{Scenario, Sim};
    let script = async |sim: &Sim| {
        sim.advance(SECOND).await;
        for number in 0..50 {
            sim.apply(&config_map(&format!("n{number}"), "")).await?;
            sim.advance(SECOND).await;
            if number > 0 {
                sim.delete::<ConfigMap>(format!("n{number}")).await?;
            }
        }
        sim.advance(SECOND).await;
        assert_eq!(sim.engine().await.status().controllers[0].waiting, 1);
        sim.apply(&open_crd("test.decklog.dev", json!({}))).await
    };
    let build =
        || app(Controller::<ConfigMap>::new("waits").reads::<Widget>().reconcile(async |_, _| Ok(Action::done())));
    Scenario::new("unserved", build, script).test();
}
