//! `run` and `record`.

use std::{path::PathBuf, time::Duration};

use anyhow::Context;
use clap::{Args, ValueEnum};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

use super::{Conclusion, connection::ConnectionFlags, key::KeyFlag, kinds};
use crate::{App, LeaderElection, Options, Retention, Watch, replay::RECORDER};

#[derive(Args)]
#[command(next_help_heading = "Engine")]
pub(super) struct EngineFlags {
    /// Where to keep the journal and the snapshot [default: run in memory and record nothing]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    connection: ConnectionFlags,
    #[command(flatten)]
    pub(super) portable: PortableFlags,
    /// Act only while holding a Lease, and stand by until then
    #[arg(long, default_value_ifs = [("lease_name", PRESENT, "true"), ("lease_namespace", PRESENT, "true")])]
    leader_elect: bool,
    /// Where to serve /metrics, /healthz and /readyz, such as :8080 or 127.0.0.1:8080; 0 serves nothing
    #[arg(long, value_name = "ADDRESS", default_value = "0")]
    metrics_bind_address: String,
    #[command(flatten)]
    key: KeyFlag,
}

const PRESENT: clap::builder::ArgPredicate = clap::builder::ArgPredicate::IsPresent;

/// The flags that `manifests` passes on to its workload.
#[derive(Args)]
pub(super) struct PortableFlags {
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
    /// The Lease's name; replicas that divide the work each need their own [default: the operator's]
    #[arg(long, value_name = "NAME")]
    lease_name: Option<String>,
    /// Where the Lease is [default: the operator's own namespace]
    #[arg(long, value_name = "NAMESPACE")]
    lease_namespace: Option<String>,
    /// The most that the state directory may hold, in MiB, as long as three checkpoints fit
    #[arg(long, value_name = "MIB", default_value_t = Retention::default().bytes >> 20)]
    pub(super) journal_size: u64,
    /// How long the journal keeps records, in hours
    #[arg(long, value_name = "HOURS", default_value_t = Retention::default().age.as_secs() / 3600)]
    journal_age: u64,
    /// How log lines are written
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub(super) log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum LogFormat {
    Text,
    Json,
}

#[derive(Args)]
#[command(mut_arg("state_dir", |flag| flag.required(true).help("Where to keep the journal and the snapshot")))]
pub(super) struct RecordCommand {
    /// The kinds, spelt as in kubectl and separated by commas
    #[arg(value_name = "KIND", required = true, value_delimiter = ',')]
    kinds: Vec<String>,
    #[command(flatten)]
    pub(super) engine: EngineFlags,
}

impl EngineFlags {
    pub(super) fn run(&self, app: App) -> anyhow::Result<Conclusion> {
        self.serve(async |_| Ok(app))
    }

    /// Runs an app until SIGTERM or SIGINT, and then drains it.
    fn serve(&self, app: impl AsyncFnOnce(&kube::Config) -> anyhow::Result<App>) -> anyhow::Result<Conclusion> {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let options = self.state_dir.iter().fold(self.portable.options(self.leader_elect), Options::state_dir);
            let options = self.key.read()?.into_iter().fold(options, Options::key);
            let (config, listener) = (self.connection.config().await?, self.listen().await?);
            let app = app(&config).await?;
            let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
            let engine = tokio::select! {
            started = app.start(config, options) => started?,
            _ = terminate.recv() => anyhow::bail!("terminated while the state directory was being read"),
            _ = interrupt.recv() => anyhow::bail!("interrupted while the state directory was being read"),
            };
            if let Some(listener) = listener {
                tracing::info!("serving metrics and probes at http://{}", listener.local_addr()?);
                tokio::spawn(
                    axum::serve(listener, axum::Router::new().fallback_service(engine.endpoints())).into_future(),
                );
            }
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

    async fn listen(&self) -> anyhow::Result<Option<TcpListener>> {
        let address = &*self.metrics_bind_address;
        let bound = match address {
            "0" => return Ok(None),
            // As in Go: every interface, on both protocols where the host has IPv6.
            _ if address.starts_with(':') => match TcpListener::bind(format!("[::]{address}")).await {
                Err(_) => TcpListener::bind(format!("0.0.0.0{address}")).await,
                bound => bound,
            },
            _ => TcpListener::bind(address).await,
        };
        bound.map(Some).with_context(|| format!("cannot serve metrics at {address}"))
    }
}

impl PortableFlags {
    pub(super) fn options(&self, elects: bool) -> Options {
        let retention = Retention {
            bytes: self.journal_size.saturating_mul(1 << 20),
            age: Duration::from_secs(self.journal_age.saturating_mul(3600)),
        };
        let (name, namespace) = (self.lease_name.clone(), self.lease_namespace.clone());
        let election = elects.then(|| LeaderElection { name, namespace, ..LeaderElection::default() });
        let options = Options::new().labels(&self.selector).retention(retention);
        let options = election.into_iter().fold(options, Options::leader_election);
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
                .map(|kind| Watch::dynamic(kind).labels(&self.engine.portable.selector));
            Ok(watches.fold(App::new(RECORDER, &self.kinds).version(env!("CARGO_PKG_VERSION")), App::cache))
        })
    }
}
