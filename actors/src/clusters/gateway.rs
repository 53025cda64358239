//! Sends the requests of runs, and shows each response to the supervisors before the run sees it.

use std::{future::pending, sync::Arc};

use decklog_store::{Answer, Object, Request, Response, Scope, Version, cache::Slot, withhold};
use tokio::{
    sync::{mpsc, oneshot},
    task::spawn_local,
};

use super::ClusterSet;
use crate::{
    JournalStatus,
    contain::Task,
    journal::Journal,
    lease::{Leadership, Term},
    supervisor::{Responded, SupervisorHandle},
};

pub(crate) const NOT_LEADER: &str = "this replica is not the leader";

/// Requests leave from the thread that made it, which no handler can block, and on which the clients' tasks run.
pub(crate) struct Gateway {
    journal: Arc<Journal>,
    outgoing: mpsc::UnboundedSender<Outgoing>,
}

struct Outgoing {
    request: Arc<Request>,
    /// The one in which a write must be sent.
    term: Option<Term>,
    reply: oneshot::Sender<Exchange>,
}

/// What came of a request.
pub(crate) struct Exchange {
    pub(crate) answer: Answer,
    /// Whether it is unknown if the server acted on it.
    pub(crate) may_have_happened: bool,
    /// The target as readers saw it when the request left. The outer level is absent if no cache could hold it.
    pub(crate) before: Option<Option<Seen>>,
    pub(crate) warnings: Vec<String>,
}

/// An object, in the form that a cache of this scope keeps.
pub(crate) struct Seen {
    pub(crate) object: Arc<Object>,
    pub(crate) scope: Arc<Scope>,
}

struct Sender {
    journal: Arc<Journal>,
    leadership: Arc<Leadership>,
    clusters: Arc<ClusterSet>,
}

impl Seen {
    fn rank(&self) -> (Version<'_>, bool) {
        (self.object.version(), self.scope.form.has_every_field())
    }
}

impl Exchange {
    fn unsent(reason: impl Into<String>) -> Self {
        Self { may_have_happened: false, ..Self::lost(reason) }
    }

    fn lost(reason: impl Into<String>) -> Self {
        Self { answer: Answer::Lost(reason.into()), may_have_happened: true, before: None, warnings: Vec::new() }
    }
}

impl Gateway {
    /// It works for as long as the task lives.
    pub(crate) fn spawn(journal: Arc<Journal>, leadership: Arc<Leadership>, clusters: Arc<ClusterSet>) -> (Self, Task) {
        let (outgoing, mut to_send) = mpsc::unbounded_channel();
        let sender = Arc::new(Sender { journal: journal.clone(), leadership, clusters });
        let task = spawn_local(async move {
            while let Some(next) = to_send.recv().await {
                spawn_local(sender.clone().serve(next));
            }
        });
        (Self { journal, outgoing }, Task(task))
    }

    /// Sends a request. A write first waits for the journal, and goes only in `term`. Dropping the future cancels it.
    pub(crate) async fn exchange(&self, request: Arc<Request>, term: Option<Term>) -> Exchange {
        let (reply, replied) = oneshot::channel();
        let (is_write, outgoing) = (request.is_write(), self.outgoing.clone());
        let send = move || _ = outgoing.send(Outgoing { request, term, reply });
        let watch_disk = async {
            if is_write {
                self.journal.after_flush(send).await;
            } else {
                send();
            }
            pending().await
        };
        let replied = tokio::select! {
            biased;
            replied = replied => replied,
            never = watch_disk => never,
        };
        replied.unwrap_or_else(|_| Exchange::lost("the engine stopped or lost its Lease"))
    }
}

impl Sender {
    async fn serve(self: Arc<Self>, Outgoing { request, term, mut reply }: Outgoing) {
        if request.is_write() && (term.is_none() || term != self.leadership.term()) {
            reply.send(Exchange::unsent(NOT_LEADER)).ok();
            return;
        }
        tokio::select! {
            biased;
            () = reply.closed() => {}
            // A write may wait for a connection until past the deadline.
            () = self.leadership.changed_from(term), if request.is_write() => {}
            exchange = self.exchange(&request) => {
                reply.send(exchange).ok();
            }
        }
    }

    async fn exchange(&self, request: &Arc<Request>) -> Exchange {
        if self.journal.status() == JournalStatus::Closed {
            return Exchange::unsent("the engine has stopped");
        }
        let cluster = request.key.cluster();
        let Some(connection) = self.clusters.connection(cluster) else {
            return Exchange::unsent(format!("no cluster named {cluster:?} has joined"));
        };
        if let Some(problem) = connection.problem() {
            return Exchange::unsent(problem);
        }
        let slots = self.slots(request);
        let seen = slots.iter().flat_map(|(supervisor, slot)| {
            Some(Seen { object: slot.as_ref()?.visible()?.clone(), scope: supervisor.scope.clone() })
        });
        let newest = || seen.max_by(|a, b| a.rank().cmp(&b.rank()));
        let before = (!slots.is_empty()).then(newest);

        let (mut response, warnings) = match connection.exchange(request).await {
            Ok(exchanged) => exchanged,
            Err(error) => return Exchange { before, ..Exchange::lost(error.to_string()) },
        };
        if request.kind.is_sensitive() && !response.is_success() && !request.body.is_empty() {
            response.body = withhold::refusal(&response.body);
        }
        let response = self.show(request, response, &slots).await;
        let may_have_happened = response.status >= 500 || response.status == 408;
        Exchange { answer: Answer::Response(response), may_have_happened, before, warnings }
    }

    /// The target's slot in each cache that could hold it.
    fn slots(&self, request: &Request) -> Vec<(SupervisorHandle, Option<Slot>)> {
        let supervisors = self.clusters.supervisors_of(request);
        let journal = self.journal.lock();
        let slot = |cache| journal.state().cache(cache)?.slot(&request.key).cloned();
        supervisors.iter().map(|supervisor| (supervisor.clone(), slot(supervisor.cache))).collect()
    }

    /// Waits until every cache shows what a response showed.
    async fn show(
        &self,
        request: &Arc<Request>,
        response: Response,
        slots: &[(SupervisorHandle, Option<Slot>)],
    ) -> Response {
        let response = Arc::new(response);
        let mut shown = Vec::new();
        // They are looked up afresh, since one may be replaced before it has answered.
        while let Some(supervisor) =
            self.clusters.supervisors_of(request).into_iter().find(|it| !shown.contains(&it.address))
        {
            let before = slots.iter().find(|(it, _)| it.cache == supervisor.cache).and_then(|(_, slot)| slot.clone());
            let responded = Responded { request: request.clone(), response: response.clone(), before };
            supervisor.address.send(responded).await.ok();
            shown.push(supervisor.address);
        }
        Arc::unwrap_or_clone(response)
    }
}
