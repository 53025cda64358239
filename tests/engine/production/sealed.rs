//! With a key, a replay is complete, and nothing more is in the clear than without.

use decklog::{
    Error, SealingKey, Sensitive,
    replay::{Replay, ReplayError},
};
use k8s_openapi::api::core::v1::Secret;
use serde::{Deserialize, Serialize};

use crate::{
    secrets::{CANARY, MARKER, assert_withheld, secret, text},
    support::*,
    websites::{Website, converged, site},
};

#[derive(Clone, Serialize, Deserialize)]
struct Config {
    salt: Sensitive<String>,
}

struct Vault;

impl Vault {
    async fn mint(&self, seed: Sensitive<String>) -> Result<Sensitive<String>, String> {
        Ok(Sensitive::new(format!("{}-minted", seed.expose())))
    }
}

/// Each decision depends on a value that is withheld. `suffix` makes a later version.
fn build(config: Config, suffix: &'static str) -> App {
    let salt = config.salt.clone();
    let derive = with(&salt, move |source: Arc<Secret>, cx, salt| async move {
        let password = text(&source, "password");
        let token = cx.effect("mint", Sensitive::new(format!("{password}{}", salt.expose())), Vault::mint).await?;
        let copy = cx.apply(&secret("derived", json!({"token": format!("{}{suffix}", token.expose())}))).await?;
        let cached = cx.get::<Secret>("derived")?.ok_or("a handler reads its own writes")?;
        cx.apply(&config_map("length", &(text(&copy, "token").len() + text(&cached, "token").len()).to_string()))
            .await?;
        Err(Error::terminal(format!("{password} is too weak")))
    });
    let controller =
        Controller::new("derive").labels("source").reads::<Secret>().writes::<ConfigMap>().reconcile(derive);
    App::new("vault", &config).service(async || Ok(Vault)).controller(controller)
}

fn key(letter: u8) -> SealingKey {
    SealingKey::new(&[letter; 32]).unwrap()
}

#[tokio::test]
async fn a_replay_with_the_key_is_complete_and_still_shows_no_secret() {
    let Some(scene) = Scene::new().await else { return };
    let config = Config { salt: Sensitive::new(format!("salt-{MARKER}")) };
    let source = json!({"metadata": {"labels": {"source": CANARY}}, "stringData": {"password": MARKER}});
    scene.apply::<Secret>("source", source).await;
    for runs in 1..=2 {
        let engine = scene.start_with(build(config.clone(), ""), scene.options().key(key(b'a'))).await;
        until("it has run", || scene.log.lines("is too weak").len() == runs).await;
        engine.shutdown().await;
    }
    assert_withheld(&scene);

    let export = scene.state.beside("export", "");
    operator(&["journal", "export", scene.state.path(), "-o", &export]).exits(0);
    for path in [scene.state.path(), &export] {
        let replay =
            |suffix| Replay::open(path).unwrap().key(key(b'a')).run(move |config| build(config, suffix)).unwrap();
        let (same, changed) = (replay(""), replay("!"));
        assert_eq!([same.runs, same.identical, same.used_placeholders, changed.diverged], [2, 2, 0, 2], "{same:#?}");
        let report = format!("{changed:?}");
        assert!(report.contains("differs in a sealed value") && !report.contains(MARKER), "{report}");
        assert_eq!(Replay::open(path).unwrap().run(|config| build(config, "")).unwrap().unverifiable, 2);
        let wrong = Replay::open(path).unwrap().key(key(b'b')).run(|config| build(config, ""));
        assert!(matches!(wrong, Err(ReplayError::Journal(decklog_store::Error::WrongKey(_)))));
    }
}

#[tokio::test]
async fn a_key_file_is_read_as_it_is_saved_and_a_wrong_one_is_one_error() {
    let Some(scene) = Scene::new().await else { return };
    Operator::install_crds(scene.server).await;
    let secret = "c2VhbGluZy1rZXktZm9yLWEtdGVzdC1hbmQtbm8tbW9yZQ==";
    let running = Operator::synced(&scene, &["run", "--key-file", &scene.state.beside("key", secret)]).await;
    scene.apply::<Website>("shop", site(1)).await;
    converged(&scene).await;
    running.stop().await;

    let replay = |path: &str| operator(&["replay", scene.state.path(), "--key-file", path]);
    let utf16: Vec<_> = format!("\u{feff}{secret}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [format!("{secret}\n").into_bytes(), format!("\u{feff}{secret}\r\n").into_bytes(), utf16] {
        replay(&scene.state.beside("resaved", saved)).exits(0);
    }
    let wrong = scene.state.beside("wrong", secret.to_lowercase());
    let bad = [
        (&*wrong, "does not open the journal"),
        (&scene.state.beside("short", "hunter2"), "at least 32"),
        ("/dev/zero", "past the limit"),
    ];
    let journal = || {
        Vec::from_iter(scene.state.tree().into_iter().filter(|(path, _)| path.parent().unwrap().ends_with("journal")))
    };
    let before = journal();
    for (path, cause) in bad {
        let mut run = command(&["run", "--state-dir", scene.state.path(), "--key-file", path, "--kubeconfig"]);
        for refused in [replay(path), finish(run.arg(scene.proxy.kubeconfig()))] {
            let stderr = refused.exits(2).stderr;
            assert!(stderr.lines().count() == 1 && stderr.contains(cause), "{stderr}");
        }
    }
    assert!(journal() == before);
}
