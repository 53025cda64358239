//! A run's requests to an API server. A write that would change nothing is on record, and is not sent.

use std::sync::Arc;

use decklog_store::{
    Answer, Applied, Availability, CacheId, Call, Current, Object, Position, Record, Request, Response, Step, Verb,
    Version, object::Parsed,
};

use super::{Recorder, UNCONFIRMED};
use crate::run::{
    Write,
    unchanged::{self, Repeatable},
};

/// A write's target, as one cache has it.
struct Cached {
    cache: CacheId,
    object: Arc<Object>,
    /// Whether the cache keeps every field.
    is_whole: bool,
    /// Whether its every change triggers the run's key, so that drift which the cache has yet to show is repaired.
    triggers_runs: bool,
}

impl Cached {
    fn rank(&self) -> (Version<'_>, bool, bool) {
        (self.object.version(), self.is_whole, self.triggers_runs)
    }
}

impl Recorder {
    /// Sends a request to an API server, unless it is a write that would change nothing.
    pub async fn request(&self, request: Request) -> Answer {
        let call = Call::Request(request);
        let position = self.call(&call).await;
        let Call::Request(request) = &call else { unreachable!("it was just made from one") };

        let answer = if let Some(refusal) = self.refusal(request.is_write()) {
            refusal
        } else if !request.is_write() {
            self.exchange(request).await
        } else if self.is_unconfirmed(request.key.cluster()) {
            Answer::Lost(Availability::Unreachable(UNCONFIRMED.into()).to_string())
        } else {
            let (write, cached) = (Repeatable::of(request, || self.schema(request)), self.cached(request));
            if let Some(current) = self.skip(position, &call, request, write.as_ref(), cached.as_ref()).await {
                return Answer::Response(current);
            }
            // Boxed, since it is large and most runs do without it.
            Box::pin(self.write(request, write.as_ref(), cached.as_ref())).await
        };
        self.answer(position, &call, &answer);
        answer
    }

    /// If a write would change nothing, records that as its answer, and gives the object as it is.
    async fn skip(
        &self,
        call_at: Position,
        call: &Call,
        request: &Request,
        write: Option<&Repeatable<'_>>,
        cached: Option<&Cached>,
    ) -> Option<Response> {
        // After a write of unknown outcome, no cache can be trusted about its target. The host keeps no such notes.
        if self.notes.lock().as_ref()?.unconfirmed_writes.contains(&read_of(request)) {
            return None;
        }
        let apply = write.filter(|write| write.is_apply());
        let is_no_op = |json: &[u8]| {
            (apply.is_none() && unchanged::is_no_op(request, json))
                || write.is_some_and(|write| self.is_as_it_was_left(write, json))
        };
        match (cached.filter(|cached| cached.is_whole || apply.is_none()), apply) {
            (Some(cached), _) => {
                let json = cached.object.json();
                if !is_no_op(&json) {
                    return None;
                }
                let is_enough = cached.is_whole && cached.triggers_runs;
                if is_enough
                    && (apply.is_some() || !unchanged::has_precondition(request))
                    && let Some(current) = self.answer_from_cache(call_at, request, cached, &json)
                {
                    return Some(current);
                }
            }
            (None, Some(apply)) if self.last_like(apply).is_some() => {}
            (None, _) => return None,
        }

        // No cache can settle it, so the server is asked, which a read does as well as a write.
        let Answer::Response(response) = Box::pin(self.exchange(&read_of(request))).await else { return None };
        if !(response.is_success() && is_no_op(response.body.as_bytes())) {
            return None;
        }
        self.answer(call_at, call, &Answer::Unchanged(Current::Fetched(response.clone())));
        Some(response)
    }

    fn answer_from_cache(
        &self,
        call_at: Position,
        request: &Request,
        cached: &Cached,
        json: &[u8],
    ) -> Option<Response> {
        // Replay takes the object from the cache at the answer's position, so it must still be the one.
        let mut journal = self.environment.journal.lock();
        journal.state().cache(cached.cache)?.get(&request.key).filter(|now| Arc::ptr_eq(now, &cached.object))?;
        let answer = Answer::Unchanged(Current::Cached(cached.cache));
        journal.append(self.record(Step::Answer { call: call_at, answer }));
        drop(journal);
        if request.kind.is_sensitive() {
            self.saw_sensitive(&request.kind, json);
        }
        Some(Response::ok(json))
    }

    /// What tells the schemas of a request's kind apart, if a cache knows that.
    fn schema(&self, request: &Request) -> String {
        let journal = self.environment.journal.lock();
        let mut caches = journal.state().caches_in(request.key.cluster());
        let cache = caches.find(|cache| cache.scope().kind == request.kind);
        cache.and_then(|cache| cache.binding()?.schema.clone()).unwrap_or_default()
    }

