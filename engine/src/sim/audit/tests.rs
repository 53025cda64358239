//! Each test takes a real journal, which passes, and changes it into what a broken engine would have written.

use std::{sync::Arc, time::Duration};

use decklog_store::journal::Item;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::Patch;
use serde_json::json;

use super::*;
use crate::{
    Action, App, Context, Controller, ControllerStatus, Result,
    sim::{Fault, Sim},
};

const HOUR: Duration = Duration::from_secs(3600);

async fn handler(map: Arc<ConfigMap>, cx: Context) -> Result<Action> {
    match (cx.key().name(), &map.data) {
        ("fails", _) => Err("as always".into()),
        (_, Some(_)) => Ok(Action::done()),
        (name, None) => {
            cx.enqueue_after("maps", name, HOUR)?;
            cx.patch::<ConfigMap>(name, Patch::Merge(json!({"data": {"seen": "yes"}}))).await?;
            Ok(Action::done())
        }
    }
}

async fn script(sim: &Sim) -> Result<()> {
    for name in ["works", "fails", "goes"] {
        sim.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}})).await?;
        sim.advance(Duration::from_secs(1)).await;
    }
    sim.stop().await;
    sim.delete::<ConfigMap>("goes").await?;
    sim.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "late"}})).await?;
    sim.inject(Fault::SilentWatch, "configmaps");
    sim.start().await;
    sim.advance(2 * HOUR).await;
    Ok(())
}

/// The check that fails once the journal has been tampered with.
fn audit(tamper: impl FnOnce(&mut Vec<Entry>)) -> Option<String> {
    let controller = || Controller::new("maps").reconcile(handler).on_deleted(async |_, _| Ok(Action::done()));
    let scenario = Scenario::new("audit", move || App::new("maps", &()).controller(controller()), script);
    let trial = scenario.test();
    let items = trial.histories().flat_map(|(history, _)| history);
    let mut entries =
        items.flat_map(|item| if let Ok(Item::Entry(entry)) = item { Some(entry) } else { None }).collect();
    tamper(&mut entries);

    let (mut audit, mut state) = (Audit::new(&scenario), State::default());
    let seen = entries.iter().try_for_each(|entry| {
        state.apply(entry);
        audit.see(entry, &state)
    });
    let cache = crate::CacheStatus {
        syncs: 1,
        events: 0,
        failures: 0,
        cluster: LOCAL.into(),
        scope: String::new(),
        synced: true,
        watching: true,
        problem: None,
        objects: 0,
    };
    let controllers = vec![ControllerStatus { name: "maps".into(), ..ControllerStatus::default() }];
    seen.and_then(|()| audit.conclude(&[cache], &controllers, state.time())).err().map(|problem| problem.check)
}

/// Removes the records after the restart that match.
fn lose(is_lost: impl Fn(&Record) -> bool) -> impl FnOnce(&mut Vec<Entry>) {
    move |entries| {
        let restart = entries.iter().rfind(|entry| matches!(entry.record, Record::Started(_))).unwrap().position;
        entries.retain(|entry| entry.position < restart || !is_lost(&entry.record));
    }
}

/// Gives a key this schedule just after the restart.
fn after_restart(name: &'static str, schedule: Schedule) -> impl FnOnce(&mut Vec<Entry>) {
    move |entries| {
        let index = entries.iter().rposition(|entry| matches!(entry.record, Record::Started(_))).unwrap();
        let record = Record::Scheduled { controller: "maps".into(), key: Key::new("default", name), schedule };
        entries.insert(index + 1, Entry::new(entries[index].position, entries[index].time, record));
    }
}

#[test]
fn an_honest_journal_passes() {
    assert_eq!(audit(|_| {}), None);
}

#[test]
fn a_run_before_the_sync_is_noticed() {
    assert_eq!(audit(lose(|record| matches!(record, Record::Synced { .. }))).unwrap(), CONFIRMED);
}

#[test]
fn a_write_that_the_cache_does_not_show_is_noticed() {
    assert_eq!(audit(lose(|record| matches!(record, Record::Overlaid { .. }))).unwrap(), OWN_WRITES);
}

#[test]
fn two_runs_of_one_key_are_noticed() {
    assert_eq!(audit(lose(|record| matches!(record, Record::RunEnded { .. }))).unwrap(), ONE_RUN);
}

#[test]
fn pending_work_that_a_restart_drops_is_noticed() {
    assert_eq!(audit(after_restart("works", Schedule::default())).unwrap(), PENDING);
    assert_eq!(audit(after_restart("fails", Schedule { failures: 1, ..Schedule::default() })).unwrap(), PENDING);
}

#[test]
fn pending_work_that_is_never_done_is_noticed() {
    let is_timer_done = |record: &Record| matches!(record, Record::Scheduled { key, .. } if key.name() == "works");
    assert_eq!(audit(lose(is_timer_done)).unwrap(), PENDING);
    let is_delivery = |record: &Record| matches!(record, Record::RunStarted(start) if start.delivery.is_some());
    assert_eq!(audit(lose(is_delivery)).unwrap(), PENDING);
}

#[test]
fn a_timer_that_a_restart_kept_may_go_with_its_object() {
    let waiting = || Controller::<ConfigMap>::new("maps").reconcile(async |_, _| Ok(Action::requeue_after(HOUR)));
    let script = async |sim: &Sim| {
        sim.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "waits"}})).await?;
        sim.advance(Duration::from_secs(1)).await;
        sim.crash();
        sim.start().await;
        sim.advance(Duration::from_secs(1)).await;
        sim.delete::<ConfigMap>("waits").await
    };
    Sim::test(move || App::new("maps", &()).controller(waiting()), script);
}

#[test]
fn a_timer_that_a_restart_kept_may_go_with_an_object_that_the_run_deletes() {
    async fn expire(map: Arc<ConfigMap>, cx: Context) -> Result<Action> {
        if cx.now() < crate::sim::Cluster::EPOCH + Duration::from_secs(60) {
            return Ok(Action::requeue_after(HOUR));
        }
        cx.delete(&*map).await.map(|()| Action::done())
    }
    let script = async |sim: &Sim| {
        sim.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "expires"}})).await?;
        sim.advance(Duration::from_secs(120)).await;
        sim.crash();
        sim.inject(Fault::SilentWatch, "configmaps");
        sim.start().await;
        sim.advance(Duration::from_secs(1)).await;
        sim.crash();
        Ok(())
    };
    Sim::test(|| App::new("maps", &()).controller(Controller::new("maps").reconcile(expire)), script);
}
