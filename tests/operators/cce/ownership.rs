//! What is created, found again and deleted, and what is left alone.

use decklog::sim::Fault;
use decklog_operators::cce::{
    model::PROJECT,
    scenario::{REGION, import},
};
use k8s_openapi::api::core::v1::Secret;

use super::*;

#[test]
fn a_resource_whose_answer_is_lost_is_found_beyond_the_first_page_of_lagging_lists() {
    simulate(async |sim, model| {
        (0..450).for_each(|_| drop(model.supply(REGION, Kind::Vpc, json!({"name": "theirs", "status": "OK"}))));
        model.set_lag(2 * MINUTE);
        for noun in ["vpc", "publicip", "cluster"] {
            sim.inject(Fault::LostEffectAnswer, &format!("create {noun}"));
        }
        sim.apply(&sample()).await?;
        recovers(sim).await;
        assert_eq!(["vpc", "publicip", "cluster"].map(|noun| sim.count(&format!("create {noun}"))), [1, 2, 1]);
        delete(sim).await?;
        assert_eq!(model.census(None), [].into());
        Ok(())
    });
}

#[test]
fn deletion_waits_for_a_resource_that_no_read_shows_yet() {
    simulate(async |sim, model| {
        model.set_lag(2 * MINUTE);
        sim.inject(Fault::CrashAfterEffect, "create publicip");
        sim.apply(&sample()).await?;
        sim.until("the EIP exists", |_| !model.made(Kind::Eip).is_empty()).await;
        delete(sim).await?;
        assert_eq!(model.census(None), [].into());
        Ok(())
    });
}

#[test]
fn a_double_from_reads_that_lag_past_the_limit_is_deleted() {
    simulate(async |sim, model| {
        model.set_lag(30 * MINUTE);
        sim.apply(&sample()).await?;
        sim.until("there are two EIPs", |_| model.made(Kind::Eip).len() == 2).await;
        model.set_lag(Duration::ZERO);
        recovers(sim).await;
        let status = status_of(sim, "shop");
        assert_eq!(sim.count("create publicip"), 3);
        let eips = model.made(Kind::Eip);
        assert_eq!(Vec::from_iter(eips.iter().map(id)), [&status.created_cluster_eip_id, &status.created_snat_eip_id]);
        Ok(())
    });
}

#[test]
fn each_eip_has_its_own_bandwidth() {
    simulate(async |sim, model| {
        create(sim, &sample()).await?;
        let (status, eips) = (status_of(sim, "shop"), model.made(Kind::Eip));
        let size = |wanted: &str| &eips.iter().find(|eip| id(eip) == wanted).unwrap()["bandwidth_size"];
        assert_eq!([size(&status.created_cluster_eip_id), size(&status.created_snat_eip_id)], [2, 20]);
        Ok(())
    });
}

#[test]
fn a_subnet_made_in_a_supplied_vpc_is_deleted_from_that_vpc() {
    simulate(async |sim, model| {
        let vpc = model.supply(REGION, Kind::Vpc, json!({"status": "OK"}));
        create(sim, &sample_with(json!({"hostNetwork": {"vpcID": vpc}}))).await?;
        let subnet = status_of(sim, "shop").created_subnet_id;
        delete(sim).await?;
        assert!(model.writes().last().unwrap().ends_with(&format!("/vpcs/{vpc}/subnets/{subnet}")));
        assert_eq!((model.census(None), model.mistakes()), Default::default());
        Ok(())
    });
}

#[test]
fn someone_elses_subnet_in_our_vpc_is_kept_and_holds_up_the_deletion() {
    simulate(async |sim, model| {
        create(sim, &sample()).await?;
        let theirs = model.supply(REGION, Kind::Subnet, json!({"vpc_id": status_of(sim, "shop").created_vpc_id}));
        sim.delete::<ClusterConfig>("shop").await?;
        fails_with(sim, &format!("is in use by {theirs}")).await;
        assert_eq!(model.census(None), [(Kind::Vpc, 1)].into());
        model.edit(&theirs, |it| *it = Value::Null);
        delete(sim).await?;
        assert_eq!(model.census(None), [].into());
        Ok(())
    });
}

#[test]
fn a_supplied_network_and_address_are_used_and_kept() {
    simulate(async |sim, model| {
        let vpc = model.supply(REGION, Kind::Vpc, json!({"status": "OK"}));
        let subnet = model.supply(REGION, Kind::Subnet, json!({"vpc_id": vpc, "status": "ACTIVE"}));
        model.supply(REGION, Kind::Eip, json!({"public_ip_address": "198.51.100.1", "status": "DOWN"}));
        let spec = json!({
            "hostNetwork": {"vpcID": vpc, "subnetID": subnet},
            "extendParam": {"clusterExternalIP": "198.51.100.1"},
            "publicIP": null,
            "natGateway": null,
        });
        create(sim, &sample_with(spec)).await?;
        assert_eq!(status_of(sim, "shop").cluster_external_ip, "198.51.100.1");
        delete(sim).await?;
        assert!(model.requests().iter().all(|request| request.contains("/api/v3/")), "{:?}", model.requests());
        assert_eq!(model.census(None), [].into());
        Ok(())
    });
}

#[test]
fn an_imported_cluster_survives_its_config_even_when_that_stops_saying_imported() {
    simulate(async |sim, model| {
        create(sim, &import("shop", &model.supply_cluster(REGION, "legacy"))).await?;
        assert_eq!(status_of(sim, "shop").cluster_external_ip, "203.0.113.250");
        let mut spec = sample()["spec"].take();
        spec["imported"] = false.into();
        change(sim, spec).await?;
        fails_with(sim, "was not created for this config").await;
        delete(sim).await?;
        assert!(model.writes().iter().all(|write| write.ends_with("/clustercert")), "{:?}", model.writes());
        Ok(())
    });
}

