//! `record`, `journal` and `crds`, and the flags that find a cluster.

use k8s_openapi::api::core::v1::Secret;

use crate::{
    support::*,
    websites::{Website, converged, site},
};

#[tokio::test]
async fn a_recording_is_read_while_it_grows_and_prints_what_kubectl_would() {
    let Some(scene) = Scene::new().await else { return };
    let journal = |command: &str, args: &[&str]| operator(&[&["journal", command, scene.state.path()], args].concat());
    let mut noisy = config_map("a", "\u{1b}[2J\u{9b} é");
    noisy.labels_mut().insert("tier".into(), "web".into());
    noisy
        .annotations_mut()
        .extend([("plain", "a\u{202e}b"), ("lines", "\\0\u{2066}\n'c'\n")].map(|(k, v)| (k.into(), v.into())));
    scene.api().create(&Default::default(), &noisy).await.unwrap();
    scene.put("gone", "1").await;
    let recorder = Operator::synced(&scene, &["record", "cm,widgets.test.decklog.dev,Secret"]).await;
    scene.widget("w", 3).await;
    scene.apply::<Secret>("s", json!({"stringData": {"password": "hush"}})).await;
    scene.put("b", "2").await;
    scene.delete::<ConfigMap>("gone").await;
    let has = |object| journal("get", &[object]).code == Some(0);
    until("all is on disk", || has("widget/w") && has("secret/s") && !has("cm/gone")).await;

    for selection in [&["cm"][..], &["configmap", "a"], &["cm", "-l", "tier=web"], &["widgets.test.decklog.dev/w"]] {
        let theirs = scene.server.kubectl(&[&["get", "-n", &scene.namespace, "-o", "json"], selection].concat()).await;
        let theirs: Value = serde_json::from_str(&theirs).unwrap();
        let json = journal("get", &[selection, &["--json"]].concat()).exits(0).stdout;
        let yaml = journal("get", selection).exits(0).stdout;
        assert_eq!(serde_json::from_str::<Value>(&json).unwrap(), theirs);
        assert_eq!(serde_saphyr::from_str::<Value>(&yaml).unwrap(), theirs);
        assert!(!(json + &yaml).contains(['\u{1b}', '\u{9b}', '\u{202e}', '\u{2066}']));
    }
    assert!(journal("get", &["secret/s"]).stdout.contains("password: d2l0aGhlbGQ="));
    assert!(journal("get", &["cm", "gone"]).exits(1).stderr.contains("does not exist"));
    assert!(journal("get", &["pods"]).exits(2).stderr.contains("it has configmaps, secrets, widgets"));
    assert_eq!(recorder.log.lines("sled"), [""; 0]);
    recorder.stop().await;

    let (text, json) = (journal("log", &[]).exits(0).stdout, journal("log", &["--json"]).exits(0).json_lines());
    assert!(text.contains(&format!("removed    ConfigMap {}/gone", scene.namespace)), "{text}");
    assert_eq!((text.lines().count(), &json.last().unwrap()["record"]), (json.len(), &json!("stopped")));
    assert_eq!(
        journal("verify", &[]).exits(0).stdout,
        format!("{} records, 0 runs, 0 gaps, 0 damaged places\n", json.len())
    );
    assert!(operator(&["replay", scene.state.path()]).exits(0).stdout.starts_with("0 runs"));
}

#[tokio::test]
async fn run_takes_the_apps_flags_and_a_selector_and_replay_remembers_them() {
    let Some(scene) = Scene::new().await else { return };
    Operator::install_crds(scene.server).await;
    let mut chosen = site(1);
    chosen["metadata"] = json!({"labels": {"shard": "a"}});
    scene.apply::<Website>("chosen", chosen).await;
    scene.apply::<Website>("other", site(1)).await;
    let running = Operator::synced(&scene, &["run", "-l", "shard=a", "--zone", "example.org"]).await;
    running.log.line("shop.example.com is in none of our zones").await;
    running.stop().await;
    assert!(scene.state.runs().iter().all(|run| run.start.key.name() == "chosen"));

    let running = Operator::synced(&scene, &["run"]).await;
    converged(&scene).await;
    running.stop().await;
    let runs = scene.state.runs().len();
    assert!(
        operator(&["replay", scene.state.path()])
            .exits(0)
            .stdout
            .starts_with(&format!("{runs} runs: {runs} identical"))
    );
}

#[tokio::test]
async fn a_kubeconfig_is_read_as_editors_save_it() {
    let Some(scene) = Scene::new().await else { return };
    let config: Value = serde_json::from_slice(&std::fs::read(scene.proxy.kubeconfig()).unwrap()).unwrap();
    let yaml = serde_saphyr::to_string(&config).unwrap();
    let utf16: Vec<_> = format!("\u{feff}{yaml}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [format!("\u{feff}# mine\n{yaml}").replace('\n', "\r\n").into_bytes(), utf16] {
        let path = scene.state.beside("kubeconfig", saved);
        // Only a server that was reached can say that it lacks a kind.
        let args = ["record", "gizmos", "--state-dir", scene.state.path(), "--kubeconfig", &path, "--context", "test"];
        let stderr = operator(&args).exits(2).stderr;
        assert!(stderr.contains("the cluster has no kind"), "{stderr}");
    }
}
