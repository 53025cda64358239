//! The operator's rules, one at a time. Each script is also held to the invariants of its world.

use std::time::Duration;

use decklog::{
    Result,
    sim::{Actor, Fault, Sim},
};
use decklog_operators::access_log::{
    RECORD_UID,
    api::{AccessLogRecord, AccessLogRecordStatus, EnvoyFilter, State},
    scenario::{self, ENVOY_FILTER_CRD, record, register, secret, set_reachable, workload, world},
};
use decklog_operators::{Config, Operator};
use decklog_tests::share;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Secret};
use kube::ResourceExt;
use serde_json::json;

fn test(script: impl AsyncFn(&Sim) -> Result<()> + Send + Sync + 'static) {
    world("test", script).test();
}

/// For states that the world's checks know nothing of. Only `east` is registered, and it has no Istio.
fn test_bare(script: impl AsyncFn(&Sim) -> Result<()> + Send + Sync + 'static) {
    let app = || decklog_operators::app(Config::of(Operator::AccessLog));
    decklog::sim::Scenario::new("test", app, script).setup(async |sim| register(sim, "east").await).test();
}

/// The record `all`, applied to the Deployment `shop/web` in both clusters.
async fn start(sim: &Sim) -> Result<()> {
    for cluster in ["east", "west"] {
        sim.cluster(cluster).apply(&workload("Deployment", "shop", "web", "front")).await?;
    }
    sim.apply(&record("all", json!([]), 500)).await?;
    sim.settle().await;
    assert_eq!((status(sim, "all").state, counts(sim)), (Some(State::Accepted), [1, 1]));
    Ok(())
}

fn status(sim: &Sim, name: &str) -> AccessLogRecordStatus {
    sim.get::<AccessLogRecord>(name).unwrap().status.unwrap()
}

fn ours(sim: &Sim, cluster: &str) -> Vec<EnvoyFilter> {
    let all = sim.cluster(cluster).list::<EnvoyFilter>().into_iter();
    all.filter(|filter| filter.labels().contains_key(RECORD_UID)).collect()
}

fn counts(sim: &Sim) -> [usize; 2] {
    ["east", "west"].map(|cluster| ours(sim, cluster).len())
}

fn writes(sim: &Sim) -> usize {
    sim.story().iter().filter(|it| it.actor == Actor::Engine && it.step.contains(' ')).count()
}

/// Lets two hours pass with two restarts, and asserts that nothing is written and next to nothing runs.
async fn assert_quiet(sim: &Sim) {
    let before = writes(sim);
    sim.advance(Duration::from_secs(7200)).await;
    for restart in [Sim::crash, Sim::lose_state] {
        restart(sim);
        sim.start().await;
        sim.settle().await;
    }
    assert_eq!(writes(sim), before, "{:#?}", sim.story().last());
}

#[test]
fn chaos() {
    scenario::fleet().chaos(0..share(12, 2000)).assert_passed();
}

#[test]
fn selectors_are_alternatives_whose_fields_all_hold() {
    test(async |sim| {
        for cluster in ["east", "west"].map(|name| sim.cluster(name)) {
            cluster.apply(&workload("Deployment", "shop", "web", "front")).await?;
            cluster.apply(&workload("StatefulSet", "shop", "web", "back")).await?;
            cluster.apply(&workload("DaemonSet", "default", "agent", "back")).await?;
        }
        let selectors = json!([
            {"clusters": ["west"], "namespaces": ["shop"], "labels": {"app": "web", "tier": "back"}},
            {"clusters": [], "namespaces": ["default"]},
        ]);
        sim.apply(&record("some", selectors, 500)).await?;
        sim.apply(&record("none", json!([{"labels": {"app": "other"}}]), 500)).await?;
        sim.settle().await;
        let expected = json!([
            {"name": "agent-default-east-daemonset", "namespace": "default"},
            {"name": "agent-default-west-daemonset", "namespace": "default"},
            {"name": "web-shop-west-statefulset", "namespace": "shop"},
        ]);
        assert_eq!(json!(status(sim, "some").workloads), expected);
        assert_eq!(json!(status(sim, "none")), json!({"observedGeneration": 1, "state": "ACCEPTED"}));

        sim.cluster("west").apply(&workload("StatefulSet", "shop", "web", "front")).await?;
        sim.settle().await;
        assert_eq!(counts(sim), [1, 1]);
        assert_quiet(sim).await;
        Ok(())
    });
}

