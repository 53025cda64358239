//! Decklog's benchmarks, with kube-runtime beside it.
//!
//! The harness serves seeded Pods from a loopback feed and runs this same binary once for each contender, in turn.
//! It reads CPU time and memory from `/proc`, so it needs Linux.

mod cases;
mod contenders;
mod feed;
mod pods;
mod process;
mod report;
mod tally;

use std::{env, process::ExitCode, sync::Arc};

use anyhow::{Context, Result, ensure};
use clap::{Parser, Subcommand};

use crate::{
    cases::{CASES, Case, Input, allocation, history, simulation},
    contenders::{CONTENDERS, Job},
    pods::Pods,
    report::Row,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures Decklog and a tuned kube-runtime on the same input.
#[derive(Parser)]
struct Args {
    /// Run only the cases whose names contain this
    #[arg(long, default_value = "", hide_default_value = true)]
    case: String,
    /// Print one JSON object a row
    #[arg(long)]
    json: bool,
    /// Two rounds and one repeat
    #[arg(long, conflicts_with_all = ["rounds", "repeats"])]
    quick: bool,
    /// How many Pods there are
    #[arg(long, default_value_t = 20_000, value_parser = clap::value_parser!(u32).range(10..=1_000_000))]
    pods: u32,
    /// How many times each Pod changes
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// How many times each contender runs each case
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    repeats: u32,
    /// What the input is generated from
    #[arg(long, default_value_t = 1)]
    seed: u64,
    #[command(subcommand)]
    role: Option<Role>,
}

#[derive(Subcommand)]
enum Role {
    #[command(hide = true)]
    Contend(Job),
}

fn main() -> Result<ExitCode> {
    if env::var_os(history::AS_COMMAND_LINE).is_some() {
        return Ok(history::command_line());
    }
    benchmark().map(|()| ExitCode::SUCCESS)
}

fn benchmark() -> Result<()> {
    let args = Args::parse();
    if let Some(Role::Contend(job)) = args.role {
        return contenders::contend(job);
    }
    let cases: Vec<_> = CASES.iter().filter(|case| case.name.contains(&args.case)).collect();
    let names: Vec<_> =
        CASES.iter().map(|case| case.name).chain([history::NAME, simulation::NAME, allocation::NAME]).collect();
    ensure!(
        names.iter().any(|name| name.contains(&args.case)),
        "no case matches {:?}; there are {}",
        args.case,
        names.join(", ")
    );
    if cfg!(debug_assertions) {
        eprintln!("This is a debug build, so its figures mean nothing. Use --release.");
    }

    let (rounds, repeats) = if args.quick { (2, 1) } else { (args.rounds, args.repeats) };
    let input = Input { pods: Arc::new(Pods::generate(args.seed, args.pods as usize)), rounds };
    let mut rows = Vec::new();
    for case in cases {
        rows.extend(measure(case, &input, repeats)?);
    }
    if history::NAME.contains(&args.case) {
        rows.extend(history::measure(&input, repeats)?);
    }
    if simulation::NAME.contains(&args.case) {
        rows.push(simulation::measure(rounds, repeats)?);
    }
    if allocation::NAME.contains(&args.case) {
        rows.extend(allocation::measure(args.pods as usize, repeats)?);
    }
    if args.json {
        rows.iter().for_each(|row| println!("{}", row.to_json()));
    } else {
        println!("{} Pods, {rounds} rounds, seed {}; median of {repeats} ± half the range\n", args.pods, args.seed);
        print!("{}", report::table(&rows));
    }
    Ok(())
}

/// Alternates the contenders, so that a change in the machine's load falls on both.
fn measure(case: &Case, input: &Input, repeats: u32) -> Result<Vec<Row>> {
    let mut rows: Vec<_> = case.metrics.iter().map(Row::new).collect();
    let mut first = None;
    for repeat in 1..=repeats {
        for contender in CONTENDERS {
            let label = format!("{}: {}, {repeat} of {repeats}", case.name, contender.name);
            eprintln!("{label}");
            let sample = (case.measure)(contender, input).with_context(|| label.clone())?;
            let (first_label, first_work) = first.get_or_insert((label.clone(), sample.work));
            ensure!(sample.work == *first_work, "{label} did {:?}, but {first_label} did {first_work:?}", sample.work);
            rows.iter_mut().zip(sample.values).for_each(|(row, value)| row.add(contender.side, value));
        }
    }
    Ok(rows)
}
