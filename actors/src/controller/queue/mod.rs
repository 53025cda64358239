//! Decides which key runs next. It takes the time as an argument and does no I/O.

mod pacer;

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use decklog_store::{Delivery, Key, Outcome, Position, Request, RunId, Schedule, Trigger, Work};
use foldhash::HashMap;
use jiff::Timestamp;
use pacer::{Debounced, Pacer};

use crate::{Arrived, ControllerStatus, Pace, host::between, run::Job};

/// A run lists this many triggers, and counts the rest.
const MAX_TRIGGERS: usize = 256;
/// Past this many undelivered events for one key, its updates collapse.
pub(super) const MAX_DELIVERIES: usize = 256;
/// The backlog gets every so many turns, so that a busy cluster cannot starve it.
const BACKLOG_TURN: u64 = 16;
/// How much JSON that has just arrived is kept for the keys that wait.
const MAX_ARRIVED_BYTES: usize = 2 << 20;

/// How a turn went.
#[derive(Debug, Default)]
pub(super) struct Report {
    /// Nothing if there was no object to run for.
    pub(super) outcome: Option<Outcome>,
    pub(super) run: Option<RunId>,
    /// Whether this was the key's first run after a start, which it would not otherwise have had.
    pub(super) is_extra: bool,
    pub(super) not_before: Option<Timestamp>,
    pub(super) retry_after: Option<Duration>,
    pub(super) random: u64,
}

#[derive(Default)]
pub(super) struct Queue {
    slots: HashMap<Key, Box<Slot>>,
    /// Keys in line, with their tickets. One that moved to the other line has left a stale ticket behind.
    lines: [VecDeque<(u64, Key)>; 2],
    /// Keys that wait only for their first run. After a start that is every object, so they get no slot until then.
    unstarted: BTreeSet<Key>,
    unstarted_since: Timestamp,
    timers: BTreeSet<(Timestamp, Key)>,
    tickets: u64,
    turns: u64,
    counts: Counts,
    pacer: Pacer,
}

/// What the slots add up to.
#[derive(Default)]
struct Counts {
    waiting: usize,
    backlog: usize,
    running: usize,
    delayed: usize,
    arrived_bytes: usize,
}

