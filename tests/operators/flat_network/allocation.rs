//! The rules by which Pods get, keep and lose addresses, and workloads reserve them.

use std::time::Duration;

use decklog::sim::Fault;
use decklog_operators::flat_network::{
    NetworkAttachmentDefinition,
    api::{
        FLAT_MODE, FlatNetworkIP, FlatNetworkSubnet, IP, IP_TYPE, IPV6_TO_4, MAC, NAMESPACE, SELECTED_IP, SELECTED_MAC,
        SUBNET,
    },
    scenario::{deployment, pod, range, scenario, service, subnet, without_cni},
};
use k8s_openapi::api::{
    apps::v1::Deployment,
    batch::v1::{CronJob, Job},
    core::v1::Pod,
};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::view::{add, addresses, annotate, ip, office, remove, reserved, status, used, warnings};

fn with_mac(mut pod: Value, macs: &str) -> Value {
    pod["metadata"]["annotations"][MAC] = macs.into();
    pod
}

fn controlled(mut object: Value, api_version: &str, kind: &str, owner: &Value) -> Value {
    let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    object["metadata"]["ownerReferences"] =
        json!([{"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": true}]);
    object
}

#[test]
fn ranges_are_walked_in_order_without_the_gateway_or_the_ends_of_the_cidr() {
    scenario("walk", async |sim| {
        let ranges = [range("10.0.0.254", "10.0.0.255"), range("10.0.0.0", "10.0.0.2")];
        add(sim, subnet("office", "10.0.0.77/24", json!({"gateway": "10.0.0.1", "ranges": ranges}))).await?;
        for name in ["a", "b", "c"] {
            add(sim, pod(name, "office", "auto")).await?;
        }
        assert_eq!(addresses(sim, ["a", "b", "c"]), ["10.0.0.254", "10.0.0.2", ""]);
        let office = sim.get::<FlatNetworkSubnet>((NAMESPACE, "office")).unwrap();
        assert_eq!(
            json!(office.labels()),
            json!({"master": "eth0", "vlan": "0", "mode": "bridge", "flatMode": "macvlan"})
        );
        assert_eq!(office.spec.cidr.unwrap(), "10.0.0.0/24");
        Ok(())
    })
    .test();
}

#[test]
fn a_list_is_not_a_range_and_macs_are_unique_across_the_subnets_of_a_link() {
    scenario("lists", async |sim| {
        office(sim, &[]).await?;
        let mut wide = subnet("wide", "fd00::/64", json!({}));
        wide["metadata"]["annotations"] = json!({IPV6_TO_4: "yes"});
        add(sim, wide).await?;
        let macs = "0A:00:00:00:00:09-0a:00:00:00:00:01";
        add(sim, with_mac(pod("a", "office", "10.0.0.1-10.9.9.9-10.0.0.9-10.0.0.5"), macs)).await?;
        add(sim, pod("b", "office", "10.0.0.9-10.0.0.5")).await?;
        add(sim, pod("c", "office", "10.0.0.5-10.0.0.9")).await?;
        add(sim, with_mac(pod("d", "wide", "auto"), macs)).await?;
        add(sim, with_mac(pod("e", "wide", "auto"), macs)).await?;
        assert_eq!(addresses(sim, ["a", "b", "c", "d", "e"]), ["10.0.0.9", "10.0.0.5", "", "fd00::1", ""]);
        assert_eq!(status(sim, "office").used_mac.unwrap(), ["0a:00:00:00:00:09"]);

        let labels = |name| sim.get::<Pod>(name).unwrap().labels().clone();
        let ours =
            |name| [SUBNET, FLAT_MODE, IP_TYPE, SELECTED_IP, SELECTED_MAC].map(|label| labels(name)[label].clone());
        assert_eq!(ours("b"), ["office", "macvlan", "specific", "10.0.0.5", ""]);
        assert_eq!(ours("d"), ["wide", "macvlan", "auto", "fd00..1", "0a0000000001"]);
        let record = sim.get::<FlatNetworkIP>("d").unwrap();
        assert_eq!(json!(record.labels()), json!({"subnet": "wide", IP_TYPE: "auto"}));
        assert_eq!(record.annotations()[IPV6_TO_4], "true");

        remove(sim, "a").await?;
        assert_eq!(addresses(sim, ["c", "e"]), ["10.0.0.9", "fd00::2"]);
        Ok(())
    })
    .test();
}

