//! Answers a handler from the record of one run, and notices the first thing that it does differently.

use std::{sync::Arc, time::Duration};

use decklog_store::{
    Answer, Availability, Cache, Call, Current, Key, Kind, Name, Position, Query, Request, Response, RunId, SealingKey,
    Series, State, Step, Verb,
};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::difference::{Difference, same_call};

/// A recorded step, with the state that it saw.
pub(crate) struct Traced {
    pub(crate) position: Position,
    pub(crate) step: Step,
    /// The step with its withheld values, if the key has opened them.
    pub(crate) clear: Option<Box<Step>>,
    pub(crate) state: State,
}

/// The steps of one run, and how far its replay has come through them.
pub(crate) struct RecordedRun {
    steps: Vec<Traced>,
    /// The fields that count as equal.
    ignored: Arc<[String]>,
    key: Option<SealingKey>,
    cursor: Mutex<Cursor>,
    /// Notified whenever the cursor changes.
    moved: Notify,
}

struct Cursor {
    taken: Vec<bool>,
    /// Every step before this one has been taken.
    first_open: usize,
    /// The state at the latest step taken, which answers whatever the recorded run never asked.
    moment: State,
    /// Gives random numbers beyond the recorded ones.
    random: fastrand::Rng,
    /// How many calls are waiting for an answer that is on record.
    waiting: usize,
    findings: Findings,
}

#[derive(Default)]
pub(crate) struct Findings {
    /// A call that the recorded run did not make.
    pub(crate) surprise: Option<Call>,
    pub(crate) saw_placeholders: bool,
    pub(crate) missed_cache: bool,
    /// The JSON with unsealed values that the run has seen, and the kind if it is an object.
    pub(crate) withheld: Vec<(Option<Kind>, Vec<u8>)>,
}

impl RecordedRun {
    pub(crate) fn new(
        run: RunId,
        state: State,
        steps: Vec<Traced>,
        ignored: Arc<[String]>,
        key: Option<SealingKey>,
    ) -> Self {
        let cursor = Cursor {
            taken: vec![false; steps.len()],
            first_open: 0,
            moment: state,
            random: fastrand::Rng::with_seed(run),
            waiting: 0,
            findings: Findings::default(),
        };
        Self { steps, ignored, key, cursor: Mutex::new(cursor), moved: Notify::new() }
    }

    pub(crate) fn read(&self, query: &Query) -> State {
        let mut cursor = self.cursor.lock();
        // A read from behind the next answer would show the handler its own future.
        let mut before_answer = self.open(&cursor).take_while(|(_, step)| !matches!(step, Step::Answer { .. }));
        let found = before_answer
            .find(|(_, step)| matches!(step, Step::Read(recorded) if recorded == query))
            .map(|(index, _)| index);
        drop(before_answer);
        found
            .inspect(|index| self.take(&mut cursor, *index))
            .map_or_else(|| cursor.moment.clone(), |index| self.steps[index].state.clone())
    }

    /// Where the recorded run never asked, the read that follows finds out whether the cache had been synced.
    pub(crate) fn availability(&self, of: &Kind, within: &str) -> Availability {
        let recorded = self.take_first(|step| match step {
            Step::Availability { kind, cluster, found } if kind == of && &**cluster == within => Some(found.clone()),
            _ => None,
        });
        recorded.map_or(Availability::Ready, |(_, found)| found)
    }

    pub(crate) fn now(&self) -> Timestamp {
        let recorded = self.take_first(|step| if let Step::Clock(time) = step { Some(*time) } else { None });
        recorded.map_or_else(|| self.cursor.lock().moment.time(), |(_, time)| time)
    }

    pub(crate) fn random(&self) -> u64 {
        let recorded = self.take_first(|step| if let Step::Random(number) = step { Some(*number) } else { None });
        recorded.map_or_else(|| self.cursor.lock().random.u64(..), |(_, number)| number)
    }

