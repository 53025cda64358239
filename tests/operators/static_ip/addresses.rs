//! ExternalIPs and their automatic assignment, in simulation.

use decklog::{
    Result,
    sim::{Fault, Sim},
};
use decklog_operators::static_ip::{
    Flags,
    api::{ADDRESS_LABEL, ASSOCIATED, AUTO_ASSIGN_LABEL, EXTERNAL_IP_TAG, ExternalIP, ExternalIPDefinition},
    scenario::{CLUSTER, add_node, app, ask_for_address, external_ip, flags, tags},
};
use k8s_openapi::api::core::v1::Node;
use kube::{CustomResourceExt, ResourceExt};
use serde_json::{Value, json};

use super::{assert_fails, ip_status, minutes, model, play, writes};

fn automatic(name: &str, node: &str) -> Value {
    let mut ip = external_ip(name, json!({"nodeName": node}));
    ip["metadata"]["labels"] = json!({AUTO_ASSIGN_LABEL: "true"});
    ip
}

async fn add_pod(sim: &Sim, name: &str, ip: &str, node: &str) -> Result<()> {
    let metadata = json!({"name": name, "labels": {ADDRESS_LABEL: ip_status(sim, ip).public_ip_address}});
    let spec = json!({"nodeName": node, "containers": [{"name": "main", "image": "main"}]});
    sim.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})).await
}

fn node_of(sim: &Sim, ip: &str) -> String {
    sim.get::<ExternalIP>(ip).unwrap().spec.node_name
}

#[test]
fn a_node_gets_one_external_ip_with_no_debounce_and_a_lost_answer() {
    play(async |sim| {
        let hasty = Flags { node_min_reconciliation_interval: Default::default(), ..flags() };
        sim.upgrade(move || app(&Flags { prevent_eip_deallocation: true, ..hasty.clone() })).await;
        sim.inject(Fault::LaggingWatch, "externalips");
        sim.inject(Fault::LostWriteAnswer, "externalips");
        ask_for_address(sim, "a").await?;
        for beat in 0..20 {
            sim.patch::<Node>("a", json!({"metadata": {"labels": {"beat": beat.to_string()}}})).await?;
        }
        sim.settle().await;
        let [ip] = &sim.list::<ExternalIP>()[..] else { panic!("{:?}", sim.list::<ExternalIP>()) };
        assert!(ip.name_any().starts_with("auto-assigned-") && ip.spec.prevent_eip_deallocation);
        Ok(())
    });
}

#[test]
fn a_lost_answer_a_lost_state_directory_and_lagging_reads_allocate_once() {
    play(async |sim| {
        model(sim).account().always_lags = true;
        sim.inject(Fault::LostEffectAnswer, "AllocateAddress");
        sim.apply(&external_ip("web", json!({"nodeName": "a"}))).await?;
        sim.until("it is allocated", |sim| writes(sim, "AllocateAddress") > 0).await;
        sim.lose_state();
        sim.start().await;
        sim.settle().await;
        assert_eq!(writes(sim, "AllocateAddress"), 1);
        Ok(())
    });
}

#[test]
fn a_deletion_waits_for_an_address_that_reads_do_not_show_yet() {
    play(async |sim| {
        model(sim).account().always_lags = true;
        sim.inject(Fault::CrashAfterEffect, "AllocateAddress");
        sim.apply(&external_ip("brief", json!({}))).await?;
        sim.until("it is allocated", |sim| writes(sim, "AllocateAddress") > 0).await;
        sim.delete::<ExternalIP>("brief").await?;
        sim.settle().await;
        assert_eq!(writes(sim, "ReleaseAddress"), 1);
        Ok(())
    });
}

#[test]
fn a_read_from_before_the_association_does_not_undo_it() {
    play(async |sim| {
        sim.apply(&external_ip("web", json!({}))).await?;
        sim.settle().await;
        model(sim).account().always_lags = true;
        sim.apply(&external_ip("web", json!({"nodeName": "a"}))).await?;
        sim.settle().await;
        assert_eq!((writes(sim, "AssociateAddress"), sim.count("patch nodes")), (1, 1));
        Ok(())
    });
}

#[test]
fn a_tagged_extra_is_released_and_the_address_in_use_is_kept() {
    play(async |sim| {
        sim.apply(&external_ip("web", json!({"nodeName": "a"}))).await?;
        sim.settle().await;
        let before = ip_status(sim, "web");
        model(sim).edit(|inventory| inventory.allocate(tags(CLUSTER, EXTERNAL_IP_TAG, "web")));
        sim.settle().await;
        assert_eq!((ip_status(sim, "web"), writes(sim, "ReleaseAddress")), (before, 1));
        Ok(())
    });
}

