//! How etcd, kube-apiserver and kube-controller-manager are started.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use parking_lot::Mutex;
use serde_json::json;

use super::{
    ServerOptions, audit,
    binaries::Binaries,
    process::{Process, Scratch},
};
use crate::{eventually, loopback};

pub(super) const KUBECONFIG: &str = "kubeconfig";
pub(super) const AUDIT_LOG: &str = "audit.jsonl";
const CONTROLLERS_KUBECONFIG: &str = "controllers.kubeconfig";
const ADMIN: &str = "admin";
const CONTROLLERS: &str = "controllers";

/// Fields drop in order, so the processes end before their folder goes.
pub(super) struct ControlPlane {
    controller_manager: Option<Process>,
    api_server: Mutex<Option<Process>>,
    etcd: Mutex<Option<Process>>,
    scratch: Scratch,
    pub(super) binaries: Binaries,
    options: ServerOptions,
    etcd_url: String,
    port: u16,
}

impl ControlPlane {
    pub(super) async fn start(binaries: Binaries, options: ServerOptions) -> Self {
        let scratch = Scratch::new();
        let etcd_url = format!("http://127.0.0.1:{}", loopback::free_port());
        let mut plane = Self {
            controller_manager: None,
            api_server: Mutex::new(None),
            etcd: Mutex::new(Some(spawn_etcd(&binaries.etcd, &etcd_url, &scratch.path))),
            scratch,
            binaries,
            options,
            etcd_url,
            port: loopback::free_port(),
        };
        plane.write_files();
        plane.start_api_server().await;
        plane.controller_manager = plane.options.controllers.then(|| plane.spawn_controller_manager());
        plane
    }

    pub(super) fn file(&self, name: &str) -> PathBuf {
        self.scratch.path.join(name)
    }

    pub(super) fn stop_api_server(&self) {
        self.api_server.lock().take();
    }

    /// Stops both servers, puts a copy of the folder `from` in place of the folder `to`, and starts them again.
    pub(super) async fn copy_etcd(&self, from: &str, to: &str) {
        self.stop_api_server();
        self.etcd.lock().take().map(Process::terminate);
        fs::remove_dir_all(self.file(to)).ok();
        let copied = Command::new("cp").arg("-a").args([self.file(from), self.file(to)]).status();
        assert!(copied.expect("cp starts").success());
        *self.etcd.lock() = Some(spawn_etcd(&self.binaries.etcd, &self.etcd_url, &self.scratch.path));
        self.start_api_server().await;
    }

    pub(super) async fn start_api_server(&self) {
        self.api_server.lock().get_or_insert_with(|| self.spawn_api_server());
        eventually("the API server is ready", async || {
            self.etcd.lock().iter_mut().for_each(Process::assert_running);
            self.api_server.lock().iter_mut().for_each(Process::assert_running);
            let client = kube::Client::try_from(loopback::read_kubeconfig(&self.file(KUBECONFIG)).await?)?;
            // The system namespaces are made in the background, and readiness does not wait for them.
            for path in ["/readyz", "/api/v1/namespaces/kube-system", "/api/v1/namespaces/default"] {
                client.request_text(http::Request::get(path).body(Vec::new())?).await?;
            }
            Ok(())
        })
        .await;
    }

    /// As a kubeconfig describes it.
    pub(super) fn cluster(&self) -> serde_json::Value {
        json!({
            "server": format!("https://127.0.0.1:{}", self.port),
            "certificate-authority": self.file("apiserver.crt"), })
    }

    fn write_files(&self) {
        let mut tokens = String::new();
        for (user, kubeconfig) in [(ADMIN, KUBECONFIG), (CONTROLLERS, CONTROLLERS_KUBECONFIG)] {
            let token = format!("{:032x}", fastrand::u128(..));
            tokens += &format!("{token},{user},{user},system:masters\n");
            loopback::write_kubeconfig(&self.file(kubeconfig), self.cluster(), json!({ "token": token }));
        }
        for (name, content) in [("tokens.csv", tokens), ("audit-policy.json", audit::policy(ADMIN).to_string())] {
            fs::write(self.file(name), content).expect("the scratch folder is writable");
        }
    }

    fn spawn_api_server(&self) -> Process {
        let etcd = format!("--etcd-servers={}", self.etcd_url);
        let port = format!("--secure-port={}", self.port);
        let mut args = vec![
            &etcd,
            &port,
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--cert-dir=.",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            // The server writes its serving key before it reads these, which saves us making one.
            "--service-account-key-file=apiserver.key",
            "--service-account-signing-key-file=apiserver.key",
            "--service-account-issuer=https://localhost",
            "--disable-admission-plugins=ServiceAccount",
            "--allow-privileged",
        ];
        if self.options.audit {
            args.extend(["--audit-policy-file=audit-policy.json", "--audit-log-path", AUDIT_LOG]);
            // In megabytes: never rotate.
            args.push("--audit-log-maxsize=1000000");
        }
        args.extend(self.options.api_server_args.iter().map(String::as_str));
        Process::spawn(&self.binaries.api_server, &args, &self.scratch.path)
    }

    fn spawn_controller_manager(&self) -> Process {
        let args = [
            "--kubeconfig",
            CONTROLLERS_KUBECONFIG,
            "--leader-elect=false",
            "--secure-port=0",
            "--controllers=garbage-collector-controller,namespace-controller",
            // At the default of 20 a second, collecting a few hundred objects would take most of a test's time.
            "--kube-api-qps=500",
            "--kube-api-burst=500",
        ];
        Process::spawn(&self.binaries.controller_manager, &args, &self.scratch.path)
    }
}

fn spawn_etcd(etcd: &Path, url: &str, dir: &Path) -> Process {
    let peer_url = format!("http://127.0.0.1:{}", loopback::free_port());
    let args = [
        "--unsafe-no-fsync",
        "--data-dir=etcd",
        &format!("--listen-client-urls={url}"),
        &format!("--advertise-client-urls={url}"),
        &format!("--listen-peer-urls={peer_url}"),
        &format!("--initial-advertise-peer-urls={peer_url}"),
        &format!("--initial-cluster=default={peer_url}"),
    ];
    Process::spawn(etcd, &args, dir)
}
