//! A rule's own reconciler: it follows the rule's address, and sees to a rule that no node's run will.

use std::sync::Arc;

use decklog::{Access, Action, Caches, Controller, Key, Predicate, Result, Watch};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use serde_json::json;

use super::{
    BY_ADDRESS, FINALIZER, INVALID_SPEC, changed, claimant, group, intended_node, nodes_of, owner::let_go, permissions,
    publish, watch_addresses,
};
use crate::static_ip::{
    Flags,
    api::{AUTHORIZED, ExternalIP, FirewallRule, FirewallRuleStatus, GROUP_CREATED},
    halt::{Halt, SOON},
    node::{self, BY_NODE, NO_NODE},
    run::Run,
};

pub(crate) fn controller(flags: &Arc<Flags>) -> Controller<FirewallRule> {
    let rules = Watch::<FirewallRule>::new().index(BY_NODE, nodes_of);
    let rules = rules.index(BY_ADDRESS, |rule| [rule.spec.public_ip_address.clone()]);
    let nodes = Watch::<Node>::new().when(Predicate::new(|old, new| old.is_none() || new.is_none()));
    let following = |ip: &ExternalIP, caches: &Caches| {
        ip.public_ip().map_or(Ok(Vec::new()), |address| filed_under(caches, BY_ADDRESS, address))
    };
    let (flags, for_cleanup) = (flags.clone(), flags.clone());
    Controller::on("static-ip-firewall-rule", rules)
        .own_access(Access::Update)
        .when(changed())
        .watch(nodes.triggers(|node, caches| filed_under(caches, BY_NODE, &node.name_any())))
        .watch(watch_addresses().triggers(following))
        .finalizer(FINALIZER, move |rule, cx| finalize(rule, Run::new(cx, &for_cleanup)))
        .reconcile(move |rule, cx| reconcile(rule, Run::new(cx, &flags)))
}

fn filed_under(caches: &Caches, index: &str, value: &str) -> Result<Vec<Key>> {
    Ok(caches.index::<FirewallRule>(index, value)?.iter().map(|rule| Key::new("", &rule.name_any())).collect())
}

async fn reconcile(rule: Arc<FirewallRule>, run: Run) -> Result<Action> {
    if rule.spec.disable_reconciliation {
        return Ok(Action::done());
    }
    let (node, mut rule) = (intended_node(&run.cx, &rule)?, Arc::unwrap_or_clone(rule));
    if node != rule.spec.node_name {
        rule = run.amend(&rule, json!({"spec": {"nodeName": (!node.is_empty()).then_some(&node)}})).await?;
    }
    if claimant(&rule).is_some() {
        return watch_over(&run, rule).await;
    }
    let (condition, halt) = match permissions::asked(&rule.spec) {
        Err(problem) => (AUTHORIZED, Halt::Blocked(INVALID_SPEC, problem)),
        // A node that the cache has yet to hear of has no run either, so this waits for the cache.
        Ok(_) if run.cx.get::<Node>(&node)?.is_some() => return Ok(Action::done()),
        Ok(_) => (GROUP_CREATED, Halt::Blocked(NO_NODE, why_no_node(&rule))),
    };
    let FirewallRuleStatus { state, last_transition_time, mut conditions, .. } =
        rule.status.clone().unwrap_or_default();
    conditions.retain(|old| old.type_ == condition);
    halt.report(&run.cx, &mut conditions, condition);
    let status = FirewallRuleStatus { state, last_transition_time, conditions, ..FirewallRuleStatus::default() };
    publish(&run.cx, &mut rule, "Pending", status).await?;
    Ok(Action::done())
}

fn why_no_node(rule: &FirewallRule) -> String {
    match (&*rule.spec.node_name, &*rule.spec.public_ip_address) {
        ("", "") => "neither spec.nodeName nor spec.publicIPAddress is set".into(),
        ("", address) => format!("no ExternalIP gives the address {address} to a node"),
        (node, _) => format!("there is no node {node:?}"),
    }
}

async fn finalize(rule: Arc<FirewallRule>, run: Run) -> Result<Action> {
    if rule.spec.disable_reconciliation {
        return Ok(Action::requeue_after(run.flags.node_reconciliation_requeue_interval));
    }
    // A rule that is being deleted is never claimed again.
    if claimant(&rule).is_none() {
        return Ok(Action::done());
    }
    watch_over(&run, Arc::unwrap_or_clone(rule)).await
}

/// Leaves a claimed rule to its node's run, or removes the group of a node that is gone.
async fn watch_over(run: &Run, rule: FirewallRule) -> Result<Action> {
    let node = claimant(&rule).unwrap_or_default().to_owned();
    if node::find(&run.cx, &node).await?.is_some() {
        return Ok(Action::requeue_after(run.flags.node_reconciliation_requeue_interval));
    }
    let removed = group::delete_all(run, &node).await;
    let wait = let_go(run, rule, removed.as_ref().err()).await?;
    removed.map_or_else(Halt::retry, |()| Ok(Action::requeue_after(wait.unwrap_or(SOON))))
}
