//! `journal log`.

use std::{sync::Arc, thread, time::Duration};

use clap::Args;
use decklog_store::{Entry, Printable, RunId, journal::Item, storage::Storage};

use super::describe::Description;
use crate::{
    cli::{
        Conclusion, Output,
        flags::{FilterFlags, Source},
    },
    history::{Filter, Log},
};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Args)]
pub(in crate::cli) struct LogCommand {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    filter: FilterFlags,
    /// Wait for more records at the end
    #[arg(short, long)]
    follow: bool,
}

impl LogCommand {
    pub(super) fn run(&self) -> anyhow::Result<Conclusion> {
        let journals = self.source.journals()?;
        let filter = self.filter.filter(&journals)?;
        let mut printer = Printer::open(&journals, &filter, self.source.json)?;
        let mut output = Output::new();
        printer.print(&mut output)?;
        while self.follow && !printer.readers.iter().all(|reader| reader.log.is_finished()) {
            output.flush()?;
            thread::sleep(POLL_INTERVAL);
            printer.print(&mut output)?;
        }
        printer.readers.iter_mut().for_each(|reader| reader.log.abandon_runs());
        printer.print(&mut output)?;
        if let Some(run) = filter.run.filter(|_| printer.printed == 0) {
            anyhow::bail!("the journal has no run {run}; a run's id is the position of its start");
        }
        output.finish(printer.conclusion)
    }
}

/// Prints one run step by step.
pub(in crate::cli) fn print_run(journals: &[Arc<dyn Storage>], run: RunId, output: &mut Output) -> anyhow::Result<()> {
    Printer::open(journals, &Filter { run: Some(run), ..Filter::default() }, false)?.print(output)
}

struct Printer {
    readers: Vec<Reader>,
    is_json: bool,
    has_details: bool,
    printed: u64,
    conclusion: Conclusion,
}

struct Reader {
    log: Log,
    /// The journal's name, if there are several.
    name: Option<String>,
    next: Option<Entry>,
}

impl Printer {
    fn open(journals: &[Arc<dyn Storage>], filter: &Filter, is_json: bool) -> anyhow::Result<Self> {
        let reader = |journal: &Arc<dyn Storage>| {
            let name = (journals.len() > 1).then(|| journal.to_string());
            anyhow::Ok(Reader { log: Log::open(journal.clone(), filter.clone())?, name, next: None })
        };
        let readers = journals.iter().map(reader).collect::<Result<_, _>>()?;
        Ok(Self { readers, is_json, has_details: filter.run.is_some(), printed: 0, conclusion: Conclusion::Fine })
    }

    /// Prints what the journals have so far, in order of time.
    fn print(&mut self, output: &mut Output) -> anyhow::Result<()> {
        loop {
            for reader in self.readers.iter_mut() {
                while reader.next.is_none() {
                    match reader.log.next().transpose()? {
                        Some(Item::Entry(entry)) => reader.next = Some(entry),
                        Some(Item::Damage(damage)) => {
                            eprintln!("damaged: {}", Printable(damage));
                            self.conclusion = Conclusion::Finding;
                        }
                        None => break,
                    }
                }
            }
            let earliest = self
                .readers
                .iter_mut()
                .filter(|reader| reader.next.is_some())
                .min_by_key(|r| r.next.as_ref().map(|entry| entry.time));
            let Some((entry, reader)) = earliest.and_then(|reader| Some((reader.next.take()?, reader))) else {
                return Ok(());
            };
            let description = Description::of(&entry, reader.log.state());
            match (&reader.name, self.is_json) {
                (name, true) => output.json(&description.json(name.as_deref()))?,
                (Some(name), false) => output.line(format_args!("{name} {description}"))?,
                (None, false) => output.line(&description)?,
            }
            if self.has_details && !self.is_json {
                description.content().iter().try_for_each(|content| output.indented_yaml(content, 11))?;
            }
            self.printed += 1;
            // The first line is seen at once, however long the next one takes to find.
            if self.printed.is_power_of_two() {
                output.flush()?;
            }
        }
    }
}
