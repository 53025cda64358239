//! The `decklog` command between a real API server and the fake.

use std::fs;

use anyhow::ensure;
use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use decklog_operators::cce::{
    api::{ClusterConfig, Phase},
    model::{CA, Kind, Model, SECRETS},
    scenario::{REGION, import},
};
use decklog_tests::{Server, ServerOptions, eventually};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};

use super::{fake::Fake, id, sample_with, sdk};
use crate::support::{Decklog, Origin, install_crds};

const PROXY_KEY: &str = "ZHVtbXktcHJveHkta2V5";

#[tokio::test(flavor = "multi_thread")]
async fn the_whole_life_cycle_under_our_crd() {
    life_cycle(Origin::Ours).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_whole_life_cycle_under_upstreams_crd() {
    life_cycle(Origin::upstream("cce")).await;
}

async fn life_cycle(crds: Origin) {
    let Some(server) = Server::start(ServerOptions::default()).await else { return };
    install_crds(&server, &crds.crds("cce")).await;
    server.kubectl(&["create", "namespace", "cattle-global-data"]).await;
    let fake = Fake::start().await;
    let model = &fake.cloud.model;
    fake.cloud.answers_to_lose.lock().unwrap().extend(["/vpcs", "/publicips", "/clusters", "/nodepools"]);
    let flags = ["cce", "--cce-endpoint", &fake.endpoint(), "--cce-poll-interval", "200ms", "--cce-read-lag", "3s"];
    let mut operator = Decklog::start(&server, &flags).await;
    let configs = Api::<ClusterConfig>::default_namespaced(server.client());

    let samples = [Origin::Ours.samples("cce"), Origin::upstream("cce").samples("cce")].concat();
    let others = [with_every_option(), import("legacy", &model.supply_cluster(REGION, "legacy"))];
    apply(&server, samples.iter().chain(&others)).await;
    let created = converged(&configs, model).await;
    let managed = created.iter().filter(|config| !config.spec.imported).count();
    for (kind, count) in [(Kind::Vpc, managed), (Kind::Subnet, managed), (Kind::Eip, 3), (Kind::SnatRule, 2)] {
        assert_eq!(model.made(kind).len(), count, "{kind:?}");
    }
    for config in &created {
        let secret = Api::<Secret>::default_namespaced(server.client()).get(&config.name_any()).await.unwrap();
        assert_eq!(Some(&secret.owner_references()[0].uid), config.metadata.uid.as_ref());
        let (data, status) = (secret.data.unwrap(), config.status.as_ref().unwrap());
        assert_eq!(status.endpoints.len(), if config.spec.public_access || config.spec.imported { 2 } else { 1 });
        assert_eq!(data["endpoint"].0, status.endpoints.last().unwrap().url.as_bytes());
        assert_eq!(data["ca"].0, CA.as_bytes());
    }

    // This empties the IDs in upstream's sample, and must change nothing in the cloud.
    let (writes, requests) = (model.writes(), model.requests().len());
    apply(&server, &samples).await;
    converged(&configs, model).await;
    eventually("it has looked again", async || {
        ensure!(model.requests().len() > requests + 20);
        Ok(())
    })
    .await;
    assert_eq!(model.writes(), writes);

    for config in configs.list(&Default::default()).await.unwrap().iter().filter(|config| !config.spec.imported) {
        let [mut kept, mut added] = [(); 2].map(|()| config.spec.node_pools[0].clone());
        (kept.name, kept.initial_node_count) = ("renamed".into(), 4);
        (added.name, added.id) = ("added".into(), String::new());
        let name = format!("{}-2", config.spec.name);
        let spec = json!({"version": "v1.29", "flavor": "cce.s1.large", "name": name, "nodePools": [kept, added]});
        configs.patch(&config.name_any(), &PatchParams::default(), &Patch::Merge(json!({"spec": spec}))).await.unwrap();
    }
    let changed = converged(&configs, model).await;
    let shown = format!("{:?}", Vec::from_iter(changed.iter().map(|config| &config.status)));

    let vpc = &changed.last().unwrap().status.as_ref().unwrap().created_vpc_id;
    let service = model.supply(REGION, Kind::EndpointService, json!({"vpc_id": vpc, "status": "available"}));
    server.kubectl(&["delete", "ccecc", "--all", "--wait=false"]).await;
    eventually("all are gone", async || {
        let left = configs.list(&Default::default()).await?.items;
        ensure!(left.is_empty(), "{left:?}");
        Ok(())
    })
    .await;
    assert_eq!((model.census(None), model.touched()), ([].into(), vec![service]));

    sdk::assert_agrees(&fake).await;
    fake.stop().await;
    println!("{}", operator.assert_replays());
    let journal = operator.journal();
    assert!(journal.contains("externalClusterTLSVerify") && journal.contains("huaweicredentialConfig-accessKey"));
    for (place, text) in [("journal", journal), ("log", operator.log()), ("status", shown)] {
        for secret in SECRETS.into_iter().chain([PROXY_KEY]) {
            let is_there = text.contains(secret) || text.contains(&BASE64_STANDARD_NO_PAD.encode(secret));
            assert!(!is_there, "the {place} has {secret}");
        }
    }
}

/// Sends the fields that the samples leave out, for the SDK to check.
fn with_every_option() -> Value {
    let mut config = sample_with(json!({
        "name": "options", "description": "é \"quoted\"", "labels": {"a": "b"}, "ipv6Enable": true,
        "publicAccess": false, "publicIP": null, "hostNetwork": {"securityGroup": "group"},
        "eniNetwork": {"subnets": ["eni"]}, "clusterBillingMode": 1,
        "authentication": {
            "mode": "authenticating_proxy",
            "authenticatingProxy": {"ca": "Y2E=", "cert": "Y2VydA==", "privateKey": PROXY_KEY},
        },
        "extendParam": {"clusterAZ": "a", "periodType": "month", "periodNum": 1, "isAutoRenew": "true", "isAutoPay": "true"},
    }));
    let mut pool = config["spec"]["nodePools"][0].take();
    let options = json!({
        "autoscaling": {"enable": true, "maxNodeCount": 5}, "podSecurityGroups": ["a"], "customSecurityGroups": ["b"],
        "nodeTemplate": {
            "billingMode": 1,
            "extendParam": {"periodType": "month", "periodNum": 1, "isAutoRenew": "true"},
            "publicIP": {"eip": {"bandwidth": {"size": 1, "chargeMode": "traffic", "shareType": "PER"}}},
        },
    });
    let mut spare = pool.clone();
    spare["name"] = "spare".into();
    json_patch::merge(&mut pool, &options);
    (config["metadata"]["name"], config["spec"]["nodePools"]) = (json!("options"), json!([pool, spare]));
    config
}

async fn apply<'a>(server: &Server, objects: impl IntoIterator<Item = &'a Value>) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(objects)}).to_string())
        .unwrap();
    server.kubectl(&["apply", "-f", file.path().to_str().unwrap()]).await;
}

