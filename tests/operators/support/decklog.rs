//! The `decklog` command, as a process.

use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use anyhow::ensure;
use decklog_store::{
    Record,
    journal::{History, Item},
    storage::Directory,
};
use decklog_tests::{Process, Server, eventually};
use serde_json::Value;
use tempfile::TempDir;

use super::{NOWHERE, aws_environment};

const PROGRAM: &str = env!("CARGO_BIN_EXE_decklog");

/// Runs a command that needs no cluster and must succeed, and returns what it printed.
pub fn decklog(args: &[&str]) -> String {
    let inherited = std::env::vars_os().filter(|(name, _)| !name.to_string_lossy().starts_with("AWS_"));
    let mut command = Command::new(PROGRAM);
    let output = command.env_clear().envs(inherited).envs(aws_environment(NOWHERE)).args(args).output().unwrap();
    let [printed, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(output.status.success(), "decklog {args:?} ended with {}:\n{printed}{errors}", output.status);
    printed
}

/// A kubeconfig with only the rights that `manifests` gives the operator of these arguments.
pub async fn kubeconfig_for(server: &Server, args: &[&str]) -> PathBuf {
    let manifests = decklog(&[&["manifests"], args].concat());
    // An operator would take its own workload for one of the test's.
    let rbac = manifests.split_inclusive("---\n").filter(|document| !document.contains("app.kubernetes.io/name"));
    server.install(&rbac.collect::<String>()).await
}

/// `decklog run`, with a state directory of its own. Dropping it kills the process.
pub struct Decklog {
    process: Option<Process>,
    args: Vec<String>,
    env: Vec<(&'static str, String)>,
    dir: TempDir,
}

impl Decklog {
    /// Runs the operator that the first of `args` names, as its own ServiceAccount, and waits until its caches are synced.
    pub async fn start(server: &Server, args: &[&str]) -> Self {
        Self::start_with(server, args, aws_environment(NOWHERE)).await
    }

    /// The same, with other [variables for the AWS SDK](aws_environment).
    pub async fn start_with(server: &Server, args: &[&str], env: Vec<(&'static str, String)>) -> Self {
        let kubeconfig = kubeconfig_for(server, args).await;
        let engine = ["--kubeconfig", kubeconfig.to_str().unwrap(), "--state-dir", "state"];
        let args = [&["run"], args, &engine].concat().into_iter().map(String::from).collect();
        let mut decklog = Self { process: None, args, env, dir: TempDir::new().unwrap() };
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
        assert_eq!(self.log().lines().find(|line| line.contains("is forbidden: User")), None, "it lacks a permission");
    }

    /// Kills it if it runs, starts it on the same state directory, and waits until its caches are synced.
    pub async fn restart(&mut self) {
        self.kill();
        let earlier = self.log().len();
        let args: Vec<_> = self.args.iter().map(String::as_str).collect();
        let process = self.process.insert(Process::spawn_with(Path::new(PROGRAM), &args, self.dir.path(), &self.env));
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

    /// Every record of its journal as text, with the objects decompressed.
    pub fn journal(&self) -> String {
        let mut text = String::new();
        for item in History::open(Arc::new(Directory::read(Path::new(&self.state_dir())).unwrap())).unwrap() {
            let Item::Entry(entry) = item.unwrap() else { panic!("the journal is damaged") };
            text += &format!("{:?}", entry.record);
            if let Record::Changed { object, .. } | Record::Removed { object, .. } = &entry.record {
                text += &String::from_utf8_lossy(&object.json());
            }
        }
        text
    }

    /// Stops it, checks that every run replays identically unless a kill cut it short, and returns the counts.
    pub fn assert_replays(&mut self) -> Value {
        self.stop();
        self.assert_replayed()
    }

    /// The same, once it has stopped.
    pub fn assert_replayed(&self) -> Value {
        let report = decklog(&["replay", &self.state_dir(), "--json"]);
        let counts: Value = serde_json::from_str(report.lines().last().unwrap()).unwrap();
        let count = |name: &str| counts[name].as_u64().unwrap();
        let was_killed = self.log().matches("caches synced").count() > self.log().matches("stopping").count();
        let excused = if was_killed { count("interrupted") } else { 0 };
        assert!(count("identical") > 0 && count("identical") + excused == count("runs"), "{report}");
        counts
    }
}
