//! Watch events handled for each second of CPU, once the first list is done.
//!
//! Contenders coalesce the triggers of a key. So each object changes once a round, and the next round starts when this
//! one's runs are done: every event that passes the predicate is then one run. One event in ten changes the spec.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::{Input, serve};
use crate::{
    contenders::Job,
    feed::Transport,
    objects::{Change, Objects, Shape},
    process::Process,
    report::Row,
};

pub(super) fn pods(input: &Input) -> Result<Vec<Row>> {
    both_ways(input, Transport::Plain, "", [3.0, 5.0])
}

pub(super) fn pods_over_tls(input: &Input) -> Result<Vec<Row>> {
    both_ways(input, Transport::Tls, " over TLS", [2.0, 3.0])
}

pub(super) fn other_shapes(input: &Input) -> Result<Vec<Row>> {
    let small = input.generate(Shape::Widget, 5 * input.objects)?;
    let large = input.generate(Shape::ConfigMap, (input.objects / 50).max(40))?;
    let small = measure(input, "Small custom resource events".into(), 1.2, &small, Transport::Plain, false)?;
    Ok([small, measure(input, "500 KB ConfigMap events".into(), 0.8, &large, Transport::Plain, false)?].concat())
}

fn both_ways(input: &Input, transport: Transport, how: &str, targets: [f64; 2]) -> Result<Vec<Row>> {
    let pods = input.pods()?;
    let all = measure(input, format!("Pod events{how}, all reconciled"), targets[0], &pods, transport, false)?;
    Ok([all, measure(input, format!("Pod events{how}, 90% filtered"), targets[1], &pods, transport, true)?].concat())
}

fn measure(
    input: &Input,
    name: String,
    target: f64,
    objects: &Arc<Objects>,
    transport: Transport,
    is_filtered: bool,
) -> Result<Vec<Row>> {
    input.contest([Row::rate(name, "events/CPU-s", target)], |side| {
        let (feed, job) = serve(objects, transport)?;
        let mut process = Process::start(Job { side, is_filtered, ..job })?;
        process.expect_runs(objects.len())?;
        process.settle()?;

        process.announce("measuring");
        let before = process.cpu_time()?;
        for round in 0..input.rounds {
            let change = |turn: usize| if (turn + round).is_multiple_of(10) { Change::Spec } else { Change::Status };
            let changes: Vec<_> = objects.shuffled().enumerate().map(|(turn, object)| (object, change(turn))).collect();
            let runs = changes.iter().filter(|(_, change)| !is_filtered || *change == Change::Spec).count();
            feed.publish(changes);
            process.expect_runs(runs)?;
        }
        let work = process.settle()?;
        ensure!(feed.syncs() == 1, "the contender listed {} times, so it may have skipped events", feed.syncs());
        Ok(([(objects.len() * input.rounds) as f64 / process.cpu_seconds_since(before)?], work))
    })
}
