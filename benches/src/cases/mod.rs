//! What is measured. A case drives one contender through one scenario, and gives a value for each of its metrics.

pub(crate) mod allocation;
mod events;
pub(crate) mod history;
mod memory;
pub(crate) mod simulation;

use std::sync::Arc;

use anyhow::Result;

use crate::{contenders::Contender, pods::Pods, tally::Work};

pub(crate) const CASES: &[Case] = &[events::RECONCILED, events::FILTERED, memory::RESIDENT];

pub(crate) struct Case {
    pub(crate) name: &'static str,
    pub(crate) metrics: &'static [Metric],
    pub(crate) measure: fn(&Contender, &Input) -> Result<Sample>,
}

/// One row of the report.
pub(crate) struct Metric {
    pub(crate) name: &'static str,
    pub(crate) unit: &'static str,
    pub(crate) better: Better,
    /// How many times better than the peer Decklog should be.
    pub(crate) target: f64,
}

pub(crate) enum Better {
    Higher,
    Lower,
}

pub(crate) struct Input {
    pub(crate) pods: Arc<Pods>,
    pub(crate) rounds: u32,
}

pub(crate) struct Sample {
    /// In the order of the case's metrics.
    pub(crate) values: Vec<f64>,
    /// Must be the same for every contender.
    pub(crate) work: Work,
}
