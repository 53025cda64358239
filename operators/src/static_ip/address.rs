//! The ExternalIP reconciler: one address for each, on the node that it names.

use std::sync::Arc;

use decklog::{Access, Action, Caches, Context, Controller, Key, Predicate, Result, StatusHandler, StatusMut, Watch};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::{ResourceExt, api::Patch};
use serde_json::json;

use super::{
    Flags,
    api::{ADDRESS_LABEL, ASSOCIATED, EXTERNAL_IP_TAG, ExternalIP, ExternalIPStatus, IP_CREATED, NOT_ATTACHED_TAINT},
    cloud::{Address, Change, CloudError, Tags},
    halt::{Halt, Step},
    node::{self, BY_NODE, Instance},
    run::{Run, SENT},
};

const FINALIZER: &str = "externalip.finalizers.kubestatic.quortex.io";
const BY_ADDRESS: &str = "address";

type Status = StatusMut<ExternalIPStatus>;

pub(super) fn controller(flags: &Arc<Flags>) -> Controller<ExternalIP> {
    let ips = Watch::<ExternalIP>::new().index(BY_NODE, |ip| [ip.spec.node_name.clone()]);
    let nodes = Watch::<Node>::new().index(BY_ADDRESS, |node| node.labels().get(ADDRESS_LABEL).cloned());
    let (flags, for_cleanup) = (flags.clone(), flags.clone());
    // Its own notes must not cut a wait short.
    Controller::on("static-ip-address", ips)
        .own_access(Access::Update)
        .when(Predicate::generation_changed())
        .watch(nodes.when(node::changed()).triggers(naming))
        .access(decklog::kind_of::<Node>(), Access::Update)
        .finalizer(FINALIZER, move |ip, cx| finalize(ip, Run::new(cx, &for_cleanup)))
        .status(StatusHandler::new(move |ip, status, cx| reconcile(ip, status, Run::new(cx, &flags))))
}

fn naming(node: &Node, caches: &Caches) -> Result<Vec<Key>> {
    Ok(caches.index::<ExternalIP>(BY_NODE, &node.name_any())?.iter().map(|ip| Key::new("", &ip.name_any())).collect())
}

async fn reconcile(ip: Arc<ExternalIP>, mut status: Status, run: Run) -> Result<Action> {
    if ip.spec.disable_reconciliation {
        return Ok(Action::done());
    }
    let mut ip = Arc::unwrap_or_clone(ip);
    let node = node::find(&run.cx, &ip.spec.node_name).await?;
    if node.is_none() && !ip.spec.node_name.is_empty() {
        ip = run.amend(&ip, json!({"spec": {"nodeName": null}})).await?;
    }
    status.state.get_or_insert_with(|| "Pending".into());
    let (condition, step) = match reserve(&run, &ip, &mut status).await {
        Ok(address) => (ASSOCIATED, place(&run, &ip, &mut status, &address, node.as_deref()).await),
        Err(halt) => (IP_CREATED, Err(halt)),
    };
    let Err(halt) = step else { return Ok(Action::requeue_after(run.flags.node_reconciliation_requeue_interval)) };
    halt.report(&run.cx, &mut status.conditions, condition);
    halt.retry()
}

