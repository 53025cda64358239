//! The engine against a real API server, from the socket to the replay.

mod bad_input;
mod commands;
mod containment;
mod context;
mod crowds;
mod disk;
mod history;
mod kept_fields;
mod outcomes;
mod pace;
mod production;
mod requests;
mod restart;
mod scopes;
mod secrets;
mod services;
mod spelling;
mod stored;
mod support;
mod triggers;
mod unchanged;
mod verdicts;
mod watches;
mod websites;
mod writes;
