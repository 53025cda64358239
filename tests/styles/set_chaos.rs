//! The status handler, the generating handler and ensure, under faults and across clusters.

use std::{collections::BTreeSet, time::Duration};

use decklog::{
    App, Children, Clusters, Conditions, Controller, Result, Watch,
    sim::{Scenario, Sim},
};
use decklog_tests::share;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Secret},
    rbac::v1::ClusterRole,
};
use serde_json::{Value, json};

use crate::{
    generating::{self, app_with, deployment, map, role, secret, spec, within},
    site::Site,
    stage::value,
};

pub(crate) async fn put_site(sim: &Sim, name: &str, spec: Value) -> Result<()> {
    let metadata = json!({"name": name});
    sim.apply(&json!({"apiVersion": "styles.decklog.dev/v1", "kind": "Site", "metadata": metadata, "spec": spec})).await
}

async fn remove_site(sim: &Sim, name: &'static str) -> Result<()> {
    sim.delete::<Site>(name).await?;
    sim.until("the Site is gone", |sim| sim.get::<Site>(name).is_none()).await;
    Ok(())
}

/// Long enough for some of the work, at times.
async fn pause(sim: &Sim) {
    sim.advance(Duration::from_millis(50)).await;
}

fn is_ready(sim: &Sim, name: &str) -> bool {
    sim.get::<Site>(name).and_then(|site| site.status).is_some_and(|status| status.conditions.is_true("Ready"))
}

fn names(sim: &Sim) -> BTreeSet<String> {
    let kinds = [
        ("v1", "ConfigMap"),
        ("v1", "Secret"),
        ("apps/v1", "Deployment"),
        ("rbac.authorization.k8s.io/v1", "ClusterRole"),
    ];
    let objects = kinds.into_iter().flat_map(|(api_version, kind)| sim.objects(api_version, kind));
    objects.map(|object| object["metadata"]["name"].as_str().unwrap().into()).collect()
}

#[track_caller]
fn assert_names<const N: usize>(sim: &Sim, expected: [&str; N]) {
    assert_eq!(names(sim), expected.map(String::from).into());
}

fn survives(scenario: Scenario) {
    let report = scenario.chaos(0..share(10, 500));
    println!("{report}");
    report.assert_passed();
}

#[test]
fn a_status_handler_survives_chaos() {
    async fn script(sim: &Sim) -> Result<()> {
        for mode in ["fail", "count", "wait"] {
            put_site(sim, "a", json!({"mode": mode})).await?;
            put_site(sim, mode, json!({"mode": if mode == "fail" { "invalid" } else { mode }})).await?;
            pause(sim).await;
        }
        remove_site(sim, "a").await?;
        put_site(sim, "a", json!({"mode": "fine"})).await?;
        sim.patch_status::<Site>("a", json!({"note": "theirs"})).await?;
        sim.settle().await;
        let [a, counted] = ["a", "count"].map(|name| sim.get::<Site>(name).unwrap().status.unwrap());
        assert_eq!(
            (a.note.as_deref(), a.progress.as_deref(), a.count, counted.count),
            (Some("theirs"), Some("fine"), 0, 3)
        );
        assert_eq!(["a", "count", "fail", "wait"].map(|name| is_ready(sim, name)), [true, true, false, false]);
        Ok(())
    }
    let scenario = Scenario::new("status", crate::status::app, script);
    scenario.crash_at_every_step().assert_passed();
    survives(scenario);
}

