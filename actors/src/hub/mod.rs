//! Keeps the supervisors and handler actors that the controllers and clusters call for, and no others.

mod clusters;

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use decklog_store::{Availability, CacheId, LOCAL, Name, Record, Scope};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::spawn_local,
    time::{self, Instant},
};

use crate::{
    ClusterStatus, Connect, ControllerSpec, Handler, Registry, Source, StartError,
    api::Connection,
    contain::{Task, supervise},
    handler::{self, Desk, HEARTBEAT, Phase},
    host::bounded,
    registry::Kubeconfigs,
    supervisor::{Feed, Health, KindSupervisor, Subscriber},
    world::{FeedId, World},
};

/// How long a cache from before the restart is kept for a controller or cluster that has yet to be added, and a removed
/// controller's pending work for its return.
const UNCLAIMED: Duration = Duration::from_secs(600);
/// How long cancelled runs get to unwind. Only a blocked thread needs more.
const UNWINDING: Duration = Duration::from_secs(1);

pub(crate) type Reply = oneshot::Sender<Result<(), StartError>>;

pub(crate) enum Command {
    Add(ControllerSpec, Arc<Handler>, Reply),
    Remove(Name, Reply),
    Join(Name, Connect, Reply),
    Leave(Name, Reply),
    Stop,
}

/// What the hub tells other threads.
#[derive(Default)]
pub(crate) struct Overview {
    pub(crate) caches: Vec<(CacheId, Arc<Mutex<Health>>)>,
    pub(crate) clusters: Vec<ClusterStatus>,
    pub(crate) is_ready: bool,
}

pub(crate) struct Hub {
    world: Arc<World>,
    /// Caches that the host reads or the journal is to follow, whatever the controllers need.
    sources: Vec<Source>,
    feeds: BTreeMap<FeedId, (Rc<Feed>, Task)>,
    /// What controllers were last told about each feed of a joined cluster.
    noticed: BTreeMap<FeedId, Availability>,
    clusters: BTreeMap<Name, ClusterStatus>,
    registry: Option<Rc<Registry>>,
    /// Absent until the registry has been synced.
    kubeconfigs: Option<Kubeconfigs>,
    synced: watch::Sender<()>,
    overview: watch::Sender<Overview>,
    blocked: BTreeSet<Name>,
    /// When each removed controller loses its pending work.
    removed: BTreeMap<Name, Instant>,
}

impl Hub {
    pub(crate) fn new(
        world: Arc<World>,
        mut sources: Vec<Source>,
        registry: Option<Registry>,
        overview: watch::Sender<Overview>,
    ) -> Self {
        match &registry {
            Some(registry) => sources.push(registry.secrets.clone()),
            None => world.know_clusters(),
        }
        Self {
            world,
            sources,
            feeds: BTreeMap::new(),
            noticed: BTreeMap::new(),
            clusters: BTreeMap::new(),
            registry: registry.map(Rc::new),
            kubeconfigs: None,
            synced: watch::Sender::new(()),
            overview,
            blocked: BTreeSet::new(),
            removed: BTreeMap::new(),
        }
    }

    /// Carries out commands until it is told to stop or nobody is left to tell it, and then drains.
    pub(crate) async fn run(mut self, mut commands: mpsc::UnboundedReceiver<Command>) {
        let mut term = self.world.leadership.term();
        self.arrange();
        let mut synced = self.synced.subscribe();
        let mut tidy_at = Some(Instant::now() + UNCLAIMED);
        loop {
            let retire_at = self.removed.values().min().copied();
            tokio::select! {
                biased;
                command = commands.recv() => match command {
                    Some(Command::Stop) | None => break,
                    Some(command) => self.obey(command),
                },
                () = self.world.leadership.changed_from(term) => {
                    term = self.world.leadership.term();
                    // A new leader syncs before its first run, since its watches may lag behind the last one's writes.
                    self.drop_feeds(|_| term.is_some());
                    self.arrange();
                }
                _ = synced.changed() => self.publish().await,
                () = time::sleep_until(tidy_at.unwrap_or_else(Instant::now)), if tidy_at.is_some() && self.world.knows_clusters() => {
                    tidy_at = None;
                    self.close_unclaimed_caches();
                }
                () = time::sleep_until(retire_at.unwrap_or_else(Instant::now)), if retire_at.is_some() => self.retire(),
                () = time::sleep(HEARTBEAT), if self.world.host.has_threads() => self.report_blocked_threads(),
            }
        }
        let desks = self.world.desks.read().values().cloned().collect::<Vec<_>>();
        futures::future::join_all(desks.iter().map(|desk| drain(desk, self.world.timeouts.drain))).await;
    }

