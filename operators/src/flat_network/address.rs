//! Addresses and MACs as numbers, so that ranges of them are compared and never enumerated.

use std::{
    fmt,
    net::{IpAddr, Ipv6Addr},
    ops::RangeInclusive,
    str::FromStr,
};

use decklog::Numbers;

use super::api::{Range, text};

/// An IPv6 address, or an IPv4 one in its mapped form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Address(pub(super) u128);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Mac(pub(super) u128);

/// Consecutive addresses.
pub(super) type Span = RangeInclusive<u128>;

impl Address {
    /// As a label's value, which can neither have a colon nor begin or end with a dot.
    pub(super) fn to_label(self) -> String {
        let dotted = self.to_string().replace(':', ".");
        let pad = |is_needed| if is_needed { "0" } else { "" };
        format!("{}{dotted}{}", pad(dotted.starts_with('.')), pad(dotted.ends_with('.')))
    }
}

impl From<IpAddr> for Address {
    fn from(address: IpAddr) -> Self {
        Self(match address {
            IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
            IpAddr::V6(address) => address.to_bits(),
        })
    }
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse::<IpAddr>().map(Self::from).map_err(|_| format!("{text:?} is not an IP address"))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ipv6Addr::from_bits(self.0).to_canonical().fmt(f)
    }
}

impl FromStr for Mac {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_byte = |part: &str| part.len() == 2 && part.bytes().all(|digit| digit.is_ascii_hexdigit());
        let is_mac = text.len() == 17 && text.split(':').all(is_byte);
        let number = u128::from_str_radix(&text.replace(':', ""), 16).ok().filter(|_| is_mac);
        number.map(Self).ok_or_else(|| format!("{text:?} is not a MAC such as 0a:00:00:00:00:01"))
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [.., a, b, c, d, e, g] = self.0.to_be_bytes();
        write!(f, "{a:02x}:{b:02x}:{c:02x}:{d:02x}:{e:02x}:{g:02x}")
    }
}

impl Range {
    pub(super) fn all(addresses: &Numbers) -> Vec<Self> {
        let end = |number: &u128| Some(Address(*number).to_string());
        addresses.ranges().map(|span| Self { from: end(span.start()), to: end(span.end()) }).collect()
    }

    pub(super) fn span(&self) -> Result<Span, String> {
        Ok(text(&self.from).parse::<Address>()?.0..=text(&self.to).parse::<Address>()?.0)
    }
}

pub(super) fn overlap(one: &Span, other: &Span) -> bool {
    one.start() <= other.end() && other.start() <= one.end()
}

/// The lowest address in a span that is in none of the sets.
pub(super) fn first_free(span: &Span, taken: &[Numbers]) -> Option<Address> {
    let mut candidate = *span.start();
    loop {
        let next = taken.iter().try_fold(candidate, |from, set| set.first_free(from..=*span.end()))?;
        if next == candidate {
            return span.contains(&next).then_some(Address(next));
        }
        candidate = next;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_valid_label_value() {
        let label = |text: &str| text.parse::<Address>().unwrap().to_label();
        assert_eq!(
            ["10.2.3.4", "FD00:0::01", "fd00:1::", "::2"].map(label),
            ["10.2.3.4", "fd00..1", "fd00.1..0", "0..2"]
        );
    }

    #[test]
    fn a_mac_has_six_bytes_in_either_case() {
        assert_eq!("0A:00:00:00:00:fF".parse::<Mac>().unwrap().to_string(), "0a:00:00:00:00:ff");
        for bad in ["", "0a:00:00:00:00", "0a:00:00:00:00:01:02", "+a:00:00:00:00:01", "0a0:0:00:00:00:01"] {
            assert!(bad.parse::<Mac>().is_err(), "{bad}");
        }
    }

    #[test]
    fn the_first_free_address_is_free_in_every_set() {
        let taken = [[1, 3, 6], [2, 4, 7]].map(Numbers::from_iter);
        assert_eq!(
            [1..=9, 6..=9, 1..=4].map(|span| first_free(&span, &taken)),
            [Some(Address(5)), Some(Address(8)), None]
        );
    }
}
