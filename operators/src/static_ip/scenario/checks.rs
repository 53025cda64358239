//! What must hold of the cluster and the account.

use std::collections::{BTreeMap, BTreeSet};

use decklog::{Conditions, Result, sim::Sim};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use parking_lot::Mutex;

use super::CLUSTER;
use crate::static_ip::{
    api::{
        ADDRESS_LABEL, AUTO_ASSIGN_LABEL, CLUSTER_TAG, EXTERNAL_IP_TAG, ExternalIP, FirewallRule, GROUP_CREATED,
        NODE_NAME, NOT_ATTACHED_TAINT,
    },
    cloud::{Address, Group, Peer, Permission, Tags},
    model::Model,
};

/// The interfaces that have had an address.
#[derive(Default)]
pub(super) struct Served(Mutex<BTreeSet<String>>);

pub(super) fn others_are_untouched(sim: &Sim) -> Result<()> {
    let inventory = sim.model::<Model>().inventory();
    if let Some(group) = inventory.groups.values().find(|group| group.name == "away") {
        assert_eq!(group.permissions.len(), 1);
        assert!(inventory.addresses.values().any(|it| !is_ours(&it.tags) && it.association.is_none()));
    } else {
        assert!(inventory.addresses.is_empty(), "the other cluster's group is gone");
    }
    let mut launched = inventory.interfaces().filter(|interface| interface.id.starts_with("eni-i-"));
    assert!(launched.all(|interface| interface.groups.iter().any(|group| group == "sg-base")));
    Ok(())
}

pub(super) fn nothing_is_doubled(sim: &Sim) -> Result<()> {
    assert!(addresses(sim).values().all(|found| found.len() == 1), "{:?}", addresses(sim));
    assert!(groups(sim).values().all(|found| found.len() == 1), "{:?}", groups(sim));
    Ok(())
}

pub(super) fn taints_wait(sim: &Sim) -> Result<()> {
    let served = sim.model::<Served>();
    let mut served = served.0.lock();
    served.extend(addresses(sim).into_values().flatten().filter_map(|it| Some(it.association?.interface)));
    for node in sim.list::<Node>() {
        assert!(has_taint(&node, "example.com/other"));
        assert!(has_taint(&node, NOT_ATTACHED_TAINT) || served.contains(&target(&node)), "{}", node.name_any());
    }
    Ok(())
}

pub(super) fn nothing_is_left(sim: &Sim) -> Result<()> {
    assert_eq!((addresses(sim), groups(sim)), (BTreeMap::new(), BTreeMap::new()));
    Ok(())
}

pub(super) fn addresses_match(sim: &Sim) -> Result<()> {
    let (mut addresses, ips, nodes) = (addresses(sim), sim.list::<ExternalIP>(), sim.list::<Node>());
    let mut labels = BTreeMap::new();
    for ip in &ips {
        let (status, found) = (ip.status.clone().unwrap_or_default(), addresses.remove(&ip.name_any()));
        let [address] = &found.unwrap_or_default()[..] else {
            return Err(format!("{ip:?} has not one address").into());
        };
        assert_eq!((status.address_id.as_ref(), ip.public_ip()), (Some(&address.id), Some(&address.public_ip)));
        let node = nodes.iter().find(|node| node.name_any() == ip.spec.node_name);
        assert_eq!(node.is_none(), ip.spec.node_name.is_empty(), "{ip:?}");
        let node = node.filter(|_| !status.conditions.iter().any(|condition| condition.reason == "NodeInUse"));
        assert_eq!(address.association.as_ref().map(|it| it.interface.clone()), node.map(target), "{ip:?}");
        assert_eq!(status.instance_id, node.map(instance), "{ip:?}");
        assert_eq!(status.state.as_deref(), Some(if node.is_some() { "Associated" } else { "Reserved" }));
        labels.extend(node.map(|node| (node.name_any(), address.public_ip.clone())));
    }
    // One may have been retained, and the scenarios retain no other.
    assert!(addresses.iter().all(|(name, it)| name == "web" && it[0].association.is_none()), "{addresses:?}");
    for node in &nodes {
        let naming: Vec<_> = ips.iter().filter(|ip| ip.spec.node_name == node.name_any()).collect();
        let label = node.labels().get(ADDRESS_LABEL);
        assert_eq!((label, label.is_some()), (labels.get(&node.name_any()), !naming.is_empty()), "{node:?}");
        assert!(label.is_none() || !has_taint(node, NOT_ATTACHED_TAINT), "{node:?}");
        assert!(naming.iter().filter(|ip| ip.labels().contains_key(AUTO_ASSIGN_LABEL)).count() <= 1, "{naming:?}");
        let asks = node.labels().contains_key(AUTO_ASSIGN_LABEL) && !crate::static_ip::node::is_cordoned(node);
        assert!(!asks || label.is_some(), "{node:?}");
    }
    Ok(())
}

