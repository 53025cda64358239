//! The operator against the [model], for `decklog chaos cce` and for tests.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use decklog::{
    Result,
    sim::{Scenario, Sim},
};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{
    api::{ClusterConfig, Phase},
    cloud::{CloudError, Connection},
    model::{self, Kind, Model},
};
use crate::{Config, Operator};

/// The region of the sample.
pub const REGION: &str = "ap-southeast-1";
const CREDENTIAL: &str = include_str!("../../samples/cce/credential.yaml");
const SHOP: &str = include_str!("../../samples/cce/shop.yaml");
const TICK: Duration = Duration::from_secs(2);

/// Creates a cluster with all that can surround it, changes all that can change, and deletes it.
pub fn life_cycle() -> Scenario {
    checked("life-cycle", async |sim| {
        let mut config = sample();
        let mut batch = config["spec"]["nodePools"][0].clone();
        batch["name"] = "batch".into();
        sim.apply(&config).await?;
        sim.settle().await;

        let spec = &mut config["spec"];
        (spec["version"], spec["flavor"], spec["name"]) = (json!("v1.29"), json!("cce.s1.medium"), json!("store"));
        spec["nodePools"][0]["initialNodeCount"] = 3.into();
        spec["nodePools"] = json!([spec["nodePools"][0], batch]);
        // As a manifest that has these empty does when it is applied again.
        (spec["clusterID"], spec["hostNetwork"]) = (json!(""), json!({"vpcID": "", "subnetID": ""}));
        sim.apply(&config).await?;
        sim.settle().await;

        sim.patch::<ClusterConfig>("shop", json!({"spec": {"nodePools": [batch]}})).await?;
        sim.settle().await;
        sim.delete::<ClusterConfig>("shop").await
    })
}

/// Builds on a supplied VPC and EIP beside an imported cluster, and deletes both configs.
pub fn borrowed() -> Scenario {
    checked("borrowed", async |sim| {
        let model = sim.model::<Model>();
        let vpc = model.supply(REGION, Kind::Vpc, json!({"name": "theirs", "status": "OK"}));
        model.supply(REGION, Kind::EndpointService, json!({"vpc_id": vpc, "status": "available"}));
        let eip = model.supply(REGION, Kind::Eip, json!({"public_ip_address": "198.51.100.1", "status": "DOWN"}));
        let mut config = sample();
        let spec = &mut config["spec"];
        (spec["publicAccess"], spec["publicIP"]) = (json!(false), json!({}));
        (spec["hostNetwork"], spec["natGateway"]["existingEIPID"]) = (json!({"vpcID": vpc}), json!(eip));
        sim.apply(&config).await?;
        sim.apply(&import("legacy", &model.supply_cluster(REGION, "legacy"))).await?;
        sim.settle().await;
        sim.delete::<ClusterConfig>("shop").await?;
        sim.delete::<ClusterConfig>("legacy").await
    })
}

/// Deletes a config at any moment of its creation.
pub fn abandoned() -> Scenario {
    checked("abandoned", async |sim| {
        sim.apply(&sample()).await?;
        sim.advance(Duration::from_millis(sim.random(130_000) as u64)).await;
        sim.delete::<ClusterConfig>("shop").await
    })
}

/// The operator, the model and a credential, with the checks that hold whatever the script does.
pub fn scenario(name: &str, script: impl AsyncFn(&Sim) -> Result<()> + Send + Sync + 'static) -> Scenario {
    let scenario = Scenario::new(name, || crate::app(Config::of(Operator::Cce)), script)
        .model(|outside| Model::new(outside, TICK))
        .service(|sim| Connection(sim.model::<Model>() as Arc<_>))
        .timeout_error(CloudError::unanswered("the request timed out"))
        .setup(async |sim| sim.apply_yaml(CREDENTIAL).await)
        .invariant("nothing supplied or imported is touched", |sim| {
            assert_eq!(sim.model::<Model>().touched(), [""; 0]);
            Ok(())
        });
    model::SECRETS.into_iter().fold(scenario, Scenario::secret)
}

