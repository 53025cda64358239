//! The programs under test. Each runs in a process of its own.

pub(crate) mod engine;
pub(crate) mod handlers;
mod kube_runtime;

use std::{io, path::PathBuf, thread, time::Duration};

use anyhow::Result;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::config::Kubeconfig;
use serde::{Deserialize, Serialize};
use tokio::{runtime, sync::oneshot};

use crate::{
    objects::{Shape, Widget},
    process,
    tally::{self, Subject},
};

const CONCURRENCY: u16 = 16;
/// The line of input that asks a contender for its CPU time.
pub(crate) const CPU_TIME: &str = "cpu";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Side {
    #[default]
    Ours,
    Peer,
}

/// What a contender's runs do.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) enum Handler {
    /// Calls [`tally::reconcile`] for objects of the job's shape.
    #[default]
    Plain,
    /// Reconciles Widgets by [lookups](handlers::settings_for), and gives them a status with this phase.
    Lookups { phase: String },
    /// Applies a Deployment for each Site, and sets the Site's status from it.
    Operator,
    /// Lists every Pod for each Widget.
    List,
    /// [Computes](handlers::compute) this many steps for each Widget.
    Compute { steps: u64 },
}

/// What a contender does, [`CONCURRENCY`] runs at a time.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Job {
    pub(crate) side: Side,
    pub(crate) handler: Handler,
    pub(crate) shape: Shape,
    pub(crate) kubeconfig: PathBuf,
    pub(crate) state_dir: PathBuf,
    /// Reconcile a known object only when its generation changes.
    pub(crate) is_filtered: bool,
    /// Note when each run starts.
    pub(crate) is_timed: bool,
    /// The server cannot stream a list.
    pub(crate) must_page: bool,
    /// How long each run waits. This and the rest are for Decklog alone.
    pub(crate) pause: Duration,
    pub(crate) more_controllers: usize,
    pub(crate) more_clusters: usize,
    pub(crate) journal_bytes: Option<u64>,
}

impl Job {
    async fn kube_config(&self) -> Result<kube::Config> {
        let config =
            kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(&self.kubeconfig)?, &Default::default()).await;
        let mut config = config?;
        // kube takes this from HTTPS_PROXY.
        config.proxy_url = None;
        Ok(config)
    }

    async fn run<K: Subject>(self, stop: impl Future) -> Result<()> {
        match self.side {
            Side::Ours => engine::run::<K>(self, stop).await,
            Side::Peer => tokio::select! {
                ended = kube_runtime::run::<K>(self) => ended,
                _ = stop => Ok(()),
            },
        }
    }
}

pub(crate) fn contend(job: Job) -> Result<()> {
    let (is_needed, stop) = oneshot::channel::<()>();
    thread::spawn(move || {
        answer_harness();
        drop(is_needed);
    });
    let mut runtime = match (job.side, &job.handler) {
        // kube-runtime spawns each run, so this gives it every core. Decklog starts its own threads.
        (Side::Peer, Handler::Compute { .. }) => runtime::Builder::new_multi_thread(),
        // One thread spends the least CPU on an event.
        _ => runtime::Builder::new_current_thread(),
    };
    runtime.enable_all().build()?.block_on(async {
        match job.shape {
            Shape::Pod => job.run::<Pod>(stop).await,
            Shape::Widget => job.run::<Widget>(stop).await,
            Shape::ConfigMap => job.run::<ConfigMap>(stop).await,
        }
    })
}

/// Each line of input is [`CPU_TIME`], or a number of runs, which is answered with the tally once it is reached. The
/// end of input ends the process, so that it does not outlive the harness.
fn answer_harness() {
    for line in io::stdin().lines().map_while(Result::ok) {
        if line == CPU_TIME {
            println!("{}", serde_json::json!(process::own_cpu_time()));
            continue;
        }
        let runs = line.parse().expect("the harness sends numbers");
        thread::spawn(move || println!("{}", serde_json::json!(tally::wait_for(runs))));
    }
}
