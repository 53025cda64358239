//! The status handler, which takes a config through its phases.

use std::sync::Arc;

use decklog::{Action, Context, Result, StatusMut};
use http::Uri;
use kube::ResourceExt;

use super::{
    api::{ClusterConfig, Phase, Status},
    cloud::Cluster,
    create,
    halt::{Halt, Pace, Step, require},
    intent,
    run::{OWNER_TAG, Run},
    secret, update, validate,
};

pub(super) async fn reconcile(
    config: Arc<ClusterConfig>,
    mut status: StatusMut<Status>,
    cx: Context,
    pace: Pace,
) -> Result<Action> {
    let halt = converge(config, &mut status, cx, pace).await.err();
    match halt.as_ref().and_then(Halt::failure) {
        Some(failure) => status.failure_message = failure,
        // What left the outcome in doubt stays on show meanwhile.
        None if matches!(halt, Some(Halt::Unsure)) || secret::has_failed(&status) => {}
        None => status.failure_message.clear(),
    }
    match (&halt, status.phase) {
        (None, _) => status.phase = Phase::Active,
        (Some(_), Phase::Active) => status.phase = Phase::Updating,
        _ => {}
    }
    Ok(Action::requeue_after(halt.map_or(Ok(pace.slow()), |halt| halt.delay(pace))?))
}

/// Succeeds when nothing is left to do.
async fn converge(config: Arc<ClusterConfig>, status: &mut StatusMut<Status>, cx: Context, pace: Pace) -> Step {
    validate::spec(&config.spec)?;
    let region = intent::region(&config);
    require(config.spec.region_id == region, format!("spec.regionID cannot change from {region:?}"))?;
    let run = &Run::new(config, cx, pace)?;
    if status.phase == Phase::New && !intent::has_begun(&run.config) {
        require_own_name(run, |rival| intent::has_begun(rival) || seniority(rival) < seniority(&run.config))?;
    }

    let cluster = match run.spec().imported {
        true => imported(run, status).await?,
        false => managed(run, status).await?,
    };
    if cluster.is_busy() {
        return Err(Halt::Working);
    }
    let state = &cluster.status;
    let cause = format!("the cluster is {} {} {}", state.phase, state.reason, state.message);
    require(state.phase == "Available", cause.trim_end())?;
    mirror(&cluster, status);

    if matches!(status.phase, Phase::Creating | Phase::Importing) {
        if !secret::is_current(&run.config, &run.cx)? {
            return Err(Halt::Working);
        }
        status.phase = Phase::Updating;
    }
    if run.spec().imported { Ok(()) } else { update::cluster(run, &cluster, status).await }
}

async fn imported(run: &Run, status: &mut Status) -> Step<Cluster> {
    let id = &run.spec().cluster_id;
    let cluster = run.cloud.cluster(id).await?.ok_or_else(|| absent(id))?;
    if status.phase == Phase::New {
        status.phase = Phase::Importing;
    }
    Ok(cluster)
}

/// The config's own cluster, which is created if it never was. Applying a manifest again can empty the IDs in the
/// spec at any time, so the tag is what counts.
async fn managed(run: &Run, status: &mut StatusMut<Status>) -> Step<Cluster> {
    let id = &run.spec().cluster_id;
    let found = if id.is_empty() {
        let (own, others): (Vec<_>, Vec<_>) = run.cloud.clusters().await?.into_iter().partition(|it| run.owns(it));
        match own.into_iter().next() {
            None if status.phase == Phase::New => Some(create::cluster(run, &others, status).await?),
            own => own,
        }
    } else {
        run.cloud.cluster(id).await?
    };
    let Some(cluster) = found else {
        run.trust_reads_of(create::CLUSTER)?;
        return Err(absent(id));
    };
    let remedy = format!("set spec.imported, or hand it over by tagging it {OWNER_TAG}={}", run.uid());
    require(run.owns(&cluster), format!("the cluster {id:?} was not created for this config; {remedy}"))?;
    create::record(run, &cluster).await?;
    if status.phase == Phase::New {
        status.phase = Phase::Creating;
    }
    Ok(cluster)
}

fn mirror(cluster: &Cluster, status: &mut Status) {
    let endpoints = &cluster.status.endpoints;
    let external = endpoints.iter().find(|it| it.r#type == "External").and_then(|it| it.url.parse::<Uri>().ok());
    status.cluster_external_ip = external.as_ref().and_then(Uri::host).unwrap_or_default().into();
    status.endpoints.clone_from(endpoints);
    status.available_zone.clone_from(&cluster.spec.az);
}

/// Fails if another config in the namespace has the same `spec.name` and the better claim to it.
pub(super) fn require_own_name(run: &Run, wins: impl Fn(&ClusterConfig) -> bool) -> Step {
    let configs = run.cx.select::<ClusterConfig>(Some(run.cx.key().namespace()), "")?;
    let name = &run.spec().name;
    match configs.iter().find(|it| it.spec.name == *name && it.uid() != run.config.uid() && wins(it)) {
        Some(rival) => Err(Halt::Stuck(format!("spec.name {name:?} is taken by the config {}", rival.name_any()))),
        None => Ok(()),
    }
}

fn seniority(config: &ClusterConfig) -> (Option<jiff::Timestamp>, String) {
    (config.creation_timestamp().map(|time| time.0), config.name_any())
}

fn absent(id: &str) -> Halt {
    Halt::Stuck(format!("the cluster {id:?} does not exist in this project and region"))
}
