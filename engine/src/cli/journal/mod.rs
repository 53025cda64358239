//! The commands that read a journal.

mod describe;
mod get;
mod log;
mod verify;

use std::{path::PathBuf, sync::Arc};

use clap::{Args, Subcommand};
use decklog_store::{Position, journal::History, storage::Directory};

use super::Conclusion;

#[derive(Subcommand)]
pub(super) enum JournalCommand {
    /// List every record
    Log(Source),
    /// Print an object, or a whole kind, as the journal last saw it
    Get(get::GetCommand),
    /// Check every checksum, and report damage and gaps
    Verify(Source),
}

/// What every journal command takes.
#[derive(Args)]
pub(super) struct Source {
    /// A state directory, which may be a running engine's
    path: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl JournalCommand {
    pub(super) fn run(&self) -> anyhow::Result<Conclusion> {
        match self {
            Self::Log(source) => log::run(source),
            Self::Get(command) => command.run(),
            Self::Verify(source) => verify::run(source),
        }
    }
}

impl Source {
    /// Starts reading at the last checkpoint before a position.
    fn history(&self, near: Position) -> anyhow::Result<History> {
        Ok(History::open_near(Arc::new(Directory::read(&self.path)?), near)?)
    }
}
