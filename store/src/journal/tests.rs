use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::{
    Applied, ApplyId, ApplyResult, Binding, Deletion, Entry, Key, Position, Record, Schedule, State, Via,
    cache::Overlay,
    object::{Object, Packing, Parsed, Trainer},
    samples::{object, pod, pods, seeded},
    snapshot::Snapshot,
    storage::{Directory, Memory, Storage},
};

/// Writes a journal of one cache, a block to a record.
struct Recorder {
    storage: Arc<dyn Storage>,
    segment: Segment,
    state: State,
}

impl Recorder {
    fn new(storage: impl Storage + 'static) -> Self {
        let segment = Segment::create(&storage, 1, Timestamp::UNIX_EPOCH).unwrap();
        let mut recorder = Self { storage: Arc::new(storage), segment, state: State::default() };
        recorder.add(Record::Opened { cluster: "".into(), scope: Arc::new(pods()) });
        recorder
    }

    fn add(&mut self, record: Record) {
        let position = self.state.position() + 1;
        let entry = Entry::new(position, Timestamp::from_second(position as i64).unwrap(), record);
        self.segment.append(&[self.state.append(entry)], drop).unwrap();
    }

    fn change(&mut self, count: u64) {
        for _ in 0..count {
            let version = self.state.position();
            self.add(Record::Changed {
                cache: 1,
                object: pod(&(version % 7).to_string(), "u", version),
                via: Via::Watch,
            });
        }
    }

    fn checkpoint(&mut self) {
        self.segment = Segment::create(&*self.storage, self.state.position() + 1, self.state.time()).unwrap();
        write_checkpoint(&*self.storage, &self.state).unwrap();
    }
}

fn read(history: &mut History) -> (Vec<Position>, Vec<Damage>) {
    let (mut positions, mut damage) = (Vec::new(), Vec::new());
    history.for_each(|item| match item.unwrap() {
        Item::Entry(entry) => positions.push(entry.position),
        Item::Damage(found) => damage.push(found),
    });
    (positions, damage)
}

fn assert_same(found: &State, expected: &State) {
    assert_eq!(format!("{found:?}"), format!("{expected:?}"));
    let bodies = |state: &State| -> Vec<_> { state.cache(1).unwrap().list(None).map(|o| o.stored_json()).collect() };
    assert_eq!(bodies(found), bodies(expected));
}

/// Adds one of everything that a state holds.
fn furnish(recorder: &mut Recorder) {
    let binding = Binding { cluster: Some("uid".into()), schema: None };
    recorder.add(Record::Synced { cache: 1, began: 0, version: "1".into(), binding });
    recorder.add(Record::Started(Arc::default()));
    recorder.add(Record::Joined("east".into()));
    let mut trainer = Trainer::default();
    let large = |n: u32| json!({"metadata": {"name": "large"}, "spec": (n..n + 1500).collect::<Vec<_>>()});
    let dictionary =
        Arc::new((0..).find_map(|n| trainer.sample(&object(&pods(), &large(n), None).unwrap().into())).unwrap());
    let last = Arc::new(object(&pods(), &large(1), Some(&dictionary)).unwrap());
    recorder.add(Record::Trained { cache: 1, dictionary });
    recorder.add(Record::Changed { cache: 1, object: last.clone(), via: Via::Sync });
    recorder.add(Record::DeletionPending {
        controller: "c".into(),
        deletion: Deletion { last, certain: true, seen_on_standby: None },
    });
    let schedule = Schedule { failures: 2, requeue_at: Some(Timestamp::UNIX_EPOCH), enqueued_at: None };
    recorder.add(Record::Scheduled { controller: "c".into(), key: Key::new("shop", "a"), schedule });
    recorder.add(Record::Triggered { controller: "c".into(), key: Key::new("shop", "b"), is_pending: true });
    recorder.add(Record::Routed("c".into()));
    let id = ApplyId { key: Key::new("shop", "a"), resource: "pods".into(), manager: "c".into() };
    let result = ApplyResult { uid: "u".into(), version: "9".into(), content: [1; 16], other_metadata: [2; 16] };
    let applied = Applied { request: [3; 16], sorted_request: [4; 16], result };
    recorder.add(Record::Applied { id, applied: Some(Arc::new(applied)) });
    recorder.add(Record::Overlaid {
        cache: 1,
        key: Key::new("shop", "a"),
        overlay: Overlay::Present(pod("a", "u", 999)),
    });
}

#[test]
fn a_checkpoint_holds_the_whole_state() {
    let mut recorder = Recorder::new(Memory::default());
    furnish(&mut recorder);
    recorder.checkpoint();
    recorder.storage.remove(&format!("{:020}.segment", 1)).unwrap();
    let recovered = recover(&recorder.storage, None).unwrap();
    assert_eq!(recovered.loss, None);
    assert_same(&recovered.state, &recorder.state);
}

