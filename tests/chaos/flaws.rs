//! Operators with one flaw each, which only faults bring out, and their corrected twins.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicI32, Ordering},
    },
    time::Duration,
};

use decklog::{
    Action, Context, Controller, EffectError, Error, Result,
    sim::{Fault, Scenario, Sim},
};
use decklog_tests::share;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    ResourceExt,
    api::{DeleteParams, ObjectMeta, Patch},
};
use serde_json::json;

use crate::cloud::{Cloud, Disk, DiskStatus, ONE_EACH, app, disk, find_or_create, with_cloud};

const SECOND: Duration = Duration::from_secs(1);
const SAME_STATE: &str = "the state matches the trial without faults";
const FINALIZER: &str = "test.decklog.dev/disk";
const CRASHES: &[Fault] = &[
    Fault::CrashBeforeWrite,
    Fault::CrashAfterWrite,
    Fault::CrashBeforeEffect,
    Fault::CrashAfterEffect,
    Fault::CrashBeforeChange,
];

/// `twins(true)` has the flaw. It must fail `check`, with one of `causes` among the fewest faults if any are named.
#[track_caller]
fn tell_apart(twins: impl Fn(bool) -> Scenario, check: &str, causes: &[Fault]) {
    twins(true).test();
    let failure = twins(true).chaos(0..200).failure.expect("the flaw is caught within 200 seeds");
    println!("caught by seed {} with {:?}: {}", failure.seed, failure.faults, failure.problem);
    assert_eq!(failure.problem.check, check);
    assert!(causes.is_empty() || failure.faults.iter().any(|injection| causes.contains(&injection.fault)));

    let fails = |faults| twins(true).trial(failure.seed, faults).problem.is_some_and(|problem| problem.check == check);
    assert!(fails(&failure.faults), "the faults alone bring it back");
    let fewer: Vec<_> = (0..failure.faults.len())
        .map(|index| [&failure.faults[..index], &failure.faults[index + 1..]].concat())
        .collect();
    assert!(!fewer.iter().any(|faults| fails(faults)), "each of them is needed");

    twins(false).chaos(0..share(25, 1000)).assert_passed();
}

fn reconciling(handler: impl Twins, is_flawed: bool) -> Controller<Disk> {
    Controller::new("disks").reconcile(move |disk, cx| handler(disk, cx, is_flawed))
}

/// A handler that is told whether to have its flaw.
trait Twins: Fn(Arc<Disk>, Context, bool) -> <Self as Twins>::Future + Copy + Send + Sync + 'static {
    type Future: Future<Output = Result<Action>> + Send + 'static;
}

impl<H, F> Twins for H
where
    H: Fn(Arc<Disk>, Context, bool) -> F + Copy + Send + Sync + 'static,
    F: Future<Output = Result<Action>> + Send + 'static,
{
    type Future = F;
}

async fn make_three(sim: &Sim) -> Result<()> {
    for name in ["a", "b", "c"] {
        sim.apply(&disk(name, 1)).await?;
        sim.advance(SECOND).await;
    }
    Ok(())
}

async fn make_and_delete(sim: &Sim) -> Result<()> {
    make_three(sim).await?;
    sim.settle().await;
    sim.delete::<Disk>("a").await?;
    sim.delete::<Disk>("b").await
}

fn three_disks(handler: impl Twins) -> impl Fn(bool) -> Scenario {
    move |is_flawed| with_cloud(Scenario::new("disks", move || app(reconciling(handler, is_flawed)), make_three))
}

async fn record(disk: &Disk, id: String, cx: &Context) -> Result<Action> {
    cx.set_status(disk, &DiskStatus { id, ..disk.state() }).await?;
    Ok(Action::done())
}

async fn provision(disk: Arc<Disk>, cx: Context) -> Result<Action> {
    record(&disk, find_or_create(&disk, &cx).await?, &cx).await
}

async fn release(disk: Arc<Disk>, cx: Context) -> Result<Action> {
    cx.effect("delete", disk.tag(), Cloud::delete).await?;
    Ok(Action::done())
}

/// It sees to every error within the run, and trusts that the run will reach its status write.
async fn trusting_the_status(disk: Arc<Disk>, cx: Context, is_flawed: bool) -> Result<Action> {
    let mut may_exist = !is_flawed;
    while disk.state().id.is_empty() {
        let attempt = async {
            let id = match may_exist {
                true => find_or_create(&disk, &cx).await?,
                false => cx.effect("create", disk.tag(), Cloud::create).await?,
            };
            record(&disk, id, &cx).await
        };
        if attempt.await.is_ok() {
            break;
        }
        may_exist = true;
    }
    Ok(Action::done())
}

#[test]
fn a_crash_between_an_effect_and_its_status_write_leaks() {
    // A lost answer can also end in a cancelled run, which is as good as a crash.
    tell_apart(
        |is_flawed| three_disks(trusting_the_status)(is_flawed).without(Fault::LostEffectAnswer),
        ONE_EACH,
        CRASHES,
    );
}

