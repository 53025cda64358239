//! The resources of `flatnetwork.pandaria.io/v1`, and the names that users and the CNI plugin rely on.
//!
//! Every field is optional, and addresses are text, so that whatever the API server accepts can be read and reported on.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The only namespace in which subnets count.
pub const NAMESPACE: &str = "cattle-flat-network";
/// The name of each namespace's NetworkAttachmentDefinition.
pub const NETWORK: &str = "rancher-flat-network";

/// An annotation and a label: the subnet's name.
pub const SUBNET: &str = "flatnetwork.pandaria.io/subnet";
/// An annotation: `auto`, or addresses joined by `-`.
pub const IP: &str = "flatnetwork.pandaria.io/ip";
/// An annotation: nothing, `auto`, or MACs joined by `-`.
pub const MAC: &str = "flatnetwork.pandaria.io/mac";
/// An annotation of a subnet, which its FlatNetworkIPs take over.
pub const IPV6_TO_4: &str = "flatnetwork.pandaria.io/ipv6to4";
/// An annotation of a Pod: `disabled` keeps its Services from getting a twin.
pub const SERVICE: &str = "flatnetwork.pandaria.io/flatNetworkService";
/// A label: `macvlan` or `ipvlan`.
pub const FLAT_MODE: &str = "flatnetwork.pandaria.io/flatMode";
/// A label: `auto` or `specific`.
pub const IP_TYPE: &str = "flatnetwork.pandaria.io/flatNetworkIPType";
/// A label: the Pod's address, with dots for colons.
pub const SELECTED_IP: &str = "flatnetwork.pandaria.io/selectedIP";
/// A label: the MAC that the Pod asked for and got, without colons.
pub const SELECTED_MAC: &str = "flatnetwork.pandaria.io/selectedMac";
/// Multus's annotation for the networks to attach.
pub const NETWORKS: &str = "k8s.v1.cni.cncf.io/networks";
/// Multus's annotation for what it has attached.
pub const NETWORK_STATUS: &str = "k8s.v1.cni.cncf.io/network-status";

/// Holds a subnet while it is in use.
pub const SUBNET_FINALIZER: &str = "wrangler.cattle.io/rancher-flat-network-subnet-remove";
/// Holds an address while its Pod terminates.
pub const IP_FINALIZER: &str = "wrangler.cattle.io/rancher-flat-network-ip-remove";
/// The reason of a Warning about a Pod or a workload.
pub const IP_ERROR: &str = "FlatNetworkIPError";

/// The phase of an address that the CNI plugin has yet to set up.
pub const PENDING: &str = "Pending";
/// The phase of a valid subnet, or of an address that is set up.
pub const ACTIVE: &str = "Active";
/// The phase that comes with a `failureMessage`.
pub const FAILED: &str = "Failed";

/// Addresses that Pods may have on one link.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "flatnetwork.pandaria.io", version = "v1", kind = "FlatNetworkSubnet", namespaced)]
#[kube(status = "SubnetStatus", doc = "Addresses that Pods may have on one link.")]
#[kube(shortname = "flatnetworksubnet", shortname = "flsubnet", shortname = "flsubnets")]
#[kube(printcolumn = r#"{"name": "CIDR", "type": "string", "jsonPath": ".spec.cidr"}"#)]
#[kube(printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#)]
#[kube(printcolumn = r#"{"name": "Used", "type": "integer", "jsonPath": ".status.usedIPCount"}"#)]
#[kube(printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.failureMessage"}"#)]
#[serde(rename_all = "camelCase")]
pub struct SubnetSpec {
    /// `macvlan` or `ipvlan`.
    pub flat_mode: Option<String>,
    /// The nodes' interface.
    pub master: Option<String>,
    /// The VLAN on that interface, or 0 for none.
    pub vlan: Option<i64>,
    /// An IPv4 or IPv6 network.
    pub cidr: Option<String>,
    /// `bridge`, `vepa`, `private` or `passthru` for macvlan; `l2`, `l3` or `l3s` for ipvlan. The first by default.
    pub mode: Option<String>,
    /// For ipvlan: `bridge`, which is the default, `private` or `vepa`.
    pub ipvlan_flag: Option<String>,
    /// An address in the CIDR, which no Pod gets.
    pub gateway: Option<String>,
    /// The parts of the CIDR that Pods' addresses come from, in order. All of it by default.
    pub ranges: Option<Vec<Range>>,
    /// Routes for the CNI plugin to add.
    pub routes: Option<Vec<Route>>,
    /// More routing for the CNI plugin to do.
    pub route_settings: Option<RouteSettings>,
}

/// Consecutive addresses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Range {
    /// The first.
    pub from: Option<String>,
    /// The last.
    pub to: Option<String>,
}

