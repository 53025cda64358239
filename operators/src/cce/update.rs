//! Brings an available cluster to its spec, one kind of change at a time.

use super::{
    api::{Phase, Status},
    cloud::{Cluster, Operation, bodies},
    cluster::require_own_name,
    halt::{Halt, Step, require},
    network, pools,
    run::Run,
    validate::release,
};

pub(super) async fn cluster(run: &Run, cluster: &Cluster, status: &mut Status) -> Step {
    let (spec, id) = (run.spec(), &cluster.metadata.uid);
    follow(run, Operation::Upgrade, id, &mut status.upgrade_task_id).await?;
    follow(run, Operation::Resize, id, &mut status.resize_job_id).await?;
    let pools = run.cloud.pools(id).await?;
    if pools.iter().any(|pool| matches!(pool.status.phase.as_str(), "Synchronizing" | "Synchronized" | "Deleting")) {
        return Err(Halt::Working);
    }

    let (current, wanted) = (release(&cluster.spec.version)?, release(&spec.version)?);
    require(wanted >= current, format!("cannot downgrade from {} to {}", cluster.spec.version, spec.version))?;
    if wanted > current {
        status.upgrade_task_id = run.once(Operation::Upgrade.name(), run.cloud.upgrade(id, &spec.version)).await?;
        return Err(Halt::Working);
    }
    if spec.flavor != cluster.spec.flavor {
        status.resize_job_id = run.once(Operation::Resize.name(), run.cloud.resize(id, bodies::resize(spec))).await?;
        return Err(Halt::Working);
    }
    describe(run, cluster).await?;
    pools::converge(run, id, &pools).await?;
    if status.phase == Phase::Active { Ok(()) } else { network::delete_doubles(run, status).await }
}

/// Waits for an upgrade or a resize, and forgets it once it has ended. One that failed is sent again after a pause.
async fn follow(run: &Run, operation: Operation, cluster: &str, id: &mut String) -> Step {
    if id.is_empty() {
        return Ok(());
    }
    let failure = match run.cloud.progress(operation, cluster, id).await? {
        // The cloud forgets old tasks, and is slow to show new ones.
        None => run.trust_reads_of(operation.name()).map(|()| None)?,
        Some(progress) if progress.phase == "Success" => None,
        Some(progress) if progress.phase == "Failed" => Some(progress.reason),
        Some(_) => return Err(Halt::Working),
    };
    let id = std::mem::take(id);
    // The cluster was read before its task, so it has to be read again.
    let Some(reason) = failure else { return Err(Halt::Soon) };
    Err(Halt::Stuck(format!("the {} {id} failed {reason}", operation.name()).trim_end().into()))
}

async fn describe(run: &Run, cluster: &Cluster) -> Step {
    let (spec, names) = (run.spec(), &cluster.metadata);
    let is_renamed = spec.name != *if names.alias.is_empty() { &names.name } else { &names.alias };
    let group = &spec.host_network.security_group;
    let has_new_group = !group.is_empty() && *group != cluster.spec.host_network.security_group;
    if is_renamed {
        require_own_name(run, |_| true)?;
    }
    if is_renamed || has_new_group || spec.description != cluster.spec.description {
        run.cloud.update_cluster(&names.uid, bodies::cluster_update(spec)).await?;
        return Err(Halt::Soon);
    }
    Ok(())
}
