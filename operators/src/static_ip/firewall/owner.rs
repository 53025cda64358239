//! The owner of a node's security group, which makes it allow the union of the node's rules.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use decklog::{Access, Action, Controller, Key, Result, Watch};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use serde_json::json;

use super::{
    INVALID_SPEC, changed, claimant, group, intended_node, is_held, nodes_of,
    permissions::{self, Permissions},
    publish, watch_addresses,
};
use crate::static_ip::{
    Flags,
    api::{ASSOCIATED, AUTHORIZED, FirewallRule, FirewallRuleStatus, GROUP_CREATED, NODE_NAME},
    cloud::{Change, Group, Permission},
    halt::{Halt, Step},
    node::{self, BY_NODE, Instance},
    run::Run,
};

pub(crate) fn controller(flags: &Arc<Flags>) -> Controller<Node> {
    let keys = |rule: &FirewallRule| Vec::from_iter(nodes_of(rule).iter().map(|node| Key::new("", node)));
    let rules = Watch::<FirewallRule>::new().index(BY_NODE, nodes_of);
    let flags = flags.clone();
    Controller::on("static-ip-security-group", Watch::<Node>::new().follows_selector(false))
        .own_access(Access::Read)
        .when(node::changed())
        .watch(rules.when(changed()).triggers(move |rule, _| Ok(keys(rule))))
        .watch(watch_addresses())
        .access(decklog::kind_of::<FirewallRule>(), Access::Update)
        .reconcile(move |node, cx| reconcile(node, Run::new(cx, &flags)))
}

/// The rules that a node has claimed.
#[derive(Default)]
struct Claimed {
    wanted: Vec<(FirewallRule, Permissions)>,
    leaving: Vec<FirewallRule>,
    /// What each suspended rule has, which is neither granted nor revoked.
    frozen: Vec<Permissions>,
}

async fn reconcile(node: Arc<Node>, run: Run) -> Result<Action> {
    let name = node.name_any();
    let Claimed { mut wanted, leaving, frozen } = claim(&run, &name).await?;
    if wanted.is_empty() && leaving.is_empty() {
        return Ok(Action::done());
    }
    let lists = wanted.iter().map(|(_, asked)| asked).chain(&frozen);
    let allowed: BTreeSet<_> = lists.flat_map(|list| list.keys().cloned()).collect();
    let trimmed = trim(&run, &node, (!wanted.is_empty() || !frozen.is_empty()).then_some(&allowed)).await;

    let mut waits = Vec::new();
    for rule in leaving {
        waits.extend(let_go(&run, rule, trimmed.as_ref().err()).await?);
    }
    let halts = match trimmed {
        Ok(Some((instance, group))) if !wanted.is_empty() => {
            apply(&run, &name, &instance, group, &allowed, &mut wanted).await?
        }
        Ok(_) => Vec::new(),
        Err(halt) => vec![fail(&run, &mut wanted, GROUP_CREATED, halt).await?],
    };
    let next = waits.into_iter().min();
    match (halts.into_iter().max_by_key(Halt::is_passing), next) {
        (Some(halt), _) if halt.is_passing() => halt.retry(),
        (Some(halt), None) => halt.retry(),
        (_, next) => {
            let recheck = run.flags.node_reconciliation_requeue_interval;
            Ok(Action::requeue_after(next.map_or(recheck, |next| next.min(recheck))))
        }
    }
}

/// Claims the rules that are for this node and that no other node still has.
async fn claim(run: &Run, node: &str) -> Result<Claimed> {
    let mut claimed = Claimed::default();
    for rule in run.cx.index::<FirewallRule>(BY_NODE, node)?.complete()? {
        let mut rule = Arc::unwrap_or_clone(rule);
        let (is_ours, is_free) = (claimant(&rule) == Some(node), claimant(&rule).is_none() && is_held(&rule));
        if rule.spec.disable_reconciliation {
            claimed.frozen.extend(is_ours.then(|| permissions::frozen(&rule)));
            continue;
        }
        let is_for_node = rule.spec.node_name == node && intended_node(&run.cx, &rule)? == node;
        let asked = permissions::asked(&rule.spec).ok();
        match asked.filter(|_| is_for_node && rule.metadata.deletion_timestamp.is_none()) {
            Some(asked) if is_ours => claimed.wanted.push((rule, asked)),
            Some(asked) if is_free => {
                run.annotate(&mut rule, json!({NODE_NAME: node})).await?;
                claimed.wanted.push((rule, asked));
            }
            None if is_ours => claimed.leaving.push(rule),
            _ => {}
        }
    }
    Ok(claimed)
}