#[test]
fn crashing_at_every_step_finds_that_leak_with_one_fault() {
    let failure = three_disks(trusting_the_status)(true).crash_at_every_step().failure.unwrap();
    let faults: Vec<_> = failure.faults.iter().map(ToString::to_string).collect();
    assert_eq!(faults, ["crash after an effect: effect create (occurrence 1)"]);
    three_disks(trusting_the_status)(false).crash_at_every_step().assert_passed();
}

#[test]
fn repeating_a_create_whose_answer_was_lost_duplicates() {
    async fn handler(disk: Arc<Disk>, cx: Context, is_flawed: bool) -> Result<Action> {
        if let Some(id) = cx.effect("find", disk.tag(), Cloud::find).await? {
            return record(&disk, id, &cx).await;
        }
        let id = match cx.effect("create", disk.tag(), Cloud::create).await {
            Err(EffectError::Failed(_)) if is_flawed => cx.effect("create", disk.tag(), Cloud::create).await?,
            created => created?,
        };
        record(&disk, id, &cx).await
    }
    tell_apart(three_disks(handler), ONE_EACH, &[Fault::LostEffectAnswer]);
}

#[test]
fn trusting_a_lagging_index_duplicates() {
    async fn handler(disk: Arc<Disk>, cx: Context, is_flawed: bool) -> Result<Action> {
        let id = match cx.effect("search", disk.tag(), Cloud::search).await? {
            Some(id) => id,
            None if is_flawed => cx.effect("create", disk.tag(), Cloud::create).await?,
            None => find_or_create(&disk, &cx).await?,
        };
        record(&disk, id, &cx).await
    }
    tell_apart(three_disks(handler), ONE_EACH, &[Fault::Outside("stale search")]);
}

#[test]
fn cleanup_with_no_finalizer_leaks() {
    let controller = |is_flawed| match is_flawed {
        true => Controller::new("disks").reconcile(provision).on_deleted(release),
        false => Controller::new("disks").reconcile(provision).finalizer(FINALIZER, release),
    };
    let twins = |is_flawed| with_cloud(Scenario::new("disks", move || app(controller(is_flawed)), make_and_delete));
    tell_apart(twins, ONE_EACH, &[Fault::LostState]);
}

#[test]
fn a_finalizer_removed_before_the_cleanup_leaks() {
    async fn handler(disk: Arc<Disk>, cx: Context, is_flawed: bool) -> Result<Action> {
        let hold = async |finalizers: &[&str]| {
            cx.patch::<Disk>(cx.key(), Patch::Merge(json!({"metadata": {"finalizers": finalizers}}))).await
        };
        if disk.metadata.deletion_timestamp.is_none() {
            hold(&[FINALIZER]).await?;
            return provision(disk, cx).await;
        }
        if is_flawed {
            hold(&[]).await?;
            return release(disk, cx).await;
        }
        cx.effect("delete", disk.tag(), Cloud::delete).await?;
        hold(&[]).await.map(|_| Action::done())
    }
    let twins =
        |is_flawed| with_cloud(Scenario::new("disks", move || app(reconciling(handler, is_flawed)), make_and_delete));
    tell_apart(twins, ONE_EACH, &[]);
}

#[test]
fn relying_on_every_intermediate_state_falls_behind() {
    async fn handler(disk: Arc<Disk>, cx: Context, is_flawed: bool) -> Result<Action> {
        if !is_flawed || disk.spec.size == disk.state().size + 1 {
            cx.set_status(&*disk, &DiskStatus { size: disk.spec.size, ..disk.state() }).await?;
        }
        Ok(Action::done())
    }
    async fn grow(sim: &Sim) -> Result<()> {
        for size in 1..=5 {
            sim.apply(&disk("a", size)).await?;
            sim.advance(SECOND).await;
        }
        Ok(())
    }
    tell_apart(
        |is_flawed| Scenario::new("growth", move || app(reconciling(handler, is_flawed)), grow),
        SAME_STATE,
        &[],
    );
}

#[test]
fn a_delete_with_no_uid_precondition_hits_the_successor() {
    async fn sweep(disk: Arc<Disk>, cx: Context, is_flawed: bool) -> Result<Action> {
        match (disk.spec.size, is_flawed) {
            (0, true) => cx.delete_with::<Disk>(cx.key(), &DeleteParams::default()).await?,
            (0, false) => cx.delete(&*disk).await?,
            _ => {}
        }
        Ok(Action::done())
    }
    async fn replace_empty_disks(sim: &Sim) -> Result<()> {
        for name in ["a", "b", "c"] {
            sim.apply(&disk(name, 0)).await?;
            sim.advance(SECOND / 10).await;
            sim.delete::<Disk>(name).await?;
            sim.apply(&disk(name, 1)).await?;
        }
        Ok(())
    }
    let twins = |is_flawed| Scenario::new("sweep", move || app(reconciling(sweep, is_flawed)), replace_empty_disks);
    tell_apart(twins, SAME_STATE, &[]);
}

