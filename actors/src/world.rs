//! What the engine's threads share.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use decklog_store::{Answer, Availability, Name, Request, Scope};
use futures::future::BoxFuture;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{mpsc, oneshot};

use crate::{
    Host, Timeouts,
    api::{self, Connection, Exchange},
    events::EventLimiter,
    handler::Desk,
    journal::Journal,
    lease::Leadership,
    supervisor::Health,
};

pub(crate) const NOT_LEADER: &str = "this replica is not the leader";

/// A cache, by its cluster and scope.
pub(crate) type FeedId = (Name, Arc<Scope>);

pub(crate) struct World {
    pub(crate) host: Host,
    pub(crate) timeouts: Timeouts,
    pub(crate) journal: Arc<Journal>,
    pub(crate) leadership: Arc<Leadership>,
    pub(crate) events: Mutex<EventLimiter>,
    pub(crate) connections: RwLock<BTreeMap<Name, Connection>>,
    /// False until the clusters that Secrets name have joined. No run starts before, since it would overlook them.
    pub(crate) knows_clusters: AtomicBool,
    pub(crate) health: RwLock<BTreeMap<FeedId, Arc<Mutex<Health>>>>,
    pub(crate) desks: RwLock<BTreeMap<Name, Arc<Desk>>>,
    /// Futures for the watches' thread to run.
    pub(crate) errands: mpsc::UnboundedSender<BoxFuture<'static, ()>>,
}

impl World {
    pub(crate) fn knows_clusters(&self) -> bool {
        self.knows_clusters.load(Ordering::Acquire)
    }

    pub(crate) fn know_clusters(&self) {
        self.knows_clusters.store(true, Ordering::Release);
    }

    pub(crate) fn availability(&self, cluster: &str, scope: &Arc<Scope>) -> Availability {
        let fed =
            self.health.read().get(&(cluster.into(), scope.clone())).map(|health| health.lock().availability.clone());
        fed.unwrap_or_else(|| match self.connections.read().contains_key(cluster) {
            true => Availability::Syncing,
            false => Availability::Unreachable("no cluster of that name has joined".into()),
        })
    }

    /// Sends a request and shows its response to the caches. Dropping the future cancels the request.
    ///
    /// It is sent from the watches' thread, so that a pooled connection never depends on a thread that a handler can
    /// block, and so that an overlay is never placed in the middle of an event's routing.
    pub(crate) async fn exchange(&self, request: Request) -> Exchange {
        let cluster = request.key.cluster();
        let Some(connection) = self.connections.read().get(cluster).cloned() else {
            return Exchange::unsent(format!("no cluster named {cluster:?} has joined"));
        };
        if let Some(problem) = connection.problem() {
            return Exchange::unsent(problem.into());
        }
        let (journal, leadership, term) = (self.journal.clone(), self.leadership.clone(), self.leadership.term());
        if request.is_write() && term.is_none() {
            return Exchange::unsent(NOT_LEADER.into());
        }
        let (mut reply, replied) = oneshot::channel();
        let errand = async move {
            tokio::select! {
                            biased;
                            () = reply.closed() => {}
            // A write may wait here for its turn, or for a connection, until past the deadline.
            () = leadership.changed_from(term), if request.is_write() => {}
                            exchange = api::exchange(&connection, &journal, &request) => drop(reply.send(exchange)),
                        }
        };
        self.errands.send(Box::pin(errand)).ok();
        let stopped = |_| Exchange {
            answer: Answer::Lost("the engine stopped or lost its Lease".into()),
            is_in_doubt: true,
            before: None,
        };
        replied.await.unwrap_or_else(stopped)
    }
}
