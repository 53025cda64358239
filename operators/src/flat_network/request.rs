//! What a Pod, or a workload's template, asks for in its annotations.

use std::{collections::BTreeMap, str::FromStr};

use super::{
    address::{Address, Mac},
    api::{IP, MAC, SUBNET},
    labels,
};

#[derive(Debug, PartialEq)]
pub(super) struct Request {
    pub(super) subnet: String,
    /// With none, any address will do.
    pub(super) addresses: Vec<Address>,
    pub(super) macs: Vec<Mac>,
}

impl Request {
    /// Nothing if it has not opted in. The error names the annotation that is wrong.
    pub(super) fn of(annotations: &BTreeMap<String, String>) -> Result<Option<Self>, String> {
        let [subnet, addresses, macs] = [SUBNET, IP, MAC].map(|name| annotations.get(name).map_or("", |it| it.trim()));
        match (subnet, addresses) {
            ("", "") => return Ok(None),
            ("", _) | (_, "") => return Err(format!("the annotations {SUBNET} and {IP} are both required")),
            _ => {}
        }
        let at = |name| move |problem| format!("the annotation {name}: {problem}");
        labels::check_value(subnet).map_err(at(SUBNET))?;
        let (addresses, macs) = (list(addresses).map_err(at(IP))?, list(macs).map_err(at(MAC))?);
        Ok(Some(Self { subnet: subnet.into(), addresses, macs }))
    }

    /// Whether there is a request, valid or not.
    pub(super) fn is_in(annotations: &BTreeMap<String, String>) -> bool {
        Self::of(annotations) != Ok(None)
    }

    /// The value of the type label.
    pub(super) fn ip_type(&self) -> String {
        if self.addresses.is_empty() { "auto" } else { "specific" }.into()
    }
}

/// The dash joins a list, and never means a range.
fn list<T: FromStr<Err = String>>(text: &str) -> Result<Vec<T>, String> {
    match text {
        "" | "auto" => Ok(Vec::new()),
        _ => text.split('-').map(|item| item.trim().parse()).collect(),
    }
}
