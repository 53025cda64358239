//! `CCEClusterConfig`, as Rancher's CCE operator defines it. An empty, null or absent field is unset.
#![allow(missing_docs, reason = "most fields are the cloud's own, under the same names")]

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::{JsonSchema, Schema, transform::transform_subschemas};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::Value;

/// A Huawei Cloud Container Engine cluster, either created or imported.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(group = "cce.pandaria.io", version = "v1", kind = "CCEClusterConfig", root = "ClusterConfig", namespaced)]
#[kube(shortname = "ccecc", status = "Status")]
#[kube(printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#)]
#[kube(printcolumn = r#"{"name": "Failure", "type": "string", "jsonPath": ".status.failureMessage"}"#)]
#[serde(remote = "Self", default, rename_all = "camelCase")]
#[schemars(transform = all_optional)]
pub struct Spec {
    /// The Secret with the access key, secret key and project ID, as `namespace:name`.
    pub huawei_credential_secret: String,
    #[serde(rename = "regionID")]
    pub region_id: String,
    /// The cluster to import. The operator fills it in for one that it creates.
    #[serde(rename = "clusterID")]
    pub cluster_id: String,
    /// An imported cluster is never changed or deleted.
    pub imported: bool,
    /// The cluster's name when it is created, and its alias after that.
    pub name: String,
    pub description: String,
    pub category: String,
    pub r#type: String,
    pub flavor: String,
    pub version: String,
    pub labels: BTreeMap<String, String>,
    pub tags: BTreeMap<String, String>,
    pub ipv6_enable: bool,
    pub host_network: HostNetwork,
    pub container_network: ContainerNetwork,
    pub eni_network: EniNetwork,
    pub authentication: Authentication,
    pub cluster_billing_mode: i64,
    #[serde(rename = "kubernetesSvcIPRange")]
    pub service_range: String,
    pub kube_proxy_mode: String,
    pub public_access: bool,
    #[serde(rename = "publicIP")]
    pub public_ip: PublicIp,
    pub nat_gateway: NatGateway,
    pub extend_param: ClusterExtras,
    pub node_pools: Vec<NodePool>,
    /// Accepted and not used: the operator fills in each `nodePoolID` itself.
    #[serde(rename = "createdNodePoolIDs")]
    pub created_node_pool_ids: BTreeMap<String, String>,
}

