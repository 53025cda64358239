//! The built-in operators: as the `decklog` command against a real API server, and in simulation.

mod access_log;
mod cce;
mod flat_network;
mod kcp_publish;
mod static_ip;
pub mod support;
