//! Chooses addresses and MACs.
//!
//! The controller is serial, so each choice sees every earlier one, even one whose answer was lost. A choice is written
//! only over the version that it was made for, and a write that fails is never repeated without choosing again.

use std::{fmt::Display, sync::Arc};

use decklog::{Access, Action, Caches, Context, Controller, EventType, Key, Result, Watch};
use k8s_openapi::api::core::v1::Pod;
use kube::{ResourceExt, api::Patch, core::PartialObjectMeta};
use serde_json::json;

use super::{
    address::{Address, Mac, first_free},
    api::{
        ACTIVE, FAILED, FlatNetworkIP, FlatNetworkSubnet, IP_ERROR, IP_FINALIZER, IpStatus, NAMESPACE, PENDING, items,
        text,
    },
    ledger::{self, key_of},
    link,
    plan::Plan,
    reservation, workload,
};

pub(super) const NAME: &str = "flat-network-allocator";

pub(super) fn controller() -> Controller<FlatNetworkIP> {
    let subnets = link::watch().when(link::terms_changed());
    let controller = Controller::on(NAME, ledger::watch())
        .own_access(Access::Update)
        .serial()
        .watch(subnets.triggers(|subnet, caches| ledger::keys_in(caches, &subnet.name_any())))
        .watch(Watch::new().triggers(rivals))
        .reads::<PartialObjectMeta<Pod>>();
    workload::kinds().map(reservation::watch).fold(controller, Controller::watch).reconcile(reconcile)
}

/// What a FlatNetworkIP is told once its subnet's deletion has begun.
pub(super) fn leaving(subnet: &str) -> String {
    format!("the subnet {subnet} is being deleted")
}

async fn reconcile(ip: Arc<FlatNetworkIP>, cx: Context) -> Result<Action> {
    if ip.metadata.deletion_timestamp.is_some() || !ip.finalizers().iter().any(|name| name == IP_FINALIZER) {
        return Ok(Action::done());
    }
    let (choice, kept) = match serving(&cx, ip.subnet())? {
        Ok((subnet, plan)) => {
            let chooser = Chooser { link: link::subnets_beside(&cx, &subnet)?, ip: &ip, subnet, plan, cx: &cx };
            let choice = chooser.choose()?;
            let kept = if choice.is_err() { chooser.in_use()? } else { IpStatus::default() };
            (choice, kept)
        }
        // Trouble with a subnet takes no address away.
        Err(Some(problem)) if ip.address().is_none() => (Err(problem), IpStatus::default()),
        Err(_) => return Ok(Action::done()),
    };
    let is_allocated = [PENDING, ACTIVE].contains(&ip.phase());
    match choice {
        Ok((address, mac)) if (Some(address), mac) == (ip.address(), ip.requested_mac()) && is_allocated => {}
        Ok((address, mac)) => {
            let status = IpStatus {
                phase: Some(PENDING.into()),
                failure_message: None,
                addr: Some(address.to_string()),
                mac: mac.map(|mac| mac.to_string()),
                allocated_time_stamp: Some(format!("{:.0}", cx.now())),
            };
            write(&cx, &ip, status).await?;
        }
        Err(problem) => {
            let status = IpStatus { phase: Some(FAILED.into()), failure_message: Some(problem), ..kept };
            if ip.status.as_ref() != Some(&status) {
                write(&cx, &ip, status.clone()).await?;
                cx.event_about(&ip.pod(), EventType::Warning, IP_ERROR, text(&status.failure_message)).await;
            }
        }
    }
    Ok(Action::done())
}

async fn write(cx: &Context, ip: &FlatNetworkIP, status: IpStatus) -> Result<()> {
    let patch = json!({"metadata": {"resourceVersion": ip.resource_version()}, "status": status});
    cx.patch_status::<FlatNetworkIP>(cx.key(), Patch::Merge(patch)).await.map(drop)
}

/// A subnet that can serve, or else why not. There is no reason while it has yet to be judged.
type Serving = Result<(Arc<FlatNetworkSubnet>, Plan), Option<String>>;

fn serving(caches: &Caches, name: &str) -> Result<Serving> {
    let Some(subnet) = link::subnet(caches, name)? else {
        return Ok(Err(Some(format!("there is no subnet {name} in the namespace {NAMESPACE}"))));
    };
    // The phase may be from before an edit.
    let verdict = link::judge(&subnet, &link::subnets_beside(caches, &subnet)?);
    Ok(match (subnet.phase(), verdict) {
        _ if subnet.metadata.deletion_timestamp.is_some() => Err(Some(leaving(name))),
        (FAILED, _) => Err(Some(format!("the subnet {name} has failed: {}", subnet.failure()))),
        (ACTIVE, Ok(plan)) => Ok((subnet, plan)),
        _ => Err(None),
    })
}

/// Those that hold the same address or MAC, one of whom may have to give way.
fn rivals(ip: &FlatNetworkIP, caches: &Caches) -> Result<Vec<Key>> {
    let held = [ip.address().map(|it| it.to_string()), ip.requested_mac().map(|it| it.to_string())];
    let mut keys = Vec::new();
    for held in held.iter().flatten() {
        keys.extend(ledger::holders(caches, held)?.iter().map(|holder| key_of(&**holder)));
    }
    keys.retain(|key| *key != key_of(ip));
    Ok(keys)
}

