//! The programs under test. Each runs in a process of its own, as `decklog-benches contend`.

pub(crate) mod engine;
mod kube_runtime;

use std::{io, path::PathBuf, process, thread};

use anyhow::{Context, Result, bail};
use futures::future::LocalBoxFuture;

use crate::tally;

pub(crate) const CONCURRENCY: u16 = 16;

pub(crate) const CONTENDERS: &[Contender] = &[
    Contender { name: "decklog", side: Side::Ours, run: |job| Box::pin(engine::run(job)) },
    Contender { name: "kube-runtime", side: Side::Peer, run: |job| Box::pin(kube_runtime::run(job)) },
];

pub(crate) struct Contender {
    pub(crate) name: &'static str,
    pub(crate) side: Side,
    /// Watches all Pods and calls [`tally::reconcile`] once a run, [`CONCURRENCY`] at a time. It never finishes.
    run: fn(Job) -> LocalBoxFuture<'static, Result<()>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    Ours,
    Peer,
}

#[derive(clap::Args)]
pub(crate) struct Job {
    contender: String,
    url: String,
    /// An empty folder, which the harness removes.
    state_dir: PathBuf,
    /// Reconcile a known Pod only when its generation changes.
    #[arg(long)]
    filtered: bool,
}

impl Job {
    fn kube_config(&self) -> Result<kube::Config> {
        Ok(kube::Config::new(self.url.parse()?))
    }
}

pub(crate) fn contend(job: Job) -> Result<()> {
    let contender = CONTENDERS.iter().find(|it| it.name == job.contender).context("there is no such contender")?;
    thread::spawn(answer_harness);
    // One thread spends the least CPU on an event.
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on((contender.run)(job))?;
    bail!("{} stopped by itself", contender.name)
}

/// Each line of input is a number of runs, answered with the tally once it is reached. The end of input ends the
/// process, so that it does not outlive the harness.
fn answer_harness() {
    for line in io::stdin().lines().map_while(Result::ok) {
        let runs = line.parse().expect("the harness sends numbers");
        thread::spawn(move || println!("{}", serde_json::json!(tally::wait_for(runs))));
    }
    process::exit(0);
}
