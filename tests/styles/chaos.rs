//! Each style under chaos. Every trial also replays its journal, and must come to rest.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use decklog::{
    Action, App, Clusters, Context, Controller, Key, Predicate, Result, Watch,
    sim::{Fault, Scenario, Sim},
};
use decklog_tests::share;
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{ConfigMap, Secret},
};
use kube::{ResourceExt, core::PartialObjectMeta};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    clusters::{mirror, secret_of},
    reconcile::app_of,
    stage::value,
    triggers::keep_lease,
};

/// An outside system of named values, which remembers every write.
#[derive(Default)]
struct Board {
    values: Mutex<BTreeMap<String, String>>,
    writes: Mutex<Vec<(String, String)>>,
}

impl Board {
    /// An empty value removes the name.
    async fn write(&self, (name, value): (String, String)) -> Result<(), String> {
        self.writes.lock().push((name.clone(), value.clone()));
        let mut values = self.values.lock();
        _ = if value.is_empty() { values.remove(&name) } else { values.insert(name, value) };
        Ok(())
    }

    fn shows(sim: &Sim, expected: &str) -> Result<()> {
        let values = sim.model::<Self>().values.lock().clone();
        let shown: Vec<_> = values.iter().map(|(name, value)| format!("{name}={value}")).collect();
        assert_eq!(shown.join(" "), expected);
        Ok(())
    }
}

async fn post(cx: Context, value: String) -> Result<Action> {
    let name = cx.key().to_string().replace("default/", "");
    cx.effect("write", (name, value), Board::write).await?;
    Ok(Action::done())
}

async fn publish(map: Arc<ConfigMap>, cx: Context) -> Result<Action> {
    post(cx, value(&map).into()).await
}

async fn withdraw(_: Arc<ConfigMap>, cx: Context) -> Result<Action> {
    post(cx, String::new()).await
}

async fn put(sim: &Sim, name: &str, value: &str, labels: Value) -> Result<()> {
    let metadata = json!({"name": name, "labels": labels});
    sim.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"v": value}})).await?;
    sim.advance(Duration::from_millis(20)).await;
    Ok(())
}

async fn register(sim: &Sim, cluster: &str, kubeconfig: &str) -> Result<()> {
    let secret: Secret = serde_json::from_value(secret_of(kubeconfig))?;
    sim.apply(&Secret { metadata: serde_json::from_value(json!({"name": cluster}))?, ..secret }).await
}

/// Settles, and checks that the engine then writes nothing, even after a restart.
async fn rest(sim: &Sim) {
    let writes = || sim.count("") - sim.count("effect");
    sim.settle().await;
    let before = writes();
    sim.stop().await;
    sim.start().await;
    sim.settle().await;
    assert_eq!(writes(), before, "a converged system made writes");
}

fn survives(scenario: Scenario) {
    let report = scenario.model(|_| Board::default()).chaos(0..share(15, 500));
    println!("{report}");
    report.assert_passed();
}

#[test]
fn finalizers() {
    async fn remove_lease(_: Arc<ConfigMap>, cx: Context) -> Result<Action> {
        let Some(lease) = cx.get::<Lease>(cx.key())? else { return Ok(Action::done()) };
        cx.delete(&*lease).await?;
        Ok(Action::requeue_after(Duration::from_secs(5)))
    }
    let app = || {
        let controller = Controller::new("maps").owns::<Lease>().when(Predicate::labels_changed());
        let controller =
            controller.finalizer("example.com/board", withdraw).finalizer("example.com/lease", remove_lease);
        app_of(
            controller.reconcile(async |map, cx| publish(map.clone(), cx.clone()).await.and(keep_lease(map, cx).await)),
        )
    };
    let script = async |sim: &Sim| {
        for name in ["a", "b", "c"] {
            put(sim, name, "1", json!({})).await?;
        }
        sim.delete::<ConfigMap>("a").await?;
        rest(sim).await;
        sim.stop().await;
        sim.delete::<ConfigMap>("b").await?;
        sim.start().await;
        sim.settle().await;
        assert_eq!((sim.list::<ConfigMap>().len(), sim.list::<Lease>().len()), (1, 1));
        Board::shows(sim, "c=1")
    };
    survives(Scenario::new("finalizers", app, script).invariant("nothing outlives its object", |sim| {
        let names: Vec<_> = sim.model::<Board>().values.lock().keys().cloned().collect();
        assert!(names.iter().all(|name| sim.get::<ConfigMap>(name).is_some()), "{names:?}");
        Ok(())
    }));
}

