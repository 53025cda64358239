//! `run` and `record`.

use std::{path::PathBuf, time::Duration};

use clap::Args;
use tokio::signal::unix::{SignalKind, signal};

use super::{Conclusion, connection::ConnectionFlags, kinds};
use crate::{App, Options, Retention, Watch, replay::RECORDER};

#[derive(Args)]
pub(super) struct EngineFlags {
    /// Where to keep the journal and the snapshot [default: run in memory and record nothing]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    connection: ConnectionFlags,
    /// Only this namespace; repeat it for more
    #[arg(short, long, value_delimiter = ',')]
    namespace: Vec<String>,
    /// All namespaces, which is the default
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Only objects that match this label selector
    #[arg(short = 'l', long, default_value = "", hide_default_value = true)]
    selector: String,
    /// Where the kubeconfig Secrets of other clusters are [default: the operator's own namespace]
    #[arg(long, value_name = "NAMESPACE")]
    cluster_namespace: Option<String>,
    /// The most that the journal may hold, in MiB
    #[arg(long, value_name = "MIB", default_value_t = Retention::default().bytes >> 20)]
    journal_size: u64,
    /// How long the journal keeps records, in hours
    #[arg(long, value_name = "HOURS", default_value_t = Retention::default().age.as_secs() / 3600)]
    journal_age: u64,
}

#[derive(Args)]
#[command(mut_arg("state_dir", |flag| flag.required(true).help("Where to keep the journal and the snapshot")))]
pub(super) struct RecordCommand {
    /// The kinds, spelt as in kubectl and separated by commas
    #[arg(value_name = "KIND", required = true, value_delimiter = ',')]
    kinds: Vec<String>,
    #[command(flatten)]
    engine: EngineFlags,
}

impl EngineFlags {
    pub(super) fn run(&self, app: App) -> anyhow::Result<Conclusion> {
        self.serve(async |_| Ok(app))
    }

    /// Runs an app until SIGTERM or SIGINT, and then drains it.
    fn serve(&self, app: impl AsyncFnOnce(&kube::Config) -> anyhow::Result<App>) -> anyhow::Result<Conclusion> {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let config = self.connection.config().await?;
            let app = app(&config).await?;
            let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
            let engine = app.start(config, self.options()).await?;
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
                () = engine.stopped() => anyhow::bail!("the engine stopped unexpectedly"),
            }
            tracing::info!("stopping");
            tokio::select! {
                () = engine.shutdown() => Ok(Conclusion::Fine),
                _ = interrupt.recv() => anyhow::bail!("interrupted again before the runs had finished"),
            }
        })
    }

    fn options(&self) -> Options {
        let retention = Retention {
            bytes: self.journal_size.saturating_mul(1 << 20),
            age: Duration::from_secs(self.journal_age.saturating_mul(3600)),
        };
        let options =
            self.state_dir.iter().fold(Options::new().labels(&self.selector).retention(retention), Options::state_dir);
        let options = self.cluster_namespace.iter().fold(options, Options::cluster_namespace);
        self.namespace.iter().filter(|_| !self.all_namespaces).fold(options, Options::namespace)
    }
}

impl RecordCommand {
    pub(super) fn run(&self) -> anyhow::Result<Conclusion> {
        self.engine.serve(async |config| {
            let client = kube::Client::try_from(config.clone())?;
            let watches = kinds::discover(&client, &self.kinds)
                .await?
                .into_iter()
                .map(|kind| Watch::dynamic(kind).labels(&self.engine.selector));
            Ok(watches.fold(App::new(RECORDER, &self.kinds).version(env!("CARGO_PKG_VERSION")), App::cache))
        })
    }
}
