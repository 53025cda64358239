//! A spec in the cloud's own words.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::cce::api::{Eip, NodePool, NodeTemplate, Spec, Volume};

const NETWORK: &str = "10.224.0.0/16";
const GATEWAY: &str = "10.224.0.1";

pub(crate) fn vpc(name: &str) -> Value {
    json!({"vpc": {"name": name, "cidr": NETWORK}})
}

pub(crate) fn subnet(name: &str, vpc: &str, name_servers: &[String], has_ipv6: bool) -> Value {
    trimmed(json!({"subnet": {
        "name": name,
        "vpc_id": vpc,
        "cidr": NETWORK,
        "gateway_ip": GATEWAY,
        "primary_dns": name_servers.first(),
        "secondary_dns": name_servers.get(1),
        "ipv6_enable": has_ipv6,
    }}))
}

pub(crate) fn eip(Eip { ip_type, bandwidth }: &Eip, name: &str) -> Value {
    trimmed(json!({
        "publicip": {"type": or(ip_type, "5_bgp"), "alias": name},
        "bandwidth": {
            "name": name,
            "size": bandwidth.size,
            "share_type": or(&bandwidth.share_type, "PER"),
            "charge_mode": bandwidth.charge_mode,
        },
    }))
}

pub(crate) fn nat_gateway(name: &str, vpc: &str, subnet: &str) -> Value {
    json!({"nat_gateway": {"name": name, "router_id": vpc, "internal_network_id": subnet, "spec": "1"}})
}

pub(crate) fn snat_rule(name: &str, gateway: &str, subnet: &str, eip: &str) -> Value {
    json!({"snat_rule": {"description": name, "nat_gateway_id": gateway, "network_id": subnet, "floating_ip_id": eip}})
}

pub(crate) fn cluster(spec: &Spec, owner: (&str, &str), vpc: &str, subnet: &str, address: &str) -> Value {
    let tags = spec.tags.iter().map(|(key, value)| (key.as_str(), value.as_str())).chain([owner]);
    let (proxy, extras) = (&spec.authentication.authenticating_proxy, &spec.extend_param);
    let proxy = (spec.authentication.mode == "authenticating_proxy").then(
        || json!({"ca": encoded(&proxy.ca), "cert": encoded(&proxy.cert), "privateKey": encoded(&proxy.private_key)}),
    );
    trimmed(json!({
        "kind": "Cluster",
        "apiVersion": "v3",
        "metadata": {"name": spec.name, "labels": spec.labels},
        "spec": {
            "category": or(&spec.category, "CCE"),
            "type": spec.r#type,
            "flavor": spec.flavor,
            "version": spec.version,
            "description": spec.description,
            "ipv6enable": spec.ipv6_enable,
            "hostNetwork": {"vpc": vpc, "subnet": subnet, "SecurityGroup": spec.host_network.security_group},
            "containerNetwork": {"mode": or(&spec.container_network.mode, "vpc-router"), "cidr": spec.container_network.cidr},
            "eniNetwork": {"subnets": Value::from_iter(spec.eni_network.subnets.iter().map(|id| json!({"subnetID": id})))},
            "serviceNetwork": {"IPv4CIDR": spec.service_range},
            "authentication": {"mode": spec.authentication.mode, "authenticatingProxy": proxy},
            "billingMode": spec.cluster_billing_mode,
            "clusterTags": Value::from_iter(tags.map(|(key, value)| json!({"key": key, "value": value}))),
            "kubeProxyMode": or(&spec.kube_proxy_mode, "iptables"),
            "extendParam": {
                "clusterAZ": extras.cluster_az,
                "clusterExternalIP": address,
                "periodType": extras.period_type,
                "periodNum": (extras.period_num > 0).then_some(extras.period_num),
                "isAutoRenew": extras.is_auto_renew,
                "isAutoPay": extras.is_auto_pay,
            },
        },
    }))
}

pub(crate) fn cluster_update(spec: &Spec) -> Value {
    let group = &spec.host_network.security_group;
    let mut body =
        trimmed(json!({"metadata": {"alias": spec.name}, "spec": {"hostNetwork": {"SecurityGroup": group}}}));
    // An empty one is how a description is removed.
    body["spec"]["description"] = spec.description.clone().into();
    body
}

pub(super) fn upgrade(version: &str) -> Value {
    let strategy = json!({"type": "inPlaceRollingUpdate", "inPlaceRollingUpdate": {"userDefinedStep": 20}});
    json!({
        "metadata": {"apiVersion": "v3", "kind": "UpgradeTask"},
        "spec": {"clusterUpgradeAction": {"targetVersion": version, "strategy": strategy}},
    })
}

pub(crate) fn resize(spec: &Spec) -> Value {
    trimmed(json!({"flavorResize": spec.flavor, "extendParam": {"isAutoPay": spec.extend_param.is_auto_pay}}))
}

pub(crate) fn pool(pool: &NodePool) -> Value {
    trimmed(json!({
        "kind": "NodePool",
        "apiVersion": "v3",
        "metadata": {"name": pool.name},
        "spec": {
            "type": or(&pool.r#type, "vm"),
            "nodeTemplate": node(&pool.node_template),
            "initialNodeCount": pool.initial_node_count,
            "autoscaling": pool.autoscaling,
            "podSecurityGroups": Value::from_iter(pool.pod_security_groups.iter().map(|id| json!({"id": id}))),
            "customSecurityGroups": pool.custom_security_groups,
        },
    }))
}

/// The cloud takes a missing count for zero, unless it is told to ignore it.
pub(crate) fn pool_update(pool: &NodePool) -> Value {
    let is_scaled = pool.autoscaling.enable;
    trimmed(json!({
        "metadata": {"name": pool.name},
        "spec": {
            "initialNodeCount": (!is_scaled).then_some(pool.initial_node_count),
            "ignoreInitialNodeCount": is_scaled,
            "autoscaling": pool.autoscaling,
        },
    }))
}

fn node(node: &NodeTemplate) -> Value {
    let volume = |volume: &Volume| json!({"size": volume.size, "volumetype": volume.r#type});
    let Eip { ip_type, bandwidth } = &node.public_ip.eip;
    let line = json!({"size": bandwidth.size, "chargemode": bandwidth.charge_mode, "sharetype": bandwidth.share_type});
    json!({
        "flavor": node.flavor,
        "az": node.available_zone,
        "os": node.operating_system,
        "login": {"sshKey": node.ssh_key},
        "rootVolume": volume(&node.root_volume),
        "dataVolumes": Value::from_iter(node.data_volumes.iter().map(volume)),
        "publicIP": (bandwidth.size > 0).then(|| json!({"iptype": or(ip_type, "5_bgp"), "bandwidth": line})),
        "billingMode": node.billing_mode,
        "runtime": {"name": or(&node.runtime, "docker")},
        "extendParam": (node.billing_mode != 0).then_some(&node.extend_param),
    })
}

fn or<'a>(value: &'a str, default: &'a str) -> &'a str {
    if value.is_empty() { default } else { value }
}

fn encoded(pem: &str) -> String {
    if pem.contains("-----BEGIN") { BASE64_STANDARD.encode(pem) } else { pem.into() }
}

/// Leaves out what is unset, since the cloud validates an empty value like any other.
fn trimmed(value: Value) -> Value {
    let Value::Object(members) = value else { return value };
    let unset = [Value::Null, json!(""), json!([]), json!({})];
    members.into_iter().map(|(name, it)| (name, trimmed(it))).filter(|(_, it)| !unset.contains(it)).collect()
}
