//! `kcp-publish` and `access-log` in one process, where each has other clusters of its own.

use anyhow::ensure;
use decklog_operators::{
    access_log::{
        api::AccessLogRecord,
        scenario::{ENVOY_FILTER_CRD, record, secret, workload},
    },
    kcp_publish::{
        api::APIExport,
        scenario::{EXPORT, KCP_CRDS, crd, export, published},
    },
};
use decklog_tests::{Match, Proxy, Server, eventually};
use kube::Api;
use serde_json::json;

use crate::support::{Decklog, Origin, apply, documents, install_crds};

#[tokio::test]
async fn the_workspace_is_no_workload_cluster_and_replay_needs_no_kubeconfig() {
    let Some(server) = Server::shared().await else { return };
    let ours = ["kcp-publish", "access-log"].map(|operator| Origin::Ours.crds(operator)).concat();
    install_crds(server, &[ours, documents(KCP_CRDS), documents(ENVOY_FILTER_CRD)].concat()).await;
    let (kcp, workloads, namespace) = (Proxy::start(server), Proxy::start(server), server.namespace("together").await);
    let objects = [
        secret(&namespace, "kcp", &std::fs::read_to_string(workloads.kubeconfig()).unwrap()),
        workload("Deployment", &namespace, "web", "front"),
        record("together", json!([{"namespaces": [namespace]}]), 500),
        crd("Oven", 0),
        published("ovens", "Oven", json!({})),
        export(),
    ];
    apply(server, &objects).await;
    let kubeconfig = kcp.kubeconfig().to_str().unwrap();
    let flags = ["--kcp-kubeconfig", kubeconfig, "--api-export", EXPORT, "--cluster-namespace", &namespace];
    let mut decklog = Decklog::start(server, &[&["kcp-publish", "access-log"], &flags[..]].concat()).await;

    let workloads = json!([{"name": format!("web-{namespace}-kcp-deployment"), "namespace": namespace}]);
    eventually("both have done their work", async || {
        let status = Api::<AccessLogRecord>::namespaced(server.client(), "default").get("together").await?.status;
        ensure!(
            json!(status) == json!({"observedGeneration": 1, "state": "ACCEPTED", "workloads": workloads}),
            "{status:?}"
        );
        ensure!(Api::<APIExport>::all(server.client()).get(EXPORT).await?.spec.latest_resource_schemas.len() == 1);
        Ok(())
    })
    .await;
    assert_eq!(kcp.requests(Match::any().resource("deployments")).len(), 0);
    std::fs::remove_file(kubeconfig).unwrap();
    decklog.assert_replays();
}
