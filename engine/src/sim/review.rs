//! One pass over a trial's journal, which audits every record and replays every run.

use std::sync::Arc;

use decklog_store::journal::{History, Item};
use jiff::Timestamp;

use super::{
    Problem, Scenario,
    audit::{Audit, WHOLE},
    scenario::Build,
    trial::virtual_runtime,
};
use crate::{
    Status,
    replay::{Inline, Verdict},
};

const REPLAYS: &str = "every run replays";

/// `status` is the engine's at the last rest, if the journal goes on until then. Gives the number of runs.
pub(super) fn review(
    mut history: History,
    scenario: &Scenario,
    lives: &[(Timestamp, Arc<Build>)],
    status: Option<&Status>,
) -> Result<u64, Problem> {
    let (mut audit, mut replay) = (Audit::new(scenario), Inline::new(virtual_runtime()));
    let (mut runs, mut current, mut is_over) = (0, None, false);
    while !is_over {
        let item = history.next().transpose().map_err(|error| Problem::new(WHOLE, error))?;
        match &item {
            Some(Item::Entry(entry)) => audit.see(entry, history.state())?,
            Some(Item::Damage(damage)) => return Err(Problem::new(WHOLE, damage)),
            None => is_over = true,
        }
        for run in replay.read(item, &history) {
            let is_excused = run.verdict == Verdict::Unverifiable && run.used_placeholders;
            if let Some(difference) = run.difference.filter(|_| !is_excused) {
                return Err(Problem::new(
                    REPLAYS,
                    format!("run {} for {} is {}: {difference}", run.run, run.key, run.verdict),
                ));
            }
            runs += 1;
        }
        let state = history.state();
        if let Some(start) = state.start().filter(|start| current.as_ref().is_none_or(|it| !Arc::ptr_eq(it, start))) {
            let build = lives.iter().rfind(|(began, _)| *began <= state.time()).map_or(&scenario.app, |(_, app)| app);
            replay.switch(build(), start).map_err(|error| Problem::new(REPLAYS, error))?;
            current = Some(start.clone());
        }
    }
    status.map_or(Ok(()), |status| audit.conclude(&status.caches, &status.controllers, history.state().time()))?;
    Ok(runs)
}
