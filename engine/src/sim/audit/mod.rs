//! Holds a journal to the engine's promises, with bookkeeping that owes nothing to the engine's own.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use decklog_store::{
    Answer, Cache, CacheId, Call, Delivery, Entry, Key, Kind, LOCAL, Name, Outcome, Position, Query, Record, Request,
    RunId, RunStart, Schedule, Select, State, Step, Trigger, Verb, Version, cache::Overlay, object::Parsed,
};
use jiff::{SignedDuration, Timestamp};

use super::{Problem, Scenario};
use crate::{CacheStatus, ControllerStatus};

pub(super) const WHOLE: &str = "the journal is whole";
const CONFIRMED: &str = "no run acts on unconfirmed state";
const OWN_WRITES: &str = "a handler reads its own writes";
const PENDING: &str = "pending work survives a restart";
const ONE_RUN: &str = "each key has one run at a time";
const WITHHELD: &str = "secrets are withheld";
/// A key that asks for itself this many times in a row, each within `HOT_PAUSE`, is in a hot loop.
const HOT_RUNS: u32 = 200;
const HOT_PAUSE: SignedDuration = SignedDuration::from_millis(100);

type Verdict = Result<(), Problem>;
/// A controller and one of its keys.
type Slot = (Name, Key);

#[derive(Default)]
pub(super) struct Audit {
    allows_panics: bool,
    secrets: Vec<String>,
    /// The caches that have been synced since the last start.
    synced: BTreeSet<CacheId>,
    /// Zero without leader election, and never on a standby.
    elected_at: Position,
    open: BTreeMap<RunId, Slot>,
    /// The writes that await their answers.
    sent: BTreeMap<Position, Request>,
    written: BTreeMap<(Key, Kind), Written>,
    /// The UID that each cache last showed under each key.
    uids: BTreeMap<(CacheId, Key), String>,
    schedules: BTreeMap<Slot, Schedule>,
    /// Keys whose latest run is one that a start added.
    restarted: BTreeSet<Slot>,
    /// Schedules that were cleared, which is right if the record of the object's removal follows.
    cleared: BTreeMap<Key, Problem>,
    pending_deletions: BTreeSet<(Slot, String)>,
    streaks: BTreeMap<Slot, (Timestamp, u32)>,
}

/// The newest acknowledged write of an object.
struct Written {
    uid: String,
    /// Absent if it removed the object.
    version: Option<String>,
}

impl Audit {
    pub(super) fn new(scenario: &Scenario) -> Self {
        // Objects are searched as JSON, and steps as the debug form of JSON.
        let unquoted = |quoted: String| quoted[1..quoted.len() - 1].to_owned();
        let spellings = |secret: &String| {
            let json = unquoted(serde_json::json!(secret).to_string());
            let [debug, debug_json] = [secret, &json].map(|text| unquoted(format!("{text:?}")));
            [secret.clone(), BASE64_STANDARD_NO_PAD.encode(secret), json, debug, debug_json]
        };
        let secrets = scenario.secrets.iter().flat_map(spellings).collect();
        Self { allows_panics: scenario.allows_panics, secrets, ..Self::default() }
    }

    /// `state` has taken in the entry.
    pub(super) fn see(&mut self, entry: &Entry, state: &State) -> Verdict {
        let seen = self.find_secrets(&entry.record).and_then(|()| self.follow(entry, state));
        seen.map_err(|problem| Problem { detail: format!("at #{}: {}", entry.position, problem.detail), ..problem })
    }