#[test]
fn deletions() {
    let app = || app_of(Controller::new("maps").labels("on").reconcile(publish).on_deleted(withdraw));
    let script = async |sim: &Sim| {
        for name in ["goes", "later", "leaves", "returns"] {
            put(sim, name, "1", json!({"on": "yes"})).await?;
        }
        rest(sim).await;
        put(sim, "leaves", "2", json!({})).await?;
        sim.delete::<ConfigMap>("goes").await?;
        sim.delete::<ConfigMap>("returns").await?;
        put(sim, "returns", "2", json!({"on": "yes"})).await?;
        put(sim, "brief", "1", json!({"on": "yes"})).await?;
        sim.delete::<ConfigMap>("brief").await?;
        sim.stop().await;
        sim.delete::<ConfigMap>("later").await?;
        sim.start().await;
        sim.settle().await;
        Board::shows(sim, "leaves=1 returns=2")
    };
    survives(Scenario::new("deletions", app, script).without(Fault::LostState));
}

#[test]
fn events() {
    let app = || {
        let ticks = || futures::stream::iter([1, 2, 3].map(|tick| (Key::new("default", "tick"), tick)));
        let controller = Controller::new("maps").on_created(publish).on_updated(|_, new, cx| publish(new, cx));
        app_of(controller.on_deleted(withdraw).stream(ticks).on_generic(|_, tick: u8, cx| post(cx, tick.to_string())))
    };
    let script = async |sim: &Sim| {
        for value in ["1", "2", "3"] {
            put(sim, "a", value, json!({})).await?;
            put(sim, "b", value, json!({})).await?;
        }
        sim.delete::<ConfigMap>("a").await?;
        sim.delete::<ConfigMap>("b").await?;
        put(sim, "a", "4", json!({})).await?;
        put(sim, "a", "5", json!({})).await?;
        rest(sim).await;
        Board::shows(sim, "a=5 tick=3")
    };
    // A replica that leads for a second time has used up its ticks.
    survives(Scenario::new("events", app, script).without(Fault::LostState).without(Fault::Failover).at_rest(
        "events keep their order",
        |sim| {
            let writes = sim.model::<Board>().writes.lock().clone();
            let of = |name: &str| -> Vec<u8> {
                writes.iter().filter(|it| it.0 == name).flat_map(|it| it.1.parse()).collect()
            };
            assert!(of("a").is_sorted() && of("b").is_sorted(), "{writes:?}");
            // The stream begins again with each start.
            assert!(of("tick").windows(2).all(|pair| [1, pair[0], pair[0] + 1].contains(&pair[1])), "{writes:?}");
            Ok(())
        },
    ));
}

#[test]
fn predicates_and_related_objects() {
    type Source = PartialObjectMeta<Secret>;
    async fn show_source(map: Arc<ConfigMap>, cx: Context) -> Result<Action> {
        let source = cx.handle::<Source>().get(value(&map))?;
        post(cx, source.map(|source| source.labels()["colour"].clone()).unwrap_or_default()).await
    }
    let app = || {
        let maps = Watch::<ConfigMap>::new().index("source", |map| [value(map).to_owned()]);
        let sources = Watch::<Source>::new().when(Predicate::labels_changed()).triggers(|source, caches| {
            let users = caches.index::<ConfigMap>("source", &source.name_any())?;
            Ok(users.into_iter().map(|map| Key::new("default", &map.name_any())))
        });
        let colours = Controller::on("colours", maps).watch(sources).min_interval(Duration::from_secs(2));
        let leases = Controller::new("leases").owns::<Lease>().when_any_kind(!Predicate::labels_match("ignored"));
        app_of(colours.reconcile(show_source)).controller(leases.resync(Duration::from_secs(200)).reconcile(keep_lease))
    };
    let script = async |sim: &Sim| {
        let paint = async |name: &str, colour: &str| {
            let metadata = json!({"name": name, "labels": {"colour": colour}});
            sim.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})).await
        };
        paint("x", "red").await?;
        put(sim, "a", "x", json!({})).await?;
        put(sim, "b", "y", json!({"ignored": "yes"})).await?;
        paint("y", "green").await?;
        put(sim, "c", "x", json!({})).await?;
        rest(sim).await;
        Board::shows(sim, "a=red b=green c=red")?;
        put(sim, "c", "y", json!({})).await?;
        paint("y", "blue").await?;
        sim.delete::<Secret>("x").await?;
        sim.delete::<Lease>("a").await?;
        sim.settle().await;
        assert_eq!(sim.list::<Lease>().iter().map(Lease::name_any).collect::<Vec<_>>(), ["a", "c"]);
        Board::shows(sim, "b=blue c=blue")
    };
    survives(Scenario::new("related", app, script));
}

#[test]
fn added_controllers() {
    let tenant =
        |name: &str| Controller::new(name).labels(format!("tenant={name}")).owns::<Lease>().reconcile(keep_lease);
    let app = move || App::new("tenants", &()).added_controllers(move |name, _| Some(tenant(name)));
    let script = async move |sim: &Sim| {
        // As a host does after each start.
        let serve = async |name: &str, leases: usize| {
            while sim.list::<Lease>().len() < leases {
                sim.engine().await.add(tenant(name)).await.ok();
                sim.advance(Duration::from_secs(5)).await;
            }
        };
        put(sim, "a", "1", json!({"tenant": "red"})).await?;
        put(sim, "b", "1", json!({"tenant": "blue"})).await?;
        serve("red", 1).await;
        serve("blue", 2).await;
        sim.engine().await.remove("red").await.ok();
        put(sim, "c", "1", json!({"tenant": "red"})).await?;
        sim.settle().await;
        assert!(sim.get::<Lease>("c").is_none());
        serve("red", 3).await;
        Ok(())
    };
    // This host adds its controllers to one replica only.
    survives(Scenario::new("added", app, script).without(Fault::Failover));
}