    /// The newest that the caches which are being kept current have of a write's target.
    fn cached(&self, request: &Request) -> Option<Cached> {
        let mut supervisors = self.environment.clusters.supervisors_of(request);
        supervisors.retain(|it| it.scope.kind == request.kind && it.health.lock().availability == Availability::Ready);
        let journal = self.environment.journal.lock();
        let found = supervisors.iter().flat_map(|supervisor| {
            let cache = journal.state().cache(supervisor.cache)?;
            let object = cache.get(&request.key).filter(|object| !object.has_placeholders())?;
            let mut routes = self.sources.iter().filter(|source| source.is_of(cache)).flat_map(|source| &source.route);
            Some(Cached {
                cache: cache.id(),
                object: object.clone(),
                is_whole: cache.scope().form.has_every_field(),
                triggers_runs: self
                    .key
                    .as_ref()
                    .is_some_and(|key| routes.any(|route| route.always_triggers(object, key))),
            })
        });
        found.max_by(|a, b| a.rank().cmp(&b.rank()))
    }

    /// Whether an object is still as the same write last left it.
    fn is_as_it_was_left(&self, write: &Repeatable<'_>, json: &[u8]) -> bool {
        let Some((position, last)) = self.last_like(write) else { return false };
        let Some(now) = write.result(json) else { return false };
        if (&now.uid, now.content) != (&last.result.uid, last.result.content) || !write.has_withheld_values(json) {
            return false;
        }
        if now.other_metadata != last.result.other_metadata {
            let mut journal = self.environment.journal.lock();
            // A patch or a replacement may remove labels that it does not name. An apply removes those that another
            // leader has applied meanwhile.
            if !write.is_apply() || position < journal.state().started_at().max(self.term.unwrap_or_default()) {
                return false;
            }
            let applied = Some(Arc::new(Applied { result: now, ..*last }));
            journal.append(Record::Applied { id: write.id.clone(), applied });
        }
        true
    }

    /// What came of the manager's last such write to the object, if that was the same request.
    fn last_like(&self, write: &Repeatable<'_>) -> Option<(Position, Arc<Applied>)> {
        let known = self.environment.journal.lock().state().applied(&write.id).cloned();
        write.repeats(known)
    }

    /// Sends a write, and remembers what came of it if that can spare the next.
    async fn write(&self, request: &Request, write: Option<&Repeatable<'_>>, cached: Option<&Cached>) -> Answer {
        let Some(write) = write else { return self.exchange(request).await };
        // The answer may be lost, and then nobody knows what was last applied.
        if write.is_apply() && self.environment.journal.lock().state().applied(&write.id).is_some() {
            self.environment.journal.append(Record::Applied { id: write.id.clone(), applied: None });
        }
        let (answer, is_unchanged) = self.send(request).await;
        if let Answer::Response(response) = &answer
            && response.is_success()
            && (write.is_apply() || (is_unchanged && cached.is_some_and(|cached| cached.is_whole)))
            && let Some(applied) = write.outcome(response.body.as_bytes())
        {
            let mut journal = self.environment.journal.lock();
            if !write.is_superseded(&applied, journal.state()) {
                journal.append(Record::Applied { id: write.id.clone(), applied: Some(Arc::new(applied)) });
            }
        }
        answer
    }

    async fn exchange(&self, request: &Request) -> Answer {
        self.send(request).await.0
    }

    /// Also says whether a write left a cached object at the version that it had.
    async fn send(&self, request: &Request) -> (Answer, bool) {
        let (request, check) = (Arc::new(request.clone()), read_of(request));
        // Noted first, because a run that is cancelled gets no further than the request.
        if request.is_write() {
            self.note(|notes| notes.unconfirmed_writes.push(check.clone()));
        }
        let exchange = self.environment.gateway.exchange(request.clone(), self.leading_term()).await;
        for warning in exchange.warnings {
            self.step(Step::Warning(warning));
        }
        let mut is_unchanged = false;
        self.note(|notes| {
            if request.is_write()
                && !exchange.may_have_happened
                && let Some(index) = notes.unconfirmed_writes.iter().rposition(|read| *read == check)
            {
                notes.unconfirmed_writes.remove(index);
            }
            let Answer::Response(response) = &exchange.answer else { return };
            notes.retry_after = notes.retry_after.max(response.retry_after);
            if let Some(before) = exchange.before.filter(|_| request.is_write() && response.is_success()) {
                let version = Parsed::new(response.body.as_bytes()).map_or(String::new(), |it| it.version().0.into());
                is_unchanged = before.as_ref().is_some_and(|before| before.object.version().0 == version);
                if !is_unchanged {
                    notes.writes.push(Write { request, before, version, response: response.body.clone() });
                }
            }
        });
        (exchange.answer, is_unchanged)
    }
}

/// A live read of a request's target.
fn read_of(request: &Request) -> Request {
    Request::new(Verb::Get, request.kind.clone(), request.key.clone())
}
