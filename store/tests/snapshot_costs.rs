//! What the snapshot takes of the heap and the disk. It is a program of its own, since the heap is the whole process's.

use std::{path::Path, sync::Arc};

use decklog_store::{Deletion, Entry, Kind, Object, Record, Scope, State, Via, object::Parsed, snapshot::Snapshot};
use peak_alloc::PeakAlloc;
use serde_json::json;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

const MIB: usize = 1 << 20;
const OBJECTS: usize = 12_000;

fn add(state: &mut State, record: Record) {
    state.apply(&Entry { position: state.position() + 1, time: state.time(), record, sealed: None });
}

fn change_every_object(state: &mut State, scope: &Scope) {
    let mut random = fastrand::Rng::with_seed(state.position());
    for number in 0..OBJECTS {
        let spec: String = (0..64).flat_map(|_| [random.u128(..), random.u128(..)]).map(|n| n.to_string()).collect();
        let json = json!({"metadata": {"name": format!("pod-{number}")}, "spec": spec}).to_string();
        let parsed = Parsed::new(json.as_bytes()).unwrap();
        let object = Object::new(&parsed, parsed.key(""), scope, None).unwrap().into();
        // Pending work can be as large as the caches.
        let deletion = |last| Deletion { last, certain: true, seen_on_standby: None };
        add(
            state,
            match number % 2 {
                0 => Record::Changed { cache: 1, object, via: Via::Watch },
                _ => Record::DeletionPending { controller: "c".into(), deletion: deletion(object) },
            },
        );
    }
}

/// The most that `work` adds to the heap, and how much of that outlasts it.
fn heap_taken(work: impl FnOnce()) -> (usize, usize) {
    HEAP.reset_peak_usage();
    let before = HEAP.current_usage();
    work();
    (HEAP.peak_usage() - before, HEAP.current_usage().saturating_sub(before))
}

fn bytes_in(path: &Path) -> u64 {
    match path.read_dir() {
        Ok(entries) => entries.map(|entry| bytes_in(&entry.unwrap().path())).sum(),
        Err(_) => path.metadata().unwrap().len(),
    }
}

#[test]
fn saves_and_loads_take_bounded_memory_and_leave_nothing_behind() {
    let root = tempfile::tempdir().unwrap();
    let snapshot = Snapshot::new(root.path().join("snapshot"));
    let (mut state, scope) = (State::default(), Arc::new(Scope::all(Kind::namespaced("v1", "Pod", "pods"))));
    add(&mut state, Record::Opened { cluster: "".into(), scope: scope.clone() });
    let (_, histograms) = heap_taken(|| snapshot.prepare());
    assert!(histograms > 16 * MIB && !root.path().join("snapshot").exists(), "it allocated {histograms} bytes");
    // sled sets up its threads once.
    snapshot.save(&state).unwrap();

    for _ in 0..4 {
        change_every_object(&mut state, &scope);
        let mut length = 0;
        let (peak, kept) = heap_taken(|| length = snapshot.save(&state).unwrap());
        assert!(length > 24 * MIB as u64, "{length} bytes are too few to tell");
        assert!(peak < 20 * MIB && kept < MIB, "a save took {peak} bytes and kept {kept}");
        assert!(bytes_in(root.path()) < length * 5 / 4, "{length} bytes take {}", bytes_in(root.path()));
    }

    assert_eq!(bytes_in(&root.path().join("snapshot/blobs")), 0, "sled hangs if it cannot write a blob");

    let checksums = |state: &State| {
        let controller = "c".into();
        let pending = state.work(&controller).flat_map(|(_, work)| &work.deletions).map(|deletion| &deletion.last);
        let objects = state.caches().flat_map(|cache| cache.list(None)).chain(pending);
        objects.map(|object| crc32fast::hash(&object.stored_json())).collect::<Vec<_>>()
    };
    let (_, kept) = heap_taken(|| assert_eq!(checksums(&snapshot.load().unwrap()), checksums(&state)));
    assert!(kept < MIB, "a load kept {kept} bytes");
}
