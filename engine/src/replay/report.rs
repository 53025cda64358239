//! What a replay found.

use std::fmt;

use decklog_store::{Key, RunId, journal::Damage};
use jiff::Timestamp;
use serde::Serialize;

use super::{Difference, Group, groups, trace::Trace};

/// How many of the runs that differ a [`Summary`] keeps.
const EXAMPLES: usize = 20;

/// How a replayed run compares with its record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// The same requests, effects and outcome.
    Identical,
    /// Something differs.
    Diverged,
    /// The process stopped during the run, and the recorded part matches.
    Interrupted,
    /// It differs or cannot be run, and depends on withheld values or on something that the journal lacks.
    Unverifiable,
}

/// One replayed run.
#[derive(Clone, Debug, Serialize)]
pub struct RunReport {
    /// The position of its start.
    pub run: RunId,
    /// When it started.
    pub time: Timestamp,
    /// Its controller.
    pub controller: String,
    /// The kind of its object.
    pub kind: String,
    /// Its object.
    pub key: Key,
    /// How it compares.
    pub verdict: Verdict,
    /// The first thing that differs.
    pub difference: Option<Difference>,
    /// Whether the handler was given placeholders for withheld values.
    pub used_placeholders: bool,
}

/// A whole replay.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Summary {
    /// How many runs there were.
    pub runs: u64,
    /// How many were [identical](Verdict::Identical).
    pub identical: u64,
    /// How many [diverged](Verdict::Diverged).
    pub diverged: u64,
    /// How many were [interrupted](Verdict::Interrupted).
    pub interrupted: u64,
    /// How many were [unverifiable](Verdict::Unverifiable).
    pub unverifiable: u64,
    /// How many were given placeholders for withheld values.
    pub used_placeholders: u64,
    /// How many gaps the journal has, whose runs are not counted.
    pub gaps: u64,
    /// The parts of the journal that cannot be read.
    pub damage: Vec<Damage>,
    /// The ways in which runs differ, the most common first.
    pub groups: Vec<Group>,
    /// The first runs that differ.
    #[serde(skip)]
    pub examples: Vec<RunReport>,
}

impl RunReport {
    pub(super) fn of(Trace { id, start, state, .. }: &Trace, verdict: Verdict) -> Self {
        let (controller, kind, key) = (start.controller.to_string(), start.kind.name().into(), start.key.clone());
        Self {
            run: *id,
            time: state.time(),
            controller,
            kind,
            key,
            verdict,
            difference: None,
            used_placeholders: false,
        }
    }
}

impl Summary {
    /// Whether no run diverged and the journal is undamaged.
    pub fn passed(&self) -> bool {
        self.diverged == 0 && self.damage.is_empty()
    }

    /// # Panics
    /// With the differences, unless there were runs, none of them differs and the journal is undamaged.
    #[track_caller]
    pub fn assert_identical(&self) {
        let differences =
            self.groups.iter().flat_map(|group| Some(format!("\n{group}: {}", group.example.difference.as_ref()?)));
        assert!(self.runs > 0 && self.passed() && self.groups.is_empty(), "{self}{}", differences.collect::<String>());
    }

    pub(super) fn count(&mut self, report: &RunReport) {
        self.runs += 1;
        groups::count(&mut self.groups, report);
        self.used_placeholders += u64::from(report.used_placeholders);
        *match report.verdict {
            Verdict::Identical => &mut self.identical,
            Verdict::Diverged => &mut self.diverged,
            Verdict::Interrupted => &mut self.interrupted,
            Verdict::Unverifiable => &mut self.unverifiable,
        } += 1;
        if report.difference.is_some() && self.examples.len() < EXAMPLES {
            self.examples.push(report.clone());
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { runs, identical, diverged, interrupted, unverifiable, .. } = self;
        write!(
            f,
            "{runs} runs: {identical} identical, {diverged} diverged, {interrupted} interrupted, {unverifiable} unverifiable"
        )?;
        let notes = [
            (self.used_placeholders, "runs given placeholders for withheld values"),
            (self.gaps, "gaps in the journal"),
            (self.damage.len() as u64, "damaged places in the journal"),
        ];
        notes.iter().filter(|(count, _)| *count > 0).try_for_each(|(count, what)| write!(f, "; {what}: {count}"))
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