#[test]
fn configs_with_one_credential_each_keep_to_their_region() {
    simulate(async |sim, model| {
        create(sim, &sample()).await?;
        let mut other = sample_with(json!({"regionID": "cn-east-3", "name": "east", "natGateway": null}));
        other["metadata"]["name"] = "east".into();
        create(sim, &other).await?;
        let east = model.census(Some("cn-east-3"));
        assert_eq!((east[&Kind::Cluster], model.census(Some(REGION))[&Kind::Cluster]), (1, 1));

        change(sim, json!({"regionID": "cn-east-3"})).await?;
        fails_with(sim, "spec.regionID cannot change").await;
        delete(sim).await?;
        assert_eq!(model.census(None), east);
        Ok(())
    });
}

#[test]
fn a_credential_for_another_project_holds_up_the_deletion() {
    simulate(async |sim, model| {
        create(sim, &sample()).await?;
        let project = |id: &str| json!({"stringData": {"huaweicredentialConfig-projectID": id}});
        sim.patch::<Secret>("huawei", project("another")).await?;
        sim.delete::<ClusterConfig>("shop").await?;
        fails_with(sim, "the credential is for another project").await;
        assert!(model.requests().iter().all(|request| !request.contains("another")));
        sim.patch::<Secret>("huawei", project(PROJECT)).await?;
        delete(sim).await?;
        assert_eq!(model.census(None), [].into());
        Ok(())
    });
}

#[test]
fn an_untagged_cluster_on_a_supplied_network_holds_up_the_deletion() {
    simulate(async |sim, model| {
        let vpc = model.supply(REGION, Kind::Vpc, json!({"status": "OK"}));
        let subnet = model.supply(REGION, Kind::Subnet, json!({"vpc_id": vpc, "status": "ACTIVE"}));
        let network = json!({"vpcID": vpc, "subnetID": subnet});
        create(
            sim,
            &sample_with(json!({"hostNetwork": network, "publicAccess": false, "publicIP": null, "natGateway": null})),
        )
        .await?;
        let cluster = model.made(Kind::Cluster).remove(0);
        model.edit(id(&cluster), |it| it["spec"]["clusterTags"] = json!([]));
        sim.advance(5 * MINUTE).await;
        sim.delete::<ClusterConfig>("shop").await?;
        fails_with(sim, "lacks this config's tag").await;
        model.edit(id(&cluster), |it| it["spec"]["clusterTags"] = cluster["spec"]["clusterTags"].clone());
        delete(sim).await?;
        assert_eq!(model.census(None), [].into());
        Ok(())
    });
}

#[test]
fn the_reason_for_a_clusters_state_loses_the_keys_that_it_quotes() {
    simulate(async |sim, model| {
        create(sim, &sample()).await?;
        model.edit(id(&model.made(Kind::Cluster)[0]), |it| {
            (it["status"]["phase"], it["status"]["message"]) =
                (json!("Unavailable"), json!(format!("{PROJECT} is frozen")));
        });
        fails_with(sim, "*** is frozen").await;
        Ok(())
    });
}

#[test]
fn a_cluster_that_someone_deleted_is_reported_and_not_made_again() {
    simulate(async |sim, model| {
        create(sim, &sample()).await?;
        for resource in [model.made(Kind::Pool), model.made(Kind::Cluster)].concat() {
            model.edit(id(&resource), |it| *it = Value::Null);
        }
        fails_with(sim, "does not exist").await;
        delete(sim).await?;
        assert_eq!((sim.count("create cluster"), model.census(None)), (1, [].into()));
        Ok(())
    });
}

#[test]
fn the_secret_comes_back_and_never_replaces_someone_elses() {
    simulate(async |sim, _| {
        sim.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "shop"}})).await?;
        sim.apply(&sample()).await?;
        fails_with(sim, "exists and is not this config's").await;
        assert_eq!((status_of(sim, "shop").phase, sim.get::<Secret>("shop").unwrap().data), (Phase::Creating, None));
        for _ in 0..2 {
            sim.delete::<Secret>("shop").await?;
            sim.until("it is made", |sim| sim.get::<Secret>("shop").is_some()).await;
            recovers(sim).await;
        }
        let url = format!("https://{}:5443", status_of(sim, "shop").cluster_external_ip);
        assert_eq!(sim.get::<Secret>("shop").unwrap().data.unwrap()["endpoint"].0, url.as_bytes());
        Ok(())
    });
}

#[test]
fn an_authenticating_proxy_is_sent_in_base64() {
    simulate(async |sim, model| {
        sim.apply(&sample_with(json!({"authentication": {"mode": "authenticating_proxy"}}))).await?;
        fails_with(sim, "authenticatingProxy.ca is required").await;
        let proxy = json!({"ca": "-----BEGIN", "cert": "Y2VydA==", "privateKey": "a2V5"});
        change(sim, json!({"authentication": {"authenticatingProxy": proxy}})).await?;
        recovers(sim).await;
        let sent = &model.made(Kind::Cluster)[0]["spec"]["authentication"]["authenticatingProxy"];
        assert_eq!(*sent, json!({"ca": "LS0tLS1CRUdJTg==", "cert": "Y2VydA==", "privateKey": "a2V5"}));
        Ok(())
    });
}
