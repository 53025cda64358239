//! What an operator with other clusters needs of the engine, in simulation.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use decklog::{
    Action, App, Clusters, Context, Controller, Factory, Options, Result, Watch,
    sim::{Scenario, Sim},
};
use k8s_openapi::api::core::v1::{ConfigMap, ServiceAccount};
use kube::{CustomResource, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

fn config_map(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}})
}

/// Notes in a ServiceAccount which clusters had joined at the object's first run.
async fn note(_: Arc<ConfigMap>, cx: Context) -> Result<Action> {
    let factory = Factory::<ServiceAccount>::new(cx.key().name(), |_| Ok(()));
    cx.ensure(factory.annotations([("joined", cx.clusters().join(","))]).create_only()).await?;
    Ok(Action::done())
}

fn noted(sim: &Sim, name: &str) -> Option<String> {
    Some(sim.get::<ServiceAccount>(name)?.annotations()["joined"].clone())
}

#[test]
fn a_cluster_named_with_an_underscore_is_only_for_those_that_name_it() {
    let app = || {
        let noting = |name, watch| Controller::on(name, watch).writes::<ServiceAccount>().reconcile(note);
        let named = Watch::new().clusters(Clusters::Named("_own".into())).fields("metadata.name=named");
        App::new("test", &())
            .cluster("_own", "never-read")
            .controller(noting("each", Watch::new().clusters(Clusters::All)))
            .controller(noting("named", named))
    };
    let script = async |sim: &Sim| {
        let (own, east) = (sim.cluster("_own"), sim.cluster("east"));
        own.apply(&config_map("named")).await?;
        own.apply(&config_map("other")).await?;
        east.apply(&config_map("other")).await?;
        sim.settle().await;
        assert_eq!([noted(&own, "named"), noted(&east, "other")], [Some("east".into()), Some("east".into())]);
        assert_eq!(noted(&own, "other"), None);

        sim.cluster("west").join().await?;
        east.patch::<ConfigMap>("other", json!({"data": {"a": "b"}})).await?;
        sim.settle().await;
        assert_eq!(noted(&east, "other").unwrap(), "east", "a factory that only creates has updated its object");
        Ok(())
    };
    Scenario::new("own", app, script).cluster("_own").cluster("east").test();
}

#[tokio::test]
async fn an_unmet_requirement_or_a_bad_kubeconfig_keeps_the_app_from_starting() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "users: [token: hush").unwrap();
    let app = || App::new("test", &());
    for (app, cause) in [
        (app().requires(Ok(())).requires(Err("first".into())).requires(Err("second".into())), "first"),
        (app().cluster("a", file.path().with_extension("absent")), ".absent: No such file"),
        (app().cluster("a", file.path()), "is not a kubeconfig"),
    ] {
        let local = decklog::sim::Cluster::new(0).client();
        let error = app.start(local, Options::new()).await.err().unwrap().to_string();
        assert!(error.contains(cause) && !error.contains("hush"), "{error}");
    }
}

#[test]
fn the_objects_of_a_cluster_that_is_back_run_again() {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    let app = || {
        let counting = Controller::<ConfigMap>::new("count").clusters(Clusters::Joined).reconcile(async |_, _| {
            RUNS.fetch_add(1, Ordering::Relaxed);
            Ok(Action::done())
        });
        App::new("test", &()).controller(counting)
    };
    let script = async |sim: &Sim| {
        let east = sim.cluster("east");
        east.apply(&config_map("a")).await?;
        sim.cluster("west").apply(&config_map("b")).await?;
        sim.settle().await;
        let before = RUNS.load(Ordering::Relaxed);
        east.set_reachable(false);
        sim.advance(Duration::from_secs(60)).await;
        assert_eq!(RUNS.load(Ordering::Relaxed), before);
        east.set_reachable(true);
        sim.settle().await;
        assert_eq!(RUNS.load(Ordering::Relaxed), before + 1);
        east.join().await?;
        sim.settle().await;
        assert_eq!(RUNS.load(Ordering::Relaxed), before + 2);
        Ok(())
    };
    Scenario::new("back", app, script).cluster("east").cluster("west").test();
}

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, decklog::schemars::JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Memo", namespaced, crates(schemars = "decklog::schemars"))]
#[schemars(crate = "decklog::schemars")]
struct MemoSpec {
    text: Option<String>,
}

#[test]
fn an_object_without_a_spec_or_outside_the_selector_can_be_run() {
    let app = || {
        let memos = Controller::on("memos", Watch::<Memo>::new().follows_selector(false)).writes::<ConfigMap>();
        App::new("test", &()).controller(memos.reconcile(async |memo, cx| {
            cx.apply(&ConfigMap { metadata: cx.child(memo.name_any()), ..ConfigMap::default() }).await?;
            Ok(Action::done())
        }))
    };
    let script = async |sim: &Sim| {
        let mut crd = json!(<Memo as kube::CustomResourceExt>::crd());
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["required"] = json!([]);
        sim.apply(&crd).await?;
        sim.apply(&json!({"apiVersion": "example.com/v1", "kind": "Memo", "metadata": {"name": "bare"}})).await?;
        sim.settle().await;
        assert!(sim.get::<ConfigMap>("bare").is_some());
        Ok(())
    };
    Scenario::new("bare", app, script).options(|options| options.labels("team=a")).test();
}
