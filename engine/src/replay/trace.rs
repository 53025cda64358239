//! Gathers each run's records, which the journal has interleaved with everything else.

use std::collections::BTreeMap;

use decklog_store::{
    Entry, Outcome, Position, Record, RunId, RunStart, State, Step,
    journal::{History, Item},
};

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

pub(super) struct Traced {
    pub(super) position: Position,
    pub(super) step: Step,
    pub(super) state: State,
}

/// The runs that are under way at the reader's position.
#[derive(Default)]
pub(super) struct OpenRuns(BTreeMap<RunId, Trace>);

impl OpenRuns {
    /// Takes in what `history` has just given, and adds the runs that it ends to `ended`.
    pub(super) fn read(&mut self, item: Item, history: &History, ended: &mut Vec<Trace>) {
        let Item::Entry(Entry { position, record, .. }) = item else { return self.taint() };
        match record {
            Record::RunStarted(start) => {
                let (state, is_whole) = (history.state().clone(), history.is_whole());
                self.0.insert(
                    position,
                    Trace { id: position, start: *start, state, steps: Vec::new(), outcome: None, is_whole },
                );
            }
            Record::Step { run: Some(run), step } => {
                if let Some(trace) = self.0.get_mut(&run).filter(|_| !matches!(*step, Step::Found(_))) {
                    trace.steps.push(Traced { position, step: *step, state: history.state().clone() });
                }
            }
            Record::RunEnded { run, outcome } => {
                ended.extend(self.0.remove(&run).map(|trace| Trace { outcome: Some(outcome), ..trace }));
            }
            Record::Gap(_) => self.taint(),
            Record::Started(_) => self.abandon(ended),
            _ => {}
        }
    }

    pub(super) fn abandon(&mut self, ended: &mut Vec<Trace>) {
        ended.extend(std::mem::take(&mut self.0).into_values());
    }

    fn taint(&mut self) {
        self.0.values_mut().for_each(|trace| trace.is_whole = false);
    }
}