#[test]
fn an_error_that_is_never_cleared_loops_hot() {
    async fn handler(disk: Arc<Disk>, cx: Context, is_flawed: bool) -> Result<Action> {
        let (old, found) = (disk.state(), find_or_create(&disk, &cx).await);
        let attempts = old.attempts + i32::from(!old.error.is_empty());
        let status = match &found {
            Ok(id) if is_flawed => DiskStatus { id: id.clone(), attempts, ..old },
            Ok(id) => DiskStatus { id: id.clone(), ..DiskStatus::default() },
            Err(error) => DiskStatus { error: error.to_string(), attempts, ..old },
        };
        cx.set_status(&*disk, &status).await?;
        found.map(|_| Action::done())
    }
    tell_apart(three_disks(handler), "the system settles", &[Fault::LostEffect, Fault::LostEffectAnswer]);
}

#[test]
fn giving_up_on_a_passing_error_leaves_work_undone() {
    async fn handler(disk: Arc<Disk>, cx: Context, is_flawed: bool) -> Result<Action> {
        let id = find_or_create(&disk, &cx).await?;
        cx.set_status(&*disk, &json!({"id": id}))
            .await
            .map_err(|error| if is_flawed { Error::terminal(error) } else { error })?;
        Ok(Action::done())
    }
    tell_apart(three_disks(handler), SAME_STATE, &[Fault::Conflict, Fault::Throttled, Fault::ServerError]);
}

#[test]
fn a_generated_name_that_is_recorded_afterwards_duplicates_the_child() {
    async fn handler(disk: Arc<Disk>, cx: Context, is_flawed: bool) -> Result<Action> {
        if !disk.state().id.is_empty() {
            return Ok(Action::done());
        }
        let children = if is_flawed { Vec::new() } else { cx.fetch_all::<ConfigMap>(None, "").await? };
        let metadata = ObjectMeta { name: None, generate_name: Some("mount-".into()), ..cx.child("") };
        let child = match children.into_iter().find(|it| it.metadata.owner_references == metadata.owner_references) {
            Some(child) => child,
            None => cx.create(&ConfigMap { metadata, ..ConfigMap::default() }).await?,
        };
        record(&disk, child.name_any(), &cx).await
    }
    let twins = |is_flawed| {
        Scenario::new("mounts", move || app(reconciling(handler, is_flawed).owns::<ConfigMap>()), make_three)
    };
    tell_apart(twins, SAME_STATE, &[]);
}

const OWN_SLOTS: &str = "no two Disks share a slot";

fn slots(app: impl Fn() -> decklog::App + Send + Sync + 'static) -> Scenario {
    let held =
        |sim: &Sim| sim.list::<Disk>().iter().map(|it| it.state().slot).filter(|slot| *slot > 0).collect::<Vec<_>>();
    Scenario::new("slots", app, make_three)
        .invariant(OWN_SLOTS, move |sim| {
            assert_eq!(BTreeSet::from_iter(held(sim)).len(), held(sim).len());
            Ok(())
        })
        // Which Disk gets which slot is open.
        .end_state(move |sim| if held(sim).len() == 3 { Ok(()) } else { Err("a Disk has no slot".into()) })
}

async fn take_next_slot(disk: Arc<Disk>, cx: Context) -> Result<Action> {
    let disks = cx.fetch_all::<Disk>(None, "").await?;
    if disks.iter().any(|other| other.tag() == disk.tag() && other.state().slot == 0) {
        let highest = disks.iter().map(|other| other.state().slot).max().unwrap_or(0);
        cx.set_status(&*disk, &DiskStatus { slot: highest + 1, ..disk.state() }).await?;
    }
    Ok(Action::done())
}

#[test]
fn choosing_in_concurrent_runs_hands_out_a_slot_twice() {
    let controller = |runs| Controller::new("slots").concurrency(runs).reconcile(take_next_slot);
    tell_apart(|is_flawed| slots(move || app(controller(if is_flawed { 16 } else { 1 }))), OWN_SLOTS, &[]);
}

#[test]
fn a_counter_in_memory_hands_out_a_slot_twice() {
    async fn count(disk: Arc<Disk>, cx: Context) -> Result<Action> {
        if disk.state().slot == 0 {
            let next = async |last: &AtomicI32, ()| Ok::<_, String>(last.fetch_add(1, Ordering::Relaxed) + 1);
            cx.set_status(&*disk, &json!({"slot": cx.effect("count", (), next).await?})).await?;
        }
        Ok(Action::done())
    }
    let build = |is_flawed| match is_flawed {
        true => app(Controller::new("slots").reconcile(count)).service(async || Ok(AtomicI32::new(0))),
        false => app(Controller::new("slots").concurrency(1).reconcile(take_next_slot)),
    };
    tell_apart(|is_flawed| slots(move || build(is_flawed)), OWN_SLOTS, CRASHES);
}
