//! The time from the feed's taking an event until its handler starts.

use std::{
    collections::HashMap,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use jiff::Timestamp;

use super::{Input, serve};
use crate::{
    contenders::Job,
    feed::{Feed, Transport},
    objects::{Change, Objects, Shape},
    process::Process,
    report::Row,
};

const INTERVAL: Duration = Duration::from_millis(1);
/// How long a run in the backlog takes, as if it made a request.
const PAUSE: Duration = Duration::from_millis(5);

pub(super) fn steady(input: &Input) -> Result<Vec<Row>> {
    let pods = input.pods()?;
    input.contest([Row::cost("Event to handler start at 1,000 events/s, p99", "µs", 1.0)], |side| {
        let (feed, job) = serve(&pods, Transport::Plain)?;
        let mut process = Process::start(Job { side, is_timed: true, ..job })?;
        process.expect_runs(pods.len())?;
        process.settle()?;

        let sent = trickle(&feed, &pods, input.rounds);
        let (work, starts) = process.await_runs(sent.len())?;
        let mut delays: Vec<_> = starts.iter().map(|(version, start)| start.duration_since(sent[version])).collect();
        delays.sort();
        Ok(([delays[delays.len() * 99 / 100].as_secs_f64() * 1e6], work))
    })
}

/// Changes a Pod's status each millisecond, for half a second a round. Gives when each version was sent.
pub(super) fn trickle(feed: &Feed, pods: &Objects, rounds: usize) -> HashMap<u64, Timestamp> {
    let (began, mut sent) = (Instant::now(), HashMap::new());
    for (turn, pod) in (0..).zip(pods.shuffled().take(500 * rounds)) {
        thread::sleep((began + INTERVAL * turn).saturating_duration_since(Instant::now()));
        sent.insert(feed.version() + 1, Timestamp::now());
        feed.publish([(pod, Change::Status)]);
    }
    sent
}

pub(super) fn behind_a_backlog(input: &Input) -> Result<Vec<Row>> {
    let backlog = 5 * input.objects;
    let widgets = input.generate(Shape::Widget, backlog + 1)?;
    input.alone([Row::budget(&format!("A new object behind a backlog of {backlog}"), "ms", 50.0)], || {
        let (feed, job) = serve(&widgets, Transport::Plain)?;
        feed.withhold_last();
        let mut process = Process::start(Job { is_timed: true, pause: PAUSE, ..job })?;
        process.await_runs(1)?;
        let (version, sent) = (feed.version() + 1, Timestamp::now());
        feed.publish([(backlog, Change::Spec)]);
        for _ in 0..backlog / 100 {
            if let Some((_, start)) = process.await_runs(100)?.1.into_iter().find(|(started, _)| *started == version) {
                return Ok([start.duration_since(sent).as_millis_f64()]);
            }
        }
        bail!("the new object was never run")
    })
}
