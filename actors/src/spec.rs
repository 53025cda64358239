//! A controller as the actors see it: what it watches, and how it runs.

use std::{fmt, sync::Arc, time::Duration};

use decklog_store::{Cache, Delivery, Key, Kind, LOCAL, Name, Object, Position, Scope, State};
use futures::stream::LocalBoxStream;

use crate::{Backoff, RateLimit};

/// Decides which keys a watch's changes trigger.
pub trait Route: Send + Sync {
    /// False if the change is sure to trigger nothing. It runs none of the app's code, so a supervisor can ask it, and
    /// spare the controller's thread a wake-up.
    fn may_trigger(&self, change: &Change) -> bool;

    /// Whether every change to an object is sure to trigger a key. It runs none of the app's code.
    fn always_triggers(&self, object: &Object, key: &Key) -> bool;

    /// Adds the keys that the change triggers. It runs the app's predicates and map functions.
    fn keys(&self, change: &Change, state: &State, keys: &mut Vec<Key>) -> Result<(), RouteError>;
}

/// Why some of a change's keys are unknown.
#[derive(Debug)]
pub enum RouteError {
    /// A map function read a cache that has yet to be synced.
    Unsynced,
    /// A predicate or a map function failed for this reason.
    Failed(String),
}

/// Opens a stream of generic events, each as its key and its JSON.
pub type Outside = dyn Fn() -> LocalBoxStream<'static, (Key, String)> + Send + Sync;

/// A creation, an update or a removal. Both states have the same UID.
#[derive(Clone, Debug)]
pub struct Change {
    /// The state before, unless the object is new.
    pub old: Option<Arc<Object>>,
    /// The state after, unless the object is gone.
    pub new: Option<Arc<Object>>,
}

impl Change {
    /// The last state that the object had.
    pub fn latest(&self) -> &Arc<Object> {
        self.new.as_ref().or(self.old.as_ref()).expect("a change has a side")
    }
}

/// What a run is about.
#[derive(Clone, Debug)]
pub struct Input {
    /// The key.
    pub key: Key,
    /// The object in the cache when the run started. Only a run with a delivery can lack one.
    pub object: Option<Arc<Object>>,
    /// The event to handle.
    pub delivery: Option<Delivery>,
    /// The last state of the key that a watch brought, if its JSON is still at hand.
    pub arrived: Option<Arrived>,
}

/// An object with the JSON that it came as, which spares its run unpacking it.
#[derive(Clone)]
pub struct Arrived {
    /// The object.
    pub object: Arc<Object>,
    /// Its JSON.
    pub json: Arc<Vec<u8>>,
}

/// Leaves out the content, which may be a Secret's.
impl fmt::Debug for Arrived {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.object.fmt(f)
    }
}

/// Which clusters something applies to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Clusters {
    /// The one that the engine was started on.
    #[default]
    Local,
    /// One that joins under this name. Whatever depends on it waits for it.
    Named(Name),
    /// Each that has joined, as they come and go. One whose name starts with `_` is only for those that name it.
    Joined,
    /// The local one and the [joined](Self::Joined) ones.
    All,
}

impl Clusters {
    /// Whether a cluster of this name is among them.
    pub fn includes(&self, cluster: &str) -> bool {
        match self {
            Self::Local => cluster == LOCAL,
            Self::Named(name) => cluster == &**name,
            Self::Joined => cluster != LOCAL && Self::All.includes(cluster),
            Self::All => !cluster.starts_with('_'),
        }
    }

    /// The name, if it is always the same one cluster.
    pub(crate) fn only(&self) -> Option<&str> {
        match self {
            Self::Local => Some(LOCAL),
            Self::Named(name) => Some(name),
            Self::Joined | Self::All => None,
        }
    }
}

/// A cache that a controller reads or is triggered by.
#[derive(Clone)]
pub struct Source {
    /// Which objects.
    pub scope: Arc<Scope>,
    /// In which clusters.
    pub clusters: Clusters,
    /// Whether these are the objects that the controller runs for.
    pub is_own: bool,
    /// How its changes trigger the controller, if they do.
    pub route: Option<Arc<dyn Route>>,
}