#[test]
fn copies_in_clusters_from_secrets() {
    let script = async |sim: &Sim| {
        let (east, west) = (sim.cluster("east"), sim.cluster("west"));
        let copy_in = |cluster: &Sim, name: &str| cluster.get::<ConfigMap>(name).map(|map| value(&map).to_owned());
        register(sim, "east", &east.kubeconfig()).await?;
        put(sim, "a", "1", json!({})).await?;
        register(sim, "west", &west.kubeconfig()).await?;
        put(sim, "b", "1", json!({})).await?;
        rest(sim).await;

        // The write to it is in doubt, and that holds up no later write to the other.
        put(sim, "a", "2", json!({})).await?;
        east.set_reachable(false);
        put(sim, "a", "3", json!({})).await?;
        sim.delete::<ConfigMap>("b").await?;
        put(sim, "a", "4", json!({})).await?;
        sim.until("west goes on", |_| copy_in(&west, "a").is_some_and(|value| value == "4")).await;
        assert!(sim.get::<ConfigMap>("b").is_some());

        east.set_reachable(true);
        west.delete::<ConfigMap>("a").await?;
        sim.settle().await;
        assert_eq!([&east, &west].map(|cluster| copy_in(cluster, "a").unwrap()), ["4", "4"]);
        assert!(sim.get::<ConfigMap>("b").is_none());
        sim.delete::<Secret>("west").await?;
        sim.settle().await;
        put(sim, "c", "1", json!({})).await?;
        sim.settle().await;
        assert_eq!([&east, &west].map(|cluster| copy_in(cluster, "c").is_some()), [true, false]);
        Ok(())
    };
    let scenario = Scenario::new("mirror", || mirror("default"), script).secret("simulated");
    survives(scenario.invariant("no copy outlives its original", |sim| {
        let copies = ["east", "west"].into_iter().flat_map(|name| sim.cluster(name).list::<ConfigMap>());
        copies.for_each(|copy| assert!(sim.get::<ConfigMap>(copy.name_any()).is_some(), "{copy:?}"));
        Ok(())
    }));
}

#[test]
fn the_work_of_a_cluster_that_left_during_downtime_is_dropped() {
    let app = || {
        let controller =
            Controller::new("maps").clusters(Clusters::Joined).on_deleted(async |_, _| Err("not yet".into()));
        app_of(controller).cluster_secrets(decklog::ClusterSecrets::new())
    };
    Sim::test(app, async |sim| {
        let (east, failing) = (sim.cluster("east"), async || sim.engine().await.status().controllers[0].delayed);
        register(sim, "east", &east.kubeconfig()).await?;
        put(&east, "a", "1", json!({})).await?;
        sim.settle().await;
        east.delete::<ConfigMap>("a").await?;
        sim.settle().await;
        assert_eq!(failing().await, 1);
        sim.stop().await;
        sim.delete::<Secret>("east").await?;
        sim.start().await;
        sim.advance(Duration::from_secs(3600)).await;
        register(sim, "east", &east.kubeconfig()).await?;
        sim.settle().await;
        assert_eq!(failing().await, 0);
        Ok(())
    });
}

#[test]
fn a_controller_in_every_cluster() {
    let app = || {
        let controller = Controller::new("maps").clusters(Clusters::All).owns::<Lease>().on_created(publish);
        app_of(controller.reconcile(keep_lease).finalizer("example.com/board", withdraw))
    };
    let script = async |sim: &Sim| {
        let clusters = [sim.clone(), sim.cluster("east"), sim.cluster("west")];
        clusters[2].set_reachable(false);
        clusters[2].join().await?;
        for cluster in &clusters {
            put(cluster, "a", "1", json!({})).await?;
            put(cluster, "b", "1", json!({})).await?;
        }
        clusters[1].delete::<ConfigMap>("b").await?;
        sim.settle().await;
        Board::shows(sim, "a=1 a@east=1 b=1")?;
        clusters[2].set_reachable(true);
        clusters[1].leave().await?;
        rest(sim).await;
        Board::shows(sim, "a=1 a@east=1 a@west=1 b=1 b@west=1")
    };
    let scenario = Scenario::new("everywhere", app, script).cluster("east");
    // Its watch announces an object that is gone before the finalizer can be added.
    assert!(scenario.clone().model(|_| Board::default()).seed(24).problem.is_none());
    survives(scenario);
}
