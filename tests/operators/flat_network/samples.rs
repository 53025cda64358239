//! The samples on a real API server, from `kubectl apply` to their deletion.

use std::{collections::BTreeSet, net::IpAddr};

use anyhow::{Context, ensure};
use decklog_operators::flat_network::{
    NetworkAttachmentDefinition,
    api::{
        FlatNetworkIP, FlatNetworkSubnet, IP, IP_ERROR, IP_FINALIZER, NAMESPACE, NETWORK, SELECTED_IP, SUBNET,
        SUBNET_FINALIZER,
    },
    scenario::{attached, namespace, pod, range, set_up, subnet},
};
use decklog_tests::{Server, ServerOptions, eventually};
use k8s_openapi::api::{
    core::v1::{Endpoints, Pod, Service},
    discovery::v1::EndpointSlice,
};
use kube::{
    Api, CustomResourceExt, ResourceExt,
    api::{ListParams, Patch},
};
use serde_json::{Value, json};

use super::view::spelt;
use crate::support::{Decklog, Origin, apply, install_crds};

const NAME: &str = "flat-network";

#[tokio::test]
async fn the_samples_are_served_under_upstreams_crds() {
    let upstream = Origin::upstream(NAME);
    play(upstream.crds(NAME), upstream.samples(NAME)).await;
}

#[tokio::test]
async fn the_samples_are_served_under_our_crds() {
    let upstream = Some(Origin::upstream(NAME)).filter(|origin| *origin != Origin::Ours);
    play(Origin::Ours.crds(NAME), [Origin::Ours].into_iter().chain(upstream).flat_map(|it| it.samples(NAME)).collect())
        .await;
}

async fn play(crds: Vec<Value>, samples: Vec<Value>) {
    let Some(server) = Server::start(ServerOptions::default()).await else { return };
    // Upstream's CRDs replace this one with Multus's own.
    server.install_crd(&NetworkAttachmentDefinition::crd()).await;
    install_crds(&server, &crds).await;
    let mut operator = Decklog::start(&server, &[NAME]).await;
    apply(&server, &[namespace(NAMESPACE)]).await;
    apply(&server, &samples).await;
    let pods = pods_of(&samples);
    apply(&server, &pods).await;

    let ips = activate(&server, pods.len()).await;
    for sample in of_kind(&samples, "FlatNetworkSubnet") {
        check_subnet(&server, sample, &ips).await;
    }
    for sample in of_kind(&samples, "Service") {
        check_twin(&server, sample).await;
    }
    for sample in workloads(&samples) {
        let path = format!("{}/{}", text(&sample["kind"]), text(&sample["metadata"]["name"]));
        eventually("a workload is labelled", async || {
            let live: Value = serde_json::from_str(&server.kubectl(&["get", &path, "-o", "json"]).await)?;
            ensure!(
                live["metadata"]["labels"][SUBNET] == sample["spec"]["template"]["metadata"]["annotations"][SUBNET]
            );
            Ok(())
        })
        .await;
    }
    let attachments = Api::<NetworkAttachmentDefinition>::namespaced(server.client(), NAMESPACE);
    eventually("a new namespace has the network", async || Ok(attachments.get(NETWORK).await?)).await;
    check_failures(&server).await;

    server.kubectl(&["delete", "flatnetworksubnets", "--all", "-n", NAMESPACE, "--wait=false"]).await;
    server.kubectl(&["delete", "pods", "--all", "--wait=false"]).await;
    eventually("all that the operator made is gone", async || {
        let kinds = "flatnetworksubnets,flatnetworkips,services,endpoints,endpointslices";
        let left = server.kubectl(&["get", kinds, "-A", "-o", "name"]).await;
        ensure!(!left.contains("flatnetwork") && !left.contains("-flat-network"), "{left}");
        Ok(())
    })
    .await;
    println!("{}", operator.assert_replays());
}

