//! What the reconcilers need to know of Nodes.

use std::sync::Arc;

use decklog::{Context, Predicate, Result};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use sha2::{Digest, Sha256};

use super::{
    cloud::Interface,
    halt::{Halt, Step},
    run::Run,
};

/// The index of ExternalIPs and of rules by their nodes.
pub(super) const BY_NODE: &str = "node";
/// The reason of a condition that is false for want of a node.
pub(super) const NO_NODE: &str = "NodeRetrievalError";

/// Drops the heartbeats in a Node's status.
pub(super) fn changed() -> Predicate<Node> {
    fn facts(node: &Node) -> impl PartialEq + use<> {
        (node.uid(), node.labels().clone(), node.spec.clone())
    }
    Predicate::new(|old: Option<&Node>, new: Option<&Node>| old.map(facts) != new.map(facts))
}

/// One that the cache lacks may only be new, so the API server has the last word.
pub(super) async fn find(cx: &Context, name: &str) -> Result<Option<Arc<Node>>> {
    if matches!(name, "" | "." | "..") || name.contains(['/', '%', '*', '?']) {
        return Ok(None);
    }
    match cx.get::<Node>(name)? {
        None => Ok(cx.fetch::<Node>(name).await?.map(Arc::new)),
        cached => Ok(cached),
    }
}

pub(super) fn is_cordoned(node: &Node) -> bool {
    node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true))
}

/// A suffix for the name of something that must not be made twice.
pub(super) fn suffix(identity: &str) -> String {
    hex::encode(&Sha256::digest(identity)[..6])
}

/// The machine behind a Node.
pub(super) struct Instance {
    /// Empty until the Node has a `providerID`.
    pub(super) id: String,
    pub(super) interfaces: Vec<Interface>,
}

impl Instance {
    pub(super) async fn of(run: &Run, node: &Node) -> Step<Self> {
        let provider_id = node.spec.as_ref().and_then(|spec| spec.provider_id.as_deref()).unwrap_or_default();
        let id = provider_id.rsplit('/').next().unwrap_or_default().to_owned();
        let interfaces = if id.is_empty() { Vec::new() } else { run.instance_interfaces(&id).await? };
        Ok(Self { id, interfaces })
    }

    /// The interface that gets the address and the security group.
    pub(super) fn target(&self) -> Step<&Interface> {
        let Self { id, interfaces } = self;
        interfaces.iter().find(|interface| interface.is_public).ok_or_else(|| match (&**id, interfaces.len()) {
            ("", _) => Halt::Blocked(NO_NODE, "the node has no providerID".into()),
            (_, 0) => Halt::blocked_by_cloud(format!("the instance {id} does not exist")),
            _ => Halt::blocked_by_cloud(format!("the instance {id} has no interface with a public address")),
        })
    }
}
