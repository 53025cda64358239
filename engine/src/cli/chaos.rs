//! `chaos`.

use std::path::PathBuf;

use anyhow::ensure;
use clap::{Arg, Args};
use serde_json::json;

use super::{Conclusion, Output};
use crate::{
    App,
    sim::{Report, Scenario},
};

#[derive(Args)]
pub(super) struct ChaosFlags {
    /// How many seeds to try, from 0 up
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = clap::value_parser!(u64).range(1..))]
    seeds: u64,
    /// Try only this seed, and print the digest of its journal
    #[arg(long, value_name = "S", conflicts_with = "seeds")]
    seed: Option<u64>,
    /// Crash once at every step in turn, in place of random faults
    #[arg(long, conflicts_with_all = ["seeds", "seed"])]
    every_step: bool,
    /// Only the scenario of this name
    #[arg(long, value_name = "NAME")]
    scenario: Option<String>,
    /// Where to save the journal of a failure or of --seed [default: a temporary directory, for a failure]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Print a line of JSON for each scenario
    #[arg(long)]
    json: bool,
}

impl ChaosFlags {
    pub(super) fn run(&self, app: &App) -> anyhow::Result<Conclusion> {
        let is_chosen = |scenario: &&Scenario| self.scenario.as_ref().is_none_or(|name| name == scenario.name());
        let chosen: Vec<_> = scenarios(app)?.into_iter().filter(is_chosen).collect();
        let names = app.scenarios().into_iter().map(Scenario::name).collect::<Vec<_>>().join(", ");
        ensure!(!chosen.is_empty(), "no scenario has that name; there are {names}");
        let saves_each = self.seed.is_some() && self.state_dir.is_some();
        ensure!(!saves_each || chosen.len() == 1, "--state-dir takes one journal; choose a --scenario of {names}");

        // A panic in a handler or a check is part of the report.
        std::panic::set_hook(Box::new(|panic| {
            if std::thread::current().name() == Some("main") {
                eprintln!("{panic}");
            }
        }));
        for scenario in chosen {
            let report = match self.seed {
                Some(seed) => scenario.chaos(seed..=seed),
                None if self.every_step => scenario.crash_at_every_step(),
                None => scenario.chaos(0..self.seeds),
            };
            if self.print(scenario, &report)? == Conclusion::Finding {
                return Ok(Conclusion::Finding);
            }
        }
        Ok(Conclusion::Fine)
    }

    fn print(&self, scenario: &Scenario, report: &Report) -> anyhow::Result<Conclusion> {
        let single = self.seed.map(|seed| scenario.seed(seed));
        let shown = report.failure.as_ref().map(|failure| &failure.trial).or(single.as_ref());
        let seeded = shown.filter(|_| self.seed.is_some());
        let journal = match (shown, &self.state_dir, &report.failure) {
            (Some(trial), Some(path), _) => trial.save(path).map(|()| Some(path.clone()))?,
            (_, None, Some(failure)) => Some(failure.keep_journal()?),
            _ => None,
        };
        let mut output = Output::new();
        if self.json {
            let mut line = json!(report);
            (line["passed"], line["journal"]) = (report.passed().into(), json!(journal));
            if let Some(trial) = seeded {
                (line["seed"], line["faults"], line["digest"]) =
                    (json!(self.seed), json!(trial.faults), trial.digest().into());
            }
            output.json(&line)?;
        } else {
            report.lines().iter().try_for_each(|line| output.line(line))?;
            seeded.iter().try_for_each(|trial| output.line(format_args!("  digest: {}", trial.digest())))?;
            journal.iter().try_for_each(|path| output.line(format_args!("  journal: {}", path.display())))?;
        }
        output.finish(Conclusion::fine_if(report.passed()))
    }
}

/// A binary of several operators takes their names. Without any, it chooses for itself.
pub(super) fn optional_if_positional(arg: Arg) -> Arg {
    if arg.is_positional() { arg.required(false) } else { arg }
}

pub(super) fn scenarios(app: &App) -> anyhow::Result<Vec<&Scenario>> {
    let scenarios = app.scenarios();
    ensure!(!scenarios.is_empty(), "the app {} has no scenario; add one with `App::scenario`", app.name());
    Ok(scenarios)
}
