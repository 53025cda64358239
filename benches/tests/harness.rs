//! The harness runs from end to end, which includes its check that every contender did the same work.

#![cfg(target_os = "linux")]

use std::process::Command;

use serde_json::Value;

#[test]
fn every_case_gives_a_row_on_a_small_input() {
    let mut harness = Command::new(env!("CARGO_BIN_EXE_decklog-benches"));
    let output = harness.args(["--quick", "--json", "--pods", "600"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let rows: Vec<Value> =
        serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect();
    assert_eq!(rows.len(), 11);
    for row in rows {
        // The simulation's peer is a real server, which may not be installed.
        let side = if row["unit"] == "trials/s" { "ours" } else { "peer" };
        assert!(row[side].as_f64().unwrap() > 0.0, "{row}");
    }
}
