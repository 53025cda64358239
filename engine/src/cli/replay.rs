//! `replay`.

use std::path::PathBuf;

use clap::Args;
use serde::de::DeserializeOwned;

use super::{Conclusion, Output};
use crate::{
    App,
    replay::{Replay, RunReport, Verdict},
};

#[derive(Args)]
pub(super) struct ReplayCommand {
    /// A state directory
    path: PathBuf,
    /// Print a line of JSON for each run that is not identical, and then one with the counts
    #[arg(long)]
    json: bool,
}

impl ReplayCommand {
    pub(super) fn run<C: DeserializeOwned>(&self, app: impl Fn(C) -> App) -> anyhow::Result<Conclusion> {
        // A handler's panic is part of its run's report.
        std::panic::set_hook(Box::new(|panic| {
            if std::thread::current().name() == Some("main") {
                eprintln!("{panic}");
            }
        }));
        let mut output = Output::new();
        let mut printed = Ok(());
        let summary = Replay::open(&self.path)?.run_each(app, |report| {
            if printed.is_ok() && report.verdict != Verdict::Identical {
                printed = if self.json { output.json(report) } else { print(report, &mut output) };
            }
        })?;
        printed?;
        if self.json {
            output.json(&summary)?;
        } else {
            summary.damage.iter().try_for_each(|damage| output.line(format_args!("damaged: {damage}")))?;
            output.line(&summary)?;
        }
        output.finish(Conclusion::fine_if(summary.passed()))
    }
}

fn print(report: &RunReport, output: &mut Output) -> anyhow::Result<()> {
    let RunReport { run, time, controller, kind, key, verdict, difference, .. } = report;
    output.line(format_args!("{verdict}: run {run} of {controller} for {kind} {key} at {time:.3}"))?;
    if let Some(difference) = difference {
        output.line(format_args!("  {} {}", difference.step, difference.summary))?;
        difference.fields.iter().try_for_each(|field| output.line(format_args!("    {field}")))?;
    }
    Ok(())
}
