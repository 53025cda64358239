//! Gathers the differences that many runs have in common.

use std::fmt;

use decklog_store::diff::{FieldChange, without_indexes};
use serde::Serialize;

use super::{RunReport, Verdict};

/// Differences past this many kinds are still counted in the verdicts.
const MAX_GROUPS: usize = 1000;

/// Runs that differ from their records in the same way.
#[derive(Clone, Debug, Serialize)]
pub struct Group {
    /// How many.
    pub runs: u64,
    /// Their controller.
    pub controller: String,
    /// Diverged or unverifiable.
    pub verdict: Verdict,
    /// What they would now do, such as ``also set `spec.replicas` in apply Deployment``.
    pub change: String,
    /// The first of them.
    pub example: RunReport,
    /// The field as it differs in that run.
    pub field: Option<FieldChange>,
}

/// Counts a run in a group for each way in which it differs.
pub(super) fn count(groups: &mut Vec<Group>, report: &RunReport) {
    let Some(difference) = &report.difference else { return };
    let mut changes: Vec<_> =
        difference.fields.iter().map(|field| (of_field(field, &difference.category), Some(field))).collect();
    changes.sort_by(|(a, _), (b, _)| a.cmp(b));
    changes.dedup_by(|(a, _), (b, _)| a == b);
    if changes.is_empty() {
        changes.push((difference.category.clone(), None));
    }
    for (change, field) in changes {
        let RunReport { controller, verdict, .. } = report;
        match groups
            .iter()
            .position(|group| (&group.change, &group.controller, &group.verdict) == (&change, controller, verdict))
        {
            Some(known) => groups[known].runs += 1,
            None if groups.len() < MAX_GROUPS => {
                let (controller, example, field) = (controller.clone(), report.clone(), field.cloned());
                groups.push(Group { runs: 1, controller, verdict: *verdict, change, example, field });
            }
            None => {}
        }
    }
}

fn of_field(change: &FieldChange, step: &str) -> String {
    let verb = match (&change.old, &change.new) {
        (None, _) => "also set",
        (_, None) => "no longer set",
        _ => "change",
    };
    let field =
        if change.field.is_empty() { "the input".into() } else { format!("`{}`", without_indexes(&change.field)) };
    format!("{verb} {field} in {step}")
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { runs, controller, verdict, change, .. } = self;
        let would = if *verdict == Verdict::Diverged { "would now" } else { "cannot be verified, and might now" };
        write!(f, "{runs} {} of {controller} {would} {change}", if *runs == 1 { "run" } else { "runs" })
    }
}
