//! No trigger is lost to a predicate that passes only updates, and none is kept for an object that has gone.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use decklog::{
    Predicate,
    sim::{Scenario, Sim},
};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Secret};

use crate::{production::election, support::*};

fn is_update() -> Predicate<ConfigMap> {
    Predicate::new(|old: Option<&ConfigMap>, new| old.zip(new).is_some_and(|(a, b)| a.data != b.data))
}

/// Notes `name=value` for each update, but for objects that are labelled as ignored.
fn updates(seen: &Seen<String>) -> Controller<ConfigMap> {
    observer(seen).when(is_update()).when(!Predicate::labels_match("ignored"))
}

#[tokio::test]
async fn an_update_that_a_standby_saw_is_run_at_its_takeover() {
    let Some(scene) = Scene::new().await else { return };
    let hold = async |holder: &str| {
        scene.apply::<Lease>("lease", json!({"spec": {"holderIdentity": holder, "leaseDurationSeconds": 3600}})).await;
    };
    tokio::join!(hold("another"), scene.put("a", "1"), scene.put("unchanged", "1"));
    let seen = Seen::new();
    let engine =
        scene.start_with(app(updates(&seen)), scene.options().leader_election(election(&scene, "lease"))).await;
    scene.put("a", "2").await;
    let cached = || engine.context().get::<ConfigMap>((&scene.namespace, "a")).unwrap().unwrap();
    until("the standby's cache follows", || value(&cached()) == "2").await;
    hold("").await;
    seen.has("a=2").await;
    idle(&engine).await;
    assert_eq!(seen.all(), ["a=2"]);
}

#[test]
fn an_update_that_waits_in_line_is_run_after_a_crash_and_after_a_stop() {
    for is_crash in [true, false] {
        let seen = Seen::new();
        let script = async move |sim: &Sim| {
            for (name, text) in [("a", "1"), ("unchanged", "1"), ("a", "2"), ("a", "3")] {
                sim.apply(&config_map(name, text)).await?;
                sim.advance(2 * SECOND).await;
            }
            for _ in 0..2 {
                if is_crash {
                    sim.crash()
                } else {
                    sim.stop().await
                }
                sim.start().await;
                sim.advance(2 * SECOND).await;
            }
            Ok(())
        };
        let noted = seen.clone();
        let build = move || app(updates(&noted).min_interval(HOUR));
        let trial = Scenario::new("in line", build, script).trial(0, &[]);
        assert!(trial.problem.is_none(), "{:?}", trial.problem);
        // The trial replays its runs.
        assert_eq!(seen.all(), ["a=2", "a=3", "a=2", "a=3"]);
    }
}

#[test]
fn an_event_handler_gets_an_update_that_was_waiting_at_a_crash() {
    let script = async |sim: &Sim| {
        for text in ["1", "2", "3"] {
            sim.apply(&config_map("a", text)).await?;
            sim.advance(2 * SECOND).await;
        }
        sim.crash();
        sim.start().await;
        sim.advance(2 * SECOND).await;
        Ok(())
    };
    let seen = Seen::new();
    let noted = seen.clone();
    let build = move || {
        let seen = noted.clone();
        let note = move |old: Arc<ConfigMap>, new: Arc<ConfigMap>, _| {
            seen.push(format!("{}>{}", value(&old), value(&new)));
            std::future::ready(Ok(Action::done()))
        };
        app(Controller::new("updates").when(is_update()).min_interval(HOUR).on_updated(note))
    };
    let trial = Scenario::new("event in line", build, script).trial(0, &[]);
    assert!(trial.problem.is_none(), "{:?}", trial.problem);
    assert_eq!(seen.all()[..2], ["1>2", "3>3"]);
}

#[test]
fn a_requeue_whose_run_was_interrupted_by_a_stop_is_run_at_the_next_start() {
    let script = async |sim: &Sim| {
        for text in ["1", "2"] {
            sim.apply(&config_map("a", text)).await?;
            sim.advance(SECOND).await;
        }
        sim.advance(10 * SECOND).await;
        sim.stop().await;
        sim.start().await;
        sim.advance(SECOND).await;
        assert_eq!(sim.engine().await.status().controllers[0].running.len(), 1);
        sim.delete::<ConfigMap>("a").await?;
        sim.advance(HOUR).await;
        Ok(())
    };
    let poll = async |map: Arc<ConfigMap>, cx: Context| {
        if map.annotations().contains_key("polled") {
            cx.sleep(HOUR / 12).await;
            return Ok(Action::done());
        }
        let mark = json!({"metadata": {"annotations": {"polled": "yes"}}});
        cx.patch::<ConfigMap>("a", kube::api::Patch::Merge(mark)).await?;
        Ok(Action::requeue_after(5 * SECOND))
    };
    let build = move || app(Controller::new("poller").when(is_update()).reconcile(poll));
    let trial = Scenario::new("interrupted", build, script).trial(0, &[]);
    assert!(trial.problem.is_none(), "{:?}", trial.problem);
}