impl Counts {
    /// Adds a slot's share with `usize::strict_add`, or takes it away with `usize::strict_sub`.
    fn adjust(&mut self, slot: &Slot, by: fn(usize, usize) -> usize) {
        match slot.place {
            Place::Waiting(line, _) => {
                self.waiting = by(self.waiting, 1);
                self.backlog = by(self.backlog, usize::from(line == Line::Backlog));
            }
            Place::Running { .. } => self.running = by(self.running, 1),
            Place::Idle if slot.schedule.failures > 0 || !slot.triggers.is_empty() => {
                self.delayed = by(self.delayed, 1)
            }
            Place::Idle => {}
        }
        self.arrived_bytes = by(self.arrived_bytes, slot.arrived.as_ref().map_or(0, |arrived| arrived.json.len()));
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Line {
    Fresh,
    Backlog,
}

#[derive(Clone, Copy, Default)]
enum Place {
    #[default]
    Idle,
    Waiting(Line, u64),
    Running {
        /// Where its object was deleted meanwhile, or 0. A run from before that says nothing about a successor.
        removed_at: Position,
    },
}

#[derive(Default)]
struct Slot {
    place: Place,
    /// When it got in line.
    since: Timestamp,
    triggers: Vec<Trigger>,
    deliveries: VecDeque<Delivery>,
    arrived: Option<Arrived>,
    unconfirmed_writes: Vec<Request>,
    last_run: RunId,
    schedule: Schedule,
    not_before: Option<Timestamp>,
    debounced: Option<Debounced>,
    /// Its entry in `timers`.
    timer: Option<Timestamp>,
}

impl Slot {
    fn add(&mut self, trigger: Trigger) {
        match (self.triggers.len(), self.triggers.last_mut()) {
            (_, Some(last)) if *last == trigger => {}
            (MAX_TRIGGERS.., Some(Trigger::More(count))) => *count += 1,
            (MAX_TRIGGERS.., _) => self.triggers.push(Trigger::More(1)),
            _ => self.triggers.push(trigger),
        }
    }

    fn begin_turn(&mut self, key: Key, now: Timestamp) -> Job {
        self.place = Place::Running { removed_at: 0 };
        Job {
            key,
            triggers: std::mem::take(&mut self.triggers),
            delivery: self.deliveries.pop_front(),
            arrived: self.arrived.take(),
            unconfirmed_writes: std::mem::take(&mut self.unconfirmed_writes),
            waited: between(self.since, now),
            began: now,
        }
    }

    fn holds(&self, ticket: u64) -> bool {
        matches!(self.place, Place::Waiting(_, current) if current == ticket)
    }

    fn line(&self) -> Line {
        let is_routine = |trigger: &Trigger| matches!(trigger, Trigger::Start | Trigger::Resync);
        if self.triggers.iter().all(is_routine) { Line::Backlog } else { Line::Fresh }
    }

    /// Adds a trigger, and has the key wait for more if that is a change.
    fn add_debounced(&mut self, trigger: Trigger, debounce: Duration, now: Timestamp) {
        let is_change = matches!(trigger, Trigger::Change { .. });
        if is_change && !debounce.is_zero() && !matches!(self.place, Place::Waiting(..)) {
            self.debounced = Some(Debounced::after(self.debounced, debounce, now));
        }
        self.add(trigger);
    }

    /// When it may get in line, if not at once.
    fn held_until(&self) -> Option<Timestamp> {
        earliest(self.not_before, self.debounced.map(|debounced| debounced.until))
    }

    fn fire_timers(&mut self, now: Timestamp) {
        self.not_before.take_if(|until| *until <= now);
        self.debounced.take_if(|debounced| debounced.until <= now);
        if self.schedule.requeue_at.take_if(|due| *due <= now).is_some() {
            self.add(if self.schedule.failures > 0 { Trigger::Retry } else { Trigger::Requeue });
        }
        if self.schedule.enqueued_at.take_if(|due| *due <= now).is_some() {
            self.add(Trigger::Enqueued(None));
        }
    }
}

impl Queue {
    pub(super) fn new(pace: Pace) -> Self {
        Self { pacer: Pacer::new(pace), ..Self::default() }
    }

    pub(super) fn trigger(&mut self, key: &Key, trigger: Trigger, now: Timestamp) {
        if trigger == Trigger::Start && !self.slots.contains_key(key) {
            if self.unstarted.is_empty() {
                self.unstarted_since = now;
            }
            self.unstarted.insert(key.clone());
        } else {
            let debounce = self.pacer.debounce;
            self.edit(key, now, |slot| slot.add_debounced(trigger, debounce, now));
        }
    }

    /// Triggers a key for a change of its own object, whose JSON is kept for the run unless too much is already.
    pub(super) fn trigger_with(&mut self, key: &Key, trigger: Trigger, arrived: Arrived, now: Timestamp) {
        let arrived = (self.counts.arrived_bytes < MAX_ARRIVED_BYTES).then_some(arrived);
        let debounce = self.pacer.debounce;
        self.edit(key, now, |slot| {
            slot.add_debounced(trigger, debounce, now);
            slot.arrived = arrived;
        });
    }

    /// Adds an event behind the key's others, and says whether that made its updates collapse.
    pub(super) fn deliver(&mut self, key: &Key, delivery: Delivery, trigger: Trigger, now: Timestamp) -> bool {
        let debounce = self.pacer.debounce;
        self.edit(key, now, |slot| {
            slot.add_debounced(trigger, debounce, now);
            slot.deliveries.push_back(delivery);
            slot.deliveries.len() > MAX_DELIVERIES && collapse(&mut slot.deliveries)
        })
    }

    pub(super) fn enqueue_at(&mut self, key: &Key, due: Timestamp, now: Timestamp) -> Schedule {
        self.edit(key, now, |slot| {
            slot.schedule.enqueued_at = earliest(slot.schedule.enqueued_at, Some(due));
            slot.schedule
        })
    }

    /// Takes up the work that a restart left.
    pub(super) fn restore(&mut self, key: &Key, Work { schedule, deletions, is_triggered }: &Work, now: Timestamp) {
        self.edit(key, now, |slot| {
            slot.schedule =
                Schedule { enqueued_at: earliest(slot.schedule.enqueued_at, schedule.enqueued_at), ..*schedule };
            // Those from an earlier term are still in line.
            let is_queued = |uid: &str| {
                slot.deliveries.iter().any(|it| matches!(it, Delivery::Deleted(queued) if queued.last.uid() == uid))
            };
            let missing: Vec<_> = deletions.iter().filter(|pending| !is_queued(pending.last.uid())).cloned().collect();
            slot.deliveries.extend(missing.into_iter().map(Delivery::Deleted));
            if schedule.failures > 0 || !deletions.is_empty() || (*is_triggered && slot.triggers.is_empty()) {
                slot.add(Trigger::Pending);
            }
        });
    }

    /// Drops the creations and updates from an earlier term, which the next leader has seen too.
    pub(super) fn drop_changes(&mut self) {
        for slot in self.slots.values_mut() {
            slot.deliveries.retain(|it| matches!(it, Delivery::Deleted(_) | Delivery::Generic(_)));
        }
    }

    /// Drops the backoff and timers of an object that was deleted at `position`, so that a successor of the same name
    /// starts afresh. What has been enqueued since stays. Gives the key's schedule.
    pub(super) fn forget(
        &mut self,
        key: &Key,
        position: Position,
        enqueued_at: Option<Timestamp>,
        now: Timestamp,
    ) -> Schedule {
        self.edit(key, now, |slot| {
            // A run that started later was the successor's.
            if slot.last_run < position {
                slot.schedule = Schedule { enqueued_at, ..Schedule::default() };
                slot.not_before = None;
            }
            if let Place::Running { removed_at } = &mut slot.place {
                *removed_at = position;
            }
            if !(slot.deliveries.is_empty() && slot.unconfirmed_writes.is_empty()) {
                slot.add(Trigger::Pending);
            }
            slot.schedule
        })
    }

    /// Takes a deleted object's key out of line, unless it has an event to deliver or a write to confirm.
    pub(super) fn withdraw(&mut self, key: &Key, now: Timestamp) {
        self.edit(key, now, |slot| {
            if slot.deliveries.is_empty() && slot.unconfirmed_writes.is_empty() {
                slot.triggers.clear();
                slot.arrived = None;
                if let Place::Waiting(..) = slot.place {
                    slot.place = Place::Idle;
                }
            }
        });
        // Nothing else clears the stale tickets of a queue that gives no turns.
        for line in self.lines.iter_mut().filter(|line| line.len() > 2 * self.counts.waiting + 1024) {
            line.retain(|(ticket, key)| self.slots.get(key).is_some_and(|slot| slot.holds(*ticket)));
        }
    }

    /// Whether a key has a trigger that no run has finished with.
    pub(super) fn is_triggered(&self, key: &Key) -> bool {
        self.slots.get(key).is_some_and(|slot| !slot.triggers.is_empty() || matches!(slot.place, Place::Running { .. }))
    }

    /// Moves keys whose timers are due into line.
    pub(super) fn advance(&mut self, now: Timestamp) {
        while let Some((_, key)) = self.timers.first().filter(|(due, _)| *due <= now).cloned() {
            self.edit(&key, now, |_| {});
        }
    }

    /// The next key to run. It gets no other turn until [`Self::finish`].
    pub(super) fn take(&mut self, now: Timestamp) -> Option<Job> {
        self.turns += 1;
        let order = if self.turns.is_multiple_of(BACKLOG_TURN) {
            [Line::Backlog, Line::Fresh]
        } else {
            [Line::Fresh, Line::Backlog]
        };
        order.into_iter().find_map(|line| self.take_from(line, now))
    }

    fn take_from(&mut self, line: Line, now: Timestamp) -> Option<Job> {
        while let Some((ticket, key)) = self.lines[line as usize].pop_front() {
            if let Some(slot) = self.slots.get_mut(&key).filter(|slot| slot.holds(ticket)) {
                self.counts.adjust(slot, usize::strict_sub);
                let job = slot.begin_turn(key, now);
                self.counts.adjust(slot, usize::strict_add);
                return Some(job);
            }
        }
        let key = (line == Line::Backlog).then(|| self.unstarted.pop_first())??;
        let mut slot =
            Box::new(Slot { since: self.unstarted_since, triggers: vec![Trigger::Start], ..Slot::default() });
        let job = slot.begin_turn(key.clone(), now);
        self.counts.adjust(&slot, usize::strict_add);
        self.slots.insert(key, slot);
        Some(job)
    }

    /// Ends a turn, and gives the key's new schedule. `job` holds what is still to be done: triggers, an event, and
    /// writes to confirm.
    pub(super) fn finish(&mut self, job: Job, report: &Report, now: Timestamp) -> Schedule {
        let retry = self.pacer.retry(report, now);
        let schedule = self.edit(&job.key, now, |slot| {
            let place = std::mem::take(&mut slot.place);
            slot.unconfirmed_writes = job.unconfirmed_writes;
            let run = report.run.unwrap_or_default();
            if !matches!(place, Place::Running { removed_at } if removed_at > run) {
                slot.last_run = run;
                slot.not_before = report.not_before;
                slot.schedule = pacer::reschedule(slot.schedule, report, retry, now);
            }
            let waits_for_timer = job.delivery.is_some() && slot.schedule.requeue_at.is_some();
            if let Some(unhandled) = job.delivery {
                slot.deliveries.push_front(unhandled);
            }
            if !slot.deliveries.is_empty() && !waits_for_timer {
                slot.add(Trigger::Pending);
            }
            for trigger in job.triggers {
                slot.add(trigger);
            }
            slot.schedule
        });
        if self.slots.is_empty() {
            self.slots.shrink_to(1024);
            for line in &mut self.lines {
                line.clear();
                line.shrink_to(1024);
            }
        }
        schedule
    }

    pub(super) fn waiting(&self) -> usize {
        self.counts.waiting + self.unstarted.len()
    }

    pub(super) fn running(&self) -> usize {
        self.counts.running
    }

    pub(super) fn generic_events(&self) -> usize {
        let deliveries = self.slots.values().flat_map(|slot| &slot.deliveries);
        deliveries.filter(|delivery| matches!(delivery, Delivery::Generic(_))).count()
    }

    pub(super) fn next_due(&self) -> Option<Timestamp> {
        self.timers.first().map(|(due, _)| *due)
    }

    pub(super) fn describe(&self, status: &mut ControllerStatus) {
        status.waiting += self.waiting();
        status.backlog += self.counts.backlog + self.unstarted.len();
        status.delayed += self.counts.delayed;
        status.next_due = earliest(status.next_due, self.next_due());
    }

    /// Changes a key's slot, and then puts the key where it now belongs: in a line, on a timer, or nowhere.
    fn edit<T>(&mut self, key: &Key, now: Timestamp, change: impl FnOnce(&mut Slot) -> T) -> T {
        let slot = self.slots.entry(key.clone()).or_default();
        self.counts.adjust(slot, usize::strict_sub);
        if self.unstarted.remove(key) {
            slot.add(Trigger::Start);
        }
        let result = change(slot);
        let mut timer = None;
        if !matches!(slot.place, Place::Running { .. }) {
            slot.fire_timers(now);
            let line = slot.line();
            let is_new_in_line =
                matches!(slot.place, Place::Idle) && !slot.triggers.is_empty() && slot.held_until().is_none();
            if is_new_in_line || matches!(slot.place, Place::Waiting(current, _) if line < current) {
                self.tickets += 1;
                slot.place = Place::Waiting(line, self.tickets);
                if is_new_in_line {
                    slot.since = now;
                }
                self.lines[line as usize].push_back((self.tickets, key.clone()));
            }
            timer = earliest(slot.held_until(), earliest(slot.schedule.requeue_at, slot.schedule.enqueued_at));
        }
        if timer != slot.timer {
            if let Some(old) = std::mem::replace(&mut slot.timer, timer) {
                self.timers.remove(&(old, key.clone()));
            }
            self.timers.extend(timer.map(|due| (due, key.clone())));
        }
        if matches!(slot.place, Place::Idle) && timer.is_none() && slot.unconfirmed_writes.is_empty() {
            self.slots.remove(key);
        } else {
            self.counts.adjust(slot, usize::strict_add);
        }
        result
    }
}

pub(super) fn earliest(a: Option<Timestamp>, b: Option<Timestamp>) -> Option<Timestamp> {
    a.into_iter().chain(b).min()
}

/// Joins each stretch of updates into one, from its oldest state to its newest. False if there was none.
fn collapse(deliveries: &mut VecDeque<Delivery>) -> bool {
    let before = deliveries.len();
    for delivery in std::mem::take(deliveries) {
        match (deliveries.back_mut(), delivery) {
            (Some(Delivery::Updated { new: newest, .. }), Delivery::Updated { new, .. }) => *newest = new,
            (_, delivery) => deliveries.push_back(delivery),
        }
    }
    deliveries.len() < before
}

#[cfg(test)]
mod tests;
