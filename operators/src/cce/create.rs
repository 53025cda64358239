//! Creates a cluster, after all that it stands on.

use decklog::StatusMut;
use kube::api::Patch;
use serde_json::json;

use super::{
    api::{ClusterConfig, Status},
    cloud::{Cluster, bodies},
    halt::{Halt, Step, require},
    network::{self, Part},
    run::{OWNER_TAG, Run},
};

pub(super) const CLUSTER: &str = "cluster";

/// `others` are the project's clusters, of which none is this config's.
pub(super) async fn cluster(run: &Run, others: &[Cluster], status: &mut StatusMut<Status>) -> Step<Cluster> {
    let spec = run.spec();
    let is_taken = others.iter().any(|other| other.metadata.name == spec.name || other.metadata.alias == spec.name);
    require(!is_taken, format!("a cluster named {:?} already exists in the cloud", spec.name))?;
    run.trust_reads_of(CLUSTER)?;

    let mut address = spec.extend_param.cluster_external_ip.clone();
    if spec.public_ip.create_eip && address.is_empty() {
        let body = bodies::eip(&spec.public_ip.eip, &Part::ClusterEip.name(run));
        address = network::ensure(run, Part::ClusterEip, status, async { Ok(body) }).await?.public_ip_address;
    }
    status.cluster_external_ip.clone_from(&address);
    let (vpc, subnet) = host_network(run, status).await?;
    if spec.nat_gateway.enabled {
        nat(run, &vpc, &subnet, status).await?;
    }

    let body = bodies::cluster(spec, (OWNER_TAG, &run.uid()), &vpc, &subnet, &address);
    let created = run.once(CLUSTER, run.cloud.create_cluster(body)).await?;
    // A prepaid cluster is answered with an order, and gets its ID later.
    if created.metadata.uid.is_empty() { Err(Halt::Working) } else { Ok(created) }
}

/// Writes the IDs of the cluster and its network into the spec, where Rancher looks for them.
pub(super) async fn record(run: &Run, cluster: &Cluster) -> Step {
    let (spec, network) = (run.spec(), &cluster.spec.host_network);
    if !spec.cluster_id.is_empty() && !spec.host_network.subnet_id.is_empty() {
        return Ok(());
    }
    let ids =
        json!({"clusterID": cluster.metadata.uid, "hostNetwork": {"vpcID": network.vpc, "subnetID": network.subnet}});
    let patch = Patch::Merge(json!({"metadata": {"uid": run.uid()}, "spec": ids}));
    Ok(run.cx.patch::<ClusterConfig>(run.cx.key(), patch).await.map(drop)?)
}

async fn host_network(run: &Run, status: &mut StatusMut<Status>) -> Step<(String, String)> {
    let given = &run.spec().host_network;
    let (mut vpc, mut subnet) = (given.vpc_id.clone(), given.subnet_id.clone());
    if vpc.is_empty() {
        vpc = network::ensure(run, Part::Vpc, status, async { Ok(bodies::vpc(&Part::Vpc.name(run))) }).await?.id;
    }
    if subnet.is_empty() {
        let body = async {
            let name_servers = run.cloud.name_servers().await?;
            Ok(bodies::subnet(&Part::Subnet.name(run), &vpc, &name_servers, run.spec().ipv6_enable))
        };
        subnet = network::ensure(run, Part::Subnet, status, body).await?.id;
    }
    Ok((vpc, subnet))
}

async fn nat(run: &Run, vpc: &str, subnet: &str, status: &mut StatusMut<Status>) -> Step {
    let body = bodies::nat_gateway(&Part::NatGateway.name(run), vpc, subnet);
    let gateway = network::ensure(run, Part::NatGateway, status, async { Ok(body) }).await?.id;
    let mut eip = run.spec().nat_gateway.existing_eip_id.clone();
    if eip.is_empty() {
        let body = bodies::eip(&run.spec().nat_gateway.snat_rule_eip, &Part::SnatEip.name(run));
        eip = network::ensure(run, Part::SnatEip, status, async { Ok(body) }).await?.id;
    }
    let body = bodies::snat_rule(&Part::SnatRule.name(run), &gateway, subnet, &eip);
    network::ensure(run, Part::SnatRule, status, async { Ok(body) }).await.map(drop)
}
