//! Seeded truncations and bit flips in a state directory.

use std::fs;

use decklog::{Options, Retention};
use decklog_tests::share;

use super::until_cache_is_true;
use crate::support::*;

const OBJECTS: usize = 12;

/// Large and varied enough for dictionaries, updates as edits, and checkpoints.
fn content(random: &mut fastrand::Rng) -> String {
    format!("{}{:x}", "the same in each. ".repeat(500), random.u128(..))
}

/// A state directory with several generations and a snapshot, which is behind the server.
async fn record(scene: &Scene<'_>) {
    let (mut random, seen) = (fastrand::Rng::with_seed(0), Seen::new());
    for life in 0..2 {
        let retention = Retention { bytes: 256 << 10, ..Retention::default() };
        let engine = scene.start_with(app(observer(&seen)), scene.options().retention(retention)).await;
        for step in 0..200 {
            scene.put(&format!("n{}", (life + step) % OBJECTS), &content(&mut random)).await;
        }
        until_cache_is_true(scene, &engine).await;
        engine.shutdown().await;
    }
    scene.put("n0", "changed while it was down").await;
    scene.delete::<ConfigMap>("n1").await;
}

#[tokio::test]
async fn the_engine_starts_and_serves_the_truth_whatever_is_damaged() {
    let Some(scene) = Scene::new().await else { return };
    record(&scene).await;
    let files: Vec<_> = scene.state.tree().into_iter().filter(|(_, bytes)| !bytes.is_empty()).collect();
    for part in [".segment", ".checkpoint", "snapshot/db"] {
        assert!(files.iter().any(|(path, _)| path.to_str().unwrap().ends_with(part)), "there is no {part}");
    }
    let truth = scene.list::<ConfigMap>().await;
    let mut truth: Vec<_> = truth.iter().map(|map| format!("{}={}", map.name_any(), value(map))).collect();
    truth.sort();

    for seed in 0..share(40, 500) {
        let (mut random, mut files, copy) = (fastrand::Rng::with_seed(seed), files.clone(), StateDir::new());
        for _ in 0..random.usize(1..=3) {
            let index = random.usize(..files.len());
            let bytes = &mut files[index].1;
            // sled's file is mostly zeros, in which a flip would hit nothing.
            let used: Vec<_> = (0..bytes.len()).filter(|at| bytes[*at] != 0).collect();
            let Some(&at) = random.choice(&used) else { continue };
            if random.bool() { bytes.truncate(at) } else { bytes[at] ^= 1 << random.u8(..8) }
        }
        for (path, bytes) in files {
            let path = std::path::Path::new(copy.path()).join(path.strip_prefix(scene.state.path()).unwrap());
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, bytes)).unwrap();
        }
        fs::write(format!("{}/lock", copy.path()), []).unwrap();

        eprintln!("seed {seed}");
        let seen = Seen::new();
        let options = Options::new().namespace(&scene.namespace).state_dir(copy.path());
        let engine = scene.start_with(app(observer(&seen)), options).await;
        until_cache_is_true(&scene, &engine).await;
        let reconciled = || Vec::from_iter(seen.sorted().into_iter().filter(|note| !note.starts_with('-')));
        until("every object has been run", || reconciled().len() >= truth.len()).await;
        engine.shutdown().await;
        assert!(
            reconciled() == truth && seen.all().iter().all(|note| !note.starts_with('-') || note.starts_with("-n1="))
        );
        assert_eq!(scene.log.lines("panicked and is restarted"), [""; 0]);
        assert_eq!(copy.replay(|| app(observer(&Seen::new()))).0.diverged, 0);
    }
}

#[tokio::test]
async fn verify_locates_a_flipped_bit_and_the_rest_stays_readable() {
    let Some(scene) = Scene::new().await else { return };
    let seen = Seen::new();
    let engine = scene.start(app(observer(&seen))).await;
    let mut ends = Vec::new();
    for name in ["before", "damaged", "after"] {
        scene.put(name, "1").await;
        until("its run is on disk", || {
            scene.state.runs().iter().any(|run| run.start.key.name() == name && run.outcome.is_some())
        })
        .await;
        ends.push(fs::read(scene.state.segment()).unwrap().len());
    }
    engine.shutdown().await;
    let mut bytes = fs::read(scene.state.segment()).unwrap();
    bytes[ends[0] + 40] ^= 1;
    fs::write(scene.state.segment(), bytes).unwrap();

    let report = operator(&["journal", "verify", scene.state.path(), "--json"]).exits(1).json_lines().remove(0);
    let file = scene.state.segment().file_name().unwrap().to_str().unwrap().to_owned();
    assert_eq!(report["damage"], json!([{"file": file, "offset": ends[0], "problem": "a block fails its checksum"}]));
    let log = operator(&["journal", "log", scene.state.path()]).stdout;
    assert!(["before", "after"].iter().all(|name| log.contains(&format!("/{name}, triggered by"))), "{log}");
}