#[test]
fn an_update_is_stored_short_and_never_joined_to_the_wrong_version() {
    let memory = Memory::default();
    let mut recorder = Recorder::new(memory.clone());
    let mut lengths = Vec::new();
    for (version, first) in [(1, 0), (2, 5000), (3, 5000)] {
        let json = json!({"metadata": {"name": "a", "resourceVersion": version.to_string()}, "spec": Vec::from_iter(first..first + 500)});
        let json = json.to_string();
        let (parsed, key) = (Parsed::new(json.as_bytes()).unwrap(), Key::new("", "a"));
        let object = Object::like(
            recorder.state.watched(1, &key).map(Arc::as_ref),
            &parsed,
            key.clone(),
            &pods(),
            Packing::Plain,
        );
        recorder.add(Record::Changed { cache: 1, object: Arc::new(object.unwrap().0), via: Via::Watch });
        lengths.push(memory.list().unwrap()[0].1 as usize);
    }
    assert!(lengths[2] - lengths[1] < 100, "{lengths:?}");
    assert_same(&recover(&recorder.storage, None).unwrap().state, &recorder.state);

    let mut files = memory.files();
    files.values_mut().for_each(|file| file[lengths[1] - 1] ^= 1);
    let state = recover(&(Arc::new(Memory::from(files)) as _), None).unwrap().state;
    assert_eq!(state.watched(1, &Key::new("", "a")).unwrap().version().0, "1");
}

#[test]
fn a_reader_follows_a_growing_journal_across_segments() {
    let mut recorder = Recorder::new(Memory::default());
    let mut history = History::open(recorder.storage.clone()).unwrap();
    assert_eq!(read(&mut history), (vec![1], vec![]));
    recorder.change(1);
    recorder.checkpoint();
    recorder.change(1);
    assert_eq!(read(&mut history), (vec![2, 3], vec![]));
}

#[test]
fn a_closed_segment_is_packed_unless_it_is_damaged() {
    let memory = Memory::default();
    let mut recorder = Recorder::new(memory.clone());
    recorder.change(3000);
    recorder.checkpoint();
    let (name, mut damaged) = (format!("{:020}.segment", 1), memory.files());
    let mut reading = History::open(recorder.storage.clone()).unwrap();
    reading.next();

    pack_segments(&memory, recorder.state.position()).unwrap();
    assert!(memory.files()[&name].len() < damaged[&name].len() / 5);
    assert_eq!(read(&mut reading), (Vec::from_iter(2..=3001), vec![]));
    let mut history = History::open(recorder.storage.clone()).unwrap();
    assert_eq!(read(&mut history), (Vec::from_iter(1..=3001), vec![]));
    assert_same(history.state(), &recorder.state);

    damaged.get_mut(&name).unwrap()[5000] ^= 1;
    let memory = Memory::from(damaged.clone());
    pack_segments(&memory, recorder.state.position()).unwrap();
    assert!(memory.files() == damaged);
}

#[test]
fn a_field_at_the_end_of_an_entry_is_passed_over() {
    let mut bytes = Vec::new();
    codec::encode_entry(&Entry::new(1, Timestamp::UNIX_EPOCH, Record::Stopped), &mut bytes);
    bytes[0] += 3;
    bytes.extend(b"new");
    let mut rest = bytes.as_slice();
    assert!(
        matches!(codec::decode_entry(&mut rest, 2), Some(Entry { record: Record::Stopped, .. })) && rest.is_empty()
    );
}

#[test]
fn a_missing_segment_is_damage_and_the_next_checkpoint_mends_the_state() {
    let mut recorder = Recorder::new(Memory::default());
    for _ in 0..2 {
        recorder.checkpoint();
        recorder.change(3);
    }
    recorder.storage.remove(&format!("{:020}.segment", 2)).unwrap();
    let mut history = History::open(recorder.storage.clone()).unwrap();
    let (positions, damage) = read(&mut history);
    assert_eq!(positions, [1, 5, 6, 7]);
    assert_eq!(damage[0].problem, "records 2 to 4 are missing before this point");
    assert_same(history.state(), &recorder.state);
}

#[test]
fn retention_keeps_the_limit_and_whatever_an_open_run_needs() {
    let retention = Retention { bytes: 20_000, age: Duration::MAX };
    let mut recorder = Recorder::new(Memory::default());
    for _ in 0..30 {
        recorder.change(10);
        recorder.checkpoint();
    }
    let first_retained = |pinned| {
        retention.enforce(&*recorder.storage, pinned, recorder.state.time()).unwrap();
        let mut history = History::open(recorder.storage.clone()).unwrap();
        let (positions, damage) = read(&mut history);
        assert!(damage.is_empty() && history.is_whole());
        assert_same(history.state(), &recorder.state);
        positions[0]
    };
    assert_eq!(first_retained(25), 22);
    assert!(first_retained(Position::MAX) > 200);
    assert!(recorder.storage.list().unwrap().iter().map(|(_, length)| length).sum::<u64>() <= retention.bytes);
}