/// The operator creates the VPC and the subnet that are not given.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HostNetwork {
    #[serde(rename = "vpcID")]
    pub vpc_id: String,
    #[serde(rename = "subnetID")]
    pub subnet_id: String,
    pub security_group: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ContainerNetwork {
    pub mode: String,
    pub cidr: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct EniNetwork {
    pub subnets: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Authentication {
    pub mode: String,
    pub authenticating_proxy: AuthenticatingProxy,
}

/// Each as PEM, plain or in base64.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AuthenticatingProxy {
    pub ca: String,
    pub cert: String,
    pub private_key: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PublicIp {
    #[serde(rename = "createEIP")]
    pub create_eip: bool,
    pub eip: Eip,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Eip {
    pub ip_type: String,
    pub bandwidth: Bandwidth,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Bandwidth {
    pub charge_mode: String,
    /// In Mbit/s.
    pub size: i64,
    pub share_type: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NatGateway {
    pub enabled: bool,
    #[serde(rename = "snatRuleEIP")]
    pub snat_rule_eip: Eip,
    #[serde(rename = "existingEIPID")]
    pub existing_eip_id: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterExtras {
    #[serde(rename = "clusterAZ")]
    pub cluster_az: String,
    #[serde(rename = "clusterExternalIP")]
    pub cluster_external_ip: String,
    pub period_type: String,
    pub period_num: i64,
    pub is_auto_renew: String,
    pub is_auto_pay: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodePool {
    pub name: String,
    pub r#type: String,
    /// The operator fills it in. A pool that keeps it can be renamed.
    #[serde(rename = "nodePoolID")]
    pub id: String,
    pub node_template: NodeTemplate,
    /// With autoscaling, it counts only when the pool is created.
    pub initial_node_count: i64,
    pub autoscaling: Autoscaling,
    pub pod_security_groups: Vec<String>,
    pub custom_security_groups: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Autoscaling {
    pub enable: bool,
    pub min_node_count: i64,
    pub max_node_count: i64,
    pub scale_down_cooldown_time: i64,
    pub priority: i64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeTemplate {
    pub flavor: String,
    pub available_zone: String,
    pub operating_system: String,
    pub ssh_key: String,
    pub root_volume: Volume,
    pub data_volumes: Vec<Volume>,
    #[serde(rename = "publicIP")]
    pub public_ip: NodePublicIp,
    pub billing_mode: i64,
    pub runtime: String,
    pub extend_param: NodeExtras,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Volume {
    /// In GiB.
    pub size: i64,
    pub r#type: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NodePublicIp {
    pub ids: Vec<String>,
    pub count: i64,
    pub eip: Eip,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeExtras {
    pub period_type: String,
    pub period_num: i64,
    pub is_auto_renew: String,
}

/// What the operator has found and created.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", default, rename_all = "camelCase")]
#[schemars(rename = "Status", transform = all_optional)]
pub struct Status {
    /// Empty, `creating`, `importing`, `updating` or `active`.
    #[schemars(with = "String")]
    #[serde(skip_serializing_if = "is_unset")]
    pub phase: Phase,
    #[serde(skip_serializing_if = "is_unset")]
    pub failure_message: String,
    #[serde(rename = "clusterExternalIP", skip_serializing_if = "is_unset")]
    pub cluster_external_ip: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub available_zone: String,
    #[serde(skip_serializing_if = "is_unset")]
    pub endpoints: Vec<Endpoint>,
    #[serde(rename = "createdClusterEIPID", skip_serializing_if = "is_unset")]
    pub created_cluster_eip_id: String,
    #[serde(rename = "createdVpcID", skip_serializing_if = "is_unset")]
    pub created_vpc_id: String,
    #[serde(rename = "createdSubnetID", skip_serializing_if = "is_unset")]
    pub created_subnet_id: String,
    #[serde(rename = "createdNatGatewayID", skip_serializing_if = "is_unset")]
    pub created_nat_gateway_id: String,
    #[serde(rename = "createdSNatRuleEIPID", skip_serializing_if = "is_unset")]
    pub created_snat_eip_id: String,
    #[serde(rename = "createdSNATRuleID", skip_serializing_if = "is_unset")]
    pub created_snat_rule_id: String,
    #[serde(rename = "upgradeClusterTaskID", skip_serializing_if = "is_unset")]
    pub upgrade_task_id: String,
    #[serde(rename = "resizeClusterJobID", skip_serializing_if = "is_unset")]
    pub resize_job_id: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Creating,
    Importing,
    Updating,
    Active,
    #[default]
    #[serde(rename = "", other)]
    New,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Endpoint {
    pub url: String,
    pub r#type: String,
}

/// Go writes null for whatever is empty, and the CRD stores it.
macro_rules! null_means_unset {
    ($($type:ty),*) => {$(
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let Some(value) = Option::deserialize(deserializer)? else { return Ok(Self::default()) };
                Self::deserialize(without_nulls(value)).map_err(D::Error::custom)
            }
        }

        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                Self::serialize(self, serializer)
            }
        }
    )*};
}
null_means_unset!(Spec, Status);

pub(super) fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(members) => {
            members.into_iter().filter(|(_, it)| !it.is_null()).map(|(name, it)| (name, without_nulls(it))).collect()
        }
        Value::Array(elements) => elements.into_iter().filter(|it| !it.is_null()).map(without_nulls).collect(),
        other => other,
    }
}

fn is_unset<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Lets every field be null, and keeps the server from filling in defaults.
fn all_optional(schema: &mut Schema) {
    let loosen = &mut |field: &mut Schema| {
        field.remove("default");
        field.insert("nullable".into(), true.into());
        all_optional(field);
    };
    transform_subschemas(loosen, schema);
}
