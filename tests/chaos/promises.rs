//! The engine's promises, under a random script. Each trial's journal is also audited and replayed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use decklog::{
    Action, App, Clusters, Context, Controller, Key, Predicate, Result, Sensitive,
    jiff::SignedDuration,
    sim::{Actor, Fault, Injection, Scenario, Sim},
};
use decklog_tests::share;
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{ConfigMap, Secret},
};
use kube::{ResourceExt, api::ObjectMeta};
use parking_lot::Mutex;
use serde_json::json;

use crate::cloud::{Disk, DiskStatus, disk};

const NAMES: [&str; 4] = ["a", "b", "c", "d"];
const PASSWORD: &str = "correct horse battery staple";
const TOKEN: &str = "token-for-no-journal";
const PANICS: i32 = -1;
const HANGS: i32 = -2;
const REMINDER: SignedDuration = SignedDuration::from_mins(3);

const SERVED: &str = "no trigger is lost, and no bad object or cluster stops the rest";
const REMEMBERED: &str = "timers and deletions survive restarts";

/// A way to break one promise from outside the engine, to show that its check can fail.
#[derive(Clone, Copy, PartialEq)]
enum Sabotage {
    None,
    DropTriggers,
    LetOneObjectBlock,
    ForgetDeletions,
    ForgetTimers,
    LeakSecret,
}

/// What the handlers have told the outside, by UID.
#[derive(Default)]
struct Ledger {
    heard: Mutex<BTreeSet<(String, String)>>,
    /// The Disks that the engine is sure to have seen.
    seen: Mutex<BTreeSet<String>>,
}

impl Ledger {
    async fn note(&self, what: (String, String)) -> Result<Sensitive<String>, String> {
        self.heard.lock().insert(what);
        Ok(Sensitive::new(TOKEN.into()))
    }
}

/// It never requeues, so only triggers keep its children current.
async fn mirror(disk: Arc<Disk>, cx: Context, sabotage: Sabotage) -> Result<Action> {
    match disk.spec.size {
        // This skips the panic hook, and its output.
        PANICS => std::panic::resume_unwind(Box::new("a bad Disk")),
        HANGS => cx.sleep(Duration::MAX).await,
        _ => {}
    }
    let name = cx.key().name();
    if disk.status.is_none() {
        cx.enqueue_after("reminder", name, until_reminder(&disk, &cx))?;
    }
    let motto = cx.get::<ConfigMap>("motto")?.and_then(|motto| motto.data.as_ref()?.get("text").cloned());
    let data =
        BTreeMap::from([("size".into(), disk.spec.size.to_string()), ("motto".into(), motto.unwrap_or_default())]);
    cx.apply(&ConfigMap { metadata: cx.child(name), data: Some(data), ..ConfigMap::default() }).await?;
    cx.get::<ConfigMap>(name)?;
    if let Some(login) = cx.get::<Secret>("login")? {
        cx.apply(&Secret { metadata: cx.child(name), data: login.data.clone(), ..Secret::default() }).await?;
        if sabotage == Sabotage::LeakSecret {
            cx.effect("note", ("login".to_owned(), json!(login.data).to_string()), Ledger::note).await?;
        }
    }
    cx.set_status(&*disk, &DiskStatus { size: disk.spec.size, ..DiskStatus::default() }).await?;
    Ok(Action::done())
}

fn until_reminder(disk: &Disk, cx: &Context) -> Duration {
    let due = disk.creation_timestamp().expect("a stored object has one").0 + REMINDER;
    due.duration_since(cx.now()).try_into().unwrap_or_default()
}

async fn tell(what: &str, disk: &Disk, cx: &Context) -> Result<Action> {
    cx.effect("note", (what.to_owned(), disk.tag()), Ledger::note).await?;
    Ok(Action::done())
}

