//! Ways in which an address allocator is known to go wrong.

use std::time::Duration;

use decklog::sim::Fault;
use decklog_operators::flat_network::{
    api::{FlatNetworkIP, FlatNetworkSubnet, IP, NAMESPACE},
    scenario::{deployment, pod, range, scenario, subnet, without_cni},
};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Pod};
use serde_json::json;

use super::view::{add, addresses, annotate, ip, office, remove, reserved, respec, status, used};

#[test]
fn a_choice_sees_a_write_that_failed_or_went_unanswered_while_the_watch_lags() {
    for fault in [Fault::LostWriteAnswer, Fault::Conflict, Fault::ServerError, Fault::CrashAfterWrite] {
        scenario("lag", async move |sim| {
            office(sim, &[]).await?;
            // All of them wait, so that the next run after the fault is another's.
            sim.stop().await;
            for name in ["a", "b", "c"] {
                sim.apply(&pod(name, "later", "auto")).await?;
            }
            sim.start().await;
            sim.settle().await;
            sim.inject(Fault::SilentWatch, "event on watch flatnetworkips");
            sim.inject(fault, "patch flatnetworkips default/a status");
            add(sim, subnet("later", "10.0.1.0/24", json!({}))).await?;
            assert_eq!(used(sim, "later"), "10.0.1.1..10.0.1.3", "{fault}");
            Ok(())
        })
        .test();
    }
}

#[test]
fn an_allocation_is_one_write_which_the_subnet_cannot_undo() {
    scenario("one-write", async |sim| {
        office(sim, &[]).await?;
        sim.inject(Fault::CrashBeforeWrite, "patch flatnetworksubnets");
        add(sim, pod("a", "office", "auto")).await?;
        assert_eq!((sim.count("patch flatnetworkips"), used(sim, "office")), (1, "10.0.0.1..10.0.0.2".into()));
        Ok(())
    })
    .test();
}

#[test]
fn a_release_that_fails_is_tried_again() {
    scenario("release", async |sim| {
        office(sim, &["a", "b"]).await?;
        sim.inject(Fault::ServerError, "patch flatnetworkips default/a");
        sim.inject(Fault::ServerError, "patch flatnetworksubnets");
        remove(sim, "a").await?;
        assert_eq!(used(sim, "office"), "10.0.0.1 10.0.0.3");
        add(sim, pod("c", "office", "auto")).await?;
        assert_eq!(addresses(sim, ["c"]), ["10.0.0.2"]);
        Ok(())
    })
    .test();
}

#[test]
fn a_reallocation_releases_the_old_address() {
    scenario("reallocate", async |sim| {
        office(sim, &["a", "b"]).await?;
        annotate(sim, "a", json!({IP: "10.0.0.50"})).await?;
        assert_eq!(used(sim, "office"), "10.0.0.1 10.0.0.3 10.0.0.50");
        respec(sim, "office", json!({"ranges": [range("10.0.0.50", "10.0.0.60")]})).await?;
        assert_eq!(addresses(sim, ["a", "b"]), ["10.0.0.50", "10.0.0.51"]);
        Ok(())
    })
    .test();
}

#[test]
fn a_wrong_status_misleads_no_choice_and_is_repaired_though_the_gateway_is_the_same() {
    scenario("repair", async |sim| {
        office(sim, &["a"]).await?;
        sim.stop().await;
        let wrong =
            json!({"usedIP": [range("10.0.0.3", "10.0.0.9")], "usedIPCount": 7, "usedMac": ["0a:00:00:00:00:01"]});
        sim.patch_status::<FlatNetworkSubnet>((NAMESPACE, "office"), wrong).await?;
        sim.apply(&pod("b", "office", "auto")).await?;
        sim.start().await;
        sim.settle().await;
        assert_eq!(addresses(sim, ["a", "b"]), ["10.0.0.2", "10.0.0.3"]);
        assert_eq!((used(sim, "office"), status(sim, "office").used_mac), ("10.0.0.1..10.0.0.3".into(), None));
        Ok(())
    })
    .test();
}

