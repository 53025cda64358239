//! The search for faults that break a scenario.

use std::{num::NonZero, sync::OnceLock, thread};

use parking_lot::Mutex;

use super::{
    Failure, Fault, Injection, Report, Scenario, Trial,
    injector::{Lottery, Plan, crash_at, mix},
    rest::{self, Generated},
    world::Seeds,
};

/// How many more trials without faults show which values are generated.
const VARIATIONS: u64 = 3;
const STACK_BYTES: usize = 8 << 20;

impl Scenario {
    /// Runs the scenario once, without faults, and panics if a check fails.
    #[track_caller]
    pub fn test(&self) -> Trial {
        let trial = self.trial(0, &[]);
        if trial.problem.is_some() {
            panic!("{}", Failure::new(0, trial).explain(&self.name));
        }
        trial
    }

    /// Runs the scenario with exactly these faults, such as those of a [`Failure`].
    pub fn trial(&self, seed: u64, faults: &[Injection]) -> Trial {
        on_large_stack(|| match faults {
            [] => Baseline::new(self, seed).trial,
            _ => Baseline::new(self, seed).judge(seed, Plan::Exactly(faults.into())),
        })
    }

    /// Runs the scenario with the faults that one seed gives, as [`chaos`](Self::chaos) does.
    pub fn seed(&self, seed: u64) -> Trial {
        on_large_stack(|| {
            let baseline = Baseline::new(self, 0);
            baseline.judge(seed, Plan::Random(Lottery::new(seed, &baseline.trial.openings)))
        })
    }

    /// Runs the scenario with each seed's faults, on all cores, up to the first seed that fails.
    pub fn chaos(&self, seeds: impl IntoIterator<Item = u64, IntoIter: Send>) -> Report {
        let baseline = on_large_stack(|| Baseline::new(self, 0));
        let openings = &baseline.trial.openings;
        let can_lose_state =
            openings.keys().any(|fault| fault.is_crash()) && !self.excluded.contains(&Fault::LostState);
        let applicable = openings.keys().copied().chain(can_lose_state.then_some(Fault::LostState));
        let plans = seeds.into_iter().map(|seed| (seed, Plan::Random(Lottery::new(seed, openings))));
        baseline.sweep(Report::new(self, applicable), plans)
    }

    /// Crashes once before and once after each write and effect in turn, with the state directory and without.
    pub fn crash_at_every_step(&self) -> Report {
        let baseline = on_large_stack(|| Baseline::new(self, 0));
        let loss =
            |crash: &Injection| Injection { fault: Fault::LostState, step: crash_at(&crash.step), occurrence: 1 };
        let crashes = baseline.trial.crash_points.iter();
        let mut plans: Vec<_> = crashes.clone().map(|crash| vec![crash.clone()]).collect();
        if !self.excluded.contains(&Fault::LostState) {
            plans.extend(crashes.map(|crash| vec![crash.clone(), loss(crash)]));
        }
        let report = Report::new(self, plans.iter().flatten().map(|injection| injection.fault));
        baseline.sweep(report, plans.into_iter().map(|faults| (0, Plan::Exactly(faults))))
    }
}

/// A trial without faults, which those with faults are held to.
struct Baseline<'a> {
    scenario: &'a Scenario,
    seed: u64,
    trial: Trial,
    generated: OnceLock<Generated>,
}

impl<'a> Baseline<'a> {
    fn new(scenario: &'a Scenario, seed: u64) -> Self {
        let trial = Trial::run(scenario, Seeds { script: seed, world: seed }, Plan::Exactly(Vec::new()));
        Self { scenario, seed, trial, generated: OnceLock::new() }
    }

    fn sweep(&self, mut report: Report, plans: impl Iterator<Item = (u64, Plan)> + Send) -> Report {
        if self.trial.problem.is_some() {
            report.failure = Some(Failure::new(self.seed, self.scenario.trial(self.seed, &[])));
            return report;
        }
        let (plans, report, failed) = (Mutex::new(plans.enumerate()), Mutex::new(report), Mutex::new(Vec::new()));
        // Every plan before a failure has been taken by then, so the one reported does not depend on the threads.
        let next = || plans.lock().next().filter(|_| failed.lock().is_empty());
        let work = || {
            while let Some((index, (seed, plan))) = next() {
                let trial = self.judge(seed, plan);
                report.lock().count(&trial);
                if trial.problem.is_some() {
                    failed.lock().push((index, seed, trial));
                }
            }
        };
        thread::scope(|scope| {
            for _ in 0..thread::available_parallelism().map_or(1, NonZero::get) {
                thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work).expect("a thread starts");
            }
        });
        let first = failed.into_inner().into_iter().min_by_key(|(index, ..)| *index);
        let failure = first.map(|(_, seed, trial)| Failure::new(seed, on_large_stack(|| self.shrink(seed, trial))));
        Report { failure, ..report.into_inner() }
    }

    fn judge(&self, seed: u64, plan: Plan) -> Trial {
        let mut trial = Trial::run(self.scenario, Seeds { script: seed, world: seed }, plan);
        if trial.problem.is_none() && self.scenario.end_checks.is_empty() {
            let own = (trial.is_script_random && seed != self.seed).then(|| Self::new(self.scenario, seed));
            let Self { trial: expected, .. } = own.as_ref().unwrap_or(self);
            let generated = || own.as_ref().unwrap_or(self).generated();
            trial.problem = (expected.problem.clone())
                .or_else(|| rest::compare(&trial.rests, &expected.rests, &self.scenario.ignored, generated));
        }
        trial
    }

    fn generated(&self) -> &Generated {
        let vary = |variation| {
            let seeds = Seeds { script: self.seed, world: mix((self.seed, variation)) };
            rest::generated(&self.trial.rests, &Trial::run(self.scenario, seeds, Plan::Exactly(Vec::new())).rests)
        };
        self.generated.get_or_init(|| (0..VARIATIONS).flat_map(vary).collect())
    }

    /// Takes faults away for as long as the same check fails. Removing any one of those left makes it pass.
    fn shrink(&self, seed: u64, mut trial: Trial) -> Trial {
        let check = |trial: &Trial| trial.problem.as_ref().map(|problem| problem.check.clone());
        loop {
            let mut smaller = fewer(trial.faults.clone()).map(|faults| self.judge(seed, Plan::Exactly(faults)));
            match smaller.find(|smaller| check(smaller) == check(&trial)) {
                Some(smaller) => trial = smaller,
                None => return trial,
            }
        }
    }
}

/// All but one of the faults, and then each alone and each pair, since one fault may only have moved another's step.
fn fewer(faults: Vec<Injection>) -> impl Iterator<Item = Vec<Injection>> {
    let count = faults.len();
    let but_one = (0..count).rev().map(|index| [&faults[..index], &faults[index + 1..]].concat());
    let alone = faults.iter().map(|fault| vec![fault.clone()]);
    let pairs = (0..count).flat_map(|last| (0..last).map(move |first| [first, last]));
    let few =
        alone.chain(pairs.map(|pair| pair.map(|index| faults[index].clone()).into())).filter(|few| few.len() < count);
    let at_first = |few: &[Injection]| few.iter().map(|it| Injection { occurrence: 1, ..it.clone() }).collect();
    but_one.chain(few.flat_map(|few| [at_first(&few), few])).collect::<Vec<_>>().into_iter()
}

/// A thread of its own also lets a scenario be run from inside a runtime.
fn on_large_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| {
        let thread = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work).expect("a thread starts");
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