#[test]
fn a_generating_handler_survives_chaos() {
    const MODE: &str = "cluster cross replace";
    async fn script(sim: &Sim) -> Result<()> {
        sim.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "far"}})).await?;
        sim.apply(&map("stranger", json!({"v": "theirs"}))).await?;
        let far = |name| within("far", map(name, json!({"v": "1"})));
        let first = [map("x", json!({"v": "1", "w": "1"})), far("y"), role("r"), deployment("d", "one")];
        put_site(sim, "a", spec(MODE, &first)).await?;
        put_site(sim, "b", spec(MODE, &[far("of-b"), map("stranger", json!({}))])).await?;
        pause(sim).await;
        let second =
            [map("x", json!({"v": "2"})), secret("s", json!({"v": "PASSWORD"})), role("r"), deployment("d", "two")];
        put_site(sim, "a", spec(MODE, &second)).await?;
        remove_site(sim, "b").await?;
        sim.settle().await;
        assert_names(sim, ["d", "r", "s", "stranger", "x"]);

        sim.patch::<ConfigMap>("x", json!({"data": {"v": "drift"}})).await?;
        sim.delete::<ClusterRole>("r").await?;
        pause(sim).await;
        remove_site(sim, "a").await?;
        put_site(sim, "a", spec(MODE, &first)).await?;
        sim.settle().await;
        assert_names(sim, ["d", "r", "stranger", "x", "y"]);
        assert!(is_ready(sim, "a") && value(&sim.get("x").unwrap()) == "1");

        sim.stop().await;
        put_site(sim, "a", spec("", &first[..1])).await?;
        sim.upgrade(|| app_with(Controller::new("sites").owns::<ConfigMap>())).await;
        sim.settle().await;
        assert_names(sim, ["stranger", "x"]);
        remove_site(sim, "a").await
    }
    let scenario = Scenario::new("generating", generating::app, script)
        .secret("hunter2")
        .invariant("the stranger is untouched", |sim| {
            let stranger = sim.get::<ConfigMap>("stranger");
            assert!(stranger.is_none_or(|map| value(&map) == "theirs" && map.metadata.labels.is_none()));
            Ok(())
        })
        .at_rest("the stranger is still there", |sim| {
            Ok(sim.get::<ConfigMap>("stranger").map(drop).ok_or("it is gone")?)
        });
    scenario.crash_at_every_step().assert_passed();
    survives(scenario);
}

#[test]
fn ensure_survives_chaos() {
    async fn script(sim: &Sim) -> Result<()> {
        put_site(sim, "a", json!({"mode": "one"})).await?;
        sim.until("the ConfigMap is there", |sim| sim.get::<ConfigMap>("x").is_some()).await;
        sim.patch::<ConfigMap>("x", json!({"data": {"v": "drift", "theirs": "1"}})).await?;
        put_site(sim, "a", json!({"mode": "hunter2"})).await?;
        sim.settle().await;
        assert_eq!(json!(sim.get::<ConfigMap>("x").unwrap().data), json!({"v": "hunter2", "theirs": "1"}));
        assert_eq!(json!(sim.get::<Secret>("s").unwrap().data), json!({"v": "aHVudGVyMg=="}));
        sim.delete::<Deployment>("d").await?;
        pause(sim).await;
        remove_site(sim, "a").await?;
        put_site(sim, "a", json!({"mode": "three"})).await?;
        sim.settle().await;
        assert_names(sim, ["d", "s", "x"]);
        assert_eq!(json!(sim.get::<ConfigMap>("x").unwrap().data), json!({"v": "three"}));
        Ok(())
    }
    let scenario = Scenario::new("ensure", crate::ensure::app, script);
    scenario.crash_at_every_step().assert_passed();
    survives(scenario);
}

#[test]
fn each_cluster_has_its_own_sets() {
    async fn script(sim: &Sim) -> Result<()> {
        let east = sim.cluster("east");
        put_site(sim, "a", spec("cluster", &[map("here", json!({})), role("r")])).await?;
        put_site(&east, "a", spec("cluster", &[map("there", json!({})), role("r")])).await?;
        sim.settle().await;
        east.delete::<ClusterRole>("r").await?;
        remove_site(sim, "a").await?;
        sim.settle().await;
        assert_names(sim, []);
        assert_names(&east, ["r", "there"]);
        assert!(is_ready(&east, "a"));
        Ok(())
    }
    let app = || app_with(generating::controller().clusters(Clusters::All));
    survives(Scenario::new("per-cluster", app, script).cluster("east"));
}

