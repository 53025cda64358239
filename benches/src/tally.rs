//! What a contender's handler does, and the count that shows that all contenders did the same.

use std::{
    collections::BTreeMap,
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

struct Tally {
    work: Work,
    awaited_runs: u64,
}

static TALLY: Mutex<Tally> = Mutex::new(Tally { work: Work { runs: 0, checksum: 0 }, awaited_runs: 0 });
static STARTS: Mutex<Starts> = Mutex::new(Vec::new());
static REACHED: Condvar = Condvar::new();

/// An object that a handler reads from beyond its metadata.
pub(crate) trait Subject: decklog::Object<DynamicType = ()> + Clone + std::fmt::Debug {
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
    let (mut hasher, meta) = (DefaultHasher::new(), object.meta());
    if is_timed {
        STARTS.lock().extend(version(object).map(|version| (version, Timestamp::now())));
    }
    (&meta.namespace, &meta.name, &meta.uid, meta.generation, meta.annotations.as_ref().map(BTreeMap::len))
        .hash(&mut hasher);
    object.read(&mut hasher);
    count(hasher.finish());
}

pub(crate) fn count(checksum: u64) {
    let mut tally = TALLY.lock();
    tally.work = Work { runs: tally.work.runs + 1, checksum: tally.work.checksum.wrapping_add(checksum) };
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