fn app(sabotage: Sabotage) -> App {
    let for_all = move |name: Option<&str>, source| {
        let keys = NAMES.map(|name| Key::new("default", name));
        keys.into_iter().take(if name == Some(source) && sabotage != Sabotage::DropTriggers { NAMES.len() } else { 0 })
    };
    let [runs, seconds] = if sabotage == Sabotage::LetOneObjectBlock { [1, 1 << 30] } else { [3, 30] };
    let mirror = Controller::new("mirror")
        .owns::<ConfigMap>()
        .owns::<Secret>()
        .watches(move |map: &ConfigMap| for_all(map.metadata.name.as_deref(), "motto"))
        .watches(move |secret: &Secret| for_all(secret.metadata.name.as_deref(), "login"))
        .concurrency(runs)
        .timeout(Duration::from_secs(seconds as u64))
        .reconcile(move |disk, cx| mirror(disk, cx, sabotage))
        .on_deleted(move |disk, cx| async move {
            if sabotage == Sabotage::ForgetDeletions { Ok(Action::done()) } else { tell("deleted", &disk, &cx).await }
        });
    // Only its timer and a start run it, and at a start it does not ask for the timer again.
    let reminder = Controller::new("reminder").when(Predicate::new(|_, _| false)).reconcile(
        move |disk: Arc<Disk>, cx| async move {
            let is_due = until_reminder(&disk, &cx).is_zero() && sabotage != Sabotage::ForgetTimers;
            if is_due { tell("reminded", &disk, &cx).await } else { Ok(Action::done()) }
        },
    );
    let echo = Controller::new("echo").clusters(Clusters::Joined).reconcile(async |disk: Arc<Disk>, cx| {
        cx.set_status(&*disk, &json!({"size": disk.spec.size})).await.map(|()| Action::done())
    });
    App::new("promises", &()).crd::<Disk>().controller(mirror).controller(reminder).controller(echo)
}

async fn change_something(sim: &Sim, step: i32) -> Result<()> {
    let (name, named) =
        (NAMES[sim.random(NAMES.len())], |name: &str| ObjectMeta { name: Some(name.into()), ..Default::default() });
    let text = |key: &str, text: String| Some(BTreeMap::from([(key.into(), text)]));
    match sim.random(9) {
        0..=2 => sim.apply(&disk(name, step)).await,
        3 => sim.delete::<Disk>(name).await,
        4 => sim.delete::<ConfigMap>(name).await,
        5 => {
            sim.apply(&ConfigMap {
                metadata: named("motto"),
                data: text("text", step.to_string()),
                ..Default::default()
            })
            .await
        }
        6 => {
            let string_data = text(&format!("password-{step}"), PASSWORD.into());
            sim.apply(&Secret { metadata: named("login"), string_data, ..Secret::default() }).await
        }
        _ => sim.cluster("east").apply(&disk(name, step)).await,
    }
}

async fn script(sim: &Sim) -> Result<()> {
    sim.apply(&disk("hangs", HANGS)).await?;
    sim.apply(&disk("panics", PANICS)).await?;
    for round in 0..3 {
        sim.cluster("east").set_reachable(round != 1);
        for step in 0..8 {
            change_something(sim, 1 + 8 * round + step).await?;
            sim.advance(Duration::from_millis([0, 2, 5, 300, 5000][sim.random(5)])).await;
        }
        sim.settle().await;
        sim.model::<Ledger>().seen.lock().extend(sim.list::<Disk>().iter().map(Disk::tag));
    }
    // While these are being retried, the audit cannot tell what else is overdue.
    sim.delete::<Disk>("hangs").await?;
    sim.delete::<Disk>("panics").await
}

fn healthy(sim: &Sim) -> impl Iterator<Item = Disk> {
    sim.list::<Disk>().into_iter().filter(|disk| disk.spec.size > 0)
}

fn is_served(sim: &Sim) -> Result<()> {
    let motto = sim.get::<ConfigMap>("motto").and_then(|motto| motto.data?.remove("text")).unwrap_or_default();
    for disk in healthy(sim) {
        let name = disk.name_any();
        assert_eq!(disk.state().size, disk.spec.size, "the status of {name}");
        let data = sim.get::<ConfigMap>(&name).and_then(|child| child.data);
        assert_eq!(json!(data), json!({"size": disk.spec.size.to_string(), "motto": motto}), "the child of {name}");
        let [copy, login] = [&name, "login"].map(|name| sim.get::<Secret>(name).map(|secret| secret.data));
        assert!(copy == login, "the Secret of {name} is out of date");
    }
    Ok(())
}

