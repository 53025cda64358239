//! The programs under test. Each runs in a process of its own.

pub(crate) mod engine;
mod kube_runtime;

use std::{io, path::PathBuf, thread, time::Duration};

use anyhow::Result;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::config::Kubeconfig;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::{
    objects::{Shape, Widget, WidgetStatus},
    process,
    tally::{self, Subject},
};

const CONCURRENCY: u16 = 16;
/// The line of input that asks a contender for its CPU time.
pub(crate) const CPU_TIME: &str = "cpu";
/// How many ConfigMaps there are for lookups, and how many of them a run reads.
pub(crate) const SETTINGS: usize = 100;
const READS: usize = 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Side {
    #[default]
    Ours,
    Peer,
}

/// What a contender does. It watches one kind and calls [`tally::reconcile`] once a run, [`CONCURRENCY`] at a time.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Job {
    pub(crate) side: Side,
    pub(crate) shape: Shape,
    pub(crate) kubeconfig: PathBuf,
    pub(crate) state_dir: PathBuf,
    /// Reconcile a known object only when its generation changes.
    pub(crate) is_filtered: bool,
    /// Note when each run starts.
    pub(crate) is_timed: bool,
    /// The server cannot stream a list.
    pub(crate) must_page: bool,
    /// Reconcile Widgets by [lookups](settings_for), and give them a status with this phase.
    pub(crate) phase: Option<String>,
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
    // One thread spends the least CPU on an event.
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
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

/// The ConfigMaps that a Widget's run reads from a cache. It also asks an index for the Widgets of its group.
fn settings_for(widget: &Widget) -> impl Iterator<Item = String> {
    (0..READS).map(|number| format!("settings-{}", (widget.spec.size as usize + 7 * number) % SETTINGS))
}

fn status_of<'a>(
    phase: &str,
    settings: impl Iterator<Item = &'a ConfigMap>,
    group: impl Iterator<Item = &'a Widget>,
) -> WidgetStatus {
    let entries = settings.map(|map| map.data.iter().flatten().count() as u64);
    WidgetStatus { phase: phase.into(), count: entries.chain(group.map(|widget| widget.spec.size)).sum() }
}