#[test]
fn an_invalid_record_says_why_keeps_its_filters_and_is_not_retried() {
    let trial = world("invalid", async |sim| {
        start(sim).await?;
        let before = json!(ours(sim, "east"));
        let bad =
            json!({"statusCodeMatcher": {"value": 99}, "headerMatcher": {"name": "a", "value": "(", "regex": true}});
        sim.patch::<AccessLogRecord>("all", json!({"spec": {"filters": [bad]}})).await?;
        sim.apply(&record("other", json!([{"clusters": ["west"]}]), 404)).await?;
        sim.settle().await;
        let invalid = status(sim, "all");
        assert_eq!((invalid.state, invalid.errors.len(), invalid.workloads.len()), (Some(State::Invalid), 2, 2));
        assert!(invalid.errors[1].ends_with("unclosed group"), "{invalid:?}");
        assert_eq!((json!(ours(sim, "east")), counts(sim)), (before, [1, 2]));
        assert_quiet(sim).await;

        sim.apply(&record("all", json!([]), 503)).await?;
        sim.settle().await;
        assert_eq!(status(sim, "all").state, Some(State::Accepted));
        Ok(())
    })
    .test();
    // Two hours of retries with backoff would be 40 more.
    assert!(trial.runs < 70, "{} runs", trial.runs);
}

#[test]
fn drift_is_repaired_and_unmodelled_fields_stay() {
    test(async |sim| {
        start(sim).await?;
        let (east, original) = (sim.cluster("east"), ours(sim, "east").remove(0));
        let key = ("shop", original.name_any());
        let spec = json!({"priority": 7, "configPatches": [{}, {}], "workloadSelector": {"labels": {"more": "x"}}});
        east.patch::<EnvoyFilter>(&key, json!({"metadata": {"labels": {"team": "a"}}, "spec": spec})).await?;
        sim.settle().await;
        let repaired = east.objects("networking.istio.io/v1alpha3", "EnvoyFilter").pop().unwrap();
        let mut expected = json!(original.spec);
        expected["priority"] = json!(7);
        assert_eq!((&repaired["spec"], &repaired["metadata"]["labels"]["team"]), (&expected, &json!("a")));

        for patch in [json!({"spec": null}), json!({"metadata": {"labels": {RECORD_UID: "another"}}})] {
            east.patch::<EnvoyFilter>(&key, patch).await?;
            sim.settle().await;
        }
        east.delete::<EnvoyFilter>(&key).await?;
        sim.settle().await;
        assert_eq!(json!(ours(sim, "east")[0].spec), json!(original.spec));
        Ok(())
    });
}

#[test]
fn a_filter_that_has_lost_its_label_is_untouched() {
    test_bare(async |sim| {
        let east = sim.cluster("east");
        east.apply_yaml(ENVOY_FILTER_CRD).await?;
        for name in ["a", "b"] {
            east.apply(&workload("Deployment", "default", name, "front")).await?;
        }
        sim.apply(&record("all", json!([]), 500)).await?;
        sim.settle().await;
        let name = ours(sim, "east")[0].name_any();
        east.patch::<EnvoyFilter>(&name, json!({"metadata": {"labels": null}})).await?;
        let disowned = json!(east.get::<EnvoyFilter>(&name));
        sim.settle().await;
        let failed = status(sim, "all");
        assert_eq!((failed.state, failed.workloads.len()), (Some(State::Failed), 1));
        assert!(failed.errors.concat().contains("lacks the label"), "{failed:?}");

        sim.delete::<AccessLogRecord>("all").await?;
        sim.settle().await;
        assert_eq!(json!(east.list::<EnvoyFilter>()), json!([disowned]));
        Ok(())
    });
}

#[test]
fn an_unreachable_cluster_fails_the_record_while_the_others_proceed() {
    test(async |sim| {
        start(sim).await?;
        set_reachable(sim, "east", false);
        sim.settle().await;
        sim.apply(&record("all", json!([{"labels": {"tier": "back"}}]), 500)).await?;
        sim.settle().await;
        let errors = status(sim, "all").errors;
        assert!(
            matches!(&errors[..], [only] if only.starts_with("cluster east: the cluster is unreachable")),
            "{errors:?}"
        );
        assert_eq!(counts(sim), [1, 0]);
        assert_quiet(sim).await;
        set_reachable(sim, "east", true);
        sim.settle().await;
        assert_eq!(counts(sim), [0, 0]);
        Ok(())
    });
}

#[test]
fn a_failed_write_fails_the_record_until_it_succeeds() {
    test(async |sim| {
        start(sim).await?;
        sim.inject(Fault::ServerError, "create envoyfilters");
        sim.apply(&record("second", json!([]), 404)).await?;
        sim.settle().await;
        assert_eq!((sim.count("default/second status"), counts(sim)), (2, [2, 2]));
        Ok(())
    });
}

#[test]
fn a_failed_list_is_never_treated_as_empty() {
    test(async |sim| {
        start(sim).await?;
        sim.lose_state();
        (0..6).for_each(|_| sim.inject(Fault::ServerError, "list deployments"));
        sim.start().await;
        sim.settle().await;
        assert_eq!((sim.count("delete envoyfilters"), counts(sim)), (0, [1, 1]));
        Ok(())
    });
}

#[test]
fn the_finalizer_holds_until_every_registered_cluster_is_clean() {
    test(async |sim| {
        start(sim).await?;
        set_reachable(sim, "west", false);
        sim.delete::<AccessLogRecord>("all").await?;
        sim.settle().await;
        assert!(status(sim, "all").errors.concat().starts_with("cluster west"));
        assert_eq!(counts(sim), [0, 1]);
        set_reachable(sim, "west", true);
        sim.until("the record is gone", |sim| sim.get::<AccessLogRecord>("all").is_none()).await;
        assert_eq!(counts(sim), [0, 0]);
        Ok(())
    });
}

