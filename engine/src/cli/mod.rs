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
mod key;
mod kinds;
mod manifests;
mod output;
mod replay;
mod run;
#[cfg(feature = "sim")]
mod simulate;

use std::{io, process::ExitCode};

use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use decklog_store::{Printable, with_causes};
use output::Output;
use run::LogFormat;
use serde::de::DeserializeOwned;
use tracing_subscriber::{EnvFilter, filter::LevelFilter};

use crate::App;

/// What [`config`](crate::config) brings into scope.
#[doc(hidden)]
pub mod derive {
    pub use clap;
}

const EXAMPLES: &str = "\
Examples:
  run --state-dir state                         Reconcile, with the journal on
  journal why state deploy/web -n shop          Follow the last change of an object back to its cause
  journal export state deploy/web -o web.dlog   Keep that object's history as a file
  replay web.dlog                               See what this build would do differently
  chaos --seeds 200                             Look for faults that break the operator

Exit status: 0 fine, 1 a finding, 2 could not run. RUST_LOG sets what is logged.";

/// A Kubernetes operator that keeps a log of everything it saw and did.
#[derive(Parser)]
#[command(after_help = EXAMPLES)]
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
    /// Print the RBAC and the workload that run the operator with the given flags
    Manifests {
        #[command(flatten)]
        config: C,
        #[command(flatten)]
        flags: manifests::ManifestFlags,
    },
    /// Print a shell's completions for this command
    Completions { shell: clap_complete::Shell },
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
    let (mut definition, matches) = (Cli::<C>::command(), Cli::<C>::command().get_matches());
    let command = Cli::<C>::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()).command;
    start_logging(match &command {
        Command::Run { engine, .. } | Command::Record(run::RecordCommand { engine, .. }) => {
            Some(engine.portable.log_format)
        }
        _ => None,
    });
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
        Command::Crds { config } => Output::documents(app(config).crds()),
        Command::Manifests { config, flags } => {
            let run = definition.find_subcommand("run").zip(matches.subcommand_matches("manifests"));
            let (run, given) = run.expect("both are commands");
            flags.run(app(config), run, given)
        }
        Command::Completions { shell } => print_completions(shell, &mut definition),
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

/// Only an engine logs by default. A replayed handler would log all over again what it logged when live.
fn start_logging(of_engine: Option<LogFormat>) {
    let level = if of_engine.is_some() { LevelFilter::INFO } else { LevelFilter::OFF };
    let filter = EnvFilter::builder().with_default_directive(level.into()).from_env_lossy();
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr);
    match of_engine {
        Some(LogFormat::Json) => logs.json().flatten_event(true).with_span_list(false).try_init().ok(),
        _ => logs.with_ansi(io::IsTerminal::is_terminal(&io::stderr())).try_init().ok(),
    };
}

fn print_completions(shell: clap_complete::Shell, definition: &mut clap::Command) -> anyhow::Result<Conclusion> {
    let (program, mut script) = (std::env::current_exe()?, Vec::new());
    clap_complete::generate(shell, definition, program.file_name().unwrap_or_default().to_string_lossy(), &mut script);
    io::Write::write_all(&mut io::stdout(), &script)?;
    Ok(Conclusion::Fine)
}
