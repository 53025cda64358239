//! Watch events handled for each second of CPU, once the first list is done.
//!
//! Contenders coalesce the triggers of a key. So each Pod changes once a round, and the next round starts when this
//! one's runs are done: every event that passes the predicate is then one run. One event in ten changes the spec.

use anyhow::{Result, ensure};

use super::{Better, Case, Input, Metric, Sample};
use crate::{contenders::Contender, feed::Feed, pods::Change, process::Process};

const UNIT: &str = "events/CPU-s";

pub(super) const RECONCILED: Case = Case {
    name: "events-reconciled",
    metrics: &[Metric { name: "Pod events, all reconciled", unit: UNIT, better: Better::Higher, target: 1.5 }],
    measure: |contender, input| measure(contender, input, false),
};

pub(super) const FILTERED: Case = Case {
    name: "events-filtered",
    metrics: &[Metric { name: "Pod events, 90% filtered", unit: UNIT, better: Better::Higher, target: 3.0 }],
    measure: |contender, input| measure(contender, input, true),
};

fn measure(contender: &Contender, input: &Input, filtered: bool) -> Result<Sample> {
    let pods = &input.pods;
    let feed = Feed::start(pods.clone())?;
    let mut process = Process::start(contender, &feed, filtered)?;
    process.expect_runs(pods.len())?;
    process.settle()?;

    let before = process.cpu_time()?;
    for round in 0..input.rounds as usize {
        let change = |turn: usize| if (turn + round).is_multiple_of(10) { Change::Spec } else { Change::Status };
        let changes: Vec<_> = pods.shuffled().enumerate().map(|(turn, pod)| (pod, change(turn))).collect();
        let runs = changes.iter().filter(|(_, change)| !filtered || *change == Change::Spec).count();
        feed.publish(changes);
        process.expect_runs(runs)?;
    }
    let work = process.settle()?;
    let cpu = process.cpu_time()? - before;
    ensure!(!cpu.is_zero(), "the input is too small to time");
    ensure!(feed.syncs() == 1, "the contender listed {} times, so it may have skipped events", feed.syncs());

    let events = pods.len() as f64 * f64::from(input.rounds);
    Ok(Sample { values: vec![events / cpu.as_secs_f64()], work })
}