struct Chooser<'a> {
    ip: &'a FlatNetworkIP,
    subnet: Arc<FlatNetworkSubnet>,
    plan: Plan,
    link: Vec<Arc<FlatNetworkSubnet>>,
    cx: &'a Caches,
}

impl Chooser<'_> {
    /// What it should hold, which is what it holds for as long as that is allowed; or why it can have nothing.
    fn choose(&self) -> Result<Result<(Address, Option<Mac>), String>> {
        let (spec, subnet) = (&self.ip.spec, self.ip.subnet());
        let address = match ledger::listed(&spec.addrs) {
            None => self.any_address()?.ok_or_else(|| format!("the subnet {subnet} has no free address")),
            Some(listed) => self.listed_address(listed)?.ok_or_else(|| {
                let listed = items(&spec.addrs).join(", ");
                format!("none of {listed} is free, unreserved and within the ranges of the subnet {subnet}")
            }),
        };
        let mac = match ledger::listed(&spec.macs) {
            None => Ok(None),
            Some(listed) => (self.pick(self.ip.mac(), listed, |_| true)?.map(Some))
                .ok_or_else(|| format!("none of the MACs {} is free", items(&spec.macs).join(", "))),
        };
        Ok(address.and_then(|address| Ok((address, mac?))))
    }

    /// What its Pod goes on using while it can have nothing else, and so nobody else may get.
    fn in_use(&self) -> Result<IpStatus> {
        let keep = |held: Option<String>| match held {
            Some(held) => self.may_keep(&held).map(|may_keep| may_keep.then_some(held)),
            None => Ok(None),
        };
        let addr = keep(self.ip.address().map(|address| address.to_string()))?;
        Ok(IpStatus { addr, mac: keep(self.ip.mac().map(|mac| mac.to_string()))?, ..IpStatus::default() })
    }

    fn any_address(&self) -> Result<Option<Address>> {
        let ranges = self.plan.automatic_ranges();
        let is_allowed =
            |held: &Address| Some(*held) != self.plan.gateway && ranges.iter().any(|it| it.contains(&held.0));
        if let Some(held) = self.ip.address().filter(is_allowed)
            && self.may_keep(held)?
        {
            return Ok(Some(held));
        }
        let mut taken = vec![self.gateways().map(|gateway| gateway.0).collect()];
        for name in self.link.iter().map(|subnet| subnet.name_any()) {
            taken.push(ledger::addresses(self.cx, &name)?);
        }
        taken.extend(reservation::claimed(self.cx, self.ip.subnet())?);
        Ok(ranges.iter().find_map(|range| first_free(range, &taken)))
    }

    fn listed_address(&self, mut listed: Vec<Address>) -> Result<Option<Address>> {
        let (ranges, gateways) = (self.plan.ranges(), Vec::from_iter(self.gateways()));
        listed.retain(|address| Some(*address) != self.plan.gateway && ranges.iter().any(|it| it.contains(&address.0)));
        let owner = workload::of_pod(self.cx, &key_of(self.ip))?;
        let is_reserved = |address| owner.as_ref().is_some_and(|owner| self.subnet.reserver(address, owner).is_some());
        self.pick(self.ip.address(), listed, |address| !gateways.contains(&address) && !is_reserved(address))
    }

    /// What it holds if that is listed, or else the first of the list that is open to it and free.
    fn pick<T>(&self, held: Option<T>, listed: Vec<T>, is_open: impl Fn(T) -> bool) -> Result<Option<T>>
    where
        T: Copy + PartialEq + Display,
    {
        if let Some(held) = held.filter(|held| listed.contains(held))
            && self.may_keep(held)?
        {
            return Ok(Some(held));
        }
        for candidate in listed.into_iter().filter(|candidate| is_open(*candidate)) {
            if !ledger::holders(self.cx, candidate)?.iter().any(|holder| self.subnet_of(holder).is_some()) {
                return Ok(Some(candidate));
            }
        }
        Ok(None)
    }

    /// Of two holders, as after a restored backup, only the one with the weaker claim gives way.
    fn may_keep(&self, held: impl Display) -> Result<bool> {
        let rank = |ip: &FlatNetworkIP| (ip.phase() != ACTIVE, ip.allocated_at(), key_of(ip));
        let counts = |other: &FlatNetworkIP| self.subnet_of(other).is_some_and(|subnet| subnet.phase() == ACTIVE);
        let is_other = |other: &FlatNetworkIP| key_of(other) != key_of(self.ip);
        let holders = ledger::holders(self.cx, held)?;
        Ok(!holders.iter().any(|other| is_other(other) && counts(other) && rank(other) < rank(self.ip)))
    }

    /// A holder's subnet, if that is on this link.
    fn subnet_of(&self, holder: &FlatNetworkIP) -> Option<&Arc<FlatNetworkSubnet>> {
        self.link.iter().find(|subnet| subnet.metadata.name == holder.spec.subnet)
    }

    fn gateways(&self) -> impl Iterator<Item = Address> {
        let neighbours = self.link.iter().filter(|subnet| subnet.phase() == ACTIVE);
        neighbours.flat_map(|subnet| text(&subnet.spec.gateway).parse()).chain(self.plan.gateway)
    }
}