#[test]
fn of_two_holders_only_the_later_gives_way_and_no_pod_is_deleted() {
    // The test makes the duplicate itself, so it cannot have the invariant.
    without_cni("duplicate", async |sim| {
        office(sim, &[]).await?;
        let activate = async |name| sim.patch_status::<FlatNetworkIP>(name, json!({"phase": "Active"})).await;
        for name in ["first", "bystander", "later"] {
            sim.apply(&pod(name, "office", "auto")).await?;
            sim.advance(Duration::from_secs(5)).await;
            activate(name).await?;
        }
        // Only the stronger claim changes, so the weaker must be found from it.
        sim.patch_status::<FlatNetworkIP>("first", json!({"addr": "10.0.0.4"})).await?;
        sim.until("the later one moves", |sim| ip(sim, "later").phase.as_deref() == Some("Pending")).await;
        activate("later").await?;
        sim.settle().await;
        assert_eq!(addresses(sim, ["first", "bystander", "later"]), ["10.0.0.4", "10.0.0.3", "10.0.0.2"]);
        assert_eq!(sim.count("delete pods"), 0);
        Ok(())
    })
    .test();
}

#[test]
fn a_subnet_is_checked_against_every_neighbour_and_the_older_wins() {
    scenario("neighbours", async |sim| {
        add(sim, subnet("m-compatible", "10.0.1.0/24", json!({}))).await?;
        add(sim, subnet("z-older", "10.0.2.0/24", json!({}))).await?;
        add(sim, subnet("a-newer", "10.0.2.128/25", json!({}))).await?;
        add(sim, subnet("other-vlan", "10.0.2.0/24", json!({"vlan": 7}))).await?;
        let phases = |names: [&str; 3]| names.map(|name| status(sim, name).phase.unwrap());
        assert_eq!(phases(["z-older", "a-newer", "other-vlan"]), ["Active", "Failed", "Active"]);
        assert!(status(sim, "a-newer").failure_message.unwrap().contains("z-older"));

        sim.delete::<FlatNetworkSubnet>((NAMESPACE, "z-older")).await?;
        sim.settle().await;
        assert_eq!(phases(["m-compatible", "a-newer", "other-vlan"]), ["Active"; 3]);
        Ok(())
    })
    .test();
}

#[test]
fn automatic_allocation_passes_over_a_reservation_made_a_moment_before() {
    scenario("reserved", async |sim| {
        office(sim, &[]).await?;
        sim.inject(Fault::ServerError, "patch flatnetworksubnets");
        sim.apply(&deployment("db", "office", "10.0.0.2-10.0.0.4")).await?;
        sim.apply(&pod("a", "office", "auto")).await?;
        add(sim, pod("b", "office", "auto")).await?;
        assert_eq!(used(sim, "office"), "10.0.0.1 10.0.0.3 10.0.0.5");
        Ok(())
    })
    .test();
}

#[test]
fn a_reservation_goes_with_a_workload_that_was_deleted_unseen() {
    scenario("outlive", async |sim| {
        office(sim, &[]).await?;
        add(sim, deployment("db", "office", "10.0.0.2-10.0.0.3")).await?;
        assert_eq!(reserved(sim, "office"), ["Deployment/default/db: 10.0.0.2..10.0.0.3"]);
        sim.lose_state();
        sim.delete::<Deployment>("db").await?;
        sim.start().await;
        add(sim, pod("a", "office", "auto")).await?;
        assert_eq!((reserved(sim, "office"), addresses(sim, ["a"])), (vec![], ["10.0.0.2".into()]));
        Ok(())
    })
    .test();
}

#[test]
fn a_subnet_in_use_outlasts_its_deletion_and_serves_no_one_new() {
    scenario("in-use", async |sim| {
        office(sim, &["a"]).await?;
        sim.delete::<FlatNetworkSubnet>((NAMESPACE, "office")).await?;
        add(sim, pod("b", "office", "auto")).await?;
        assert_eq!(addresses(sim, ["a", "b"]), ["10.0.0.2", ""]);
        assert_eq!(ip(sim, "b").failure_message.unwrap(), "the subnet office is being deleted");
        assert!(status(sim, "office").failure_message.unwrap().contains("waits for the Pods"));
        remove(sim, "a").await?;
        assert!(sim.list::<FlatNetworkSubnet>().is_empty() && sim.get::<Pod>("b").is_some());
        Ok(())
    })
    .test();
}
