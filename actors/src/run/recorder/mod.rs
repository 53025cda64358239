//! A live run's way to the world. Every step is on record before it has any effect.

mod request;

use std::{sync::Arc, time::Duration};

use decklog_store::{
    Answer, Availability, Call, Key, Kind, Name, Position, Query, Record, Request, RunId, Schedule, Scope, Series,
    State, Step,
};
use jiff::Timestamp;
use parking_lot::Mutex;

use super::{Environment, Job, Runner, Write};
use crate::{
    JournalStatus, RateLimiter, Source,
    clusters::NOT_LEADER,
    host::{bounded, later, yield_once},
    inbox::Notice,
    lease::Term,
};

const UNCONFIRMED: &str = "it has not said whether an earlier write happened";

/// Takes the steps of one run, or of the host service.
pub struct Recorder {
    environment: Arc<Environment>,
    run: Option<RunId>,
    /// The one that the run is for, unless it has no object, since nothing would trigger it again.
    key: Option<Key>,
    /// Those of the run's controller.
    sources: Arc<[Source]>,
    /// The one in which the run began. The host may act in any.
    term: Option<Term>,
    /// Clusters whose caches may lack a write of this key's, so that the run may neither read those nor write there.
    unconfirmed_clusters: Vec<Name>,
    /// Absent once the run is over, and for the host, which has no next run.
    notes: Mutex<Option<Notes>>,
}

/// What the key's next run depends on.
#[derive(Default)]
pub(super) struct Notes {
    /// A read of the target of each write whose outcome is unknown.
    pub(super) unconfirmed_writes: Vec<Request>,
    pub(super) writes: Vec<Write>,
    pub(super) retry_after: Option<Duration>,
    /// The JSON with withheld values that the run has seen, and the kind if it is an object.
    pub(super) withheld: Vec<(Option<Kind>, Vec<u8>)>,
}

impl Recorder {
    pub(crate) fn of_host(environment: Arc<Environment>) -> Self {
        Self {
            environment,
            run: None,
            key: None,
            sources: Arc::default(),
            term: None,
            unconfirmed_clusters: Vec::new(),
            notes: Mutex::new(None),
        }
    }

    pub(super) fn of_run(runner: &Runner, run: RunId, term: Term, job: &Job, has_object: bool) -> Self {
        Self {
            environment: runner.environment.clone(),
            sources: runner.spec.sources.clone(),
            run: Some(run),
            key: has_object.then(|| job.key.clone()),
            term: Some(term),
            unconfirmed_clusters: job.unconfirmed_writes.iter().map(|read| read.key.cluster().into()).collect(),
            notes: Mutex::new(Some(Notes::default())),
        }
    }

