//! `journal export`.

use std::{
    io::{self, BufWriter, IsTerminal},
    path::{Path, PathBuf},
};

use anyhow::ensure;
use clap::Args;
use decklog_store::Printable;

use crate::{
    cli::{
        Conclusion, Output,
        flags::{FilterFlags, Source},
        output::write_file,
    },
    history::export,
};

#[derive(Args)]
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
        let journals = self.source.journals()?;
        let filter = self.filter.filter(&journals)?;
        let is_piped = self.output == Path::new("-");
        let exported = if is_piped {
            ensure!(!io::stdout().is_terminal(), "an export is binary; redirect it, and use `kubectl exec` without -t");
            export(&journals, &filter, Box::new(BufWriter::new(io::stdout())))?
        } else {
            write_file(&self.output, |file| Ok(export(&journals, &filter, Box::new(file))?))?
        };
        let mut summary =
            format!("exported {} records with {} runs to {}", exported.records, exported.runs, self.output.display());
        if exported.damaged > 0 {
            summary += "; the journal is damaged, and `journal verify` says where";
        }
        let mut output = Output::new();
        match (is_piped, self.source.json) {
            (true, _) => eprintln!("{}", Printable(summary)),
            (false, true) => output.json(&exported)?,
            (false, false) => output.line(summary)?,
        }
        output.finish(Conclusion::fine_if(exported.damaged == 0))
    }
}
