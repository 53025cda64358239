//! The commands that read a journal.

mod describe;
mod export;
mod import;
mod log;
mod objects;
mod report;
mod stats;
mod verify;
mod why;

use clap::Subcommand;
pub(super) use log::print_run;

use super::{Conclusion, flags::Source};

#[derive(Subcommand)]
pub(super) enum JournalCommand {
    /// List what the engine saw and did
    Log(log::LogCommand),
    /// Print an object, or a whole kind, as it was
    Get(objects::GetCommand),
    /// List the fields that changed between two moments
    Diff(objects::DiffCommand),
    /// Follow an object's last change back to its cause
    Why(why::WhyCommand),
    /// Rank the busiest objects, the slowest and failing runs, hot loops and the bytes of each kind
    Stats(stats::StatsCommand),
    /// Check every checksum, and report damage and gaps
    Verify(Source),
    /// Copy a time range or some objects into one file that still replays
    Export(export::ExportCommand),
    /// Make a journal from kubectl's output, a watch stream or manifests
    Import(import::ImportCommand),
    /// Write one offline page with a timeline of the runs
    Report(report::ReportCommand),
}

impl JournalCommand {
    pub(super) fn run(&self) -> anyhow::Result<Conclusion> {
        match self {
            Self::Log(command) => command.run(),
            Self::Get(command) => command.run(),
            Self::Diff(command) => command.run(),
            Self::Why(command) => command.run(),
            Self::Stats(command) => command.run(),
            Self::Verify(source) => verify::run(source),
            Self::Export(command) => command.run(),
            Self::Import(command) => command.run(),
            Self::Report(command) => command.run(),
        }
    }
}
