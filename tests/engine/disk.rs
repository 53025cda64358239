//! A journal stays within its limit, and a bad disk costs a gap and nothing else.

use std::{
    fmt, fs,
    io::{self, Read},
};

use decklog::{Engine, JournalStatus, Retention};
use decklog_store::storage::{Directory, File, Storage};
use parking_lot::{Condvar, Mutex};

use crate::{
    production::{ask, scrape},
    support::*,
    websites::{Website, converged, site},
};

#[tokio::test]
async fn what_a_tiny_limit_retains_still_replays() {
    const LIMIT: u64 = 64 << 10;
    let Some(scene) = Scene::new().await else { return };
    let build = |seen: &Seen<()>| {
        app(Controller::new("copy").owns::<ConfigMap>().reconcile(with(seen, |_: Arc<Widget>, cx, seen| async move {
            let previous = cx.get::<ConfigMap>("copy")?.map_or(0, |map| value(&map).len());
            let noise: String = (0..20).map(|_| format!("{:x}", cx.random())).collect();
            cx.apply(&config_map("copy", &format!("{previous}{noise}"))).await?;
            seen.push(());
            Ok(Action::requeue_after(Duration::ZERO))
        })))
    };
    scene.widget("w", 1).await;
    let seen = Seen::new();
    for runs in [100, 200] {
        let retention = Retention { bytes: LIMIT, ..Retention::default() };
        let engine = scene.start_with(build(&seen), scene.options().retention(retention)).await;
        seen.at_least(runs).await;
        engine.shutdown().await;
    }
    let files = scene.state.tree().into_iter().filter(|(path, _)| path.parent().unwrap().ends_with("journal"));
    let bytes: usize = files.map(|(_, contents)| contents.len()).sum();
    assert!(bytes as u64 <= LIMIT + LIMIT / 8, "{bytes}");
    assert!((1..seen.all().len() / 2).contains(&scene.state.runs().len()));
    scene.state.assert_replays(|| build(&Seen::new()));
    operator(&["journal", "verify", scene.state.path()]).exits(0);
}

#[tokio::test]
async fn deleting_the_state_directory_under_an_engine_is_safe() {
    let Some(scene) = Scene::new().await else { return };
    let seen = Seen::new();
    let engine = scene.start(app(observer(&seen))).await;
    scene.put("a", "1").await;
    until("the run is on disk", || scene.state.runs().iter().any(|run| run.outcome.is_some())).await;
    fs::remove_dir_all(scene.state.path()).unwrap();
    scene.put("b", "1").await;
    tokio::join!(seen.has("b=1"), scene.log.line("recording again"));
    scene.put("a", "2").await;
    seen.has("a=2").await;
    engine.shutdown().await;
    scene.state.assert_replays(|| app(observer(&Seen::new())));
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Health {
    #[default]
    Sound,
    Full,
    ReadOnly,
    Stalled,
}

#[derive(Clone, Default)]
struct Disk(Arc<(Mutex<Health>, Condvar)>);

impl Disk {
    fn set(&self, health: Health) {
        *self.0.0.lock() = health;
        self.0.1.notify_all();
    }

    fn admit(&self) -> io::Result<()> {
        let mut health = self.0.0.lock();
        self.0.1.wait_while(&mut health, |health| *health == Health::Stalled);
        match *health {
            Health::Full => Err(io::ErrorKind::StorageFull.into()),
            Health::ReadOnly => Err(io::ErrorKind::ReadOnlyFilesystem.into()),
            _ => Ok(()),
        }
    }
}

/// A state directory, or one of its files, on a [`Disk`].
struct OnDisk<T>(T, Disk);

impl fmt::Display for OnDisk<Directory> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Storage for OnDisk<Directory> {
    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        self.0.list()
    }

    fn read(&self, name: &str) -> io::Result<Box<dyn Read + Send>> {
        self.0.read(name)
    }

    fn create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(OnDisk(self.0.create(name)?, self.1.clone())))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.0.rename(from, to)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.0.remove(name)
    }

    fn snapshot_folder(&self) -> Option<std::path::PathBuf> {
        self.0.snapshot_folder()
    }
}

impl File for OnDisk<Arc<dyn File>> {
    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        let (first, second) = bytes.split_at(bytes.len() / 2);
        self.0.append(first)?;
        self.1.admit()?;
        self.0.append(second)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync()
    }
}

fn shredder() -> App {
    let delete = |map: Arc<ConfigMap>, cx: Context| async move { cx.delete(&*map).await.map(|()| Action::done()) };
    app(Controller::new("shredder").reconcile(delete))
}

async fn start_shredder(scene: &Scene<'_>, disk: &Disk) -> Engine {
    let directory = Directory::take(scene.state.path().as_ref()).unwrap();
    scene.start_with(shredder(), scene.options().storage(OnDisk(directory, disk.clone()))).await
}

async fn shred(scene: &Scene<'_>, name: &str) {
    scene.put(name, "").await;
    eventually("it is deleted", async || {
        anyhow::ensure!(scene.list::<ConfigMap>().await.is_empty());
        Ok(())
    })
    .await;
}

