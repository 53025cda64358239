//! Gives Pods addresses on macvlan and ipvlan subnets.
//!
//! A Pod's annotations become a `FlatNetworkIP` (`pod`), whose status the `allocator` fills in. That one write is the
//! only record of an allocation: the `ledger` is an index over those statuses, and a `subnet`'s status is derived from
//! it. So there is nothing to release, and nothing that a crash can leave half done.

mod address;
mod allocator;
pub mod api;
mod attachment;
mod endpoints;
mod ip;
mod labels;
mod ledger;
mod link;
mod plan;
mod pod;
mod request;
mod reservation;
pub mod scenario;
mod service;
mod subnet;
mod workload;

pub use attachment::{ArpPolicy, AttachmentSpec, Flags, NetworkAttachmentDefinition};
use decklog::App;

use self::api::{FlatNetworkIP, FlatNetworkSubnet};

/// Adds the operator to an app.
pub fn install(app: App, config: &Flags) -> App {
    let app = app
        .crd::<FlatNetworkSubnet>()
        .crd::<FlatNetworkIP>()
        .controller(subnet::controller())
        .controller(pod::controller())
        .controller(allocator::controller())
        .controller(ip::controller())
        .controller(service::controller())
        .controller(attachment::controller(config));
    let app = workload::kinds().map(workload::controller).fold(app, App::controller);
    scenario::all().into_iter().fold(app, App::scenario)
}
