//! The operators that are built into the `decklog` command.

#[path = "../../engine/examples/website.rs"]
pub mod website;
