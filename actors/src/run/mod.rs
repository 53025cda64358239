//! One turn of one key, from the queue to the handler and back.

mod eager;
mod events;
mod recorder;
mod unchanged;

use std::{
    collections::{BTreeMap, BTreeSet},
    panic::AssertUnwindSafe,
    pin::pin,
    sync::Arc,
    time::Duration,
};

use decklog_store::{
    Answer, Delivery, Key, LOCAL, Name, Outcome, Printable, Record, Request, Response, RunId, RunStart, Trigger,
    withhold,
};
use eager::poll_while_ready;
pub(crate) use events::EventLimiter;
use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
pub use recorder::Recorder;
use tracing::Instrument;

use crate::{
    Arrived, ControllerSpec, Host, Input, Signal,
    clusters::{ClusterSet, Gateway, Seen},
    host::bounded,
    inbox::Inbox,
    journal::Journal,
    lease::{Leadership, Term},
    panic_message,
};

/// How long a run waits to learn the fate of its last write to another cluster.
const PATIENCE_ELSEWHERE: Duration = Duration::from_secs(5);

/// Carries out one run.
pub type Handler = dyn Fn(Input, Arc<Recorder>) -> BoxFuture<'static, Outcome> + Send + Sync;

/// What a run can reach.
pub(crate) struct Environment {
    pub(crate) host: Host,
    pub(crate) journal: Arc<Journal>,
    pub(crate) leadership: Arc<Leadership>,
    pub(crate) clusters: Arc<ClusterSet>,
    pub(crate) gateway: Gateway,
    /// By controller. The hub alone changes it.
    pub(crate) inboxes: RwLock<BTreeMap<Name, Arc<Inbox>>>,
    pub(crate) events: Mutex<EventLimiter>,
}

/// Calls one controller's handler, on whichever thread.
pub(crate) struct Runner {
    pub(crate) environment: Arc<Environment>,
    pub(crate) spec: ControllerSpec,
    pub(crate) handler: Arc<Handler>,
    /// Whether the runs under way are to end now.
    pub(crate) is_cancelled: Signal<bool>,
}

/// A key's turn.
#[derive(Debug)]
pub(crate) struct Job {
    pub(crate) key: Key,
    pub(crate) triggers: Vec<Trigger>,
    pub(crate) delivery: Option<Delivery>,
    pub(crate) arrived: Option<Arrived>,
    /// Live reads that must succeed first, because the last run does not know whether its writes happened.
    pub(crate) unconfirmed_writes: Vec<Request>,
    pub(crate) waited: Duration,
    pub(crate) began: Timestamp,
}

/// How a turn went.
pub(crate) struct Turn {
    /// Its event is gone if it was handled.
    pub(crate) job: Job,
    /// Nothing if there was no object to run for.
    pub(crate) outcome: Option<Outcome>,
    /// Absent if the handler was not called.
    pub(crate) run: Option<RunId>,
    /// Whether the job's triggers call for another run.
    pub(crate) keeps_triggers: bool,
    pub(crate) writes: Vec<Write>,
    pub(crate) retry_after: Option<Duration>,
}

/// A successful write that gave a cached object a new version.
pub(crate) struct Write {
    pub(crate) request: Arc<Request>,
    pub(crate) before: Option<Seen>,
    pub(crate) version: String,
    pub(crate) response: String,
}

impl Turn {
    fn without_run(job: Job, outcome: Option<Outcome>) -> Self {
        Self { job, outcome, run: None, keeps_triggers: false, writes: Vec::new(), retry_after: None }
    }
}

impl Runner {
    pub(crate) async fn take_turn(self: Arc<Self>, term: Term, mut job: Job) -> Turn {
        if !job.unconfirmed_writes.is_empty() {
            // Boxed, since it is large and rarely needed.
            if let Err(reason) = Box::pin(self.confirm_writes(&mut job)).await {
                let (controller, key) = (&*self.spec.name, &job.key);
                tracing::warn!(controller, %key, "cannot learn whether the last write happened: {reason}");
                return Turn::without_run(job, Some(Outcome::Failed(reason)));
            }
            job.began = self.environment.host.now();
        }
        let Some((id, input)) = self.begin(&mut job) else { return Turn::without_run(job, None) };
        let recorder = Arc::new(Recorder::of_run(&self, id, term, &job, input.object.is_some()));
        let span = tracing::info_span!("run", id, controller = &*self.spec.name, key = %job.key);

        let handled = AssertUnwindSafe(async { (self.handler)(input, recorder.clone()).await }).catch_unwind();
        let handled = handled.map(|handled| handled.unwrap_or_else(|panic| Outcome::Panicked(panic_message(&*panic))));
        let mut handled = pin!(handled.instrument(span.clone()));
        let may_go_on = || !self.is_cancelled.get() && self.environment.leadership.term() == Some(term);
        // Most runs wait for nothing, and so need no timer.
        let outcome = match poll_while_ready(handled.as_mut(), may_go_on) {
            Some(outcome) => outcome,
            None => tokio::select! {
                biased;
                () = self.cancelled() => Outcome::Interrupted,
                () = self.environment.leadership.changed_from(Some(term)) => Outcome::Interrupted,
                outcome = handled => outcome,
                () = tokio::time::sleep(bounded(self.spec.timeout)) => Outcome::TimedOut,
            },
        };
        let outcome = match outcome {
            // It may have been refused a call before the timer showed that the term is over.
            Outcome::Failed(_) if self.environment.leadership.term() != Some(term) => Outcome::Interrupted,
            outcome => outcome,
        };
        let notes = recorder.end();
        let outcome = outcome.map_message(|message| withhold::message(message, &notes.withheld)).shortened();
        span.in_scope(|| match &outcome {
            Outcome::Done | Outcome::Requeue(_) => tracing::debug!("{outcome}"),
            Outcome::Failed(_) | Outcome::Interrupted => tracing::warn!("{}", Printable(&outcome)),
            _ => tracing::error!("{}", Printable(&outcome)),
        });

        let keeps_triggers = self.end(id, &outcome, &mut job);
        job.unconfirmed_writes.extend(notes.unconfirmed_writes);
        let (writes, retry_after) = (notes.writes, notes.retry_after);
        Turn { job, outcome: Some(outcome), run: Some(id), keeps_triggers, writes, retry_after }
    }

