//! Handlers of single events.

use std::{
    future::ready,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use anyhow::ensure;
use decklog::{Action, App, Context, Controller, EventHandler, Key, Result, Sensitive};
use decklog_tests::eventually;
use futures::{StreamExt, channel::mpsc, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::{
    reconcile::{app_of, noting, refusal},
    stage::{Seen, Stage, idle, on_both, value},
};

on_both!(
    events_wait_in_order_behind_one_that_fails,
    a_backlog_collapses_updates_and_is_reported,
    events_go_with_a_reconciler_and_a_finalizer,
    a_stream_is_paused_and_loses_nothing,
);

/// An outside system, which a test can take down.
#[derive(Clone, Default)]
struct Ledger {
    seen: Seen,
    is_down: Arc<AtomicBool>,
}

impl Ledger {
    async fn write(&self, line: String) -> Result<(), String> {
        if self.is_down.load(Relaxed) {
            return Err("the ledger is down".into());
        }
        self.seen.note(line);
        Ok(())
    }

    fn app(&self, controller: Controller<ConfigMap>) -> App {
        let ledger = self.clone();
        app_of(controller).service(move || ready(Ok(ledger.clone())))
    }
}

struct Bookkeeper;

async fn write(cx: Context, line: String) -> Result<Action> {
    cx.effect("write", format!("{} {line}", cx.key().name()), Ledger::write).await?;
    Ok(Action::done())
}

impl EventHandler<ConfigMap> for Bookkeeper {
    async fn created(&self, map: Arc<ConfigMap>, cx: Context) -> Result<Action> {
        write(cx, format!("created {}", value(&map))).await
    }

    async fn updated(&self, old: Arc<ConfigMap>, new: Arc<ConfigMap>, cx: Context) -> Result<Action> {
        write(cx, format!("{} to {}", value(&old), value(&new))).await
    }

    async fn deleted(&self, last: Arc<ConfigMap>, cx: Context) -> Result<Action> {
        write(cx, format!("deleted {}", value(&last))).await
    }

    async fn generic(&self, map: Option<Arc<ConfigMap>>, event: Value, cx: Context) -> Result<Action> {
        write(cx, format!("{event} at {:?}", map.as_deref().map(value))).await
    }
}

/// Waits until the watch has delivered everything before a new object, whose failing event shows that.
async fn catch_up(stage: &Stage, engine: &decklog::Engine) {
    stage.put("marker", json!({})).await;
    eventually("the watch has caught up", async || {
        ensure!(engine.handle::<ConfigMap>().namespace(&stage.namespace).get("marker").unwrap().is_some());
        Ok(())
    })
    .await;
}

fn about_a(ledger: &Ledger) -> Vec<String> {
    ledger.seen.all().iter().flat_map(|line| Some(line.strip_prefix("a ")?.to_owned())).collect()
}

async fn events_wait_in_order_behind_one_that_fails(stage: Stage) {
    let (ledger, (outside, events)) = (Ledger::default(), mpsc::unbounded::<(Key, u32)>());
    ledger.is_down.store(true, Relaxed);
    stage.put("a", json!({"data": {"v": "1"}})).await;
    let engine = stage.start(ledger.app(Controller::new("maps").events(Bookkeeper).stream(|| events))).await;
    stage.put("a", json!({"data": {"v": "2"}})).await;
    stage.put("a", json!({"data": {"v": "3"}})).await;
    stage.delete("a").await;
    stage.put("a", json!({"data": {"v": "4"}})).await;
    catch_up(&stage, &engine).await;
    ledger.is_down.store(false, Relaxed);
    for (name, number) in [("a", 7), ("a", 7), ("a", 8), ("absent", 9)] {
        outside.unbounded_send((Key::new(&stage.namespace, name), number)).unwrap();
    }
    ledger.seen.wait_for("a 8 at Some(\"4\")").await;
    ledger.seen.wait_for("absent 9 at None").await;
    idle(&engine).await;
    engine.shutdown().await;

    let generic = [7, 7, 8].map(|number| format!("{number} at Some(\"4\")"));
    assert_eq!(about_a(&ledger)[..5], ["created 1", "1 to 2", "2 to 3", "deleted 3", "created 4"]);
    assert_eq!(about_a(&ledger)[5..], generic);
    let app = || Ledger::default().app(Controller::new("maps").events(Bookkeeper));
    stage.assert_converged(app()).await;
    stage.assert_replays(app);
}

async fn a_backlog_collapses_updates_and_is_reported(stage: Stage) {
    let ledger = Ledger::default();
    ledger.is_down.store(true, Relaxed);
    let engine = stage.start(ledger.app(Controller::new("maps").events(Bookkeeper))).await;
    for number in 0..=260 {
        stage.put("a", json!({"data": {"v": number.to_string()}})).await;
    }
    catch_up(&stage, &engine).await;
    // The controller hears of a change after the cache has it.
    eventually("the updates have collapsed", async || {
        ensure!(engine.status().controllers[0].collapses > 0);
        Ok(())
    })
    .await;
    assert_eq!(engine.status().controllers[0].collapses, 1);
    ledger.is_down.store(false, Relaxed);
    stage.delete("a").await;
    ledger.seen.wait_for("a deleted 260").await;
    engine.shutdown().await;

    // The event that is being tried does not count towards the backlog.
    let lines = about_a(&ledger);
    let last_collapsed = if lines[1] == "0 to 256" { 256 } else { 257 };
    let updates = (last_collapsed..260).map(|old| format!("{old} to {}", old + 1));
    let first = ["created 0".into(), format!("0 to {last_collapsed}")];
    assert_eq!(lines, first.into_iter().chain(updates).chain(["deleted 260".into()]).collect::<Vec<_>>());
}

async fn events_go_with_a_reconciler_and_a_finalizer(stage: Stage) {
    let app = |seen: &Seen| {
        let handlers = Controller::new("maps").on_created(noting(seen, "created")).on_deleted(noting(seen, "deleted"));
        app_of(handlers.reconcile(noting(seen, "reconcile")).finalizer("example.com/a", noting(seen, "cleanup")))
    };
    let seen = Seen::default();
    let engine = stage.start(app(&seen)).await;
    stage.put("a", json!({})).await;
    seen.wait_for("reconcile a=").await;
    assert_eq!(stage.get("a").await.unwrap().finalizers(), ["example.com/a"]);
    stage.delete("a").await;
    seen.wait_for("deleted a=").await;
    engine.shutdown().await;

    let mut lines = seen.all();
    lines.dedup();
    assert_eq!(lines, ["created a=", "reconcile a=", "cleanup a=", "deleted a="]);
    stage.assert_replays(|| app(&Seen::default()));
}

async fn a_stream_is_paused_and_loses_nothing(stage: Stage) {
    const EVENTS: usize = 4500;
    let (seen, read) = (Seen::default(), Arc::new(AtomicUsize::new(0)));
    let (open, gate) = tokio::sync::watch::channel(false);
    let (noted, counted, key) = (seen.clone(), read.clone(), Key::new(&stage.namespace, "a"));
    let numbers = move || stream::repeat(key).take(EVENTS).map(move |key| (key, counted.fetch_add(1, Relaxed)));
    let controller = Controller::new("maps").stream(numbers).on_generic(move |_, number: usize, _| {
        let (seen, mut gate) = (noted.clone(), gate.clone());
        async move {
            gate.wait_for(|is_open| *is_open).await?;
            seen.note(number.to_string());
            Ok(Action::done())
        }
    });
    let engine = stage.start(app_of(controller)).await;
    eventually("the backlog is full", async || {
        ensure!(read.load(Relaxed) >= 4096);
        Ok(())
    })
    .await;
    catch_up(&stage, &engine).await;
    assert!(read.load(Relaxed) < EVENTS);

    open.send_replace(true);
    seen.wait_for(&(EVENTS - 1).to_string()).await;
    engine.shutdown().await;
    assert_eq!(seen.all(), (0..EVENTS).map(|number| number.to_string()).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_sensitive_event_is_withheld_and_one_that_does_not_decode_holds_up_no_other() {
    let (stage, seen) = (Stage::embedded(), Seen::default());
    let events = [json!(5), serde_json::to_value(Sensitive::new("swordfish")).unwrap()];
    let noted = seen.clone();
    let controller = Controller::new("maps")
        .stream(|| stream::iter(events.map(|event| (Key::new("default", "a"), event))))
        .on_generic(move |_, password: Sensitive<String>, _| {
            noted.note(password.expose().clone());
            ready(Ok(Action::done()))
        });
    let engine = stage.start(app_of(controller)).await;
    seen.wait_for("swordfish").await;
    engine.shutdown().await;

    let journal = stage.journal();
    assert!(journal.contains("Generic(\"5\")") && !journal.contains("swordfish"), "{journal}");
}

#[tokio::test]
async fn a_stream_needs_a_handler() {
    let controller =
        Controller::new("maps").on_deleted(noting(&Seen::default(), "")).stream(stream::empty::<(Key, ())>);
    assert!(refusal(app_of(controller)).await.contains("add `on_generic`"));
}