/// Waits until every config is active and the cloud is as they say.
async fn converged(configs: &Api<ClusterConfig>, model: &Model) -> Vec<ClusterConfig> {
    eventually("every config is active", async || {
        let configs = configs.list(&Default::default()).await?.items;
        let (clusters, pools) = (model.made(Kind::Cluster), model.made(Kind::Pool));
        for ClusterConfig { spec, status, .. } in &configs {
            let is_well = status.as_ref().is_some_and(|it| it.phase == Phase::Active && it.failure_message.is_empty());
            ensure!(is_well, "{}: {status:?}", spec.name);
            let wanted = json!([spec.cluster_id, spec.name, spec.version, spec.flavor]);
            let outline =
                |it: &Value| json!([id(it), it["metadata"]["alias"], it["spec"]["version"], it["spec"]["flavor"]]);
            ensure!(spec.imported || clusters.iter().any(|it| outline(it) == wanted), "no cluster is {wanted}");
            for pool in &spec.node_pools {
                let live = pools.iter().find(|it| id(it) == pool.id && it["metadata"]["name"] == *pool.name);
                let has_count =
                    |it: &Value| pool.autoscaling.enable || it["spec"]["initialNodeCount"] == pool.initial_node_count;
                ensure!(live.is_some_and(has_count), "{pool:?} is {live:?}");
            }
        }
        ensure!(clusters.len() + 1 == configs.len());
        ensure!(pools.len() == configs.iter().map(|config| config.spec.node_pools.len()).sum::<usize>());
        Ok(configs)
    })
    .await
}