#[test]
fn drift_is_repaired_at_the_next_recheck() {
    play(async |sim| {
        sim.upgrade(|| app(&Flags { cluster_id: flags().cluster_id, vpc_id: flags().vpc_id, ..Flags::default() }))
            .await;
        sim.apply(&external_ip("web", json!({"nodeName": "a"}))).await?;
        sim.settle().await;
        let id = ip_status(sim, "web").address_id.unwrap();
        model(sim).edit(|inventory| inventory.addresses.get_mut(&id).unwrap().association = None);
        minutes(sim, 1).await;
        assert!(model(sim).inventory().addresses[&id].association.is_some());
        sim.settle().await;
        model(sim).edit(|inventory| inventory.addresses.remove(&id));
        sim.settle().await;
        assert_ne!(ip_status(sim, "web").address_id, Some(id));
        Ok(())
    });
}

#[test]
fn a_former_node_loses_the_label_and_the_instance_stays_in_the_status() {
    play(async |sim| {
        for (node, former) in [("a", "b"), ("b", "a")] {
            sim.apply(&external_ip("web", json!({"nodeName": node}))).await?;
            minutes(sim, 20).await;
            assert_eq!(ip_status(sim, "web").instance_id, Some(format!("i-{node}")));
            assert!(!sim.get::<Node>(former).unwrap().labels().contains_key(ADDRESS_LABEL));
        }
        sim.delete::<Node>("b").await?;
        sim.settle().await;
        assert_eq!(node_of(sim, "web"), "");
        Ok(())
    });
}

#[test]
fn a_cordoned_nodes_unallocated_external_ip_is_reused() {
    play(async |sim| {
        model(sim).account().address_quota = 0;
        sim.apply(&automatic("spare", "a")).await?;
        sim.patch::<Node>("a", json!({"spec": {"unschedulable": true}})).await?;
        minutes(sim, 1).await;
        ask_for_address(sim, "b").await?;
        minutes(sim, 1).await;
        assert_eq!((node_of(sim, "spare"), sim.list::<ExternalIP>().len()), ("b".into(), 1));
        model(sim).account().address_quota = 5;
        Ok(())
    });
}

#[test]
fn the_spare_that_most_pods_want_is_taken_but_none_that_a_pod_runs_on() {
    play(async |sim| {
        for (name, node) in [("busy", ""), ("idle", ""), ("wanted", "")] {
            sim.apply(&automatic(name, node)).await?;
        }
        sim.apply(&external_ip("private", json!({}))).await?;
        sim.patch::<ExternalIP>("busy", json!({"spec": {"nodeName": "a"}})).await?;
        sim.settle().await;
        for (pod, ip, node) in [("p", "busy", "a"), ("q", "busy", ""), ("r", "wanted", ""), ("s", "private", "")] {
            add_pod(sim, pod, ip, node).await?;
        }
        sim.patch::<Node>("a", json!({"spec": {"unschedulable": true}})).await?;
        ask_for_address(sim, "b").await?;
        sim.settle().await;
        assert_eq!(["busy", "idle", "wanted", "private"].map(|ip| node_of(sim, ip)), ["a", "", "b", ""]);
        Ok(())
    });
}

#[test]
fn a_second_external_ip_waits_for_the_node() {
    play(async |sim| {
        sim.apply(&external_ip("older", json!({}))).await?;
        sim.apply(&external_ip("web", json!({"nodeName": "a"}))).await?;
        sim.settle().await;
        sim.apply(&external_ip("older", json!({"nodeName": "a"}))).await?;
        sim.settle().await;
        assert_fails(&ip_status(sim, "older").conditions, ASSOCIATED, "NodeInUse", "web");
        assert_eq!(writes(sim, "AssociateAddress"), 1);
        sim.delete::<ExternalIP>("web").await
    });
}

#[test]
fn an_address_follows_a_node_to_its_new_instance() {
    play(async |sim| {
        sim.apply(&external_ip("web", json!({"nodeName": "a"}))).await?;
        sim.settle().await;
        sim.crash();
        sim.delete::<Node>("a").await?;
        add_node(sim, "a", "i-new").await?;
        sim.start().await;
        sim.settle().await;
        assert_eq!(ip_status(sim, "web").instance_id.as_deref(), Some("i-new"));
        Ok(())
    });
}

#[test]
fn an_external_ip_needs_no_spec() {
    play(async |sim| {
        // Upstream's CRD, unlike ours, does not fill one in.
        let mut crd = json!(ExternalIPDefinition::crd());
        let schema = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        schema["properties"]["spec"].as_object_mut().unwrap().remove("default");
        sim.apply(&crd).await?;
        let mut bare = external_ip("bare", json!({}));
        bare.as_object_mut().unwrap().remove("spec");
        sim.apply(&bare).await?;
        sim.settle().await;
        assert_eq!(ip_status(sim, "bare").state.as_deref(), Some("Reserved"));
        Ok(())
    });
}
