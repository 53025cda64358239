//! What a spec must say before anything is sent to the cloud.

use std::collections::BTreeSet;

use super::{
    api::{NodePool, Spec, Volume},
    halt::{Halt, Step, require},
    run::OWNER_TAG,
};

pub(super) fn spec(spec: &Spec) -> Step {
    let always = [
        ("huaweiCredentialSecret", &spec.huawei_credential_secret),
        ("regionID", &spec.region_id),
        ("name", &spec.name),
    ];
    given("spec", always)?;
    if spec.imported {
        return given("spec", [("clusterID", &spec.cluster_id)]);
    }
    given("spec", [("type", &spec.r#type), ("flavor", &spec.flavor), ("kubernetesSvcIPRange", &spec.service_range)])?;
    release(&spec.version)?;
    require(!spec.tags.contains_key(OWNER_TAG), format!("the tag {OWNER_TAG} is the operator's own"))?;
    network(spec)?;
    if spec.authentication.mode == "authenticating_proxy" {
        let proxy = &spec.authentication.authenticating_proxy;
        let fields = [("ca", &proxy.ca), ("cert", &proxy.cert), ("privateKey", &proxy.private_key)];
        given("spec.authentication.authenticatingProxy", fields)?;
    }

    require(!spec.node_pools.is_empty(), "spec.nodePools needs at least one pool")?;
    let (mut names, mut ids) = (BTreeSet::new(), BTreeSet::new());
    spec.node_pools.iter().enumerate().try_for_each(|(index, it)| {
        pool(&format!("spec.nodePools[{index}]"), it)?;
        require(names.insert(&it.name), format!("two node pools are named {:?}", it.name))?;
        require(it.id.is_empty() || ids.insert(&it.id), format!("two node pools have the nodePoolID {:?}", it.id))
    })
}

/// The major and minor numbers of a version such as `v1.28` or `v1.28.3-r0`.
pub(super) fn release(version: &str) -> Step<(u32, u32)> {
    let mut numbers = version.strip_prefix('v').unwrap_or_default().split(['.', '-']).map(|number| number.parse().ok());
    let release = numbers.next().flatten().zip(numbers.next().flatten());
    release.ok_or_else(|| Halt::Stuck(format!("the version {version:?} is not like v1.28")))
}

fn network(spec: &Spec) -> Step {
    let (host, nat) = (&spec.host_network, &spec.nat_gateway);
    require(host.subnet_id.is_empty() || !host.vpc_id.is_empty(), "spec.hostNetwork.subnetID needs its vpcID")?;
    require(
        spec.public_access == (spec.public_ip.create_eip || !spec.extend_param.cluster_external_ip.is_empty()),
        "spec.publicAccess must be true exactly when extendParam.clusterExternalIP or publicIP.createEIP is given",
    )?;
    require(
        !spec.public_ip.create_eip || spec.public_ip.eip.bandwidth.size > 0,
        "spec.publicIP.createEIP needs eip.bandwidth.size",
    )?;
    require(
        !nat.enabled || !nat.existing_eip_id.is_empty() || nat.snat_rule_eip.bandwidth.size > 0,
        "spec.natGateway needs existingEIPID or snatRuleEIP.bandwidth.size",
    )
}

fn pool(path: &str, pool: &NodePool) -> Step {
    given(path, [("name", &pool.name)])?;
    require(pool.initial_node_count >= 0, format!("{path}.initialNodeCount is negative"))?;
    let scaling = &pool.autoscaling;
    require(
        !scaling.enable || (0..=scaling.max_node_count).contains(&scaling.min_node_count),
        format!("{path}.autoscaling.minNodeCount must be from 0 to maxNodeCount"),
    )?;

    let (path, node) = (format!("{path}.nodeTemplate"), &pool.node_template);
    given(&path, [("flavor", &node.flavor), ("availableZone", &node.available_zone), ("sshKey", &node.ssh_key)])?;
    given(&path, [("operatingSystem", &node.operating_system)])?;
    let is_whole = |volume: &Volume| volume.size > 0 && !volume.r#type.is_empty();
    require(is_whole(&node.root_volume), format!("{path}.rootVolume needs a size and a type"))?;
    require(
        !node.data_volumes.is_empty() && node.data_volumes.iter().all(is_whole),
        format!("{path}.dataVolumes needs at least one volume, each with a size and a type"),
    )?;
    require(node.public_ip.ids.is_empty(), format!("{path}.publicIP.ids is not supported by node pools; give eip"))
}

fn given<const N: usize>(path: &str, fields: [(&str, &String); N]) -> Step {
    fields.into_iter().try_for_each(|(name, value)| require(!value.is_empty(), format!("{path}.{name} is required")))
}
