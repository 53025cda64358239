//! Reading a state directory.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use decklog::{
    App,
    replay::{Replay, RunReport, Summary},
};
use decklog_store::{
    Entry, Outcome, Record, RunStart, Step,
    journal::{History, Item},
    storage::Directory,
};
use tempfile::TempDir;

/// A state directory that does not exist until an engine makes it.
pub(crate) struct StateDir {
    path: PathBuf,
    scratch: TempDir,
}

/// All that a journal has of one run.
#[derive(Debug)]
pub(crate) struct Run {
    pub(crate) id: u64,
    pub(crate) time: decklog::jiff::Timestamp,
    pub(crate) start: RunStart,
    pub(crate) steps: Vec<Step>,
    pub(crate) outcome: Option<Outcome>,
}

impl StateDir {
    pub(crate) fn new() -> Self {
        let scratch = TempDir::new().unwrap();
        Self { path: scratch.path().join("state"), scratch }
    }

    pub(crate) fn path(&self) -> &str {
        self.path.to_str().unwrap()
    }

    /// Writes a file beside the state directory, and gives its path.
    pub(crate) fn beside(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.scratch.path().join(name);
        fs::write(&path, contents).unwrap();
        path.to_str().unwrap().into()
    }

    /// Every record of a journal that must be undamaged.
    pub(crate) fn entries(&self) -> Vec<Entry> {
        let history = History::open(Arc::new(Directory::read(&self.path).unwrap())).unwrap();
        let entry = |item| match item {
            Ok(Item::Entry(entry)) => entry,
            other => panic!("the journal cannot be read: {other:?}"),
        };
        history.map(entry).collect()
    }

    /// In the order in which they started.
    pub(crate) fn runs(&self) -> Vec<Run> {
        let mut runs = BTreeMap::new();
        for Entry { position: id, time, record, .. } in self.entries() {
            match record {
                Record::RunStarted(start) => {
                    runs.insert(id, Run { id, time, start: *start, steps: Vec::new(), outcome: None });
                }
                Record::Step { run: Some(run), step } => _ = runs.entry(run).and_modify(|run| run.steps.push(*step)),
                Record::RunEnded { run, outcome } => _ = runs.entry(run).and_modify(|run| run.outcome = Some(outcome)),
                _ => {}
            }
        }
        runs.into_values().collect()
    }

    pub(crate) fn replay(&self, app: impl Fn() -> App) -> (Summary, Vec<RunReport>) {
        let mut reports = Vec::new();
        let replay = Replay::open(&self.path).unwrap();
        (replay.run_each(|_: serde_json::Value| app(), |report| reports.push(report.clone())).unwrap(), reports)
    }

    #[track_caller]
    pub(crate) fn assert_replays(&self, app: impl Fn() -> App) {
        let (summary, _) = self.replay(app);
        assert!(summary.passed() && summary.runs > 0 && summary.identical == summary.runs, "{summary:#?}");
    }

    /// Every file and folder, itself included, with each file's contents.
    pub(crate) fn tree(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        fn walk(path: &Path, tree: &mut BTreeMap<PathBuf, Vec<u8>>) {
            tree.extend(path.exists().then(|| (path.into(), fs::read(path).unwrap_or_default())));
            fs::read_dir(path).into_iter().flatten().for_each(|entry| walk(&entry.unwrap().path(), tree));
        }
        let mut tree = BTreeMap::new();
        walk(&self.path, &mut tree);
        tree
    }

    /// The journal's oldest segment.
    pub(crate) fn segment(&self) -> PathBuf {
        self.tree().into_keys().find(|path| path.extension().is_some_and(|extension| extension == "segment")).unwrap()
    }
}
