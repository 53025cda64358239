//! A loopback server that plays the API of one kind from memory, so that it costs far less than its clients.
//!
//! It answers in uncompressed JSON, across all namespaces and with no selectors.

mod api;
mod streams;
#[cfg(test)]
mod tests;

use std::{
    fs,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use anyhow::{Context, Result};
use axum::serve::ListenerExt;
use decklog_cluster::Server;
use serde_json::json;
use tempfile::{NamedTempFile, TempPath};
use tokio::{
    net::TcpListener,
    runtime::{self, Runtime},
    sync::watch,
    time::timeout,
};

use crate::{
    objects::{Change, Objects, Revision},
    process::PATIENCE,
};

/// The resourceVersion of the first list. It has as many digits as in a cluster of some age.
const FIRST_VERSION: u64 = 48_000_000;

/// Stops on drop.
pub(crate) struct Feed {
    runtime: Runtime,
    kubeconfig: TempPath,
    cluster: Arc<Cluster>,
    _tls: Option<Server>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Transport {
    Plain,
    Tls,
}

struct Cluster {
    objects: Arc<Objects>,
    history: watch::Sender<History>,
    progress: watch::Sender<Progress>,
    watched_bytes: AtomicU64,
}

struct History {
    /// By object.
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
    pub(crate) fn start(objects: Arc<Objects>, transport: Transport) -> Result<Self> {
        let current = (0..objects.len() as u64).map(|object| Revision::first(FIRST_VERSION - object)).collect();
        let history = watch::Sender::new(History { current, events: Vec::new(), oldest: FIRST_VERSION });
        let cluster =
            Arc::new(Cluster { objects, history, progress: watch::Sender::default(), watched_bytes: 0.into() });

        let runtime = runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let (routes, kubeconfig) = (api::router(cluster.clone()), NamedTempFile::new()?.into_temp_path());
        if transport == Transport::Tls {
            let server = runtime.block_on(Server::start(routes, 0))?;
            fs::write(&kubeconfig, server.kubeconfig())?;
            return Ok(Self { runtime, kubeconfig, cluster, _tls: Some(server) });
        }
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
        let clusters = json!([{"name": "feed", "cluster": {"server": format!("http://{}", listener.local_addr()?)}}]);
        let contexts = json!([{"name": "feed", "context": {"cluster": "feed"}}]);
        fs::write(
            &kubeconfig,
            json!({"current-context": "feed", "contexts": contexts, "clusters": clusters}).to_string(),
        )?;
        runtime.spawn(axum::serve(listener.tap_io(|stream| _ = stream.set_nodelay(true)), routes).into_future());
        Ok(Self { runtime, kubeconfig, cluster, _tls: None })
    }

    pub(crate) fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// The length of all the events that watches have been sent.
    pub(crate) fn watched_bytes(&self) -> u64 {
        self.cluster.watched_bytes.load(Ordering::Relaxed)
    }

    /// Leaves the last object out of lists. Its first change then creates it.
    pub(crate) fn withhold_last(&self) {
        self.cluster.history.send_modify(|history| _ = history.current.pop());
    }

    pub(crate) fn version(&self) -> u64 {
        self.cluster.history.borrow().version()
    }

    /// How many lists have been started, of any sort.
    pub(crate) fn syncs(&self) -> usize {
        self.cluster.progress.borrow().syncs
    }

    /// Changes these objects, in this order, with one watch event each.
    pub(crate) fn publish(&self, changes: impl IntoIterator<Item = (usize, Change)>) {
        self.cluster.history.send_modify(|history| history.apply(changes));
    }

    /// Changes these objects unseen, ends the watch with a 410, and waits until a watch has started from a new list.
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
        for (object, change) in changes {
            let version = self.version() + 1;
            match self.current.get_mut(object) {
                Some(current) => *current = current.after(change, version),
                None => self.current.push(Revision::first(version)),
            }
            self.events.push((object, self.current[object]));
        }
    }

    /// The event that follows `version`, if there is one yet.
    fn event_after(&self, version: u64) -> Option<(usize, Revision)> {
        self.events.get(version.checked_sub(FIRST_VERSION)? as usize).copied()
    }
}
