//! The twenty-Website scenario: simulated with faults and every check, and on a real API server with neither.
//!
//! The simulation is timed by CPU, so its figure is for one core. The real server is timed by the clock, once it is
//! warm, from the engine's start until the last change has had its effect.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use decklog::Options;
use decklog_tests::{
    Server, ServerOptions,
    website::{
        Website,
        scenarios::{self, FEW, SITES, site, twenty_sites},
    },
};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Service};
use kube::{
    Api, CustomResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams},
};

use super::Input;
use crate::{contenders::Side, process, report::Row};

const SEEDS_PER_ROUND: u64 = 20;
const POLL: Duration = Duration::from_millis(20);
/// The garbage collector looks for new kinds every 30 s.
const PATIENCE: Duration = Duration::from_secs(120);

/// The real server's row is absent where there is none to start.
pub(super) fn measure(&Input { rounds, repeats, .. }: &Input) -> Result<Vec<Row>> {
    let mut row = Row::rate("20 Websites, simulated (peer: a real server)", "trials/s", 100.0);
    for _ in 0..repeats {
        let before = process::own_cpu_time();
        let report = twenty_sites().chaos(0..SEEDS_PER_ROUND * rounds as u64);
        ensure!(report.passed(), "{report}");
        row.add(Side::Ours, report.trials as f64 / (process::own_cpu_time() - before).as_secs_f64());
    }
    let mut per_core = row.renamed("20 Websites, simulated on one core (peer: the goal)", 1.0);
    per_core.add(Side::Peer, 50.0);
    // The wait for its garbage collector alone would use up a quick look.
    if repeats == 1 {
        return Ok(vec![per_core]);
    }
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let options = ServerOptions { controllers: true, ..ServerOptions::default() };
        let Some(server) = Server::start(options).await else { return Ok(vec![per_core]) };
        server.install_crd(&Website::crd()).await;
        for repeat in 0..=repeats {
            let took = play(&server).await?;
            if repeat > 0 {
                row.add(Side::Peer, took.as_secs_f64().recip());
            }
        }
        Ok(vec![per_core, row])
    })
}

async fn play(server: &Server) -> Result<Duration> {
    let (namespace, state) = (server.namespace("sites").await, tempfile::tempdir()?);
    let sites = Api::<Website>::namespaced(server.client(), &namespace);
    let deployments = Api::<Deployment>::namespaced(server.client(), &namespace);
    let services = Api::<Service>::namespaced(server.client(), &namespace);
    let apply = async |number: usize, replicas| {
        let name = format!("site-{number}");
        sites.patch(&name, &PatchParams::apply("user"), &Patch::Apply(site(&name, replicas))).await
    };
    let began = Instant::now();
    let settle = async |count| loop {
        let all = ListParams::default();
        let is_served =
            |site: &Website| site.status.as_ref().is_some_and(|it| it.observed_generation == site.metadata.generation);
        if sites.list(&all).await?.iter().all(is_served)
            && deployments.list_metadata(&all).await?.items.len() == count
            && services.list_metadata(&all).await?.items.len() == count
        {
            return Ok(());
        }
        ensure!(began.elapsed() < PATIENCE, "the real server did not settle");
        tokio::time::sleep(POLL).await;
    };

    let options = Options::new().state_dir(state.path()).namespace(&namespace);
    let engine = scenarios::app().start(server.config(), options).await?;
    for number in 0..SITES {
        apply(number, 1).await?;
    }
    settle(SITES).await?;
    for number in 0..FEW {
        apply(number, 3).await?;
        sites.delete(&format!("site-{}", SITES - 1 - number), &DeleteParams::background()).await?;
    }
    settle(SITES - FEW).await?;
    let took = began.elapsed();
    engine.shutdown().await;
    // Each repeat finds the cluster as the one before did.
    sites.delete_collection(&DeleteParams::background(), &ListParams::default()).await?;
    settle(0).await.map(|()| took)
}
