//! Slows a key whose runs keep causing each other: by changing something every time, or by fighting another writer.

use std::{collections::BTreeSet, time::Duration};

use decklog_store::{
    Key, Request, Trigger, Verb,
    diff::{self, FieldChange},
    object::Parsed,
};
use foldhash::HashMap;
use jiff::Timestamp;
use serde_json::Value;

use crate::{backoff::Backoff, clusters::Seen, host::later, run::Write};

/// This many runs in a row may trigger each other at full speed, as those of a state machine do.
const FREE_ROUNDS: u32 = 8;
/// Comparing objects is dear, so the rounds before this one are counted by what they wrote to, not by what they changed.
const FIRST_COMPARED_ROUND: u32 = 6;
const DELAY: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(10) };
/// A pause this much longer than the imposed one ends a loop.
const QUIET: Duration = Duration::from_secs(2);

/// What to do about a loop.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Brake {
    pub(super) delay: Duration,
    /// Given once for each loop.
    pub(super) warning: Option<String>,
}

#[derive(Default)]
pub(super) struct HotLoopLimiter {
    keys: HashMap<Key, Recent>,
    sweep_at: usize,
}

/// A key's last run that wrote.
#[derive(Default)]
struct Recent {
    rounds: u32,
    expires: Timestamp,
    /// Each target and the version that the write gave it.
    targets: Vec<(Key, String)>,
    changes: Vec<(Key, FieldChange)>,
}

impl HotLoopLimiter {
    pub(super) fn judge(&mut self, key: &Key, triggers: &[Trigger], writes: &[Write], now: Timestamp) -> Option<Brake> {
        if writes.is_empty() {
            return None;
        }
        let last = self.keys.remove(key).filter(|last| last.expires > now).unwrap_or_default();
        let round = last.rounds + 1;
        // One round earlier, so that the first to be compared has one before it.
        let changes =
            if round + 1 >= FIRST_COMPARED_ROUND { writes.iter().flat_map(changes).collect() } else { Vec::new() };
        let is_echo = last.is_only_cause_of(triggers, writes);
        let goes_on = if round < FIRST_COMPARED_ROUND {
            is_echo || last.targets.iter().map(|(target, _)| target).eq(writes.iter().map(|write| &write.request.key))
        } else {
            !changes.is_empty() && (is_echo || last.changes == changes)
        };
        let rounds = if goes_on { round } else { 0 };

        let brake = (rounds >= FREE_ROUNDS).then(|| {
            let fields: BTreeSet<_> =
                changes.iter().map(|(key, change)| format!("{} of {key}", change.field)).collect();
            let fields = Vec::from_iter(fields.into_iter().take(5));
            let warning = match is_echo {
                true => format!("every run changes {}, which triggers the next; slowing down", fields.join(", ")),
                false => format!("another writer keeps reverting {}; slowing down", fields.join(", ")),
            };
            Brake { delay: DELAY.after(rounds - FREE_ROUNDS + 1), warning: (rounds == FREE_ROUNDS).then_some(warning) }
        });
        let expires = later(now, QUIET + brake.as_ref().map_or(Duration::ZERO, |brake| brake.delay));
        let targets = writes.iter().map(|write| (write.request.key.clone(), write.version.clone())).collect();
        self.keys.insert(key.clone(), Recent { rounds, expires, targets, changes });
        if self.keys.len() > self.sweep_at {
            self.keys.retain(|_, recent| recent.expires > now);
            self.sweep_at = 64 + 2 * self.keys.len();
        }
        brake
    }
}

impl Recent {
    /// Whether only these writes triggered the next run, which then wrote over one of them.
    fn is_only_cause_of(&self, triggers: &[Trigger], writes: &[Write]) -> bool {
        let mut changed = triggers
            .iter()
            .flat_map(|trigger| if let Trigger::Change { key, .. } = trigger { Some(key) } else { None })
            .peekable();
        let is_ours = |Seen { object: before, .. }: &Seen| {
            self.targets.iter().any(|(key, version)| key == before.key() && version == before.version().0)
        };
        // An object that the run found at another's version was changed from outside, as by an edit of its spec.
        let is_echo = |key: &Key| {
            let mut found =
                writes.iter().flat_map(|write| &write.before).filter(|seen| seen.object.key() == key).peekable();
            self.targets.iter().any(|(target, _)| target == key) && (found.peek().is_none() || found.any(is_ours))
        };
        changed.peek().is_some() && changed.all(is_echo) && writes.iter().flat_map(|write| &write.before).any(is_ours)
    }
}

