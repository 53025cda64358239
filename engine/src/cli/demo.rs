//! `demo`: one scenario with a crash in the middle, told from what really happened.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use clap::Args;
use serde::de::DeserializeOwned;

use super::{Conclusion, Output, chaos::scenarios};
use crate::{
    App,
    replay::{Replay, RunReport},
    sim::{Actor, Cluster, Fault, Happening},
};

/// The story keeps to a screen.
const STORY_LINES: usize = 24;

#[derive(Args)]
pub(super) struct DemoFlags {
    /// Where to leave the journal [default: a new temporary directory]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

impl DemoFlags {
    pub(super) fn run<C: DeserializeOwned>(&self, app: &App, build: impl Fn(C) -> App) -> anyhow::Result<Conclusion> {
        let scenarios = scenarios(app)?;
        let scenario = scenarios.iter().find(|scenario| scenario.name() == "demo").unwrap_or(&scenarios[0]);
        let mut trial = scenario.trial(0, &[]);
        // A script may choose the moment itself. Otherwise, the second write is early enough to leave work undone.
        if !trial.story.iter().any(|happening| happening.step == "crash") {
            let crash = trial.crash_points.into_iter().filter(|it| it.fault == Fault::CrashAfterWrite).take(2).last();
            trial = scenario.trial(0, crash.as_slice());
        }
        if let Some(problem) = &trial.problem {
            bail!("the scenario {} fails: {problem}", scenario.name());
        }
        let path = match &self.state_dir {
            Some(path) => path.clone(),
            None => tempfile::Builder::new().prefix("decklog-demo-").tempdir()?.keep(),
        };
        trial.save(&path).context("cannot save the journal")?;
        let mut last = None;
        let summary = Replay::open(&path)?.run_each(build, |run| last = Some(run.clone()))?;

        let mut output = Output::new();
        output.line("An operator runs on an embedded cluster and a virtual clock, and is killed on the way:")?;
        output.line("")?;
        let story: Vec<_> = trial.story.iter().flat_map(tell).collect();
        story.iter().take(STORY_LINES).try_for_each(|line| output.line(line))?;
        if story.len() > STORY_LINES {
            output.line(format_args!("{:12}and {} more changes", "", story.len() - STORY_LINES))?;
        }
        output.line("")?;
        output.line("The crash did no harm: the scenario's checks hold.")?;
        output.line(format_args!("Replayed from the journal, with no cluster: {summary}"))?;
        output.line("")?;
        output.line("Try next:")?;
        suggestions(&path, last.as_ref()).iter().try_for_each(|line| output.line(line))?;
        output.finish(Conclusion::fine_if(summary.passed()))
    }
}

fn tell(Happening { time, actor, step, changed }: &Happening) -> Option<String> {
    let (who, what) = match (actor, step.as_str()) {
        (Actor::Process, "start") => ("engine", "STARTS and confirms its caches"),
        (Actor::Process, "crash") => ("engine", "IS KILLED before it hears the answer"),
        _ if !changed => return None,
        (Actor::Engine | Actor::Process, step) => ("engine", step),
        (Actor::User, step) => ("user", step),
        (Actor::StandIn(name), step) => (*name, step),
    };
    Some(format!("{:>9.3}s  {who:<12} {what}", time.duration_since(Cluster::EPOCH).as_secs_f64()))
}

fn suggestions(path: &Path, run: Option<&RunReport>) -> Vec<String> {
    let (program, path) = (std::env::args().next().unwrap_or_default(), path.display());
    let object = run.map(|run| {
        let namespace = Some(run.key.namespace()).filter(|namespace| !namespace.is_empty());
        format!(
            "{} {}{}",
            run.kind.to_lowercase(),
            run.key.name(),
            namespace.map(|it| format!(" -n {it}")).unwrap_or_default()
        )
    });
    let commands = [
        Some((format!("journal log {path}"), "everything that it saw and did")),
        object.map(|object| (format!("journal get {path} {object}"), "an object as it was")),
        Some((format!("replay {path}"), "run every handler again")),
        Some(("chaos --seeds 200".into(), "crash it in many more ways")),
    ];
    let width = commands.iter().flatten().map(|(command, _)| command.len()).max().unwrap_or_default();
    commands.into_iter().flatten().map(|(command, why)| format!("  {program} {command:width$}  # {why}")).collect()
}
