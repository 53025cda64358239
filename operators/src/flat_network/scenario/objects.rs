//! Small manifests, and what the CNI plugin would write.

use kube::ResourceExt;
use serde_json::{Value, json};

use crate::flat_network::{
    address::Mac,
    api::{ACTIVE, FlatNetworkIP, IP, NAMESPACE, NETWORK, NETWORK_STATUS, PENDING, SUBNET},
};

/// A namespace.
pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

/// A macvlan subnet on `eth0`, with more fields for its spec.
pub fn subnet(name: &str, cidr: &str, more: Value) -> Value {
    let mut spec = json!({"flatMode": "macvlan", "master": "eth0", "cidr": cidr});
    more.as_object().into_iter().flatten().for_each(|(field, value)| spec[field] = value.clone());
    let metadata = json!({"name": name, "namespace": NAMESPACE});
    json!({"apiVersion": "flatnetwork.pandaria.io/v1", "kind": "FlatNetworkSubnet", "metadata": metadata, "spec": spec})
}

/// One of a subnet's ranges.
pub fn range(from: &str, to: &str) -> Value {
    json!({"from": from, "to": to})
}

/// A Pod labelled `app=web` that asks for `auto` or a list of addresses.
pub fn pod(name: &str, subnet: &str, addresses: &str) -> Value {
    let mut pod = template(subnet, addresses);
    (pod["apiVersion"], pod["kind"], pod["metadata"]["name"]) = ("v1".into(), "Pod".into(), name.into());
    pod
}

/// A Deployment of such Pods.
pub fn deployment(name: &str, subnet: &str, addresses: &str) -> Value {
    let spec = json!({"selector": {"matchLabels": {"app": "web"}}, "template": template(subnet, addresses)});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec})
}

/// A Service that selects such Pods.
pub fn service(name: &str) -> Value {
    let spec = json!({"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": "http"}]});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})
}

/// The merge patch with which the CNI plugin makes a `Pending` status `Active`, with the interface's real MAC.
pub fn set_up(ip: &FlatNetworkIP) -> Option<Value> {
    let status = ip.status.as_ref().filter(|_| ip.phase() == PENDING)?;
    let made_up = || ip.address().map(|address| Mac(0x02 << 40 | address.0 & 0xffff_ffff).to_string());
    let status = json!({"phase": ACTIVE, "mac": status.mac.clone().or_else(made_up)});
    Some(json!({"metadata": {"resourceVersion": ip.resource_version()}, "status": status}))
}

/// The merge patch with which Multus then tells the Pod.
pub fn attached(ip: &FlatNetworkIP) -> Value {
    let name = format!("{}/{NETWORK}", ip.namespace().unwrap_or_default());
    let flat = json!({"name": name, "interface": "eth1", "ips": [ip.address().map(|address| address.to_string())]});
    let networks = json!([{"name": "cluster", "ips": ["10.42.0.9"], "default": true}, flat]);
    json!({"metadata": {"annotations": {NETWORK_STATUS: networks.to_string()}}})
}

fn template(subnet: &str, addresses: &str) -> Value {
    let container = json!({"name": "web", "image": "nginx:1.29", "ports": [{"name": "http", "containerPort": 8080}]});
    let metadata = json!({"labels": {"app": "web"}, "annotations": {SUBNET: subnet, IP: addresses}});
    json!({"metadata": metadata, "spec": {"containers": [container]}})
}