    /// Whether the caches of these scopes of a kind are being kept current in a cluster.
    pub fn availability<'a>(
        &self,
        kind: &Kind,
        cluster: &str,
        scopes: impl Iterator<Item = &'a Arc<Scope>>,
    ) -> Availability {
        let unconfirmed = self.is_unconfirmed(cluster).then(|| Availability::Unreachable(UNCONFIRMED.into()));
        let mut all = scopes.map(|scope| self.environment.clusters.availability(cluster, scope)).chain(unconfirmed);
        let found = all.find(|found| *found != Availability::Ready).unwrap_or(Availability::Ready);
        if self.run.is_some() {
            self.step(Step::Availability { kind: kind.clone(), cluster: cluster.into(), found: found.clone() });
        }
        found
    }

    /// The caches as they are now. The host's reads are not journaled, since nothing replays them.
    pub fn read(&self, query: impl FnOnce() -> Query) -> State {
        let record = self.run.map(|_| self.record(Step::Read(query())));
        let mut journal = self.environment.journal.lock();
        if let Some(record) = record {
            journal.append(record);
        }
        journal.state().clone()
    }

    /// Notes what an index query found.
    pub fn found(&self, keys: impl FnOnce() -> Vec<Key>) {
        if self.run.is_some() {
            self.step(Step::Found(keys()));
        }
    }

    /// Notes that the run has seen an object of a sensitive kind, which its error must not quote.
    pub fn saw_sensitive(&self, kind: &Kind, json: &[u8]) {
        self.note(|notes| notes.withheld.push((Some(kind.clone()), json.into())));
    }

    /// The time.
    pub fn now(&self) -> Timestamp {
        let now = self.environment.host.now();
        self.step(Step::Clock(now));
        now
    }

    /// A random number.
    pub fn random(&self) -> u64 {
        let number = self.environment.host.random();
        self.step(Step::Random(number));
        number
    }

    /// Decides what to write for a Kubernetes Event, given hashes of its object and of all that it says.
    pub fn event(&self, object: u64, fingerprint: u64) -> Option<Series> {
        let Environment { host, events, .. } = &*self.environment;
        let series = events.lock().admit(object, fingerprint, host.now(), host.random());
        self.step(Step::Event { fingerprint, series });
        series
    }

    /// Waits.
    pub async fn sleep(&self, duration: Duration) {
        let call = self.step(Step::Call(Call::Sleep(duration)));
        // Even a sleep of no time lets the handler's other branches go first, as it does in replay.
        yield_once().await;
        tokio::time::sleep(bounded(duration)).await;
        self.step(Step::Answer { call, answer: Answer::Woke });
    }

    /// Triggers a key of a controller. False if no controller has that name.
    pub fn enqueue(&self, controller: Name, key: Key, after: Duration) -> bool {
        let inbox = self.environment.inboxes.read().get(&controller).cloned();
        let call = Call::Enqueue { controller: controller.clone(), key: key.clone(), after };
        let position = self.step(Step::Call(call));
        let Some(inbox) = inbox else {
            self.step(Step::Answer { call: position, answer: Answer::Lost("no such controller".into()) });
            return false;
        };
        let key = inbox.spec.place(key);
        let has_joined = self.environment.clusters.connection(key.cluster()).is_some();
        if !(has_joined && inbox.spec.clusters.includes(key.cluster())) {
            return true;
        }

        // It is on record here and now, since the caller may go on to act on it before the controller hears.
        let mut journal = self.environment.journal.lock();
        let due = (!after.is_zero()).then(|| later(self.environment.host.now(), after));
        if let Some(due) = due {
            let saved = journal.state().schedule(&controller, &key);
            if saved.enqueued_at.is_none_or(|earlier| earlier > due) {
                let schedule = Schedule { enqueued_at: Some(due), ..saved };
                journal.append(Record::Scheduled { controller, key: key.clone(), schedule });
            }
        } else if inbox.spec.journals_triggers && !journal.state().is_triggered(&controller, &key) {
            journal.append(Record::Triggered { controller, key: key.clone(), is_pending: true });
        }
        if inbox.has_room(journal.state()) {
            let notice = Notice::Enqueued { key, due, position };
            inbox.announce(notice.weight());
            drop(journal);
            inbox.send(notice);
        } else {
            inbox.set_aside(key, due, position);
        }
        true
    }

    /// Carries out an effect, once its service's rate limit allows that.
    pub async fn effect(
        &self,
        call: &Call,
        limit: Option<&RateLimiter>,
        perform: impl Future<Output = Answer>,
    ) -> Answer {
        let position = self.call(call).await;
        if let Some(limit) = limit {
            limit.acquire(&self.environment.host).await;
        }
        self.environment.journal.flushed().await;
        let answer = match self.refusal(true) {
            Some(refusal) => refusal,
            None => perform.await,
        };
        self.answer(position, call, &answer);
        answer
    }

    pub(super) fn end(&self) -> Notes {
        self.notes.lock().take().unwrap_or_default()
    }

    /// No call is answered in the poll that made it, here or in replay, so that branches interleave alike.
    async fn call(&self, call: &Call) -> Position {
        let position = self.step_withheld(Step::Call, call.withheld(), call);
        yield_once().await;
        position
    }

    fn answer(&self, position: Position, call: &Call, answer: &Answer) {
        self.note(|notes| notes.withheld.extend(answer.withheld_json(call)));
        self.step_withheld(|answer| Step::Answer { call: position, answer }, answer.withheld(call), answer);
    }

    /// Why a call may not be made.
    fn refusal(&self, has_effects: bool) -> Option<Answer> {
        let reason = if self.environment.journal.status() == JournalStatus::Closed {
            "the engine has stopped"
        } else if self.run.is_some() && self.notes.lock().is_none() {
            "the run is over; a handler must not keep its context"
        } else if has_effects && self.leading_term().is_none() {
            NOT_LEADER
        } else {
            return None;
        };
        Some(Answer::Lost(reason.into()))
    }

    /// The term in which it may act now.
    fn leading_term(&self) -> Option<Term> {
        self.environment.leadership.term().filter(|term| self.term.is_none_or(|own| own == *term))
    }

    fn is_unconfirmed(&self, cluster: &str) -> bool {
        self.unconfirmed_clusters.iter().any(|name| &**name == cluster)
    }

    fn note(&self, change: impl FnOnce(&mut Notes)) {
        if let Some(notes) = &mut *self.notes.lock() {
            change(notes);
        }
    }

    fn step(&self, step: Step) -> Position {
        self.environment.journal.append(self.record(step))
    }

    fn step_withheld<T: Clone + PartialEq>(&self, step: impl Fn(T) -> Step, withheld: T, clear: &T) -> Position {
        let is_whole = withheld == *clear;
        let record = self.record(step(withheld));
        let whole = || (!is_whole).then(|| self.record(step(clear.clone())));
        self.environment.journal.lock().append_withheld(record, whole)
    }

    fn record(&self, step: Step) -> Record {
        Record::Step { run: self.run, step: Box::new(step) }
    }
}
