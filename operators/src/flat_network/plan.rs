//! A subnet's spec once it is known to be valid, and the rules between subnets on one link.

use ipnet::IpNet;

use super::{
    address::{Address, Span, overlap},
    api::{Route, SubnetSpec, items, text},
    labels,
};

/// Where IPv4 addresses lie among IPv6 ones.
const MAPPED: Span = 0xffff_0000_0000..=0xffff_ffff_ffff;

#[derive(Clone, Debug)]
pub(super) struct Plan {
    pub(super) flat_mode: &'static str,
    pub(super) mode: &'static str,
    /// With the network's own address.
    pub(super) cidr: IpNet,
    pub(super) gateway: Option<Address>,
    declared: Vec<Span>,
}

impl Plan {
    /// The error names the field that is wrong.
    pub(super) fn of(spec: &SubnetSpec) -> Result<Self, String> {
        let (flat_mode, modes, flags): (_, &[_], &[_]) = match text(&spec.flat_mode) {
            "macvlan" => ("macvlan", &["bridge", "vepa", "private", "passthru"], &[]),
            "ipvlan" => ("ipvlan", &["l2", "l3", "l3s"], &["bridge", "private", "vepa"]),
            other => return Err(format!("flatMode: {other:?} is neither macvlan nor ipvlan")),
        };
        let mode = one_of(text(&spec.mode), modes).map_err(at("mode"))?;
        match (text(&spec.ipvlan_flag), flags) {
            ("", _) => {}
            (_, []) => return Err("ipvlanFlag: macvlan takes none".into()),
            (flag, _) => drop(one_of(flag, flags).map_err(at("ipvlanFlag"))?),
        }
        labels::check_value(text(&spec.master)).map_err(at("master"))?;
        if let Some(vlan) = spec.vlan.filter(|vlan| !(0..=4094).contains(vlan)) {
            return Err(format!("vlan: {vlan} is not between 0 and 4094"));
        }

        let cidr = network(text(&spec.cidr)).map_err(at("cidr"))?;
        let mut plan = Self { flat_mode, mode, cidr, gateway: None, declared: Vec::new() };
        if matches!(cidr, IpNet::V6(_)) && overlap(&plan.span(), &MAPPED) {
            return Err(format!("cidr: {cidr} overlaps the addresses that stand for IPv4"));
        }
        plan.gateway = plan.optional(&spec.gateway).map_err(at("gateway"))?;
        for (index, range) in items(&spec.ranges).iter().enumerate() {
            let end = |end| plan.inside(text(end)).map_err(at(format!("ranges[{index}]")));
            let (from, to) = (end(&range.from)?, end(&range.to)?);
            if from > to {
                return Err(format!("ranges[{index}]: it is reversed, since {from} comes after {to}"));
            }
            plan.declared.push(from.0..=to.0);
        }
        for (index, route) in items(&spec.routes).iter().enumerate() {
            plan.check_route(route).map_err(|problem| format!("routes[{index}].{problem}"))?;
        }
        Ok(plan)
    }

    pub(super) fn contains(&self, address: Address) -> bool {
        self.span().contains(&address.0)
    }

    /// What Pods may list: the ranges, or else the whole CIDR.
    pub(super) fn ranges(&self) -> Vec<Span> {
        if self.declared.is_empty() { vec![self.span()] } else { self.declared.clone() }
    }

    /// What is handed out unasked: the same without the CIDR's first and last address.
    pub(super) fn automatic_ranges(&self) -> Vec<Span> {
        let (first, last) = self.span().into_inner();
        let inner =
            |range: Span| Some(*range.start().max(&first.checked_add(1)?)..=*range.end().min(&last.checked_sub(1)?));
        self.ranges().into_iter().flat_map(inner).collect()
    }

    /// Why it cannot share a link with another subnet.
    pub(super) fn conflict_with(&self, other: &Self) -> Option<String> {
        if self.flat_mode != other.flat_mode {
            return Some(format!("has the flatMode {}", other.flat_mode));
        }
        if !overlap(&self.span(), &other.span()) {
            return None;
        }
        if self.declared.is_empty() || other.declared.is_empty() {
            return Some(format!("has the overlapping CIDR {}, and they do not both declare ranges", other.cidr));
        }
        let shared = other.declared.iter().find(|theirs| self.declared.iter().any(|ours| overlap(ours, theirs)))?;
        Some(format!("has the overlapping range {} to {}", Address(*shared.start()), Address(*shared.end())))
    }

    fn span(&self) -> Span {
        Address::from(self.cidr.network()).0..=Address::from(self.cidr.broadcast()).0
    }

    fn inside(&self, text: &str) -> Result<Address, String> {
        let address = text.parse()?;
        self.contains(address).then_some(address).ok_or_else(|| format!("{address} is outside {}", self.cidr))
    }

    fn optional(&self, field: &Option<String>) -> Result<Option<Address>, String> {
        Some(text(field)).filter(|text| !text.is_empty()).map(|text| self.inside(text)).transpose()
    }

