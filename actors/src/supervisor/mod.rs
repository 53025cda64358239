//! The actor that owns one cache. It alone changes it, by what lists, watches and responses bring, and it tells the
//! controllers of each commit.

mod commit;
mod follow;
mod intake;
mod listing;
mod response;
mod sync;

use std::{rc::Rc, sync::Arc};

use actix::prelude::*;
use commit::Commit;
use decklog_store::{Availability, Cache, CacheId, Object, Predecessor, Record, Scope, object::Dictionary};
use listing::Listing;
use parking_lot::Mutex;
pub(crate) use response::Responded;
use tokio::{sync::watch, task::spawn_local};

use crate::{
    Change, Host, Timeouts,
    client::Connection,
    contain::{Task, mailbox, supervise},
    inbox::{Inbox, Origin},
    journal::Journal,
    lease::Leadership,
};

/// Which cache a supervisor keeps, and with what.
pub(crate) struct Config {
    pub(crate) host: Host,
    pub(crate) timeouts: Timeouts,
    pub(crate) journal: Arc<Journal>,
    pub(crate) leadership: Arc<Leadership>,
    pub(crate) connection: Connection,
    pub(crate) scope: Arc<Scope>,
    /// Wakes the hub. It is touched after each sync, and when one fails.
    pub(crate) synced: watch::Sender<()>,
    /// Whether the hub is woken for each event too.
    pub(crate) is_registry: bool,
}

/// What the actor shares with its own lists and watches.
struct Shared {
    config: Config,
    cache: CacheId,
    health: Arc<Mutex<Health>>,
}

/// A handle on a running supervisor.
#[derive(Clone)]
pub(crate) struct SupervisorHandle {
    pub(crate) address: Addr<KindSupervisor>,
    pub(crate) cache: CacheId,
    pub(crate) scope: Arc<Scope>,
    pub(crate) health: Arc<Mutex<Health>>,
}

#[derive(Default)]
pub(crate) struct Health {
    pub(crate) watching: bool,
    pub(crate) problem: Option<String>,
    pub(crate) availability: Availability,
    pub(crate) syncs: u64,
    pub(crate) events: u64,
    pub(crate) failures: u64,
}

/// One of a controller's sources.
#[derive(Clone)]
pub(crate) struct Subscriber {
    pub(crate) inbox: Arc<Inbox>,
    /// Its index in the controller's spec.
    pub(crate) source: usize,
}

impl PartialEq for Subscriber {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.inbox, &other.inbox) && self.source == other.source
    }
}

pub(crate) struct KindSupervisor {
    shared: Rc<Shared>,
    subscribers: Vec<Subscriber>,
    /// Until the first list.
    predecessor: Option<Predecessor>,
}

/// Says who is told of changes from now on.
pub(crate) struct Subscribe(pub(crate) Vec<Subscriber>);

/// Events from a watch.
struct Watched(Vec<WatchEvent>);

struct WatchEvent {
    object: Arc<Object>,
    json: Option<Vec<u8>>,
    is_removal: bool,
}

/// The dictionary for the objects that follow.
struct Trained(Arc<Dictionary>);

impl Health {
    fn set(&mut self, problem: Option<String>, availability: Availability) {
        self.failures += u64::from(problem.is_some());
        self.watching = problem.is_none();
        self.problem = problem;
        self.availability = availability;
    }
}

impl Shared {
    /// Drop it soon: while it lives, each change has to copy what it touches.
    fn view(&self) -> Cache {
        self.config.journal.lock().state().cache(self.cache).expect("a supervisor ends before its cache").clone()
    }
}

impl KindSupervisor {
    /// Starts one on this thread, with the cache of its scope if the journal has one. It ends with the task.
    pub(crate) fn spawn(config: Config, subscribers: Vec<Subscriber>) -> (SupervisorHandle, Task) {
        let (cluster, scope) = (config.connection.cluster.clone(), config.scope.clone());
        let mut journal = config.journal.lock();
        let known = journal.state().find(&cluster, &scope).map(Cache::id);
        let cache = known.unwrap_or_else(|| journal.append(Record::Opened { cluster, scope: scope.clone() }));
        let predecessor = Predecessor::of(journal.state(), cache);
        drop(journal);

        let (address, mailbox) = mailbox();
        let what = format!("the supervisor of {scope}");
        let handle = SupervisorHandle { address, cache, scope, health: Arc::default() };
        let shared = Rc::new(Shared { config, cache, health: handle.health.clone() });
        (handle, Task(spawn_local(supervise(what, Self { shared, subscribers, predecessor }, mailbox))))
    }
}

