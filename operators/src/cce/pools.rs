//! Makes a cluster's node pools those of the spec. Trouble with one pool holds up no other.

use super::{
    api::NodePool,
    cloud::{CloudError, Pool, bodies},
    halt::{Halt, Step},
    run::Run,
};

pub(super) const POOLS: &str = "node-pools";

pub(super) async fn converge(run: &Run, cluster: &str, live: &[Pool]) -> Step {
    let wanted = &run.spec().node_pools;
    let pairs: Vec<_> = wanted.iter().map(|pool| (pool, counterpart(pool, wanted, live))).collect();
    record_ids(run, &pairs).await?;

    let mut tally = Tally::default();
    for (pool, found) in &pairs {
        let Some(found) = found else { continue };
        if pool.name != found.metadata.name {
            // If a manifest then empties the ID, a list with the old name makes the pool look missing.
            run.trust_reads_of(POOLS)?;
            run.announce(POOLS).await?;
        }
        if differs(pool, found) {
            tally
                .note(&pool.name, run.cloud.update_pool(cluster, &found.metadata.uid, bodies::pool_update(pool)).await);
        } else if !found.status.phase.is_empty() {
            tally.failures.push(format!("the node pool {:?} is {}", pool.name, found.status.phase));
        }
    }

    let missing: Vec<_> = pairs.iter().filter(|(_, found)| found.is_none()).map(|(pool, _)| *pool).collect();
    if missing.is_empty() {
        let is_listed = |pool: &Pool| pairs.iter().any(|(_, found)| found.is_some_and(|it| std::ptr::eq(it, pool)));
        for pool in live {
            if !is_listed(pool) {
                tally.note(&pool.metadata.name, run.cloud.delete_pool(cluster, &pool.metadata.uid).await);
            }
        }
    } else {
        // Old pools stay until the new ones exist, so that workloads have somewhere to go.
        run.trust_reads_of(POOLS)?;
        for pool in missing {
            // Each has its own note, since the requests before it may have taken most of a lag.
            run.announce(POOLS).await?;
            tally.note(&pool.name, run.cloud.create_pool(cluster, bodies::pool(pool)).await);
        }
    }
    tally.outcome()
}

/// By ID, and failing that by name among the pools that no other entry claims by ID.
fn counterpart<'a>(pool: &NodePool, wanted: &[NodePool], live: &'a [Pool]) -> Option<&'a Pool> {
    let is_free = |it: &Pool| wanted.iter().all(|other| other.id != it.metadata.uid);
    let by_name = || live.iter().find(|it| it.metadata.name == pool.name && is_free(it));
    live.iter().find(|it| it.metadata.uid == pool.id).or_else(by_name)
}

async fn record_ids(run: &Run, pairs: &[(&NodePool, Option<&Pool>)]) -> Step {
    let mut ids = Vec::new();
    for (index, (pool, found)) in pairs.iter().enumerate() {
        let id = found.map(|found| found.metadata.uid.as_str()).filter(|id| *id != pool.id);
        ids.extend(id.map(|id| (format!("nodePools/{index}/nodePoolID"), id)));
    }
    if ids.is_empty() { Ok(()) } else { run.fill_spec(ids).await }
}

/// With autoscaling the count is the autoscaler's, and without it the limits mean nothing.
fn differs(pool: &NodePool, live: &Pool) -> bool {
    pool.name != live.metadata.name
        || match pool.autoscaling.enable {
            true => pool.autoscaling != live.spec.autoscaling,
            false => live.spec.autoscaling.enable || pool.initial_node_count != live.spec.initial_node_count,
        }
}

#[derive(Default)]
struct Tally {
    failures: Vec<String>,
    /// Whether another look soon may find something new.
    is_moving: bool,
}

impl Tally {
    fn note(&mut self, pool: &str, answer: Result<(), CloudError>) {
        self.is_moving |= answer.as_ref().err().is_none_or(CloudError::is_passing);
        self.failures.extend(answer.err().map(|error| format!("the node pool {pool:?}: {error}")));
    }

    fn outcome(self) -> Step {
        match (self.failures.is_empty(), self.is_moving) {
            (true, false) => Ok(()),
            (true, true) => Err(Halt::Working),
            (false, true) => Err(Halt::Hiccup(self.failures.join("; "))),
            (false, false) => Err(Halt::Stuck(self.failures.join("; "))),
        }
    }
}
