//! A live run's way to the world. Every step is on record before it has any effect.

use std::{sync::Arc, time::Duration};

use decklog_store::{
    Answer, Availability, Call, Key, Kind, Name, Position, Query, Record, Request, RunId, Scope, Series, State, Step,
    Verb,
};
use jiff::Timestamp;
use parking_lot::Mutex;

use super::damper::Write;
use crate::{
    JournalStatus,
    host::bounded,
    lease::Term,
    world::{NOT_LEADER, World},
};

const IN_DOUBT: &str = "it has not said whether an earlier write happened";

/// Takes the steps of one run, or of the host service.
pub struct Recorder {
    world: Arc<World>,
    run: Option<RunId>,
    /// The one in which the run began. The host may act in any.
    term: Option<Term>,
    /// Clusters whose caches may lack a write of this key's, so that the run may neither read those nor write there.
    in_doubt: Vec<Name>,
    /// Absent once the run is over, and for the host, which has no next run.
    notes: Mutex<Option<Notes>>,
}

/// What the key's next run depends on.
#[derive(Default)]
pub(super) struct Notes {
    pub(super) doubts: Vec<Request>,
    pub(super) writes: Vec<Write>,
    pub(super) retry_after: Option<Duration>,
    /// The JSON with withheld values that the run has seen, and the kind if it is an object.
    pub(super) withheld: Vec<(Option<Kind>, Vec<u8>)>,
}

impl Recorder {
    pub(crate) fn new(world: Arc<World>, run: Option<(RunId, Term)>) -> Self {
        let (run, term) = run.unzip();
        Self { world, run, term, in_doubt: Vec::new(), notes: Mutex::new(run.map(|_| Notes::default())) }
    }

    pub(super) fn without_clusters_of(self, doubts: &[Request]) -> Self {
        Self { in_doubt: doubts.iter().map(|doubt| doubt.key.cluster().into()).collect(), ..self }
    }