    /// A changed Event takes the place of a recorded one that was written, so that its request shows the difference.
    pub(crate) fn event(&self, wanted: u64) -> Option<Series> {
        let recorded = self.take_first(|step| match step {
            Step::Event { fingerprint, series } if *fingerprint == wanted || series.is_some() => Some(*series),
            _ => None,
        });
        recorded.map_or_else(
            || Some(Series { id: 0, began: self.cursor.lock().moment.time(), count: 1 }),
            |(_, series)| series,
        )
    }

    pub(crate) fn saw_sensitive(&self, kind: &Kind, json: &[u8]) {
        self.cursor.lock().findings.withheld.push((Some(kind.clone()), json.into()));
    }

    pub(crate) fn enqueue(&self, controller: Name, key: Key, after: Duration) -> bool {
        let refusal = self.make(&Call::Enqueue { controller, key, after }).and_then(|index| self.answer_to(index));
        refusal.map(|(index, _)| self.take(&mut self.cursor.lock(), index)).is_none()
    }

    /// Gives the recorded answer, once the handler has taken every step that came before it. A call that has none, or
    /// was never made, waits for ever.
    pub(crate) async fn call(&self, call: &Call) -> Answer {
        let answered = self.make(call).and_then(|index| self.answer_to(index));
        let Some((index, answer)) = answered else { return std::future::pending().await };
        // As when live, no call is answered in the poll that made it.
        tokio::task::yield_now().await;
        self.cursor.lock().waiting += 1;
        self.until(|cursor| cursor.first_open >= index).await;
        let mut cursor = self.cursor.lock();
        cursor.waiting -= 1;
        self.take(&mut cursor, index);
        drop(cursor);
        let answer = match self.steps[index].clear.as_deref() {
            Some(Step::Answer { answer, .. }) => {
                self.cursor.lock().findings.withheld.extend(answer.withheld_json(call));
                answer
            }
            _ => {
                self.cursor.lock().findings.saw_placeholders |= answer.withheld_json(call).is_some();
                answer
            }
        };
        match (answer, call) {
            (Answer::Unchanged(Current::Fetched(response)), _) => Answer::Response(response.clone()),
            (Answer::Unchanged(Current::Cached(cache)), Call::Request(request)) => {
                self.cached_answer(request, self.steps[index].state.cache(*cache))
            }
            _ => answer.clone(),
        }
    }

    /// The answer to a write that was not sent: its target, as a cache had it.
    fn cached_answer(&self, request: &Request, cache: Option<&Cache>) -> Answer {
        let Some(object) = cache.and_then(|cache| cache.get(&request.key)) else {
            self.note_unknown_cache();
            return Answer::Lost("the journal lacks the object that the write left unchanged".into());
        };
        if let Some(key) = &self.key {
            object.unseal(key);
        }
        if object.has_placeholders() {
            self.note_placeholders();
        } else if request.kind.is_sensitive() {
            self.saw_sensitive(&request.kind, &object.json());
        }
        Answer::Response(Response::ok(&object.json()))
    }

    /// Whether a write or a dry run for this object is among the steps not yet taken.
    pub(crate) fn has_write_to(&self, kind: &Kind, key: &Key) -> bool {
        let is_write = |request: &Request| request.verb != Verb::Get && request.kind == *kind && request.key == *key;
        let cursor = self.cursor.lock();
        self.open(&cursor).any(|(_, step)| matches!(step, Step::Call(Call::Request(request)) if is_write(request)))
    }

    pub(crate) fn note_placeholders(&self) {
        self.cursor.lock().findings.saw_placeholders = true;
    }

    pub(crate) fn note_unknown_cache(&self) {
        self.cursor.lock().findings.missed_cache = true;
    }

