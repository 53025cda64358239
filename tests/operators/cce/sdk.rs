//! Holds the operator's traffic, and the fake, to Huawei's own Python SDK.

use std::{fs, process::Command};

use decklog_operators::cce::model::{ACCESS_KEY, PROJECT, SECRET_KEY};
use serde_json::json;

use super::fake::Fake;
use crate::support::python;

/// The fake must have served every kind of call by now.
pub(super) async fn assert_agrees(fake: &Fake) {
    let Some(python) = python("the comparison with Huawei's SDK") else { return };
    let exchanges = fake.cloud.exchanges.lock().unwrap().clone();
    let input = json!({"keys": [ACCESS_KEY, SECRET_KEY, PROJECT], "url": fake.url, "exchanges": exchanges});
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, input.to_string()).unwrap();
    let mut command = Command::new(python);
    command.arg("-c").arg(include_str!("sdk.py")).arg(file.path()).env("NO_PROXY", "*").env("no_proxy", "*");
    let output = tokio::task::spawn_blocking(move || command.output().unwrap()).await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    println!("{}", String::from_utf8_lossy(&output.stdout));
}
