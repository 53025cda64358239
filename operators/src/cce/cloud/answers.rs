//! The parts of the cloud's answers that the operator reads. The journal gets nothing else of them.

use decklog::Sensitive;
use serde::{Deserialize, Serialize};

use crate::cce::api::{Autoscaling, Endpoint};

/// The shape of everything in the CCE service.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Object<S> {
    pub(crate) metadata: Metadata,
    pub(crate) spec: S,
    pub(crate) status: State,
}

pub(crate) type Cluster = Object<ClusterSpec>;
pub(crate) type Pool = Object<PoolSpec>;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Metadata {
    pub(crate) uid: String,
    pub(crate) name: String,
    pub(crate) alias: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct State {
    pub(crate) phase: String,
    pub(crate) reason: String,
    pub(crate) message: String,
    pub(crate) endpoints: Vec<Endpoint>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ClusterSpec {
    pub(crate) flavor: String,
    pub(crate) version: String,
    pub(crate) description: String,
    pub(crate) az: String,
    pub(crate) host_network: HostNetwork,
    pub(crate) cluster_tags: Vec<Tag>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct HostNetwork {
    pub(crate) vpc: String,
    pub(crate) subnet: String,
    #[serde(rename = "SecurityGroup")]
    pub(crate) security_group: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Tag {
    pub(crate) key: String,
    pub(crate) value: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PoolSpec {
    pub(crate) initial_node_count: i64,
    pub(crate) autoscaling: Autoscaling,
}

/// Anything in the network services. Each kind has only some of these.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Resource {
    pub(crate) id: String,
    pub(crate) status: String,
    pub(crate) name: String,
    pub(crate) alias: String,
    pub(crate) description: String,
    pub(crate) vpc_id: String,
    pub(crate) nat_gateway_id: String,
    pub(crate) public_ip_address: String,
}

/// One way into a cluster. The client certificate and key that come with it are never decoded.
#[derive(Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) name: String,
    pub(crate) cluster: Server,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Server {
    pub(crate) server: String,
    #[serde(rename = "certificate-authority-data")]
    pub(crate) ca: Sensitive<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct NameServers {
    pub(super) r#type: String,
    pub(super) ns_records: Vec<NameServer>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct NameServer {
    pub(super) address: String,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Unread {}

impl Cluster {
    /// Whether it is on its way to another phase.
    pub(crate) fn is_busy(&self) -> bool {
        const BUSY: [&str; 9] = [
            "Creating",
            "Upgrading",
            "Resizing",
            "Deleting",
            "ScalingUp",
            "ScalingDown",
            "RollingBack",
            "Hibernating",
            "Awaking",
        ];
        BUSY.contains(&self.status.phase.as_str())
    }
}
