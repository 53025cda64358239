//! What a rule allows.

use std::collections::BTreeMap;

use ipnet::Ipv4Net;

use crate::static_ip::{
    api::{FirewallRule, FirewallRuleSpec, IpRange},
    cloud::{Peer, Permission},
};

const PUNCTUATION: &str = " ._-:/()#,@[]+=&;{}!$*";

/// Permissions, each with its description.
pub(super) type Permissions = BTreeMap<Permission, String>;

/// What a spec asks for, or what is wrong with it.
pub(super) fn asked(spec: &FirewallRuleSpec) -> Result<Permissions, String> {
    let with = |ports, peer| Permission::new(spec.direction, &spec.protocol, ports, peer);
    let (from, to) = (spec.from_port, spec.to_port);
    let ports = match &*with((0, 0), Peer::Ipv4(String::new())).protocol {
        "tcp" | "udp" => match (within("fromPort", from, 0, 65535)?, within("toPort", to.unwrap_or(from), 0, 65535)?) {
            (from, to) if to < from => return Err(format!("toPort {to} is below fromPort {from}")),
            ports => ports,
        },
        "icmp" | "icmpv6" => (within("fromPort", from, -1, 255)?, within("toPort", to.unwrap_or(-1), -1, 255)?),
        other if other == "-1" || other.parse::<u8>().is_ok() => (-1, -1),
        _ => return Err(format!("protocol {:?} is not tcp, udp, icmp, icmpv6 or from -1 to 255", spec.protocol)),
    };
    let permission = |IpRange { cidr, description }: &IpRange| {
        let network: Ipv4Net = cidr.parse().map_err(|_| format!("{cidr:?} is not an IPv4 CIDR"))?;
        if description.len() > 255 || !description.chars().all(|c| c.is_ascii_alphanumeric() || PUNCTUATION.contains(c))
        {
            return Err(format!("the description of {cidr} may have 255 of a-z, A-Z, 0-9 and {PUNCTUATION:?}"));
        }
        Ok((with(ports, Peer::Ipv4(network.trunc().to_string())), description.clone()))
    };
    spec.ip_ranges.iter().map(permission).collect()
}

/// What a rule had when it was suspended, whatever its spec has come to say.
pub(super) fn frozen(rule: &FirewallRule) -> Permissions {
    let applied = rule.status.as_ref().and_then(|status| serde_json::from_str(status.last_applied.as_ref()?).ok());
    asked(applied.as_ref().unwrap_or(&rule.spec)).unwrap_or_default()
}

fn within(field: &str, value: i64, least: i32, most: i32) -> Result<i32, String> {
    let fitting = i32::try_from(value).ok().filter(|value| (least..=most).contains(value));
    fitting.ok_or_else(|| format!("{field} {value} is not from {least} to {most}"))
}
