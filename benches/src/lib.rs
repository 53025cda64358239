//! Decklog's benchmarks, with kube-runtime beside it.
//!
//! The harness serves seeded objects from a loopback feed or a real API server, and runs a small binary once for each
//! contender, in turn. It reads memory from `/proc`, so it needs Linux. Each contender's process ID goes to stderr,
//! for `perf record -p`.

mod cases;
mod chart;
mod contenders;
mod feed;
mod objects;
mod process;
mod report;
mod tally;

use std::{env, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use clap::{Parser, value_parser};

use crate::cases::{CASES, Input, history};

/// Measures Decklog and a tuned kube-runtime on the same input.
#[derive(Parser)]
struct Args {
    /// Run only these cases
    #[arg(long, value_delimiter = ',', value_parser = CASES.map(|(name, _)| name))]
    case: Vec<String>,
    /// Print one JSON object a row
    #[arg(long)]
    json: bool,
    /// Small inputs and one repeat, for a first look within a minute
    #[arg(long)]
    quick: bool,
    /// How many Pods there are; the other inputs are in proportion
    #[arg(long, default_value_t = 20_000, default_value_if("quick", "true", "1000"), value_parser = value_parser!(u32).range(100..=1_000_000))]
    objects: u32,
    /// How many times each object changes; on a real server, a round changes one in twenty
    #[arg(long, default_value_t = 10, default_value_if("quick", "true", "2"), value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
    /// How many times each contender runs each case
    #[arg(long, default_value_t = 3, default_value_if("quick", "true", "1"), value_parser = value_parser!(u32).range(1..))]
    repeats: u32,
    /// What the input is generated from
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Make the Pods from those in this state directory or exported file
    #[arg(long, value_name = "PATH")]
    journal: Option<PathBuf>,
    /// Also draw the ratios as an SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

/// The whole of the binary `contender`, which takes its job as JSON.
pub fn contend() -> Result<()> {
    contenders::contend(serde_json::from_str(&env::args().nth(1).context("the harness starts this program")?)?)
}

/// The whole of the binary `decklog-benches`.
pub fn harness() -> Result<ExitCode> {
    if env::var_os(history::AS_COMMAND_LINE).is_some() {
        return Ok(history::command_line());
    }
    benchmark().map(|()| ExitCode::SUCCESS)
}

fn benchmark() -> Result<()> {
    let Args { case: chosen, json, quick, objects, rounds, repeats, seed, journal, chart } = Args::parse();
    process::build_contender()?;
    if cfg!(debug_assertions) {
        eprintln!("This is a debug build, so its figures mean nothing. Use --release.");
    }
    let (input, mut rows) = (
        Input { objects: objects as usize, rounds: rounds as usize, repeats, seed, journal, is_quick: quick },
        Vec::new(),
    );
    for (name, measure) in CASES.iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|it| it == name)) {
        eprintln!("{name}");
        for row in measure(&input).with_context(|| format!("the case {name} failed"))? {
            if json {
                println!("{}", row.to_json());
            }
            rows.push(row);
        }
    }
    chart.iter().try_for_each(|path| std::fs::write(path, chart::svg(&rows)))?;
    if !json {
        println!("{objects} Pods, {rounds} rounds, seed {seed}; median of {repeats} ± half the range\n");
        print!("{}", report::table(&rows));
    }
    Ok(())
}