    fn obey(&mut self, command: Command) {
        let (result, reply) = match command {
            Command::Add(spec, handler, reply) => (self.add(spec, handler), reply),
            Command::Join(cluster, connect, reply) => (self.join(cluster, connect), reply),
            Command::Leave(cluster, reply) => (self.leave(&cluster), reply),
            Command::Remove(name, reply) => return self.remove(name, reply),
            Command::Stop => return,
        };
        self.arrange();
        reply.send(result).ok();
    }

    pub(crate) fn add(&mut self, spec: ControllerSpec, handler: Arc<Handler>) -> Result<(), StartError> {
        let name = spec.name.clone();
        if self.world.desks.read().contains_key(&name) {
            return Err(StartError::Misuse(format!("two controllers are named {name:?}; give each its own name")));
        }
        let (world, desk) = (self.world.clone(), Arc::new(Desk::new(spec, handler)));
        let served = desk.clone();
        self.world.host.isolate(&name, move || handler::serve(world, served)).map_err(StartError::Thread)?;
        self.world.desks.write().insert(name, desk);
        Ok(())
    }

    /// The controller keeps its name and its caches until its runs are over.
    fn remove(&mut self, name: Name, reply: Reply) {
        let Some(desk) = self.world.desks.read().get(&name).cloned() else {
            return drop(reply.send(Err(StartError::Misuse(format!("no controller is named {name:?}")))));
        };
        self.removed.insert(name, Instant::now() + UNCLAIMED);
        let (world, changed) = (self.world.clone(), self.synced.clone());
        spawn_local(async move {
            drain(&desk, world.timeouts.drain).await;
            world.desks.write().retain(|_, other| !Arc::ptr_eq(other, &desk));
            changed.send_replace(());
            reply.send(Ok(())).ok();
        });
    }

    /// Has the caches of some clusters synced anew, by the supervisors that the next arrangement starts.
    fn drop_feeds(&mut self, of: impl Fn(&Name) -> bool) {
        self.feeds.retain(|(cluster, _), _| !of(cluster));
        self.world.health.write().retain(|(cluster, _), _| !of(cluster));
        self.noticed
            .iter_mut()
            .filter(|((cluster, _), _)| of(cluster))
            .for_each(|(_, seen)| *seen = Availability::Syncing);
    }

    fn arrange(&mut self) {
        let (connections, desks) = (self.world.connections.read().clone(), self.world.desks.read().clone());
        let mut unwanted = std::mem::take(&mut self.feeds);
        let of_controllers =
            desks.values().flat_map(|desk| desk.spec.sources.iter().map(move |source| (Some(desk), source)));
        for (desk, source) in of_controllers.chain(self.sources.iter().map(|source| (None, source))) {
            for connection in connections.values().filter(|connection| source.clusters.includes(&connection.cluster)) {
                let id = (connection.cluster.clone(), source.scope.clone());
                let is_registry = self.registry.as_ref().is_some_and(|registry| registry.secrets.scope == source.scope);
                let (feed, _) = self.feeds.entry(id.clone()).or_insert_with(|| {
                    let kept = unwanted.remove(&id).inspect(|(feed, _)| feed.subscribers.borrow_mut().clear());
                    kept.unwrap_or_else(|| {
                        start_feed(&self.world, connection, &source.scope, &self.synced, is_registry)
                    })
                });
                feed.subscribers
                    .borrow_mut()
                    .extend(desk.map(|desk| Subscriber { desk: desk.clone(), source: source.clone() }));
            }
        }
        for (feed, _) in unwanted.into_values() {
            self.world.journal.append(Record::Closed(feed.cache));
        }
        *self.world.health.write() =
            self.feeds.iter().map(|(id, (feed, _))| (id.clone(), feed.health.clone())).collect();
        for desk in desks.values() {
            desk.keep_lanes(connections.keys());
            desk.open_lanes(&self.world);
        }
        self.announce();
    }

