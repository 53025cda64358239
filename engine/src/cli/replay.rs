//! `replay`.

use std::io;

use clap::Args;
use decklog_store::journal::History;
use indicatif::{ProgressBar, ProgressStyle};
use serde::de::DeserializeOwned;

use super::{
    Conclusion, Output,
    flags::{FilterFlags, Source},
    journal::print_run,
    key::KeyFlag,
};
use crate::{
    App,
    replay::{Group, Replay, RunReport, Summary, Verdict},
};

#[derive(Args)]
#[command(mut_arg("json", |flag| flag.help("Print a line of JSON for each run that is not identical, then one with the counts")))]
#[command(mut_arg("key_file", |flag| flag.help("The key that the journal was sealed with")))]
pub(super) struct ReplayCommand {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    filter: FilterFlags,
    /// Take a field of requests and effect inputs, and all inside it, as equal; repeat it for more
    #[arg(long, value_name = "FIELD")]
    ignore: Vec<String>,
    #[command(flatten)]
    key: KeyFlag,
    #[cfg(feature = "sim")]
    #[command(flatten)]
    simulation: super::simulate::SimulateFlags,
}

impl ReplayCommand {
    pub(super) fn run<C: Args + DeserializeOwned>(
        &self,
        app: impl Fn(C) -> App + Send + Sync + 'static,
    ) -> anyhow::Result<Conclusion> {
        let (journals, key) = (self.source.journals()?, self.key.read()?);
        let filter = self.filter.filter(&journals)?;
        #[cfg(feature = "sim")]
        if self.simulation.simulate {
            return self.simulation.run(&journals, filter, self.source.json, app);
        }
        let mut output = Output::new();
        match filter.run {
            Some(run) if !self.source.json => {
                print_run(&journals, run, &mut output).and_then(|()| Ok(output.flush()?))?
            }
            Some(_) => {}
            // A handler's panic is part of its run's report.
            None => std::panic::set_hook(Box::new(|panic| {
                std::thread::current().name().filter(|name| *name == "main").inspect(|_| eprintln!("{panic}"));
            })),
        }

        let (mut runs, mut passed) = (0, true);
        for journal in journals {
            let history = History::open(journal.clone())?;
            let (first, last) = (history.oldest()?.0, history.newest()?);
            // It shows only on a terminal.
            let style = ProgressStyle::with_template("replaying {wide_bar} {percent}%, {eta} left")?;
            let progress = ProgressBar::new(last.saturating_sub(first)).with_style(style);
            let replay = self.ignore.iter().fold(Replay::of(history).filter(filter.clone()), Replay::ignore);
            let replay = key.iter().cloned().fold(replay, Replay::key);
            let mut printed = Ok(());
            let summary = replay.run_each(&app, |report| {
                progress.set_position(report.run.saturating_sub(first));
                if self.source.json && printed.is_ok() && report.verdict != Verdict::Identical {
                    printed = progress.suspend(|| output.json(report));
                }
            });
            progress.finish_and_clear();
            let summary = printed.and(summary.map_err(Into::into))?;
            if self.source.json {
                output.json(&summary)?
            } else {
                print(&summary, &mut output)?
            }
            (runs, passed) = (runs + summary.runs, passed && summary.passed());
        }
        if let Some(run) = filter.run.filter(|_| runs == 0) {
            anyhow::bail!("the journal has no run {run}; a run's id is the position of its start");
        }
        anyhow::ensure!(runs > 0 || !filter.is_narrow(), "no run matches these filters");
        output.finish(Conclusion::fine_if(passed))
    }
}

fn print(summary: &Summary, output: &mut Output) -> io::Result<()> {
    for group @ Group { example: RunReport { run, time, kind, key, difference, .. }, field, .. } in &summary.groups {
        output.line(group)?;
        output.line(format_args!("  such as run {run} for {kind} {key} at {time:.3}:"))?;
        match (difference, field) {
            (Some(difference), Some(field)) => output.line(format_args!("  {}: {field}", difference.step))?,
            (Some(difference), None) => output.line(format_args!("  {difference}"))?,
            (None, _) => {}
        }
    }
    summary.damage.iter().try_for_each(|damage| output.line(format_args!("damaged: {damage}")))?;
    output.line(summary)
}
