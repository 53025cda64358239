//! The model's VPC, NAT, DNS and endpoint services.

use serde_json::{Value, json};

use super::{
    Call,
    inventory::{Kind, Refusal, Visit},
};

impl Visit<'_> {
    pub(super) fn network(&mut self, call: &Call, path: &[&str]) -> Result<Value, Refusal> {
        let (kind, noun) = match (call.service, path) {
            ("vpc", ["subnets", ..] | ["vpcs", _, "subnets", _]) => (Kind::Subnet, "subnet"),
            ("vpc", ["vpcs", ..]) => (Kind::Vpc, "vpc"),
            ("vpc", ["publicips", ..]) => (Kind::Eip, "publicip"),
            ("nat", ["snat_rules", ..] | ["nat_gateways", _, "snat_rules", _]) => (Kind::SnatRule, "snat_rule"),
            ("nat", ["nat_gateways", ..]) => (Kind::NatGateway, "nat_gateway"),
            ("vpcep", ["vpc-endpoint-services", ..]) => (Kind::EndpointService, "endpoint_service"),
            _ => return Err(Refusal::no_such_api()),
        };
        let is_nested = matches!(kind, Kind::Subnet | Kind::SnatRule);
        match (call.method, path) {
            ("GET", [_]) => Ok(json!({format!("{noun}s"): self.page(kind, call)})),
            ("GET", [_, id]) => Ok(json!({noun: self.get(kind, id)?})),
            ("POST", [_]) => Ok(json!({noun: self.add(kind, call.body[noun].clone(), call)?})),
            ("DELETE", [_, id]) if !is_nested => self.remove(kind, id),
            ("DELETE", [_, parent, _, id]) if is_nested => {
                let resource = self.get(kind, id)?;
                if resource["vpc_id"] != *parent && resource["nat_gateway_id"] != *parent {
                    return Err(Refusal::invalid(format!("{id} is not in {parent:?}")));
                }
                self.remove(kind, id)
            }
            _ => Err(Refusal::no_such_api()),
        }
    }

    /// Fails unless the subnet is ready, and in that VPC.
    pub(super) fn require_subnet(&self, vpc: &str, subnet: &str) -> Result<(), Refusal> {
        let is_inside = self.settled(Kind::Subnet, subnet)?["vpc_id"] == vpc;
        is_inside.then_some(()).ok_or_else(|| Refusal::invalid(format!("{subnet} is not in {vpc}")))
    }

    /// Fails unless the EIP is ready, and bound to nothing.
    pub(super) fn require_free_eip(&self, id: &str) -> Result<(), Refusal> {
        self.settled(Kind::Eip, id)?;
        self.user_of(id).map_or(Ok(()), |user| Err(Refusal::conflict(format!("{id} is bound to {user}"))))
    }

    fn page(&self, kind: Kind, call: &Call) -> Vec<Value> {
        let number = |name| call.parameter(name).and_then(|text| text.parse().ok());
        let rest = self.all(kind, None).into_iter().filter(|it| it["id"].as_str() > call.parameter("marker"));
        rest.skip(number("offset").unwrap_or(0)).take(number("limit").unwrap_or(10)).collect()
    }

    fn add(&mut self, kind: Kind, mut resource: Value, call: &Call) -> Result<Value, Refusal> {
        let (uses, phases) = match kind {
            Kind::Vpc => call.text("/vpc/cidr").map(|_| (vec![], ["CREATING", "OK"]))?,
            Kind::Subnet => {
                let (vpc, cidr) = (call.text("/subnet/vpc_id")?, call.text("/subnet/cidr")?);
                call.text("/subnet/gateway_ip").and(call.text("/subnet/name"))?;
                self.settled(Kind::Vpc, vpc)?;
                if self.all(kind, Some(vpc)).iter().any(|other| other["cidr"] == cidr) {
                    return Err(Refusal::invalid(format!("{cidr} is in use")));
                }
                (vec![vpc], ["UNKNOWN", "ACTIVE"])
            }
            Kind::Eip => {
                call.text("/publicip/type")
                    .and(call.text("/bandwidth/share_type"))
                    .and(call.text("/bandwidth/name"))?;
                let size = call.body["bandwidth"]["size"].as_u64().filter(|size| *size > 0);
                resource["bandwidth_size"] = size.ok_or_else(|| Refusal::invalid("a bandwidth needs a size"))?.into();
                resource["public_ip_address"] = format!("203.0.113.{}", self.inventory.serial() % 250).into();
                (vec![], ["PENDING_CREATE", "DOWN"])
            }
            Kind::NatGateway => {
                let subnet = call.text("/nat_gateway/internal_network_id")?;
                call.text("/nat_gateway/spec").and(call.text("/nat_gateway/name"))?;
                self.require_subnet(call.text("/nat_gateway/router_id")?, subnet)?;
                (vec![subnet], ["PENDING_CREATE", "ACTIVE"])
            }
            Kind::SnatRule => {
                let (gateway, eip) = (call.text("/snat_rule/nat_gateway_id")?, call.text("/snat_rule/floating_ip_id")?);
                let vpc = self.settled(Kind::NatGateway, gateway)?["router_id"].take();
                self.require_subnet(vpc.as_str().unwrap_or_default(), call.text("/snat_rule/network_id")?)?;
                self.require_free_eip(eip)?;
                (vec![gateway, eip], ["PENDING_CREATE", "ACTIVE"])
            }
            _ => return Err(Refusal::no_such_api()),
        };
        self.create(kind, &uses, phases.map(|phase| in_phase(&resource, phase)), 1)
    }

    fn remove(&mut self, kind: Kind, id: &str) -> Result<Value, Refusal> {
        let resource = self.settled(kind, id)?;
        if let Some(user) = self.user_of(id) {
            return Err(Refusal::conflict(format!("{id} is in use by {user}")));
        }
        let phase = if kind == Kind::EndpointService { "deleting" } else { "PENDING_DELETE" };
        self.change(id, in_phase(&resource, phase), None, 1);
        Ok(Value::Null)
    }
}

pub(super) fn name_servers(call: &Call) -> Result<Value, Refusal> {
    let region = call.parameter("region").ok_or_else(|| Refusal::invalid("region is required"))?;
    let records = json!([{"address": "100.125.1.250", "priority": 1}, {"address": "100.125.64.250", "priority": 2}]);
    Ok(json!({"nameservers": [
        {"type": "public", "region": null, "ns_records": [{"hostname": "ns1.cloud.example.", "priority": 1}]},
        {"type": "private", "region": region, "ns_records": records},
    ]}))
}

fn in_phase(resource: &Value, phase: &str) -> Value {
    let mut resource = resource.clone();
    resource["status"] = phase.into();
    resource
}
