//! An ordinary operator on a real server: each Site gets a Deployment by server-side apply, and a status from it.
//!
//! A round scales some Sites up. The harness then plays the Deployment controller, which changes each child's status
//! three times. Each change waits until the contender has handled the one before, so none can be coalesced.

use anyhow::{Context, Result, ensure};
use http::Method;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{Input, cluster::Cluster};
use crate::{
    contenders::{Handler, Job},
    objects::{Shape, Site, SiteSpec, SiteStatus},
    process::Process,
    report::Row,
    tally,
};

const SITES: &str = "/apis/bench.decklog.dev/v1/namespaces/default/sites";
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";
/// At most 1.2 times the peer's.
const MEMORY_TARGET: f64 = 1.0 / 1.2;

/// How far the Deployment controller has got with a scale-up.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Rollout {
    Observed,
    PodCreated,
    PodReady,
}

pub(super) fn measure(input: &Input) -> Result<Vec<Row>> {
    let Some(cluster) = Cluster::start()? else { return Ok(Vec::new()) };
    let mut rows = operate(input, &cluster)?;
    rows.extend(small_objects(input, &cluster)?);
    Ok(rows)
}

fn operate(input: &Input, cluster: &Cluster) -> Result<Vec<Row>> {
    let count = input.few_objects();
    cluster.install::<Site>();
    let job = Job { handler: Handler::Operator, ..cluster.job(Shape::default()) };
    let rows = [
        Row::cost("Ordinary operator, CPU for a spec change", "µs", 2.0),
        Row::count("Its applies for a spec change", "applies", 1.0),
        Row::count(&format!("Its applies at a restart with {count} unchanged objects"), "applies", 0.0),
        Row::cost(format!("Its resident memory with {count} objects and their Deployments"), "MiB", MEMORY_TARGET),
    ];
    input.contest(rows, |side| {
        let mut process = converge(cluster, Job { side, ..job.clone() }, count)?;
        let memory = process.resident_mib()?;

        process.announce("measuring");
        let applies_before = cluster.applies("deployments")?;
        let cpu_before = process.cpu_time()?;
        let mut generations = vec![1; count];
        let mut changes = 0.0;
        for sites in input.live_rounds(count) {
            scale_up(cluster, &mut process, &sites, &mut generations)?;
            changes += sites.len() as f64;
        }
        let work = process.settle()?;
        let cpu = process.cpu_seconds_since(cpu_before)?;
        let applies = cluster.applies("deployments")? - applies_before;
        ensure!(applies >= changes, "the server counted {applies} applies for {changes} spec changes");
        check_end_state(cluster, &generations)?;

        let applies_at_restart = restart(cluster, process, count)?;
        let specs = check_end_state(cluster, &generations)?;
        cluster.delete_collection(SITES)?;
        cluster.delete_collection(DEPLOYMENTS)?;
        Ok(([cpu * 1e6 / changes, applies / changes, applies_at_restart, memory], (work, specs)))
    })
}

/// The memory of a plain handler that has reconciled every one of a few small custom resources.
fn small_objects(input: &Input, cluster: &Cluster) -> Result<Vec<Row>> {
    let count = input.few_objects();
    cluster.create_widgets(count)?;
    let job = cluster.job(Shape::Widget);
    let row = Row::cost(format!("Resident memory with {count} small custom resources"), "MiB", MEMORY_TARGET);
    input.contest([row], |side| {
        let mut process = Process::start(Job { side, ..job.clone() })?;
        process.expect_runs(count)?;
        let work = process.settle()?;
        Ok(([process.resident_mib()?], work))
    })
}

/// Creates the Sites, starts a contender, and waits until every Site is ready.
fn converge(cluster: &Cluster, job: Job, count: usize) -> Result<Process> {
    let creation = |site| {
        let name = name(site);
        let spec = SiteSpec {
            host: format!("{name}.example.com"),
            image: format!("registry.example.com/sites/{name}:1.{}.0", site % 40),
            replicas: replicas(1),
        };
        (SITES.into(), json!(Site::new(&name, spec)))
    };
    cluster.send(Method::POST, (0..count).map(creation))?;
    let mut process = Process::start(job)?;
    process.expect_runs(count)?;
    cluster.send(Method::PATCH, (0..count).map(|site| status_patch(site, 1, Rollout::PodReady)))?;
    process.expect_runs(count)?;
    process.settle()?;
    Ok(process)
}