    fn follow(&mut self, Entry { position, time, record, .. }: &Entry, state: &State) -> Verdict {
        match record {
            Record::Started(_) => (self.synced, self.open, self.elected_at) = Default::default(),
            Record::Standby(_) => self.elected_at = Position::MAX,
            Record::Elected(_) => self.elected_at = *position,
            // A standby keeps only the latest deletions.
            Record::Settled { controller, key, uid } if self.elected_at == Position::MAX => {
                self.pending_deletions.remove(&((controller.clone(), key.clone()), uid.clone()));
            }
            Record::Dismissed { controller, key, uid } => {
                self.pending_deletions.remove(&((controller.clone(), key.clone()), uid.clone()));
            }
            Record::Gap(reason) => return Err(Problem::new(WHOLE, reason)),
            Record::Synced { cache, .. } => drop(self.synced.insert(*cache)),
            Record::Retired(retired) => {
                self.schedules.retain(|(controller, _), _| controller != retired);
                self.pending_deletions.retain(|((controller, _), _)| controller != retired);
            }
            Record::Left(cluster) => {
                self.schedules.retain(|(_, key), _| key.cluster() != &**cluster);
                self.pending_deletions.retain(|((_, key), _)| key.cluster() != &**cluster);
                self.written.retain(|(key, _), _| key.cluster() != &**cluster);
            }
            Record::Removed { cache, object, .. } => {
                self.uids.retain(|(of, key), uid| (of, key, &**uid) != (cache, object.key(), object.uid()));
                self.schedules.retain(|(_, key), _| key != object.key());
                self.cleared.remove(object.key());
            }
            // The watch may report the engine's own deletion much later.
            Record::Overlaid { key: gone, overlay: Overlay::Absent(tombstone), .. } if tombstone.uid.is_some() => {
                self.schedules.retain(|(_, key), _| key != gone);
            }
            Record::Changed { cache, object, .. } => {
                self.uids.insert((*cache, object.key().clone()), object.uid().into());
            }
            // A response may likewise show an object's successor before the watch reports its deletion.
            Record::Overlaid { cache, key: shown, overlay: Overlay::Present(object) } => {
                let before = self.uids.insert((*cache, shown.clone()), object.uid().into());
                if before.is_some_and(|before| before != object.uid()) {
                    self.schedules.retain(|(_, key), _| key != shown);
                }
            }
            Record::Scheduled { controller, key, schedule } => {
                self.reschedule((controller.clone(), key.clone()), *schedule, *time)?;
            }
            Record::DeletionPending { controller, deletion } => {
                self.pending_deletions
                    .insert(((controller.clone(), deletion.last.key().clone()), deletion.last.uid().into()));
            }
            Record::RunStarted(start) => {
                self.check_cleared()?;
                self.start_run(*position, start, *time, state)?;
            }
            Record::Step { step, .. } => self.take_step(*position, step, state)?,
            Record::RunEnded { run, outcome } => {
                if let (Some((controller, key)), Outcome::Panicked(message)) = (self.open.remove(run), outcome) {
                    require(self.allows_panics, "no handler panics", || format!("{controller} for {key}: {message}"))?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn start_run(&mut self, run: RunId, start: &RunStart, time: Timestamp, state: &State) -> Verdict {
        let RunStart { controller, kind, key, triggers, delivery } = start;
        let slot = (controller.clone(), key.clone());
        require(self.open.values().all(|open| *open != slot), ONE_RUN, || {
            format!("{controller} is still running {key}")
        })?;
        self.read(kind, key, state)?;
        let is_synced = caches(state, kind, key)
            .any(|cache| self.synced.contains(&cache.id()) && cache.is_confirmed_since(self.elected_at));
        require(is_synced, CONFIRMED, || format!("{controller} runs {key} before any list of {kind}"))?;

        if let Some(Delivery::Deleted(deletion)) = delivery {
            self.pending_deletions.remove(&(slot.clone(), deletion.last.uid().into()));
        }
        match triggers.contains(&Trigger::Start) {
            true => self.restarted.insert(slot.clone()),
            false => self.restarted.remove(&slot),
        };
        let (last, streak) = self.streaks.entry(slot.clone()).or_default();
        let is_own_wish = triggers.iter().all(|trigger| *trigger == Trigger::Requeue);
        *streak = if is_own_wish && time.duration_since(*last) < HOT_PAUSE { *streak + 1 } else { 0 };
        *last = time;
        require(*streak < HOT_RUNS, "the system settles", || format!("{controller} requeues {key} in a hot loop"))?;
        self.open.insert(run, slot);
        Ok(())
    }

    fn take_step(&mut self, position: Position, step: &Step, state: &State) -> Verdict {
        match step {
            Step::Read(Query::Objects { kind, cluster, select }) => {
                // A read of another cluster may be answered with an error instead.
                let of_kind = |cache: &&Cache| cache.scope().kind == *kind && &**cluster == LOCAL;
                let synced: Vec<_> =
                    state.caches_in(cluster).filter(of_kind).map(|it| self.synced.contains(&it.id())).collect();
                let is_of_run = !self.open.is_empty() && !synced.is_empty();
                require(!is_of_run || synced.contains(&true), CONFIRMED, || {
                    format!("a run reads {kind} before any list")
                })?;
                if let Select::Key(key) = select {
                    self.read(kind, key, state)?;
                }
            }
            Step::Call(Call::Request(request)) if request.is_write() => {
                drop(self.sent.insert(position, request.clone()))
            }
            Step::Answer { call, answer } => {
                if let (Some(request), Answer::Response(response)) = (self.sent.remove(call), answer)
                    && response.is_success()
                    && let Some(written) = Written::of(&request, &response.body)
                {
                    self.written.insert((request.key.clone(), request.kind.clone()), written);
                    self.read(&request.kind, &request.key, state)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// No confirmed cache may show an object as it was before an acknowledged write.
    fn read(&self, kind: &Kind, key: &Key, state: &State) -> Verdict {
        let Some(Written { uid, version }) = self.written.get(&(key.clone(), kind.clone())) else { return Ok(()) };
        let version = version.as_deref().map(Version);
        let is_behind = |cache: &Cache| match (cache.get(key), version) {
            (Some(seen), Some(version)) => seen.version() < version,
            (Some(seen), None) => seen.uid() == uid,
            (None, Some(version)) => {
                let is_hidden = cache.slot(key).is_some_and(|slot| slot.overlay().is_some());
                !cache.scope().is_selective() && !is_hidden && cache.version() < version
            }
            (None, None) => false,
        };
        let is_current = !caches(state, kind, key).filter(|cache| self.synced.contains(&cache.id())).any(is_behind);
        require(is_current, OWN_WRITES, || format!("a cache shows {kind} {key} as it was before a write"))
    }

    fn reschedule(&mut self, slot: Slot, new: Schedule, now: Timestamp) -> Verdict {
        let Some(old) = self.schedules.insert(slot.clone(), new) else { return Ok(()) };
        let keeps = |old: Option<Timestamp>, new: Option<Timestamp>| {
            old.is_none_or(|old| old <= now || new.is_some_and(|new| new <= old))
        };
        let is_routine = self.restarted.contains(&slot) && old.failures == 0 && new.failures == 0;
        let is_kept = (new.failures == 0 || new.failures >= old.failures)
            && keeps(old.enqueued_at, new.enqueued_at)
            && (!is_routine || keeps(old.requeue_at, new.requeue_at));
        let detail = || format!("the schedule of {} for {} went from {old:?} to {new:?}", slot.0, slot.1);
        match require(is_kept, PENDING, detail) {
            Err(problem) if new == Schedule::default() => drop(self.cleared.insert(slot.1, problem)),
            other => other?,
        }
        Ok(())
    }

    fn check_cleared(&self) -> Verdict {
        self.cleared.values().next().cloned().map_or(Ok(()), Err)
    }

    /// At rest, a controller that nothing holds up has nothing overdue.
    pub(super) fn conclude(&self, caches: &[CacheStatus], controllers: &[ControllerStatus], end: Timestamp) -> Verdict {
        self.check_cleared()?;
        let is_free = |(controller, key): &Slot| {
            caches.iter().all(|cache| cache.watching)
                && caches.iter().any(|cache| &*cache.cluster == key.cluster())
                && controllers.iter().any(|it| it.name == *controller && it.delayed + it.waiting == 0)
        };
        let is_past = |due: Timestamp| end.duration_since(due) > SignedDuration::from_mins(1);
        let overdue =
            self.schedules.iter().filter(|(_, it)| it.requeue_at.into_iter().chain(it.enqueued_at).any(is_past));
        let mut undone = overdue
            .map(|(slot, _)| (slot, "timer"))
            .chain(self.pending_deletions.iter().map(|(slot, _)| (slot, "deletion")));
        undone.find(|(slot, _)| is_free(slot)).map_or(Ok(()), |((controller, key), what)| {
            Err(Problem::new(PENDING, format!("{controller} never ran for the {what} of {key}")))
        })
    }

    fn find_secrets(&self, record: &Record) -> Verdict {
        if self.secrets.is_empty() {
            return Ok(());
        }
        let contents = record.objects().map(|object| String::from_utf8_lossy(&object.json()).into_owned());
        let mut texts = contents.chain([format!("{record:?}")]);
        let is_clean = texts.all(|text| self.secrets.iter().all(|secret| !text.contains(secret)));
        require(is_clean, WITHHELD, || "the record holds a secret".into())
    }
}

impl Written {
    fn of(request: &Request, body: &str) -> Option<Self> {
        let Ok(object) = Parsed::new(body.as_bytes()) else {
            let status: kube::core::Status = serde_json::from_str(body).ok()?;
            return Some(Self { uid: status.details?.uid, version: None });
        };
        let is_gone = object.is_finalized() || (request.verb == Verb::Delete && !object.is_terminating());
        Some(Self { uid: object.uid().into(), version: (!is_gone).then(|| object.version().0.into()) })
    }
}

fn caches<'a>(state: &'a State, kind: &'a Kind, key: &'a Key) -> impl Iterator<Item = &'a Cache> {
    state.caches_in(key.cluster()).filter(move |it| it.scope().kind == *kind && it.scope().covers(key.namespace()))
}

fn require(holds: bool, check: &str, detail: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(Problem::new(check, detail())) }
}

#[cfg(test)]
mod tests;