#[test]
fn retention_keeps_three_generations_unless_they_are_too_old() {
    let mut recorder = Recorder::new(Memory::default());
    for _ in 0..5 {
        recorder.change(10);
        recorder.checkpoint();
    }
    for (age, files) in [(Duration::MAX, 6), (Duration::from_secs(5), 4)] {
        Retention { bytes: 1, age }.enforce(&*recorder.storage, Position::MAX, recorder.state.time()).unwrap();
        assert_eq!(recorder.storage.list().unwrap().len(), files);
    }
}

#[test]
fn a_full_disk_is_given_the_oldest_generations_but_three() {
    let mut recorder = Recorder::new(Memory::default());
    furnish(&mut recorder);
    for _ in 0..4 {
        recorder.change(10);
        recorder.checkpoint();
    }
    for files in [8, 6, 6] {
        Retention::make_room(&*recorder.storage).unwrap();
        assert_eq!(recorder.storage.list().unwrap().len(), files);
    }
    assert_same(&recover(&recorder.storage, None).unwrap().state, &recorder.state);
}

#[test]
fn a_folder_with_someone_elses_snapshot_is_refused_untouched() {
    let root = tempfile::tempdir().unwrap();
    std::fs::create_dir(root.path().join("snapshot")).unwrap();
    assert!(Directory::take(root.path()).unwrap_err().to_string().contains("not an engine's"));
    assert_eq!(root.path().read_dir().unwrap().count(), 1);
}

#[test]
fn a_newer_format_is_refused() {
    let storage = Memory::from(std::collections::BTreeMap::from([(
        format!("{:020}.segment", 1),
        files::header(FORMAT + 1, Timestamp::UNIX_EPOCH),
    )]));
    assert!(matches!(History::open(Arc::new(storage)), Err(crate::Error::NewerFormat { found: 3, .. })));
}

#[test]
fn a_block_past_the_limit_is_refused_by_name() {
    let memory = Memory::default();
    Recorder::new(memory.clone());
    let mut files = memory.files();
    let mut encoder = block::Encoder::default();
    encoder.plain = vec![0; MAX_BLOCK_BYTES + 1];
    let huge = encoder.seal(2);
    files.values_mut().for_each(|file| file.extend(huge));
    let (_, damage) = read(&mut History::open(Arc::new(Memory::from(files))).unwrap());
    assert!(damage[0].problem.contains("past the limit of 64 MiB"), "{damage:?}");
}

#[test]
fn a_restart_reads_the_snapshot_and_sets_a_bad_one_aside() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("snapshot");
    let mut recorder = Recorder::new(Directory::take(root.path()).unwrap());
    let snapshot = Snapshot::new(folder.clone());
    furnish(&mut recorder);
    for _ in 0..2 {
        recorder.change(10);
        snapshot.save(&recorder.state).unwrap();
    }
    assert_same(&snapshot.load().unwrap(), &recorder.state);

    recorder.change(3);
    let restart = || recover(&recorder.storage, Some(&snapshot)).unwrap().state;
    assert_same(&restart(), &recorder.state);
    assert!(folder.exists());
    std::fs::write(folder.join("db"), []).unwrap();
    assert_same(&restart(), &recorder.state);
    assert!(root.path().join("snapshot.bad").exists());

    snapshot.save(&recorder.state).unwrap();
    for left in [[true, false], [false, false]] {
        Retention::make_room(&*recorder.storage).unwrap();
        assert_eq!(["snapshot", "snapshot.bad"].map(|name| root.path().join(name).exists()), left);
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_torn_tail_loses_only_its_own_block(cut: prop::sample::Index) {
        let memory = Memory::default();
        Recorder::new(memory.clone()).change(20);
        let mut files = memory.files();
        files.values_mut().for_each(|file| file.truncate(cut.index(file.len())));
        let storage: Arc<dyn Storage> = Arc::new(Memory::from(files));
        let Recovered { state, loss, .. } = recover(&storage, None).unwrap();
        prop_assert_eq!(loss, None);

        let segment = Segment::create(&*storage, state.position() + 1, state.time()).unwrap();
        let mut recorder = Recorder { storage: storage.clone(), segment, state };
        recorder.change(2);
        let expected = (1..=recorder.state.position()).collect();
        prop_assert_eq!(read(&mut History::open(storage).unwrap()), (expected, vec![]));
    }

    #[test]
    fn a_flipped_bit_is_reported_and_loses_at_most_its_block(byte: prop::sample::Index, bit in 0..8_u8) {
        let memory = Memory::default();
        Recorder::new(memory.clone()).change(20);
        let mut files = memory.files();
        files.values_mut().for_each(|file| *byte.get_mut(file) ^= 1 << bit);
        let storage: Arc<dyn Storage> = Arc::new(Memory::from(files));
        let (positions, damage) = read(&mut History::open(storage.clone()).unwrap());
        prop_assert!(positions.len() >= 20 && damage.len() == 1, "{positions:?} {damage:?}");
        prop_assert_eq!(recover(&storage, None).unwrap().loss.is_some(), positions.len() == 20);
    }
}
