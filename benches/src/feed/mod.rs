//! A loopback server that plays the Pod API from memory, so that it costs far less than the contenders that read it.
//!
//! It answers in uncompressed JSON over plain HTTP. It serves Pods across all namespaces, with no selectors.

mod api;
mod streams;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::serve::ListenerExt;
use tokio::{
    net::TcpListener,
    runtime::{self, Runtime},
    sync::watch,
    time::timeout,
};

use crate::{
    pods::{Change, Pods, Revision},
    process::PATIENCE,
};

/// The resourceVersion of the first list. It has as many digits as in a cluster of some age.
const FIRST_VERSION: u64 = 48_000_000;

/// Stops on drop.
pub(crate) struct Feed {
    runtime: Runtime,
    url: String,
    cluster: Arc<Cluster>,
}

struct Cluster {
    pods: Arc<Pods>,
    history: watch::Sender<History>,
    progress: watch::Sender<Progress>,
}

struct History {
    /// By Pod.
    current: Vec<Revision>,
    /// Event `n` has the version `FIRST_VERSION + n + 1`.
    events: Vec<(usize, Revision)>,
    /// A watch from before this version has expired.
    oldest: u64,
}

/// What the feed has seen of its client.
#[derive(Default)]
struct Progress {
    syncs: usize,
    /// The latest version from which a watch has started.
    watched_from: u64,
}

impl Feed {
    pub(crate) fn start(pods: Arc<Pods>) -> Result<Self> {
        let current = (0..pods.len() as u64).map(|pod| Revision::first(FIRST_VERSION - pod)).collect();
        let history = watch::Sender::new(History { current, events: Vec::new(), oldest: FIRST_VERSION });
        let cluster = Arc::new(Cluster { pods, history, progress: watch::Sender::default() });

        let runtime = runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
        let url = format!("http://{}", listener.local_addr()?);
        let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
        runtime.spawn(axum::serve(listener, api::router(cluster.clone())).into_future());
        Ok(Self { runtime, url, cluster })
    }

    pub(crate) fn url(&self) -> &str {
        &self.url
    }

    /// How many lists have been started, of any sort.
    pub(crate) fn syncs(&self) -> usize {
        self.cluster.progress.borrow().syncs
    }

    /// Changes these Pods, in this order, with one watch event each.
    pub(crate) fn publish(&self, changes: impl IntoIterator<Item = (usize, Change)>) {
        self.cluster.history.send_modify(|history| history.apply(changes));
    }

    /// Changes these Pods unseen, ends the watch with a 410, and waits until a watch has started from a new list.
    pub(crate) fn force_relist(&self, changes: impl IntoIterator<Item = (usize, Change)>) -> Result<()> {
        self.cluster.history.send_modify(|history| {
            history.apply(changes);
            history.oldest = history.version();
        });
        let oldest = self.cluster.history.borrow().oldest;
        let mut progress = self.cluster.progress.subscribe();
        let watching = progress.wait_for(|progress| progress.watched_from >= oldest);
        self.runtime
            .block_on(async { timeout(PATIENCE, watching).await })
            .context("no new watch followed the 410")??;
        Ok(())
    }
}

impl History {
    fn version(&self) -> u64 {
        FIRST_VERSION + self.events.len() as u64
    }

    fn apply(&mut self, changes: impl IntoIterator<Item = (usize, Change)>) {
        for (pod, change) in changes {
            self.current[pod] = self.current[pod].after(change, self.version() + 1);
            self.events.push((pod, self.current[pod]));
        }
    }

    /// The event that follows `version`, if there is one yet.
    fn event_after(&self, version: u64) -> Option<(usize, Revision)> {
        self.events.get(version.checked_sub(FIRST_VERSION)? as usize).copied()
    }
}
