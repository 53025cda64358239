//! What format 1 stored opens whole in every later release.
//!
//! `1/state` is a state directory and `1/export` its export. `record` made them, and they are never made again.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use decklog::{Engine, Error, EventType, Options, Retention, SealingKey, Sensitive, replay::Replay, sim::Cluster};
use decklog_store::{
    State,
    journal::{History, Moment},
    snapshot::Snapshot,
    storage,
};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api,
    api::{Patch, PatchParams},
};

use crate::support::*;

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/engine/stored/1");
const MAPS: usize = 24;

struct Scale;

/// It must stay as it was when the files were made.
fn archivist((): ()) -> App {
    let weigh = async |_: &Scale, text: Sensitive<String>| Ok::<_, String>(text.expose().len());
    let keep = move |secret: Arc<Secret>, cx: Context| async move {
        let password = String::from_utf8(secret.data.as_ref().ok_or("no data")?["password"].0.clone())?;
        let weight = cx.effect("weigh", Sensitive::new(password), weigh).await?;
        let maps = cx.index::<ConfigMap>("initial", "m")?.len();
        cx.sleep(Duration::from_millis(cx.random() % 2)).await;
        cx.apply(&config_map("summary", &format!("{weight} {maps} {}", cx.now()))).await?;
        cx.event(EventType::Normal, "Weighed", "it was weighed").await;
        Ok(Action::requeue_after(100_000 * HOUR))
    };
    let maps = Watch::new().index("initial", |map: &ConfigMap| [map.name_any()[..1].to_owned()]);
    let mourn = async |_: Arc<Secret>, _| Err(Error::terminal("it is gone"));
    let secrets = Controller::new("secrets").watch(maps).writes::<ConfigMap>().reconcile(keep).on_deleted(mourn);
    App::new("archivist", &()).service(async || Ok(Scale)).controller(secrets)
}

fn key() -> SealingKey {
    SealingKey::new(b"a key that guards nothing but a test").unwrap()
}

/// Half of them are each other's siblings.
fn content(number: usize, revision: usize) -> String {
    let mut random = fastrand::Rng::with_seed(number.max(MAPS / 2) as u64);
    let words: Vec<_> = (0..40).map(|_| format!("{:x} ", random.u32(..)).repeat(25)).collect();
    format!("{} revision {revision} of {number}", words.concat())
}

async fn start(cluster: &Cluster, state: &Path) -> Engine {
    let retention = Retention { bytes: 2 << 20, ..Retention::default() };
    let options = Options::new().state_dir(state).key(key()).retention(retention).leader_election(Default::default());
    archivist(()).start(cluster.client(), options).await.unwrap()
}

fn end_of(path: &Path) -> State {
    History::open(storage::open(path).unwrap()).unwrap().advance_to(Moment::END).unwrap().clone()
}

fn assert_whole(state: &State) {
    let maps = state.caches().find(|cache| cache.scope().kind.name() == "ConfigMap").unwrap();
    for number in 0..MAPS {
        let map = maps.get(&Key::new("default", &format!("m{number}"))).unwrap().stored_value();
        assert_eq!(map["data"]["value"], content(number, 1));
    }
    let pending: Vec<_> = state
        .work(&"secrets".into())
        .map(|(key, work)| (key.to_string(), work.schedule.requeue_at.is_some()))
        .collect();
    assert_eq!(pending, [("default/kept".into(), true)]);
}

#[tokio::test]
async fn a_state_directory_and_an_export_of_format_1_open_whole() {
    let copy = StateDir::new();
    finish(Command::new("cp").args(["-R", &format!("{STORED}/state"), copy.path()])).exits(0);
    let (state, export) = (Path::new(copy.path()), Path::new(STORED).join("export"));
    assert_whole(&Snapshot::new(state.join("snapshot")).load().expect("the snapshot is valid"));
    for path in [state, &export] {
        assert_whole(&end_of(path));
        let path = path.to_str().unwrap();
        operator(&["journal", "verify", path]).exits(0);
        let lines = operator(&["journal", "log", path, "--json"]).exits(0).json_lines();
        let records = BTreeSet::from_iter(lines.iter().flat_map(|line| line["record"].as_str()));
        let expected = "answer changed clock effect elected event found opened outcome overlaid owed random read removed \
                        request run scheduled settled sleep standby started stopped synced trained";
        assert_eq!(Vec::from_iter(records).join(" "), expected);
        let summary = Replay::open(path).unwrap().key(key()).run(archivist).unwrap();
        assert_eq!([summary.runs, summary.identical, summary.used_placeholders], [4, 4, 0], "{summary:#?}");
    }

    let (stored, engine) =
        (copy.entries().len(), start(&Cluster::with_clock(0, decklog::jiff::Timestamp::now), state).await);
    engine.ready().await.unwrap();
    engine.shutdown().await;
    assert!(copy.entries().len() > stored);
    operator(&["journal", "verify", copy.path()]).exits(0);
    let summary = Replay::open(copy.path()).unwrap().key(key()).run(archivist).unwrap();
    assert!(summary.runs >= 4 && summary.identical == summary.runs, "{summary:#?}");
}

#[tokio::test]
#[ignore = "it makes the files of a new format"]
async fn record() {
    let (cluster, state) = (Cluster::with_clock(0, decklog::jiff::Timestamp::now), Path::new(STORED).join("state"));
    assert!(!state.exists(), "the files of a released format stay as they are");
    let (maps, secrets) =
        (Api::<ConfigMap>::default_namespaced(cluster.client()), Api::<Secret>::default_namespaced(cluster.client()));
    let user = PatchParams::apply("user");
    for revision in 0..2 {
        let engine = start(&cluster, &state).await;
        engine.ready().await.unwrap();
        for number in (0..MAPS).rev() {
            let name = format!("m{number}");
            maps.patch(&name, &user, &Patch::Apply(config_map(&name, &content(number, revision)))).await.unwrap();
        }
        for number in 0..30 * (1 - revision) {
            let noise = format!(
                "{} {}",
                content(1000 + number, 0),
                String::from_iter((0..6000).map(|_| fastrand::alphanumeric()))
            );
            maps.patch("noise", &user, &Patch::Apply(config_map("noise", &noise))).await.unwrap();
        }
        for name in ["kept", "deleted"].iter().filter(|_| revision == 0) {
            let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"password": "hush"}});
            secrets.patch(name, &user, &Patch::Apply(secret)).await.unwrap();
        }
        tokio::time::sleep(2 * SECOND).await;
        engine.shutdown().await;
        secrets.delete("deleted", &Default::default()).await.ok();
    }
    operator(&["journal", "export", state.to_str().unwrap(), "-o", &format!("{STORED}/export")]).exits(0);
    assert!(
        fs::read_dir(state.join("journal"))
            .unwrap()
            .any(|file| file.unwrap().path().extension().unwrap() == "checkpoint")
    );
}
