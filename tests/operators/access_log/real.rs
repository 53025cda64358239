//! The samples, on two real servers. The management cluster is also the workload cluster `east`.

use anyhow::ensure;
use decklog_operators::access_log::{
    api::{AccessLogRecord, EnvoyFilter, State},
    scenario::{ENVOY_FILTER_CRD, secret, workload},
};
use decklog_tests::{Match, Proxy, Server, ServerOptions, eventually};
use kube::{
    Api, ResourceExt,
    core::{ApiResource, DynamicObject},
};
use serde_json::{Value, json};

use crate::support::{Decklog, Origin, apply, documents, install_crds};

const OPERATOR: &str = "access-log";
const EVERY: [&str; 3] =
    ["checkout-shop-east-daemonset", "ratings-bookinfo-cluster-1-statefulset", "reviews-bookinfo-cluster-1-deployment"];

/// The workloads of a sample, and the condition that Envoy gets for it.
fn expected(sample: &str) -> (&'static [&'static str], Value) {
    let header = |name, value| json!({"header_filter": {"header": {"name": name, "string_match": {"exact": value}}}});
    let value = json!({"default_value": 500, "runtime_key": "decklog.access_log.status_code.500"});
    let failures = json!({"status_code_filter": {"comparison": {"op": "GE", "value": value}}});
    match sample {
        "checkout-failures" => (&EVERY[..1], failures),
        "server-errors" => (&EVERY[2..], failures),
        "debug-header" => (&EVERY, header("x-debug", "1")),
        "access-log-all" => (&EVERY, header("foo", "bar")),
        "bare" => (&EVERY, Value::Null),
        other => panic!("nothing is expected of the sample {other}"),
    }
}

#[tokio::test]
async fn the_samples_are_applied_and_withdrawn_under_either_crds() {
    let audited = ServerOptions { audit: true, ..ServerOptions::default() };
    let (Some(home), Some(remote)) = tokio::join!(Server::start(audited), Server::start(ServerOptions::default()))
    else {
        return;
    };
    let proxy = Proxy::start(&remote);
    let namespace = |name: &str| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    let own_kubeconfig = home.kubectl(&["config", "view", "--raw", "--flatten"]).await;
    let at_home = [
        namespace("gloo-mesh"),
        namespace("shop"),
        workload("DaemonSet", "shop", "checkout", "front"),
        secret("gloo-mesh", "east", &own_kubeconfig),
        secret("gloo-mesh", "cluster-1", &std::fs::read_to_string(proxy.kubeconfig()).unwrap()),
    ];
    apply(&home, &at_home).await;
    let workloads =
        [("Deployment", "reviews"), ("StatefulSet", "ratings")].map(|it| workload(it.0, "bookinfo", it.1, "x"));
    apply(&remote, &[&[namespace("bookinfo")], &workloads[..]].concat()).await;

    let mut origins = vec![Origin::upstream(OPERATOR), Origin::Ours];
    origins.dedup();
    let mut samples: Vec<_> = origins.iter().flat_map(|origin| origin.samples(OPERATOR)).collect();
    let (api_version, metadata) = (&samples[0]["apiVersion"], json!({"name": "bare"}));
    samples.push(json!({"apiVersion": api_version, "kind": "AccessLogRecord", "metadata": metadata}));
    for origin in origins {
        let mut crds = origin.crds(OPERATOR);
        if origin == Origin::Ours {
            crds.extend(documents::<Value>(ENVOY_FILTER_CRD));
        }
        tokio::join!(install_crds(&home, &crds), install_crds(&remote, &crds));
        play(&home, &remote, &proxy, &samples).await;
    }
}

async fn play(home: &Server, remote: &Server, proxy: &Proxy, samples: &[Value]) {
    let args = [OPERATOR, "--cluster-namespace", "gloo-mesh", "--access-log-cluster", "collector"];
    let mut decklog = Decklog::start(home, &args).await;
    apply(home, samples).await;
    let records = reach(home, State::Accepted).await;
    let written = [filters(home).await, filters(remote).await].concat();
    assert_eq!(records.len(), samples.len());
    for record in &records {
        let (workloads, condition) = expected(&record.name_any());
        let listed: Vec<_> = record.status.iter().flat_map(|it| &it.workloads).flat_map(|it| it.name.clone()).collect();
        assert_eq!(listed, workloads);
        let own: Vec<_> = written.iter().filter(|it| it.labels().values().eq(&record.uid())).collect();
        assert_eq!(own.len(), workloads.len());
        for filter in own {
            let app = filter.spec.workload_selector["labels"]["app"].as_str().unwrap();
            assert!(workloads.iter().any(|it| it.starts_with(&format!("{app}-{}-", filter.namespace().unwrap()))));
            let [patch] = &filter.spec.config_patches.as_array().unwrap()[..] else { panic!("{filter:?}") };
            assert_eq!([&patch["applyTo"], &patch["patch"]["operation"]], ["NETWORK_FILTER", "MERGE"]);
            let matched = &patch["match"]["listener"]["filterChain"]["filter"]["name"];
            assert_eq!(matched, "envoy.filters.network.http_connection_manager");
            let log = &patch["patch"]["value"]["typed_config"]["access_log"][0];
            assert_eq!((&log["name"], &log["filter"]), (&json!("envoy.access_loggers.http_grpc"), &condition));
            assert_eq!(log["typed_config"]["common_config"]["grpc_service"]["envoy_grpc"]["cluster_name"], "collector");
        }
    }

    // The outage proves that every record has run since the restart.
    decklog.stop();
    let (sent, accepted) = (proxy.requests(Match::writes()).len(), home.accepted_writes().len());
    decklog.restart().await;
    proxy.refuse_connections();
    let failed = reach(home, State::Failed).await.remove(0).status.unwrap();
    assert!(matches!(&failed.errors[..], [only] if only.starts_with("cluster cluster-1: ")), "{failed:?}");
    proxy.accept_connections();
    reach(home, State::Accepted).await;
    assert_eq!(proxy.requests(Match::writes()).len(), sent);
    assert!(home.accepted_writes()[accepted..].iter().all(|write| write.subresource == "status"));

    home.kubectl(&["delete", "accesslogrecords", "--all", "-A", "--timeout=60s"]).await;
    assert_eq!(filters(home).await.len() + filters(remote).await.len(), 0);
    println!("replayed: {}", decklog.assert_replays());
}

async fn reach(home: &Server, state: State) -> Vec<AccessLogRecord> {
    let records = Api::<DynamicObject>::all_with(home.client(), &ApiResource::erase::<AccessLogRecord>(&()));
    eventually(&format!("every record is {state:?}"), async || {
        let mut found = Vec::new();
        for mut record in records.list(&Default::default()).await? {
            // One without a spec does not decode as it is.
            record.data["spec"] = json!({});
            let record: AccessLogRecord = record.try_parse()?;
            ensure!(record.status.as_ref().is_some_and(|it| it.state == Some(state)), "{record:?}");
            found.push(record);
        }
        Ok(found)
    })
    .await
}

async fn filters(server: &Server) -> Vec<EnvoyFilter> {
    Api::all(server.client()).list(&Default::default()).await.unwrap().items
}
