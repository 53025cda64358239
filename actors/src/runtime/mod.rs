//! Starts an engine, and is the handle to it.

mod hub;
mod membership;

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use decklog_store::{
    Error, Key, LOCAL, Name, Record, SealingKey, Start,
    journal::{self, Recovered, Retention},
    snapshot::Snapshot,
    storage::{Directory, Storage},
};
use hub::{Command, Hub, Overview, Reply};
use tokio::sync::{mpsc, oneshot, watch};

use crate::{
    CacheStatus, Connect, ControllerSpec, Handler, Host, LeaderElection, Recorder, Registry, Source, Status, Timeouts,
    client::Connection,
    clusters::{ClusterSet, Gateway},
    contain::{mailbox, supervise},
    journal::{Journal, Writer},
    lease::{Campaign, Leadership},
    metrics,
    run::Environment,
};

/// How long a stop waits for the last records and the snapshot to reach the disk.
const LAST_WRITE: Duration = Duration::from_secs(8);

/// Why an engine, a controller or a cluster's connection could not be started.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The app is put together wrongly.
    #[error("{0}")]
    Misuse(String),
    /// The kubeconfig gives no usable client.
    #[error("cannot make a client for the cluster: {0}")]
    Client(#[from] kube::Error),
    /// The state directory cannot be used.
    #[error(transparent)]
    State(#[from] Error),
    /// The operating system has no thread to give.
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
    /// The engine is no longer running.
    #[error("the engine has stopped")]
    Stopped,
}

/// Where an engine keeps its journal and snapshot.
#[derive(Clone, Default)]
pub enum StatePlace {
    /// It runs in memory and records nothing.
    #[default]
    Nowhere,
    /// A state directory.
    Directory(PathBuf),
    /// Any storage, such as a simulation's.
    Storage(Arc<dyn Storage>),
}

/// Everything that an engine starts with.
pub struct Setup {
    /// Its clock, randomness and threads.
    pub host: Host,
    /// How to connect to the local cluster.
    pub connect: Connect,
    /// Other clusters, by name.
    pub clusters: Vec<(Name, Connect)>,
    /// The Secrets that name more.
    pub registry: Option<Registry>,
    /// Where its state is kept.
    pub state: StatePlace,
    /// How much history is kept there.
    pub retention: Retention,
    /// Seals the values that the journal would otherwise withhold.
    pub key: Option<SealingKey>,
    /// The Lease that it must hold in order to act.
    pub election: Option<(Key, LeaderElection)>,
    /// How long it waits for things.
    pub timeouts: Timeouts,
    /// What the journal says about the app.
    pub start: Start,
    /// The controllers.
    pub controllers: Vec<(ControllerSpec, Arc<Handler>)>,
    /// Caches to keep besides the controllers'.
    pub sources: Vec<Source>,
}

/// A running engine. When the last clone is dropped, it stops in the background.
#[derive(Clone)]
pub struct Running {
    environment: Arc<Environment>,
    timeouts: Timeouts,
    commands: mpsc::UnboundedSender<Command>,
    overview: watch::Receiver<Overview>,
    /// Closes once the engine has stopped.
    alive: watch::Receiver<()>,
}

/// Starts an engine. It returns once the state is loaded, before any cache has been synced.
pub async fn launch(setup: Setup) -> Result<Running, StartError> {
    let (reply, replied) = oneshot::channel();
    let (is_alive, alive) = watch::channel(());
    let host = setup.host.clone();
    host.refuse_huge_pages();
    let engine = async move || {
        serve(setup, alive, reply).await;
        // It has stopped only once its connections have closed, which a client that it was given may share.
        is_alive
    };
    host.isolate("decklog", engine).map_err(StartError::Thread)?;
    replied.await.map_err(|_| StartError::Stopped)?
}

async fn serve(setup: Setup, alive: watch::Receiver<()>, reply: oneshot::Sender<Result<Running, StartError>>) {
    let Setup {
        host,
        connect,
        clusters,
        registry,
        state,
        retention,
        key,
        election,
        timeouts,
        start,
        controllers,
        sources,
    } = setup;
    // The client comes first, so that a bad kubeconfig leaves the disk alone.
    let opened = Connection::new(LOCAL.into(), connect.clone(), timeouts.request).map_err(StartError::from);
    let opened = opened.and_then(|connection| Ok((connection, open_journal(&host, state, retention, key)?)));
    let (connection, (journal, written)) = match opened {
        Ok(opened) => opened,
        Err(error) => {
            reply.send(Err(error)).ok();
            return;
        }
    };
    journal.append(Record::Started(Arc::new(start)));

    let leadership = Arc::new(Leadership::new(election.as_ref().map(|(lease, _)| lease.name().into())));
    let cluster_set = Arc::new(ClusterSet::default());
    cluster_set.insert(connection.clone());
    let (gateway, _gateway_task) = Gateway::spawn(journal.clone(), leadership.clone(), cluster_set.clone());
    let environment = Arc::new(Environment {
        host,
        journal: journal.clone(),
        leadership,
        clusters: cluster_set,
        gateway,
        inboxes: Default::default(),
        events: Default::default(),
    });

    let (publish, overview) = watch::channel(Overview::default());
    let (commands, to_obey) = mpsc::unbounded_channel();
    let (resign, resigned) = oneshot::channel();
    let (is_released, released) = oneshot::channel();
    let mut hub = Hub::new(environment.clone(), timeouts, sources, registry, publish);
    let assemble = || {
        for (name, connect) in clusters {
            hub.join(name, connect)?;
        }
        for (spec, handler) in controllers {
            hub.add(spec, handler)?;
        }
        let Some(election) = election else { return Ok(()) };
        campaign(&environment, (connect, connection, timeouts), election, resigned, is_released)
    };
    let failure = match assemble() {
        Ok(()) => {
            let running = Running { environment: environment.clone(), timeouts, commands, overview, alive };
            hub.run(to_obey, || _ = reply.send(Ok(running))).await;
            None
        }
        Err(error) => {
            drop(commands);
            hub.run(to_obey, || {}).await;
            Some((reply, error))
        }
    };

    journal.close();
    drop(resign);
    environment.clusters.clear();
    if tokio::join!(biased; tokio::time::timeout(LAST_WRITE, written), released).0.is_err() {
        tracing::error!("the disk did not take the journal's last records in time");
    }
    // Only now, so that the caller finds the state directory free.
    if let Some((reply, error)) = failure {
        reply.send(Err(error)).ok();
    }
}

/// Contends for the Lease until `stop` closes, and closes `done` once it has let go.
fn campaign(
    environment: &Environment,
    (connect, local, timeouts): (Connect, Connection, Timeouts),
    election: (Key, LeaderElection),
    stop: oneshot::Receiver<()>,
    done: oneshot::Sender<()>,
) -> Result<(), StartError> {
    let (host, journal, leadership) =
        (environment.host.clone(), environment.journal.clone(), environment.leadership.clone());
    journal.append(Record::Standby(format!("it waits for the Lease {}", election.0)));
    let traffic = local.traffic.clone();
    let contend = async move || {
        // A client's tasks stay on the thread that made it. The same way has given one already.
        if let Ok(mut connection) = Connection::new(LOCAL.into(), connect, timeouts.request) {
            connection.traffic = traffic;
            Campaign::new(host, journal, leadership, connection, election).run(stop).await;
        }
        drop(done);
    };
    environment.host.isolate("decklog-lease", contend).map_err(StartError::Thread)
}

/// Recovers the state and starts the writer. The receiver resolves once the writer has let go of the storage.
fn open_journal(
    host: &Host,
    place: StatePlace,
    retention: Retention,
    key: Option<SealingKey>,
) -> Result<(Arc<Journal>, oneshot::Receiver<()>), StartError> {
    let (done, written) = oneshot::channel();
    let storage = match place {
        StatePlace::Nowhere => {
            return Ok((Arc::new(Journal::new(host.clone(), None, Default::default(), None)), written));
        }
        StatePlace::Directory(path) => Arc::new(Directory::take(&path)?),
        StatePlace::Storage(storage) => storage,
    };
    let snapshot = storage.snapshot_folder().map(Snapshot::new);
    let mut recovered: Recovered = journal::recover(&storage, snapshot.as_ref())?;
    if recovered.state.start().zip(key.as_ref()).is_some_and(|(start, key)| start.refuses(key)) {
        return Err(Error::WrongKey(storage.to_string()).into());
    }
    if let Some(snapshot) = &snapshot {
        snapshot.prepare();
    }
    // The limits may be lower than at the last start.
    retention.enforce(&*storage, u64::MAX, host.now()).ok();
    let journal =
        Arc::new(Journal::new(host.clone(), key, std::mem::take(&mut recovered.state), Some(storage.clone())));
    if let Some(reason) = &recovered.loss {
        journal.append(Record::Gap(reason.clone()));
    }

    let shared = journal.clone();
    let write = move || async move {
        let writer = Writer::new(shared, storage, snapshot, retention, &recovered);
        let (_address, mailbox) = mailbox();
        supervise("the journal writer".into(), writer, mailbox).await;
        drop(done);
    };
    host.isolate("decklog-journal", write).map_err(StartError::Thread)?;
    Ok((journal, written))
}

impl Running {
    /// Waits until every cache of the local cluster, and of clusters asked for by name, has been synced.
    pub async fn ready(&self) -> Result<(), StartError> {
        self.overview.clone().wait_for(|overview| overview.is_ready).await.map(drop).map_err(|_| StartError::Stopped)
    }

    /// How the engine is doing.
    pub fn status(&self) -> Status {
        let state = self.environment.journal.view();
        let overview = self.overview.borrow();
        let caches = overview.supervisors.iter().flat_map(|supervisor| {
            let (cache, health) = (state.cache(supervisor.cache)?, supervisor.health.lock());
            Some(CacheStatus {
                cluster: cache.cluster().clone(),
                scope: cache.scope().to_string(),
                synced: cache.is_confirmed(),
                watching: health.watching,
                problem: health.problem.clone(),
                objects: cache.slots().len(),
                syncs: health.syncs,
                events: health.events,
                failures: health.failures,
            })
        });
        let controllers = overview.controllers.iter().map(|it| it.status(self.timeouts.blocked)).collect();
        Status {
            synced: overview.is_ready,
            caches: caches.collect(),
            clusters: overview.clusters.clone(),
            controllers,
            journal: self.environment.journal.status(),
            lease: self.environment.leadership.status(),
            position: state.position(),
        }
    }

    /// The same and more, in Prometheus' text format.
    pub fn metrics(&self) -> String {
        let controllers = self.overview.borrow().controllers.clone();
        metrics::text(self.environment.clone(), controllers, self.status())
    }

    /// The way for the host service to read, write and enqueue.
    pub fn recorder(&self) -> Recorder {
        Recorder::of_host(self.environment.clone())
    }

    /// Starts another controller.
    pub async fn add(&self, spec: ControllerSpec, handler: Arc<Handler>) -> Result<(), StartError> {
        self.command(|reply| Command::Add(spec, handler, reply)).await
    }

    /// Stops a controller once its runs are over, and with it the watches that only it needed.
    pub async fn remove(&self, controller: &str) -> Result<(), StartError> {
        self.command(|reply| Command::Remove(controller.into(), reply)).await
    }

    /// Adds a cluster, or changes how to connect to one.
    pub async fn join(&self, cluster: &str, connect: Connect) -> Result<(), StartError> {
        self.command(|reply| Command::Join(cluster.into(), connect, reply)).await
    }

    /// Removes a cluster, with its caches and pending work. Its objects are not taken for deleted.
    pub async fn leave(&self, cluster: &str) -> Result<(), StartError> {
        self.command(|reply| Command::Leave(cluster.into(), reply)).await
    }

    /// Lets runs under way finish, within a bounded time, and releases the state directory.
    pub async fn stop(&self) {
        self.commands.send(Command::Stop).ok();
        self.stopped().await;
    }

    /// Waits until the engine has stopped.
    pub async fn stopped(&self) {
        self.alive.clone().changed().await.ok();
    }

    async fn command(&self, command: impl FnOnce(Reply) -> Command) -> Result<(), StartError> {
        let (reply, replied) = oneshot::channel();
        self.commands.send(command(reply)).ok();
        replied.await.map_err(|_| StartError::Stopped)?
    }
}
