//! The built-in operators: as the `decklog` command against a real API server, and in simulation.

mod flat_network;
pub mod support;