#[tokio::test]
async fn a_key_that_is_enqueued_before_the_first_list_is_run() {
    let Some(scene) = Scene::new().await else { return };
    tokio::join!(scene.put("a", "1"), scene.put("b", "1"));
    scene.proxy.always(Match::lists().resource("configmaps"), Fault::Answer(Answer::status(503)));
    let seen = Seen::new();
    let engine = app(updates(&seen)).start(scene.proxy.config(), scene.options()).await.unwrap();
    engine.context().enqueue("observer", (&scene.namespace, "a")).unwrap();
    scene.log.line("cannot watch").await;
    scene.proxy.clear();
    seen.has("a=1").await;
    idle(&engine).await;
    assert_eq!(seen.all(), ["a=1"]);
}

#[tokio::test]
async fn an_update_that_the_predicate_had_not_got_to_is_found_in_the_journal() {
    let Some(scene) = Scene::new().await else { return };
    tokio::join!(scene.put("a", "1"), scene.put("b", "1"), scene.put("unchanged", "1"), scene.put("gone", "1"));
    let (seen, is_stuck) = (Seen::new(), Arc::new(AtomicBool::new(false)));
    let stuck = is_stuck.clone();
    let sticks = Predicate::new(move |old: Option<&ConfigMap>, _| {
        stuck.fetch_or(old.is_some(), SeqCst);
        while old.is_some() && stuck.load(SeqCst) {
            std::thread::park();
        }
        true
    });
    let timeouts = Timeouts { drain: SECOND / 10, ..Timeouts::default() };
    let engine = scene.start_with(app(observer(&seen).when(sticks)), scene.options().timeouts(timeouts)).await;
    seen.at_least(4).await;
    scene.put("a", "2").await;
    until("the predicate is stuck", || is_stuck.load(SeqCst)).await;
    scene.put("b", "2").await;
    scene.put("new", "1").await;
    scene.delete::<ConfigMap>("gone").await;
    until("the cache follows", || engine.context().get::<ConfigMap>((&scene.namespace, "gone")).unwrap().is_none())
        .await;
    engine.shutdown().await;

    let seen = Seen::new();
    let engine = scene.start(app(updates(&seen))).await;
    seen.at_least(2).await;
    idle(&engine).await;
    assert_eq!(seen.sorted(), ["a=2", "b=2"]);
}

#[tokio::test]
async fn a_map_function_that_fails_triggers_every_object_but_those_that_labels_rule_out() {
    let Some(scene) = Scene::new().await else { return };
    tokio::join!(scene.put("a", "1"), scene.put_labelled("b", "1", json!({"ignored": "yes"})));
    let seen = Seen::new();
    let fails = Watch::<Secret>::new().triggers(|_, _| Err::<[Key; 0], _>("it cannot tell".into()));
    let engine = scene.start(app(updates(&seen).watch(fails))).await;
    until("it watches", || engine.status().caches.iter().all(|cache| cache.watching)).await;
    scene.apply::<Secret>("s", json!({})).await;
    seen.has("a=1").await;
    idle(&engine).await;
    assert_eq!(seen.all(), ["a=1"]);
}

#[test]
fn a_controller_whose_runs_are_stuck_keeps_no_name_that_has_come_and_gone() {
    let script = async |sim: &Sim| {
        sim.apply(&config_map("stuck", "")).await?;
        sim.advance(SECOND).await;
        let host = sim.engine().await.context();
        for number in 0..50 {
            let name = format!("n{number}");
            sim.apply(&config_map(&name, "")).await?;
            sim.advance(SECOND).await;
            if number > 0 {
                sim.delete::<ConfigMap>(&name).await?;
            }
            sim.advance(SECOND).await;
            host.enqueue("stuck", format!("absent-{number}"))?;
        }
        sim.advance(SECOND).await;
        assert_eq!(sim.engine().await.status().controllers[0].waiting, 1);
        sim.advance(HOUR).await;
        Ok(())
    };
    let stick = async |map: Arc<ConfigMap>, cx: Context| {
        cx.sleep(if map.name_any() == "stuck" { HOUR / 12 } else { Duration::ZERO }).await;
        Ok(Action::done())
    };
    let to_absent = |map: &ConfigMap| [Key::new("default", &format!("{}-absent", map.name_any()))];
    let build = move || app(Controller::new("stuck").concurrency(1).watches(to_absent).reconcile(stick));
    let trial = Scenario::new("stuck", build, script).trial(0, &[]);
    assert!(trial.problem.is_none(), "{:?}", trial.problem);
}
