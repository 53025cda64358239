//! `cluster`.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use clap::Args;
use decklog_cluster::Cluster;
use tokio::signal::unix::{SignalKind, signal};

use super::{Conclusion, Output};

/// Marks a kubeconfig as ours to replace.
const HEADER: &str = "# The embedded cluster of Decklog. This file is replaced whenever that starts.\n";

#[derive(Args)]
pub(super) struct ClusterCommand {
    /// Where to write a kubeconfig for it. A file that this command did not write is never replaced
    #[arg(long, value_name = "FILE")]
    kubeconfig_out: PathBuf,
    /// The port on 127.0.0.1 [default: any that is free]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,
}

impl ClusterCommand {
    pub(super) fn run(&self) -> anyhow::Result<Conclusion> {
        let path = &self.kubeconfig_out;
        let is_ours = |held: Vec<u8>| held.is_empty() || held.starts_with(HEADER.as_bytes());
        let is_free = !path.exists() || (path.is_file() && std::fs::read(path).is_ok_and(is_ours));
        ensure!(is_free, "{} exists and was not written by this command; name another file", path.display());

        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
            let served = Cluster::default().serve(self.port).await;
            let server = served.with_context(|| format!("cannot listen on 127.0.0.1:{}", self.port))?;
            write_privately(path, server.kubeconfig()).with_context(|| format!("cannot write {}", path.display()))?;

            let mut output = Output::new();
            output.line(format_args!(
                "serving on https://{} until Ctrl-C; objects are kept in memory",
                server.address()
            ))?;
            output.line(format_args!("try: kubectl --kubeconfig {} get namespaces", path.display()))?;
            let conclusion = output.finish(Conclusion::Fine)?;
            tokio::select! {
                _ = terminate.recv() => Ok(conclusion),
                _ = interrupt.recv() => Ok(conclusion),
            }
        })
    }
}

/// The file appears whole, so a script may wait for it.
fn write_privately(path: &Path, kubeconfig: &str) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    write!(file, "{HEADER}{kubeconfig}")?;
    Ok(file.persist(path).map(drop)?)
}
