//! Each built-in check can fail, and says why.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI32, Ordering},
    },
    time::Duration,
};

use decklog::{
    Action, Context, Controller, Result,
    sim::{Fault, Scenario, Sim},
};
use serde_json::json;

use crate::cloud::{Disk, app, disk};

fn one_disk<F>(handler: impl Fn(Arc<Disk>, Context) -> F + Copy + Send + Sync + 'static) -> Scenario
where
    F: Future<Output = Result<Action>> + Send + 'static,
{
    let script = async |sim: &Sim| sim.apply(&disk("a", 1)).await;
    Scenario::new("one", move || app(Controller::new("disks").reconcile(handler)), script)
}

fn idle(script: impl AsyncFn(&Sim) -> Result<()> + Send + Sync + 'static) -> Scenario {
    Scenario::new("idle", || app(Controller::new("disks").reconcile(async |_, _| Ok(Action::done()))), script)
}

#[track_caller]
fn assert_fails(scenario: Scenario, check: &str, detail: &str) {
    let problem = scenario.trial(0, &[]).problem.expect("it fails");
    assert!(problem.check == check && problem.detail.contains(detail), "{problem}");
}

#[test]
fn a_handler_that_goes_round_its_context_does_not_replay() {
    static CALLS: AtomicI32 = AtomicI32::new(0);
    let handler =
        async |_, _| Ok(Action::requeue_after(Duration::from_secs(900 + CALLS.fetch_add(1, Ordering::Relaxed) as u64)));
    assert_fails(one_disk(handler), "every run replays", "diverged");
}

#[test]
fn a_panic_is_a_failure() {
    assert_fails(
        one_disk(async |_, _| panic!("out of disks")),
        "no handler panics",
        "disks for default/a: out of disks",
    );
}

#[test]
fn a_loop_that_writes_nothing_is_still_hot() {
    let requeue = async |_, _| Ok(Action::requeue_after(Duration::ZERO));
    assert_fails(one_disk(requeue).quiet(Duration::from_secs(5)), "the system settles", "hot loop");
    let enqueue = async |_, cx: Context| cx.enqueue("disks", "a").map(|()| Action::done());
    assert_fails(one_disk(enqueue), "the system settles", "without ever waiting");
}

#[test]
fn an_object_may_not_be_stuck_terminating() {
    let script = async |sim: &Sim| {
        sim.apply(&disk("a", 1)).await?;
        sim.patch::<Disk>("a", json!({"metadata": {"finalizers": ["example.com/never"]}})).await?;
        sim.delete::<Disk>("a").await
    };
    assert_fails(idle(script), "nothing is stuck terminating", "Disk default/a is held by [\"example.com/never\"]");
}

#[test]
fn an_object_may_not_outlive_its_owner() {
    // The collector leaves an object alone if it does not know the owner's kind.
    let script = async |sim: &Sim| {
        let owner = json!({"apiVersion": "elsewhere.dev/v1", "kind": "Array", "name": "gone", "uid": "1"});
        sim.apply(&disk("a", 1)).await?;
        sim.patch::<Disk>("a", json!({"metadata": {"ownerReferences": [owner]}})).await
    };
    assert_fails(idle(script), "nothing is orphaned", "Disk default/a");
}

#[test]
fn a_script_fails_with_its_cause() {
    let check = "the script runs to its end";
    assert_fails(
        idle(async |sim| sim.apply_yaml("{apiVersion: a/v1, kind: B}").await),
        check,
        "does not serve B in a/v1",
    );
    assert_fails(idle(async |sim| Err(sim.model::<u8>().to_string().into())), check, "no model of type u8");
    let misspelt = async |sim: &Sim| {
        sim.inject(Fault::Conflict, "dsiks");
        Ok(())
    };
    assert_fails(idle(misspelt), check, "no step with \"dsiks\"");
    let waits = async |sim: &Sim| {
        sim.until("a Disk appears", |sim| !sim.list::<Disk>().is_empty()).await;
        Ok(())
    };
    assert_fails(idle(waits), "a Disk appears", "never");
}

#[test]
fn a_fault_that_applies_and_never_fires_fails_the_report() {
    let mut report = idle(async |sim| sim.apply(&disk("a", 1)).await).without(Fault::Delay).chaos(0..30);
    assert!(
        report.passed() && !report.fired.contains_key(&Fault::Delay) && !report.fired.contains_key(&Fault::Conflict)
    );
    report.fired.insert(Fault::SilentWatch, 0);
    assert_eq!((report.passed(), report.unfired()), (false, vec![Fault::SilentWatch]));
}

#[test]
fn an_ignored_field_may_differ() {
    async fn count_starts(disk: Arc<Disk>, cx: Context) -> Result<Action> {
        if disk.status.is_none() {
            let attempts = cx.now().as_millisecond() % 1_000_000 / 500;
            cx.set_status(&*disk, &json!({"attempts": attempts})).await?;
        }
        Ok(Action::done())
    }
    let failure = one_disk(count_starts).chaos(0..30).failure.unwrap();
    assert!(failure.problem.detail.contains("Disk default/a differs in status.attempts"), "{}", failure.problem);
    one_disk(count_starts).ignore("Disk", "status").chaos(0..30).assert_passed();
}
