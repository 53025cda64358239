//! The invariants. They count addresses one by one, and share none of the allocator's reasoning.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Mutex,
};

use decklog::{Result, sim::Sim};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Namespace, Pod, Service},
    discovery::v1::EndpointSlice,
};
use kube::ResourceExt;

use crate::flat_network::{
    NetworkAttachmentDefinition,
    address::Address,
    api::{
        ACTIVE, FAILED, FlatNetworkIP, FlatNetworkSubnet, IP, MAC, NAMESPACE, Range, SELECTED_IP, SUBNET, items, text,
    },
    ledger::key_of,
};

/// The address that each Pod was first given, by its UID.
#[derive(Default)]
pub(super) struct Allocations(Mutex<BTreeMap<String, Address>>);

impl Allocations {
    pub(super) fn survive(&self, sim: &Sim) -> Result<()> {
        let mut first = self.0.lock().map_err(|error| error.to_string())?;
        let ips = sim.list::<FlatNetworkIP>();
        for (name, uid) in sim.list::<Pod>().iter().flat_map(|pod| Some((pod.name_any(), pod.uid()?))) {
            let now = ips.iter().find(|ip| text(&ip.spec.pod_id) == uid).and_then(FlatNetworkIP::address);
            let was = first.get(&uid).copied().or(now);
            assert_eq!(now, was, "the address of {name}");
            first.extend(now.map(|address| (uid, address)));
        }
        Ok(())
    }
}

pub(super) fn unique(sim: &Sim) -> Result<()> {
    let (subnets, mut holders) = (sim.list::<FlatNetworkSubnet>(), BTreeMap::new());
    for ip in sim.list::<FlatNetworkIP>() {
        let Some(subnet) = subnets.iter().find(|subnet| subnet.name_any() == ip.subnet()) else { continue };
        for held in holdings(&ip) {
            if let Some(other) = holders.insert((link(subnet), held.clone()), ip.name_any()) {
                return Err(format!("{other} and {} both hold {held}", ip.name_any()).into());
            }
        }
    }
    Ok(())
}

pub(super) fn counted(sim: &Sim) -> Result<()> {
    let ips = sim.list::<FlatNetworkIP>();
    for subnet in sim.list::<FlatNetworkSubnet>().into_iter().filter(|subnet| subnet.phase() != FAILED) {
        let name = subnet.name_any();
        let status = subnet.status.ok_or_else(|| format!("{name} has no status"))?;
        let ips = ips.iter().filter(|ip| ip.subnet() == name);
        let gateway = text(&subnet.spec.gateway).parse().ok();
        let live = BTreeSet::from_iter(ips.clone().flat_map(FlatNetworkIP::address).chain(gateway));
        assert_eq!(each(&status.used_ip)?, Vec::from_iter(live.clone()), "usedIP of {name}");
        let gaps = live.iter().filter(|address| !live.contains(&Address(address.0 + 1))).count();
        assert_eq!(items(&status.used_ip).len(), gaps, "the number of ranges in usedIP of {name}");
        assert_eq!(status.used_ip_count, Some(live.len().try_into()?), "usedIPCount of {name}");
        let macs = BTreeSet::from_iter(ips.flat_map(FlatNetworkIP::requested_mac).map(|mac| mac.to_string()));
        assert_eq!(items(&status.used_mac), Vec::from_iter(macs), "usedMac of {name}");
    }
    Ok(())
}

pub(super) fn served(sim: &Sim) -> Result<()> {
    let (pods, ips) = (sim.list::<Pod>(), sim.list::<FlatNetworkIP>());
    for ip in &ips {
        let is_its_pod = |pod: &Pod| pod.uid() == ip.spec.pod_id && pod.annotations().contains_key(SUBNET);
        assert!(pods.iter().any(is_its_pod), "no Pod wants the FlatNetworkIP {}", ip.name_any());
    }
    for pod in pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()) {
        let (name, label) = (pod.name_any(), pod.labels().get(SELECTED_IP).cloned());
        let ip = ips.iter().find(|ip| key_of(*ip) == key_of(pod));
        let address = ip.filter(|ip| ip.phase() != FAILED).and_then(FlatNetworkIP::address);
        assert_eq!(label, address.map(Address::to_label), "the label of {name}");
        let subnet = pod.annotations().get(SUBNET).and_then(|name| sim.get::<FlatNetworkSubnet>((NAMESPACE, name)));
        let Some(subnet) = subnet.filter(|it| it.phase() == ACTIVE && it.metadata.deletion_timestamp.is_none()) else {
            continue;
        };
        let ip =
            ip.filter(|ip| ip.subnet() == subnet.name_any()).ok_or_else(|| format!("{name} has no FlatNetworkIP"))?;
        let (addresses, macs) = (allowed(pod, &subnet)?, listed(pod, MAC));
        if ip.phase() == ACTIVE {
            assert!(ip.address().is_some_and(|held| addresses.contains(&held)), "{name} may not have its address");
            assert!(macs.is_empty() || ip.mac().is_some_and(|it| macs.contains(&it.to_string())), "the MAC of {name}");
            continue;
        }
        let is_on_link = |other: &&FlatNetworkIP| {
            sim.get::<FlatNetworkSubnet>((NAMESPACE, other.subnet())).is_some_and(|it| link(&it) == link(&subnet))
        };
        let others = ips.iter().filter(|other| key_of(*other) != key_of(ip));
        let mut taken = BTreeSet::from_iter(others.filter(is_on_link).flat_map(holdings));
        if listed(pod, IP).is_empty() || !pod.owner_references().is_empty() {
            for ranges in subnet.reservations().into_iter().flat_map(BTreeMap::values) {
                taken.extend(each(ranges)?.iter().map(Address::to_string));
            }
        }
        let lacks_address = addresses.iter().all(|address| taken.contains(&address.to_string()));
        let lacks_mac = !macs.is_empty() && macs.iter().all(|mac| taken.contains(mac));
        assert!(
            ip.phase() == FAILED && (lacks_address || lacks_mac),
            "{name} could be served, and has {:?}",
            ip.status
        );
    }
    Ok(())
}

