//! A handler that computes for 2 ms, once for each Widget. It is timed from the first run's end to the last's.

use std::time::Duration;

use anyhow::{Context, Result};

use super::{Input, cluster::Cluster};
use crate::{
    contenders::{Handler, Job, handlers},
    objects::Shape,
    process::{self, Process},
    report::Row,
};

const RUN_TIME: Duration = Duration::from_millis(2);

pub(super) fn measure(input: &Input) -> Result<Vec<Row>> {
    let Some(cluster) = Cluster::start()? else { return Ok(Vec::new()) };
    let runs = 4 * input.few_objects();
    cluster.create_widgets(runs)?;

    let job = Job { handler: Handler::Compute { steps: steps_in(RUN_TIME) }, ..cluster.job(Shape::Widget) };
    input.contest([Row::rate("A handler that computes for 2 ms", "runs/s", 0.9)], |side| {
        let mut process = Process::start(Job { side, ..job.clone() })?;
        let (_, ends) = process.await_runs(runs)?;
        let first = ends.iter().map(|(_, end)| *end).min().context("no run was timed")?;
        let last = ends.iter().map(|(_, end)| *end).max().context("no run was timed")?;
        let rate = (runs - 1) as f64 / last.duration_since(first).as_secs_f64();
        Ok(([rate], process.settle()?))
    })
}

/// How many steps of the computation take this much CPU time on this machine.
fn steps_in(time: Duration) -> u64 {
    const TRIAL: u64 = 50_000_000;
    let before = process::own_cpu_time();
    handlers::compute(TRIAL);
    let took = process::own_cpu_time() - before;
    (TRIAL as f64 * time.div_duration_f64(took)) as u64
}
