//! Bad input gets one clear line and exit status 2, and nothing on disk changes.

use std::fs;

use decklog_store::{journal::FORMAT, object::MAX_BYTES};

use crate::support::*;

#[track_caller]
fn assert_refused(state: &StateDir, args: &[&str], cause: &str) {
    let before = state.tree();
    let Finished { stdout, stderr, .. } = operator(args).exits(2);
    assert!(stderr.starts_with("error: ") && stderr.contains(cause), "{args:?}: {stderr}");
    assert_eq!((stderr.lines().count(), &*stdout), (1, ""), "{args:?}: {stderr}");
    assert!(state.tree() == before, "{args:?} changed the disk");
}

#[track_caller]
fn assert_readers_refuse(state: &StateDir, path: &str, cause: &str) {
    for args in [
        &["replay", path][..],
        &["journal", "log", path],
        &["journal", "verify", path],
        &["journal", "get", path, "cm"],
    ] {
        assert_refused(state, args, cause);
    }
}

#[track_caller]
fn assert_engines_refuse(scene: &Scene<'_>, flags: &[&str], cause: &str) {
    let place = ["--state-dir", scene.state.path(), "--kubeconfig", scene.proxy.kubeconfig().to_str().unwrap()];
    for command in [&["run"][..], &["record", "cm"]] {
        assert_refused(&scene.state, &[command, &place, flags].concat(), cause);
    }
}

async fn record(scene: &Scene<'_>) {
    scene.start(app(observer(&Seen::new()))).await.shutdown().await;
}

#[test]
fn a_kubeconfig_that_is_missing_or_broken_is_named() {
    let state = StateDir::new();
    for kubeconfig in ["/no/such/file".into(), state.beside("broken", "clusters: [\n"), state.beside("empty", "")] {
        for command in [&["run"][..], &["record", "cm"]] {
            let args = [command, &["--state-dir", state.path(), "--kubeconfig", &kubeconfig]].concat();
            assert_refused(&state, &args, &format!("cannot use the kubeconfig {kubeconfig}"));
        }
    }
    assert_refused(&state, &["run", "--state-dir", state.path()], "/no/such/kubeconfig");
}

#[tokio::test]
async fn an_unknown_kind_or_context_and_a_bad_scope_are_named() {
    let Some(scene) = Scene::new().await else { return };
    let kubeconfig = scene.proxy.kubeconfig().to_str().unwrap();
    let args = ["record", "cm,gizmos", "--state-dir", scene.state.path(), "--kubeconfig", kubeconfig];
    assert_refused(&scene.state, &args, r#"the cluster has no kind "gizmos""#);
    assert_engines_refuse(&scene, &["--context", "elsewhere"], "elsewhere");
    assert_engines_refuse(&scene, &["-l", "tier in web"], "tier in web");
    assert_engines_refuse(&scene, &["-n", "My Shop"], "My Shop");
}

#[tokio::test]
async fn a_state_directory_that_another_engine_holds_is_refused() {
    let Some(scene) = Scene::new().await else { return };
    let _engine = scene.start(app(observer(&Seen::new()))).await;
    let is_synced = |entry: &decklog_store::Entry| matches!(entry.record, Record::Synced { .. });
    until("it has written all that it has", || scene.state.entries().iter().any(is_synced)).await;
    assert_engines_refuse(&scene, &[], "is held by another engine");
}

#[test]
fn a_path_that_is_no_journal_is_refused() {
    let state = StateDir::new();
    assert_readers_refuse(&state, state.path(), "No such file or directory");
    assert_readers_refuse(&state, &state.beside("notes.txt", "hello"), "is not a Decklog journal");
    for folder in [state.path().to_owned(), format!("{}/journal", state.path())] {
        fs::create_dir(folder).unwrap();
        assert_readers_refuse(&state, state.path(), "is not a Decklog journal");
    }
}

#[tokio::test]
async fn a_state_directory_that_is_a_file_is_refused() {
    let Some(scene) = Scene::new().await else { return };
    fs::write(scene.state.path(), "hello").unwrap();
    assert_engines_refuse(&scene, &[], "cannot use the state directory");
}

#[tokio::test]
async fn a_journal_of_a_newer_format_or_another_app_is_refused() {
    let Some(scene) = Scene::new().await else { return };
    record(&scene).await;
    assert_refused(&scene.state, &["replay", scene.state.path()], r#"recorded by the app "test""#);

    let mut bytes = fs::read(scene.state.segment()).unwrap();
    bytes[8..12].copy_from_slice(&(FORMAT + 1).to_le_bytes());
    let checksum = crc32fast::hash(&bytes[..20]);
    bytes[20..24].copy_from_slice(&checksum.to_le_bytes());
    fs::write(scene.state.segment(), bytes).unwrap();
    let cause = format!("has journal format {}", FORMAT + 1);
    assert_readers_refuse(&scene.state, scene.state.path(), &cause);
    assert_engines_refuse(&scene, &[], &cause);
}

#[tokio::test]
async fn a_block_past_the_limit_is_named_and_never_read() {
    let Some(scene) = Scene::new().await else { return };
    record(&scene).await;
    let mut bytes = fs::read(scene.state.segment()).unwrap();
    let header = &mut bytes[24..52];
    header[8..12].copy_from_slice(&u32::MAX.to_le_bytes());
    let checksum = crc32fast::hash(&header[..24]);
    header[24..].copy_from_slice(&checksum.to_le_bytes());
    fs::write(scene.state.segment(), bytes).unwrap();
    let report = operator(&["journal", "verify", scene.state.path()]).exits(1).stdout;
    assert!(
        report.contains("1.segment at byte 24: a block of 4294967295 bytes is past the limit of 64 MiB"),
        "{report}"
    );
}

#[tokio::test]
async fn an_object_past_the_limit_is_named_and_holds_up_no_other() {
    let Some(scene) = Scene::new().await else { return };
    // No real server stores such an object.
    let item = |name: &str, value: &str| {
        let metadata = json!({"name": name, "namespace": scene.namespace, "uid": name, "resourceVersion": "1"});
        json!({"metadata": metadata, "data": {"value": value}})
    };
    let list = json!({"metadata": {"resourceVersion": "1"}, "items": [item("huge", &"x".repeat(MAX_BYTES)), item("small", "1")]});
    scene.proxy.always(Match::lists(), Answer::status(200).body(list.to_string()));
    scene.proxy.always(Match::watches(), Fault::Stall);
    let seen = Seen::new();
    let _engine = scene.start(app(observer(&seen))).await;
    assert_eq!(seen.at_least(1).await, ["small=1"]);
    assert!(scene.log.line("past the limit of 16 MiB").await.contains(&format!("{}/huge", scene.namespace)));
}

#[test]
fn a_mistake_in_a_kubeconfig_is_located_and_not_quoted() {
    let state = StateDir::new();
    let path = state.beside("kubeconfig", "users:\n- name: a\n  user:\n    token: hush\n\tbad: 1\n");
    for command in [command(&["run"]).env("KUBECONFIG", &path), &mut command(&["run", "--kubeconfig", &path])] {
        let stderr = finish(command).exits(2).stderr;
        assert!(stderr.contains("JSON at line 4") && !stderr.contains("hush"), "{stderr}");
    }
}