#[test]
fn a_set_can_span_clusters() {
    /// A Site's mode names the clusters that get a ConfigMap.
    fn app() -> App {
        let maps = Watch::<ConfigMap>::new().clusters(Clusters::Joined).triggers_owner();
        let controller = Controller::<Site>::new("sites").watch(maps).writes::<ConfigMap>();
        App::new("styles", &()).crd::<Site>().controller(controller.reconcile(async |site, cx| {
            let mut children = Children::new();
            for cluster in cx.clusters().iter().filter(|cluster| site.spec.mode.contains(*cluster)) {
                children.add_in(cluster, &ConfigMap { metadata: cx.child("x"), ..Default::default() });
            }
            cx.apply_children(&children).await.map(|_| decklog::Action::done())
        }))
    }
    async fn script(sim: &Sim) -> Result<()> {
        let (east, west) = (sim.cluster("east"), sim.cluster("west"));
        let has = |sim: &Sim| sim.get::<ConfigMap>("x").is_some();
        put_site(sim, "a", json!({"mode": "east west"})).await?;
        sim.settle().await;

        east.set_reachable(false);
        west.delete::<ConfigMap>("x").await?;
        sim.until("the reachable cluster is repaired", |_| has(&west)).await;
        east.set_reachable(true);
        east.leave().await?;
        put_site(sim, "a", json!({"mode": "west"})).await?;
        sim.settle().await;
        east.join().await?;
        sim.settle().await;
        assert!(!has(&east), "a cluster that came back was not swept");

        west.set_reachable(false);
        sim.delete::<Site>("a").await?;
        sim.advance(Duration::from_secs(600)).await;
        assert!(sim.get::<Site>("a").is_some(), "an unreachable cluster was taken for clean");
        west.set_reachable(true);
        sim.settle().await;
        assert!(!has(&west) && sim.get::<Site>("a").is_none());
        Ok(())
    }
    survives(Scenario::new("spanning", app, script).cluster("east").cluster("west"));
}

#[test]
fn a_cluster_that_lacks_a_kind_of_child_holds_up_nothing() {
    fn app() -> App {
        let absent = decklog::Kind::namespaced("absent.example.com/v1", "Absent", "absents");
        let controller = Controller::<Site>::new("sites")
            .watch(Watch::<ConfigMap>::new().clusters(Clusters::Joined).triggers_owner())
            .watch(Watch::dynamic(absent.clone()).clusters(Clusters::Joined).triggers_owner())
            .writes::<ConfigMap>()
            .access(absent, decklog::Access::Write);
        App::new("styles", &()).crd::<Site>().controller(controller.reconcile(async |_, cx| {
            let mut children = Children::new();
            children.add_in("east", &ConfigMap { metadata: cx.child("x"), ..Default::default() });
            cx.apply_children(&children).await.map(|_| decklog::Action::done())
        }))
    }
    async fn script(sim: &Sim) -> Result<()> {
        put_site(sim, "a", json!({})).await?;
        sim.settle().await;
        assert_names(&sim.cluster("east"), ["x"]);
        remove_site(sim, "a").await?;
        assert_names(&sim.cluster("east"), []);
        Ok(())
    }
    Scenario::new("lacking", app, script).cluster("east").test();
}

#[test]
fn the_finalizer_of_a_set_hides_no_deletion_from_a_reconciler() {
    fn app() -> App {
        let controller = generating::controller().when(decklog::Predicate::generation_changed());
        App::new("styles", &()).crd::<Site>().controller(controller.reconcile(async |site, cx| {
            if site.metadata.deletion_timestamp.is_some() {
                let release = kube::api::Patch::Merge(json!({"metadata": {"finalizers": null}}));
                cx.patch::<Site>(cx.key(), release).await?;
            }
            let child = ConfigMap { metadata: cx.child("x"), ..Default::default() };
            cx.apply_children(&Children::new().without_owner_references().with(&child)).await?;
            Ok(decklog::Action::done())
        }))
    }
    async fn script(sim: &Sim) -> Result<()> {
        put_site(sim, "a", json!({})).await?;
        sim.settle().await;
        let finalizers = ["children.decklog.dev/sites", "example.com/by-hand"];
        sim.patch::<Site>("a", json!({"metadata": {"finalizers": finalizers}})).await?;
        remove_site(sim, "a").await?;
        assert_names(sim, []);
        Ok(())
    }
    Scenario::new("by-hand", app, script).test();
}