/// Gives each of these Sites one more replica, and takes its Deployment through the rollout.
fn scale_up(cluster: &Cluster, process: &mut Process, sites: &[usize], generations: &mut [i64]) -> Result<()> {
    for &site in sites {
        generations[site] += 1;
        let patch = json!({"spec": {"replicas": replicas(generations[site])}});
        cluster.patch(&format!("{SITES}/{}", name(site)), &patch)?;
    }
    process.expect_runs(sites.len())?;
    for rollout in [Rollout::Observed, Rollout::PodCreated, Rollout::PodReady] {
        for &site in sites {
            let (path, patch) = status_patch(site, generations[site], rollout);
            cluster.patch(&path, &patch)?;
        }
        process.expect_runs(sites.len())?;
    }
    Ok(())
}

/// Stops a contender and starts it again. Gives the applies that it sends until it is idle.
fn restart(cluster: &Cluster, mut process: Process, count: usize) -> Result<f64> {
    process.stop()?;
    let before = cluster.applies("deployments")?;
    let mut process = process.again()?;
    process.expect_runs(count)?;
    process.settle()?;
    Ok(cluster.applies("deployments")? - before)
}

/// Checks every Site's status and child. Gives a hash of the children's specs, to compare between the contenders.
fn check_end_state(cluster: &Cluster, generations: &[i64]) -> Result<u64> {
    let sites = cluster.list::<Site>()?;
    let deployments = cluster.list::<Deployment>()?;
    ensure!(deployments.len() == generations.len(), "there are {} Deployments", deployments.len());
    let mut specs = Vec::new();
    for (number, &generation) in generations.iter().enumerate() {
        let name = name(number);
        let site = sites.iter().find(|it| it.name_any() == name).with_context(|| format!("{name} is gone"))?;
        let due = SiteStatus { observed_generation: Some(generation), ready_replicas: replicas(generation) };
        ensure!(site.status.as_ref() == Some(&due), "{name} has the status {:?}, not {due:?}", site.status);

        let child = deployments.iter().find(|it| it.name_any() == name);
        let child = child.with_context(|| format!("{name} has no Deployment"))?;
        let controller = child.owner_references().iter().find(|owner| owner.controller == Some(true));
        ensure!(controller.map(|it| &it.uid) == site.metadata.uid.as_ref(), "{name} does not control its Deployment");
        let scale = (child.metadata.generation, child.spec.replicas);
        ensure!(
            scale == (Some(generation), Some(replicas(generation))),
            "the Deployment {name} has the generation and replicas {scale:?}, where its Site is at {generation}"
        );
        specs.push(serde_json::to_string(&child.spec)?);
    }
    Ok(tally::hash(specs))
}

/// The path and the body of a write of the Deployment controller's.
fn status_patch(site: usize, generation: i64, rollout: Rollout) -> (String, Value) {
    let name = name(site);
    let wanted = replicas(generation);
    let created = if rollout >= Rollout::PodCreated { wanted } else { wanted - 1 };
    let is_ready = rollout == Rollout::PodReady;
    let ready = if is_ready { wanted } else { wanted - 1 };

    let condition = |kind: &str, holds: bool, reason: &str, message: &str, seconds: i64| {
        let time = Timestamp::constant(1_767_225_600, 0) + SignedDuration::from_secs(seconds);
        json!({
            "type": kind, "status": if holds { "True" } else { "False" }, "reason": reason, "message": message,
            "lastUpdateTime": time, "lastTransitionTime": time,
        })
    };
    let message = format!(r#"ReplicaSet "{name}-6d4cf56db6" has successfully progressed."#);
    let progressing = condition("Progressing", true, "NewReplicaSetAvailable", &message, 0);
    let began = 3600 * generation + site as i64;
    let available = if is_ready {
        condition("Available", true, "MinimumReplicasAvailable", "Deployment has minimum availability.", began + 9)
    } else {
        let message = "Deployment does not have minimum availability.";
        condition("Available", false, "MinimumReplicasUnavailable", message, began)
    };
    let status = json!({
        "observedGeneration": generation,
        "replicas": created,
        "updatedReplicas": created,
        "readyReplicas": ready,
        "availableReplicas": ready,
        "unavailableReplicas": wanted - ready,
        "conditions": [progressing, available],
    });
    (format!("{DEPLOYMENTS}/{name}/status"), json!({"status": status}))
}

fn name(site: usize) -> String {
    format!("site-{site}")
}

/// A Site starts with two replicas, and each change of its spec adds one.
fn replicas(generation: i64) -> i32 {
    generation as i32 + 1
}