#[test]
fn a_cluster_that_leaves_holds_nothing_and_is_swept_when_it_joins_again() {
    test(async |sim| {
        start(sim).await?;
        set_reachable(sim, "west", false);
        sim.delete::<AccessLogRecord>("all").await?;
        sim.settle().await;
        sim.delete::<Secret>("west").await?;
        sim.settle().await;
        assert_eq!((sim.list::<AccessLogRecord>().len(), counts(sim)), (0, [0, 1]));
        set_reachable(sim, "west", true);
        register(sim, "west").await?;
        sim.settle().await;
        assert_eq!(counts(sim), [0, 0]);
        Ok(())
    });
}

#[test]
fn a_record_that_loses_its_finalizer_is_swept_as_each_cluster_can_be_reached() {
    test(async |sim| {
        start(sim).await?;
        set_reachable(sim, "west", false);
        sim.settle().await;
        sim.patch::<AccessLogRecord>("all", json!({"metadata": {"finalizers": null}})).await?;
        sim.delete::<AccessLogRecord>("all").await?;
        sim.advance(Duration::from_secs(5)).await;
        assert_eq!((sim.list::<AccessLogRecord>().len(), counts(sim)), (0, [0, 1]));
        set_reachable(sim, "west", true);
        sim.advance(Duration::from_secs(60)).await;
        assert_eq!(counts(sim), [0, 0]);
        Ok(())
    });
}

#[test]
fn a_workload_without_match_labels_is_an_error_and_gets_no_filter() {
    test_bare(async |sim| {
        let (east, mut vague) = (sim.cluster("east"), workload("Deployment", "default", "vague", "front"));
        vague["spec"]["selector"] = json!({"matchExpressions": [{"key": "app", "operator": "Exists"}]});
        east.apply_yaml(ENVOY_FILTER_CRD).await?;
        east.apply(&vague).await?;
        east.apply(&workload("Deployment", "default", "web", "front")).await?;
        sim.apply(&record("all", json!([]), 500)).await?;
        sim.settle().await;
        let failed = status(sim, "all");
        assert_eq!((failed.state, failed.workloads.len(), counts(sim)), (Some(State::Failed), 1, [1, 0]));
        assert!(failed.errors.concat().contains("Deployment default/vague has no matchLabels"), "{failed:?}");
        assert_quiet(sim).await;
        east.delete::<Deployment>("vague").await?;
        sim.settle().await;
        assert_eq!(status(sim, "all").state, Some(State::Accepted));
        Ok(())
    });
}

#[test]
fn a_cluster_without_istio_or_with_a_broken_kubeconfig_is_named() {
    test_bare(async |sim| {
        let east = sim.cluster("east");
        east.apply(&workload("Deployment", "default", "web", "front")).await?;
        sim.apply(&record("none", json!([{"namespaces": ["other"]}]), 500)).await?;
        sim.apply(&record("all", json!([]), 500)).await?;
        sim.settle().await;
        assert_eq!(status(sim, "none").state, Some(State::Accepted));
        assert_eq!(status(sim, "all").errors, ["cluster east: it does not serve EnvoyFilters; is Istio installed?"]);
        sim.delete::<AccessLogRecord>("none").await?;
        sim.until("it is gone", |sim| sim.get::<AccessLogRecord>("none").is_none()).await;

        east.apply_yaml(ENVOY_FILTER_CRD).await?;
        sim.apply(&secret("default", "west", "not a kubeconfig")).await?;
        sim.settle().await;
        let failed = status(sim, "all");
        assert!(matches!(&failed.errors[..], [only] if only.contains("the Secret default/west")), "{failed:?}");
        assert_eq!(counts(sim), [1, 0]);
        Ok(())
    });
}

#[test]
fn the_filters_of_a_record_outside_the_selector_are_not_orphans() {
    let script = async |sim: &Sim| {
        let east = sim.cluster("east");
        east.apply_yaml(ENVOY_FILTER_CRD).await?;
        east.apply(&workload("Deployment", "default", "web", "front")).await?;
        register(sim, "east").await?;
        sim.apply(&record("all", json!([]), 500)).await?;
        for team in ["a", "b"] {
            sim.patch::<AccessLogRecord>("all", json!({"metadata": {"labels": {"team": team}}})).await?;
            sim.settle().await;
        }
        assert_quiet(sim).await;
        assert_eq!(counts(sim), [1, 0]);

        sim.crash();
        sim.patch::<AccessLogRecord>("all", json!({"metadata": {"finalizers": null}})).await?;
        sim.delete::<AccessLogRecord>("all").await?;
        sim.start().await;
        sim.settle().await;
        assert_eq!(counts(sim), [0, 0]);
        Ok(())
    };
    let app = || decklog_operators::app(Config::of(Operator::AccessLog));
    decklog::sim::Scenario::new("selector", app, script).options(|options| options.labels("team=a")).test();
}