impl Source {
    /// Its cache in a cluster.
    pub fn cache<'a>(&self, state: &'a State, cluster: &str) -> Option<&'a Cache> {
        state.find(cluster, &self.scope).filter(|_| self.clusters.includes(cluster))
    }

    pub(crate) fn is_of(&self, cache: &Cache) -> bool {
        *cache.scope() == self.scope && self.clusters.includes(cache.cluster())
    }

    pub(crate) fn may_trigger(&self, change: &Change) -> bool {
        self.route.as_ref().is_some_and(|route| route.may_trigger(change))
    }

    pub(crate) fn is_confirmed_in(&self, state: &State, cluster: &str, since: Position) -> bool {
        self.cache(state, cluster).is_some_and(|cache| cache.is_confirmed_since(since))
    }
}

/// The newest state that any of these caches has of a key.
pub fn newest<'a>(caches: impl IntoIterator<Item = &'a Cache>, key: &Key) -> Option<&'a Arc<Object>> {
    caches.into_iter().flat_map(|cache| cache.get(key)).max_by_key(|object| object.version())
}

/// Which events a controller's handler takes one by one. The rest are coalesced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Deliveries {
    /// None.
    #[default]
    None,
    /// Deletions, including those that happened while the engine was down.
    Deletions,
    /// Creations, updates and deletions.
    All,
}

/// What holds a controller's runs back.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// How long a key waits after a failure.
    pub backoff: Backoff,
    /// How often keys are retried, in each cluster.
    pub retry_limit: RateLimit,
    /// How often runs start, in all clusters together.
    pub rate_limit: Option<RateLimit>,
    /// How long the changes for a key must pause before it runs.
    pub debounce: Duration,
    /// The least time between the starts of two runs of one key.
    pub min_interval: Duration,
}

impl Default for Pace {
    fn default() -> Self {
        Self {
            backoff: Backoff::RUN,
            retry_limit: RateLimit::RETRIES,
            rate_limit: None,
            debounce: Duration::ZERO,
            min_interval: Duration::ZERO,
        }
    }
}

/// All that the actors know of a controller.
#[derive(Clone)]
pub struct ControllerSpec {
    /// Its name, unique in the engine.
    pub name: Name,
    /// The kind that it runs for.
    pub kind: Kind,
    /// The clusters that it runs for.
    pub clusters: Clusters,
    /// Its caches, its own kind's among them.
    pub sources: Arc<[Source]>,
    /// Which events it takes one by one.
    pub deliveries: Deliveries,
    /// Whether it has work to do for an object besides taking events. If so, a run with no event follows them.
    pub reconciles: bool,
    /// Whether its predicates may drop a creation. A start then does not run every object, and cannot stand in for the
    /// triggers that a crash or a takeover would lose, so they are journaled.
    pub journals_triggers: bool,
    /// Frees what its runs have kept and no longer read. It is called now and then on the controller's thread.
    pub tidy: Arc<dyn Fn() + Send + Sync>,
    /// Where its generic events come from.
    pub streams: Vec<Arc<Outside>>,
    /// How many runs may be under way at once, in each cluster.
    pub concurrency: usize,
    /// Whether a write whose outcome is unknown holds up the next run of any key, and not only of its own.
    pub is_serial: bool,
    /// When a run is cancelled.
    pub timeout: Duration,
    /// What holds its runs back.
    pub pace: Pace,
    /// How often every object is run whether or not it changed.
    pub resync: Option<Duration>,
}

impl ControllerSpec {
    /// The object that a run for this key gets.
    pub fn object<'a>(&self, state: &'a State, key: &Key) -> Option<&'a Arc<Object>> {
        newest(self.own_sources().flat_map(|source| source.cache(state, key.cluster())), key)
    }

    /// Fits a key that came from elsewhere to the controller's one cluster, and to a kind without namespaces.
    pub(crate) fn place(&self, key: Key) -> Key {
        let cluster = self.clusters.only().unwrap_or(key.cluster());
        if self.kind.is_namespaced() { key.in_cluster(cluster) } else { Key::at(cluster, "", key.name()) }
    }

    /// Whether an object gets a run that has no event. Any handler may have put a finalizer on one.
    pub(crate) fn runs_for(&self, object: &Object) -> bool {
        self.reconciles || object.is_terminating()
    }

    pub(crate) fn own_sources(&self) -> impl Iterator<Item = &Source> {
        self.sources.iter().filter(|source| source.is_own)
    }

    /// Whether every cache that runs in `cluster` depend on is confirmed. Other joined clusters hold up nothing.
    pub(crate) fn can_run_in(&self, state: &State, cluster: &str, since: Position) -> bool {
        self.sources.iter().all(|source| match source.clusters.only() {
            Some(only) => source.is_confirmed_in(state, only, since),
            None => !source.clusters.includes(cluster) || source.is_confirmed_in(state, cluster, since),
        })
    }
}