    /// For a handler that is stuck: passes over steps that are no decisions, which changed code may have dropped.
    pub(crate) fn skip_unasked(&self) -> bool {
        let mut cursor = self.cursor.lock();
        let open =
            self.steps.get(cursor.first_open).filter(|open| cursor.waiting > 0 && !matches!(open.step, Step::Call(_)));
        let index = cursor.first_open;
        open.map(|_| self.take(&mut cursor, index)).is_some()
    }

    /// Resolves once the handler has made a call that the recorded run did not.
    pub(crate) async fn surprised(&self) {
        self.until(|cursor| cursor.findings.surprise.is_some()).await;
    }

    /// What the handler came across, and how its calls differ from the recorded ones.
    ///
    /// A record that breaks off is no evidence against calls beyond its end.
    pub(crate) fn conclude(&self, breaks_off: bool) -> (Findings, Option<Difference>) {
        let mut cursor = self.cursor.lock();
        let unmade: Vec<_> = self
            .open(&cursor)
            .flat_map(|(_, step)| if let Step::Call(call) = step { Some(call) } else { None })
            .collect();
        let findings = std::mem::take(&mut cursor.findings);
        let difference = match (&findings.surprise, unmade.first()) {
            (Some(_), None) if breaks_off => None,
            (Some(call), _) => Some(Difference::of_call(call, &unmade, &self.ignored)),
            (None, unmade) => unmade.map(|call| Difference::dropped(call)),
        };
        (findings, difference)
    }

    async fn until(&self, holds: impl Fn(&Cursor) -> bool) {
        loop {
            let moved = self.moved.notified();
            if holds(&self.cursor.lock()) {
                return;
            }
            moved.await;
        }
    }

    /// Finds a call in the record by its content.
    fn make(&self, call: &Call) -> Option<usize> {
        let (withheld, mut cursor) = (call.withheld(), self.cursor.lock());
        let is_same =
            |step: &Step, call| matches!(step, Step::Call(recorded) if same_call(recorded, call, &self.ignored));
        let found = self.open(&cursor).find_map(|(index, step)| {
            (is_same(step, &withheld) && self.steps[index].clear.as_ref().is_none_or(|clear| is_same(clear, call)))
                .then_some(index)
        });
        match found {
            Some(index) => self.take(&mut cursor, index),
            // Without its withheld values, since it goes into the report.
            None => {
                cursor.findings.surprise.get_or_insert(withheld);
                self.moved.notify_waiters();
            }
        }
        found
    }

    fn answer_to(&self, call: usize) -> Option<(usize, &Answer)> {
        let position = self.steps[call].position;
        self.steps.iter().enumerate().skip(call).find_map(|(index, traced)| match &traced.step {
            Step::Answer { call, answer } if *call == position => Some((index, answer)),
            _ => None,
        })
    }

    fn take_first<T>(&self, matches: impl Fn(&Step) -> Option<T>) -> Option<(usize, T)> {
        let mut cursor = self.cursor.lock();
        let found = self.open(&cursor).find_map(|(index, step)| Some((index, matches(step)?)));
        found.inspect(|(index, _)| self.take(&mut cursor, *index))
    }

    fn open<'a, 'c>(&'a self, cursor: &'c Cursor) -> impl Iterator<Item = (usize, &'a Step)> + use<'a, 'c> {
        (cursor.first_open..self.steps.len())
            .filter(|index| !cursor.taken[*index])
            .map(|index| (index, &self.steps[index].step))
    }

    fn take(&self, cursor: &mut Cursor, index: usize) {
        cursor.taken[index] = true;
        let is_in_turn = !self
            .open(cursor)
            .take_while(|(open, _)| *open < index)
            .any(|(_, step)| matches!(step, Step::Answer { .. }));
        if is_in_turn && self.steps[index].position > cursor.moment.position() {
            cursor.moment = self.steps[index].state.clone();
        }
        cursor.first_open += cursor.taken[cursor.first_open..].iter().take_while(|taken| **taken).count();
        self.moved.notify_waiters();
    }
}
