//! The actor that owns one cache: it alone applies what lists and watches bring, and fans that out to controllers.

mod follow;
mod intake;
mod listing;
mod sync;

use std::{cell::RefCell, rc::Rc, sync::Arc};

use actix::prelude::*;
use decklog_store::{Availability, Cache, CacheId, Deletion, Key, Object, Position, Record, Scope, Via};
use listing::Listing;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{Change, Deliveries, Source, api::Connection, handler::Desk, world::World};

/// What outlives any one supervisor of a cache.
pub(crate) struct Feed {
    pub(crate) world: Arc<World>,
    pub(crate) connection: Connection,
    pub(crate) cache: CacheId,
    pub(crate) scope: Arc<Scope>,
    pub(crate) subscribers: RefCell<Vec<Subscriber>>,
    pub(crate) health: Arc<Mutex<Health>>,
    /// Wakes the hub. It is touched after each sync, and when one fails.
    pub(crate) synced: watch::Sender<()>,
    /// Whether the hub is woken for each event too.
    pub(crate) is_registry: bool,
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

impl Health {
    fn set(&mut self, problem: Option<String>, availability: Availability) {
        self.failures += u64::from(problem.is_some());
        (self.watching, self.problem, self.availability) = (problem.is_none(), problem, availability);
    }
}

/// One of a controller's sources.
pub(crate) struct Subscriber {
    pub(crate) desk: Arc<Desk>,
    pub(crate) source: Source,
}

impl Feed {
    fn watched(&self, key: &Key) -> Option<Arc<Object>> {
        self.world.journal.lock().state().watched(self.cache, key).cloned()
    }

    fn view(&self) -> Cache {
        self.world.journal.lock().state().cache(self.cache).expect("a supervisor ends before its cache").clone()
    }
}

/// A change on its way into the cache.
struct Difference {
    change: Change,
    /// False if nothing that a controller can have seen has changed.
    is_news: bool,
}

pub(crate) struct KindSupervisor(pub(crate) Rc<Feed>);

/// Objects from a watch, each with whether it was removed.
struct Watched(Vec<(Arc<Object>, bool)>);

impl Message for Watched {
    type Result = ();
}

impl Message for Listing {
    type Result = ();
}

impl Actor for KindSupervisor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.spawn(follow::follow(self.0.clone(), context.address()).into_actor(self));
    }
}

impl Handler<Watched> for KindSupervisor {
    type Result = ();

    fn handle(&mut self, Watched(events): Watched, _: &mut Context<Self>) {
        self.0.health.lock().events += events.len() as u64;
        for (object, is_removed) in events {
            let mut old = self.0.watched(object.key());
            if let Some(replaced) = old.take_if(|old| old.uid() != object.uid()) {
                self.commit_event(Change { old: Some(replaced), new: None });
            }
            self.commit_event(if is_removed {
                Change { old: Some(object), new: None }
            } else {
                Change { old, new: Some(object) }
            });
        }
        self.0.subscribers.borrow().iter().for_each(|subscriber| subscriber.desk.wake_if_busy());
        if self.0.is_registry {
            self.0.synced.send_replace(());
        }
    }
}

impl Handler<Listing> for KindSupervisor {
    type Result = ();

    fn handle(&mut self, listing: Listing, context: &mut Context<Self>) {
        // actix empties the mailbox of an actor that is dropped, by when its cache may be closed.
        if context.state().stopping() {
            return;
        }
        let Feed { world, cache: id, connection, subscribers, synced, .. } = &*self.0;
        let cache = self.0.view();
        let is_cold = cache.binding().is_none();
        let proves_deletions = listing.proves_deletions(&cache);
        let differences = listing.differences(&cache);
        drop(cache);

        let subscribers = subscribers.borrow();
        // A controller that is waiting for this cache will run every object anyway.
        let told: Vec<_> =
            subscribers.iter().filter(|s| !(is_cold && s.desk.waits_for(&s.source, &connection.cluster))).collect();
        self.commit(&told, &differences, Via::Sync, proves_deletions, Some(listing));
        tracing::debug!(
            cluster = &*connection.cluster,
            cache = id,
            changes = differences.len(),
            "synced {}",
            self.0.scope
        );

        let mut health = self.0.health.lock();
        (health.availability, health.syncs) = (Availability::Ready, health.syncs + 1);
        drop(health);
        subscribers.iter().for_each(|subscriber| subscriber.desk.open_lanes(world));
        synced.send_replace(());
    }
}

