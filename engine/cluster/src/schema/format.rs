//! The formats of strings and numbers.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::quantity;
use crate::{failure::Causes, json::Json};

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Format {
    #[default]
    Any,
    // From OpenAPI.
    Byte,
    Cidr,
    Date,
    DateTime,
    Int32,
    Ipv4,
    Ipv6,
    Uri,
    Uuid,
    // Only in built-in types.
    ConfigKey,
    DnsLabel,
    DnsSubdomain,
    Ip,
    LabelValue,
    MicroTime,
    PathSegment,
    QualifiedName,
    Quantity,
    ServiceName,
}

impl Format {
    /// Like the real server, we do not check formats that we do not know.
    pub(super) fn named(name: &Value) -> Option<Self> {
        name.as_str().and_then(|_| Self::deserialize(name).ok())
    }

    pub(crate) fn admits(self, text: &str) -> bool {
        let lower = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let word = |text: &str, edge: &dyn Fn(char) -> bool, inner: &str| {
            text.starts_with(edge) && text.ends_with(edge) && text.chars().all(|c| edge(c) || inner.contains(c))
        };
        let name = |text: &str| text.len() <= 63 && word(text, &|c| c.is_ascii_alphanumeric(), "-_.");
        match self {
            Format::Any | Format::Int32 | Format::Quantity => true,
            Format::Byte => BASE64_STANDARD.decode(text).is_ok(),
            Format::Cidr => text.split_once('/').is_some_and(|(address, length)| {
                let longest = if address.contains(':') { 128 } else { 32 };
                Format::Ip.admits(address) && length.parse::<u8>().is_ok_and(|length| length <= longest)
            }),
            Format::Date => text.len() == 10 && text.parse::<jiff::civil::Date>().is_ok(),
            Format::DateTime | Format::MicroTime => text.contains(['T', 't']) && text.parse::<Timestamp>().is_ok(),
            Format::Ip => text.parse::<IpAddr>().is_ok(),
            Format::Ipv4 => text.parse::<Ipv4Addr>().is_ok(),
            Format::Ipv6 => text.parse::<Ipv6Addr>().is_ok(),
            Format::Uri => text.starts_with('/') || text.split_once(':').is_some_and(|(scheme, _)| name(scheme)),
            Format::Uuid => {
                let digits = text.replace('-', "");
                digits.len() == 32 && digits.chars().all(|c| c.is_ascii_hexdigit())
            }
            Format::ConfigKey => {
                let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
                text.len() <= 253 && word(text, &allowed, "") && text != "." && !text.starts_with("..")
            }
            Format::DnsLabel => text.len() <= 63 && word(text, &lower, "-"),
            Format::DnsSubdomain => text.len() <= 253 && text.split('.').all(|label| word(label, &lower, "-")),
            Format::LabelValue => text.is_empty() || name(text),
            Format::PathSegment => !matches!(text, "." | "..") && !text.contains(['/', '%']),
            Format::QualifiedName => match text.split_once('/') {
                Some((prefix, rest)) => Format::DnsSubdomain.admits(prefix) && name(rest),
                None => name(text),
            },
            Format::ServiceName => Format::DnsLabel.admits(text) && text.starts_with(|c: char| c.is_ascii_lowercase()),
        }
    }

    pub(super) fn rule(self) -> &'static str {
        match self {
            Format::Any | Format::Int32 => "must be a number in range",
            Format::Quantity => "must be a quantity, such as 500m or 2Gi",
            Format::Byte => "must be base64",
            Format::Cidr => "must be an address and a prefix length",
            Format::Date => "must be a date, such as 2006-01-02",
            Format::DateTime => "must be an RFC 3339 time",
            Format::MicroTime => "must be an RFC 3339 time with six decimals",
            Format::Ip => "must be a valid IP address",
            Format::Ipv4 => "must be an IPv4 address",
            Format::Ipv6 => "must be an IPv6 address",
            Format::Uri => "must be a URI",
            Format::Uuid => "must be a UUID",
            Format::ConfigKey => "must consist of letters, digits, '-', '_' or '.'",
            Format::DnsLabel => "must be a lowercase RFC 1123 label of at most 63 characters",
            Format::DnsSubdomain => "must be a lowercase RFC 1123 subdomain of at most 253 characters",
            Format::LabelValue => "must be at most 63 letters, digits, '-', '_' or '.', alphanumeric at both ends",
            Format::PathSegment => "may not be '.' or '..', or contain '/' or '%'",
            Format::QualifiedName => "must be a name of at most 63 characters, with an optional DNS prefix and '/'",
            Format::ServiceName => "must be a lowercase RFC 1035 label of at most 63 characters",
        }
    }

    pub(crate) fn check(self, field: impl std::fmt::Display, text: &str, causes: &mut Causes) {
        if !self.admits(text) {
            causes.invalid(field, text, self.rule());
        }
    }

    /// Rewrites a field that Go parses as Go would print it. The error does not quote bytes, which may be secret.
    pub(super) fn canonicalize(self, value: &mut Value) -> Result<(), String> {
        let text = value.text();
        let time = || text.parse::<Timestamp>().ok().filter(|_| self.admits(text));
        let canonical = match self {
            Format::Int32 if i32::try_from(value.int()).is_err() => None,
            Format::Byte => {
                let bytes = BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")).map_err(|_| self.rule())?;
                Some(BASE64_STANDARD.encode(bytes))
            }
            Format::DateTime => time().map(|time| format!("{time:.0}")),
            Format::MicroTime => {
                let decimals = text.split_once('.').map(|(_, rest)| rest.chars().take_while(char::is_ascii_digit));
                time().filter(|_| decimals.map(Iterator::count) == Some(6)).map(|time| format!("{time:.6}"))
            }
            Format::Quantity => quantity::canonical(value.to_string().trim_matches('"').trim()),
            _ => return Ok(()),
        };
        *value = canonical.ok_or_else(|| format!("{value} {}", self.rule()))?.into();
        Ok(())
    }
}
