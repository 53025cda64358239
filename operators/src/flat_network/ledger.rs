//! Who holds what. The statuses of the FlatNetworkIPs are the only record, and these are indexes over them.

use std::{fmt::Display, str::FromStr};

use decklog::{Caches, Key, Listed, Numbers, Result, Watch};
use kube::{Resource, ResourceExt};

use super::{
    address::{Address, Mac},
    api::{FAILED, FlatNetworkIP, items, text},
};

const BY_SUBNET: &str = "subnet";
const FAILED_BY_SUBNET: &str = "failed-in-subnet";
const BY_HOLDING: &str = "holding";
const ADDRESSES: &str = "addresses";
const MACS: &str = "macs";

impl FlatNetworkIP {
    /// The address that it holds, in whatever phase.
    pub(super) fn address(&self) -> Option<Address> {
        text(&self.status.as_ref()?.addr).parse().ok()
    }

    /// Its MAC, whether it was asked for or the CNI plugin made it up.
    pub(super) fn mac(&self) -> Option<Mac> {
        text(&self.status.as_ref()?.mac).parse().ok()
    }

    pub(super) fn requested_mac(&self) -> Option<Mac> {
        self.mac().filter(|_| !items(&self.spec.macs).is_empty())
    }
}

/// The addresses or MACs in a spec, unless it lists none.
pub(super) fn listed<T: FromStr>(field: &Option<Vec<String>>) -> Option<Vec<T>> {
    (!items(field).is_empty()).then(|| items(field).iter().flat_map(|item| item.parse()).collect())
}

pub(super) fn key_of(object: &impl Resource) -> Key {
    Key::new(&object.namespace().unwrap_or_default(), &object.name_any())
}

/// A watch with the indexes that the functions below read. Each is built only once it is asked.
pub(super) fn watch() -> Watch<FlatNetworkIP> {
    Watch::<FlatNetworkIP>::new()
        .index(BY_SUBNET, |ip| [ip.subnet().into()])
        .index(FAILED_BY_SUBNET, |ip| (ip.phase() == FAILED).then(|| ip.subnet().into()))
        .index(BY_HOLDING, |ip| {
            ip.address().map(|it| it.to_string()).into_iter().chain(ip.mac().map(|it| it.to_string()))
        })
        .index_numbers(ADDRESSES, |ip| ip.address().map(|address| (ip.subnet().into(), address.0)))
        .index_numbers(MACS, |ip| ip.requested_mac().map(|mac| (ip.subnet().into(), mac.0)))
}

pub(super) fn in_subnet(caches: &Caches, subnet: &str) -> Result<Listed<FlatNetworkIP>> {
    caches.index(BY_SUBNET, subnet)
}

/// The keys of those, which are also their Pods'.
pub(super) fn keys_in(caches: &Caches, subnet: &str) -> Result<Vec<Key>> {
    Ok(in_subnet(caches, subnet)?.iter().map(|ip| key_of(&**ip)).collect())
}

pub(super) fn failed_in(caches: &Caches, subnet: &str) -> Result<Listed<FlatNetworkIP>> {
    caches.index(FAILED_BY_SUBNET, subnet)
}

/// The holders of an address or a MAC, on any link.
pub(super) fn holders(caches: &Caches, held: impl Display) -> Result<Listed<FlatNetworkIP>> {
    caches.index(BY_HOLDING, &held.to_string())
}

pub(super) fn addresses(caches: &Caches, subnet: &str) -> Result<Numbers> {
    caches.numbers::<FlatNetworkIP>(ADDRESSES, subnet)
}

pub(super) fn requested_macs(caches: &Caches, subnet: &str) -> Result<Numbers> {
    caches.numbers::<FlatNetworkIP>(MACS, subnet)
}