/// Removes all that is not allowed. With no rule left, that is the group itself.
async fn trim(
    run: &Run,
    node: &Node,
    allowed: Option<&BTreeSet<Permission>>,
) -> Step<Option<(Instance, Option<Group>)>> {
    let Some(allowed) = allowed else { return group::delete_all(run, &node.name_any()).await.map(|()| None) };
    let instance = Instance::of(run, node).await?;
    let group = group::trim(run, &node.name_any(), &instance, allowed).await?;
    Ok(Some((instance, group)))
}

/// Lets go of a rule if the trimming has surely removed it. If the reads were too early for that, gives the wait.
pub(super) async fn let_go(run: &Run, mut rule: FirewallRule, halt: Option<&Halt>) -> Result<Option<Duration>> {
    let doubt = run.doubt(&rule);
    if halt.is_none() && doubt.is_none() {
        return run.annotate(&mut rule, json!({NODE_NAME: null})).await.map(|()| None);
    }
    let mut status = rule.status.clone().unwrap_or_default();
    let cause = match permissions::asked(&rule.spec) {
        Err(problem) => Halt::Blocked(INVALID_SPEC, problem),
        Ok(_) => {
            Halt::Blocked("Withdrawing", format!("it is leaving the node {}", claimant(&rule).unwrap_or_default()))
        }
    };
    halt.unwrap_or(&cause).report(&run.cx, &mut status.conditions, AUTHORIZED);
    publish(&run.cx, &mut rule, "Pending", status).await?;
    Ok(doubt.filter(|_| halt.is_none()))
}

/// Adds what is missing, and says so in each rule's status. A rule that EC2 refuses holds up no other.
async fn apply(
    run: &Run,
    node: &str,
    instance: &Instance,
    found: Option<Group>,
    allowed: &BTreeSet<Permission>,
    wanted: &mut [(FirewallRule, Permissions)],
) -> Result<Vec<Halt>> {
    let made = async {
        if let Some(group) = found {
            return Ok(group);
        }
        instance.target()?;
        group::create(run, node, instance, &mut wanted[0].0).await?;
        // A new group allows all egress, which must go before it is attached.
        group::trim(run, node, instance, allowed).await?.ok_or(Halt::Unsure)
    };
    let mut group = match made.await {
        Ok(group) => group,
        Err(halt) => return Ok(vec![fail(run, wanted, GROUP_CREATED, halt).await?]),
    };
    let attached = group::attach(run, &group, instance, &mut wanted[0].0).await;
    let mut halts = Vec::new();
    for (rule, asked) in wanted {
        let authorized = authorize(run, &mut group, rule, asked).await;
        let mut status = FirewallRuleStatus {
            firewall_rule_id: Some(group.id.clone()),
            instance_id: Some(instance.id.clone()),
            network_interface_id: attached.as_ref().ok().cloned(),
            ..rule.status.clone().unwrap_or_default()
        };
        let steps =
            [(GROUP_CREATED, None), (ASSOCIATED, attached.as_ref().err()), (AUTHORIZED, authorized.as_ref().err())];
        for (condition, halt) in steps {
            match halt {
                Some(halt) => halt.report(&run.cx, &mut status.conditions, condition),
                None => run.cx.set_condition(&mut status.conditions, condition, true, "Applied", ""),
            }
        }
        if authorized.is_ok() {
            status.last_applied = Some(serde_json::to_string(&rule.spec)?);
        }
        let state = if attached.is_ok() && authorized.is_ok() { "Applied" } else { "Pending" };
        publish(&run.cx, rule, state, status).await?;
        halts.extend(authorized.err());
    }
    halts.extend(attached.err());
    Ok(halts)
}

async fn authorize(run: &Run, group: &mut Group, rule: &mut FirewallRule, asked: &Permissions) -> Step {
    for (permission, description) in asked {
        if !group.permissions.contains(permission) {
            run.announce(rule).await?;
            let (id, description) = (group.id.clone(), description.clone());
            run.change(Change::Authorize { group: id, permission: permission.clone(), description }).await?;
            group.permissions.insert(permission.clone());
        }
    }
    Ok(())
}

/// Tells every rule of a halt that concerns them all. One that will pass leaves an applied rule applied.
async fn fail(run: &Run, wanted: &mut [(FirewallRule, Permissions)], condition: &str, halt: Halt) -> Result<Halt> {
    for (rule, _) in wanted {
        let mut status = rule.status.clone().unwrap_or_default();
        let state = status.state.clone().filter(|_| halt.is_passing());
        halt.report(&run.cx, &mut status.conditions, condition);
        publish(&run.cx, rule, state.as_deref().unwrap_or("Pending"), status).await?;
    }
    Ok(halt)
}