/// Has one object shredded on a sound disk and two on a bad one.
async fn open_gap(scene: &Scene<'_>, disk: &Disk, health: Health) -> Engine {
    let engine = start_shredder(scene, disk).await;
    shred(scene, "before").await;
    disk.set(health);
    shred(scene, "first").await;
    shred(scene, "second").await;
    assert!(matches!(engine.status().journal, JournalStatus::Gap(_)));
    scene.log.line("the journal has a gap").await;
    let (status, health) = ask(&engine, "/healthz").await;
    assert!(status == 200 && health.starts_with("[!]journal: has a gap: "), "{health}");
    let samples = scrape(&engine).await;
    assert_eq!([samples["decklog_journal_recording"], samples["decklog_journal_gaps_total"]], [0.0, 1.0]);
    engine
}

fn assert_gap(scene: &Scene<'_>, reason: &str) {
    let report = operator(&["journal", "verify", scene.state.path(), "--json"]).exits(1).json_lines().remove(0);
    assert!(
        report["gaps"][0]["reason"].as_str().unwrap().contains(reason) && report["damage"] == json!([]),
        "{report}"
    );
    assert!(scene.state.replay(shredder).0.passed());
    let runs = scene.state.runs();
    assert_eq!([runs[0].start.key.name(), runs.last().unwrap().start.key.name()], ["before", "after"]);
    assert_eq!(
        operator(&["journal", "get", scene.state.path(), "cm", "-n", &scene.namespace]).exits(0).stderr,
        "",
        "a checkpoint has mended it"
    );
}

#[tokio::test]
async fn a_full_read_only_or_stalled_disk_costs_a_gap_and_heals() {
    for (health, reason) in
        [(Health::Full, "no storage space"), (Health::ReadOnly, "read-only"), (Health::Stalled, "too slow")]
    {
        let (Some(scene), disk) = (Scene::new().await, Disk::default()) else { return };
        let engine = open_gap(&scene, &disk, health).await;
        disk.set(Health::Sound);
        scene.log.line("recording again").await;
        shred(&scene, "after").await;
        engine.shutdown().await;
        assert_eq!(scene.log.lines("the journal has a gap").len(), 1);
        assert_gap(&scene, reason);
    }
}

#[tokio::test]
async fn a_gap_that_is_open_at_a_stop_is_marked() {
    for (at_stop, reason) in [(Health::Sound, "no storage space"), (Health::Full, "lost before the last start")] {
        let (Some(scene), disk) = (Scene::new().await, Disk::default()) else { return };
        let engine = open_gap(&scene, &disk, Health::Full).await;
        disk.set(at_stop);
        engine.shutdown().await;
        disk.set(Health::Sound);
        let engine = start_shredder(&scene, &disk).await;
        shred(&scene, "after").await;
        engine.shutdown().await;
        assert_gap(&scene, reason);
    }
}

#[tokio::test]
async fn a_process_that_is_stopped_while_it_writes_has_no_gap() {
    let Some(scene) = Scene::new().await else { return };
    Operator::install_crds(scene.server).await;
    let running = Operator::synced(&scene, &["run"]).await;
    for round in 1..=4 {
        let before = scene.proxy.requests(Match::writes()).len();
        let interrupt = async {
            until("it writes", || scene.proxy.requests(Match::writes()).len() > before + 5).await;
            running.signal("STOP");
            tokio::time::sleep(13 * SECOND / 10).await;
            running.signal("CONT");
        };
        tokio::join!(scene.fill::<Website>(40, |_| site(round)), interrupt);
    }
    converged(&scene).await;
    running.stop().await;
    operator(&["journal", "verify", scene.state.path()]).exits(0);
}

#[tokio::test]
async fn a_snapshot_that_the_disk_refuses_leaves_nothing_and_holds_nothing_up() {
    let Some(scene) = Scene::new().await else { return };
    let noise = || String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(100_000));
    scene.fill::<ConfigMap>(40, |_| json!({"data": {"value": noise()}})).await;
    Operator::synced(&scene, &["record", "cm"]).await.stop().await;
    let snapshot = std::path::Path::new(scene.state.path()).join("snapshot");
    fs::remove_dir_all(&snapshot).unwrap();

    // The operating system refuses to grow any file past a size that only the snapshot's reach.
    let mut limited = std::process::Command::new("/bin/sh");
    limited.args([
        "-c",
        "trap '' XFSZ; ulimit -f 256; exec \"$@\"",
        "sh",
        env!("CARGO_BIN_EXE_test-operator"),
        "record",
        "cm",
    ]);
    limited
        .args(["-n", &scene.namespace, "--state-dir", scene.state.path(), "--kubeconfig"])
        .arg(scene.proxy.kubeconfig());
    let recorder = Operator::of(limited.env_clear());
    let log = recorder.log.clone();
    log.line("caches synced").await;
    recorder.stop().await;
    log.line("cannot save the snapshot").await;
    assert!(!snapshot.exists() && log.lines("did not take").is_empty(), "{}", log.text());
    operator(&["journal", "verify", scene.state.path()]).exits(0);
}