    /// Records the start of a run, unless there is nothing to run for.
    fn begin(&self, job: &mut Job) -> Option<(RunId, Input)> {
        let (key, delivery, arrived) = (job.key.clone(), job.delivery.clone(), job.arrived.take());
        let started = |delivery| {
            let (controller, kind) = (self.spec.name.clone(), self.spec.kind.clone());
            let (key, triggers) = (job.key.clone(), job.triggers.clone());
            Record::RunStarted(Box::new(RunStart { controller, kind, key, triggers, delivery }))
        };
        let withheld = match &delivery {
            Some(Delivery::Generic(event)) if event.contains(withhold::SENSITIVE) => {
                Some(Delivery::Generic(withhold::sensitive_values(event)))
            }
            _ => None,
        };
        let clear = withheld.is_some().then(|| started(delivery.clone()));
        let record = started(withheld.or_else(|| delivery.clone()));

        let mut journal = self.environment.journal.lock();
        let object = self.spec.object(journal.state(), &key).cloned();
        if delivery.is_none() && !object.as_ref().is_some_and(|object| self.spec.runs_for(object)) {
            return None;
        }
        Some((journal.append_withheld(record, || clear), Input { key, object, delivery, arrived }))
    }

    /// Records the end of a run, takes the job's event if it was handled, and says whether its triggers still stand.
    fn end(&self, run: RunId, outcome: &Outcome, job: &mut Job) -> bool {
        let mut journal = self.environment.journal.lock();
        journal.append(Record::RunEnded { run, outcome: outcome.clone() });
        let Some(handled) = job.delivery.take_if(|_| matches!(outcome, Outcome::Done | Outcome::Terminal(_))) else {
            return *outcome == Outcome::Interrupted && self.spec.journals_triggers;
        };
        if let Delivery::Deleted(deletion) = handled {
            let (controller, key, uid) = (self.spec.name.clone(), job.key.clone(), deletion.last.uid().into());
            journal.append(Record::Settled { controller, key, uid });
        }
        // The triggers that came with the event are also for the object as it is now, which may be a successor.
        self.spec.object(journal.state(), &job.key).is_some_and(|object| self.spec.runs_for(object))
    }

    /// Reads the targets of writes whose answers were lost, which puts what is there into the caches.
    ///
    /// One to another cluster than the key's stays if it cannot be read. The run then does without that cluster.
    async fn confirm_writes(&self, job: &mut Job) -> Result<(), String> {
        let mut silent = BTreeSet::new();
        for index in (0..job.unconfirmed_writes.len()).rev() {
            let read = &job.unconfirmed_writes[index];
            let cluster = read.key.cluster().to_owned();
            if silent.contains(&cluster) {
                continue;
            }
            let is_elsewhere = cluster != job.key.cluster() && cluster != LOCAL;
            let confirmed = tokio::select! {
                biased;
                confirmed = self.read_live(read) => confirmed,
                () = self.cancelled() => return Err("the controller is stopping".into()),
                () = tokio::time::sleep(PATIENCE_ELSEWHERE), if is_elsewhere => Err(String::new()),
            };
            if confirmed.is_ok() {
                job.unconfirmed_writes.remove(index);
            } else if is_elsewhere {
                silent.insert(cluster);
            } else {
                return confirmed;
            }
        }
        Ok(())
    }

    async fn read_live(&self, read: &Request) -> Result<(), String> {
        let exchange = self.environment.gateway.exchange(Arc::new(read.clone()), None).await;
        match exchange.answer {
            Answer::Lost(reason) if exchange.may_have_happened => Err(reason),
            Answer::Response(Response { status: status @ (401 | 408 | 429 | 500..), .. }) => {
                Err(format!("the API server answered {status}"))
            }
            _ => Ok(()),
        }
    }

    async fn cancelled(&self) {
        self.is_cancelled.until(|is_cancelled| is_cancelled).await;
    }
}
