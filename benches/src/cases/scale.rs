//! How a cold start's time and memory grow with ten times the objects, controllers or clusters.

use anyhow::Result;

use super::{Input, serve};
use crate::{contenders::Job, feed::Transport, objects::Shape, process::Process, report::Row};

pub(super) fn measure(input: &Input) -> Result<Vec<Row>> {
    let (few, mut rows) = (input.objects / 10, Vec::new());
    let steps = [
        (format!("{few} to {} Pods", input.objects), [[few, 1, 1], [input.objects, 1, 1]]),
        (
            format!("{} to {} Pods", input.objects, 10 * input.objects),
            [[input.objects, 1, 1], [10 * input.objects, 1, 1]],
        ),
        ("3 to 30 controllers".into(), [[few, 3, 1], [few, 30, 1]]),
        ("3 to 30 clusters".into(), [[few, 1, 3], [few, 1, 30]]),
    ];
    for (step, [small, large]) in steps {
        let growth = ["time", "memory"].map(|of| Row::budget(&format!("From {step}, {of}"), "times", 12.0));
        rows.extend(input.alone(growth, || {
            let (small, large) = (start(input, small)?, start(input, large)?);
            Ok([large[0] / small[0], large[1] / small[1]])
        })?);
    }
    Ok(rows)
}

/// The seconds until every run is done, and the peak of memory until then.
fn start(input: &Input, [objects, controllers, clusters]: [usize; 3]) -> Result<[f64; 2]> {
    let (_feed, job) = serve(&input.generate(Shape::Pod, objects)?, Transport::Plain)?;
    let mut process = Process::start(Job { more_controllers: controllers - 1, more_clusters: clusters - 1, ..job })?;
    process.expect_runs(objects * controllers * clusters)?;
    Ok([process.age().as_secs_f64(), process.peak_mib()?])
}