fn is_remembered(sim: &Sim) -> Result<()> {
    if sim.story().iter().any(|happening| happening.actor == Actor::Process && happening.step == "lose state") {
        return Ok(());
    }
    let ledger = sim.model::<Ledger>();
    let present: BTreeSet<_> = sim.list::<Disk>().iter().map(Disk::tag).collect();
    let deleted: Vec<_> = ledger.seen.lock().difference(&present).map(|uid| ("deleted".into(), uid.clone())).collect();
    // A timer stays with the state directory that has it, and so does not follow the Lease to another replica.
    let has_moved = |lease: &Lease| lease.spec.as_ref().is_some_and(|spec| spec.lease_transitions > Some(0));
    let keeps_timers = !sim.cluster("_election").list().iter().any(has_moved);
    let mut owed = healthy(sim).filter(|_| keeps_timers).map(|disk| ("reminded".into(), disk.tag())).chain(deleted);
    owed.find(|what| !ledger.heard.lock().contains(what))
        .map_or(Ok(()), |what| Err(format!("{what:?} is unheard").into()))
}

fn scenario(sabotage: Sabotage) -> Scenario {
    Scenario::new("promises", move || app(sabotage), script)
        .cluster("east")
        .model(|_| Ledger::default())
        .secret(PASSWORD)
        .secret(TOKEN)
        .allow_panics()
        .at_rest(SERVED, is_served)
        .at_rest(REMEMBERED, is_remembered)
        .end_state(|sim| {
            healthy(&sim.cluster("east")).for_each(|disk| assert_eq!(disk.state().size, disk.spec.size, "in the east"));
            Ok(())
        })
}

#[test]
fn the_engine_keeps_its_promises() {
    let report = scenario(Sabotage::None).chaos(0..share(40, 10_000));
    report.assert_passed();
    println!("{report}");
}

#[test]
fn a_timer_outlives_the_late_removal_of_its_objects_predecessor() {
    let at = |fault, step: &str, occurrence| Injection { fault, step: step.into(), occurrence };
    let faults = [at(Fault::Throttled, "list secrets", 1), at(Fault::SilentWatch, "event on watch disks", 2)];
    let trial = scenario(Sabotage::None).trial(9907, &faults);
    assert_eq!((trial.problem.map(|problem| problem.detail), trial.faults.len()), (None, 2));
}

#[test]
fn a_timer_of_a_predecessor_does_not_take_the_place_of_its_successors() {
    let stale = Injection { fault: Fault::StaleServer, step: "event on watch configmaps".into(), occurrence: 7 };
    let trial = scenario(Sabotage::None).trial(4287, &[stale]);
    assert_eq!((trial.problem.map(|problem| problem.detail), trial.faults.len()), (None, 1));
}

#[test]
fn a_seed_gives_the_same_journal_with_several_clusters_and_controllers() {
    for seed in 0..share(3, 100) {
        let [first, second] = [(); 2].map(|()| scenario(Sabotage::None).seed(seed).digest());
        assert_eq!(first, second, "seed {seed}");
    }
}

#[test]
fn each_broken_promise_is_noticed() {
    let cases = [
        (Sabotage::DropTriggers, SERVED),
        (Sabotage::LetOneObjectBlock, "the system settles"),
        (Sabotage::ForgetDeletions, REMEMBERED),
        (Sabotage::ForgetTimers, REMEMBERED),
        (Sabotage::LeakSecret, "secrets are withheld"),
    ];
    for (sabotage, check) in cases {
        let problem = (0..10).find_map(|seed| scenario(sabotage).trial(seed, &[]).problem);
        assert_eq!(problem.map(|problem| problem.check).as_deref(), Some(check));
    }
}
