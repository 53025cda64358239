//! The harness runs from end to end, which includes its check that every contender did the same work.
#![cfg(target_os = "linux")]

use std::{fs, process::Command};

use serde_json::{Value, json};

fn rows(args: &[&str]) -> Vec<Value> {
    let mut harness = Command::new(env!("CARGO_BIN_EXE_decklog-benches"));
    // Cargo has built the contender already.
    let output =
        harness.env_remove("CARGO").args(["--quick", "--json", "--objects", "300"]).args(args).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect()
}

#[test]
fn every_case_gives_its_rows_on_a_small_input() {
    let rows = rows(&[]);
    // Sixteen rows need a real server, which may not be installed.
    assert!([29, 45].contains(&rows.len()), "{}", rows.len());
    for row in rows {
        assert!(row["met"].is_boolean(), "{row}");
        if row["target_is"] == "count" {
            // The peer applies in every run, so none would mean that the server's count was misread.
            assert!(row["ours"].is_number() && row["peer"].as_f64().unwrap() >= 1.0, "{row}");
        } else {
            assert!(row["ratio"].as_f64().unwrap() > 0.0, "{row}");
        }
    }
}

#[test]
fn a_users_own_pods_can_be_the_input() {
    let scratch = tempfile::tempdir().unwrap();
    let [file, state] = ["pod.json", "state"].map(|name| scratch.path().join(name).to_str().unwrap().to_owned());
    let spec = json!({"containers": [{"name": "web", "image": "web:1", "args": ["~/start"]}]});
    let pod =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web", "namespace": "shop"}, "spec": spec});
    fs::write(&file, pod.to_string()).unwrap();
    let mut import = Command::new(env!("CARGO_BIN_EXE_decklog-benches"));
    import.env("DECKLOG_BENCH_COMMAND_LINE", "1").args(["journal", "import", &file, "--state-dir", &state]);
    assert!(import.output().unwrap().status.success());
    let watched = rows(&["--case", "journal", "--journal", &state])[0]["peer"].as_f64().unwrap();
    assert!((300.0..500.0).contains(&watched), "an event took {watched} bytes");
}