impl Actor for KindSupervisor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.spawn(follow::follow(self.shared.clone(), context.address()).into_actor(self));
    }
}

impl Supervised for KindSupervisor {}

impl Message for Subscribe {
    type Result = ();
}

impl Handler<Subscribe> for KindSupervisor {
    type Result = ();

    fn handle(&mut self, Subscribe(subscribers): Subscribe, _: &mut Context<Self>) {
        self.subscribers = subscribers;
    }
}

impl Message for Trained {
    type Result = ();
}

impl Handler<Trained> for KindSupervisor {
    type Result = ();

    fn handle(&mut self, Trained(dictionary): Trained, _: &mut Context<Self>) {
        self.shared.config.journal.append(Record::Trained { cache: self.shared.cache, dictionary });
    }
}

impl Message for Watched {
    type Result = ();
}

impl Handler<Watched> for KindSupervisor {
    type Result = ();

    fn handle(&mut self, Watched(events): Watched, context: &mut Context<Self>) {
        if is_being_dropped(context) {
            return;
        }
        self.shared.health.lock().events += events.len() as u64;
        let mut commit = Commit::begin(self, Origin::Watch, true);
        for WatchEvent { object, json, is_removal } in events {
            let mut old = commit.watched(object.key()).cloned();
            if let Some(replaced) = old.take_if(|old| old.uid() != object.uid()) {
                commit.change(Change { old: Some(replaced), new: None }, None);
            }
            if is_removal {
                commit.change(Change { old: Some(object), new: None }, None);
            } else {
                commit.change(Change { old, new: Some(object) }, json);
            }
        }
        commit.finish();
        if self.shared.config.is_registry {
            self.shared.config.synced.send_replace(());
        }
    }
}

impl Message for Listing {
    type Result = ();
}

impl Handler<Listing> for KindSupervisor {
    type Result = ();

    fn handle(&mut self, mut listing: Listing, context: &mut Context<Self>) {
        if is_being_dropped(context) {
            return;
        }
        let predecessor = self.predecessor.take();
        let Shared { config, cache: id, health } = &*self.shared;
        let cache = self.shared.view();
        let origin = if cache.binding().is_none() { Origin::FirstList } else { Origin::List };
        let proves_deletions = listing.proves_deletions(&cache);
        let differences = listing.differences(&cache);
        let is_listed = |key: &_, uid: &_| listing.has(&cache, key, uid);
        let deleted = predecessor.map(|it| it.deleted(&cache, &listing.binding, is_listed)).unwrap_or_default();
        drop(cache);
        listing.shrink();

        let changes = differences.len();
        let mut commit = Commit::begin(self, origin, proves_deletions);
        commit.reserve(changes);
        for last in deleted {
            commit.remove(&Change { old: Some(last), new: None }, true);
        }
        for difference in differences {
            // The controllers find a first list's objects in the cache.
            if difference.is_news && (origin == Origin::List || difference.change.new.is_none()) {
                commit.change(difference.change, None);
            } else {
                commit.record(&difference.change);
            }
        }
        commit.confirm(listing);
        // Before any controller hears of the list, since its runs ask.
        let mut health = health.lock();
        health.availability = Availability::Ready;
        health.syncs += 1;
        drop(health);
        commit.finish();

        config.synced.send_replace(());
        tracing::debug!(cluster = &*config.connection.cluster, cache = id, changes, "synced {}", config.scope);
    }
}

/// actix empties the mailbox of an actor that is dropped, by when its cache may be closed or another's.
fn is_being_dropped(context: &Context<KindSupervisor>) -> bool {
    context.state().stopping()
}
