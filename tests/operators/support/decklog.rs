//! The `decklog` command, as a process.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::ensure;
use decklog_tests::{Process, Server, eventually};
use serde_json::Value;
use tempfile::TempDir;

const PROGRAM: &str = env!("CARGO_BIN_EXE_decklog");

/// Runs a command that needs no cluster and must succeed, and returns what it printed.
pub fn decklog(args: &[&str]) -> String {
    let output = Command::new(PROGRAM).args(args).output().unwrap();
    let [printed, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success(), "decklog {args:?} ended with {}:\n{printed}{errors}", output.status);
    printed
}

/// The kubeconfig with which an operator reaches a server.
pub async fn kubeconfig_for(server: &Server, _operator: &str) -> PathBuf {
    server.kubeconfig().into()
}

/// `decklog run`, with a state directory of its own. Dropping it kills the process.
pub struct Decklog {
    process: Option<Process>,
    args: Vec<String>,
    dir: TempDir,
}

impl Decklog {
    /// Runs the operator that the first of `args` names, and waits until its caches are synced.
    pub async fn start(server: &Server, args: &[&str]) -> Self {
        let kubeconfig = kubeconfig_for(server, args[0]).await;
        let engine = ["--kubeconfig", kubeconfig.to_str().unwrap(), "--state-dir", "state"];
        let args = [&["run"], args, &engine].concat().into_iter().map(String::from).collect();
        let mut decklog = Self { process: None, args, dir: TempDir::new().unwrap() };
        decklog.restart().await;
        decklog
    }

    /// Sends SIGKILL.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Sends SIGTERM, and waits for a clean exit.
    pub fn stop(&mut self) {
        let status = self.process.take().expect("it runs").terminate();
        assert!(status.success(), "it ended with {status}:\n{}", self.log());
    }

    /// Kills it if it runs, starts it on the same state directory, and waits until its caches are synced.
    pub async fn restart(&mut self) {
        self.kill();
        let earlier = self.log().len();
        let args: Vec<_> = self.args.iter().map(String::as_str).collect();
        let process = self.process.insert(Process::spawn(Path::new(PROGRAM), &args, self.dir.path()));
        eventually("the caches are synced", async || {
            process.assert_running();
            let log = process.log().split_off(earlier);
            ensure!(log.contains("caches synced"), "{log}");
            Ok(())
        })
        .await;
    }

    /// What it has logged, over all its starts.
    pub fn log(&self) -> String {
        std::fs::read_to_string(self.dir.path().join("decklog.log")).unwrap_or_default()
    }

    /// Its state directory.
    pub fn state_dir(&self) -> String {
        self.dir.path().join("state").display().to_string()
    }

    /// Stops it, checks that every run replays identically unless a kill cut it short, and returns the counts.
    pub fn assert_replays(&mut self) -> Value {
        self.stop();
        let report = decklog(&["replay", &self.state_dir(), "--json"]);
        let counts: Value = serde_json::from_str(report.lines().last().unwrap()).unwrap();
        let count = |name: &str| counts[name].as_u64().unwrap();
        let was_killed = self.log().matches("caches synced").count() > self.log().matches("stopping").count();
        let excused = if was_killed { count("interrupted") } else { 0 };
        assert!(count("identical") > 0 && count("identical") + excused == count("runs"), "{report}");
        counts
    }
}
