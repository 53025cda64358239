//! `chaos`, `demo` and `cluster`, as processes.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::PermissionsExt,
    path::Path,
    process::{Command, Output},
};

use anyhow::ensure;
use decklog_operators::flat_network::scenario;
use decklog_tests::{Process, eventually, share};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, Config, config::Kubeconfig};
use serde_json::Value;
use tempfile::TempDir;

const PROGRAM: &str = env!("CARGO_BIN_EXE_decklog");

fn run(args: &[&str]) -> Output {
    Command::new(PROGRAM).args(args).output().unwrap()
}

#[track_caller]
fn printed(args: &[&str]) -> String {
    let output = run(args);
    assert!(output.status.success(), "{args:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn assert_refused(args: &[&str], cause: &str) {
    let output = run(args);
    assert!(output.status.code() == Some(2) && String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
}

#[test]
fn a_seed_gives_the_same_journal_in_two_processes() {
    let seeds = share(2, 100);
    let digests = (0..seeds).map(|seed| {
        let args = ["chaos", "flat-network", "--scenario", "churn", "--json", "--seed", &seed.to_string()];
        let theirs: Value = serde_json::from_str(&printed(&args)).unwrap();
        let ours = scenario::churn().seed(seed).digest();
        assert_eq!(theirs["digest"], ours, "seed {seed}");
        ours
    });
    assert_eq!(digests.collect::<BTreeSet<_>>().len() as u64, seeds);
}

#[test]
fn a_simulated_journal_replays_like_any_other_and_is_never_overwritten() {
    let dir = TempDir::new().unwrap();
    let state = dir.path().to_str().unwrap();
    let args = ["chaos", "flat-network", "--scenario", "demo", "--seed", "1", "--state-dir", state];
    assert!(printed(&args).contains("crash after a write"));
    let counts: Value = serde_json::from_str(printed(&["replay", state, "--json"]).lines().last().unwrap()).unwrap();
    assert!(counts["identical"].as_u64() > Some(0) && counts["diverged"] == 0, "{counts}");
    assert_refused(&args, "is not empty");
    assert_refused(&["chaos", "flat-network", "--scenario", "dmeo"], "there are demo, churn, edits");
}

#[test]
fn the_demo_fits_a_screen_and_its_suggestions_work() {
    let dir = TempDir::new().unwrap();
    let story = printed(&["demo", "--state-dir", dir.path().to_str().unwrap()]);
    assert!(story.lines().count() <= 40 && story.contains("IS KILLED") && story.contains(" 0 diverged"), "{story}");
    let lines = Vec::from_iter(story.lines());
    let kills = Vec::from_iter(lines.windows(2).filter(|pair| pair[1].contains("IS KILLED")).map(|pair| pair[0]));
    assert!(matches!(kills[..], [before] if before.contains("patch flatnetworkips")), "{story}");
    let suggested = story.lines().flat_map(|line| line.trim().strip_prefix(PROGRAM)?.split('#').next());
    let quick: Vec<Vec<_>> =
        suggested.filter(|it| !it.contains("chaos")).map(|it| it.split_whitespace().collect()).collect();
    assert!(quick.len() >= 3 && quick.iter().all(|args| !printed(args).is_empty()), "{story}");
}

#[tokio::test]
async fn the_served_cluster_answers_through_its_private_kubeconfig() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("kubeconfig");
    let process = Process::spawn(Path::new(PROGRAM), &["cluster", "--kubeconfig-out", "kubeconfig"], dir.path());
    eventually("the kubeconfig is written", async || {
        ensure!(path.exists(), "{}", process.log());
        Ok(())
    })
    .await;
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    let config = Config::from_custom_kubeconfig(Kubeconfig::read_from(&path).unwrap(), &Default::default()).await;
    let client = Client::try_from(config.unwrap()).unwrap();
    assert_eq!(Api::<Namespace>::all(client).list(&Default::default()).await.unwrap().items.len(), 4);
    assert!(process.terminate().success());

    fs::write(&path, "someone's own kubeconfig").unwrap();
    assert_refused(&["cluster", "--kubeconfig-out", path.to_str().unwrap()], "was not written by this command");
    assert_eq!(fs::read_to_string(&path).unwrap(), "someone's own kubeconfig");
}
