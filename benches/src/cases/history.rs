//! The journal's size, and how quickly it is read.

use std::{
    env,
    process::{Command, ExitCode},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use serde_json::Value;

use super::{Input, serve};
use crate::{
    contenders::{Job, Side, engine},
    feed::Transport,
    objects::Change,
    process::{self, Process, bytes_in},
    report::Row,
};

/// With this set, the benchmark's binary is the contender's command line.
pub(crate) const AS_COMMAND_LINE: &str = "DECKLOG_BENCH_COMMAND_LINE";

/// A million runs with the default 20,000 Pods and ten rounds.
const RUNS_PER_POD_AND_ROUND: usize = 5;
/// How many of the object's runs, spread over the journal, are replayed. The slowest counts.
const REPLAYED: usize = 10;

pub(crate) fn command_line() -> ExitCode {
    let status = decklog::cli::main(|()| engine::app::<Pod>(&Job::default()));
    eprintln!("{}", process::status_mib("self", "VmHWM:").unwrap_or(f64::NAN) * 1.048_576);
    status
}

/// The bytes that status changes add to the journal, checkpoints and runs included, and the replay of those runs.
pub(super) fn size_and_replay(input: &Input) -> Result<Vec<Row>> {
    let (pods, events) = (input.pods()?, (input.objects * input.rounds) as f64);
    let mut size = Row::cost("Journal for Pod status churn (peer: the watch stream)", "bytes/event", 25.0);
    let mut replay = Row::rate("Replay (peer: the live run)", "runs/s", 2.0);
    for _ in 0..input.repeats {
        let (feed, job) = serve(&pods, Transport::Plain)?;
        let mut process = Process::start(job)?;
        process.expect_runs(pods.len())?;
        let (listed, journal) = (process.age(), process.state_dir().join("journal"));
        process.settle()?;
        let (before, began) = (bytes_in(&journal), Instant::now());
        for _ in 0..input.rounds {
            feed.publish(pods.shuffled().map(|pod| (pod, Change::Status)));
            process.expect_runs(pods.len())?;
        }
        let (live, runs) = (listed + began.elapsed(), process.settle()?.runs);
        process.stop()?;
        size.add(Side::Ours, (bytes_in(&journal) - before) as f64 / events);
        size.add(Side::Peer, feed.watched_bytes() as f64 / events);
        let (lines, [milliseconds, _]) = ask(&["replay", &process.state_dir().to_string_lossy()])?;
        ensure!(lines.last().is_some_and(|counts| counts["identical"] == runs), "the runs do not replay: {lines:?}");
        replay.add(Side::Ours, runs as f64 * 1000.0 / milliseconds);
        replay.add(Side::Peer, runs as f64 / live.as_secs_f64());
    }
    Ok(vec![size, replay])
}

/// Questions to a journal of a million runs, which the engine records first. Each is timed to its end.
pub(super) fn questions(input: &Input) -> Result<Vec<Row>> {
    let pods = input.pods()?;
    let (feed, job) = serve(&pods, Transport::Plain)?;
    let mut recorder = Process::start(job)?;
    while recorder.expect_runs(pods.len())?.runs < (RUNS_PER_POD_AND_ROUND * pods.len() * input.rounds) as u64 {
        feed.publish(pods.shuffled().map(|pod| (pod, Change::Status)));
    }
    recorder.settle()?;
    let state = &*recorder.state_dir().to_string_lossy();
    let (early, _) =
        ask(&["journal", "log", state, "--controller", "plain-0", "--until", &(2 * pods.len()).to_string()])?;
    let last_run = early.iter().rfind(|line| line["record"] == "run").context("the journal has no run")?;
    let pod = format!("pod/{}", last_run["name"].as_str().unwrap_or_default());

    let peak = || Row::budget("The same, peak memory", "MB", 200.0);
    let rows = [
        Row::budget("One object's history", "ms", 1000.0),
        peak(),
        Row::budget("One run's replay", "ms", 1000.0),
        peak(),
    ];
    input.alone(rows, || {
        let (lines, history) = ask(&["journal", "log", state, &pod])?;
        let runs: Vec<_> =
            lines.iter().filter(|line| line["record"] == "run").map(|line| line["run"].to_string()).collect();
        ensure!(!runs.is_empty(), "the history of {pod} has no run");
        let mut replay = [0.0_f64; 2];
        for run in runs.iter().step_by(runs.len().div_ceil(REPLAYED)) {
            let (lines, cost) = ask(&["replay", state, "--run", run])?;
            ensure!(
                lines.last().is_some_and(|counts| counts["identical"] == 1),
                "run {run} does not replay: {lines:?}"
            );
            replay = [replay[0].max(cost[0]), replay[1].max(cost[1])];
        }
        Ok([history[0], history[1], replay[0], replay[1]])
    })
}

/// A command's lines of JSON, and its milliseconds and megabytes.
fn ask(arguments: &[&str]) -> Result<(Vec<Value>, [f64; 2])> {
    let began = Instant::now();
    let output = Command::new(env::current_exe()?).env(AS_COMMAND_LINE, "1").args(arguments).arg("--json").output()?;
    let (took, errors) = (began.elapsed(), String::from_utf8(output.stderr)?);
    ensure!(output.status.success(), "{arguments:?} failed: {errors}");
    let lines = serde_json::Deserializer::from_slice(&output.stdout).into_iter().collect::<Result<_, _>>()?;
    Ok((lines, [took.as_secs_f64() * 1000.0, errors.trim().parse()?]))
}
