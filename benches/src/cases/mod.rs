//! What is measured. A case drives the contenders through a scenario, and gives rows of the report.

mod allocation;
mod cluster;
mod compute;
mod events;
pub(crate) mod history;
mod latency;
mod list;
mod live;
mod memory;
mod operator;
mod scale;
mod server;
mod simulation;
mod soak;

use std::{fmt::Debug, path::PathBuf, sync::Arc};

use anyhow::{Context, Result, ensure};

use crate::{
    contenders::{Job, Side},
    feed::{Feed, Transport},
    objects::{Objects, Shape},
    report::Row,
};

type Measure = fn(&Input) -> Result<Vec<Row>>;

pub(crate) const CASES: [(&str, Measure); 18] = [
    ("operator", operator::measure),
    ("live", live::measure),
    ("list", list::measure),
    ("compute", compute::measure),
    ("pods", events::pods),
    ("tls", events::pods_over_tls),
    ("shapes", events::other_shapes),
    ("memory", memory::measure),
    ("start", server::starts),
    ("lookups", server::lookups),
    ("latency", latency::steady),
    ("backlog", latency::behind_a_backlog),
    ("journal", history::size_and_replay),
    ("scale", scale::measure),
    ("history", history::questions),
    ("simulation", simulation::measure),
    ("allocation", allocation::measure),
    ("soak", soak::measure),
];

pub(crate) struct Input {
    pub(crate) objects: usize,
    pub(crate) rounds: usize,
    pub(crate) repeats: u32,
    pub(crate) seed: u64,
    pub(crate) journal: Option<PathBuf>,
    /// Nothing waits for a timer of the engine's.
    pub(crate) is_quick: bool,
}

impl Input {
    fn generate(&self, shape: Shape, count: usize) -> Result<Arc<Objects>> {
        Ok(Arc::new(match (shape, &self.journal) {
            (Shape::Pod, Some(journal)) => Objects::recorded(journal, self.seed, count)?,
            _ => Objects::generate(shape, self.seed, count),
        }))
    }

    fn pods(&self) -> Result<Arc<Objects>> {
        self.generate(Shape::Pod, self.objects)
    }

    /// The indexes of the objects that change in each round. A real server is slow, so that is one in twenty.
    fn live_rounds(&self, objects: usize) -> impl Iterator<Item = Vec<usize>> {
        (0..self.rounds).map(move |round| (round % 20..objects).step_by(20).collect())
    }

    /// How many small custom resources a real server gets: 500 by default.
    fn few_objects(&self) -> usize {
        (self.objects / 40).max(20)
    }

    /// How many Pods a real server gets for a short case: 1,500 by default.
    fn few_pods(&self) -> usize {
        3 * self.few_objects()
    }

    /// Alternates the contenders, so that a change in the machine's load falls on both, and checks that they did the
    /// same work. `sample` gives a value for each row, and an account of the work.
    fn contest<const N: usize, W: Debug + PartialEq>(
        &self,
        mut rows: [Row; N],
        mut sample: impl FnMut(Side) -> Result<([f64; N], W)>,
    ) -> Result<Vec<Row>> {
        for _ in 0..self.repeats {
            let mut done = Vec::new();
            for side in [Side::Ours, Side::Peer] {
                let (values, work) = sample(side).with_context(|| format!("{side:?}"))?;
                rows.iter_mut().zip(values).for_each(|(row, value)| row.add(side, value));
                done.push(work);
            }
            ensure!(done[0] == done[1], "the contenders did different work: {done:?}");
        }
        Ok(rows.into())
    }

    /// The same for what only Decklog does.
    fn alone<const N: usize>(
        &self,
        mut rows: [Row; N],
        mut sample: impl FnMut() -> Result<[f64; N]>,
    ) -> Result<Vec<Row>> {
        for _ in 0..self.repeats {
            rows.iter_mut().zip(sample()?).for_each(|(row, value)| row.add(Side::Ours, value));
        }
        Ok(rows.into())
    }
}

/// A new feed of these objects, and the plain job of reconciling them.
fn serve(objects: &Arc<Objects>, transport: Transport) -> Result<(Feed, Job)> {
    let feed = Feed::start(objects.clone(), transport)?;
    let job = Job { shape: objects.shape, kubeconfig: feed.kubeconfig().into(), ..Job::default() };
    Ok((feed, job))
}
