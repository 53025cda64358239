//! Gathers each run's records, which the journal has interleaved with everything else.

use std::collections::BTreeMap;

use decklog_store::{
    Entry, Outcome, Record, RunId, RunStart, SealingKey, State, Step,
    journal::{History, Item},
};

use crate::{context::Traced, history::Filter};

/// All that the journal has of one run.
pub(crate) struct Trace {
    pub(super) id: RunId,
    pub(super) start: RunStart,
    /// The state when it started.
    pub(super) state: State,
    pub(super) steps: Vec<Traced>,
    /// Absent if the process died first.
    pub(super) outcome: Option<Outcome>,
    /// False if a gap or damage may have taken something that it depends on.
    pub(super) is_whole: bool,
}

/// The runs that are under way at the reader's position.
pub(super) struct OpenRuns {
    traces: BTreeMap<RunId, Trace>,
    filter: Filter,
    is_past: bool,
    key: Option<SealingKey>,
}

impl OpenRuns {
    pub(super) fn new(filter: Filter, key: Option<SealingKey>) -> Self {
        Self { traces: BTreeMap::new(), filter, is_past: false, key }
    }

    /// Whether the rest of the journal has no run that is asked for.
    pub(super) fn is_finished(&self) -> bool {
        self.is_past && self.traces.is_empty()
    }

    /// Takes in what `history` has just given, and adds the runs that it ends to `ended`.
    pub(super) fn read(&mut self, item: Item, history: &History, ended: &mut Vec<Trace>) {
        let Item::Entry(entry) = item else { return self.taint() };
        self.is_past |= self.filter.is_past(&entry);
        let is_admitted = matches!(&entry.record, Record::RunStarted(start) if self.filter.admits_run(&entry, start));
        let clear = self.key.as_ref().and_then(|key| entry.unsealed(key));
        let Entry { position, record, .. } = entry;
        match record {
            Record::RunStarted(start) if is_admitted => {
                let start = if let Some(Record::RunStarted(clear)) = clear { clear } else { start };
                let (state, is_whole) = (history.state().clone(), history.is_whole());
                self.traces.insert(
                    position,
                    Trace { id: position, start: *start, state, steps: Vec::new(), outcome: None, is_whole },
                );
            }
            Record::Step { run: Some(run), step } => {
                if let Some(trace) =
                    self.traces.get_mut(&run).filter(|_| !matches!(*step, Step::Found(_) | Step::Warning(_)))
                {
                    let clear = if let Some(Record::Step { step, .. }) = clear { Some(step) } else { None };
                    trace.steps.push(Traced { position, step: *step, clear, state: history.state().clone() });
                }
            }
            Record::RunEnded { run, outcome } => {
                let trace = self.traces.remove(&run).filter(|_| self.filter.admits_outcome(Some(&outcome)));
                ended.extend(trace.map(|trace| Trace { outcome: Some(outcome), ..trace }));
            }
            Record::Gap(_) => self.taint(),
            Record::Started(_) => self.abandon(ended),
            _ => {}
        }
    }

    pub(super) fn abandon(&mut self, ended: &mut Vec<Trace>) {
        ended.extend(std::mem::take(&mut self.traces).into_values().filter(|_| self.filter.admits_outcome(None)));
    }

    fn taint(&mut self) {
        self.traces.values_mut().for_each(|trace| trace.is_whole = false);
    }
}