pub(super) fn groups_match(sim: &Sim) -> Result<()> {
    let (mut groups, inventory) = (groups(sim), sim.model::<Model>().inventory());
    let (mut rules, ips) = (sim.list::<FirewallRule>(), sim.list::<ExternalIP>());
    for rule in rules.iter().filter(|rule| !rule.spec.public_ip_address.is_empty()) {
        let holder = ips.iter().find(|ip| ip.public_ip() == Some(&rule.spec.public_ip_address));
        assert_eq!(rule.spec.node_name, holder.map_or("", |ip| &*ip.spec.node_name));
    }
    for node in sim.list::<Node>() {
        let own: Vec<_> = rules.extract_if(.., |rule| rule.spec.node_name == node.name_any()).collect();
        if own.is_empty() {
            continue;
        }
        let found = groups.remove(&node.name_any()).unwrap_or_default();
        let [group] = &found[..] else { return Err(format!("{} has the groups {found:?}", node.name_any()).into()) };
        assert_eq!(group.permissions, own.iter().flat_map(permissions).collect());
        let attached = inventory.interfaces().filter(|interface| interface.groups.contains(&group.id));
        assert_eq!(Vec::from_iter(attached.map(|interface| interface.id.clone())), [target(&node)]);
        for status in own.into_iter().map(|rule| rule.status.unwrap_or_default()) {
            assert!(status.conditions.iter().all(|condition| condition.status == "True"), "{status:?}");
            assert_eq!((status.state.as_deref(), status.firewall_rule_id.as_ref()), (Some("Applied"), Some(&group.id)));
            assert_eq!((status.instance_id, status.network_interface_id), (Some(instance(&node)), Some(target(&node))));
        }
    }
    assert_eq!(groups, BTreeMap::new(), "groups without rules");
    for status in rules.into_iter().map(|rule| rule.status.unwrap_or_default()) {
        let reason = status.conditions.condition(GROUP_CREATED).map(|condition| &*condition.reason);
        assert_eq!((status.state.as_deref(), reason), (Some("Pending"), Some("NodeRetrievalError")));
    }
    Ok(())
}

fn permissions(rule: &FirewallRule) -> Vec<Permission> {
    let spec = &rule.spec;
    let ports = (spec.from_port as i32, spec.to_port.unwrap_or(spec.from_port) as i32);
    let peers = spec.ip_ranges.iter().map(|range| Peer::Ipv4(range.cidr.clone()));
    peers.map(|peer| Permission::new(spec.direction, &spec.protocol, ports, peer)).collect()
}

/// This cluster's addresses, by ExternalIP.
fn addresses(sim: &Sim) -> BTreeMap<String, Vec<Address>> {
    by_tag(sim.model::<Model>().inventory().addresses, EXTERNAL_IP_TAG, |address| &address.tags)
}

/// This cluster's groups, by node.
fn groups(sim: &Sim) -> BTreeMap<String, Vec<Group>> {
    by_tag(sim.model::<Model>().inventory().groups, NODE_NAME, |group| &group.tags)
}

fn by_tag<T>(all: BTreeMap<String, T>, key: &str, tags: fn(&T) -> &Tags) -> BTreeMap<String, Vec<T>> {
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for resource in all.into_values().filter(|resource| is_ours(tags(resource))) {
        found.entry(tags(&resource)[key].clone()).or_default().push(resource);
    }
    found
}

fn is_ours(tags: &Tags) -> bool {
    tags.get(CLUSTER_TAG).is_some_and(|cluster| cluster == CLUSTER)
}

fn instance(node: &Node) -> String {
    let provider_id = node.spec.as_ref().and_then(|spec| spec.provider_id.as_deref());
    provider_id.unwrap_or_default().trim_start_matches("aws:///eu-west-1a/").into()
}

fn target(node: &Node) -> String {
    format!("eni-{}-public", instance(node))
}

fn has_taint(node: &Node, key: &str) -> bool {
    node.spec.iter().flat_map(|spec| spec.taints.iter().flatten()).any(|taint| taint.key == key)
}
