//! The `SDK-HMAC-SHA256` signature.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ring::{digest, hmac};

const ALGORITHM: &str = "SDK-HMAC-SHA256";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const RESERVED_IN_PATH: &AsciiSet = &RESERVED.remove(b'/');

/// All of a request that its signature covers.
pub struct Signable<'a> {
    /// In upper case.
    pub method: &'a str,
    /// Not percent-encoded.
    pub path: &'a str,
    /// In any order, and not percent-encoded.
    pub query: &'a [(String, String)],
    /// By their names in lower case. `x-sdk-date` is among them.
    pub headers: &'a BTreeMap<&'a str, String>,
    /// Empty for none.
    pub body: &'a [u8],
}

impl Signable<'_> {
    /// The value of the `Authorization` header.
    pub fn authorization(&self, access_key: &str, secret_key: &str) -> String {
        let path = utf8_percent_encode(self.path.trim_end_matches('/'), RESERVED_IN_PATH);
        let lines: String = self.headers.iter().map(|(name, value)| format!("{name}:{}\n", value.trim())).collect();
        let names = Vec::from_iter(self.headers.keys().copied()).join(";");
        let request =
            [self.method, &format!("{path}/"), &query(self.query), &lines, &names, &sha256(self.body)].join("\n");
        let date = self.headers.get("x-sdk-date").map_or("", String::as_str);
        let text = format!("{ALGORITHM}\n{date}\n{}", sha256(request.as_bytes()));
        let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret_key.as_bytes()), text.as_bytes());
        format!("{ALGORITHM} Access={access_key}, SignedHeaders={names}, Signature={}", hex::encode(signature))
    }
}

/// A query as it is both signed and sent.
pub(super) fn query(parameters: &[(String, String)]) -> String {
    let mut sorted = parameters.to_vec();
    sorted.sort();
    let encode = |text| utf8_percent_encode(text, RESERVED);
    Vec::from_iter(sorted.iter().map(|(name, value)| format!("{}={}", encode(name), encode(value)))).join("&")
}

pub(super) fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest::digest(&digest::SHA256, bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_matches_the_official_signers() {
        let headers = &[("host", "cce.example.test".into()), ("x-sdk-date", "20240101T000000Z".into())].into();
        let request = Signable { method: "GET", path: "/api/v3/projects/p/clusters", query: &[], headers, body: b"" };
        assert_eq!(
            request.authorization("AK", "SK"),
            "SDK-HMAC-SHA256 Access=AK, SignedHeaders=host;x-sdk-date, \
             Signature=48bb2f8090a524785c063ab2be514715e9b1f8d01aabc9bbec6df8660c80aefa"
        );
    }
}