/// Finds or allocates the one address, and releases any other that has its tags.
async fn reserve(run: &Run, ip: &ExternalIP, status: &mut Status) -> Step<Address> {
    let mut found = run.addresses(tags(run, ip)).await?;
    let is_sure = run.doubt(ip).is_none();
    let is_known = |address: &Address| status.address_id.as_ref() == Some(&address.id);
    if !is_sure && (found.is_empty() || (status.address_id.is_some() && !found.iter().any(is_known))) {
        return Err(Halt::Unsure);
    }
    found.sort_by_key(|address| (!is_known(address), address.association.is_none(), address.id.clone()));
    if status.address_id.is_some() && !found.iter().any(is_known) {
        unlabel(run, status.public_ip_address.as_ref(), None).await?;
        (status.address_id, status.public_ip_address, status.instance_id) = (None, None, None);
        status.state = Some("Pending".into());
        status.conditions.clear();
        status.save().await?;
    }
    let address = match found.first() {
        Some(address) => address.clone(),
        None => allocate(run, ip).await?,
    };
    (status.address_id, status.public_ip_address) = (Some(address.id.clone()), Some(address.public_ip.clone()));
    status.state = Some(if status.instance_id.is_some() { "Associated" } else { "Reserved" }.into());
    run.cx.set_condition(&mut status.conditions, IP_CREATED, true, "Allocated", "");
    if is_sure && found.len() > 1 {
        status.save().await?;
        for extra in &found[1..] {
            release(run, extra).await?;
        }
    }
    Ok(address)
}

async fn allocate(run: &Run, ip: &ExternalIP) -> Step<Address> {
    note(run, ip, Some(run.cx.now())).await?;
    let allocated = run.allocate(tags(run, ip)).await;
    if let Err(Halt::Cloud(_, CloudError::Refused { .. })) = allocated {
        note(run, ip, None).await?;
    }
    allocated
}

/// Notes that a write is about to be sent, or that none took effect.
async fn note(run: &Run, ip: &ExternalIP, sent: Option<Timestamp>) -> Result<()> {
    let patch = json!({"metadata": {"uid": ip.uid(), "annotations": {SENT: sent}}});
    run.cx.patch::<ExternalIP>(run.cx.key(), Patch::Merge(patch)).await.map(drop)
}

/// Takes the address from wherever it should not be, and then gives it to the node.
async fn place(run: &Run, ip: &ExternalIP, status: &mut Status, address: &Address, node: Option<&Node>) -> Step {
    let Some(node) = node else {
        withdraw(run, status, address).await?;
        run.cx.set_condition(&mut status.conditions, ASSOCIATED, false, "NoNode", "spec.nodeName is empty");
        return Ok(());
    };
    if let Some(holder) = rival(&run.cx, ip, node)? {
        withdraw(run, status, address).await?;
        return Err(Halt::Blocked("NodeInUse", format!("the node has the address of the ExternalIP {holder}")));
    }
    let instance = Instance::of(run, node).await?;
    let is_here = address
        .association
        .as_ref()
        .is_some_and(|association| instance.interfaces.iter().any(|interface| interface.id == association.interface));
    if !is_here {
        // The read may predate the association that the status confirms.
        if status.instance_id.as_ref() == Some(&instance.id) && run.doubt(ip).is_some() {
            return Err(Halt::Unsure);
        }
        withdraw(run, status, address).await?;
    }
    // A read alone may show an association that has since been ended, so only the write's answer confirms one.
    if status.instance_id.as_ref() != Some(&instance.id) {
        let interface = instance.target()?.id.clone();
        note(run, ip, Some(run.cx.now())).await?;
        run.change(Change::Associate { address: address.id.clone(), interface }).await?;
    }
    (status.state, status.instance_id) = (Some("Associated".into()), Some(instance.id));
    run.cx.set_condition(&mut status.conditions, ASSOCIATED, true, "Associated", "");
    unlabel(run, Some(&address.public_ip), Some(node)).await?;
    Ok(admit(run, node, &address.public_ip).await?)
}

/// An interface has one address, so of the ExternalIPs that name a node, the one that has it wins, or else the oldest.
fn rival(cx: &Context, ip: &ExternalIP, node: &Node) -> Result<Option<String>> {
    let label = node.labels().get(ADDRESS_LABEL);
    let has_node = |ip: &ExternalIP| label.is_some() && ip.public_ip() == label;
    let naming = cx.index::<ExternalIP>(BY_NODE, &node.name_any())?;
    let contenders = naming.iter().filter(|other| other.is_active() || has_node(other));
    let winner = contenders.min_by_key(|other| (!has_node(other), other.creation_timestamp(), other.name_any()));
    Ok(winner.map(|winner| winner.name_any()).filter(|winner| *winner != ip.name_any()))
}

