//! The subnets that share a `master` and a `vlan`. Addresses and MACs are unique among them.

use std::sync::Arc;

use decklog::{Caches, Predicate, Result, Watch};
use kube::ResourceExt;

use super::{
    api::{ACTIVE, FlatNetworkSubnet, NAMESPACE, text},
    labels,
    plan::Plan,
};

const BY_LINK: &str = "link";

/// A watch with the index that [`subnets_beside`] reads.
pub(super) fn watch() -> Watch<FlatNetworkSubnet> {
    Watch::new().index(BY_LINK, |subnet| is_in_place(subnet).then(|| link_of(subnet)))
}

/// Passes the changes that matter to others, and not those of the counts in the status.
pub(super) fn terms_changed() -> Predicate<FlatNetworkSubnet> {
    let verdict_changed = |old: Option<&FlatNetworkSubnet>, new: Option<&FlatNetworkSubnet>| {
        old.map(|old| (old.phase(), old.failure(), link_of(old)))
            != new.map(|new| (new.phase(), new.failure(), link_of(new)))
    };
    Predicate::generation_changed().or(Predicate::annotations_changed()).or(Predicate::new(verdict_changed))
}

pub(super) fn subnet(caches: &Caches, name: &str) -> Result<Option<Arc<FlatNetworkSubnet>>> {
    caches.get((NAMESPACE, name))
}

/// The subnets on a subnet's link, itself among them, valid or not. The oldest is first.
pub(super) fn subnets_beside(caches: &Caches, subnet: &FlatNetworkSubnet) -> Result<Vec<Arc<FlatNetworkSubnet>>> {
    let mut subnets = Vec::from_iter(caches.index::<FlatNetworkSubnet>(BY_LINK, &link_of(subnet))?);
    // Creation times are whole seconds, within which the one that already serves is the older.
    subnets.sort_by_key(|subnet| (subnet.creation_timestamp(), subnet.phase() != ACTIVE));
    Ok(subnets)
}

/// A subnet's plan, or why it cannot serve: it is invalid, or at odds with an older one that does.
pub(super) fn judge(subnet: &FlatNetworkSubnet, link: &[Arc<FlatNetworkSubnet>]) -> Result<Plan, String> {
    if !is_in_place(subnet) {
        return Err(format!("subnets are valid only in the namespace {NAMESPACE}"));
    }
    let mut serving = Vec::new();
    for older in link.iter().take_while(|other| other.metadata.name != subnet.metadata.name) {
        if let Ok(plan) = judge_against(older, &serving) {
            serving.push((older.name_any(), plan));
        }
    }
    judge_against(subnet, &serving)
}

fn judge_against(subnet: &FlatNetworkSubnet, serving: &[(String, Plan)]) -> Result<Plan, String> {
    labels::check_value(&subnet.name_any()).map_err(|problem| format!("metadata.name: {problem}"))?;
    let plan = Plan::of(&subnet.spec)?;
    if link_of(subnet) != asked_link(subnet) {
        return Err(format!("master and vlan cannot change while Pods hold addresses on {}", link_of(subnet)));
    }
    match serving.iter().find_map(|(name, older)| Some((name, plan.conflict_with(older)?))) {
        Some((name, conflict)) => Err(format!("the older subnet {name}, on the same master and vlan, {conflict}")),
        None => Ok(plan),
    }
}

pub(super) fn is_in_place(subnet: &FlatNetworkSubnet) -> bool {
    subnet.metadata.namespace.as_deref() == Some(NAMESPACE)
}

/// A subnet in use stays on the link where it was last valid, which its labels name.
fn link_of(subnet: &FlatNetworkSubnet) -> String {
    let is_in_use =
        subnet.status.as_ref().is_some_and(|status| status.used_ip_count > Some(status.gateway.is_some().into()));
    match (subnet.labels().get("master"), subnet.labels().get("vlan")) {
        (Some(master), Some(vlan)) if is_in_use => format!("{master}/{vlan}"),
        _ => asked_link(subnet),
    }
}

fn asked_link(subnet: &FlatNetworkSubnet) -> String {
    format!("{}/{}", text(&subnet.spec.master), subnet.spec.vlan.unwrap_or(0))
}
