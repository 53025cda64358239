//! What is withheld reaches handlers, and never a disk, a log or a report.

use base64::{Engine, engine::general_purpose::STANDARD};
use decklog::{Sensitive, kind_of, replay::Replay};
use decklog_store::snapshot::Snapshot;
use k8s_openapi::api::core::v1::Secret;
use kube::api::Patch;
use serde::{Deserialize, Serialize};
use serde_json::from_value;

use crate::support::*;

pub(crate) const MARKER: &str = "hush-marker-7f3a9c51e2";
/// Stands beside the marker in the clear, to show that the search sees into whatever it is given.
pub(crate) const CANARY: &str = "canary-4be1";

/// All that a stopped engine has left: its log, its files, and what its journal and snapshot decode to.
pub(crate) fn assert_withheld(scene: &Scene<'_>) {
    let mut objects = String::new();
    let snapshot = Snapshot::new(format!("{}/snapshot", scene.state.path()).into()).load().unwrap();
    for object in snapshot.caches().flat_map(|cache| cache.list(None)) {
        objects += &String::from_utf8_lossy(&object.json());
    }
    let journal = operator(&["journal", "log", scene.state.path(), "--json"]).exits(0).stdout;
    assert!(objects.contains(CANARY) && journal.contains(CANARY));

    let files = String::from_utf8_lossy(&scene.state.tree().into_values().flatten().collect::<Vec<_>>()).into_owned();
    let dictionaries = snapshot.caches().flat_map(|cache| cache.dictionary());
    let dictionaries = dictionaries.map(|dictionary| {
        let bytes: Vec<u8> = from_value(json!(dictionary)["bytes"].take()).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    });
    // Base64 spells a text in one of three ways, depending on where it starts.
    let encoded = (0..3).map(|skip| STANDARD.encode(&MARKER[skip..][..18]));
    let spellings: Vec<_> = encoded.chain([MARKER.into()]).collect();
    let records = format!("{:?}", scene.state.entries());
    for text in [objects, journal, records, files, scene.log.text()].into_iter().chain(dictionaries) {
        for spelling in &spellings {
            assert_eq!(text.lines().find(|line| line.contains(spelling)), None);
        }
    }
}

pub(crate) fn text(secret: &Secret, key: &str) -> String {
    secret.data.iter().flat_map(|data| data.get(key)).map(|bytes| String::from_utf8_lossy(&bytes.0)).collect()
}

pub(crate) fn secret(name: &str, data: Value) -> Secret {
    from_value(json!({"metadata": {"name": name, "labels": {"bird": CANARY}}, "stringData": data})).unwrap()
}

async fn write_in_every_way(_: Arc<ConfigMap>, cx: Context) -> Result<Action> {
    let encoded = STANDARD.encode(MARKER);
    let created = cx.create(&secret("written", json!({"created": MARKER}))).await?;
    cx.replace(&created).await?;
    cx.apply(&secret("written", json!({"applied": MARKER}))).await?;
    cx.patch::<Secret>("written", Patch::Merge(json!({"data": {"merged": encoded}}))).await?;
    cx.patch::<Secret>("written", Patch::Strategic(json!({"stringData": {"strategic": MARKER}}))).await?;
    let operations = from_value(json!([{"op": "add", "path": "/data/json", "value": encoded}]))?;
    cx.patch::<Secret>("written", Patch::<()>::Json(operations)).await?;
    cx.fetch::<Secret>("written").await?;
    cx.fetch_all::<Secret>(Some(cx.key().namespace()), "").await?;
    let doomed = cx.create(&secret("doomed", json!({"created": MARKER}))).await?;
    cx.delete(&doomed).await?;
    cx.delete(&doomed).await?;
    // The server answers this by quoting the whole Secret as it would be after the patch.
    let rejected = cx.patch::<Secret>("written", Patch::Merge(json!({"data": {"bad": MARKER}}))).await;
    Err(decklog::Error::terminal(rejected.err().ok_or("the patch was accepted")?))
}

