//! A real Kubernetes API server on loopback. No workload controller, kubelet or CNI runs beside it.

mod audit;
mod binaries;
mod control_plane;
mod process;
#[cfg(test)]
mod tests;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicUsize, Ordering},
};

use anyhow::ensure;
use k8s_openapi::{
    api::core::v1::Namespace, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client, Config, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams, PostParams},
};
use tokio::sync::OnceCell;

pub use self::{audit::AuditedWrite, process::Process};
use self::{
    binaries::Binaries,
    control_plane::{AUDIT_LOG, ControlPlane, KUBECONFIG},
};
use crate::{eventually, loopback};

/// What a [`Server`] runs besides etcd and kube-apiserver. By default, nothing.
#[derive(Clone, Debug, Default)]
pub struct ServerOptions {
    /// Run kube-controller-manager's garbage collector and namespace deletion. The collector looks for new CRDs only
    /// every 30 s.
    pub controllers: bool,
    /// Keep the log that [`Server::accepted_writes`] reads.
    pub audit: bool,
    /// More flags for kube-apiserver.
    pub api_server_args: Vec<String>,
}

/// A cluster of its own. Its processes and files go when it is dropped, or when the test process ends in any way.
pub struct Server {
    plane: ControlPlane,
    kubeconfig: PathBuf,
    config: Config,
    namespaces: AtomicUsize,
}

impl Server {
    /// The one server of this test process, with default options. Work in a [`namespace`](Self::namespace) of your
    /// own, and never stop it. `None` as for [`start`](Self::start).
    pub async fn shared() -> Option<&'static Self> {
        static SHARED: OnceCell<Server> = OnceCell::const_new();
        SHARED.get_or_try_init(async || Self::start(ServerOptions::default()).await.ok_or(())).await.ok()
    }

    /// Starts a server, which takes seconds of CPU, from the programs in `KUBEBUILDER_ASSETS` or else `PATH`.
    ///
    /// Without them this reports the test as skipped and returns `None`, or panics when `CI` is set.
    pub async fn start(options: ServerOptions) -> Option<Self> {
        let plane = ControlPlane::start(Binaries::find_or_skip()?, options).await;
        let kubeconfig = plane.file(KUBECONFIG);
        let config = loopback::read_kubeconfig(&kubeconfig).await.expect("a ready server's kubeconfig loads");
        Some(Self { plane, kubeconfig, config, namespaces: AtomicUsize::new(0) })
    }

    /// A kubeconfig file for the cluster's administrator.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// The same as [`kubeconfig`](Self::kubeconfig), loaded.
    pub fn config(&self) -> Config {
        self.config.clone()
    }

    /// A new client, which lives on the calling test's runtime.
    pub fn client(&self) -> Client {
        Client::try_from(self.config()).expect("a ready server's configuration makes a client")
    }

    /// kubectl, pointed at this server. Use it to give input, or to see a failure.
    pub fn kubectl_command(&self) -> Command {
        let mut command = Command::new(&self.plane.binaries.kubectl);
        command.env("KUBECONFIG", &self.kubeconfig).env("KUBECACHEDIR", self.plane.file("kubectl-cache"));
        command.env("KUBERC", "off");
        command
    }

    /// Runs kubectl, which must succeed, and returns what it printed.
    pub async fn kubectl(&self, args: &[&str]) -> String {
        let mut command = self.kubectl_command();
        command.args(args);
        let output = tokio::task::spawn_blocking(move || command.output()).await;
        let output = output.expect("waiting does not panic").expect("kubectl starts");
        assert!(output.status.success(), "kubectl {args:?} failed: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    /// Creates a namespace whose name starts with `prefix` and is new to this server.
    pub async fn namespace(&self, prefix: &str) -> String {
        let name = format!("{prefix}-{}", self.namespaces.fetch_add(1, Ordering::Relaxed));
        let metadata = ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() };
        let namespace = Namespace { metadata, ..Namespace::default() };
        Api::all(self.client()).create(&PostParams::default(), &namespace).await.expect("the namespace is created");
        name
    }

    /// Creates or updates a CRD, and waits until each of its served versions is in discovery and can be listed.
    pub async fn install_crd(&self, crd: &CustomResourceDefinition) {
        let (client, name, spec) = (self.client(), crd.name_any(), &crd.spec);
        Api::<CustomResourceDefinition>::all(client.clone())
            .patch(&name, &PatchParams::apply("decklog-tests").force(), &Patch::Apply(crd))
            .await
            .unwrap_or_else(|error| panic!("the server refused the CRD {name}: {error}"));
        eventually(&format!("{name} is served"), async || {
            for version in spec.versions.iter().filter(|version| version.served) {
                let api_version = format!("{}/{}", spec.group, version.name);
                let found = client.list_api_group_resources(&api_version).await?.resources;
                ensure!(found.iter().any(|resource| resource.name == spec.names.plural), "not in discovery");
                let list = format!("/apis/{api_version}/{}?limit=1", spec.names.plural);
                client.request_text(http::Request::get(list).body(Vec::new())?).await?;
            }
            Ok(())
        })
        .await;
    }

    /// Kills kube-apiserver. etcd keeps its data.
    pub fn stop(&self) {
        self.plane.stop_api_server();
    }

    /// Kills kube-apiserver if it runs, starts it on the same port, and waits until it is ready.
    pub async fn restart(&self) {
        self.stop();
        self.plane.start_api_server().await;
    }

    /// Restarts the cluster, and keeps a copy of etcd's data.
    pub async fn back_up(&self) {
        self.plane.copy_etcd("etcd", "backup").await;
    }

    /// Restarts the cluster on that copy, so that its versions go backwards.
    pub async fn restore(&self) {
        self.plane.copy_etcd("backup", "etcd").await;
    }

    /// Applies what `manifests` printed, and gives a kubeconfig that has only the rights of its ServiceAccount.
    pub async fn install(&self, manifests: &str) -> PathBuf {
        let objects: Vec<serde_json::Value> = serde_saphyr::from_multiple(manifests).expect("manifests are YAML");
        let field = |name: &str| objects[0]["metadata"][name].as_str().expect("the account comes first");
        let (name, namespace) = (field("name"), field("namespace"));
        let path = self.plane.file(&format!("{namespace}.{name}"));
        fs::write(&path, manifests).expect("the scratch folder is writable");
        // A Role's namespace may be one that the test has yet to make.
        for namespace in objects.iter().flat_map(|object| object["metadata"]["namespace"].as_str()) {
            let metadata = ObjectMeta { name: Some(namespace.into()), ..ObjectMeta::default() };
            Api::all(self.client())
                .create(&PostParams::default(), &Namespace { metadata, ..Namespace::default() })
                .await
                .ok();
        }
        self.kubectl(&["apply", "--server-side", "--validate=strict", "-f", &path.to_string_lossy()]).await;
        let token = self.kubectl(&["create", "token", name, "-n", namespace]).await;
        loopback::write_kubeconfig(&path, self.plane.cluster(), serde_json::json!({"token": token.trim()}));
        path
    }

    /// Every write that the server accepted through [`kubeconfig`](Self::kubeconfig), oldest first. A write can be
    /// logged a moment after its answer was sent.
    pub fn accepted_writes(&self) -> Vec<AuditedWrite> {
        audit::accepted_writes(&fs::read(self.plane.file(AUDIT_LOG)).expect("the server was started with `audit`"))
    }
}
