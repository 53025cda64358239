//! Cluster IPs and node ports, in a cluster that has IPv4 only.

use std::{collections::BTreeSet, net::Ipv4Addr, ops::RangeInclusive};

use serde_json::{Value, json};

use crate::{failure::Causes, json::Json, object::Object, state::State};

/// The usable part of 10.96.0.0/16.
const CLUSTER_IPS: RangeInclusive<u32> = 0x0a60_0002..=0x0a60_fffe;
const NODE_PORTS: RangeInclusive<u32> = 30000..=32767;

/// The addresses and ports that Services hold. As numbers, the two ranges do not overlap.
#[derive(Default)]
pub(crate) struct Addresses(BTreeSet<u32>);

impl Addresses {
    pub(crate) fn track(&mut self, old: Option<&Object>, new: Option<&Object>) {
        for number in old.iter().flat_map(|old| held_by(&old.value["spec"])) {
            self.0.remove(&number);
        }
        self.0.extend(new.iter().flat_map(|new| held_by(&new.value["spec"])));
    }
}

fn held_by(spec: &Value) -> impl Iterator<Item = u32> {
    let ports = spec["ports"].list().iter().map(|port| &port["nodePort"]);
    ports.chain([&spec["healthCheckNodePort"], &spec["clusterIP"]]).filter_map(as_number)
}

fn as_number(held: &Value) -> Option<u32> {
    held.as_u64().map(|port| port as u32).or_else(|| held.as_str()?.parse().ok().map(Ipv4Addr::to_bits))
}

fn has_node_ports(spec: &Value) -> bool {
    spec["type"] == "NodePort" || spec["type"] == "LoadBalancer"
}

pub(super) fn is_external(spec: &Value) -> bool {
    has_node_ports(spec) || spec["type"] == "ClusterIP" && !spec["externalIPs"].is_null()
}

fn has_health_port(spec: &Value) -> bool {
    spec["type"] == "LoadBalancer" && spec["externalTrafficPolicy"] == "Local"
}

impl State {
    /// `old` is the spec before this write, or null.
    pub(super) fn prepare_service(&mut self, service: &mut Value, old: &Value, causes: &mut Causes) {
        if service["spec"]["type"] != "LoadBalancer" {
            service["status"]["loadBalancer"] = json!({});
        }
        let spec = &mut service["spec"];
        inherit(spec, old);
        check(spec, old, causes);
        if spec["type"] == "ExternalName" {
            return;
        }
        let mut granted: Vec<_> = held_by(spec).collect();
        let mut allocate = |held: &Value, range: RangeInclusive<u32>, field: &str, causes: &mut Causes| {
            let is_taken = |number| self.addresses.0.contains(&number) && !held_by(old).any(|own| own == number);
            if !held.is_null() {
                if as_number(held).is_none_or(|number| !range.contains(&number) || is_taken(number)) {
                    causes.invalid(
                        field,
                        held.clone(),
                        "provided value is already allocated or not in the valid range",
                    );
                }
                return None;
            }
            let start = self.random.u32(range.clone());
            let free =
                (start..=*range.end()).chain(range).find(|number| !is_taken(*number) && !granted.contains(number));
            if free.is_none() {
                causes.invalid(field, Value::Null, "range is full");
            }
            granted.extend(free);
            free
        };

        let is_headless = spec["clusterIP"] == "None";
        if !is_headless {
            let address = allocate(&spec["clusterIP"], CLUSTER_IPS, "spec.clusterIPs", causes);
            spec.or("clusterIP", address.map(|address| Ipv4Addr::from_bits(address).to_string()));
        }
        spec["clusterIPs"] = json!([spec["clusterIP"]]);
        // A headless Service with no selector has no address of its own, so it can stand for either family.
        let is_unbound = is_headless && spec["selector"].is_null();
        spec.or("ipFamilyPolicy", if is_unbound { "RequireDualStack" } else { "SingleStack" });
        let is_dual = is_unbound && spec["ipFamilyPolicy"] != "SingleStack";
        spec.or("ipFamilies", if is_dual { json!(["IPv4", "IPv6"]) } else { json!(["IPv4"]) });
        if !is_unbound && spec["ipFamilyPolicy"] == "RequireDualStack" {
            causes.invalid("spec.ipFamilyPolicy", "RequireDualStack", "this cluster is not configured for dual-stack");
        }
        if let Some(index) = spec["ipFamilies"].strings().position(|family| family == "IPv6" && !is_unbound) {
            causes.invalid(format!("spec.ipFamilies[{index}]"), "IPv6", "not configured on this cluster");
        }

        let is_automatic = has_node_ports(spec) && spec["allocateLoadBalancerNodePorts"] != false;
        for (index, port) in spec.items_mut("ports").iter_mut().enumerate() {
            if is_automatic || port.get("nodePort").is_some() {
                let field = format!("spec.ports[{index}].nodePort");
                let number = allocate(port.at("nodePort"), NODE_PORTS, &field, causes);
                port.or("nodePort", number);
            }
        }
        if has_health_port(spec) {
            let number = allocate(spec.at("healthCheckNodePort"), NODE_PORTS, "spec.healthCheckNodePort", causes);
            spec.or("healthCheckNodePort", number);
        }
    }
}

