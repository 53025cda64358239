//! A handler reads its own writes, however far the watch lags.

use decklog::Predicate;
use kube::api::{ObjectMeta, Patch};

use crate::support::*;

async fn keep_children(widget: Arc<Widget>, cx: Context) -> Result<Action> {
    let children = cx.list::<ConfigMap>()?;
    if children.len() < widget.spec.size {
        let metadata = ObjectMeta { name: None, generate_name: Some("child-".into()), ..cx.child("") };
        cx.create(&ConfigMap { metadata, ..ConfigMap::default() }).await?;
    } else if children.len() > widget.spec.size {
        cx.delete(&*children[0]).await?;
    } else {
        cx.set_status(&*widget, &WidgetStatus { phase: format!("has {}", children.len()) }).await?;
        return Ok(Action::done());
    }
    Ok(Action::requeue_after(Duration::ZERO))
}

async fn phase_becomes(scene: &Scene<'_>, phase: &str) {
    eventually(phase, async || {
        anyhow::ensure!(scene.api::<Widget>().get("w").await?.phase() == phase);
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn generated_children_come_to_the_wanted_number_despite_lag_and_a_lost_answer() {
    let Some(scene) = Scene::new().await else { return };
    let build = || app(Controller::new("parent").owns::<ConfigMap>().reconcile(keep_children));
    let child_writes = || Match::writes().resource("configmaps");
    let lag = scene.proxy.always(Match::watches().resource("configmaps"), Fault::Lag(5 * SECOND));
    let engine = scene.start(build()).await;
    let mut writes = 0;
    for (size, needed) in [(5, 5), (2, 3)] {
        let lost = scene.proxy.times(1, child_writes(), Fault::LoseAnswer);
        scene.widget("w", size).await;
        phase_becomes(&scene, &format!("has {size}")).await;
        writes += needed;
        assert_eq!((scene.list::<ConfigMap>().await.len(), lost.hits()), (size, 1));
    }
    lag.clear();
    let removals = || scene.state.entries().iter().filter(|e| matches!(e.record, Record::Removed { .. })).count();
    until("the watch has caught up", || removals() == 3).await;
    idle(&engine).await;
    engine.shutdown().await;
    assert_eq!(scene.proxy.requests(child_writes()).len(), writes);
    scene.state.assert_replays(build);
}

#[tokio::test]
async fn no_run_reads_a_status_that_a_later_write_replaced() {
    let Some(scene) = Scene::new().await else { return };
    let build = |seen: &Seen<String>| {
        app(Controller::new("phases").reconcile(with(seen, |widget: Arc<Widget>, cx, seen| async move {
            seen.push(widget.phase().into());
            for phase in ["Busy", "Ready"].into_iter().filter(|_| widget.phase() != "Ready") {
                cx.patch_status::<Widget>(cx.key(), Patch::Merge(json!({"status": {"phase": phase}}))).await?;
                assert_eq!(cx.get::<Widget>(cx.key())?.unwrap().phase(), phase);
                // Lets the two events arrive apart, with runs between them.
                cx.sleep(SECOND / 5).await;
            }
            Ok(Action::requeue_after(SECOND / 50))
        })))
    };
    let seen = Seen::new();
    scene.widget("w", 1).await;
    scene.proxy.always(Match::watches(), Fault::Lag(SECOND));
    let engine = scene.start(build(&seen)).await;
    let changes = || scene.state.entries().iter().filter(|e| matches!(e.record, Record::Changed { .. })).count();
    until("the watch has delivered both writes", || changes() == 3).await;
    seen.at_least(seen.all().len() + 1).await;
    engine.shutdown().await;
    let mut phases = seen.all();
    phases.dedup();
    assert_eq!(phases, ["", "Ready"]);
    scene.state.assert_replays(|| build(&Seen::new()));
}

#[tokio::test]
async fn a_selector_exit_and_a_last_finalizer_leave_the_cache_with_the_answer() {
    let Some(scene) = Scene::new().await else { return };
    scene.put_labelled("leaver", "1", json!({"in": "yes"})).await;
    let held = json!({"metadata": {"labels": {"in": "yes"}, "finalizers": ["test.decklog.dev/hold"]}});
    scene.apply::<ConfigMap>("held", held).await;
    scene.proxy.always(Match::watches(), Fault::Silence);
    let engine = scene.start(app(observer(&Seen::new()).labels("in"))).await;
    let (cx, at) = (engine.context(), |name| (&scene.namespace, name));
    let names = || cx.list::<ConfigMap>().unwrap().iter().map(|map| map.name_any()).collect::<Vec<_>>();

    cx.patch::<ConfigMap>(at("leaver"), Patch::Merge(json!({"metadata": {"labels": null}}))).await.unwrap();
    cx.delete(&*cx.get::<ConfigMap>(at("held")).unwrap().unwrap()).await.unwrap();
    assert_eq!(names(), ["held"]);
    assert!(cx.get::<ConfigMap>(at("held")).unwrap().unwrap().metadata.deletion_timestamp.is_some());
    cx.patch::<ConfigMap>(at("held"), Patch::Merge(json!({"metadata": {"finalizers": null}}))).await.unwrap();
    cx.patch::<ConfigMap>(at("leaver"), Patch::Merge(json!({"metadata": {"labels": {"in": "again"}}}))).await.unwrap();
    assert_eq!(names(), ["leaver"]);
}

#[tokio::test]
async fn a_handler_that_stamps_the_time_is_slowed_with_one_warning() {
    let Some(scene) = Scene::new().await else { return };
    let stamp = Controller::<Widget>::new("stamp").reconcile(|widget, cx| async move {
        cx.set_status(&*widget, &WidgetStatus { phase: cx.now().to_string() }).await.map(|()| Action::done())
    });
    let engine = scene.start(app(stamp)).await;
    scene.widget("w", 1).await;
    let warning = scene.log.line("slowing down").await;
    assert!(warning.contains(&format!("every run changes status.phase of {}/w", scene.namespace)), "{warning}");
    let warned_at = scene.state.runs().len();
    until("it has gone round some more", || scene.state.runs().len() >= warned_at + 5).await;
    engine.shutdown().await;
    let runs = scene.state.runs();
    let [.., before, last] = &runs[..] else { unreachable!() };
    assert!(last.time >= before.time + Duration::from_millis(400), "{runs:#?}");
    assert_eq!(scene.log.lines("slowing down").len(), 1);
}

#[tokio::test]
async fn a_recreated_object_starts_afresh() {
    let Some(scene) = Scene::new().await else { return };
    let seen = Seen::new();
    let note = |sign: &'static str| {
        with(&seen, move |widget: Arc<Widget>, _, seen| async move {
            seen.push(format!("{sign}{}", widget.spec.size));
            if sign.is_empty() { Err("it always fails".into()) } else { Ok(Action::done()) }
        })
    };
    let controller = Controller::new("fresh").when(Predicate::generation_changed());
    let engine = scene.start(app(controller.reconcile(note("")).on_deleted(note("-")))).await;
    for size in 1..=3 {
        // The second successor comes by a list, which shows no deletion and the same generation.
        let is_hidden = size == 3;
        if is_hidden {
            scene.proxy.on_open_watches(Match::watches(), Fault::Silence).await;
        }
        if size > 1 {
            scene.delete::<Widget>("w").await;
        }
        scene.widget("w", size).await;
        if is_hidden {
            scene.proxy.on_open_watches(Match::watches(), Fault::Expire).await;
        }
        until("it has failed often", || seen.all().iter().filter(|note| **note == size.to_string()).count() >= 4).await;
    }
    engine.shutdown().await;

    let mut notes = seen.all();
    notes.dedup();
    assert_eq!(notes, ["1", "-1", "2", "-2", "3"]);
    let counts = scene.state.entries().into_iter().filter_map(|entry| match entry.record {
        Record::Scheduled { schedule, .. } => Some(schedule.failures),
        _ => None,
    });
    assert_eq!(counts.filter(|failures| *failures == 1).count(), 3);
}

#[tokio::test]
async fn the_journal_shows_every_trigger_of_a_coalesced_run() {
    let Some(scene) = Scene::new().await else { return };
    let (gate, seen) = (Arc::new(tokio::sync::Semaphore::new(0)), Seen::new());
    let wait = with(&(gate.clone(), seen.clone()), |_: Arc<Widget>, _, (gate, seen)| async move {
        seen.push(());
        gate.acquire().await.map(|_| Action::done()).map_err(Into::into)
    });
    let to_widget = |map: &ConfigMap| [Key::new(&map.namespace().unwrap(), "w")];
    let engine = scene.start(app(Controller::new("gated").watches(to_widget).reconcile(wait))).await;
    scene.widget("w", 1).await;
    seen.at_least(1).await;
    for name in ["a", "b", "c"] {
        scene.put(name, "1").await;
    }
    let changes = || scene.state.entries().iter().filter(|e| matches!(e.record, Record::Changed { .. })).count();
    until("all three have arrived", || changes() == 4).await;
    assert_eq!(seen.all().len(), 1, "a key has one run at a time");
    gate.add_permits(1);
    seen.at_least(2).await;
    engine.shutdown().await;

    let log = operator(&["journal", "log", scene.state.path(), "--json"]).exits(0).json_lines();
    let runs: Vec<_> = log.iter().filter(|line| line["record"] == "run").collect();
    let changes = log.iter().filter(|line| line["record"] == "changed" && line["kind"] == "ConfigMap");
    let spell = |line: &Value| {
        format!("ConfigMap {}/{} (#{})", scene.namespace, line["name"].as_str().unwrap(), line["position"])
    };
    assert_eq!((runs.len(), &runs[1]["triggers"]), (2, &changes.map(spell).collect()));
}

#[tokio::test]
async fn a_status_that_a_run_sets_back_is_written() {
    let Some(scene) = Scene::new().await else { return };
    let seen = Seen::new();
    let busy_then_ready = with(&seen, |widget: Arc<Widget>, cx, seen| async move {
        for phase in ["Busy", "Ready"] {
            cx.set_status(&*widget, &WidgetStatus { phase: phase.into() }).await?;
        }
        seen.push(widget.spec.size);
        Ok(Action::done())
    });
    let controller = Controller::new("phases").when(Predicate::generation_changed()).reconcile(busy_then_ready);
    let _engine = scene.start(app(controller)).await;
    for size in [1, 2] {
        scene.widget("w", size).await;
        seen.has(size).await;
        assert_eq!(scene.api::<Widget>().get("w").await.unwrap().phase(), "Ready");
    }
}

#[tokio::test]
async fn no_predicate_hides_the_change_that_mends_an_object() {
    let Some(scene) = Scene::new().await else { return };
    let set_phase = async |phase: Value| {
        let request = kube::core::Request::new(<Widget as kube::Resource>::url_path(&(), Some(&scene.namespace)));
        let patch = request.patch_subresource(
            "status",
            "w",
            &Default::default(),
            &Patch::Merge(json!({"status": {"phase": phase}})),
        );
        scene.server.client().request_text(patch.unwrap()).await.unwrap();
    };
    scene.widget("w", 1).await;
    set_phase(json!(7)).await;
    let seen = Seen::new();
    let note = with(&seen, |widget: Arc<Widget>, _, seen| async move {
        seen.push(widget.phase().to_owned());
        Ok(Action::done())
    });
    let _engine =
        scene.start(app(Controller::new("phases").when(Predicate::generation_changed()).reconcile(note))).await;
    scene.log.line("status.phase").await;
    set_phase(json!("Mended")).await;
    seen.has("Mended").await;
}
