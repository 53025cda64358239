//! Every handler style, on the embedded cluster and on a real server.

mod reconcile;
mod second_cluster;
mod stage;
