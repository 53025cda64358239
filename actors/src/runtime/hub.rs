//! Keeps the supervisors and controllers that the app and its clusters call for, and no others.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use decklog_store::{Availability, LOCAL, Name, Record, Scope};
use futures::{FutureExt, StreamExt, future::LocalBoxFuture, stream::FuturesUnordered};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::{self, Instant},
};

use super::StartError;
use crate::{
    ClusterStatus, Connect, ControllerSpec, Handler, Registry, Source, Timeouts,
    client::Connection,
    clusters::Kubeconfigs,
    contain::Task,
    controller::{ControllerHandle, HEARTBEAT, Instruction},
    run::Environment,
    supervisor::{self, KindSupervisor, Subscribe, Subscriber, SupervisorHandle},
};

/// How long a cache from before the restart is kept for a controller or cluster that has yet to be added, and a removed
/// controller's pending work for its return.
const UNCLAIMED: Duration = Duration::from_secs(600);

pub(super) type Reply = oneshot::Sender<Result<(), StartError>>;
/// A cache, by its cluster and scope.
pub(super) type CacheKey = (Name, Arc<Scope>);

pub(super) enum Command {
    Add(ControllerSpec, Arc<Handler>, Reply),
    Remove(Name, Reply),
    Join(Name, Connect, Reply),
    Leave(Name, Reply),
    Stop,
}

/// What the hub tells other threads.
#[derive(Clone, Default)]
pub(super) struct Overview {
    pub(super) supervisors: Vec<SupervisorHandle>,
    pub(super) controllers: Vec<ControllerHandle>,
    pub(super) clusters: Vec<ClusterStatus>,
    pub(super) is_ready: bool,
}

pub(super) struct Hub {
    pub(super) environment: Arc<Environment>,
    pub(super) timeouts: Timeouts,
    /// Caches that the host reads or the journal is to follow, whatever the controllers need.
    sources: Vec<Source>,
    pub(super) supervisors: BTreeMap<CacheKey, Supervised>,
    pub(super) controllers: BTreeMap<Name, ControllerHandle>,
    /// Controllers that are being removed. Each keeps its name and its caches until its runs are over.
    draining: FuturesUnordered<LocalBoxFuture<'static, (ControllerHandle, Reply)>>,
    /// What controllers were last told about each cache of a joined cluster.
    pub(super) noticed: BTreeMap<CacheKey, Availability>,
    pub(super) clusters: BTreeMap<Name, ClusterStatus>,
    pub(super) registry: Option<Rc<Registry>>,
    /// Absent until the registry has been synced.
    pub(super) kubeconfigs: Option<Kubeconfigs>,
    synced: watch::Sender<()>,
    overview: watch::Sender<Overview>,
    blocked: BTreeSet<Name>,
    /// When each removed controller loses its pending work.
    removed: BTreeMap<Name, Instant>,
}

/// A supervisor, which stops when this is dropped.
pub(super) struct Supervised {
    pub(super) handle: SupervisorHandle,
    pub(super) subscribers: Vec<Subscriber>,
    _task: Task,
}

/// A cache that something reads.
struct Wanted {
    connection: Connection,
    subscribers: Vec<Subscriber>,
    /// Caches start in the order in which they were declared.
    rank: usize,
}

