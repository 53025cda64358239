//! A handler that lists every Pod from its cache and reads from each, once for each Widget. The start counts too.

use std::time::Duration;

use anyhow::Result;

use super::{Input, cluster::Cluster};
use crate::{
    contenders::{Handler, Job},
    objects::Shape,
    process::Process,
    report::Row,
};

pub(super) fn measure(input: &Input) -> Result<Vec<Row>> {
    let Some(cluster) = Cluster::start()? else { return Ok(Vec::new()) };
    let runs = input.few_objects();
    let pods = input.generate(Shape::Pod, input.few_pods())?;
    cluster.create(&pods)?;
    cluster.create_widgets(runs)?;

    let job = Job { handler: Handler::List, ..cluster.job(Shape::Widget) };
    let rows = [
        Row::cost(format!("{runs} runs that each list {} Pods, CPU time", pods.len()), "ms", 1.0),
        // The peak, since memory that is given back once the runs are over was still needed.
        Row::cost("Their peak resident memory", "MiB", 1.0),
    ];
    input.contest(rows, |side| {
        let mut process = Process::start(Job { side, ..job.clone() })?;
        process.expect_runs(runs)?;
        let work = process.settle()?;
        Ok(([process.cpu_seconds_since(Duration::ZERO)? * 1000.0, process.peak_mib()?], work))
    })
}
