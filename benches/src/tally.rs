//! What a contender's handler does, and the count that shows that all contenders did the same.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::Resource;
use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};

use crate::objects::Widget;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Work {
    pub(crate) runs: u64,
    /// A sum over the runs, so their order does not matter.
    pub(crate) checksum: u64,
}

/// When a run began for each resourceVersion.
pub(crate) type Starts = Vec<(u64, Timestamp)>;

impl Work {
    pub(crate) fn add_run(&mut self, checksum: u64) {
        self.runs += 1;
        self.checksum = self.checksum.wrapping_add(checksum);
    }
}

struct Tally {
    work: Work,
    awaited_runs: u64,
}

static TALLY: Mutex<Tally> = Mutex::new(Tally { work: Work { runs: 0, checksum: 0 }, awaited_runs: 0 });
static STARTS: Mutex<Starts> = Mutex::new(Vec::new());
static COUNTED: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());
static REACHED: Condvar = Condvar::new();

/// An object that both contenders can watch.
pub(crate) trait Watched: decklog::Object<DynamicType = ()> + Clone + std::fmt::Debug {}

impl<K: decklog::Object<DynamicType = ()> + Clone + std::fmt::Debug> Watched for K {}

/// An object that a handler reads from beyond its metadata.
pub(crate) trait Subject: Watched {
    fn read(&self, hasher: &mut DefaultHasher);
}

impl Subject for Pod {
    fn read(&self, hasher: &mut DefaultHasher) {
        for container in self.spec.iter().flat_map(|spec| &spec.containers) {
            (&container.image, container.env.as_ref().map(Vec::len)).hash(hasher);
        }
        for status in self.status.iter().flat_map(|status| status.container_statuses.iter().flatten()) {
            (&status.container_id, status.ready, status.restart_count).hash(hasher);
        }
    }
}

impl Subject for Widget {
    fn read(&self, hasher: &mut DefaultHasher) {
        (&self.spec.image, self.spec.size, &self.status).hash(hasher);
    }
}

impl Subject for ConfigMap {
    fn read(&self, hasher: &mut DefaultHasher) {
        self.data.iter().flatten().for_each(|(name, text)| (name, text.len(), text.get(..20)).hash(hasher));
    }
}

/// The whole of a plain handler's job.
pub(crate) fn reconcile(object: &impl Subject, is_timed: bool) {
    if is_timed {
        STARTS.lock().extend(version(object).map(|version| (version, Timestamp::now())));
    }
    count(checksum(object));
}

/// What a plain handler's run adds to the tally.
pub(crate) fn checksum(object: &impl Subject) -> u64 {
    let mut hasher = DefaultHasher::new();
    let meta = object.meta();
    (&meta.namespace, &meta.name, &meta.uid, meta.generation, meta.annotations.as_ref().map(BTreeMap::len))
        .hash(&mut hasher);
    object.read(&mut hasher);
    hasher.finish()
}

pub(crate) fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Counts a run unless an earlier one saw the same state. Contenders differ in how often they run for one state.
pub(crate) fn count_once(state: impl Hash) {
    let checksum = hash(state);
    let is_new = COUNTED.lock().insert(checksum);
    if is_new {
        count(checksum);
    }
}

pub(crate) fn count(checksum: u64) {
    let mut tally = TALLY.lock();
    tally.work.add_run(checksum);
    if tally.work.runs == tally.awaited_runs {
        REACHED.notify_one();
    }
}

/// Blocks until there have been at least `runs` runs. It also takes the starts since it was last called.
pub(crate) fn wait_for(runs: u64) -> (Work, Starts) {
    let mut tally = TALLY.lock();
    tally.awaited_runs = runs;
    REACHED.wait_while(&mut tally, |tally| tally.work.runs < runs);
    (tally.work, std::mem::take(&mut STARTS.lock()))
}

fn version(object: &impl Resource) -> Option<u64> {
    object.meta().resource_version.as_ref()?.parse().ok()
}
