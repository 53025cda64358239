//! The command line that every operator gets from [`main`].

#[cfg(feature = "sim")]
mod chaos;
#[cfg(feature = "sim")]
mod cluster;
mod connection;
#[cfg(feature = "sim")]
mod demo;
mod flags;
mod journal;
mod kinds;
mod output;
mod replay;
mod run;
#[cfg(feature = "sim")]
mod simulate;

use std::{io, process::ExitCode};

use clap::{Args, Parser, Subcommand};
use decklog_store::{Printable, with_causes};
use output::Output;
use serde::de::DeserializeOwned;
use tracing_subscriber::{EnvFilter, filter::LevelFilter};

use crate::App;

/// A Kubernetes operator that keeps a log of everything it saw and did.
#[derive(Parser)]
#[command(after_help = "Exit status: 0 fine, 1 a finding, 2 could not run. RUST_LOG sets what is logged.")]
struct Cli<C: Args> {
    #[command(subcommand)]
    command: Command<C>,
}

#[derive(Subcommand)]
enum Command<C: Args> {
    /// Reconcile against a cluster
    Run {
        #[command(flatten)]
        config: C,
        #[command(flatten)]
        engine: run::EngineFlags,
    },
    /// Journal any kinds, with no handler
    Record(run::RecordCommand),
    /// Run the recorded runs again, with no cluster, and compare their decisions
    Replay(replay::ReplayCommand),
    /// Read the history
    #[command(subcommand)]
    Journal(journal::JournalCommand),
    /// Simulate the operator's scenarios with faults
    #[cfg(feature = "sim")]
    #[command(mut_args(chaos::optional_if_positional))]
    Chaos {
        #[command(flatten)]
        config: C,
        #[command(flatten)]
        flags: chaos::ChaosFlags,
    },
    /// Serve the embedded cluster on loopback
    #[cfg(feature = "sim")]
    Cluster(cluster::ClusterCommand),
    /// Reconcile, crash, restart and replay on the embedded cluster
    #[cfg(feature = "sim")]
    #[command(mut_args(chaos::optional_if_positional))]
    Demo {
        #[command(flatten)]
        config: C,
        #[command(flatten)]
        flags: demo::DemoFlags,
    },
    /// Print the CustomResourceDefinitions that the operator needs
    Crds {
        #[command(flatten)]
        config: C,
    },
}

/// How a command that could run turned out.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Conclusion {
    Fine,
    Finding,
}

impl Conclusion {
    fn fine_if(is_fine: bool) -> Self {
        if is_fine { Self::Fine } else { Self::Finding }
    }
}

/// Runs the command that the process was started with.
///
/// `C` is the app's configuration. Its fields are flags of `run`, and `replay` reads them back from the journal. An
/// app with none takes `()`.
pub fn main<C: Args + DeserializeOwned>(app: impl Fn(C) -> App + Send + Sync + 'static) -> ExitCode {
    let command = Cli::<C>::parse().command;
    // A replayed handler would log all over again what it logged when live.
    let level =
        if matches!(command, Command::Run { .. } | Command::Record(_)) { LevelFilter::INFO } else { LevelFilter::OFF };
    let filter = EnvFilter::builder().with_default_directive(level.into()).from_env_lossy();
    let is_terminal = io::IsTerminal::is_terminal(&io::stderr());
    tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr).with_ansi(is_terminal).try_init().ok();

    let concluded = match command {
        Command::Run { config, engine } => engine.run(app(config)),
        Command::Record(command) => command.run(),
        Command::Replay(command) => command.run(app),
        Command::Journal(command) => command.run(),
        #[cfg(feature = "sim")]
        Command::Chaos { config, flags } => flags.run(&app(config)),
        #[cfg(feature = "sim")]
        Command::Cluster(command) => command.run(),
        #[cfg(feature = "sim")]
        Command::Demo { config, flags } => flags.run(&app(config), &app),
        Command::Crds { config } => print_crds(&app(config)),
    };
    match concluded {
        Ok(Conclusion::Fine) => ExitCode::SUCCESS,
        Ok(Conclusion::Finding) => ExitCode::from(1),
        // The reader of a pipe has seen enough.
        Err(error)
            if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {}", Printable(with_causes(error.as_ref())));
            ExitCode::from(2)
        }
    }
}

fn print_crds(app: &App) -> anyhow::Result<Conclusion> {
    let mut output = Output::new();
    for crd in app.crds() {
        output.line("---")?;
        output.yaml(crd)?;
    }
    output.finish(Conclusion::Fine)
}
