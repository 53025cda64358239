use std::{path::PathBuf, sync::Arc};

use decklog_actors::{Connect, Connector, Host, LeaderElection, StatePlace, Timeouts};
use decklog_store::{Name, SealingKey, journal::Retention, storage::Storage};

/// How and where an [`App`](crate::App) runs.
#[derive(Clone)]
#[must_use]
pub struct Options {
    pub(crate) host: Host,
    pub(crate) state: StatePlace,
    pub(crate) retention: Retention,
    pub(crate) key: Option<SealingKey>,
    pub(crate) election: Option<LeaderElection>,
    pub(crate) timeouts: Timeouts,
    pub(crate) namespaces: Vec<String>,
    pub(crate) labels: String,
    pub(crate) clusters: Vec<(Name, Connect)>,
    pub(crate) cluster_namespace: Option<String>,
    /// Makes the connection to a cluster that a Secret names. A simulation leads it to an embedded cluster.
    pub(crate) connector: Arc<Connector>,
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}

impl Options {
    /// All namespaces, and no state directory.
    pub fn new() -> Self {
        let (state, retention, key, election, timeouts, namespaces, labels, clusters, cluster_namespace) =
            Default::default();
        let connector = Arc::new(Connect::from);
        Self {
            host: Host::real(),
            state,
            retention,
            key,
            election,
            timeouts,
            namespaces,
            labels,
            clusters,
            cluster_namespace,
            connector,
        }
    }

    /// Where the journal and the snapshot are kept. Without it, the engine runs in memory and records nothing.
    pub fn state_dir(self, path: impl Into<PathBuf>) -> Self {
        Self { state: StatePlace::Directory(path.into()), ..self }
    }

    /// Keeps the journal in any storage, in place of a state directory.
    pub fn storage(self, storage: impl Storage + 'static) -> Self {
        Self { state: StatePlace::Storage(Arc::new(storage)), ..self }
    }

    /// How much history the journal keeps.
    pub fn retention(self, retention: Retention) -> Self {
        Self { retention, ..self }
    }

    /// Seals the values that the journal would otherwise withhold, for a [replay](crate::replay::Replay::key) to open.
    pub fn key(self, key: SealingKey) -> Self {
        Self { key: Some(key), ..self }
    }

    /// Acts only while it holds a Lease. Until then it is a standby: its caches are current, and it writes nothing.
    pub fn leader_election(self, election: LeaderElection) -> Self {
        Self { election: Some(election), ..self }
    }

    /// How long the engine waits for things.
    pub fn timeouts(self, timeouts: Timeouts) -> Self {
        Self { timeouts, ..self }
    }

    /// Confines every watch of the local cluster that names no namespace to this one. Repeat it for more.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespaces.push(namespace.into());
        self
    }

    /// Confines every controller to those of its own objects that match this label selector.
    pub fn labels(self, selector: impl Into<String>) -> Self {
        Self { labels: selector.into(), ..self }
    }

    /// Where the [Secrets that name clusters](crate::App::cluster_secrets) are. By default in the operator's own
    /// namespace: its Pod's, or that of its kubeconfig's context.
    pub fn cluster_namespace(self, namespace: impl Into<String>) -> Self {
        Self { cluster_namespace: Some(namespace.into()), ..self }
    }

    /// Another cluster, which joins at the start.
    pub fn cluster(mut self, name: &str, connect: impl Into<Connect>) -> Self {
        self.clusters.push((name.into(), connect.into()));
        self
    }
}