impl KindSupervisor {
    fn commit_event(&self, change: Change) {
        let subscribers = self.0.subscribers.borrow();
        let told: Vec<_> = subscribers.iter().collect();
        self.commit(&told, &[Difference { change, is_news: true }], Via::Watch, true, None);
    }

    /// Routes changes, puts them in the cache in one step, and then triggers their keys.
    ///
    /// Routing comes first because it runs the app's code, which must not hold the journal's lock, and because a
    /// deletion has to be on record as owed no later than the cache forgets the object.
    fn commit(
        &self,
        told: &[&Subscriber],
        differences: &[Difference],
        via: Via,
        proves_deletions: bool,
        listing: Option<Listing>,
    ) {
        let Feed { world, cache, scope, .. } = &*self.0;
        let state = world.journal.view();
        // No leader may have seen the deletions that the first sync finds, so a standby keeps them all.
        let is_spare = world.leadership.term().is_none() && state.cache(*cache).is_some_and(Cache::is_confirmed);
        let seen_on_standby = is_spare.then(|| state.position());
        let route = |subscriber: &Subscriber, difference: &Difference| match difference.is_news {
            true => subscriber.desk.route(&subscriber.source, &difference.change, &state),
            false => Vec::new(),
        };
        let keys: Vec<Vec<Vec<Key>>> = told.iter().map(|s| differences.iter().map(|d| route(s, d)).collect()).collect();
        // If a response has already shown a successor, the timers under its key may be the successor's.
        let ends_key = |Difference { change, .. }: &Difference| {
            let visible = || state.cache(*cache)?.get(change.latest().key());
            change.new.is_none() && visible().is_none_or(|visible| visible.uid() == change.latest().uid())
        };
        let ended: Vec<bool> = differences.iter().map(ends_key).collect();
        drop(state);

        let deletion = |Subscriber { desk, source }: &Subscriber, change: &Change, keys: &[Key]| {
            let is_owed =
                source.is_own && desk.spec.deliveries != Deliveries::None && proves_deletions && !keys.is_empty();
            (is_owed && change.new.is_none()).then(|| Deletion {
                last: change.latest().clone(),
                certain: !scope.is_selective(),
                seen_on_standby,
            })
        };
        let mut journal = world.journal.lock();
        let mut positions: Vec<Position> = Vec::with_capacity(differences.len());
        for (index, Difference { change, .. }) in differences.iter().enumerate() {
            for (subscriber, keys) in told.iter().zip(&keys) {
                if let Some(deletion) = deletion(subscriber, change, &keys[index]) {
                    journal.append(Record::Owed { controller: subscriber.desk.spec.name.clone(), deletion });
                }
            }
            let (cache, object) = (*cache, change.latest().clone());
            positions.push(journal.append(match change.new {
                Some(_) => Record::Changed { cache, object, via },
                None => Record::Removed { cache, object, via },
            }));
        }
        if let Some(listing) = listing {
            listing.conclude(*cache, &mut journal);
        }
        drop(journal);

        for (subscriber, keys) in told.iter().zip(keys) {
            for (index, (Difference { change, .. }, keys)) in differences.iter().zip(keys).enumerate() {
                if ended[index] && subscriber.source.is_own {
                    subscriber.desk.forget(world, change.latest().key());
                }
                let deletion = deletion(subscriber, change, &keys);
                deletion.iter().for_each(|it| subscriber.desk.bound_deletions(world, it));
                subscriber.desk.observe(world, &subscriber.source, change, positions[index], keys, deletion);
            }
        }
    }
}