    /// A sync has finished or failed, a kubeconfig Secret has changed, or a controller has finished.
    async fn publish(&mut self) {
        let is_gone = |subscriber: &Subscriber| subscriber.desk.phase.get() != Phase::Working;
        if self.follow_registry().await
            || self.feeds.values().any(|(feed, _)| feed.subscribers.borrow().iter().any(is_gone))
        {
            self.arrange();
        }
        self.notice_availability();
        self.announce();
    }

    /// The engine is ready when every cache of the local cluster, and of those asked for by name, is confirmed.
    fn announce(&self) {
        let (state, desks) = (self.world.journal.view(), self.world.desks.read());
        let mut sources = desks.values().flat_map(|desk| &desk.spec.sources).chain(&self.sources);
        let is_ready = self.world.knows_clusters()
            && sources.all(|source| {
                let cluster = source.clusters.only().unwrap_or(LOCAL);
                !source.clusters.includes(cluster) || source.is_confirmed_in(&state, cluster, 0)
            });
        let caches = self.feeds.values().map(|(feed, _)| (feed.cache, feed.health.clone())).collect();
        let clusters = self.clusters.values().cloned().collect();
        if !self.overview.send_replace(Overview { caches, clusters, is_ready }).is_ready && is_ready {
            tracing::info!("caches synced");
        }
    }

    fn close_unclaimed_caches(&self) {
        let state = self.world.journal.view();
        for cache in
            state.caches().filter(|cache| !self.feeds.contains_key(&(cache.cluster().clone(), cache.scope().clone())))
        {
            self.world.journal.append(Record::Closed(cache.id()));
        }
        // A cluster that left while the engine was down still has its pending work.
        let is_absent = |cluster: &&Name| !self.world.connections.read().contains_key(*cluster);
        for cluster in state.clusters().filter(is_absent) {
            self.world.journal.append(Record::Left(cluster.clone()));
        }
    }

    /// Drops the pending work of removed controllers that have not come back.
    fn retire(&mut self) {
        for (name, _) in self.removed.extract_if(.., |_, due| *due <= Instant::now()) {
            if !self.world.desks.read().contains_key(&name) && self.world.journal.view().work(&name).next().is_some() {
                self.world.journal.append(Record::Retired(name));
            }
        }
    }

    fn report_blocked_threads(&mut self) {
        let after = self.world.timeouts.blocked;
        for (name, desk) in self.world.desks.read().iter() {
            if !desk.is_blocked(after) {
                self.blocked.remove(name);
            } else if self.blocked.insert(name.clone()) {
                let running = desk.status(after).running;
                tracing::error!(
                    controller = &**name,
                    ?running,
                    "a handler has blocked its thread for over {after:?}; move blocking work to `spawn_blocking` in an effect"
                );
            }
        }
    }
}

fn start_feed(
    world: &Arc<World>,
    connection: &Connection,
    scope: &Arc<Scope>,
    synced: &watch::Sender<()>,
    is_registry: bool,
) -> (Rc<Feed>, Task) {
    let mut journal = world.journal.lock();
    let known = journal.state().find(&connection.cluster, scope).map(|cache| cache.id());
    let cache = known.unwrap_or_else(|| {
        journal.append(Record::Opened { cluster: connection.cluster.clone(), scope: scope.clone() })
    });
    let (subscribers, health) = Default::default();
    let (world, connection, scope, synced) = (world.clone(), connection.clone(), scope.clone(), synced.clone());
    let what = format!("the supervisor of {scope}");
    let feed = Rc::new(Feed { world, connection, cache, scope, subscribers, health, synced, is_registry });
    let shared = feed.clone();
    (feed, Task(spawn_local(supervise(what, move || KindSupervisor(shared.clone())))))
}

async fn drain(desk: &Desk, patience: Duration) {
    for (next, patience) in [(Phase::Draining, bounded(patience)), (Phase::Cancelling, UNWINDING)] {
        desk.phase.update(|phase| next.max(phase));
        time::timeout(patience, desk.phase.until(|phase| phase == Phase::Stopped)).await.ok();
    }
}