#[test]
fn a_pod_is_deleted_after_five_minutes_pending_but_not_on_the_word_of_a_stale_cache() {
    without_cni("pending", async |sim| {
        office(sim, &[]).await?;
        sim.apply(&pod("stuck", "office", "auto")).await?;
        sim.apply(&pod("slow", "office", "auto")).await?;
        sim.advance(Duration::from_secs(295)).await;
        assert_eq!(sim.list::<Pod>().len(), 2);
        sim.inject(Fault::SilentWatch, "event on watch flatnetworkips");
        sim.patch_status::<FlatNetworkIP>("slow", json!({"phase": "Active"})).await?;
        sim.advance(Duration::from_secs(10)).await;
        assert_eq!(Vec::from_iter(sim.list::<Pod>().iter().map(Pod::name_any)), ["slow"]);
        Ok(())
    })
    .test();
}

#[test]
fn an_address_is_held_until_its_terminating_pod_is_gone() {
    scenario("terminating", async |sim| {
        office(sim, &["a"]).await?;
        sim.patch::<Pod>("a", json!({"metadata": {"finalizers": ["example.com/hold"]}})).await?;
        sim.delete::<Pod>("a").await?;
        sim.delete::<FlatNetworkIP>("a").await?;
        add(sim, pod("b", "office", "auto")).await?;
        assert_eq!(addresses(sim, ["a", "b"]), ["10.0.0.2", "10.0.0.3"]);
        sim.patch::<Pod>("a", json!({"metadata": {"finalizers": null}})).await?;
        sim.settle().await;
        assert_eq!(used(sim, "office"), "10.0.0.1 10.0.0.3");
        Ok(())
    })
    .test();
}

#[test]
fn an_address_goes_with_its_pod_its_request_or_its_subnet() {
    scenario("vanish", async |sim| {
        office(sim, &["gap", "replaced", "leaver"]).await?;
        sim.stop().await;
        // Without its owner reference, only the operator can clean up.
        sim.patch::<FlatNetworkIP>("replaced", json!({"metadata": {"ownerReferences": null}})).await?;
        sim.delete::<Pod>("replaced").await?;
        sim.apply(&pod("replaced", "office", "10.0.0.9")).await?;
        sim.patch::<Pod>("leaver", json!({"metadata": {"annotations": {SUBNET: null, IP: null}}})).await?;
        sim.start().await;
        remove(sim, "gap").await?;
        assert_eq!(used(sim, "office"), "10.0.0.1 10.0.0.9");
        assert_eq!(json!(sim.get::<Pod>("leaver").unwrap().labels()), json!({"app": "web"}));

        sim.delete::<FlatNetworkSubnet>((NAMESPACE, "office")).await?;
        sim.patch::<FlatNetworkSubnet>((NAMESPACE, "office"), json!({"metadata": {"finalizers": null}})).await?;
        sim.settle().await;
        assert!(ip(sim, "replaced").failure_message.unwrap().starts_with("there is no subnet office"));
        Ok(())
    })
    .test();
}

#[test]
fn an_address_that_the_cni_plugin_fails_on_is_offered_again_and_a_mac_can_be_added() {
    scenario("again", async |sim| {
        office(sim, &["a", "b"]).await?;
        remove(sim, "a").await?;
        sim.patch_status::<FlatNetworkIP>("b", json!({"phase": "Failed", "failureMessage": "no such device"})).await?;
        annotate(sim, "b", json!({MAC: "0a:00:00:00:00:07"})).await?;
        let b = ip(sim, "b");
        assert_eq!(json!([b.addr, b.mac, b.failure_message]), json!(["10.0.0.3", "0a:00:00:00:00:07", null]));
        Ok(())
    })
    .test();
}