    /// Whether the caches of these scopes of a kind are being kept current in a cluster.
    pub fn availability<'a>(
        &self,
        kind: &Kind,
        cluster: &str,
        scopes: impl Iterator<Item = &'a Arc<Scope>>,
    ) -> Availability {
        let of_doubt = self.doubts(cluster).then(|| Availability::Unreachable(IN_DOUBT.into()));
        let mut all = scopes.map(|scope| self.world.availability(cluster, scope)).chain(of_doubt);
        let found = all.find(|found| *found != Availability::Ready).unwrap_or(Availability::Ready);
        self.run.map(|_| {
            self.step(Step::Availability { kind: kind.clone(), cluster: cluster.into(), found: found.clone() })
        });
        found
    }

    /// The caches as they are now. The host's reads are not journaled, since nothing replays them.
    pub fn read(&self, query: impl FnOnce() -> Query) -> State {
        let record = self.run.map(|_| self.record(Step::Read(query())));
        let mut journal = self.world.journal.lock();
        record.map(|record| journal.append(record));
        journal.state().clone()
    }

    /// Notes what an index query found.
    pub fn found(&self, keys: impl FnOnce() -> Vec<Key>) {
        self.run.map(|_| self.step(Step::Found(keys())));
    }

    /// Notes that the run has seen an object of a sensitive kind, which its error must not quote.
    pub fn saw_sensitive(&self, kind: &Kind, json: &[u8]) {
        self.note(|notes| notes.withheld.push((Some(kind.clone()), json.into())));
    }

    /// The time.
    pub fn now(&self) -> Timestamp {
        let now = self.world.host.now();
        self.step(Step::Clock(now));
        now
    }

    /// A random number.
    pub fn random(&self) -> u64 {
        let number = self.world.host.random();
        self.step(Step::Random(number));
        number
    }

    /// Decides what to write for a Kubernetes Event, given hashes of its object and of all that it says.
    pub fn event(&self, object: u64, fingerprint: u64) -> Option<Series> {
        let series =
            self.world.events.lock().admit(object, fingerprint, self.world.host.now(), self.world.host.random());
        self.step(Step::Event { fingerprint, series });
        series
    }

    /// Waits.
    pub async fn sleep(&self, duration: Duration) {
        let call = self.step(Step::Call(Call::Sleep(duration)));
        // Even a sleep of no time lets the handler's other branches go first, as it does in replay.
        tokio::task::yield_now().await;
        tokio::time::sleep(bounded(duration)).await;
        self.step(Step::Answer { call, answer: Answer::Woke });
    }

    /// Triggers a key of a controller. False if no controller has that name.
    pub fn enqueue(&self, controller: Name, key: Key, after: Duration) -> bool {
        let desk = self.world.desks.read().get(&controller).cloned();
        let call = self.step(Step::Call(Call::Enqueue { controller, key: key.clone(), after }));
        match &desk {
            Some(desk) => desk.enqueue(&self.world, &desk.spec.place(key), after, call),
            None => drop(self.step(Step::Answer { call, answer: Answer::Lost("no such controller".into()) })),
        }
        desk.is_some()
    }

    /// Sends a request to an API server.
    pub async fn request(&self, request: Request) -> Answer {
        let call = Call::Request(request.clone());
        self.act(&call, request.is_write(), async {
            if request.is_write() && self.doubts(request.key.cluster()) {
                return Answer::Lost(Availability::Unreachable(IN_DOUBT.into()).to_string());
            }
            // Noted first, because a run that is cancelled gets no further than the request.
            let check = Request::new(Verb::Get, request.kind.clone(), request.key.clone());
            if request.is_write() {
                self.note(|notes| notes.doubts.push(check.clone()));
            }
            let exchange = self.world.exchange(request.clone()).await;
            self.note(|notes| {
                if request.is_write() && !exchange.is_in_doubt {
                    notes.doubts.iter().rposition(|doubt| *doubt == check).map(|index| notes.doubts.remove(index));
                }
                let Answer::Response(response) = &exchange.answer else { return };
                notes.retry_after = notes.retry_after.max(response.retry_after);
                if let Some(before) = exchange.before.filter(|_| request.is_write() && response.is_success()) {
                    let write = Write { request, before, response: response.body.clone() };
                    if write.before.as_ref().is_none_or(|before| before.version().0 != write.version()) {
                        notes.writes.push(write);
                    }
                }
            });
            exchange.answer
        })
        .await
    }

    /// Carries out an effect.
    pub async fn effect(&self, call: &Call, perform: impl Future<Output = Answer>) -> Answer {
        self.act(call, true, perform).await
    }

    async fn act(&self, call: &Call, has_effects: bool, perform: impl Future<Output = Answer>) -> Answer {
        let position = self.step_withheld(Step::Call, call.withheld(), call);
        // No call is answered in the poll that made it, here or in replay, so that branches interleave alike.
        tokio::task::yield_now().await;
        if has_effects {
            self.world.journal.flushed().await;
        }
        let answer = if self.world.journal.status() == JournalStatus::Closed {
            Answer::Lost("the engine has stopped".into())
        } else if self.run.is_some() && self.notes.lock().is_none() {
            Answer::Lost("the run is over; a handler must not keep its context".into())
        } else if has_effects && !self.is_leader() {
            Answer::Lost(NOT_LEADER.into())
        } else {
            perform.await
        };
        self.note(|notes| notes.withheld.extend(answer.withheld_json(call)));
        self.step_withheld(|answer| Step::Answer { call: position, answer }, answer.withheld(call), &answer);
        answer
    }

    pub(super) fn end(&self) -> Notes {
        self.notes.lock().take().unwrap_or_default()
    }

    fn is_leader(&self) -> bool {
        self.world.leadership.term().is_some_and(|term| self.term.is_none_or(|own| own == term))
    }

    fn doubts(&self, cluster: &str) -> bool {
        self.in_doubt.iter().any(|name| &**name == cluster)
    }

    fn note(&self, change: impl FnOnce(&mut Notes)) {
        self.notes.lock().as_mut().map(change);
    }

    fn step(&self, step: Step) -> Position {
        self.world.journal.append(self.record(step))
    }

    fn step_withheld<T: Clone + PartialEq>(&self, step: impl Fn(T) -> Step, withheld: T, clear: &T) -> Position {
        let is_whole = withheld == *clear;
        let record = self.record(step(withheld));
        self.world.journal.lock().append_withheld(record, || (!is_whole).then(|| self.record(step(clear.clone()))))
    }

    fn record(&self, step: Step) -> Record {
        Record::Step { run: self.run, step: Box::new(step) }
    }
}
