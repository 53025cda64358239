//! Resident memory with every Pod cached, and its peak over a relist.
//!
//! Every Pod's status changes while the watch is away, so that no contender can keep anything that it had.

use anyhow::Result;

use super::{Better, Case, Input, Metric, Sample};
use crate::{contenders::Contender, feed::Feed, pods::Change, process::Process};

pub(super) const RESIDENT: Case = Case {
    name: "memory",
    metrics: &[
        Metric { name: "Resident memory, steady", unit: "MiB", better: Better::Lower, target: 10.0 },
        Metric { name: "Resident memory, peak of a relist", unit: "MiB", better: Better::Lower, target: 10.0 },
    ],
    measure,
};

fn measure(contender: &Contender, input: &Input) -> Result<Sample> {
    let pods = &input.pods;
    let feed = Feed::start(pods.clone())?;
    // Contenders differ in what a relist triggers. With the predicate it triggers nothing in any of them.
    let mut process = Process::start(contender, &feed, true)?;
    process.expect_runs(pods.len())?;
    process.settle()?;
    let steady = process.resident_mib()?;

    process.reset_peak()?;
    feed.force_relist(pods.shuffled().map(|pod| (pod, Change::Status)))?;
    // An event on the new watch is reconciled only once the list before it has been taken in.
    feed.publish([(0, Change::Spec)]);
    process.expect_runs(1)?;
    let work = process.settle()?;
    Ok(Sample { values: vec![steady, process.peak_mib()?], work })
}
