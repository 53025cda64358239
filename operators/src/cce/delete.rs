//! The finalizer: deletes the cluster, and then whatever else was made for it.

use std::sync::Arc;

use decklog::{Action, Context, Result};

use super::{
    api::{ClusterConfig, Status},
    cloud::Cluster,
    create,
    halt::{Halt, Pace, Step, require},
    intent,
    network::{self, Part},
    run::{OWNER_TAG, Run},
};

pub(super) async fn finalize(config: Arc<ClusterConfig>, cx: Context, pace: Pace) -> Result<Action> {
    if config.spec.imported || !intent::has_begun(&config) {
        return Ok(Action::done());
    }
    let mut status = config.status.clone().unwrap_or_default();
    let Err(halt) = everything(config.clone(), &mut status, cx.clone(), pace).await else { return Ok(Action::done()) };
    status.failure_message = halt.failure().unwrap_or_default();
    cx.set_status(&config, &status).await?;
    Ok(Action::requeue_after(halt.delay(pace)?))
}

async fn everything(config: Arc<ClusterConfig>, status: &mut Status, cx: Context, pace: Pace) -> Step {
    let run = &Run::new(config, cx, pace)?;
    // From here on, whatever a list lacks is gone.
    run.trust_reads_of(create::CLUSTER)?;
    Part::IN_ORDER_OF_DELETION.into_iter().try_for_each(|part| run.trust_reads_of(part.label()))?;

    let clusters = run.cloud.clusters().await?;
    if let Some(own) = clusters.iter().find(|cluster| run.owns(cluster)) {
        cluster(run, own).await?;
        return Err(Halt::Working);
    }
    let id = &run.spec().cluster_id;
    let has_parts = Part::IN_ORDER_OF_DELETION.into_iter().any(|part| !part.id(status).is_empty());
    let subnet = &run.spec().host_network.subnet_id;
    // Upstream sets no tag, so this may be a cluster that it made for the config.
    let is_on_its_network =
        |cluster: &Cluster| has_parts || (!subnet.is_empty() && cluster.spec.host_network.subnet == *subnet);
    let remedy = format!("tag it {OWNER_TAG}={} to delete it, or set spec.imported to keep it", run.uid());
    require(
        !clusters.iter().any(|cluster| cluster.metadata.uid == *id && is_on_its_network(cluster)),
        format!("the cluster {id:?} lacks this config's tag, and may be using its network; {remedy}"),
    )?;
    network::delete(run, status).await
}

async fn cluster(run: &Run, cluster: &Cluster) -> Step {
    let id = &cluster.metadata.uid;
    let is_changing = |phase: &String| matches!(phase.as_str(), "Build" | "Installing" | "Upgrading" | "Deleting");
    if !cluster.is_busy() && !run.cloud.node_phases(id).await?.iter().any(is_changing) {
        run.cloud.delete_cluster(id).await?;
    }
    Ok(())
}