#[tokio::test]
async fn a_secrets_contents_reach_only_the_handler() {
    let Some(scene) = Scene::new().await else { return };
    let _logging = tracing::subscriber::set_default(scene.log.subscriber(tracing::Level::TRACE));
    let build = |seen: &Seen<String>| {
        let read = with(seen, |secret: Arc<Secret>, _, seen| async move {
            seen.push(format!("{}={}", secret.name_any(), text(&secret, "created")));
            Ok(Action::done())
        });
        let metadata = Watch::<kube::core::PartialObjectMeta<Secret>>::new();
        app(Controller::new("reader").reconcile(read))
            .controller(Controller::new("writer").writes::<Secret>().reconcile(write_in_every_way))
            .cache(metadata)
    };
    // Enough to train a dictionary on.
    let bulky = |index| {
        let metadata = json!({"annotations": {"note": format!("note {index}. ").repeat(1000)}});
        json!({"metadata": metadata, "stringData": {"created": MARKER.repeat(40)}})
    };
    scene.fill::<Secret>(300, bulky).await;
    let seen = Seen::new();
    let engine = scene.start(build(&seen)).await;
    let file = scene.state.beside("secret.json", json!(secret("by-kubectl", json!({"created": MARKER}))).to_string());
    scene.server.kubectl(&["apply", "-n", &scene.namespace, "-f", &file]).await;
    scene.put("go", "").await;
    assert!(scene.log.line("failed").await.contains("failed for good: cannot patch Secret"));
    seen.has(format!("by-kubectl={MARKER}")).await;
    engine.shutdown().await;
    scene.delete::<ConfigMap>("go").await;

    let seen = Seen::new();
    let engine = scene.start(build(&seen)).await;
    assert!(seen.at_least(302).await.iter().all(|note| note.contains(MARKER)), "a restart shows no placeholder");
    engine.shutdown().await;
    assert!(scene.state.entries().iter().any(|entry| matches!(entry.record, Record::Trained { .. })));
    assert_withheld(&scene);

    let replayed = Seen::new();
    let (summary, _) = scene.state.replay(|| build(&replayed));
    assert!(summary.identical == summary.runs && summary.used_placeholders == summary.runs, "{summary:#?}");
    assert!(replayed.all().contains(&"by-kubectl=withheld".into()));
}

#[derive(Clone, Serialize, Deserialize)]
struct Config {
    user: String,
    token: Sensitive<String>,
}

struct Vault;

impl Vault {
    async fn echo(&self, config: Config) -> Result<Config, String> {
        Ok(config)
    }
}

#[tokio::test]
async fn sensitive_values_and_marked_kinds_are_withheld() {
    let Some(scene) = Scene::new().await else { return };
    let _logging = tracing::subscriber::set_default(scene.log.subscriber(tracing::Level::TRACE));
    let seen = Seen::new();
    let build = |config: Config| {
        let handler = with(&(config.clone(), seen.clone()), |map: Arc<ConfigMap>, cx, (config, seen)| async move {
            let echoed = cx.effect("echo", config, Vault::echo).await?;
            seen.push([value(&map).to_owned(), echoed.token.expose().clone(), echoed.user]);
            cx.patch::<ConfigMap>(cx.key(), Patch::Merge(json!({"data": {"token": echoed.token.expose()}}))).await?;
            Ok(Action::done())
        });
        App::new("vault", &config)
            .sensitive(kind_of::<ConfigMap>())
            .service(async || Ok(Vault))
            .controller(Controller::new("vault").reconcile(handler))
    };
    // This leaves a cache from before the kind was marked.
    let earlier = App::new("vault", &Config { user: "shop".into(), token: Sensitive::default() });
    scene.start(earlier.cache(Watch::<ConfigMap>::new())).await.shutdown().await;
    scene.put_labelled("a", MARKER, json!({"bird": CANARY})).await;
    let engine = scene.start(build(Config { user: "shop".into(), token: Sensitive::new(MARKER.into()) })).await;
    assert_eq!(seen.at_least(2).await[0], [MARKER, MARKER, "shop"]);
    engine.shutdown().await;
    assert_withheld(&scene);

    let summary = Replay::open(scene.state.path()).unwrap().run(build).unwrap();
    assert_eq!([summary.runs, summary.identical, summary.used_placeholders], [2; 3], "{summary:#?}");
    assert_eq!(seen.all()[2][1..], ["withheld", "shop"]);
}

#[tokio::test]
async fn a_sensitive_field_is_withheld_and_the_rest_of_its_object_is_kept() {
    let Some(scene) = Scene::new().await else { return };
    let _logging = tracing::subscriber::set_default(scene.log.subscriber(tracing::Level::TRACE));
    let seen = Seen::new();
    let build = |path: &str| {
        let handler = with(&seen, |map: Arc<ConfigMap>, cx, seen| async move {
            let data = json!({"value": value(&map), "bird": CANARY});
            cx.patch::<ConfigMap>(cx.key(), Patch::Merge(json!({"data": data}))).await?;
            seen.push(value(&map).to_owned());
            Ok(Action::done())
        });
        app(Controller::new("vault").reconcile(handler)).sensitive_field(kind_of::<ConfigMap>(), path)
    };
    // This leaves a cache that withholds another field.
    let earlier = scene.start(build("data.other")).await;
    earlier.ready().await.unwrap();
    earlier.shutdown().await;
    scene.put("a", MARKER).await;
    let engine = scene.start(build("data.value")).await;
    assert_eq!(seen.at_least(2).await, [MARKER; 2]);
    engine.shutdown().await;
    assert_withheld(&scene);
    let summary = Replay::open(scene.state.path()).unwrap().run(|()| build("data.value")).unwrap();
    assert_eq!([summary.runs, summary.identical], [2; 2], "{summary:#?}");

    for path in ["", "data[0]", "metadata.labels", ".data.value"] {
        let refused = build(path).start(scene.server.client(), scene.options()).await;
        assert!(refused.is_err_and(|error| error.to_string().contains("must be names with dots")), "{path}");
    }
}