/// A route in a Pod.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Route {
    /// The Pod's interface.
    pub dev: Option<String>,
    /// The destination, as a CIDR.
    pub dst: Option<String>,
    /// The source address.
    pub src: Option<String>,
    /// The next hop, which is in the subnet's CIDR.
    pub via: Option<String>,
    /// The metric.
    pub priority: Option<i64>,
}

/// Routing that only the CNI plugin acts on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RouteSettings {
    /// Adds a route to the cluster's Pod network.
    #[serde(rename = "addClusterCIDR")]
    pub add_cluster_cidr: Option<bool>,
    /// Adds a route to the cluster's Service network.
    #[serde(rename = "addServiceCIDR")]
    pub add_service_cidr: Option<bool>,
    /// Adds a route to the node's network.
    #[serde(rename = "addNodeCIDR")]
    pub add_node_cidr: Option<bool>,
    /// Adds a route to the Pod on its node.
    #[serde(rename = "addPodIPToHost")]
    pub add_pod_ip_to_host: Option<bool>,
    /// Makes the subnet's gateway the Pod's default.
    pub flat_network_default_gateway: Option<bool>,
}

/// What is known of a subnet. All of it is derived from other objects.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SubnetStatus {
    /// `Active` or `Failed`.
    pub phase: Option<String>,
    /// Why it has failed, or what its deletion waits for.
    pub failure_message: Option<String>,
    /// Its gateway.
    pub gateway: Option<String>,
    /// The gateway and the addresses that Pods hold.
    #[serde(rename = "usedIP")]
    pub used_ip: Option<Vec<Range>>,
    /// How many those are.
    #[serde(rename = "usedIPCount")]
    pub used_ip_count: Option<i64>,
    /// The MACs that Pods asked for and hold.
    pub used_mac: Option<Vec<String>>,
    /// The addresses that workloads list, by `Kind/namespace/name`.
    #[serde(rename = "reservedIP")]
    pub reserved_ip: Option<Reservations>,
}

/// Addresses by `Kind/namespace/name`.
pub type Reservations = BTreeMap<String, Option<Vec<Range>>>;

/// The address of the Pod of the same name.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "flatnetwork.pandaria.io", version = "v1", kind = "FlatNetworkIP", namespaced)]
#[kube(status = "IpStatus", doc = "The address of the Pod of the same name.")]
#[kube(shortname = "flatnetworkip", shortname = "flip", shortname = "flips")]
#[kube(printcolumn = r#"{"name": "Subnet", "type": "string", "jsonPath": ".spec.subnet"}"#)]
#[kube(printcolumn = r#"{"name": "Address", "type": "string", "jsonPath": ".status.addr"}"#)]
#[kube(printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#)]
#[kube(printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.failureMessage"}"#)]
#[serde(rename_all = "camelCase")]
pub struct IpSpec {
    /// The subnet's name.
    pub subnet: Option<String>,
    /// The addresses to choose from. With none, any will do.
    pub addrs: Option<Vec<String>>,
    /// The MACs to choose from. With none, the CNI plugin makes one up.
    pub macs: Option<Vec<String>>,
    /// The Pod's UID.
    pub pod_id: Option<String>,
}

/// An allocation, or why there is none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct IpStatus {
    /// `Pending` once allocated, `Active` once the CNI plugin has set it up, or `Failed`.
    pub phase: Option<String>,
    /// Why it has failed.
    pub failure_message: Option<String>,
    /// The address.
    pub addr: Option<String>,
    /// The MAC that was chosen or, once it is `Active`, the real one.
    pub mac: Option<String>,
    /// When it was allocated.
    pub allocated_time_stamp: Option<String>,
}

impl FlatNetworkSubnet {
    /// Its phase, which is empty at first.
    pub fn phase(&self) -> &str {
        self.status.as_ref().map_or("", |status| text(&status.phase))
    }

    /// Its failure message, or nothing.
    pub fn failure(&self) -> &str {
        self.status.as_ref().map_or("", |status| text(&status.failure_message))
    }
}

impl FlatNetworkIP {
    /// The name of its subnet.
    pub fn subnet(&self) -> &str {
        text(&self.spec.subnet)
    }

    /// Its phase, which is empty at first.
    pub fn phase(&self) -> &str {
        self.status.as_ref().map_or("", |status| text(&status.phase))
    }

    /// Its failure message, or nothing.
    pub fn failure(&self) -> &str {
        self.status.as_ref().map_or("", |status| text(&status.failure_message))
    }
}

/// An absent, null or empty string all mean unset.
pub(super) fn text(field: &Option<String>) -> &str {
    field.as_deref().unwrap_or_default()
}

/// The same for a list.
pub(super) fn items<T>(field: &Option<Vec<T>>) -> &[T] {
    field.as_deref().unwrap_or_default()
}
