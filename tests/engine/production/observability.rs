//! Metrics, probes, logs and Events.

use decklog::{Error, EventType};
use k8s_openapi::api::{coordination::v1::Lease, events::v1::Event};

use super::{ask, leases::election, scrape, until_readiness};
use crate::{
    support::*,
    websites::{Website, site},
};

const MARKER: &str = "content-that-no-probe-shows";

const MOVING: [&str; 33] = [
    r#"controller_runtime_reconcile_total{controller="moody",result="success"}"#,
    r#"controller_runtime_reconcile_total{controller="moody",result="error"}"#,
    r#"controller_runtime_reconcile_total{controller="moody",result="requeue"}"#,
    r#"controller_runtime_reconcile_total{controller="moody",result="requeue_after"}"#,
    r#"controller_runtime_reconcile_errors_total{controller="moody"}"#,
    r#"controller_runtime_terminal_reconcile_errors_total{controller="moody"}"#,
    r#"controller_runtime_reconcile_panics_total{controller="moody"}"#,
    r#"controller_runtime_reconcile_timeouts_total{controller="moody"}"#,
    r#"controller_runtime_reconcile_time_seconds_count{controller="moody"}"#,
    r#"controller_runtime_reconcile_time_seconds_sum{controller="moody"}"#,
    r#"controller_runtime_max_concurrent_reconciles{controller="moody"}"#,
    r#"controller_runtime_active_workers{controller="moody"}"#,
    r#"workqueue_depth{name="moody",controller="moody",priority="0"}"#,
    r#"workqueue_depth{name="moody",controller="moody",priority="-100"}"#,
    r#"workqueue_adds_total{name="moody",controller="moody"}"#,
    r#"workqueue_retries_total{name="moody",controller="moody"}"#,
    r#"workqueue_queue_duration_seconds_sum{name="moody",controller="moody"}"#,
    r#"workqueue_work_duration_seconds_sum{name="moody",controller="moody"}"#,
    r#"workqueue_unfinished_work_seconds{name="moody",controller="moody"}"#,
    r#"workqueue_longest_running_processor_seconds{name="moody",controller="moody"}"#,
    r#"rest_client_requests_total{code="200",method="GET",host="127.0.0.1:"#,
    r#"rest_client_requests_total{code="409",method="PUT",host="127.0.0.1:"#,
    r#"leader_election_master_status{name="lease"}"#,
    r#"leader_election_slowpath_total{name="lease"}"#,
    "decklog_journal_records_total",
    "decklog_journal_written_bytes_total",
    "decklog_journal_recording",
    r#"decklog_cache_objects{cluster="",scope="ConfigMap in "#,
    "decklog_cache_synced{",
    "decklog_cache_syncs_total{",
    "decklog_watch_open{",
    "decklog_watch_events_total{",
    "decklog_watch_failures_total{",
];

async fn behave_as_named(map: Arc<ConfigMap>, cx: Context) -> Result<Action> {
    match map.name_any().as_str() {
        "at-first-hangs" => cx.sleep(HOUR).await,
        "fails" => return Err(Error::terminal(value(&map))),
        "panics" => std::panic::resume_unwind(Box::new(MARKER)),
        "requeues" => return Ok(Action::requeue_after(Duration::ZERO)),
        "waits" => return Ok(Action::requeue_after(HOUR)),
        _ => {}
    }
    Ok(Action::done())
}

#[tokio::test]
async fn every_metric_moves_and_none_shows_an_objects_content() {
    let Some(scene) = Scene::new().await else { return };
    for name in ["at-first-hangs", "fails", "panics", "requeues", "succeeds", "waits"] {
        scene.put(name, MARKER).await;
    }
    let moody = Controller::new("moody").concurrency(1).timeout(SECOND).reconcile(behave_as_named);
    let options = scene.options().leader_election(election(&scene, "lease"));
    let engine = scene.start_with(app(moody), options).await;
    let (mut still, mut round) = (MOVING.to_vec(), 0);
    eventually("every metric has been above zero", async || {
        round += 1;
        scene.put("changes", &format!("{MARKER}{round}")).await;
        scene.apply::<Lease>("lease", json!({"metadata": {"labels": {"round": round.to_string()}}})).await;
        if round == 8 {
            scene.proxy.on_open_watches(Match::watches(), Fault::Cut).await;
        }
        let samples = scrape(&engine).await;
        still.retain(|name| !samples.iter().any(|(sample, value)| sample.starts_with(name) && *value > 0.0));
        anyhow::ensure!(still.is_empty(), "{still:#?} are not among {samples:#?}");
        Ok(())
    })
    .await;
    for path in ["/metrics", "/healthz", "/readyz"] {
        assert!(!ask(&engine, path).await.1.contains(MARKER));
    }
    assert_eq!(
        (ask(&engine, "/healthz").await, ask(&engine, "/other").await.0),
        ((200, "[+]journal: recording\n".into()), 404)
    );
    engine.shutdown().await;
    assert_eq!(ask(&engine, "/healthz").await, (503, "[-]engine: stopped\n".into()));
}

