//! The tutorial operator as a process.

use std::{
    fs, io,
    process::{Child, Command, Stdio},
    thread,
};

use decklog_tests::{Server, eventually};
use serde_json::Value;

use super::{Log, Scene};

/// A command that has ended.
#[derive(Debug)]
pub(crate) struct Finished {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

/// With no environment, so that it can find no cluster but the one that it is given.
pub(crate) fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_test-operator"));
    command.args(args).env_clear().env("KUBECONFIG", "/no/such/kubeconfig").stdin(Stdio::null());
    command
}

pub(crate) fn finish(command: &mut Command) -> Finished {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Finished { code: output.status.code(), stdout, stderr }
}

pub(crate) fn operator(args: &[&str]) -> Finished {
    finish(&mut command(args))
}

impl Finished {
    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.stdout, self.stderr);
        self
    }

    pub(crate) fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// `run` or `record`, under way. Dropping it is `kill -9`.
pub(crate) struct Operator {
    child: Child,
    pub(crate) log: Log,
}

impl Operator {
    pub(crate) async fn install_crds(server: &Server) {
        let crds = operator(&["crds"]).exits(0).stdout;
        server.install_crd(&serde_saphyr::from_str(&crds).unwrap()).await;
    }

    /// In the scene's namespace and state directory, and through its proxy.
    pub(crate) fn spawn(scene: &Scene<'_>, args: &[&str]) -> Self {
        let mut command = command(args);
        command.args(["-n", &scene.namespace, "--state-dir", scene.state.path()]);
        Self::of(command.arg("--kubeconfig").arg(scene.proxy.kubeconfig()))
    }

    pub(crate) fn of(command: &mut Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let (mut stderr, log) = (child.stderr.take().unwrap(), Log::default());
        let mut copy = log.clone();
        thread::spawn(move || io::copy(&mut stderr, &mut copy));
        Self { child, log }
    }

    pub(crate) async fn synced(scene: &Scene<'_>, args: &[&str]) -> Self {
        let operator = Self::spawn(scene, args);
        operator.log.line("caches synced").await;
        operator
    }

    pub(crate) fn signal(&self, name: &str) {
        finish(Command::new("sh").args(["-c", &format!("kill -{name} {}", self.child.id())])).exits(0);
    }

    /// Sends SIGTERM, which must end it with status 0.
    pub(crate) async fn stop(mut self) {
        self.signal("TERM");
        let ended = async || self.child.try_wait()?.ok_or_else(|| anyhow::anyhow!("it runs"));
        assert_eq!(eventually("the operator has ended", ended).await.code(), Some(0), "{}", self.log.text());
    }

    /// A figure of Linux's, such as `VmRSS`, in KiB.
    pub(crate) fn memory(&self, figure: &str) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with(figure)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse().unwrap()
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
