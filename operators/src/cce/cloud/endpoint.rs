//! Which URL a request goes to.

use std::{fmt, net::IpAddr, str::FromStr};

use http::Uri;
use serde::{Deserialize, Serialize};

use super::CloudError;

/// The start of every URL, in which `{service}` and `{region}` are filled in.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Endpoint(String);

impl Endpoint {
    /// A region is one DNS label, so it cannot lead out of the endpoint's domain or path.
    pub(super) fn of(&self, service: &str, region: &str) -> Result<Uri, CloudError> {
        let is_plain = region.bytes().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == b'-');
        let url = self.0.replace("{service}", service).replace("{region}", region).parse().ok();
        url.filter(|_| is_plain && (1..=63).contains(&region.len()))
            .ok_or_else(|| CloudError::unsent(format!("the region {region:?} is not a name like cn-east-3")))
    }
}

impl Default for Endpoint {
    fn default() -> Self {
        Self("https://{service}.{region}.myhuaweicloud.com".into())
    }
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let endpoint = Self(text.into());
        let url = endpoint.of("service", "region").map_err(|_| "it is not a URL")?;
        let host = url.host().unwrap_or_default();
        let is_loopback =
            host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        let after_region = text.split_once("://").and_then(|(_, rest)| rest.split('/').next()?.rsplit_once("{region}"));
        match url.scheme_str() {
            _ if text.contains(['@', '?', '#', '%']) => {
                Err("it may have only a scheme, a host, a port and a plain path")
            }
            _ if after_region.is_some_and(|(_, rest)| rest.matches('.').count() < 2) => {
                Err("{region} must be followed by a domain, or a config could choose the host")
            }
            Some("https") => Ok(endpoint),
            Some("http") if is_loopback => Ok(endpoint),
            _ => Err("it must start with https://, or with http:// and a loopback address"),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_picks_a_host_within_the_domain_or_none() {
        let url = |region| Endpoint::default().of("nat", region).map(|url| url.to_string()).ok();
        assert_eq!(url("cn-east-3").unwrap(), "https://nat.cn-east-3.myhuaweicloud.com/");
        for region in ["", "a.example/", "a.example#", "a.example?", "a@b", "a:1", "a.b", "a%2f", "a\n", "é"] {
            assert_eq!(url(region), None, "{region:?}");
        }
    }

    #[test]
    fn an_endpoint_is_encrypted_or_local_and_fixes_its_domain() {
        for good in ["http://127.0.0.1:1/{region}", "http://[::1]:1", "https://{service}.{region}.cloud.example/"] {
            good.parse::<Endpoint>().unwrap();
        }
        for bad in
            ["", "cloud.example", "http://cloud.example", "https://a:b@cloud.example", "https://{region}.example"]
        {
            bad.parse::<Endpoint>().unwrap_err();
        }
    }
}