pub(super) fn reserved(sim: &Sim) -> Result<()> {
    let (mut granted, mut claimed) = (BTreeMap::new(), BTreeMap::new());
    for subnet in sim.list::<FlatNetworkSubnet>() {
        for (workload, ranges) in subnet.reservations().into_iter().flatten() {
            granted.insert(workload.clone(), Vec::from_iter(each(ranges)?.iter().map(Address::to_string)));
        }
    }
    for deployment in sim.list::<Deployment>() {
        let id = format!("Deployment/default/{}", deployment.name_any());
        let metadata = deployment.spec.template.metadata.unwrap_or_default();
        claimed.insert(id, listed(&Pod { metadata, ..Pod::default() }, IP));
    }
    assert_eq!(granted, claimed);
    Ok(())
}

pub(super) fn published(sim: &Sim) -> Result<()> {
    let endpoints = sim.list::<EndpointSlice>().into_iter().flat_map(|slice| slice.endpoints).flatten();
    let published = BTreeSet::from_iter(endpoints.flat_map(|it| Some((it.target_ref?.name?, it.addresses.concat()))));
    let ips = sim.list::<FlatNetworkIP>();
    // One that has failed keeps its address from others, and has left its Pod without labels.
    let usable = ips.iter().filter(|ip| ip.phase() != FAILED);
    assert_eq!(published, usable.flat_map(|ip| Some((ip.name_any(), ip.address()?.to_string()))).collect());
    assert_eq!(sim.get::<Service>("web-flat-network").is_some(), !ips.is_empty(), "whether there is a twin");
    Ok(())
}

pub(super) fn attachable(sim: &Sim) -> Result<()> {
    let attached = Vec::from_iter(sim.list::<NetworkAttachmentDefinition>().iter().flat_map(ResourceExt::namespace));
    assert_eq!(attached, Vec::from_iter(sim.list::<Namespace>().iter().map(ResourceExt::name_any)));
    Ok(())
}

pub(super) fn all_gone(sim: &Sim) -> Result<()> {
    assert_eq!([sim.list::<FlatNetworkSubnet>().len(), sim.list::<FlatNetworkIP>().len()], [0, 0]);
    Ok(())
}

/// The addresses that a Pod may have, of which a wide subnet's first few hundred stand for all.
fn allowed(pod: &Pod, subnet: &FlatNetworkSubnet) -> Result<Vec<Address>> {
    let cidr: ipnet::IpNet = text(&subnet.spec.cidr).parse()?;
    let (first, last) = (Address::from(cidr.network()), Address::from(cidr.broadcast()));
    let mut allowed = each(&subnet.spec.ranges)?;
    if allowed.is_empty() {
        allowed = (first.0..=last.0).take(512).map(Address).collect();
    }
    let (listed, gateway) = (listed(pod, IP), text(&subnet.spec.gateway).parse().ok());
    let is_wanted =
        |it: &Address| if listed.is_empty() { ![first, last].contains(it) } else { listed.contains(&it.to_string()) };
    allowed.retain(|address| Some(*address) != gateway && is_wanted(address));
    Ok(allowed)
}

fn each(ranges: &Option<Vec<Range>>) -> Result<Vec<Address>> {
    let spans = items(ranges).iter().map(Range::span).collect::<Result<Vec<_>, _>>()?;
    Ok(spans.into_iter().flatten().map(Address).collect())
}

fn listed(pod: &Pod, annotation: &str) -> Vec<String> {
    let list = pod.annotations().get(annotation).filter(|list| !["", "auto"].contains(&list.as_str()));
    list.into_iter().flat_map(|list| list.split('-')).map(str::to_lowercase).collect()
}

fn holdings(ip: &FlatNetworkIP) -> Vec<String> {
    [ip.address().map(|it| it.to_string()), ip.requested_mac().map(|it| it.to_string())].into_iter().flatten().collect()
}

fn link(subnet: &FlatNetworkSubnet) -> (String, i64) {
    (text(&subnet.spec.master).into(), subnet.spec.vlan.unwrap_or(0))
}
