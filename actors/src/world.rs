//! What the engine's threads share.

use std::{collections::BTreeMap, sync::Arc};

use decklog_store::{Answer, Name, Request};
use futures::future::BoxFuture;
use parking_lot::RwLock;
use tokio::sync::{mpsc, oneshot};

use crate::{
    Host, Timeouts,
    api::{self, Connection, Exchange},
    handler::Desk,
    journal::Journal,
};

pub(crate) struct World {
    pub(crate) host: Host,
    pub(crate) timeouts: Timeouts,
    pub(crate) journal: Arc<Journal>,
    pub(crate) connections: RwLock<BTreeMap<Name, Connection>>,
    pub(crate) desks: RwLock<BTreeMap<Name, Arc<Desk>>>,
    /// Futures for the watches' thread to run.
    pub(crate) errands: mpsc::UnboundedSender<BoxFuture<'static, ()>>,
}

impl World {
    /// Sends a request and shows its response to the caches. Dropping the future cancels the request.
    ///
    /// It is sent from the watches' thread, so that a pooled connection never depends on a thread that a handler can
    /// block, and so that an overlay is never placed in the middle of an event's routing.
    pub(crate) async fn exchange(&self, request: Request) -> Exchange {
        let cluster = request.key.cluster();
        let Some(connection) = self.connections.read().get(cluster).cloned() else {
            return Exchange::unsent(format!("no cluster named {cluster:?} has joined"));
        };
        let journal = self.journal.clone();
        let (mut reply, replied) = oneshot::channel();
        let errand = async move {
            tokio::select! {
                biased;
                () = reply.closed() => {}
                exchange = api::exchange(&connection, &journal, &request) => drop(reply.send(exchange)),
            }
        };
        self.errands.send(Box::pin(errand)).ok();
        let stopped =
            |_| Exchange { answer: Answer::Lost("the engine stopped".into()), is_in_doubt: true, before: None };
        replied.await.unwrap_or_else(stopped)
    }
}
