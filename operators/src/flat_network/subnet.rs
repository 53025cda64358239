//! Judges each subnet, derives its status, and holds its deletion while it is in use.

use std::{sync::Arc, time::Duration};

use decklog::{Access, Action, Caches, Context, Controller, Key, Predicate, Result, StatusHandler, StatusMut, Watch};
use kube::{ResourceExt, api::Patch};
use serde_json::json;

use super::{
    address::Mac,
    allocator,
    api::{ACTIVE, FAILED, FlatNetworkIP, FlatNetworkSubnet, NAMESPACE, Range, SUBNET_FINALIZER, SubnetStatus, text},
    labels,
    ledger::{self, key_of},
    link,
    plan::Plan,
    reservation, workload,
};

/// The status lists every range and MAC in use, so a burst of allocations shares one write of it.
const PACE: Duration = Duration::from_secs(1);
/// The watch of FlatNetworkIPs comes first, unless it has broken.
const RECHECK: Duration = Duration::from_secs(60);

pub(super) fn controller() -> Controller<FlatNetworkSubnet> {
    let neighbours = |subnet: &FlatNetworkSubnet, caches: &Caches| {
        Ok(Vec::from_iter(link::subnets_beside(caches, subnet)?.iter().map(|other| key_of(&**other))))
    };
    let claims = workload::kinds().map(|kind| {
        reservation::watch(kind.clone()).when(Predicate::generation_changed()).triggers(move |workload, _| {
            Ok(reservation::Claim::of(&kind, workload).map(|claim| Key::new(NAMESPACE, &claim.subnet)))
        })
    });
    let controller = Controller::on("flat-network-subnets", link::watch())
        .own_access(Access::Update)
        .min_interval(PACE)
        .watch(Watch::new().when(link::terms_changed()).triggers(neighbours))
        .watch(ledger::watch().triggers(|ip, _| Ok([Key::new(NAMESPACE, ip.subnet())])));
    claims
        .fold(controller, Controller::watch)
        .finalizer(SUBNET_FINALIZER, outlast_users)
        .status(StatusHandler::new(reconcile))
}

async fn reconcile(subnet: Arc<FlatNetworkSubnet>, mut status: StatusMut<SubnetStatus>, cx: Context) -> Result<Action> {
    let (verdict, derived) = review(&subnet, &cx)?;
    if let Ok(plan) = verdict {
        normalise(&subnet, &plan, &cx).await?;
    }
    *status = derived;
    Ok(Action::done())
}

async fn normalise(subnet: &FlatNetworkSubnet, plan: &Plan, cx: &Context) -> Result<()> {
    let (spec, cidr) = (&subnet.spec, plan.cidr.to_string());
    if text(&spec.cidr) != cidr {
        let patch = json!({"metadata": {"resourceVersion": subnet.resource_version()}, "spec": {"cidr": cidr}});
        cx.patch::<FlatNetworkSubnet>(cx.key(), Patch::Merge(patch)).await?;
    }
    let values = [text(&spec.master), &spec.vlan.unwrap_or(0).to_string(), plan.mode, plan.flat_mode].map(String::from);
    labels::set(cx, subnet, ["master", "vlan", "mode", "flatMode"], Some(values)).await
}

/// Gives a subnet's verdict and status. Something may have come free, so all who failed on its link try again.
fn review(subnet: &FlatNetworkSubnet, cx: &Context) -> Result<(Result<Plan, String>, SubnetStatus)> {
    let (name, link) = (subnet.name_any(), link::subnets_beside(cx, subnet)?);
    let verdict = link::judge(subnet, &link);
    let phase = Some(if verdict.is_ok() { ACTIVE } else { FAILED }.into());
    let status = SubnetStatus { phase, failure_message: verdict.as_ref().err().cloned(), ..SubnetStatus::default() };
    if !link::is_in_place(subnet) {
        return Ok((verdict, status));
    }
    for neighbour in &link {
        for ip in ledger::failed_in(cx, &neighbour.name_any())? {
            cx.enqueue(allocator::NAME, key_of(&*ip))?;
        }
    }

    let gateway = verdict.as_ref().ok().and_then(|plan| plan.gateway);
    let mut used = ledger::addresses(cx, &name)?;
    gateway.iter().for_each(|gateway| used.insert(gateway.0));
    let macs = Vec::from_iter(ledger::requested_macs(cx, &name)?.ranges().flatten().map(|mac| Mac(mac).to_string()));
    let reserved = reservation::settle(cx, subnet, verdict.as_ref().ok())?;
    let status = SubnetStatus {
        gateway: gateway.map(|gateway| gateway.to_string()),
        used_ip: (!used.is_empty()).then(|| Range::all(&used)),
        used_ip_count: Some(used.len().try_into()?),
        used_mac: (!macs.is_empty()).then_some(macs),
        reserved_ip: (!reserved.is_empty()).then_some(reserved),
        ..status
    };
    Ok((verdict, status))
}

async fn outlast_users(subnet: Arc<FlatNetworkSubnet>, cx: Context) -> Result<Action> {
    if !link::is_in_place(&subnet) || is_unused(&subnet.name_any(), &cx)? {
        return Ok(Action::done());
    }
    let failure_message = Some("its deletion waits for the Pods that use it".into());
    cx.set_status(&subnet, &SubnetStatus { failure_message, ..review(&subnet, &cx)?.1 }).await?;
    Ok(Action::requeue_after(RECHECK))
}

/// Until the allocator has turned a FlatNetworkIP away, a write that gives it an address may be under way.
fn is_unused(name: &str, caches: &Caches) -> Result<bool> {
    let is_turned_away = |ip: &Arc<FlatNetworkIP>| ip.failure() == allocator::leaving(name);
    Ok(ledger::addresses(caches, name)?.is_empty() && ledger::in_subnet(caches, name)?.iter().all(is_turned_away))
}
