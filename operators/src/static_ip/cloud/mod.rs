//! What the operator needs of a cloud.

#[cfg(feature = "aws")]
mod ec2;
mod error;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

#[cfg(feature = "aws")]
pub(super) use ec2::connect;
pub use error::CloudError;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::api::Direction;

/// The answer to a call.
pub type Reply<'a, T> = BoxFuture<'a, Result<T, CloudError>>;
/// A resource's tags.
pub type Tags = BTreeMap<String, String>;
/// The operator's service.
pub struct Cloud(pub Arc<dyn Provider>);

/// A cloud's addresses and security groups. Its reads may lag its writes, and it repeats no call by itself.
pub trait Provider: Send + Sync {
    /// An instance's interfaces, in the order of their devices.
    fn instance_interfaces(&self, instance: String) -> Reply<'_, Vec<Interface>>;
    /// The interfaces that have a security group.
    fn group_interfaces(&self, group: String) -> Reply<'_, Vec<Interface>>;
    /// The addresses that have all these tags.
    fn addresses(&self, tags: Tags) -> Reply<'_, Vec<Address>>;
    /// A VPC's security groups that have all these tags.
    fn groups(&self, vpc: String, tags: Tags) -> Reply<'_, Vec<Group>>;
    /// Allocates another address at each call.
    fn allocate(&self, tags: Tags) -> Reply<'_, Address>;
    /// Makes a change that gives nothing back.
    fn change(&self, change: Change) -> Reply<'_, ()>;
}

/// A network interface.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interface {
    /// Its ID.
    pub id: String,
    /// Whether it has a public address of any kind.
    pub is_public: bool,
    /// The IDs of its security groups.
    pub groups: Vec<String>,
}

/// A static address.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Address {
    /// The allocation's ID.
    pub id: String,
    /// The address itself.
    pub public_ip: String,
    /// Where it is in use.
    pub association: Option<Association>,
    /// Its tags.
    pub tags: Tags,
}

/// The use of an address by an interface.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Association {
    /// Its ID, which no later use of the address shares.
    pub id: String,
    /// The interface's ID.
    pub interface: String,
}

/// A security group.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    /// Its ID.
    pub id: String,
    /// Its name, which is unique in the VPC.
    pub name: String,
    /// What it allows.
    pub permissions: BTreeSet<Permission>,
    /// Its tags.
    pub tags: Tags,
}

/// The least that can be allowed or revoked. Two that mean the same are equal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Permission {
    /// Which way the traffic goes.
    pub direction: Direction,
    /// `tcp`, `udp`, `icmp`, `icmpv6`, another protocol's number, or `-1`.
    pub protocol: String,
    /// The first and last port, or the ICMP type and code. Other protocols have none.
    pub ports: Option<(i32, i32)>,
    /// The other end.
    pub peer: Peer,
}

/// The other end of some traffic. Rules give only the first kind; the rest can be found in a group, and revoked.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Peer {
    /// An IPv4 range.
    Ipv4(String),
    /// An IPv6 range.
    Ipv6(String),
    /// A prefix list.
    PrefixList(String),
    /// A security group, and its account.
    Group(String, Option<String>),
}

impl Permission {
    /// Spells the protocol as EC2 does, and drops the ports where it ignores them.
    pub fn new(direction: Direction, protocol: &str, ports: (i32, i32), peer: Peer) -> Self {
        let protocol = protocol.parse::<i32>().map_or_else(|_| protocol.to_lowercase(), |number| number.to_string());
        let (protocol, ports) = match &*protocol {
            "tcp" | "6" => ("tcp", Some(ports)),
            "udp" | "17" => ("udp", Some(ports)),
            "icmp" | "1" => ("icmp", Some(ports)),
            "icmpv6" | "58" => ("icmpv6", Some(ports)),
            other => (other, None),
        };
        Self { direction, protocol: protocol.into(), ports, peer }
    }
}

/// A write other than an allocation. Resources are given by their IDs.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[expect(missing_docs, reason = "the fields are described with their variants")]
pub enum Change {
    /// Gives an address to an interface, in place of any that it has. Repeating it does no harm.
    Associate { address: String, interface: String },
    /// Ends an association.
    Disassociate { association: String },
    /// Gives up an address that is not in use.
    Release { address: String },
    /// Creates a security group, which at first allows all egress.
    CreateGroup { vpc: String, name: String, tags: Tags },
    /// Deletes a group that no interface has.
    DeleteGroup { group: String },
    /// Adds a permission to a group.
    Authorize { group: String, permission: Permission, description: String },
    /// Takes a permission from a group.
    Revoke { group: String, permission: Permission },
    /// Replaces an interface's whole list of groups.
    SetGroups { interface: String, groups: Vec<String> },
}

impl Change {
    /// The name of EC2's action, and of the effect.
    pub fn action(&self) -> &'static str {
        let is_ingress = |permission: &Permission| permission.direction == Direction::Ingress;
        match self {
            Self::Associate { .. } => "AssociateAddress",
            Self::Disassociate { .. } => "DisassociateAddress",
            Self::Release { .. } => "ReleaseAddress",
            Self::CreateGroup { .. } => "CreateSecurityGroup",
            Self::DeleteGroup { .. } => "DeleteSecurityGroup",
            Self::Authorize { permission, .. } if is_ingress(permission) => "AuthorizeSecurityGroupIngress",
            Self::Authorize { .. } => "AuthorizeSecurityGroupEgress",
            Self::Revoke { permission, .. } if is_ingress(permission) => "RevokeSecurityGroupIngress",
            Self::Revoke { .. } => "RevokeSecurityGroupEgress",
            Self::SetGroups { .. } => "ModifyNetworkInterfaceAttribute",
        }
    }
}