impl Hub {
    pub(super) fn new(
        environment: Arc<Environment>,
        timeouts: Timeouts,
        mut sources: Vec<Source>,
        registry: Option<Registry>,
        overview: watch::Sender<Overview>,
    ) -> Self {
        match &registry {
            Some(registry) => sources.push(registry.secrets.clone()),
            None => environment.clusters.complete(),
        }
        Self {
            environment,
            timeouts,
            sources,
            supervisors: BTreeMap::new(),
            controllers: BTreeMap::new(),
            draining: FuturesUnordered::new(),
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
    ///
    /// It calls `started` once every controller can be reached.
    pub(super) async fn run(mut self, mut commands: mpsc::UnboundedReceiver<Command>, started: impl FnOnce()) {
        let environment = self.environment.clone();
        let mut term = environment.leadership.term();
        let mut synced = self.synced.subscribe();
        self.arrange().await;
        started();
        let mut tidy_at = Some(Instant::now() + UNCLAIMED);
        loop {
            let retire_at = self.removed.values().min().copied();
            tokio::select! {
                biased;
                command = commands.recv() => match command {
                    Some(Command::Stop) | None => break,
                    Some(command) => self.obey(command).await,
                },
                () = environment.leadership.changed_from(term) => {
                    term = environment.leadership.term();
                    // A new leader syncs before its first run, since its watches may lag behind the last one's writes.
                    self.stop_supervisors(|_| term.is_some());
                    self.arrange().await;
                }
                Some((controller, reply)) = self.draining.next() => {
                    self.forget(&controller).await;
                    reply.send(Ok(())).ok();
                }
                _ = synced.changed() => self.publish().await,
                () = sleep_until(tidy_at.filter(|_| environment.clusters.is_complete())) => {
                    tidy_at = None;
                    self.close_unclaimed_caches();
                }
                () = sleep_until(retire_at) => self.retire(),
                () = time::sleep(HEARTBEAT), if environment.host.has_threads() => self.report_blocked_threads(),
            }
        }
        futures::future::join_all(self.controllers.values().map(|it| it.drain(self.timeouts.drain))).await;
        while let Some((_, reply)) = self.draining.next().await {
            reply.send(Ok(())).ok();
        }
    }

    async fn obey(&mut self, command: Command) {
        let (result, reply) = match command {
            Command::Add(spec, handler, reply) => (self.add(spec, handler), reply),
            Command::Join(cluster, connect, reply) => (self.join(cluster, connect), reply),
            Command::Leave(cluster, reply) => (self.leave(&cluster), reply),
            Command::Remove(name, reply) => return self.remove(name, reply),
            Command::Stop => return,
        };
        self.arrange().await;
        reply.send(result).ok();
    }

    pub(super) fn add(&mut self, spec: ControllerSpec, handler: Arc<Handler>) -> Result<(), StartError> {
        let name = spec.name.clone();
        if self.controllers.contains_key(&name) {
            return Err(StartError::Misuse(format!("two controllers are named {name:?}; give each its own name")));
        }
        let controller =
            ControllerHandle::start(self.environment.clone(), spec, handler).map_err(StartError::Thread)?;
        self.controllers.insert(name, controller);
        Ok(())
    }

    fn remove(&mut self, name: Name, reply: Reply) {
        let Some(controller) = self.controllers.get(&name).cloned() else {
            reply.send(Err(StartError::Misuse(format!("no controller is named {name:?}")))).ok();
            return;
        };
        self.removed.insert(name, Instant::now() + UNCLAIMED);
        let patience = self.timeouts.drain;
        let drained = async move {
            controller.drain(patience).await;
            (controller, reply)
        };
        self.draining.push(drained.boxed_local());
    }

    /// Lets go of a controller that has drained. Another may have its name by now.
    async fn forget(&mut self, controller: &ControllerHandle) {
        self.controllers.retain(|_, other| !Arc::ptr_eq(&other.inbox, &controller.inbox));
        self.arrange().await;
    }

    /// Has the caches of some clusters synced anew, by the supervisors that the next arrangement starts.
    pub(super) fn stop_supervisors(&mut self, of: impl Fn(&Name) -> bool) {
        self.supervisors.retain(|(cluster, _), _| !of(cluster));
        for ((cluster, _), seen) in &mut self.noticed {
            if of(cluster) {
                *seen = Availability::Syncing;
            }
        }
    }

    async fn arrange(&mut self) {
        let connections = self.environment.clusters.connections();
        let mut wanted = self.wanted_caches(&connections);
        let unwanted = Vec::from_iter(self.supervisors.extract_if(.., |key, _| !wanted.contains_key(key)));
        for (_, supervised) in unwanted {
            self.environment.journal.append(Record::Closed(supervised.handle.cache));
        }
        // A controller must not take its objects from a cache whose next change it would not be told of.
        for (key, supervised) in &mut self.supervisors {
            let subscribers = wanted.remove(key).map(|wanted| wanted.subscribers).unwrap_or_default();
            if subscribers != supervised.subscribers {
                supervised.handle.address.send(Subscribe(subscribers.clone())).await.ok();
                supervised.subscribers = subscribers;
            }
        }
        let mut new = Vec::from_iter(wanted);
        new.sort_by_key(|(_, wanted)| wanted.rank);
        for (key, Wanted { connection, subscribers, .. }) in new {
            let supervised = self.start_supervisor(connection, &key.1, subscribers);
            self.supervisors.insert(key, supervised);
        }

        let clusters = Vec::from_iter(connections.into_iter().map(|connection| connection.cluster));
        for cluster in &clusters {
            let of_cluster = self.supervisors.iter().filter(|((of, _), _)| of == cluster);
            self.environment.clusters.set_supervisors(cluster, of_cluster.map(|(_, it)| it.handle.clone()).collect());
        }
        let state = Box::new(self.environment.journal.view());
        // No controller may start a run before all can be enqueued for, nor be enqueued for before it has its queues.
        let mut inboxes = self.environment.inboxes.write();
        inboxes.clear();
        for (name, controller) in &self.controllers {
            controller.tell(Instruction::Arrange { clusters: clusters.clone(), state: state.clone() });
            inboxes.insert(name.clone(), controller.inbox.clone());
        }
        drop(inboxes);
        self.announce();
    }

    fn wanted_caches(&self, connections: &[Connection]) -> BTreeMap<CacheKey, Wanted> {
        let of_controllers = self.controllers.values().flat_map(|controller| {
            let subscriber = |source| Some(Subscriber { inbox: controller.inbox.clone(), source });
            controller.spec().sources.iter().enumerate().map(move |(index, source)| (source, subscriber(index)))
        });
        let mut wanted = BTreeMap::new();
        for (source, subscriber) in of_controllers.chain(self.sources.iter().map(|source| (source, None))) {
            for connection in connections.iter().filter(|connection| source.clusters.includes(&connection.cluster)) {
                let key = (connection.cluster.clone(), source.scope.clone());
                let new = Wanted { connection: connection.clone(), subscribers: Vec::new(), rank: wanted.len() };
                wanted.entry(key).or_insert(new).subscribers.extend(subscriber.clone());
            }
        }
        wanted
    }

    fn start_supervisor(&self, connection: Connection, scope: &Arc<Scope>, subscribers: Vec<Subscriber>) -> Supervised {
        let config = supervisor::Config {
            host: self.environment.host.clone(),
            timeouts: self.timeouts,
            journal: self.environment.journal.clone(),
            leadership: self.environment.leadership.clone(),
            connection,
            scope: scope.clone(),
            synced: self.synced.clone(),
            is_registry: self.registry.as_ref().is_some_and(|registry| registry.secrets.scope == *scope),
        };
        let (handle, _task) = KindSupervisor::spawn(config, subscribers.clone());
        Supervised { handle, subscribers, _task }
    }

    /// A sync has finished or failed, or a kubeconfig Secret has changed.
    async fn publish(&mut self) {
        if self.follow_registry().await {
            self.arrange().await;
        }
        self.notice_availability();
        self.announce();
    }

    /// The engine is ready when every cache of the local cluster, and of those asked for by name, is confirmed.
    fn announce(&self) {
        let state = self.environment.journal.view();
        let mut sources = self.controllers.values().flat_map(|it| it.spec().sources.iter()).chain(&self.sources);
        let is_ready = self.environment.clusters.is_complete()
            && sources.all(|source| {
                let cluster = source.clusters.only().unwrap_or(LOCAL);
                !source.clusters.includes(cluster) || source.is_confirmed_in(&state, cluster, 0)
            });
        let overview = Overview {
            supervisors: self.supervisors.values().map(|supervised| supervised.handle.clone()).collect(),
            controllers: self.controllers.values().cloned().collect(),
            clusters: self.clusters.values().cloned().collect(),
            is_ready,
        };
        if !self.overview.send_replace(overview).is_ready && is_ready {
            tracing::info!("caches synced");
        }
    }

    fn close_unclaimed_caches(&self) {
        let Environment { journal, clusters, .. } = &*self.environment;
        let state = journal.view();
        for cache in state.caches() {
            if !self.supervisors.contains_key(&(cache.cluster().clone(), cache.scope().clone())) {
                journal.append(Record::Closed(cache.id()));
            }
        }
        // A cluster that left while the engine was down still has its pending work.
        for cluster in state.clusters().filter(|cluster| clusters.connection(cluster).is_none()) {
            journal.append(Record::Left(cluster.clone()));
        }
    }

    /// Drops the pending work of removed controllers that have not come back.
    fn retire(&mut self) {
        for (name, _) in self.removed.extract_if(.., |_, due| *due <= Instant::now()) {
            let mut journal = self.environment.journal.lock();
            let is_on_record = journal.state().work(&name).next().is_some() || journal.state().routed(&name).is_some();
            if is_on_record && !self.controllers.contains_key(&name) {
                journal.append(Record::Retired(name));
            }
        }
    }

    fn report_blocked_threads(&mut self) {
        let after = self.timeouts.blocked;
        for (name, controller) in &self.controllers {
            if !controller.is_blocked(after) {
                self.blocked.remove(name);
            } else if self.blocked.insert(name.clone()) {
                let running = controller.status(after).running;
                tracing::error!(
                    controller = &**name,
                    ?running,
                    "a handler, predicate or map function has blocked its thread for over {after:?}; \
                     move blocking work to `spawn_blocking` in an effect"
                );
            }
        }
    }
}

/// With no time, it never ends.
async fn sleep_until(time: Option<Instant>) {
    match time {
        Some(time) => time::sleep_until(time).await,
        None => std::future::pending().await,
    }
}
