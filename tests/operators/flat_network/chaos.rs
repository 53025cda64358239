//! The scenarios that `decklog chaos flat-network` plays.

use decklog_operators::flat_network::scenario::{churn, demo, edits};
use decklog_tests::share;

#[test]
fn churn_survives_faults() {
    churn().chaos(0..share(8, 2000)).assert_passed();
}

#[test]
fn edits_survive_faults() {
    edits().chaos(0..share(8, 2000)).assert_passed();
}

#[test]
fn two_allocations_survive_a_crash_at_every_step() {
    demo().crash_at_every_step().assert_passed();
}
