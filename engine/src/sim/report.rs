//! What chaos found.

use std::{
    collections::BTreeMap,
    fmt::{self, Display},
    io,
    path::PathBuf,
};

use serde::Serialize;

use super::{Fault, Injection, Scenario, Trial};

/// A check that failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Problem {
    /// What should have held, such as `the system settles` or an invariant's name.
    pub check: String,
    /// What was found.
    pub detail: String,
}

/// A trial that failed, with the fewest faults that make it fail.
#[derive(Serialize)]
pub struct Failure {
    /// Its seed.
    pub seed: u64,
    /// What failed.
    pub problem: Problem,
    /// The faults. Without any one of them, that check passes.
    pub faults: Vec<Injection>,
    /// The trial with just those faults.
    #[serde(skip)]
    pub trial: Trial,
}

/// The outcome of many trials of one scenario.
#[derive(Serialize)]
#[must_use = "call `assert_passed`"]
pub struct Report {
    /// The scenario's name.
    pub scenario: String,
    /// How many trials there were.
    pub trials: u64,
    /// How many runs of handlers they replayed.
    pub runs: u64,
    /// How often each fault that applies to the scenario fired.
    pub fired: BTreeMap<Fault, u64>,
    /// The first trial that failed.
    pub failure: Option<Failure>,
}

impl Problem {
    pub(super) fn new(check: &str, detail: impl Display) -> Self {
        Self { check: check.into(), detail: detail.to_string() }
    }
}

impl Failure {
    pub(super) fn new(seed: u64, trial: Trial) -> Self {
        Self { seed, problem: trial.problem.clone().expect("the trial failed"), faults: trial.faults.clone(), trial }
    }

    /// Saves the journal in a new temporary directory, which stays.
    pub fn keep_journal(&self) -> io::Result<PathBuf> {
        let path = tempfile::Builder::new().prefix("decklog-chaos-").tempdir()?.keep();
        self.trial.save(&path).map(|()| path)
    }

    pub(super) fn explain(&self, scenario: &str) -> String {
        let journal =
            self.keep_journal().map_or_else(|error| format!("not saved: {error}"), |path| path.display().to_string());
        format!("{}\n  journal: {journal}", self.lines(scenario).join("\n"))
    }

    fn lines(&self, scenario: &str) -> Vec<String> {
        let cause = if self.faults.is_empty() { "  it takes no fault" } else { "  the fewest faults that cause it:" };
        let head = [format!("{scenario}: seed {} fails", self.seed), format!("  {}", self.problem), cause.into()];
        head.into_iter().chain(self.faults.iter().map(|fault| format!("    {fault}"))).collect()
    }
}

impl Report {
    pub(super) fn new(scenario: &Scenario, applicable: impl Iterator<Item = Fault>) -> Self {
        let fired = applicable.map(|fault| (fault, 0)).collect();
        Self { scenario: scenario.name.clone(), trials: 0, runs: 0, fired, failure: None }
    }

    pub(super) fn count(&mut self, trial: &Trial) {
        (self.trials, self.runs) = (self.trials + 1, self.runs + trial.runs);
        trial.faults.iter().for_each(|injection| *self.fired.entry(injection.fault).or_default() += 1);
    }

    /// The faults that apply and never fired, if there were at least two trials for each that applies.
    pub fn unfired(&self) -> Vec<Fault> {
        let had_their_turn = self.failure.is_none() && self.trials >= 2 * self.fired.len() as u64;
        self.fired.iter().filter(|(_, count)| had_their_turn && **count == 0).map(|(fault, _)| *fault).collect()
    }

    /// Whether no trial failed and no fault is [unfired](Self::unfired).
    pub fn passed(&self) -> bool {
        self.failure.is_none() && self.unfired().is_empty()
    }

    /// Panics unless it [passed](Self::passed), with the seed, the faults and the path of the journal.
    #[track_caller]
    pub fn assert_passed(&self) {
        if let Some(failure) = &self.failure {
            panic!("{}", failure.explain(&self.scenario));
        }
        assert!(self.passed(), "{self}");
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        let Self { scenario, trials, runs, fired, failure } = self;
        if let Some(failure) = failure {
            return failure.lines(scenario);
        }
        let counts = fired.iter().map(|(fault, count)| format!("  {count:>7}  {fault}"));
        let unfired = self.unfired().into_iter().map(|fault| format!("  never fired, though it applies: {fault}"));
        [format!("{scenario}: {trials} trials passed, with {runs} runs replayed")]
            .into_iter()
            .chain(counts)
            .chain(unfired)
            .collect()
    }
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\" does not hold: {}", self.check, self.detail)
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.lines().join("\n"))
    }
}