#[tokio::test]
async fn run_serves_its_probes_and_logs_json_with_the_runs_id() {
    let Some(scene) = Scene::new().await else { return };
    Operator::install_crds(scene.server).await;
    scene.apply::<Website>("stray", site(1)).await;
    let flags = ["run", "--zone", "example.org", "--log-format", "json", "--metrics-bind-address", "127.0.0.1:0"];
    let running = Operator::synced(&scene, &flags).await;
    let logged = async |part| serde_json::from_str::<Value>(&running.log.line(part).await).unwrap();
    let failure = logged("none of our zones").await;
    let serving = logged("serving metrics").await;
    let url = serving["message"].as_str().unwrap().rsplit_once(' ').unwrap().1;
    let client = kube::Client::try_from(kube::Config::new(url.parse().unwrap())).unwrap();
    for (path, line) in
        [("/readyz", "[+]Website in scene-"), ("/healthz", "[+]journal"), ("/metrics", "# TYPE workqueue_depth gauge")]
    {
        let page = client.request_text(http::Request::get(path).body(Vec::new()).unwrap()).await.unwrap();
        assert!(page.contains(line), "{page}");
    }

    let (other, taken) = (StateDir::new(), url.trim_start_matches("http://"));
    let mut second = command(&["run", "--state-dir", other.path(), "--metrics-bind-address", taken, "--kubeconfig"]);
    assert!(finish(second.arg(scene.proxy.kubeconfig())).exits(2).stderr.starts_with("error: cannot serve metrics at"));
    assert!(other.tree().is_empty());
    running.stop().await;
    assert_eq!(failure["span"]["id"], scene.state.runs()[0].id);
}

#[tokio::test]
async fn repeated_events_are_one_series_and_a_flood_is_cut() {
    let Some(scene) = Scene::new().await else { return };
    let build = |seen: &Seen<()>| {
        app(Controller::new("noisy").reconcile(with(seen, |map: Arc<ConfigMap>, cx, seen| async move {
            for number in 0..100 {
                let note = if value(&map) == "same" { "again".into() } else { format!("number {number}") };
                cx.event(EventType::Warning, "Noise", &note).await;
            }
            seen.push(());
            Ok(Action::done())
        })))
    };
    tokio::join!(scene.put("repeats", "same"), scene.put("floods", "different"));
    let seen = Seen::new();
    let engine = scene.start(build(&seen)).await;
    seen.at_least(2).await;
    engine.shutdown().await;
    let (repeats, flood): (Vec<_>, Vec<_>) =
        scene.list::<Event>().await.into_iter().partition(|it| it.note.as_deref() == Some("again"));
    assert_eq!((repeats.len(), repeats[0].series.as_ref().unwrap().count, flood.len()), (1, 64, 25));
    assert_eq!(scene.proxy.requests(Match::writes()).len(), 7 + 25);
    scene.state.assert_replays(|| build(&Seen::new()));
}

#[tokio::test]
async fn a_cluster_that_joined_and_cannot_be_reached_is_reported_and_leaves_the_replica_ready() {
    let Some(scene) = Scene::new().await else { return };
    let everywhere = observer(&Seen::new()).clusters(decklog::Clusters::All);
    let engine = scene.start(app(everywhere)).await;
    let closed = decklog_tests::Proxy::start(scene.server);
    closed.refuse_connections();
    engine.join("ea\"st\n", closed.config()).await.unwrap();
    until_readiness(&engine, 200, "of cluster ea\"st\\n: ServiceError").await;
    assert!(scrape(&engine).await.keys().any(|name| name.starts_with(r#"decklog_watch_open{cluster="ea\"st\n","#)));
}
