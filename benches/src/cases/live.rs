//! CPU time for each watch event from a real server, at the rate that it delivers them to one writer.
//!
//! One event in ten changes the spec, and the rest the status. An object changes at most once a round, and a round
//! waits for the runs of the one before, so every event that passes the predicate is one run.

use std::time::Instant;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use super::{
    Input,
    cluster::{Cluster, path_of},
};
use crate::{
    contenders::Job,
    objects::{Change, Objects, Revision, Shape, Widget},
    process::Process,
    report::Row,
    tally::{self, Subject},
};

/// Objects on the server, and the state that each has reached.
struct Live<'a> {
    cluster: &'a Cluster,
    objects: Objects,
    revisions: Vec<Revision>,
}

pub(super) fn measure(input: &Input) -> Result<Vec<Row>> {
    let Some(cluster) = Cluster::start()? else { return Ok(Vec::new()) };
    let row = |name: &str, target| Row::cost(name, "CPU µs/event", target);

    // Pods from a journal would not do, since they have no change of spec.
    let mut pods = Live::create(&cluster, Objects::generate(Shape::Pod, input.seed, input.few_pods()))?;
    let mut rows = pods.contest::<Pod>(input, row("Live Pod events, all reconciled", 1.25), false)?;
    rows.extend(pods.contest::<Pod>(input, row("Live Pod events, 90% filtered", 2.5), true)?);

    cluster.install::<Widget>();
    // The server takes these several times as fast.
    let mut widgets = Live::create(&cluster, Objects::generate(Shape::Widget, input.seed, 2 * input.few_pods()))?;
    rows.extend(widgets.contest::<Widget>(input, row("Live small custom resource events", 1.0), false)?);
    Ok(rows)
}

impl<'a> Live<'a> {
    fn create(cluster: &'a Cluster, objects: Objects) -> Result<Self> {
        cluster.create(&objects)?;
        let revisions = vec![Revision::first(0); objects.len()];
        Ok(Self { cluster, objects, revisions })
    }

    fn contest<K: Subject>(&mut self, input: &Input, row: Row, is_filtered: bool) -> Result<Vec<Row>> {
        let job = Job { is_filtered, ..self.cluster.job(self.objects.shape) };
        let name = row.name.clone();
        let order: Vec<_> = self.objects.shuffled().collect();
        input.contest([row], |side| {
            let mut process = Process::start(Job { side, ..job.clone() })?;
            process.expect_runs(order.len())?;
            // The contenders get different states of the objects, so each is checked against the server's answers.
            let mut due = process.settle()?;

            process.announce(&format!("measuring: {name}"));
            let began = Instant::now();
            let cpu_before = process.cpu_time()?;
            let mut events = 0_u32;
            for turns in input.live_rounds(order.len()) {
                let runs_before = due.runs;
                for turn in turns {
                    let change = if events.is_multiple_of(10) { Change::Spec } else { Change::Status };
                    let served = self.change(order[turn], change)?;
                    events += 1;
                    if !is_filtered || change == Change::Spec {
                        due.add_run(tally::checksum(&serde_json::from_str::<K>(&served)?));
                    }
                }
                process.expect_runs((due.runs - runs_before) as usize)?;
            }
            eprintln!("  {events} events at {:.0} a second", f64::from(events) / began.elapsed().as_secs_f64());
            let work = process.settle()?;
            let cpu = process.cpu_seconds_since(cpu_before)?;
            ensure!(work == due, "the contender's runs come to {work:?}, and the server's objects to {due:?}");
            Ok(([cpu * 1e6 / f64::from(events)], work.runs))
        })
    }

    /// Causes one watch event, and gives the object that it carries.
    fn change(&mut self, object: usize, change: Change) -> Result<String> {
        let revision = self.revisions[object].after(change, 0);
        self.revisions[object] = revision;
        let value = self.objects.value(object, revision);
        let path = path_of(&self.objects, &value);
        if change == Change::Spec {
            self.cluster.patch(&path, &json!({"spec": value["spec"]}))
        } else {
            self.cluster.patch(&format!("{path}/status"), &json!({"status": value["status"]}))
        }
    }
}
