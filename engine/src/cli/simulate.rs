//! `replay --simulate`.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use anyhow::{Context, bail};
use clap::{Args, Command};
use decklog_store::{
    Verb,
    diff::{FieldChange, without_indexes},
    journal::{Focus, History, Moment},
    storage::Storage,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Conclusion, Output};
use crate::{
    App,
    history::{Filter, Write, stats},
    sim::{Rehearsal, Rehearsed},
};

#[derive(Args)]
pub(super) struct SimulateFlags {
    /// Play the history's outside changes to the app on the embedded cluster, and report what it writes
    #[arg(long, conflicts_with_all = ["run", "controller", "outcome", "ignore", "with"])]
    pub(super) simulate: bool,
    /// Let an effect that neither the journal nor a model answers call the app's real service
    #[arg(long, requires = "simulate")]
    call_services: bool,
    /// Keep the simulation's journal here
    #[arg(long, value_name = "DIR", requires = "simulate")]
    state_dir: Option<PathBuf>,
    /// The app's own arguments, as for `run` [default: those recorded, if the journal is this app's]
    #[arg(last = true, value_name = "ARGUMENTS", requires = "simulate")]
    arguments: Vec<String>,
}

impl SimulateFlags {
    pub(super) fn run<C: Args + DeserializeOwned>(
        &self,
        journals: &[Arc<dyn Storage>],
        filter: Filter,
        is_json: bool,
        app: impl Fn(C) -> App + Send + Sync + 'static,
    ) -> anyhow::Result<Conclusion> {
        let [journal] = journals else {
            anyhow::bail!("--simulate plays one replica's journal, and was given {}", journals.len())
        };
        let config = self.config(journal, &app)?;
        let rehearsal = Rehearsal::of(journal.clone()).filter(filter);
        let rehearsal = if self.call_services { rehearsal.call_services() } else { rehearsal };
        let rehearsed = rehearsal.run(move || app(config.read().expect("it has been read once")))?;
        if let Some(path) = &self.state_dir {
            rehearsed.trial.save(path).context("cannot save the simulation's journal")?;
        }
        report(&rehearsed, is_json)
    }

    fn config<C: Args + DeserializeOwned>(
        &self,
        journal: &Arc<dyn Storage>,
        app: impl Fn(C) -> App,
    ) -> anyhow::Result<Config> {
        let mut history = History::open_near(journal.clone(), Moment::END, Focus::on([""]))?;
        if let Some(start) = history.advance_to(Moment::END)?.start().filter(|_| self.arguments.is_empty()) {
            let recorded = Config::Recorded(start.config.clone());
            if recorded.read().is_ok_and(|config| app(config).name() == start.app) {
                return Ok(recorded);
            }
        }
        let given = Config::Arguments(self.arguments.clone());
        match given.read::<C>() {
            Ok(_) => Ok(given),
            Err(error) => bail!(
                "give the app's arguments after `--`: {}",
                error.to_string().split_whitespace().collect::<Vec<_>>().join(" ")
            ),
        }
    }
}

/// An app's configuration need not be `Clone`, so each start of the engine reads it again.
enum Config {
    Recorded(String),
    Arguments(Vec<String>),
}

impl Config {
    fn read<C: Args + DeserializeOwned>(&self) -> anyhow::Result<C> {
        Ok(match self {
            Self::Recorded(json) => serde_json::from_str(json)?,
            Self::Arguments(arguments) => C::from_arg_matches(
                &C::augment_args(Command::new("--").no_binary_name(true)).try_get_matches_from(arguments)?,
            )?,
        })
    }
}

fn report(rehearsed: &Rehearsed, is_json: bool) -> anyhow::Result<Conclusion> {
    let (mut output, mut writes) = (Output::new(), 0);
    let mut groups = BTreeMap::<String, (u64, String)>::new();
    for write in rehearsed.writes()? {
        let write = write?;
        let (request, fields) = (&write.request, write.fields());
        writes += 1;
        if is_json {
            let body: Value = serde_json::from_str(&request.body).unwrap_or_default();
            let (kind, key, change) = (request.kind.name(), &request.key, effect_of(&write));
            output.json(
                &json!({"run": write.run, "change": change, "kind": kind, "key": key, "fields": fields, "body": body}),
            )?;
        }
        for (change, example) in changes(&write, &fields) {
            groups.entry(change).or_insert((0, example)).0 += 1;
        }
    }

    let Rehearsed { played, refused, trial } = rehearsed;
    let failing = stats(rehearsed.journal()?, &Filter::default())?.failing;
    let problem = trial.problem.as_ref().map(ToString::to_string);
    if is_json {
        let (refused, first_refusal) = refused.clone().unzip();
        let counts = json!({"played": played, "refused": refused.unwrap_or(0), "firstRefusal": first_refusal, "runs": trial.runs, "writes": writes, "failing": failing, "problem": problem});
        output.json(&counts)?;
    } else {
        for (change, (count, example)) in groups {
            output.line(format_args!("{count} {} would {change}", if count == 1 { "write" } else { "writes" }))?;
            output.line(format_args!("  such as {example}"))?;
        }
        for row in &failing {
            output.line(format_args!(
                "{} runs for {} {} {}",
                row.count,
                row.kind,
                row.key,
                row.outcome.as_deref().unwrap_or_default()
            ))?;
        }
        refused.iter().try_for_each(|(count, first)| {
            output.line(format_args!("the embedded cluster refused {count} changes, first {first}"))
        })?;
        problem.iter().try_for_each(|problem| output.line(format_args!("a check failed: {problem}")))?;
        output.line(format_args!("{played} changes from outside led to {} runs and {writes} writes", trial.runs))?;
    }
    output.finish(Conclusion::fine_if(problem.is_none() && refused.is_none()))
}

fn effect_of(write: &Write) -> &'static str {
    match write.request.verb {
        Verb::Delete => "delete",
        _ if write.is_creation => "create",
        _ => "update",
    }
}

/// What a write did, in words that fit other objects too, each with this one as the example.
fn changes(write: &Write, fields: &[FieldChange]) -> BTreeMap<String, String> {
    let (kind, key) = (&write.request.kind, &write.request.key);
    match effect_of(write) {
        "update" if !fields.is_empty() => fields
            .iter()
            .map(|field| (format!("change `{}` of a {kind}", without_indexes(&field.field)), format!("{key}: {field}")))
            .collect(),
        effect => [(format!("{effect} a {kind}"), key.to_string())].into(),
    }
}
