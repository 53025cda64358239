//! Decides which step gets which fault. Its randomness is its own, so a list of the faults that fired repeats a trial.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use fastrand::Rng;

use super::{Fault, Injection};

/// How many faults a seed aims for. Few leave a bug's state undisturbed, and many reach the recovery paths.
const INTENSITIES: [u32; 6] = [1, 2, 3, 5, 8, 12];
const STATE_LOSS_CHANCE: f64 = 0.4;

/// How many steps were open to each fault.
pub(super) type Openings = BTreeMap<Fault, u32>;

pub(super) enum Plan {
    Exactly(Vec<Injection>),
    Random(Lottery),
}

impl Plan {
    pub(super) fn needs_standby(&self) -> bool {
        match self {
            Self::Exactly(faults) => faults.iter().any(|injection| injection.fault == Fault::Failover),
            Self::Random(lottery) => lottery.chances.contains_key(&Fault::Failover),
        }
    }
}

/// A seed's own mix of faults, spread over as many steps as the trial without faults had.
pub(super) struct Lottery {
    random: Rng,
    chances: BTreeMap<Fault, f64>,
    /// Seeds take turns to feature each fault, which then fires at this opening for certain.
    featured: Option<(Fault, u32)>,
    left: u32,
}

impl Lottery {
    pub(super) fn new(seed: u64, openings: &Openings) -> Self {
        let mut random = Rng::with_seed(mix((seed, "faults")));
        let intensity = INTENSITIES[random.usize(..INTENSITIES.len())];
        let featured = openings.iter().nth((seed % openings.len().max(1) as u64) as usize);
        let featured = featured.map(|(fault, count)| (*fault, random.u32(1..=*count)));
        let is_featured = |fault: Fault| featured.is_some_and(|(featured, _)| featured == fault);
        // A second replica makes a trial slower, so only the seeds that feature a failover have one.
        let mut is_active = |fault| (random.u8(..3) == 0 && fault != Fault::Failover) || is_featured(fault);
        let active: Vec<_> = openings.iter().filter(|(fault, _)| is_active(**fault)).collect();
        let share = f64::from(intensity) / active.len() as f64;
        let mut chances: BTreeMap<_, _> =
            active.into_iter().map(|(fault, count)| (*fault, (share / f64::from(*count)).min(0.5))).collect();
        chances.insert(Fault::LostState, STATE_LOSS_CHANCE);
        Self { random, chances, featured, left: 2 * intensity }
    }

    fn draw(&mut self, fault: Fault, opening: u32) -> bool {
        let is_drawn = self.left > 0 && self.chances.get(&fault).is_some_and(|chance| self.random.f64() < *chance);
        self.left -= u32::from(is_drawn);
        is_drawn || self.featured == Some((fault, opening))
    }
}

pub(super) struct Injector {
    seed: u64,
    plan: Plan,
    excluded: BTreeSet<Fault>,
    /// Faults that the script has asked for, each with a part of the step's name.
    pub(super) armed: Vec<(Fault, String)>,
    occurrences: BTreeMap<String, u32>,
    pub(super) openings: Openings,
    /// Every crash that could have happened.
    pub(super) crash_points: Vec<Injection>,
    pub(super) fired: Vec<Injection>,
}

/// What one step gets.
#[derive(Clone, Copy)]
pub(super) struct Fate {
    pub(super) fault: Option<Fault>,
    /// Follows from the seed and the step alone.
    dice: u64,
}

impl Fate {
    /// How long the call takes to arrive, and its answer. An answer that takes no time beats the write's watch event.
    pub(super) fn legs(self) -> (Duration, Duration) {
        let latency = Duration::from_millis(1 + self.dice % 3);
        let (time, is_outward) = match self.fault {
            Some(Fault::Delay) => (self.duration(), self.form(2) == 0),
            // No failure is instant, or a handler that retries on the spot would stop the clock.
            Some(_) => (latency, true),
            None => (latency, self.form(4) == 0),
        };
        if is_outward { (time, Duration::ZERO) } else { (Duration::ZERO, time) }
    }

    /// How long the fault lasts: from 10 ms to 20 s, with each order of magnitude as likely as the next.
    pub(super) fn duration(self) -> Duration {
        Duration::from_millis(10 << ((self.dice >> 8) % 12))
    }

    /// One of the fault's `count` forms.
    pub(super) fn form(self, count: u64) -> u64 {
        (self.dice >> 32) % count
    }
}

impl Injector {
    pub(super) fn new(seed: u64, plan: Plan, excluded: BTreeSet<Fault>) -> Self {
        let (armed, occurrences, openings, crash_points, fired) = Default::default();
        Self { seed, plan, excluded, armed, occurrences, openings, crash_points, fired }
    }

    /// Gives a step at most one of the faults that it is open to.
    pub(super) fn decide(&mut self, step: &str, faults: impl IntoIterator<Item = Fault>) -> Fate {
        let occurrence = *self.occurrences.entry(step.into()).and_modify(|count| *count += 1).or_insert(1);
        let at = |fault| Injection { fault, step: step.into(), occurrence };
        let (mut asked, mut planned) = (None, None);
        for fault in faults {
            asked = asked.or_else(|| self.armed.iter().position(|(f, part)| *f == fault && step.contains(part)));
            if self.excluded.contains(&fault) {
                continue;
            }
            let opening = *self.openings.entry(fault).and_modify(|count| *count += 1).or_insert(1);
            self.crash_points.extend(fault.is_crash().then(|| at(fault)));
            let is_due = match &mut self.plan {
                Plan::Exactly(list) => {
                    list.iter().any(|i| (i.fault, i.occurrence) == (fault, occurrence) && i.step == step)
                }
                Plan::Random(lottery) => lottery.draw(fault, opening),
            };
            planned = planned.or(is_due.then_some(fault));
        }
        let fault = match asked {
            Some(index) => Some(self.armed.remove(index).0),
            None => planned.inspect(|fault| self.fired.push(at(*fault))),
        };
        Fate { fault, dice: mix((self.seed, step, occurrence)) }
    }
}

/// The step at which a crash may take the state directory.
pub(super) fn crash_at(step: &str) -> String {
    format!("the crash at {step}")
}

pub(super) async fn travel(time: Duration) {
    if !time.is_zero() {
        tokio::time::sleep(time).await;
    }
}

/// A seed for one purpose. The hasher has fixed keys, though another version of Rust may hash differently.
pub(super) fn mix(parts: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    parts.hash(&mut hasher);
    hasher.finish()
}
