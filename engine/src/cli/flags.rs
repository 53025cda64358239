//! The flags that the commands which read a journal share.

use std::{path::PathBuf, sync::Arc};

use clap::Args;
use decklog_store::{
    RunId,
    journal::Moment,
    storage::{self, Storage},
};

use crate::history::{Ending, Filter, Target};

/// Which journals to read, and how to print the answer.
#[derive(Args)]
pub(super) struct Source {
    /// A state directory, which may be a running engine's, or an exported file
    pub(super) path: PathBuf,
    /// Another replica's journal, to read with it; repeat it for more
    #[arg(long, value_name = "PATH")]
    with: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub(super) json: bool,
}

impl Source {
    pub(super) fn journals(&self) -> anyhow::Result<Vec<Arc<dyn Storage>>> {
        let opened = [&self.path].into_iter().chain(&self.with).map(|path| storage::open_all(path));
        Ok(opened.collect::<Result<Vec<_>, _>>()?.concat())
    }
}

/// Each journal has positions of its own.
pub(super) fn check_moments(journals: &[Arc<dyn Storage>], moments: &[Option<Moment>]) -> anyhow::Result<()> {
    let is_position =
        |moment: &Moment| matches!(moment, Moment::Position(_)) && ![Moment::START, Moment::END].contains(moment);
    let is_clear = journals.len() == 1 || !moments.iter().flatten().any(is_position);
    anyhow::ensure!(is_clear, "a position means another moment in each replica's journal; give a time or an age");
    Ok(())
}

/// Where objects are.
#[derive(Args)]
pub(super) struct PlaceFlags {
    /// Only this namespace
    #[arg(short, long)]
    namespace: Option<String>,
    /// All namespaces, which is the default
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Only this cluster; the local one's name is empty
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
}

impl PlaceFlags {
    pub(super) fn filter(&self) -> Filter {
        let namespace = self.namespace.clone().filter(|_| !self.all_namespaces);
        Filter { namespace, cluster: self.cluster.clone(), ..Filter::default() }
    }
}

/// One object, or one kind.
#[derive(Args)]
pub(super) struct ObjectFlags {
    /// KIND or KIND/NAME, spelt as in kubectl
    object: Target,
    /// The name, unless it was given with the kind
    name: Option<String>,
    #[command(flatten)]
    pub(super) place: PlaceFlags,
}

impl ObjectFlags {
    pub(super) fn target(&self) -> anyhow::Result<Target> {
        anyhow::ensure!(
            self.name.is_none() || self.object.name.is_none(),
            "name the object once, as KIND/NAME or as KIND NAME"
        );
        Ok(Target { name: self.name.clone().or(self.object.name.clone()), ..self.object.clone() })
    }
}

/// Which objects and runs.
#[derive(Args)]
#[command(after_help = "A MOMENT is a position (1234), an RFC 3339 time (2027-01-02T15:04:05Z) or an age (10m).")]
pub(super) struct FilterFlags {
    /// Only these objects or kinds, spelt as in kubectl: deploy/web, or deploy
    #[arg(value_name = "OBJECT")]
    objects: Vec<Target>,
    /// Only these kinds
    #[arg(long, value_delimiter = ',', conflicts_with = "objects")]
    kind: Vec<Target>,
    #[command(flatten)]
    place: PlaceFlags,
    /// Only this controller's runs
    #[arg(long, value_name = "NAME")]
    controller: Option<String>,
    /// Only runs that ended so: done, requeue, failed (in any way), terminal, panicked, timed-out or interrupted
    #[arg(long, value_delimiter = ',')]
    outcome: Vec<Ending>,
    /// Only this run, step by step
    #[arg(long, value_name = "ID")]
    run: Option<RunId>,
    /// Only from this moment on
    #[arg(long, value_name = "MOMENT")]
    since: Option<Moment>,
    /// Only up to this moment
    #[arg(long, value_name = "MOMENT")]
    until: Option<Moment>,
}

impl FilterFlags {
    /// A misspelt kind is an error, and not an empty answer.
    pub(super) fn filter(&self, journals: &[Arc<dyn Storage>]) -> anyhow::Result<Filter> {
        check_moments(journals, &[self.since, self.until])?;
        let filter = Filter {
            targets: [&self.objects[..], &self.kind].concat(),
            controller: self.controller.clone(),
            endings: self.outcome.clone(),
            run: self.run,
            since: self.since,
            until: self.until,
            ..self.place.filter()
        };
        Ok(filter.checked(journals)?)
    }
}
