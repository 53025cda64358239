//! `journal export`.

use std::{
    io::{self, BufWriter, IsTerminal},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use clap::Args;
use decklog_store::{Printable, query::export};

use crate::cli::{
    Conclusion, Output,
    flags::{FilterFlags, Source},
};

#[derive(Args)]
#[command(mut_arg("with", |flag| flag.hide(true)))]
pub(in crate::cli) struct ExportCommand {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    filter: FilterFlags,
    /// The file to write, or `-` for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

impl ExportCommand {
    pub(super) fn run(&self) -> anyhow::Result<Conclusion> {
        let mut journals = self.source.journals()?;
        ensure!(journals.len() == 1, "an export holds one journal; export each replica's by itself");
        let (filter, journal) = (self.filter.filter(&journals)?, journals.remove(0));
        let is_piped = self.output == Path::new("-");
        let exported = if is_piped {
            ensure!(!io::stdout().is_terminal(), "an export is binary; redirect it, and use `kubectl exec` without -t");
            export(journal, &filter, Box::new(BufWriter::new(io::stdout())))?
        } else {
            // Private, and in place only once it is whole.
            let failed = || format!("cannot write {}", self.output.display());
            let file = tempfile::NamedTempFile::new_in(self.output.with_file_name(".")).with_context(failed)?;
            let exported = export(journal, &filter, Box::new(BufWriter::new(file.as_file().try_clone()?)))?;
            file.persist(&self.output).with_context(failed)?;
            exported
        };
        let summary =
            format!("exported {} records with {} runs to {}", exported.records, exported.runs, self.output.display());
        let mut output = Output::new();
        match (is_piped, self.source.json) {
            (true, _) => eprintln!("{}", Printable(summary)),
            (false, true) => output.json(&exported)?,
            (false, false) => output.line(summary)?,
        }
        output.finish(Conclusion::Fine)
    }
}
