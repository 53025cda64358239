//! Questions to a journal of a million runs, which the engine records first. Each is timed to its end.

use std::{
    env,
    process::{Command, ExitCode},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{Better, Input, Metric};
use crate::{
    contenders::{CONTENDERS, Side, engine},
    feed::Feed,
    pods::Change,
    process::{self, Process},
    report::Row,
};

pub(crate) const NAME: &str = "history";
/// With this set, the benchmark's binary is the contender's command line.
pub(crate) const AS_COMMAND_LINE: &str = "DECKLOG_BENCH_COMMAND_LINE";

const fn metric(name: &'static str, unit: &'static str) -> Metric {
    Metric { name, unit, better: Better::Lower, target: 1.0 }
}

/// No peer has a journal, so each row is set against its budget.
static METRICS: [(Metric, f64); 4] = [
    (metric("One object's history (peer: the budget)", "ms"), 1000.0),
    (metric("The same, peak memory", "MB"), 200.0),
    (metric("One run's replay (peer: the budget)", "ms"), 1000.0),
    (metric("The same, peak memory", "MB"), 200.0),
];
/// A million runs with the default 20,000 Pods and ten rounds.
const RUNS_PER_POD_AND_ROUND: usize = 5;
/// How many of the object's runs, spread over the journal, are replayed. The slowest counts.
const REPLAYED: usize = 10;

pub(crate) fn command_line() -> ExitCode {
    let status = decklog::cli::main(|()| engine::app(false));
    eprintln!("{}", process::status_mib("self", "VmHWM:").unwrap_or(f64::NAN) * 1.048_576);
    status
}

pub(crate) fn measure(input: &Input, repeats: u32) -> Result<Vec<Row>> {
    let (pods, feed) = (&input.pods, Feed::start(input.pods.clone())?);
    let ours = CONTENDERS.iter().find(|contender| contender.side == Side::Ours).context("Decklog is a contender")?;
    let mut recorder = Process::start(ours, &feed, false)?;
    while recorder.expect_runs(pods.len())?.runs < (RUNS_PER_POD_AND_ROUND * pods.len() * input.rounds as usize) as u64
    {
        feed.publish(pods.shuffled().map(|pod| (pod, Change::Status)));
    }
    recorder.settle()?;
    let state = recorder.state_dir().to_str().context("the temporary folder's name is not text")?;

    let last_run = ask(&["journal", "log", state, "--controller", "pods", "--until", &(2 * pods.len()).to_string()])?
        .0
        .into_iter()
        .rfind(|line| line["record"] == "run");
    let pod = format!("pod/{}", last_run.context("the journal has no run")?["name"].as_str().unwrap_or_default());
    let mut rows: Vec<_> = METRICS.iter().map(|(metric, _)| Row::new(metric)).collect();
    for _ in 0..repeats {
        let (lines, history) = ask(&["journal", "log", state, &pod])?;
        let runs: Vec<_> =
            lines.iter().filter(|line| line["record"] == "run").map(|line| line["run"].to_string()).collect();
        let mut replay = [0.0_f64; 2];
        for run in runs.iter().step_by(runs.len().div_ceil(REPLAYED).max(1)) {
            let (lines, cost) = ask(&["replay", state, "--run", run])?;
            ensure!(
                lines.last().is_some_and(|counts| counts["identical"] == 1),
                "run {run} does not replay: {lines:?}"
            );
            replay = [replay[0].max(cost[0]), replay[1].max(cost[1])];
        }
        ensure!(!runs.is_empty(), "the history of {pod} has no run");
        for ((row, (_, budget)), value) in rows.iter_mut().zip(&METRICS).zip([history, replay].concat()) {
            row.add(Side::Ours, value);
            row.add(Side::Peer, *budget);
        }
    }
    Ok(rows)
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
