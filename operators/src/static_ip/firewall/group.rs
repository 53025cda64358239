//! The steps that make and unmake a node's security group.

use std::collections::BTreeSet;

use crate::static_ip::{
    api::{FirewallRule, INSTANCE_TAG, NODE_NAME},
    cloud::{Change, Group, Permission},
    halt::{Halt, Step},
    node::{self, Instance},
    run::Run,
};

async fn of_node(run: &Run, node: &str) -> Step<Vec<Group>> {
    let mut groups = run.groups(run.tags(&[(NODE_NAME, node)])).await?;
    // The name may come from an annotation, and EC2 takes `*` and `?` in a filter for wildcards.
    groups.retain(|group| group.tags.get(NODE_NAME).is_some_and(|tag| tag == node));
    groups.sort_by(|a, b| a.id.cmp(&b.id));
    Ok(groups)
}

/// Leaves the node at most one group, which is for this instance and allows nothing but `allowed`.
pub(super) async fn trim(
    run: &Run,
    node: &str,
    instance: &Instance,
    allowed: &BTreeSet<Permission>,
) -> Step<Option<Group>> {
    let mut kept = None;
    for group in of_node(run, node).await? {
        if kept.is_none() && group.tags.get(INSTANCE_TAG) == Some(&instance.id) {
            revoke_all_but(run, &group, allowed).await?;
            kept = Some(group);
        } else {
            delete(run, &group).await?;
        }
    }
    Ok(kept)
}

/// Its name follows from the node's, so EC2 refuses a second one however far its reads lag.
pub(super) async fn create(run: &Run, node: &str, instance: &Instance, witness: &mut FirewallRule) -> Step {
    let identity = format!("{}/{node}", run.flags.cluster_id.as_deref().unwrap_or_default());
    let name = format!("kubestatic-{}", node::suffix(&identity));
    let tags = run.tags(&[(NODE_NAME, node), (INSTANCE_TAG, &instance.id)]);
    run.announce(witness).await?;
    run.change(Change::CreateGroup { vpc: run.vpc(), name, tags }).await
}

/// Puts the group on the target interface and on no other. Gives that interface's ID.
pub(super) async fn attach(run: &Run, group: &Group, instance: &Instance, witness: &mut FirewallRule) -> Step<String> {
    let target = instance.target()?;
    if !target.groups.contains(&group.id) {
        let groups = target.groups.iter().chain([&group.id]).cloned().collect();
        run.announce(witness).await?;
        run.change(Change::SetGroups { interface: target.id.clone(), groups }).await?;
    }
    detach(run, group, Some(&target.id)).await?;
    Ok(target.id.clone())
}

pub(super) async fn delete_all(run: &Run, node: &str) -> Step {
    for group in of_node(run, node).await? {
        delete(run, &group).await?;
    }
    Ok(())
}

async fn delete(run: &Run, group: &Group) -> Step {
    // The ports close even if the group cannot go.
    revoke_all_but(run, group, &BTreeSet::new()).await?;
    detach(run, group, None).await?;
    run.remove(Change::DeleteGroup { group: group.id.clone() }).await
}

/// One at a time, because EC2 refuses a whole batch for one that is already gone.
async fn revoke_all_but(run: &Run, group: &Group, allowed: &BTreeSet<Permission>) -> Step {
    for permission in group.permissions.difference(allowed) {
        run.remove(Change::Revoke { group: group.id.clone(), permission: permission.clone() }).await?;
    }
    Ok(())
}

async fn detach(run: &Run, group: &Group, except: Option<&String>) -> Step {
    for mut interface in run.group_interfaces(&group.id).await? {
        if except == Some(&interface.id) {
            continue;
        }
        interface.groups.retain(|id| *id != group.id);
        if interface.groups.is_empty() {
            let message = format!("{} is the only security group of {}; add another", group.id, interface.id);
            return Err(Halt::blocked_by_cloud(message));
        }
        run.remove(Change::SetGroups { interface: interface.id, groups: interface.groups }).await?;
    }
    Ok(())
}
