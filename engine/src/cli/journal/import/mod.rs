//! `journal import`.

mod documents;
mod recording;

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use clap::Args;
use decklog_store::storage::Directory;
use recording::Recording;
use serde_json::json;

use crate::cli::{Conclusion, Output};

#[derive(Args)]
pub(in crate::cli) struct ImportCommand {
    /// The output of `kubectl get [--watch --output-watch-events]`, a raw watch stream, or manifests, in JSON or YAML;
    /// `-` for standard input
    file: PathBuf,
    /// The state directory to make
    #[arg(long, value_name = "DIR")]
    state_dir: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl ImportCommand {
    pub(super) fn run(&self) -> anyhow::Result<Conclusion> {
        let (file, state_dir) = (self.file.display(), &self.state_dir);
        let input: Box<dyn Read> = match self.file == Path::new("-") {
            true => Box::new(io::stdin()),
            false => Box::new(File::open(&self.file).with_context(|| format!("cannot read {file}"))?),
        };
        let is_taken = state_dir.read_dir().map_or(state_dir.exists(), |mut entries| entries.next().is_some());
        ensure!(!is_taken, "{} is not an empty directory; an import makes a journal of its own", state_dir.display());

        // Written elsewhere first, so that a file which is refused leaves nothing behind.
        let unwritable = || format!("cannot make the state directory {}", state_dir.display());
        let absolute = std::path::absolute(state_dir)?;
        let staging =
            tempfile::tempdir_in(absolute.ancestors().skip(1).find(|parent| parent.is_dir()).with_context(unwritable)?)
                .with_context(unwritable)?;
        let mut recording = Recording::new(Directory::take(staging.path())?);
        let cut = documents::read(input, |document| recording.add(document))
            .with_context(|| format!("cannot import {file}"))?;
        let notes: Vec<_> = cut
            .iter()
            .map(|line| format!("the last record, from line {line}, is cut off and was left out"))
            .chain(recording.notes())
            .collect();
        let (changes, kinds) = recording.finish().with_context(unwritable)?;
        ensure!(
            changes > 0,
            "cannot import {file}: it has no whole object{}",
            notes.iter().map(|note| format!("; {note}")).collect::<String>()
        );
        absolute
            .parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| fs::rename(staging.path(), state_dir))
            .with_context(unwritable)?;

        let mut output = Output::new();
        if self.json {
            output.json(&json!({"changes": changes, "kinds": kinds, "notes": notes}))?;
        } else {
            notes.iter().try_for_each(|note| output.line(format_args!("note: {note}")))?;
            output.line(format_args!("imported {changes} changes of {}", kinds.join(", ")))?;
        }
        output.finish(Conclusion::Fine)
    }
}