/// The sample config, `shop`.
pub fn sample() -> Value {
    serde_saphyr::from_str(SHOP).expect("the sample is YAML")
}

/// A config that imports a cluster.
pub fn import(name: &str, cluster_id: &str) -> Value {
    let mut config = sample();
    config["metadata"]["name"] = name.into();
    config["spec"] = json!({
        "huaweiCredentialSecret": config["spec"]["huaweiCredentialSecret"],
        "regionID": REGION,
        "name": name,
        "imported": true,
        "clusterID": cluster_id,
    });
    config
}

/// For scripts with one config that creates things, and that delete all of their configs in the end.
fn checked(name: &str, script: impl AsyncFn(&Sim) -> Result<()> + Send + Sync + 'static) -> Scenario {
    scenario(name, script)
        .invariant("nothing is made twice", nothing_is_doubled)
        .at_rest("the cloud is as the specs say", cloud_matches)
        .end_state(|sim| {
            assert_eq!(sim.model::<Model>().census(None), [].into(), "nothing that was created survives");
            assert_eq!(sim.list::<Secret>().len(), 1, "only the credential is left");
            Ok(())
        })
}

fn nothing_is_doubled(sim: &Sim) -> Result<()> {
    let model = sim.model::<Model>();
    for (kind, count) in model.census(None) {
        let distinct = |pointer| BTreeSet::from_iter(texts(&model.made(kind), pointer)).len();
        let limit = match kind {
            Kind::Eip => distinct("/alias").min(2),
            Kind::Pool => distinct("/metadata/name"),
            _ => 1,
        };
        assert!(count <= limit, "there are {count} of {kind:?}");
    }
    Ok(())
}

fn cloud_matches(sim: &Sim) -> Result<()> {
    let model = sim.model::<Model>();
    for config in sim.list::<ClusterConfig>() {
        let (spec, status) = (&config.spec, config.status.clone().unwrap_or_default());
        assert_eq!((status.phase, status.failure_message.as_str()), (Phase::Active, ""));
        let secret = sim.get::<Secret>(config.name_any().as_str()).and_then(|secret| secret.data).ok_or("no Secret")?;
        assert_eq!(secret["ca"].0, model::CA.as_bytes());
        if spec.imported {
            continue;
        }
        let recorded = [
            (Kind::Vpc, vec![status.created_vpc_id]),
            (Kind::Subnet, vec![status.created_subnet_id]),
            (Kind::Eip, vec![status.created_cluster_eip_id, status.created_snat_eip_id]),
            (Kind::NatGateway, vec![status.created_nat_gateway_id]),
            (Kind::SnatRule, vec![status.created_snat_rule_id]),
        ];
        for (kind, mut ids) in recorded {
            ids.retain(|id| !id.is_empty());
            assert_eq!(texts(&model.made(kind), "/id"), ids);
        }
        let clusters = model.made(Kind::Cluster);
        let fields = ["/metadata/uid", "/metadata/alias", "/spec/version", "/spec/flavor", "/spec/hostNetwork/subnet"];
        let wanted = [&spec.cluster_id, &spec.name, &spec.version, &spec.flavor, &spec.host_network.subnet_id];
        assert_eq!(fields.map(|field| texts(&clusters, field)), wanted.map(|text| vec![text.clone()]));
        let outline =
            |it: &Value| json!([it["metadata"]["uid"], it["metadata"]["name"], it["spec"]["initialNodeCount"]]);
        let wanted = spec.node_pools.iter().map(|pool| json!([pool.id, pool.name, pool.initial_node_count]));
        assert_eq!(Value::from_iter(model.made(Kind::Pool).iter().map(outline)), Value::from_iter(wanted));
    }
    Ok(())
}

fn texts(resources: &[Value], pointer: &str) -> Vec<String> {
    resources.iter().filter_map(|resource| resource.pointer(pointer)?.as_str().map(Into::into)).collect()
}
