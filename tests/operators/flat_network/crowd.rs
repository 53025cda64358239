//! Many Pods at once on a real API server, while the operator is killed again and again.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use anyhow::ensure;
use decklog::futures::{StreamExt, TryStreamExt, stream};
use decklog_operators::flat_network::{
    api::{FlatNetworkIP, FlatNetworkSubnet, NAMESPACE},
    scenario::{namespace, pod, subnet},
};
use decklog_tests::{Server, ServerOptions, eventually_within, share};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{ListParams, WatchEvent},
};
use serde_json::json;
use tokio::time::timeout;

use super::view::spelt;
use crate::support::{Decklog, Origin, apply, install_crds};

const PATIENCE: Duration = Duration::from_secs(240);

#[tokio::test]
async fn a_crowd_of_pods_gets_distinct_addresses_through_three_kills_and_frees_them_all() {
    let (count, last) = share((300, "10.8.1.45"), (2000, "10.8.7.209"));
    let Some(server) = Server::start(ServerOptions::default()).await else { return };
    install_crds(&server, &Origin::Ours.crds("flat-network")).await;
    apply(&server, &[namespace(NAMESPACE), subnet("crowd", "10.8.0.0/20", json!({"gateway": "10.8.0.1"}))]).await;
    let mut operator = Decklog::start(&server, &["flat-network"]).await;
    let (pods, ips) = (Api::<Pod>::default_namespaced(server.client()), Api::<FlatNetworkIP>::all(server.client()));
    let subnets = Api::<FlatNetworkSubnet>::namespaced(server.client(), NAMESPACE);
    let wait_for_used = async |wanted: &str| {
        eventually_within(PATIENCE, "the subnet has counted", async || {
            let used = spelt(&subnets.get("crowd").await?.status.unwrap_or_default().used_ip);
            ensure!(used == wanted, "{used}");
            Ok(())
        })
        .await;
    };
    wait_for_used("10.8.0.1").await;

    let version = ips.list(&ListParams::default()).await.unwrap().metadata.resource_version.unwrap();
    let (mut events, began) = (ips.watch(&Default::default(), &version).await.unwrap().boxed(), Instant::now());
    let create = stream::iter(0..count).for_each_concurrent(32, async |number| {
        let pod = serde_json::from_value(pod(&format!("pod-{number}"), "crowd", "auto")).unwrap();
        pods.create(&Default::default(), &pod).await.unwrap();
    });
    // Every version is checked, so that a duplicate cannot hide by being repaired.
    let follow = async {
        let (mut given, mut taken) = (BTreeMap::new(), BTreeSet::new());
        while given.len() < count {
            let ip = match events.try_next().await.unwrap().expect("the watch stays open") {
                WatchEvent::Added(ip) | WatchEvent::Modified(ip) => ip,
                WatchEvent::Bookmark(_) => continue,
                other => panic!("{other:?}"),
            };
            let (name, address) = (ip.name_any(), ip.status.and_then(|status| status.addr));
            assert!(!given.contains_key(&name), "{name} changed after it was served");
            let Some(address) = address else { continue };
            assert!(taken.insert(address.clone()), "{address} was given twice");
            given.insert(name, address);
            if [1, 3, 5].map(|eighths| count * eighths / 8).contains(&given.len()) {
                operator.kill();
                let all = ips.list(&ListParams::default()).await.unwrap();
                assert!(all.iter().filter(|ip| ip.phase() == "Pending").count() < count, "the kill came too late");
                operator.restart().await;
            }
        }
        given
    };
    let ((), given) = timeout(PATIENCE, async { tokio::join!(create, follow) }).await.expect("every Pod is served");
    println!("{count} Pods were served in {:.1?}", began.elapsed());
    wait_for_used(&format!("10.8.0.1..{last}")).await;
    let all = ips.list(&ListParams::default()).await.unwrap();
    assert_eq!(given, all.into_iter().map(|ip| (ip.name_any(), ip.status.unwrap().addr.unwrap())).collect());

    stream::iter(given.keys())
        .for_each_concurrent(32, async |name| drop(pods.delete(name, &Default::default()).await.unwrap()))
        .await;
    wait_for_used("10.8.0.1").await;
    assert!(ips.list(&ListParams::default()).await.unwrap().items.is_empty());
    assert_eq!(operator.log().matches("caches synced").count(), 4);
    println!("{}", operator.assert_replays());
}
