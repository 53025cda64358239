//! `journal stats`.

use std::{cmp::Reverse, io};

use clap::Args;

use crate::{
    cli::{
        Conclusion, Output,
        flags::{FilterFlags, Source},
    },
    history::{Row, Stats, stats},
};

#[derive(Args)]
pub(in crate::cli) struct StatsCommand {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    filter: FilterFlags,
}

impl StatsCommand {
    pub(super) fn run(&self) -> anyhow::Result<Conclusion> {
        let journals = self.source.journals()?;
        let filter = self.filter.filter(&journals)?;
        let mut output = Output::new();
        for journal in journals {
            let stats = stats(journal.clone(), &filter)?;
            if self.source.json { output.json(&stats)? } else { print(&journal.to_string(), &stats, &mut output)? }
        }
        output.finish(Conclusion::Fine)
    }
}

fn print(name: &str, stats: &Stats, output: &mut Output) -> io::Result<()> {
    let span = stats.from.zip(stats.to).map(|(from, to)| format!(" from {from:.3} to {to:.3}")).unwrap_or_default();
    output.line(format_args!("{name}: {} records{span}, {} gaps or damaged places", stats.records, stats.losses))?;
    let runs = stats.runs.iter().map(|(controller, endings)| {
        let each: Vec<_> = endings.iter().map(|(ending, count)| format!("{count} {ending}")).collect();
        (endings.values().sum(), format!("{controller}: {}", each.join(", ")))
    });
    section("Runs", runs, output)?;
    section("Busiest objects, by changes", stats.busiest.iter().map(row), output)?;
    section("Slowest runs, in milliseconds", stats.slowest.iter().map(row), output)?;
    section("Failing keys, by failures", stats.failing.iter().map(row), output)?;
    section("Hot loops, by rounds in a row", stats.hot_loops.iter().map(row), output)?;
    let mut bytes: Vec<_> = stats.bytes.iter().map(|(kind, bytes)| (*bytes, kind.clone())).collect();
    bytes.sort_by_key(|(bytes, _)| Reverse(*bytes));
    section("Bytes by kind, without checkpoints", bytes.into_iter(), output)
}

fn row(Row { count, kind, key, controller, run, outcome }: &Row) -> (u64, String) {
    match (controller, run, outcome) {
        (Some(controller), Some(run), Some(outcome)) => {
            (*count, format!("{kind} {key}, run {run} of {controller}: {outcome}"))
        }
        _ => (*count, format!("{kind} {key}")),
    }
}

fn section(title: &str, mut rows: impl ExactSizeIterator<Item = (u64, String)>, output: &mut Output) -> io::Result<()> {
    output.line("")?;
    output.line(format_args!("{title}{}", if rows.len() == 0 { ": none" } else { "" }))?;
    rows.try_for_each(|(count, text)| output.line(format_args!("{count:>11}  {text}")))
}
