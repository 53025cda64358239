//! Replay on the thread that reads the journal, for a simulation, which has a trial on every core already.

use std::sync::Arc;

use decklog_actors::StartError;
use decklog_store::{
    Start,
    journal::{History, Item},
};
use tokio::runtime::Runtime;

use super::{Filter, RunReport, run, trace::OpenRuns};
use crate::{App, app::Assembly, decode::Mode};

pub(crate) struct Inline {
    /// It has a paused clock and no I/O driver.
    runtime: Runtime,
    open: OpenRuns,
    app: Option<Assembly>,
}

impl Inline {
    pub(crate) fn new(runtime: Runtime) -> Self {
        Self { runtime, open: OpenRuns::new(Filter::default(), None), app: None }
    }

    /// The runs that begin from here on are this app's.
    pub(crate) fn switch(&mut self, app: App, start: &Start) -> Result<(), StartError> {
        self.app = Some(app.assemble(start, Mode::Replay, None)?);
        Ok(())
    }

    /// Takes the item that `history` has just given, or nothing at its end, and replays the runs that this ends.
    pub(crate) fn read(&mut self, item: Option<Item>, history: &History) -> Vec<RunReport> {
        let mut ended = Vec::new();
        match item {
            Some(item) => self.open.read(item, history, &mut ended),
            None => self.open.abandon(&mut ended),
        }
        let Some(app) = &self.app else { return Vec::new() };
        ended.into_iter().map(|trace| self.runtime.block_on(run::replay(app, trace, &Arc::default()))).collect()
    }
}