/// Two Pods from each workload's template, and one for each Service that selects none of those.
fn pods_of(samples: &[Value]) -> Vec<Value> {
    let mut pods = Vec::new();
    for (workload, number) in workloads(samples).flat_map(|workload| [(workload, 0), (workload, 1)]) {
        let mut pod = workload["spec"]["template"].clone();
        pod["metadata"]["name"] = format!("{}-{number}", text(&workload["metadata"]["name"])).into();
        (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
        pods.push(pod);
    }
    let subnets = Vec::from_iter(of_kind(samples, "FlatNetworkSubnet"));
    for (service, subnet) in of_kind(samples, "Service").zip(subnets.iter().cycle()) {
        if !pods.iter().any(|pod| pod["metadata"]["labels"] == service["spec"]["selector"]) {
            let mut pod = pod(text(&service["metadata"]["name"]), text(&subnet["metadata"]["name"]), "auto");
            pod["metadata"]["labels"] = service["spec"]["selector"].clone();
            pods.push(pod);
        }
    }
    pods
}

/// Plays the CNI plugin until every Pod has its label.
async fn activate(server: &Server, count: usize) -> Vec<FlatNetworkIP> {
    let (ips, pods) =
        (Api::<FlatNetworkIP>::default_namespaced(server.client()), Api::<Pod>::default_namespaced(server.client()));
    eventually("every Pod is labelled with its address", async || {
        let all = ips.list(&ListParams::default()).await?.items;
        for (ip, patch) in all.iter().flat_map(|ip| Some((ip, set_up(ip)?))) {
            ensure!(!pods.get(&ip.name_any()).await?.labels().contains_key(SELECTED_IP), "labelled while pending");
            pods.patch(&ip.name_any(), &Default::default(), &Patch::Merge(attached(ip))).await?;
            ips.patch_status(&ip.name_any(), &Default::default(), &Patch::Merge(patch)).await?;
        }
        ensure!(all.len() == count, "there are {} FlatNetworkIPs", all.len());
        for ip in &all {
            let pod = pods.get(&ip.name_any()).await?;
            let address =
                ip.status.as_ref().and_then(|status| status.addr.as_ref()).with_context(|| format!("{ip:?}"))?;
            ensure!(pod.labels().get(SELECTED_IP) == Some(&address.replace(':', ".")), "{:?}", pod.labels());
            assert_eq!([&ip.spec.pod_id, &Some(ip.owner_references()[0].uid.clone())], [&pod.uid(); 2]);
            assert_eq!(ip.finalizers(), [IP_FINALIZER]);
            assert!(pod.annotations()[IP] == "auto" || pod.annotations()[IP].split('-').any(|it| it == address));
        }
        Ok(all)
    })
    .await
}

async fn check_subnet(server: &Server, sample: &Value, ips: &[FlatNetworkIP]) {
    let (name, spec) = (text(&sample["metadata"]["name"]), &sample["spec"]);
    let parse = |text: &str| text.parse::<IpAddr>().ok();
    let held = |is_automatic| {
        let ips =
            ips.iter().filter(|ip| ip.subnet() == name && ip.spec.addrs.iter().all(Vec::is_empty) == is_automatic);
        BTreeSet::from_iter(ips.flat_map(|ip| parse(ip.status.as_ref()?.addr.as_ref()?)))
    };
    let after = |address: &IpAddr| match address {
        IpAddr::V4(address) => Some(IpAddr::V4((address.to_bits() + 1).into())),
        IpAddr::V6(address) => Some(IpAddr::V6((address.to_bits() + 1).into())),
    };
    let lowest = std::iter::successors(parse(text(&spec["ranges"][0]["from"])), after);
    assert!(!held(true).is_empty(), "no Pod uses {name}");
    assert_eq!(held(true), lowest.take(held(true).len()).collect(), "the automatic addresses of {name}");

    let used = BTreeSet::from_iter(held(true).into_iter().chain(held(false)).chain(parse(text(&spec["gateway"]))));
    let subnets = Api::<FlatNetworkSubnet>::namespaced(server.client(), NAMESPACE);
    let live = eventually("the subnet has counted its addresses", async || {
        let live = subnets.get(name).await?;
        let status = live.status.as_ref().context("no status")?;
        ensure!(live.phase() == "Active" && status.used_ip_count == Some(used.len().try_into()?), "{status:?}");
        let ends = spelt(&status.used_ip).replace("..", " ");
        assert!(ends.split(' ').all(|end| used.contains(&parse(end).unwrap())), "{ends}");
        Ok(live)
    })
    .await;
    assert_eq!(live.finalizers(), [SUBNET_FINALIZER]);
    assert_eq!(live.labels()["vlan"], spec["vlan"].to_string());
    let stored = server.kubectl(&["get", "flsubnet", name, "-n", NAMESPACE, "-o", "jsonpath={.spec}"]).await;
    assert_eq!(serde_json::from_str::<Value>(&stored).unwrap(), *spec, "a field of {name} is lost");
}

async fn check_twin(server: &Server, sample: &Value) {
    let (client, name) = (server.client(), format!("{}-flat-network", text(&sample["metadata"]["name"])));
    let selected = ListParams::default().labels(&format!("app={}", text(&sample["spec"]["selector"]["app"])));
    let pods = Api::<Pod>::default_namespaced(client.clone()).list(&selected).await.unwrap();
    let wanted = BTreeSet::from_iter(pods.iter().map(|pod| pod.labels()[SELECTED_IP].clone()));
    eventually("the twin has its Pods' addresses", async || {
        let twin = Api::<Service>::default_namespaced(client.clone()).get(&name).await?;
        assert_eq!(twin.spec.unwrap().cluster_ip.unwrap(), "None");
        let of_twin = ListParams::default().labels(&format!("kubernetes.io/service-name={name}"));
        let slices = Api::<EndpointSlice>::default_namespaced(client.clone()).list(&of_twin).await?;
        let found = slices
            .into_iter()
            .flat_map(|slice| slice.endpoints)
            .flatten()
            .map(|it| it.addresses.concat().replace(':', "."));
        ensure!(BTreeSet::from_iter(found) == wanted);
        let subsets = Api::<Endpoints>::default_namespaced(client.clone()).get(&name).await?.subsets;
        ensure!(subsets.into_iter().flatten().flat_map(|it| it.addresses).flatten().count() == wanted.len());
        Ok(())
    })
    .await;
}

/// A bad CIDR, a reversed range and a full subnet, as a user of kubectl sees them.
async fn check_failures(server: &Server) {
    let objects = [
        subnet("bad-cidr", "10.77.0.0/33", json!({"vlan": 77})),
        subnet("reversed", "10.78.0.0/24", json!({"vlan": 77, "ranges": [range("10.78.0.9", "10.78.0.2")]})),
        subnet("full", "10.79.0.0/30", json!({"vlan": 77, "gateway": "10.79.0.1"})),
        pod("one", "full", "auto"),
        pod("two", "full", "auto"),
    ];
    apply(server, &objects).await;
    eventually("each failure shows its cause", async || {
        let subnets = server.kubectl(&["get", "flsubnets", "-n", NAMESPACE, "-o", "yaml"]).await;
        ensure!(subnets.contains("is not a CIDR") && subnets.contains("it is reversed"), "{subnets}");
        let events = server.kubectl(&["get", "events", "--field-selector", &format!("reason={IP_ERROR}")]).await;
        ensure!(events.contains("the subnet full has no free address"), "{events}");
        Ok(())
    })
    .await;
}

fn workloads(samples: &[Value]) -> impl Iterator<Item = &Value> {
    samples.iter().filter(|sample| sample["spec"]["template"].is_object())
}

fn of_kind<'a>(samples: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    samples.iter().filter(move |sample| sample["kind"] == kind)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