/// What the server allocated stays if a write leaves it out, and goes when the type no longer has a use for it.
fn inherit(spec: &mut Value, old: &Value) {
    spec.or("clusterIP", spec["clusterIPs"][0].clone());
    let addressed = ["clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy", "internalTrafficPolicy"];
    let fields = addressed.map(|field| (field, spec["type"] != "ExternalName")).into_iter().chain([
        ("externalTrafficPolicy", is_external(spec)),
        ("allocateLoadBalancerNodePorts", spec["type"] == "LoadBalancer"),
        ("healthCheckNodePort", has_health_port(spec)),
    ]);
    for (field, is_used) in fields {
        if is_used {
            spec.or(field, old[field].clone());
        } else if spec[field] == old[field] {
            spec.unset(field);
        }
    }
    let is_used = has_node_ports(spec);
    for port in spec.items_mut("ports") {
        let before = old["ports"].list().iter().find(|before| before["name"] == *port.at("name"));
        match before.map(|before| &before["nodePort"]) {
            Some(number) if is_used => port.or("nodePort", number.clone()),
            Some(number) if number == port.at("nodePort") => drop(port.unset("nodePort")),
            _ => {}
        }
    }
}

fn check(spec: &Value, old: &Value, causes: &mut Causes) {
    let (ports, is_alias) = (spec["ports"].list(), spec["type"] == "ExternalName");
    if is_alias && spec["externalName"].is_null() {
        causes.required("spec.externalName");
    }
    if has_node_ports(spec) && spec["clusterIP"] == "None" {
        causes.invalid("spec.clusterIPs[0]", "None", "may not be set to 'None' for a Service with node ports");
    }
    if ports.is_empty() && !is_alias && spec["clusterIP"] != "None" {
        causes.required("spec.ports");
    }
    for (index, port) in ports.iter().enumerate() {
        let repeats = |fields: &[&str]| ports[..index].iter().any(|other| fields.iter().all(|f| other[f] == port[f]));
        if ports.len() > 1 && port["name"].is_null() {
            causes.required(format!("spec.ports[{index}].name"));
        } else if repeats(&["name"]) {
            causes.duplicate(format!("spec.ports[{index}].name"), &port["name"]);
        }
        if repeats(&["port", "protocol"]) {
            causes.duplicate(format!("spec.ports[{index}]"), &port["port"]);
        }
        if spec["type"] == "ClusterIP" && !port["nodePort"].is_null() {
            causes.forbidden(format!("spec.ports[{index}].nodePort"), "may not be used when `type` is 'ClusterIP'");
        }
    }
    if !is_alias && !old["clusterIP"].is_null() && spec["clusterIP"] != old["clusterIP"] {
        causes.invalid("spec.clusterIPs[0]", json!([spec["clusterIP"]]), "may not change once set");
    }
}