/// The fields that a write changed, as opposed to those that others changed meanwhile.
fn changes(write: &Write) -> Vec<(Key, FieldChange)> {
    let Request { verb, kind, key, subresource, body, .. } = &*write.request;
    let whole = |field: &str| vec![(key.clone(), FieldChange { field: field.into(), old: None, new: None })];
    let (Some(Seen { object: before, scope }), Ok(after), false) =
        (&write.before, Parsed::new(write.response.as_bytes()), *verb == Verb::Delete)
    else {
        return whole("the existence");
    };
    let decode = |json: &[u8]| serde_json::from_slice::<Value>(json).unwrap_or_default();
    let body = decode(body.as_bytes());
    let is_written = |change: &FieldChange| {
        let top = change.field.split(['.', '[']).next().unwrap_or_default();
        !change.is_bookkeeping()
            && subresource.as_deref().map_or(body.is_array() || body.get(top).is_some(), |only| only == top)
    };
    let changes = diff::fields(&decode(&before.json()), &decode(&after.normalized(kind, &scope.form))).into_iter();
    let mut changes = Vec::from_iter(changes.filter(is_written).map(|change| FieldChange { old: None, ..change }));
    if changes.is_empty() && !scope.form.has_every_field() {
        changes.push(FieldChange { field: "an uncached field".into(), old: None, new: Some(body) });
    }
    changes.into_iter().map(|change| (key.clone(), change)).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use decklog_store::{Form, Kind, Object, PatchKind, Scope};
    use serde_json::json;

    use super::*;

    fn kind() -> Kind {
        Kind::namespaced("a/v1", "A", "as")
    }

    /// A write that turns one `(version, value)` of an object into another, as a cache of this form shows it.
    fn write(name: &str, form: Form, states: [(u32, u32); 2]) -> Write {
        let [before, response] = states.map(|(version, value)| {
            json!({"metadata": {"name": name, "resourceVersion": version.to_string()}, "status": {"at": value}})
                .to_string()
        });
        let (key, scope) = (Key::new("", name), Arc::new(Scope { form, ..Scope::all(kind()) }));
        let object = Object::new(&Parsed::new(before.as_bytes()).unwrap(), key.clone(), &scope, None).unwrap();
        let request = Request { body: response.clone(), ..Request::new(Verb::Patch(PatchKind::Merge), kind(), key) };
        let before = Some(Seen { object: Arc::new(object), scope });
        Write { request: Arc::new(request), before, version: states[1].0.to_string(), response }
    }

    /// The brakes on twenty runs of the key `a`, which a change of `trigger` causes.
    fn brakes_on(trigger: &str, writes: impl Fn(u32) -> Vec<Write>) -> Vec<Brake> {
        let triggers = [Trigger::Change { kind: kind(), key: Key::new("", trigger), position: 1 }];
        let mut limiter = HotLoopLimiter::default();
        (0..20)
            .flat_map(|round| limiter.judge(&Key::new("", "a"), &triggers, &writes(round), Timestamp::UNIX_EPOCH))
            .collect()
    }

    /// The brakes on runs that each write only `a`.
    fn brakes(trigger: &str, step: impl Fn(u32) -> [(u32, u32); 2]) -> Vec<Brake> {
        brakes_on(trigger, |round| vec![write("a", Form::Lean, step(round))])
    }

    fn warnings(brakes: &[Brake]) -> Vec<&str> {
        brakes.iter().flat_map(|brake| brake.warning.as_deref()).collect()
    }

    #[test]
    fn a_run_that_triggers_itself_is_slowed_with_one_warning() {
        let brakes = brakes("a", |n| [(n, n), (n + 1, n + 1)]);
        assert_eq!(warnings(&brakes), ["every run changes status.at of a, which triggers the next; slowing down"]);
        assert_eq!(brakes.last().unwrap().delay, DELAY.longest);
    }

    #[test]
    fn a_fight_is_slowed_with_one_warning() {
        let brakes = brakes("a", |n| [(2 * n, 0), (2 * n + 1, 1)]);
        assert_eq!(warnings(&brakes), ["another writer keeps reverting status.at of a; slowing down"]);
    }

    #[test]
    fn a_loop_through_a_field_that_the_cache_drops_is_slowed_too() {
        let brakes = brakes_on("a", |n| vec![write("a", Form::Metadata, [(n, n), (n + 1, n + 1)])]);
        let expected = "every run changes an uncached field of a, which triggers the next; slowing down";
        assert_eq!(warnings(&brakes), [expected]);
    }

    #[test]
    fn edits_of_a_spec_that_each_change_a_child_and_the_status_are_no_loop() {
        let child = |n| write("child", Form::Lean, [(n, n), (n + 1, n + 1)]);
        assert_eq!(
            brakes_on("a", |n| vec![child(n), write("a", Form::Lean, [(2 * n + 1, n), (2 * n + 2, n + 1)])]),
            []
        );
    }

    #[test]
    fn a_key_that_others_keep_busy_is_left_alone() {
        assert_eq!(brakes("other", |n| [(n, n), (n + 1, n + 1)]), []);
    }
}