#[test]
fn a_workload_is_refused_addresses_that_it_cannot_have_and_so_are_its_pods() {
    scenario("refused", async |sim| {
        office(sim, &[]).await?;
        add(sim, deployment("older", "office", "10.0.0.20")).await?;
        add(sim, deployment("db", "office", "10.0.0.10-10.0.0.11")).await?;
        for (name, listed, problem) in [
            ("twice", "10.0.0.5-10.0.0.5", "10.0.0.5 is listed twice"),
            ("gateway", "10.0.0.1", "10.0.0.1 is the gateway"),
            ("outside", "10.0.1.5", "10.0.1.5 is outside 10.0.0.0/24"),
            ("older", "10.0.0.11-10.0.0.20", "10.0.0.11 is reserved by Deployment/default/db"),
        ] {
            add(sim, deployment(name, "office", listed)).await?;
            assert!(warnings(sim, name).concat().ends_with(problem), "{:?}", warnings(sim, name));
        }
        let kept = ["Deployment/default/db: 10.0.0.10..10.0.0.11", "Deployment/default/older: 10.0.0.20"];
        assert_eq!(reserved(sim, "office"), kept);
        let labels = json!({SUBNET: "office", FLAT_MODE: "macvlan", IP_TYPE: "specific"});
        assert_eq!(json!(sim.get::<Deployment>("db").unwrap().labels()), labels);

        for name in ["older", "db"] {
            let mut replicas = deployment(&format!("{name}-5d8f"), "office", "auto");
            replicas["kind"] = "ReplicaSet".into();
            sim.apply(&replicas).await?;
            let replicas = sim.objects("apps/v1", "ReplicaSet");
            let owner = replicas.iter().find(|it| it["metadata"]["name"] == format!("{name}-5d8f")).unwrap();
            add(sim, controlled(pod(name, "office", "10.0.0.11-10.0.0.20"), "apps/v1", "ReplicaSet", owner)).await?;
        }
        assert_eq!(addresses(sim, ["older", "db"]), ["10.0.0.20", "10.0.0.11"]);
        Ok(())
    })
    .test();
}

#[test]
fn the_jobs_of_a_cron_job_share_its_reservation() {
    scenario("cron", async |sim| {
        office(sim, &[]).await?;
        let mut template = deployment("", "office", "10.0.0.7")["spec"]["template"].take();
        template["spec"]["restartPolicy"] = "Never".into();
        let batch = |kind, name, spec| json!({"apiVersion": "batch/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        let spec = json!({"template": template});
        add(sim, batch("CronJob", "report", json!({"schedule": "0 * * * *", "jobTemplate": {"spec": spec}}))).await?;
        let cron_job = json!(sim.get::<CronJob>("report"));
        add(sim, controlled(batch("Job", "by-hand", spec), "batch/v1", "CronJob", &cron_job)).await?;
        let job = json!(sim.get::<Job>("by-hand"));
        add(sim, controlled(pod("a", "office", "10.0.0.7"), "batch/v1", "Job", &job)).await?;
        assert_eq!(reserved(sim, "office"), ["CronJob/default/report: 10.0.0.7"]);
        assert_eq!((addresses(sim, ["a"]), warnings(sim, "by-hand")), (["10.0.0.7".into()], vec![]));
        assert_eq!([&cron_job, &job].map(|it| &it["metadata"]["labels"][IP_TYPE]), ["specific"; 2]);
        Ok(())
    })
    .test();
}

#[test]
fn a_converged_cluster_gets_no_write_from_a_new_start() {
    scenario("converged", async |sim| {
        office(sim, &["a"]).await?;
        add(sim, deployment("db", "office", "10.0.0.10")).await?;
        add(sim, service("web")).await?;
        sim.install::<NetworkAttachmentDefinition>().await?;
        add(sim, pod("unserved", "missing", "auto")).await?;
        let writes = sim.count("");
        sim.lose_state();
        sim.start().await;
        sim.advance(Duration::from_secs(900)).await;
        assert_eq!(sim.count(""), writes, "{:?}", sim.story().last().map(|it| it.step.clone()));
        Ok(())
    })
    .test();
}
