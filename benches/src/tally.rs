//! What a contender's handler does, and the count that shows that all contenders did the same.

use std::hash::{DefaultHasher, Hash, Hasher};

use k8s_openapi::api::core::v1::Pod;
use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Work {
    pub(crate) runs: u64,
    /// A sum over the runs, so their order does not matter.
    pub(crate) checksum: u64,
}

struct Tally {
    work: Work,
    awaited_runs: u64,
}

static TALLY: Mutex<Tally> = Mutex::new(Tally { work: Work { runs: 0, checksum: 0 }, awaited_runs: 0 });
static REACHED: Condvar = Condvar::new();

/// The whole of a handler's job: it reads from the metadata, the spec and the status.
pub(crate) fn reconcile(pod: &Pod) {
    let mut hasher = DefaultHasher::new();
    let meta = &pod.metadata;
    (&meta.namespace, &meta.name, &meta.uid, &meta.resource_version, meta.generation).hash(&mut hasher);
    for container in pod.spec.iter().flat_map(|spec| &spec.containers) {
        (&container.image, container.env.as_ref().map(Vec::len)).hash(&mut hasher);
    }
    for status in pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten()) {
        (&status.container_id, status.ready, status.restart_count).hash(&mut hasher);
    }

    let mut tally = TALLY.lock();
    tally.work = Work { runs: tally.work.runs + 1, checksum: tally.work.checksum.wrapping_add(hasher.finish()) };
    if tally.work.runs == tally.awaited_runs {
        REACHED.notify_one();
    }
}

/// Blocks until there have been at least `runs` runs.
pub(crate) fn wait_for(runs: u64) -> Work {
    let mut tally = TALLY.lock();
    tally.awaited_runs = runs;
    REACHED.wait_while(&mut tally, |tally| tally.work.runs < runs);
    tally.work
}