async fn withdraw(run: &Run, status: &mut Status, address: &Address) -> Step {
    if status.instance_id.take().is_some() {
        status.state = Some("Reserved".into());
        run.cx.set_condition(&mut status.conditions, ASSOCIATED, false, "Disassociated", "");
        status.save().await?;
    }
    disassociate(run, address).await?;
    Ok(unlabel(run, Some(&address.public_ip), None).await?)
}

/// Labels the node with its address, and lets Pods onto it.
async fn admit(run: &Run, seen: &Node, public_ip: &str) -> Result<()> {
    // This run may have taken an earlier label off it.
    let latest = run.cx.get::<Node>(seen.name_any())?.filter(|latest| latest.uid() == seen.uid());
    let node = latest.as_deref().unwrap_or(seen);
    let taints = node.spec.as_ref().and_then(|spec| spec.taints.as_deref()).unwrap_or_default();
    let others: Vec<_> = taints.iter().filter(|taint| taint.key != NOT_ATTACHED_TAINT).collect();
    let mut patch = json!({"metadata": {"labels": {ADDRESS_LABEL: public_ip}}});
    if others.len() < taints.len() {
        patch["spec"] = json!({"taints": others});
    } else if node.labels().get(ADDRESS_LABEL).is_some_and(|label| label == public_ip) {
        return Ok(());
    }
    run.amend(node, patch).await.map(drop)
}

/// Takes an address's label off every node but its holder.
async fn unlabel(run: &Run, public_ip: Option<&String>, holder: Option<&Node>) -> Result<()> {
    let Some(public_ip) = public_ip else { return Ok(()) };
    for node in run.cx.index::<Node>(BY_ADDRESS, public_ip)? {
        if holder.is_none_or(|holder| holder.name_any() != node.name_any()) {
            run.amend(&*node, json!({"metadata": {"labels": {ADDRESS_LABEL: null}}})).await?;
        }
    }
    Ok(())
}

async fn finalize(ip: Arc<ExternalIP>, run: Run) -> Result<Action> {
    if ip.spec.disable_reconciliation {
        return Ok(Action::requeue_after(run.flags.node_reconciliation_requeue_interval));
    }
    let Err(halt) = give_up(&run, &ip).await else {
        return Ok(run.doubt(&*ip).map_or_else(Action::done, Action::requeue_after));
    };
    let mut status = ip.status.clone().unwrap_or_default();
    halt.report(&run.cx, &mut status.conditions, IP_CREATED);
    run.cx.set_status(&ip, &status).await?;
    halt.retry()
}

async fn give_up(run: &Run, ip: &ExternalIP) -> Step {
    let found = run.addresses(tags(run, ip)).await?;
    let known = found.iter().find(|address| Some(&address.public_ip) == ip.public_ip());
    let retained = known.or(found.first()).filter(|_| ip.spec.prevent_eip_deallocation);
    for address in &found {
        unlabel(run, Some(&address.public_ip), None).await?;
        // Until the reads are sure, the one to retain may be missing from them.
        if retained == Some(address) || (retained.is_some() && run.doubt(ip).is_some()) {
            disassociate(run, address).await?;
        } else {
            release(run, address).await?;
        }
    }
    Ok(unlabel(run, ip.public_ip(), None).await?)
}

async fn disassociate(run: &Run, address: &Address) -> Step {
    let Some(association) = &address.association else { return Ok(()) };
    run.remove(Change::Disassociate { association: association.id.clone() }).await
}

async fn release(run: &Run, address: &Address) -> Step {
    disassociate(run, address).await?;
    run.remove(Change::Release { address: address.id.clone() }).await
}

fn tags(run: &Run, ip: &ExternalIP) -> Tags {
    run.tags(&[(EXTERNAL_IP_TAG, &ip.name_any())])
}
