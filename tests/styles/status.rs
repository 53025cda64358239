//! Status handlers and conditions.

use std::{sync::Arc, time::Duration};

use decklog::{Action, App, Conditions, Context, Controller, Error, Result, StatusHandler, StatusMut};
use k8s_openapi::{api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::Condition};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::{
    site::{Site, assert_says},
    stage::{Seen, Stage, idle, on_both},
};

on_both!(
    the_condition_follows_each_outcome_and_progress_is_kept,
    the_transition_time_moves_only_with_the_status,
    a_requeue_runs_the_handler_again,
    a_write_during_the_run_is_merged_or_seen,
    a_successor_never_gets_its_predecessors_status,
    a_kind_without_a_status_is_named,
    a_plain_reconciler_keeps_conditions,
);

/// Less than a Site's status has.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Partial {
    progress: Option<String>,
    count: usize,
    conditions: Vec<Condition>,
}

async fn by_mode(site: Arc<Site>, mut status: StatusMut<Partial>, cx: Context) -> Result<Action> {
    status.progress = Some(site.spec.mode.clone()).filter(|mode| !mode.is_empty());
    match &*site.spec.mode {
        "fail" => return Err("the disk is full".into()),
        "invalid" => return Err(Error::terminal("no such size")),
        "conflict" => drop(cx.create(&Site::new(cx.key().name(), Default::default())).await?),
        "panic" => panic!("out of range"),
        "wait" => status.report(false, "Provisioning", "the volume is on its way"),
        "count" if status.count < 3 => {
            status.count += 1;
            return Ok(Action::requeue_after(Duration::from_millis(10)));
        }
        _ => {}
    }
    Ok(Action::done())
}

fn app_with(controller: Controller<Site>) -> App {
    let handler = StatusHandler::new(by_mode).condition("Ready", |status| &mut status.conditions);
    App::new("styles", &()).crd::<Site>().controller(controller.status(handler))
}

pub(crate) fn app() -> App {
    app_with(Controller::new("sites"))
}

async fn the_condition_follows_each_outcome_and_progress_is_kept(stage: Stage) {
    let sites = stage.sites().await;
    sites.put("a", json!({"spec": {}})).await;
    sites.put_status("a", json!({"note": "theirs"})).await;
    let engine = stage.start(app()).await;
    for (mode, status, reason, message) in [
        ("fine", "True", "Reconciled", ""),
        ("fail", "False", "Error", "the disk is full"),
        ("invalid", "False", "TerminalError", "no such size"),
        ("conflict", "False", "Conflict", "already exists"),
        ("panic", "False", "Panic", "out of range"),
        ("wait", "False", "Provisioning", "on its way"),
        ("", "True", "Reconciled", ""),
    ] {
        assert_says(&sites.outcome("a", json!({"mode": mode})).await, status, reason, message);
        let status = &sites.get("a").await["status"];
        assert_eq!((status["progress"].as_str().unwrap_or_default(), &status["note"]), (mode, &json!("theirs")));
    }
    engine.shutdown().await;
    stage.assert_converged(app()).await;
    stage.assert_replays(app);
}

async fn the_transition_time_moves_only_with_the_status(stage: Stage) {
    const LONG_AGO: &str = "2020-01-01T00:00:00Z";
    let sites = stage.sites().await;
    let old =
        |name| json!({"type": name, "status": "False", "reason": "Old", "message": "", "lastTransitionTime": LONG_AGO});
    sites.put("a", json!({"spec": {"mode": "invalid"}})).await;
    sites.put_status("a", json!({"conditions": [old("Other"), old("Ready")]})).await;
    let engine = stage.start(app()).await;
    assert_eq!(sites.outcome("a", json!({"mode": "wait"})).await["lastTransitionTime"], LONG_AGO);
    assert_ne!(sites.outcome("a", json!({"mode": "fine"})).await["lastTransitionTime"], LONG_AGO);
    assert_eq!(sites.get("a").await["status"]["conditions"][0], old("Other"));
    engine.shutdown().await;
}

async fn a_requeue_runs_the_handler_again(stage: Stage) {
    let sites = stage.sites().await;
    // Its own writes of the status trigger nothing.
    let engine = stage.start(app_with(Controller::new("sites").when(decklog::Predicate::generation_changed()))).await;
    sites.put("a", json!({"spec": {"mode": "count"}})).await;
    sites.shows("a", "/status/count", 3).await;
    engine.shutdown().await;
}

