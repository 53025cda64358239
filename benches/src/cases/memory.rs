//! Resident memory with every Pod cached, after some seconds of status changes and a snapshot, and its peak over a relist.
//!
//! For that, every Pod's status changes while the watch is away, so that no contender can keep anything that it had.

use std::{thread, time::Duration};

use anyhow::{Result, ensure};

use super::{Input, serve};
use crate::{
    contenders::{Job, Side},
    feed::Transport,
    objects::Change,
    process::Process,
    report::Row,
};

/// Decklog saves its first snapshot with the first record after this.
const FIRST_SNAPSHOT: Duration = Duration::from_secs(61);

pub(super) fn measure(input: &Input) -> Result<Vec<Row>> {
    let pods = input.pods()?;
    let rows = [
        Row::cost("Resident memory, steady", "MiB", 14.0),
        Row::cost("Resident memory, peak of a relist", "MiB", 15.0),
    ];
    input.contest(rows, |side| {
        let (feed, job) = serve(&pods, Transport::Plain)?;
        // Contenders differ in what a relist triggers. With the predicate it triggers nothing in any of them.
        let mut process = Process::start(Job { side, is_filtered: true, ..job })?;
        process.expect_runs(pods.len())?;
        let saves = side == Side::Ours && !input.is_quick;
        if saves {
            thread::sleep(FIRST_SNAPSHOT.saturating_sub(process.age()));
        }
        super::latency::trickle(&feed, &pods, input.rounds);
        process.settle()?;
        ensure!(!saves || process.state_dir().join("snapshot").exists(), "no snapshot was saved");
        let steady = process.resident_mib()?;

        process.reset_peak()?;
        feed.force_relist(pods.shuffled().map(|pod| (pod, Change::Status)))?;
        // An event on the new watch is reconciled only once the list before it has been taken in.
        feed.publish([(0, Change::Spec)]);
        process.expect_runs(1)?;
        let work = process.settle()?;
        Ok(([steady, process.peak_mib()?], work))
    })
}
