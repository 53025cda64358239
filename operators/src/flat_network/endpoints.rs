//! A twin Service's endpoints, from what Multus says that it has attached to each Pod.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use decklog::Children;
use k8s_openapi::{
    api::{
        core::v1::{
            self as core, EndpointAddress, EndpointSubset, Endpoints, ObjectReference, Pod, ServicePort, ServiceSpec,
        },
        discovery::v1::{Endpoint, EndpointConditions, EndpointPort, EndpointSlice},
    },
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::{Resource, ResourceExt, api::ObjectMeta};
use serde::Deserialize;

use super::api::{NETWORK, NETWORK_STATUS, items};

pub(super) const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";
pub(super) const MANAGER: &str = "rancher-flat-network-controller";
/// The most that an EndpointSlice may have, and that Kubernetes puts in an Endpoints.
const MOST_ADDRESSES: usize = 1000;

/// Addresses of one family whose Pods serve the Service's ports at the same numbers.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Group {
    family: &'static str,
    numbers: Vec<Option<i32>>,
}

struct Member<'a> {
    address: IpAddr,
    pod: &'a Pod,
    is_ready: bool,
}

/// Adds the EndpointSlices of a twin, and its Endpoints for the readers that know no others.
pub(super) fn add(children: &mut Children, twin: &str, spec: &ServiceSpec, pods: &[Arc<Pod>]) {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for pod in pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()) {
        let is_ready = spec.publish_not_ready_addresses == Some(true) || !is_unready(pod);
        for address in addresses(pod) {
            let numbers = items(&spec.ports).iter().map(|port| number(pod, port)).collect();
            let group = Group { family: if address.is_ipv4() { "IPv4" } else { "IPv6" }, numbers };
            groups.entry(group).or_default().push(Member { address, pod, is_ready });
        }
    }
    let metadata = |name: String, (label, value): (&str, &str)| {
        let labels = [(MANAGED_BY.into(), MANAGER.into()), (label.into(), value.into())].into();
        ObjectMeta { name: Some(name), labels: Some(labels), ..ObjectMeta::default() }
    };
    let (mut subsets, mut room) = (Vec::new(), MOST_ADDRESSES);
    for (index, (group, members)) in groups.iter().enumerate() {
        let ports = Vec::from_iter(items(&spec.ports).iter().zip(&group.numbers).flat_map(|(it, n)| Some((it, (*n)?))));
        for (part, members) in members.chunks(MOST_ADDRESSES).enumerate() {
            // The family is in the name because a slice cannot change it.
            let name = format!("{twin}-{}-{index}-{part}", group.family.to_lowercase());
            children.add(&slice(metadata(name, ("kubernetes.io/service-name", twin)), group, &ports, members));
        }
        let fitting = &members[..members.len().min(room)];
        subsets.extend((!fitting.is_empty()).then(|| subset(&ports, fitting)));
        room -= fitting.len();
    }
    let metadata = metadata(twin.into(), ("endpointslice.kubernetes.io/skip-mirror", "true"));
    children.add(&Endpoints { metadata, subsets: some(subsets) });
}

fn slice(metadata: ObjectMeta, group: &Group, ports: &[(&ServicePort, i32)], members: &[Member]) -> EndpointSlice {
    let endpoint = |member: &Member| Endpoint {
        addresses: vec![member.address.to_string()],
        conditions: Some(EndpointConditions { ready: Some(member.is_ready), ..EndpointConditions::default() }),
        node_name: member.node(),
        target_ref: member.target(),
        ..Endpoint::default()
    };
    let port = |(port, number): &(&ServicePort, i32)| EndpointPort {
        name: Some(port.name.clone().unwrap_or_default()),
        port: Some(*number),
        protocol: port.protocol.clone(),
        app_protocol: port.app_protocol.clone(),
    };
    let (endpoints, ports) = (Some(members.iter().map(endpoint).collect()), some(ports.iter().map(port).collect()));
    EndpointSlice { metadata, address_type: group.family.into(), endpoints, ports }
}

fn subset(ports: &[(&ServicePort, i32)], members: &[Member]) -> EndpointSubset {
    let address = |member: &Member| EndpointAddress {
        ip: member.address.to_string(),
        node_name: member.node(),
        target_ref: member.target(),
        hostname: None,
    };
    let port = |(port, number): &(&ServicePort, i32)| core::EndpointPort {
        name: port.name.clone(),
        port: *number,
        protocol: port.protocol.clone(),
        app_protocol: port.app_protocol.clone(),
    };
    let those = |is_ready| some(members.iter().filter(|member| member.is_ready == is_ready).map(address).collect());
    EndpointSubset {
        addresses: those(true),
        not_ready_addresses: those(false),
        ports: some(ports.iter().map(port).collect()),
    }
}

impl Member<'_> {
    fn node(&self) -> Option<String> {
        self.pod.spec.as_ref()?.node_name.clone()
    }

    fn target(&self) -> Option<ObjectReference> {
        Some(ObjectReference { api_version: None, ..self.pod.object_ref(&()) })
    }
}

/// A Pod's addresses on the flat network. The API server would refuse a whole slice over one that is special.
fn addresses(pod: &Pod) -> Vec<IpAddr> {
    #[derive(Deserialize)]
    struct Attached {
        name: String,
        ips: Option<Vec<String>>,
    }
    let status =
        pod.annotations().get(NETWORK_STATUS).and_then(|text| serde_json::from_str::<Vec<Attached>>(text).ok());
    let qualified = format!("{}/{NETWORK}", pod.namespace().unwrap_or_default());
    let ours = status.into_iter().flatten().filter(|network| network.name == NETWORK || network.name == qualified);
    let is_ordinary = |address: &IpAddr| {
        let is_link_local = match address {
            IpAddr::V4(address) => address.is_link_local(),
            IpAddr::V6(address) => address.is_unicast_link_local(),
        };
        !(is_link_local || address.is_loopback() || address.is_unspecified() || address.is_multicast())
    };
    let listed = ours.flat_map(|network| network.ips.unwrap_or_default());
    listed.flat_map(|text| text.parse()).map(|address: IpAddr| address.to_canonical()).filter(is_ordinary).collect()
}

/// The number at which a Pod serves a Service's port, if it does.
fn number(pod: &Pod, port: &ServicePort) -> Option<i32> {
    match &port.target_port {
        None => Some(port.port),
        Some(IntOrString::Int(number)) => Some(*number),
        Some(IntOrString::String(name)) => {
            let mut declared = pod.spec.as_ref()?.containers.iter().flat_map(|container| items(&container.ports));
            declared
                .find(|it| it.name.as_ref() == Some(name) && it.protocol == port.protocol)
                .map(|it| it.container_port)
        }
    }
}

fn is_unready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| items(&status.conditions));
    conditions.any(|condition| condition.type_ == "Ready" && condition.status != "True")
}

/// The API server leaves an empty list out.
fn some<T>(list: Vec<T>) -> Option<Vec<T>> {
    (!list.is_empty()).then_some(list)
}
