//! The FirewallRule reconcilers.
//!
//! A node's rules share a security group, so the group has one [owner], which runs for the node. The owner *claims* a
//! rule with an annotation before it applies it, and lets go once nothing of the rule is left in the group. The
//! [rule]'s own reconciler holds the finalizer until then, and takes the owner's place when the node is gone.

mod group;
pub(super) mod owner;
mod permissions;
pub(super) mod rule;

use decklog::{Caches, Context, Predicate, Result, Watch};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{ResourceExt, api::Patch};
use serde_json::json;

use super::api::{ExternalIP, FirewallRule, FirewallRuleStatus, NODE_NAME};

const FINALIZER: &str = "firewallrule.finalizers.kubestatic.quortex.io";
const BY_ADDRESS: &str = "address";
const INVALID_SPEC: &str = "InvalidSpec";

/// The node whose group may hold something of a rule.
fn claimant(rule: &FirewallRule) -> Option<&str> {
    rule.annotations().get(NODE_NAME).map(String::as_str).filter(|node| !node.is_empty())
}

/// The node that a rule is for, and its claimant.
fn nodes_of(rule: &FirewallRule) -> Vec<String> {
    [&*rule.spec.node_name].into_iter().chain(claimant(rule)).map(String::from).collect()
}

fn is_held(rule: &FirewallRule) -> bool {
    rule.finalizers().iter().any(|name| name == FINALIZER)
}

/// Drops changes to the status and to the notes of writes, which must not cut a wait short.
fn changed() -> Predicate<FirewallRule> {
    fn facts(rule: &FirewallRule) -> (Vec<String>, bool) {
        (nodes_of(rule), is_held(rule))
    }
    let handed_over = |old: Option<&FirewallRule>, new: Option<&FirewallRule>| old.map(facts) != new.map(facts);
    Predicate::generation_changed().or(Predicate::new(handed_over))
}

fn watch_addresses() -> Watch<ExternalIP> {
    Watch::<ExternalIP>::new().index(BY_ADDRESS, |ip| ip.public_ip().cloned())
}

/// What `spec.nodeName` should say.
fn intended_node(caches: &Caches, rule: &FirewallRule) -> Result<String> {
    if rule.spec.public_ip_address.is_empty() {
        return Ok(rule.spec.node_name.clone());
    }
    let holders = caches.index::<ExternalIP>(BY_ADDRESS, &rule.spec.public_ip_address)?;
    Ok(holders.first().map(|ip| ip.spec.node_name.clone()).unwrap_or_default())
}

/// Writes a status unless the rule has changed, since its status may then be the other reconciler's to write.
async fn publish(cx: &Context, rule: &mut FirewallRule, state: &str, mut status: FirewallRuleStatus) -> Result<()> {
    if status.state.as_deref() != Some(state) || status.last_transition_time.is_none() {
        (status.state, status.last_transition_time) = (Some(state.into()), Some(Time(cx.now())));
    }
    status.conditions.iter_mut().for_each(|condition| condition.observed_generation = rule.metadata.generation);
    if rule.status.as_ref() != Some(&status) {
        let patch = json!({"metadata": {"resourceVersion": rule.resource_version()}, "status": status});
        *rule = cx.patch_status(rule.name_any(), Patch::Merge(patch)).await?;
    }
    Ok(())
}
