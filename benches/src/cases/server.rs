//! Against a real API server, which shares the machine with the contender. Without one there are no rows.

use std::time::Duration;

use anyhow::{Result, ensure};
use http::Method;
use serde_json::{Value, json};

use super::{
    Input,
    cluster::{Cluster, path_of},
};
use crate::{
    contenders::{Handler, Job, handlers::SETTINGS},
    objects::{Revision, Shape, Widget},
    process::Process,
    report::Row,
};

/// From the start of the process until every Pod is reconciled: with no state, and after 1% changed while it was down.
pub(super) fn starts(input: &Input) -> Result<Vec<Row>> {
    let (Some(cluster), pods) = (Cluster::start()?, input.pods()?) else { return Ok(Vec::new()) };
    cluster.create(&pods)?;
    let render = |pod| pods.value(pod, Revision::first(0));

    let (job, mut turn) = (cluster.job(Shape::Pod), 0);
    let rows = [
        Row::cost("Cold start on a real server", "s", 1.0),
        Row::cost("Cold start, CPU time", "s", 2.0),
        Row::cost("Restart on a real server with 1% changed", "s", 4.0),
    ];
    input.contest(rows, |side| {
        let mut process = Process::start(Job { side, ..job.clone() })?;
        process.expect_runs(pods.len())?;
        let cold = process.age();
        process.settle()?;
        let cpu = process.cpu_seconds_since(Duration::ZERO)?;
        process.stop()?;
        turn += 1;
        let change =
            |pod: Value| (path_of(&pods, &pod), json!({"metadata": {"annotations": {"turn": turn.to_string()}}}));
        cluster.send(Method::PATCH, pods.shuffled().take(pods.len() / 100).map(render).map(change))?;
        let mut process = process.again()?;
        let work = process.expect_runs(pods.len())?;
        Ok(([cold.as_secs_f64(), cpu, process.age().as_secs_f64()], work))
    })
}

/// Each Widget's run reads ten ConfigMaps from a cache, asks an index, and writes a status. The start counts too.
pub(super) fn lookups(input: &Input) -> Result<Vec<Row>> {
    let (Some(cluster), count) = (Cluster::start()?, input.objects / 4) else { return Ok(Vec::new()) };
    let settings = |number| json!({"metadata": {"name": format!("settings-{number}")}, "data": {"a": "1", "b": "2"}});
    cluster.send(
        Method::POST,
        (0..SETTINGS).map(|number| ("/api/v1/namespaces/default/configmaps".into(), settings(number))),
    )?;
    cluster.create_widgets(count)?;

    let (job, mut turn) = (cluster.job(Shape::Widget), 0);
    let rows = [
        Row::rate("10 cache reads, an index query and a status write", "runs/CPU-s", 1.0),
        Row::rate("The same handler, throughput", "runs/s", 1.0),
    ];
    input.contest(rows, |side| {
        turn += 1;
        let phase = format!("Turn{turn}");
        let handler = Handler::Lookups { phase: phase.clone() };
        let mut process = Process::start(Job { side, handler, ..job.clone() })?;
        process.expect_runs(count)?;
        let (took, work) = (process.age().as_secs_f64(), process.settle()?);
        let widgets = cluster.list::<Widget>()?;
        ensure!(
            widgets.iter().all(|it| it.status.as_ref().is_some_and(|status| status.phase == phase)),
            "a status was not written"
        );
        Ok(([count as f64 / process.cpu_seconds_since(Duration::ZERO)?, count as f64 / took], work))
    })
}