    fn check_route(&self, route: &Route) -> Result<(), String> {
        if text(&route.dev).is_empty() {
            return Err("dev: it is required".into());
        }
        network(text(&route.dst)).map_err(at("dst"))?;
        self.optional(&route.via).map_err(at("via"))?;
        if !text(&route.src).is_empty() {
            text(&route.src).parse::<Address>().map_err(at("src"))?;
        }
        match route.priority.filter(|priority| !(0..=i32::MAX.into()).contains(priority)) {
            Some(priority) => Err(format!("priority: {priority} is not between 0 and {}", i32::MAX)),
            None => Ok(()),
        }
    }
}

fn network(text: &str) -> Result<IpNet, String> {
    text.parse().map(|cidr: IpNet| cidr.trunc()).map_err(|_| format!("{text:?} is not a CIDR such as 10.2.3.0/24"))
}

/// Nothing selects the first.
fn one_of(given: &str, choices: &[&'static str]) -> Result<&'static str, String> {
    let found = choices.iter().find(|choice| given.is_empty() || **choice == given);
    found.copied().ok_or_else(|| format!("{given:?} is not one of {}", choices.join(", ")))
}

fn at(field: impl AsRef<str>) -> impl Fn(String) -> String {
    move |problem| format!("{}: {problem}", field.as_ref())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn plan(changes: Value) -> Result<Plan, String> {
        let mut spec = json!({"flatMode": "macvlan", "master": "eth0", "cidr": "10.0.0.9/24", "gateway": ""});
        changes.as_object().unwrap().iter().for_each(|(field, value)| spec[field] = value.clone());
        Plan::of(&serde_json::from_value(spec).unwrap())
    }

    fn ranged(from: &str, to: &str) -> Value {
        json!({"ranges": [{"from": from, "to": to}]})
    }

    #[test]
    fn what_is_left_out_takes_its_default() {
        let macvlan = plan(json!({})).unwrap();
        assert_eq!((macvlan.mode, macvlan.cidr.to_string(), macvlan.gateway), ("bridge", "10.0.0.0/24".into(), None));
        assert_eq!(plan(json!({"flatMode": "ipvlan"})).unwrap().mode, "l2");
    }

    #[test]
    fn each_problem_names_its_field() {
        let route = |field: &str, value: Value| {
            let mut route = json!({"dev": "eth1", "dst": "10.9.0.0/16"});
            route[field] = value;
            json!({"routes": [route]})
        };
        for (changes, start) in [
            (json!({"flatMode": null}), "flatMode: \"\" is neither"),
            (json!({"mode": "l2"}), "mode: \"l2\" is not one of bridge"),
            (json!({"ipvlanFlag": "bridge"}), "ipvlanFlag: macvlan takes none"),
            (json!({"flatMode": "ipvlan", "ipvlanFlag": "passthru"}), "ipvlanFlag: \"passthru\" is not"),
            (json!({"master": ""}), "master:"),
            (json!({"vlan": 4095}), "vlan: 4095"),
            (json!({"cidr": "10.0.0.0/33"}), "cidr: \"10.0.0.0/33\" is not a CIDR"),
            (json!({"cidr": "::/0"}), "cidr: ::/0 overlaps"),
            (json!({"gateway": "fd00::1"}), "gateway: fd00::1 is outside 10.0.0.0/24"),
            (ranged("10.0.0.9", "10.0.0.8"), "ranges[0]: it is reversed"),
            (ranged("10.0.0.9", "10.0.1.0"), "ranges[0]: 10.0.1.0 is outside"),
            (ranged("", "10.0.0.8"), "ranges[0]: \"\" is not an IP address"),
            (route("dev", json!("")), "routes[0].dev:"),
            (route("dst", json!("10.9.0.1")), "routes[0].dst:"),
            (route("via", json!("10.9.0.1")), "routes[0].via: 10.9.0.1 is outside"),
            (route("priority", json!(-1)), "routes[0].priority:"),
            (route("priority", json!(1_u64 << 31)), "routes[0].priority:"),
        ] {
            let problem = plan(changes).unwrap_err();
            assert!(problem.starts_with(start), "{problem}");
        }
    }

    #[test]
    fn the_ends_of_a_cidr_are_never_automatic() {
        let count = |cidr: &str| {
            let ranges = plan(json!({"cidr": cidr})).unwrap().automatic_ranges();
            ranges.iter().filter(|range| !range.is_empty()).map(|range| range.end() - range.start() + 1).sum::<u128>()
        };
        let cidrs = ["10.0.0.0/24", "10.0.0.0/31", "10.0.0.0/32", "fd00::/64", "::/128"];
        assert_eq!(cidrs.map(count), [254, 0, 0, (1 << 64) - 2, 0]);
    }

    #[test]
    fn cidrs_may_overlap_only_with_disjoint_ranges() {
        let low = plan(ranged("10.0.0.1", "10.0.0.9")).unwrap();
        let conflicts = |other| low.conflict_with(&plan(other).unwrap()).is_some();
        assert!(!conflicts(ranged("10.0.0.10", "10.0.0.20")) && !conflicts(json!({"cidr": "10.0.1.0/24"})));
        assert!(conflicts(ranged("10.0.0.9", "10.0.0.20")) && conflicts(json!({"cidr": "10.0.0.128/25"})));
        assert!(conflicts(json!({"cidr": "10.0.1.0/24", "flatMode": "ipvlan"})));
    }
}
