//! A failure shows in the status with its cause, is retried slowly, and ends when its cause does.

use decklog_operators::cce::{
    model::{ACCESS_KEY, SECRET_KEY},
    scenario::REGION,
};
use k8s_openapi::api::core::v1::Secret;
use kube::CustomResourceExt;

use super::*;

#[test]
fn bad_credentials_are_reported_without_the_key_and_retried_slowly() {
    simulate(async |sim, model| {
        let set_key = async |key: &str| {
            sim.patch::<Secret>("huawei", json!({"stringData": {"huaweicredentialConfig-secretKey": key}})).await
        };
        set_key("wrong").await?;
        sim.apply(&sample()).await?;
        fails_with(sim, "APIGW.0301 verify aksk signature fail").await;
        assert!(!status_of(sim, "shop").failure_message.contains(ACCESS_KEY));
        assert_slow(sim, "list clusters").await;
        assert_eq!(sim.count("status"), 1, "the message is the same each time");

        set_key(&format!("{SECRET_KEY}\n")).await?;
        sim.advance(Duration::from_secs(2)).await;
        assert_eq!(model.made(Kind::Eip).len(), 1, "a mended Secret is taken up at once");
        Ok(())
    });
}

#[test]
fn a_quota_error_is_reported_without_its_request_id_and_retried_slowly() {
    simulate(async |sim, model| {
        model.set_quota(Kind::Vpc, 0);
        sim.apply(&sample()).await?;
        fails_with(sim, "quota").await;
        assert_slow(sim, "create vpc").await;
        let expected = "cannot create vpc: Common.0403 insufficient quota [***] (HTTP 403)";
        assert_eq!(status_of(sim, "shop").failure_message, expected);
        model.set_quota(Kind::Vpc, 1);
        recovers(sim).await;
        Ok(())
    });
}

#[test]
fn an_invalid_spec_is_reported_and_can_be_deleted_and_nothing_is_sent() {
    let template = |patch: Value| {
        let mut pool = sample()["spec"]["nodePools"][0].take();
        json_patch::merge(&mut pool["nodeTemplate"], &patch);
        json!({"nodePools": [pool]})
    };
    let pool = sample()["spec"]["nodePools"][0].take();
    let cases = [
        (Value::Null, "spec.huaweiCredentialSecret is required"),
        (json!({"huaweiCredentialSecret": "huawei"}), "is not of the form namespace:name"),
        (json!({"huaweiCredentialSecret": "default:other"}), "\"default:other\" does not exist"),
        (json!({"regionID": ""}), "spec.regionID is required"),
        (json!({"imported": true}), "spec.clusterID is required"),
        (json!({"imported": true, "clusterID": "../../x"}), "the ID \"../../x\" is not made of"),
        (json!({"flavor": null}), "spec.flavor is required"),
        (json!({"version": "1.28"}), "is not like v1.28"),
        (json!({"tags": {"decklog-owner": "x"}}), "is the operator's own"),
        (json!({"hostNetwork": {"subnetID": "a"}}), "needs its vpcID"),
        (json!({"publicAccess": false}), "spec.publicAccess must be true exactly when"),
        (json!({"publicIP": {"eip": null}}), "needs eip.bandwidth.size"),
        (json!({"natGateway": {"snatRuleEIP": null}}), "needs existingEIPID or"),
        (json!({"nodePools": []}), "at least one pool"),
        (json!({"nodePools": [pool, pool]}), "two node pools are named \"web\""),
        (template(json!({"sshKey": ""})), "spec.nodePools[0].nodeTemplate.sshKey is required"),
        (template(json!({"rootVolume": {"size": 0}})), "rootVolume needs a size and a type"),
        (template(json!({"dataVolumes": []})), "dataVolumes needs at least one"),
    ];
    simulate(async move |sim, model| {
        // Upstream's CRD admits a config with no spec at all.
        let mut crd = ClusterConfig::crd();
        crd.spec.versions[0].schema.as_mut().and_then(|it| it.open_api_v3_schema.as_mut()).unwrap().required = None;
        sim.apply(&crd).await?;
        for (spec, cause) in &cases {
            sim.apply(&sample_with(spec.clone())).await?;
            fails_with(sim, cause).await;
            delete(sim).await?;
        }
        assert_eq!(model.requests(), [""; 0]);
        Ok(())
    });
}

#[test]
fn a_name_that_is_taken_in_the_cloud_or_the_namespace_creates_nothing() {
    simulate(async |sim, model| {
        model.supply_cluster(REGION, "shop");
        sim.apply(&sample()).await?;
        fails_with(sim, "already exists in the cloud").await;
        assert_slow(sim, "list clusters").await;
        assert_eq!(model.writes(), [""; 0]);

        change(sim, json!({"name": "store"})).await?;
        let mut rival = sample_with(json!({"name": "store"}));
        rival["metadata"]["name"] = "rival".into();
        sim.apply(&rival).await?;
        recovers(sim).await;
        assert_eq!(status_of(sim, "rival").failure_message, "spec.name \"store\" is taken by the config shop");
        assert_eq!(model.made(Kind::Vpc).len(), 1);
        Ok(())
    });
}

#[test]
fn a_downgrade_a_failed_task_and_an_unavailable_cluster_each_demote_an_active_config() {
    simulate(async |sim, model| {
        create(sim, &sample()).await?;
        change(sim, json!({"version": "v1.9"})).await?;
        fails_with(sim, "cannot downgrade from v1.28 to v1.9").await;
        assert_eq!(status_of(sim, "shop").phase, Phase::Updating);

        for (spec, task) in [(json!({"version": "v1.29"}), "upgrade"), (json!({"flavor": "cce.s1.large"}), "resize")] {
            model.set_failing_tasks(true);
            change(sim, spec).await?;
            fails_with(sim, &format!("the {task} task-")).await;
            assert_slow(sim, &format!("{task} cluster")).await;
            model.set_failing_tasks(false);
            recovers(sim).await;
        }

        model.edit(id(&model.made(Kind::Cluster)[0]), |it| {
            it["status"] = json!({"phase": "Unavailable", "reason": "Frozen"})
        });
        fails_with(sim, "the cluster is Unavailable Frozen").await;
        assert_eq!(status_of(sim, "shop").phase, Phase::Updating);
        delete(sim).await?;
        assert_eq!(model.census(None), [].into());
        Ok(())
    });
}

#[test]
fn a_deletion_that_cannot_go_on_says_why_and_holds_the_config() {
    simulate(async |sim, model| {
        create(sim, &sample()).await?;
        let mut credential = sim.get::<Secret>("huawei").unwrap();
        sim.delete::<Secret>("huawei").await?;
        sim.delete::<ClusterConfig>("shop").await?;
        sim.advance(10 * MINUTE).await;
        fails_with(sim, "does not exist").await;
        credential.metadata = serde_json::from_value(json!({"name": "huawei"}))?;
        sim.apply(&credential).await?;
        delete(sim).await?;
        assert_eq!(model.census(None), [].into());
        Ok(())
    });
}

/// About once in five minutes.
async fn assert_slow(sim: &Sim, effect: &str) {
    let before = sim.count(effect);
    sim.advance(31 * MINUTE).await;
    let tries = sim.count(effect) - before;
    assert!((4..=7).contains(&tries), "{effect} was tried {tries} times in half an hour");
}
