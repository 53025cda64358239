//! What cannot be served says why, is not tried again until something changes, and disturbs nothing else.

use std::time::Duration;

use decklog::sim::Sim;
use decklog_operators::flat_network::{
    NetworkAttachmentDefinition,
    api::{FlatNetworkIP, FlatNetworkSubnet, IP, NETWORK, SUBNET},
    scenario::{pod, range, scenario, subnet},
};
use serde_json::{Value, json};

use super::view::{add, addresses, annotate, ip, office, remove, respec, status, warnings};

async fn assert_idle(sim: &Sim) {
    let writes = sim.count("");
    sim.advance(Duration::from_secs(900)).await;
    assert_eq!(sim.count(""), writes);
    let controllers = sim.engine().await.status().controllers;
    assert!(controllers.iter().all(|controller| controller.delayed == 0), "{controllers:?}");
}

#[test]
fn an_invalid_subnet_fails_alone_and_serves_once_it_is_mended() {
    scenario("invalid", async |sim| {
        office(sim, &[]).await?;
        add(sim, subnet("bad", "10.0.1.0/33", json!({}))).await?;
        add(sim, pod("waiting", "bad", "auto")).await?;
        add(sim, pod("a", "office", "auto")).await?;
        let problem = "cidr: \"10.0.1.0/33\" is not a CIDR such as 10.2.3.0/24";
        assert_eq!(status(sim, "bad").failure_message.unwrap(), problem);
        assert_idle(sim).await;
        assert_eq!(warnings(sim, "waiting"), [format!("FlatNetworkIPError: the subnet bad has failed: {problem}")]);

        respec(sim, "bad", json!({"cidr": "10.0.1.0/24"})).await?;
        assert_eq!(addresses(sim, ["a", "waiting"]), ["10.0.0.2", "10.0.1.1"]);
        assert_eq!(status(sim, "bad").failure_message, None);
        Ok(())
    })
    .test();
}

#[test]
fn a_slip_in_a_subnet_or_an_annotation_takes_no_address_away() {
    scenario("slip", async |sim| {
        office(sim, &["a"]).await?;
        respec(sim, "office", json!({"ranges": [range("10.0.0.9", "10.0.0.5")]})).await?;
        assert!(status(sim, "office").failure_message.unwrap().starts_with("ranges[0]: it is reversed"));
        annotate(sim, "a", json!({IP: "10.0.0.2,10.0.0.3"})).await?;
        assert!(warnings(sim, "a").concat().ends_with("\"10.0.0.2,10.0.0.3\" is not an IP address"));
        assert_idle(sim).await;
        assert_eq!(addresses(sim, ["a"]), ["10.0.0.2"]);
        Ok(())
    })
    .test();
}

#[test]
fn an_edit_into_a_clash_with_an_older_subnet_moves_no_pod() {
    scenario("clash", async |sim| {
        office(sim, &[]).await?;
        add(sim, subnet("young", "10.0.2.0/24", json!({}))).await?;
        add(sim, pod("a", "young", "auto")).await?;
        respec(sim, "young", json!({"cidr": "10.0.0.0/24"})).await?;
        assert!(status(sim, "young").failure_message.unwrap().starts_with("the older subnet office"));
        assert_eq!((addresses(sim, ["a"]), ip(sim, "a").phase), (["10.0.2.1".into()], Some("Active".into())));
        Ok(())
    })
    .chaos(0..10)
    .assert_passed();
}

#[test]
fn a_pod_that_asks_for_what_it_cannot_have_keeps_its_address_from_others() {
    scenario("kept", async |sim| {
        office(sim, &["a", "b"]).await?;
        annotate(sim, "a", json!({IP: "10.0.0.3"})).await?;
        annotate(sim, "b", json!({SUBNET: "lab"})).await?;
        add(sim, pod("c", "office", "auto")).await?;
        assert_idle(sim).await;
        assert_eq!(addresses(sim, ["a", "b", "c"]), ["10.0.0.2", "10.0.0.3", "10.0.0.4"]);
        assert_eq!(ip(sim, "a").phase.unwrap(), "Failed");
        assert!(warnings(sim, "b")[0].ends_with("there is no subnet lab to move to"));

        add(sim, subnet("lab", "10.0.1.0/24", json!({}))).await?;
        assert_eq!(addresses(sim, ["a", "b"]), ["10.0.0.3", "10.0.1.1"]);
        Ok(())
    })
    .test();
}

#[test]
fn a_subnet_changes_its_link_only_once_it_is_empty() {
    scenario("moved", async |sim| {
        office(sim, &["a"]).await?;
        respec(sim, "office", json!({"vlan": 8})).await?;
        assert!(status(sim, "office").failure_message.unwrap().starts_with("master and vlan cannot change"));
        add(sim, subnet("heir", "10.0.0.0/24", json!({"gateway": "10.0.0.1"}))).await?;
        add(sim, pod("b", "heir", "auto")).await?;
        assert_eq!(addresses(sim, ["a", "b"]), ["10.0.0.2", "10.0.0.3"]);
        remove(sim, "a").await?;
        assert_eq!(status(sim, "office").failure_message, None);
        Ok(())
    })
    .test();
}

#[test]
fn a_subnet_in_another_namespace_fails_and_is_not_taken_for_its_namesake() {
    scenario("astray", async |sim| {
        let mut astray = subnet("office", "10.0.0.0/24", json!({}));
        astray["metadata"]["namespace"] = "default".into();
        add(sim, astray).await?;
        office(sim, &["a"]).await?;
        assert!(sim.get::<FlatNetworkSubnet>("office").unwrap().failure().contains("only in the namespace"));
        sim.delete::<FlatNetworkSubnet>("office").await
    })
    .test();
}

#[test]
fn a_full_subnet_says_so_once_and_serves_the_pod_when_there_is_room() {
    scenario("full", async |sim| {
        add(sim, subnet("tiny", "10.0.0.0/30", json!({"gateway": "10.0.0.1"}))).await?;
        add(sim, pod("a", "tiny", "auto")).await?;
        add(sim, pod("b", "tiny", "auto")).await?;
        assert_idle(sim).await;
        assert_eq!(sim.get::<FlatNetworkIP>("b").unwrap().phase(), "Failed");
        assert_eq!(warnings(sim, "b"), ["FlatNetworkIPError: the subnet tiny has no free address"]);
        remove(sim, "a").await?;
        assert_eq!((addresses(sim, ["b"]), ip(sim, "b").failure_message), (["10.0.0.2".into()], None));
        Ok(())
    })
    .test();
}

#[test]
fn without_multus_addresses_are_still_served_and_each_namespace_gets_its_network_later() {
    scenario("multus", async |sim| {
        office(sim, &["a"]).await?;
        assert!(warnings(sim, "default")[0].contains("network-attachment-definitions.k8s.cni.cncf.io is missing"));
        assert_idle(sim).await;

        sim.install::<NetworkAttachmentDefinition>().await?;
        sim.advance(Duration::from_secs(5)).await;
        let config = || sim.get::<NetworkAttachmentDefinition>(NETWORK).unwrap().spec.config.unwrap();
        let made = config();
        assert_eq!(serde_json::from_str::<Value>(&made)?["type"], "rancher-flat-network-cni");
        sim.patch::<NetworkAttachmentDefinition>(NETWORK, json!({"spec": {"config": "{}"}})).await?;
        sim.advance(Duration::from_secs(15 * 60)).await;
        assert_eq!(config(), made);
        Ok(())
    })
    .test();
}
