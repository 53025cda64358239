//! ExternalIP and FirewallRule, and the names that go with them.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta, Time};
use kube::{CustomResource, Resource};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The label with a Node's address. A Pod carries it to say which address it depends on.
pub const ADDRESS_LABEL: &str = "kubestatic.quortex.io/externalip";
/// The label, set to `true`, of Nodes that want an address and of the ExternalIPs that they share.
pub const AUTO_ASSIGN_LABEL: &str = "kubestatic.quortex.io/externalip-auto-assign";
/// The taint that is taken off a Node once it has its address.
pub const NOT_ATTACHED_TAINT: &str = "node.kubestatic.quortex.io/externalip-not-attached";
/// The annotation of a rule, and the tag of a security group, with the node that it is applied to.
pub const NODE_NAME: &str = "kubestatic.quortex.io/node-name";
/// The tag, set to `true`, of all that the operator creates.
pub const MANAGED_TAG: &str = "kubestatic.quortex.io/managed";
/// The tag with the cluster that a resource belongs to.
pub const CLUSTER_TAG: &str = "kubestatic.quortex.io/cluster-id";
/// The tag with an address's ExternalIP.
pub const EXTERNAL_IP_TAG: &str = "kubestatic.quortex.io/external-ip-name";
/// The tag with a security group's instance.
pub const INSTANCE_TAG: &str = "kubestatic.quortex.io/instance-id";

/// An ExternalIP's condition: its address exists.
pub const IP_CREATED: &str = "IPCreated";
/// A condition of both kinds: the address or the group is on the node's interface.
pub const ASSOCIATED: &str = "NetworkInterfaceAssociated";
/// A rule's condition: its node's security group exists.
pub const GROUP_CREATED: &str = "SecurityGroupCreated";
/// A rule's condition: the group has its permissions.
pub const AUTHORIZED: &str = "SecurityGroupRuleAuthorized";

/// An Elastic IP address. It is written out because a derived kind cannot do without its `spec`.
#[derive(Resource, Clone, Debug, Default, Serialize, Deserialize)]
#[resource(inherit = ExternalIPDefinition)]
#[serde(default)]
pub struct ExternalIP {
    /// Its name, labels and annotations.
    pub metadata: ObjectMeta,
    /// Where it should be.
    pub spec: ExternalIPSpec,
    /// Where it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<ExternalIPStatus>,
}

/// An Elastic IP address, which may be given to a node.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "kubestatic.quortex.io", version = "v1alpha1", kind = "ExternalIP", plural = "externalips")]
#[kube(root = "ExternalIPDefinition", no_spec, status = "ExternalIPStatus")]
#[kube(doc = "An Elastic IP address, which may be given to a node.")]
#[kube(printcolumn = r#"{"name": "State", "type": "string", "jsonPath": ".status.state"}"#)]
#[kube(printcolumn = r#"{"name": "Public IP", "type": "string", "jsonPath": ".status.publicIPAddress"}"#)]
#[kube(printcolumn = r#"{"name": "Node", "type": "string", "jsonPath": ".spec.nodeName"}"#)]
pub struct ExternalIPOutline {
    /// Where the address should be.
    #[serde(default)]
    pub spec: ExternalIPSpec,
}

/// Where an address should be.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ExternalIPSpec {
    /// The node to give the address to. With none, it is only reserved.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub node_name: String,
    /// Keeps the address after deletion, for a later ExternalIP of the same name.
    #[serde(rename = "preventEIPDeallocation")]
    pub prevent_eip_deallocation: bool,
    /// Suspends all work on it, deletion included.
    pub disable_reconciliation: bool,
}

/// Where an address is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ExternalIPStatus {
    /// Pending, Reserved or Associated.
    pub state: Option<String>,
    /// The allocation's ID.
    #[serde(rename = "addressID")]
    pub address_id: Option<String>,
    /// The address.
    #[serde(rename = "publicIPAddress")]
    pub public_ip_address: Option<String>,
    /// The instance that has it.
    #[serde(rename = "instanceID")]
    pub instance_id: Option<String>,
    /// IPCreated and NetworkInterfaceAssociated.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

impl ExternalIP {
    /// Its address, once it has one.
    pub fn public_ip(&self) -> Option<&String> {
        self.status.as_ref()?.public_ip_address.as_ref()
    }

    /// Whether it is neither suspended nor being deleted.
    pub fn is_active(&self) -> bool {
        !self.spec.disable_reconciliation && self.metadata.deletion_timestamp.is_none()
    }
}

/// Traffic to allow.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "kubestatic.quortex.io", version = "v1alpha1", kind = "FirewallRule")]
#[kube(status = "FirewallRuleStatus", doc = "Allows traffic to or from one node.")]
#[kube(printcolumn = r#"{"name": "Direction", "type": "string", "jsonPath": ".spec.direction"}"#)]
#[kube(printcolumn = r#"{"name": "State", "type": "string", "jsonPath": ".status.state"}"#)]
#[kube(printcolumn = r#"{"name": "Node", "type": "string", "jsonPath": ".spec.nodeName"}"#)]
#[serde(rename_all = "camelCase")]
pub struct FirewallRuleSpec {
    /// The node.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub node_name: String,
    /// The address of an ExternalIP. If it is set, nodeName is rewritten to follow that address.
    #[serde(rename = "publicIPAddress", default, skip_serializing_if = "String::is_empty")]
    pub public_ip_address: String,
    /// A note for readers.
    pub description: String,
    /// Which way the traffic goes.
    pub direction: Direction,
    /// tcp, udp, icmp, icmpv6, a protocol number, or -1 for all.
    pub protocol: String,
    /// The first port, or the ICMP type.
    pub from_port: i64,
    /// The last port, by default the first. For ICMP it is the code, by default any.
    pub to_port: Option<i64>,
    /// The other ends.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ip_ranges: Vec<IpRange>,
    /// Suspends all work on it, deletion included.
    #[serde(default)]
    pub disable_reconciliation: bool,
}

/// Which way traffic goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Direction {
    /// To the node.
    Ingress,
    /// From the node.
    Egress,
}

/// A range of IPv4 addresses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct IpRange {
    /// The range, such as 203.0.113.7/32.
    pub cidr: String,
    /// A note that EC2 shows beside it.
    pub description: String,
}

/// Where a rule is in force.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FirewallRuleStatus {
    /// Pending or Applied.
    pub state: Option<String>,
    /// The security group.
    #[serde(rename = "firewallRuleID")]
    pub firewall_rule_id: Option<String>,
    /// The node's instance.
    #[serde(rename = "instanceID")]
    pub instance_id: Option<String>,
    /// The interface that has the group.
    #[serde(rename = "networkInterfaceID")]
    pub network_interface_id: Option<String>,
    /// The spec that was last applied, as JSON.
    pub last_applied: Option<String>,
    /// When the state last changed.
    pub last_transition_time: Option<Time>,
    /// SecurityGroupCreated, SecurityGroupRuleAuthorized and NetworkInterfaceAssociated.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}
