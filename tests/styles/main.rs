//! Every handler style, on the embedded cluster and on a real server.

mod allocate;
mod chaos;
mod clusters;
mod ensure;
mod events;
mod fights;
mod generating;
mod handles;
mod lifecycle;
mod reconcile;
mod second_cluster;
mod set_chaos;
mod site;
mod stage;
mod status;
mod strangers;
mod triggers;
