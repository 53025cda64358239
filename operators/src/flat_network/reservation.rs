//! The addresses that workloads list. A reservation is derived from its workload, so it cannot outlive it.

use std::collections::BTreeSet;

use decklog::{Caches, Kind, Numbers, Result, Watch};
use kube::{ResourceExt, core::DynamicObject};

use super::{
    address::Address,
    api::{FlatNetworkSubnet, Range, Reservations, items},
    plan::Plan,
    workload,
};

const BY_SUBNET: &str = "subnet";
const CLAIMED: &str = "claimed";

/// The addresses in one workload's template.
pub(super) struct Claim {
    /// `Kind/namespace/name`.
    workload: String,
    pub(super) subnet: String,
    addresses: Vec<Address>,
}

impl Claim {
    pub(super) fn of(kind: &Kind, object: &DynamicObject) -> Option<Self> {
        let request = workload::request(kind, object).ok()??;
        // A CronJob's Jobs share its reservation.
        (!request.addresses.is_empty() && workload::cron_job_of(object).is_none()).then(|| Self {
            workload: workload::id(kind.name(), &object.namespace().unwrap_or_default(), &object.name_any()),
            subnet: request.subnet,
            addresses: request.addresses,
        })
    }

    /// Whether it may be granted beside these reservations.
    pub(super) fn check(&self, plan: &Plan, reserved: Option<&Reservations>) -> Result<(), String> {
        let mut seen = BTreeSet::new();
        self.addresses.iter().try_for_each(|&address| {
            let problem = match reserved.and_then(|reserved| reserver(reserved, address, &self.workload)) {
                _ if !seen.insert(address) => "is listed twice".into(),
                _ if plan.gateway == Some(address) => "is the gateway".into(),
                _ if !plan.contains(address) => format!("is outside {}", plan.cidr),
                Some(other) => format!("is reserved by {other}"),
                None => return Ok(()),
            };
            Err(format!("cannot reserve its addresses in the subnet {}: {address} {problem}", self.subnet))
        })
    }

    fn reserve(&self, reserved: &mut Reservations, is_granted: impl Fn(Address) -> bool) {
        let granted: Numbers = self.addresses.iter().filter(|address| is_granted(**address)).map(|it| it.0).collect();
        if !granted.is_empty() {
            reserved.insert(self.workload.clone(), Some(Range::all(&granted)));
        }
    }
}

impl FlatNetworkSubnet {
    pub(super) fn reservations(&self) -> Option<&Reservations> {
        self.status.as_ref()?.reserved_ip.as_ref()
    }

    /// The workload, other than this one, that has reserved an address.
    pub(super) fn reserver(&self, address: Address, other_than: &str) -> Option<&str> {
        reserver(self.reservations()?, address, other_than)
    }
}

/// A watch of one kind of workload, with the indexes that the functions below read.
pub(super) fn watch(kind: Kind) -> Watch<DynamicObject> {
    let (of_subnet, of_numbers) = (kind.clone(), kind.clone());
    let numbers =
        |Claim { subnet, addresses, .. }| addresses.into_iter().map(move |address| (subnet.clone(), address.0));
    Watch::dynamic(kind)
        .index(BY_SUBNET, move |object| Claim::of(&of_subnet, object).map(|claim| claim.subnet))
        .index_numbers(CLAIMED, move |object| Claim::of(&of_numbers, object).into_iter().flat_map(numbers))
}

/// What workloads list in a subnet, granted or not. Unlike the subnet's status, it is current from the moment that a
/// workload is seen.
pub(super) fn claimed(caches: &Caches, subnet: &str) -> Result<Vec<Numbers>> {
    workload::kinds().map(|kind| caches.dynamic(&kind).numbers::<DynamicObject>(CLAIMED, subnet)).collect()
}

/// A subnet's reservations. Each workload keeps what it has and still lists, and then the oldest is served first.
pub(super) fn settle(caches: &Caches, subnet: &FlatNetworkSubnet, plan: Option<&Plan>) -> Result<Reservations> {
    let mut claims = Vec::new();
    for kind in workload::kinds() {
        let found = caches.dynamic(&kind).index::<DynamicObject>(BY_SUBNET, &subnet.name_any())?;
        claims.extend(found.iter().flat_map(|object| Some((object.creation_timestamp(), Claim::of(&kind, object)?))));
    }
    claims.sort_by_key(|(created, _)| created.clone());

    let mut reserved = Reservations::new();
    let is_valid = |address| plan.is_none_or(|plan| plan.contains(address) && plan.gateway != Some(address));
    for (_, claim) in &claims {
        let had = subnet.reservations().and_then(|before| before.get(&claim.workload));
        claim.reserve(&mut reserved, |address| is_valid(address) && had.is_some_and(|had| covers(had, address)));
    }
    for (_, claim) in &claims {
        if plan.is_some_and(|plan| claim.check(plan, Some(&reserved)).is_ok()) {
            claim.reserve(&mut reserved, |_| true);
        }
    }
    Ok(reserved)
}

fn reserver<'a>(reserved: &'a Reservations, address: Address, other_than: &str) -> Option<&'a str> {
    let found = reserved.iter().find(|(workload, ranges)| *workload != other_than && covers(ranges, address));
    found.map(|(workload, _)| workload.as_str())
}

fn covers(ranges: &Option<Vec<Range>>, address: Address) -> bool {
    items(ranges).iter().flat_map(Range::span).any(|span| span.contains(&address.0))
}