/// Each run waits for a permit, and then adds its mode to the progress that it found.
fn gated(seen: &Seen, gate: &Arc<Semaphore>) -> App {
    let (seen, gate) = (seen.clone(), gate.clone());
    let handler = StatusHandler::new(move |site: Arc<Site>, mut status: StatusMut<Partial>, _| {
        let (seen, gate) = (seen.clone(), gate.clone());
        async move {
            let (found, mode) = (status.progress.clone().unwrap_or_default(), &site.spec.mode);
            if !found.ends_with(mode) {
                seen.note(mode);
                gate.acquire().await?.forget();
                status.progress = Some(found + mode);
            }
            Ok(Action::done())
        }
    });
    App::new("styles", &())
        .controller(Controller::new("sites").status(handler.condition("Ready", |it| &mut it.conditions)))
}

async fn a_write_during_the_run_is_merged_or_seen(stage: Stage) {
    let (sites, seen, gate) = (stage.sites().await, Seen::default(), Arc::new(Semaphore::new(0)));
    let engine = stage.start(gated(&seen, &gate)).await;
    sites.put("a", json!({"spec": {"mode": "x"}})).await;
    seen.wait_for("x").await;
    let theirs = json!({"type": "Other", "status": "True", "reason": "R", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    sites.put_status("a", json!({"note": "theirs", "conditions": [theirs]})).await;
    gate.add_permits(1);
    let status = &sites.shows("a", "/status/progress", "x").await["status"];
    assert_eq!((&status["conditions"][0], &status["conditions"][1]["type"]), (&theirs, &json!("Ready")));
    assert_eq!((&status["note"], seen.count("x")), (&json!("theirs"), 1));

    sites.put("a", json!({"spec": {"mode": "y"}})).await;
    seen.wait_for("y").await;
    sites.put_status("a", json!({"progress": "theirs+"})).await;
    gate.add_permits(2);
    sites.shows("a", "/status/progress", "theirs+y").await;
    engine.shutdown().await;
    stage.assert_replays(|| gated(&Seen::default(), &Arc::new(Semaphore::new(100))));
}

async fn a_successor_never_gets_its_predecessors_status(stage: Stage) {
    let (sites, seen, gate) = (stage.sites().await, Seen::default(), Arc::new(Semaphore::new(0)));
    let engine = stage.start(gated(&seen, &gate)).await;
    sites.put("a", json!({"spec": {"mode": "old"}})).await;
    seen.wait_for("old").await;
    sites.delete("a").await;
    sites.put("a", json!({"spec": {"mode": "new"}})).await;
    gate.add_permits(1);
    seen.wait_for("new").await;
    assert_eq!(sites.get("a").await["status"], Value::Null);
    gate.add_permits(1);
    sites.shows("a", "/status/progress", "new").await;
    engine.shutdown().await;
}

async fn a_kind_without_a_status_is_named(stage: Stage) {
    let seen = Seen::default();
    let noted = seen.clone();
    let handler = StatusHandler::new(move |_: Arc<ConfigMap>, mut status: StatusMut<Partial>, _| {
        let seen = noted.clone();
        async move {
            seen.note(status.save().await.unwrap_err().to_string());
            Ok(Action::done())
        }
    });
    stage.put("a", json!({})).await;
    let engine = stage.start(App::new("styles", &()).controller(Controller::new("maps").status(handler))).await;
    seen.wait_for("ConfigMap has no status subresource").await;
    engine.shutdown().await;
}

async fn a_plain_reconciler_keeps_conditions(stage: Stage) {
    async fn reconcile(site: Arc<Site>, cx: Context) -> Result<Action> {
        let mut status = site.status.clone().unwrap_or_default();
        cx.set_condition(
            &mut status.conditions,
            "Ready",
            site.spec.mode.parse::<bool>().ok(),
            "AsTold",
            &"é".repeat(20_000),
        );
        status.count =
            usize::from(status.conditions.is_true("Ready")) + 2 * usize::from(status.conditions.is_false("Ready"));
        cx.set_status(&*site, &status).await.map(|()| Action::done())
    }
    let app = || App::new("styles", &()).controller(Controller::new("sites").reconcile(reconcile));
    let (sites, engine) = (stage.sites().await, stage.start(app()).await);
    for (mode, status, count) in [("true", "True", 1), ("false", "False", 2), ("maybe", "Unknown", 0)] {
        let condition = sites.outcome("a", json!({"mode": mode})).await;
        assert_says(&condition, status, "AsTold", "é");
        assert_eq!(condition["message"].as_str().unwrap().len(), 32_768);
        assert_eq!(sites.get("a").await["status"]["count"], count);
    }
    idle(&engine).await;
    engine.shutdown().await;
    stage.assert_converged(app()).await;
}
