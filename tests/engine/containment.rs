//! One bad handler, callback or actor never stops the others.

use std::sync::{
    Barrier,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use decklog::{Engine, Predicate};
use tracing_subscriber::layer::{self, Layer, SubscriberExt};

use crate::support::*;

/// Waits until the observer, which shares the bad controller's cache, has run for a new object.
async fn others_go_on(scene: &Scene<'_>, seen: &Seen<String>) {
    scene.put("later", "1").await;
    seen.has("later=1").await;
}

#[tokio::test]
async fn a_handler_that_panics_is_reported_and_retried() {
    let Some(scene) = Scene::new().await else { return };
    let build = |seen: &Seen<String>| {
        let bad = Controller::<ConfigMap>::new("bad").reconcile(|map, _| async move {
            assert!(value(&map) != "poison", "poisoned");
            Ok(Action::done())
        });
        app(bad).controller(observer(seen))
    };
    let seen = Seen::new();
    let engine = scene.start(build(&seen)).await;
    scene.put("a", "poison").await;
    let line = scene.log.line("panicked: poisoned").await;
    assert!(
        line.contains("ERROR") && line.contains(&format!(r#"controller="bad" key={}/a"#, scene.namespace)),
        "{line}"
    );
    others_go_on(&scene, &seen).await;
    let has =
        |test: fn(&Run) -> bool| scene.state.runs().iter().any(|run| &*run.start.controller == "bad" && test(run));
    until("it is retried", || has(|run| run.start.triggers == [Trigger::Retry])).await;
    until("its other keys run", || has(|run| run.outcome == Some(Outcome::Done))).await;
    engine.shutdown().await;
    scene.state.assert_replays(|| build(&Seen::new()));
}

#[tokio::test]
async fn a_handler_that_never_finishes_is_timed_out() {
    let Some(scene) = Scene::new().await else { return };
    let build = |seen: &Seen<String>| {
        let stuck = Controller::<ConfigMap>::new("stuck").timeout(SECOND / 4).reconcile(|_, _| std::future::pending());
        app(stuck).controller(observer(seen))
    };
    let seen = Seen::new();
    let engine = scene.start(build(&seen)).await;
    scene.put("a", "1").await;
    assert!(scene.log.line("timed out").await.contains("stuck"));
    others_go_on(&scene, &seen).await;
    engine.shutdown().await;
    assert!(scene.state.runs().iter().any(|run| run.outcome == Some(Outcome::TimedOut)));
    scene.state.assert_replays(|| build(&Seen::new()));
}

#[tokio::test]
async fn a_handler_that_blocks_its_thread_is_reported_and_holds_up_no_shutdown() {
    let Some(scene) = Scene::new().await else { return };
    let (gate, seen) = (Arc::new(Barrier::new(2)), Seen::new());
    let block = with(&gate, |_, cx, gate| async move {
        gate.wait();
        cx.create(&config_map("too-late", "1")).await?;
        Ok(Action::done())
    });
    let timeouts = Timeouts { blocked: SECOND / 2, drain: SECOND / 10, ..Timeouts::default() };
    let build = app(Controller::<ConfigMap>::new("blocker").reconcile(block)).controller(observer(&seen));
    let engine = scene.start_with(build, scene.options().timeouts(timeouts)).await;
    scene.put("a", "1").await;
    let culprit = format!(r#"controller="blocker" running=[{}/a]"#, scene.namespace);
    assert!(scene.log.line(&culprit).await.contains("has blocked its thread"));
    assert!(engine.status().controllers[0].blocked);
    others_go_on(&scene, &seen).await;

    engine.shutdown().await;
    assert!(scene.state.runs().iter().any(|run| run.outcome == Some(Outcome::Interrupted)));
    gate.wait();
    scene.log.line("interrupted").await;
    assert_eq!(
        scene.proxy.requests(Match::writes()).len(),
        0,
        "a run that wakes after the end cannot write unrecorded"
    );
}

/// Blocks the thread that passes it, while it is shut.
#[derive(Clone, Default)]
struct Gate(Arc<parking_lot::RwLock<()>>);

impl Gate {
    fn pass(&self) {
        drop(self.0.read());
    }
}

#[tokio::test]
#[expect(clippy::await_holding_lock, reason = "that is what blocks the controller")]
async fn a_predicate_or_map_function_that_blocks_stops_only_its_controller_and_is_reported() {
    for is_map in [false, true] {
        let Some(scene) = Scene::new().await else { return };
        let (gate, of_blocked, of_other) = (Gate::default(), Seen::new(), Seen::new());
        let note = with(&of_blocked, |map: Arc<ConfigMap>, _, seen| async move {
            seen.push(map.name_any());
            Ok(Action::done())
        });
        let (blocked, shared) = (Controller::new("blocked").reconcile(note), gate.clone());
        let blocked = if is_map {
            blocked.watches(move |_: &ConfigMap| {
                shared.pass();
                []
            })
        } else {
            blocked.when(Predicate::new(move |_, _| {
                shared.pass();
                true
            }))
        };
        let options = scene.options().timeouts(Timeouts { blocked: SECOND / 2, ..Timeouts::default() });
        let engine = scene.start_with(app(blocked).controller(observer(&of_other)), options).await;

        let shut = gate.0.write();
        scene.put("a", "1").await;
        assert!(scene.log.line("has blocked its thread").await.contains(r#"controller="blocked""#));
        let (_, health) = crate::production::ask(&engine, "/healthz").await;
        assert!(health.contains("[!]controller blocked: "), "{health}");
        others_go_on(&scene, &of_other).await;
        engine.context().create(&scene_map(&scene, "written")).await.unwrap();
        of_other.has("written=").await;
        drop(shut);
        of_blocked.at_least(3).await;
        assert_eq!(of_blocked.sorted(), ["a", "later", "written"]);
    }
}

fn scene_map(scene: &Scene<'_>, name: &str) -> ConfigMap {
    let mut map = config_map(name, "");
    map.metadata.namespace = Some(scene.namespace.clone());
    map
}

/// Starts an observer whose predicate has to pass the gate.
async fn start_gated_observer(scene: &Scene<'_>, gate: &Gate, seen: &Seen<String>) -> Engine {
    let gate = gate.clone();
    let waits = Predicate::new(move |_, _| {
        gate.pass();
        true
    });
    let options = scene.options().timeouts(Timeouts { blocked: SECOND / 2, ..Timeouts::default() });
    scene.start_with(app(observer(seen).when(waits)), options).await
}

/// Blocks the observer at its gate, which must be shut, and sends it more than its inbox holds.
async fn overflow_inbox(scene: &Scene<'_>, engine: &Engine) {
    scene.put("first", "1").await;
    scene.log.line("has blocked its thread").await;
    let host = engine.context();
    for _ in 0..70_000 {
        host.enqueue("observer", (&scene.namespace, "first")).unwrap();
    }
}

#[tokio::test]
#[expect(clippy::await_holding_lock, reason = "that is what blocks the controller")]
async fn a_controller_whose_inbox_overflows_catches_up_from_the_caches() {
    let Some(scene) = Scene::new().await else { return };
    for name in ["changed", "delayed", "deleted", "enqueued", "replaced", "unchanged"] {
        scene.put(name, "1").await;
    }
    let (gate, seen) = (Gate::default(), Seen::new());
    let engine = start_gated_observer(&scene, &gate, &seen).await;
    seen.at_least(6).await;

    let (shut, host) = (gate.0.write(), engine.context());
    overflow_inbox(&scene, &engine).await;
    host.enqueue("observer", (&scene.namespace, "enqueued")).unwrap();
    host.enqueue_after("observer", (&scene.namespace, "delayed"), SECOND / 1000).unwrap();
    scene.put("brief", "1").await;
    for name in ["brief", "deleted", "replaced"] {
        scene.delete::<ConfigMap>(name).await;
    }
    for (name, text) in [("changed", "2"), ("changed", "3"), ("replaced", "2"), ("new", "1")] {
        scene.put(name, text).await;
    }
    until("the cache follows", || host.get::<ConfigMap>((&scene.namespace, "new")).unwrap().is_some()).await;
    drop(shut);

    scene.log.line("catches up from the caches").await;
    seen.has("new=1").await;
    others_go_on(&scene, &seen).await;
    idle(&engine).await;
    let since = std::collections::BTreeSet::from_iter(seen.all().split_off(6));
    let expected = "-brief=1 -deleted=1 -replaced=1 changed=3 delayed=1 enqueued=1 first=1 later=1 new=1 replaced=2";
    assert_eq!(Vec::from_iter(since).join(" "), expected);
}

#[tokio::test]
#[expect(clippy::await_holding_lock, reason = "that is what blocks the controller")]
async fn a_successor_loses_its_predecessors_timer_even_if_the_inbox_is_full() {
    let Some(scene) = Scene::new().await else { return };
    scene.put("a", "1").await;
    let (gate, seen) = (Gate::default(), Seen::new());
    let engine = start_gated_observer(&scene, &gate, &seen).await;
    seen.at_least(1).await;
    let host = engine.context();
    host.enqueue_after("observer", (&scene.namespace, "a"), HOUR).unwrap();
    until("it has the timer", || engine.status().controllers[0].next_due.is_some()).await;

    let shut = gate.0.write();
    overflow_inbox(&scene, &engine).await;
    scene.proxy.on_open_watches(Match::watches(), Fault::Silence).await;
    scene.delete::<ConfigMap>("a").await;
    host.create(&scene_map(&scene, "a")).await.unwrap();
    drop(shut);

    scene.log.line("catches up from the caches").await;
    until("the timer is gone", || engine.status().controllers[0].next_due.is_none()).await;
}

#[tokio::test]
async fn the_first_runs_after_a_start_each_happen_once_and_replay_on_whichever_thread() {
    let Some(scene) = Scene::new().await else { return };
    scene.fill::<ConfigMap>(600, |_| json!({})).await;
    let seen = Seen::new();
    let engine = scene.start(app(observer(&seen))).await;
    seen.at_least(600).await;
    idle(&engine).await;
    engine.shutdown().await;
    let names = std::collections::BTreeSet::from_iter(seen.all());
    assert_eq!((seen.all().len(), names.len()), (600, 600));
    scene.state.assert_replays(|| app(observer(&Seen::new())));
}

#[tokio::test]
async fn runs_that_compute_are_spread_over_the_cores() {
    let Some(scene) = Scene::new().await else { return };
    scene.fill::<ConfigMap>(20, |_| json!({})).await;
    let build = |seen: &Seen<usize>| {
        let computing = Arc::new(AtomicUsize::new(0));
        let compute = with(&(seen.clone(), computing), |_: Arc<ConfigMap>, _, (seen, computing)| async move {
            let at_once = computing.fetch_add(1, SeqCst) + 1;
            std::thread::sleep(SECOND / 20);
            computing.fetch_sub(1, SeqCst);
            seen.push(at_once);
            Ok(Action::done())
        });
        app(Controller::new("computer").reconcile(compute))
    };
    let seen = Seen::new();
    let engine = scene.start(build(&seen)).await;
    let cores = std::thread::available_parallelism().unwrap().get();
    assert!(seen.at_least(20).await.into_iter().max() >= Some(cores.min(2)), "{seen:?}");
    engine.shutdown().await;
    scene.state.assert_replays(|| build(&Seen::new()));
}

#[tokio::test]
async fn a_predicate_map_or_index_that_panics_costs_only_its_own_answer() {
    let Some(scene) = Scene::new().await else { return };
    fn check(map: &ConfigMap) -> String {
        assert!(value(map) != "poison", "poisoned");
        value(map).into()
    }
    let maps = Watch::<ConfigMap>::new()
        .index("value", |map| [check(map)])
        .triggers(|map, _| Ok([Key::new(&map.namespace().unwrap(), &check(map))]));
    let seen = Seen::new();
    let count = with(&seen, |_, cx, seen| async move {
        seen.push(cx.index::<ConfigMap>("value", "w")?.len());
        Ok(Action::done())
    });
    let picky = Predicate::new(|_, new: Option<&Widget>| panic!("cannot judge {}", new.is_some()));
    let _engine = scene.start(app(Controller::new("widgets").when(picky).watch(maps).reconcile(count))).await;
    scene.widget("w", 1).await;
    seen.has(0).await;
    scene.put("bad", "poison").await;
    scene.put("good", "w").await;
    seen.has(1).await;
    for report in ["failed on Widget", "failed on ConfigMap", "it panicked", "left out of the index value"] {
        scene.log.line(report).await;
    }
}

/// Panics at the end of each of the next few syncs, inside the supervisor.
struct Saboteur(Arc<AtomicUsize>);

impl<S: tracing::Subscriber> Layer<S> for Saboteur {
    fn on_event(&self, event: &tracing::Event<'_>, _: layer::Context<'_, S>) {
        let is_end_of_sync = event.metadata().fields().field("changes").is_some();
        assert!(!is_end_of_sync || self.0.try_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_err(), "sabotage");
    }
}

#[tokio::test]
async fn a_supervisor_that_panics_is_restarted_and_loses_no_trigger() {
    let Some(scene) = Scene::new().await else { return };
    let (panics, seen) = (Arc::new(AtomicUsize::new(1)), Seen::new());
    let sabotaged = scene.log.subscriber(tracing::Level::DEBUG).with(Saboteur(panics.clone()));
    let _logging = tracing::subscriber::set_default(sabotaged);
    scene.put("a", "1").await;
    scene.put("b", "1").await;
    let _engine = scene.start(app(observer(&seen))).await;
    seen.at_least(2).await;

    scene.proxy.on_open_watches(Match::watches(), Fault::Silence).await;
    scene.put("a", "2").await;
    scene.delete::<ConfigMap>("b").await;
    panics.store(1, SeqCst);
    scene.proxy.on_open_watches(Match::watches(), Fault::Cut).await;
    until("it has panicked twice", || scene.log.lines("panicked and is restarted").len() == 2).await;
    others_go_on(&scene, &seen).await;
    seen.at_least(5).await;
    assert_eq!(seen.sorted(), ["-b=1", "a=1", "a=2", "b=1", "later=1"]);
}

/// Each thread's first few kilobytes would otherwise take a page of 2 MiB.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn an_engine_refuses_transparent_huge_pages() {
    let idle = Controller::<ConfigMap>::new("idle").reconcile(async |_, _| Ok(Action::done()));
    let engine = app(idle).start(decklog::sim::Cluster::default().client(), decklog::Options::new()).await.unwrap();
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    assert!(status.contains("THP_enabled:\t0"), "{status}");
    engine.shutdown().await;
}
