//! Twin Services and their endpoints.

use decklog::sim::Sim;
use decklog_operators::flat_network::{
    api::{NETWORK, NETWORK_STATUS, NETWORKS, SERVICE},
    scenario::{pod, scenario, service, subnet},
};
use k8s_openapi::api::{
    core::v1::{Endpoints, Pod, Service},
    discovery::v1::EndpointSlice,
};
use kube::ResourceExt;
use serde_json::json;

use super::view::{add, annotate, office, warnings};

const TWIN: &str = "web-flat-network";

/// Each as `address:port ready`.
fn endpoints(sim: &Sim) -> Vec<String> {
    let mut all = Vec::new();
    for slice in sim.list::<EndpointSlice>() {
        assert_eq!(slice.labels()["kubernetes.io/service-name"], TWIN);
        let port = slice.ports.unwrap()[0].port.unwrap();
        let spelt = slice
            .endpoints
            .into_iter()
            .flatten()
            .map(|it| (it.addresses.concat(), it.conditions.unwrap().ready.unwrap()));
        all.extend(spelt.map(|(address, is_ready)| format!("{address}:{port} {is_ready}")));
    }
    all
}

#[test]
fn a_twin_follows_its_pods_in_both_families() {
    scenario("twin", async |sim| {
        add(sim, service("web")).await?;
        assert!(sim.get::<Service>(TWIN).is_none());
        office(sim, &["a", "b", "garbled"]).await?;
        add(sim, subnet("wide", "fd00::/64", json!({}))).await?;
        add(sim, pod("c", "wide", "auto")).await?;
        sim.patch_status::<Pod>("b", json!({"conditions": [{"type": "Ready", "status": "False"}]})).await?;
        annotate(sim, "garbled", json!({NETWORK_STATUS: "[{"})).await?;

        let twin = sim.get::<Service>(TWIN).unwrap();
        assert_eq!([&twin.annotations()[NETWORKS], &twin.owner_references()[0].name], [NETWORK, "web"]);
        assert_eq!(twin.spec.unwrap().cluster_ip.unwrap(), "None");
        assert_eq!(endpoints(sim), ["10.0.0.2:8080 true", "10.0.0.3:8080 false", "fd00::1:8080 true"]);
        let subsets = json!(sim.get::<Endpoints>(TWIN).unwrap().subsets);
        assert_eq!(
            [&subsets[0]["notReadyAddresses"][0]["ip"], &subsets[1]["addresses"][0]["ip"]],
            ["10.0.0.3", "fd00::1"]
        );

        annotate(sim, "a", json!({SERVICE: "disabled"})).await?;
        assert!(
            sim.get::<Service>(TWIN).is_none() && sim.get::<Endpoints>(TWIN).is_none() && endpoints(sim).is_empty()
        );
        Ok(())
    })
    .test();
}

#[test]
fn a_service_whose_twin_could_not_be_named_is_told() {
    scenario("long", async |sim| {
        office(sim, &["a"]).await?;
        let name = "w".repeat(51);
        add(sim, service(&name)).await?;
        assert!(warnings(sim, &name).concat().contains("longer than 63 characters"));
        Ok(())
    })
    .test();
}
