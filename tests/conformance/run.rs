//! Runs scripts against both servers.

use std::{
    env,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use decklog_cluster::Cluster;
use decklog_tests::Server;
use futures::{StreamExt, stream};
use http::Request;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    compare::differences,
    script::{Script, Step},
    side::{Side, send},
};

const AT_ONCE: usize = 12;
/// The real garbage collector takes up to 30 s to notice a new kind.
const PATIENCE: Duration = Duration::from_secs(75);
/// How long the real server must keep an awaited answer.
const STEADY: Duration = Duration::from_millis(600);

/// Runs each script in a namespace of its own, or only those whose title contains `DECKLOG_SCRIPT`.
pub(crate) async fn all(server: &Server, mut scripts: Vec<Script>) {
    let definitions: Vec<Value> = serde_saphyr::from_str(include_str!("scripts/shared.yaml")).unwrap();
    for definition in &definitions {
        server.install_crd(&serde_json::from_value(definition.clone()).unwrap()).await;
    }
    scripts.retain(|script| script.title.contains(&env::var("DECKLOG_SCRIPT").unwrap_or_default()));
    let runs = stream::iter(&scripts).map(|script| one(server, &definitions, script)).buffer_unordered(AT_ONCE);
    let failures: Vec<_> = runs.collect::<Vec<_>>().await.into_iter().filter_map(Result::err).collect();
    println!("{} scripts, {} steps", scripts.len(), scripts.iter().map(|script| script.steps.len()).sum::<usize>());
    assert!(failures.is_empty(), "{} of {} scripts differ\n\n{}", failures.len(), scripts.len(), failures.join("\n\n"));
}

async fn one(server: &Server, definitions: &[Value], script: &Script) -> Result<(), String> {
    static SCRIPTS: AtomicU64 = AtomicU64::new(0);
    let number = SCRIPTS.fetch_add(1, Ordering::Relaxed);
    let (namespace, mut config) = (format!("script{number}"), server.config());
    config.default_retry = false;
    let mut real = Side::new(config.try_into().unwrap(), &namespace);
    let cluster = Cluster::with_clock(number, real.clock()).client();
    for definition in definitions {
        let created =
            send(&cluster, Request::post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions"), definition);
        assert_eq!(created.await["status"], 201);
    }
    let mut embedded = Side::new(cluster, &namespace);

    let mut report = Vec::new();
    for (index, line) in ["POST ns/$ns"].into_iter().chain(script.steps.iter().map(String::as_str)).enumerate() {
        let step = Step::parse(line);
        let (theirs, ours) = both(&mut real, &mut embedded, &step).await;
        let mut found = differences("", Some(&theirs), Some(&ours));
        if !step.expects(theirs["status"].as_u64().unwrap()) || theirs["status"] != ours["status"] {
            let summary =
                |answer: &Value| json!([answer["status"], answer["body"]["message"], answer["body"]["details"]]);
            found = vec![format!("unexpected status: real {} | embedded {}", summary(&theirs), summary(&ours))];
        }
        if !found.is_empty() {
            report.push(format!("  step {index}: {line}\n    {}", found.join("\n    ")));
            // After a refusal on both sides they are still alike, and the rest of the script is worth running.
            if [theirs, ours].iter().any(|answer| answer["status"].as_u64() < Some(300)) {
                break;
            }
        }
    }
    if report.is_empty() {
        return Ok(());
    }
    let steps = if env::var_os("DECKLOG_SCRIPT").is_some() { script.steps.join("\n") + "\n" } else { String::new() };
    Err(format!("= {}\n{steps}{}", script.title, report.join("\n")))
}

/// The real server's answer and the embedded cluster's. The real one goes first, since it sets the time.
async fn both(real: &mut Side, embedded: &mut Side, step: &Step<'_>) -> (Value, Value) {
    if step.verb == "AWAIT" {
        let ours = embedded.run(step).await;
        wait_for(real, step, &ours).await;
        return (real.run(step).await, ours);
    }
    let start = Instant::now();
    loop {
        let mut sides = (real.clone(), embedded.clone());
        let (theirs, ours) = (sides.0.run(step).await, sides.1.run(step).await);
        // A busy machine can reach a watch's timeout before its last event.
        let events = theirs["body"].as_array().zip(ours["body"].as_array()).filter(|_| step.verb.starts_with("WATCH"));
        let is_cut = events.is_some_and(|(a, b)| a.len() != b.len() && (a.starts_with(b) || b.starts_with(a)));
        if !is_cut || start.elapsed() > PATIENCE {
            (*real, *embedded) = sides;
            return (theirs, ours);
        }
    }
}

/// Polls with a copy of the side, so that states in passing take up no numbers.
async fn wait_for(real: &Side, step: &Step<'_>, wanted: &Value) {
    let (start, mut last_unlike) = (Instant::now(), Instant::now());
    while start.elapsed() < PATIENCE && last_unlike.elapsed() < STEADY {
        sleep(STEADY / 4).await;
        if real.clone().run(step).await != *wanted {
            last_unlike = Instant::now();
        }
    }
}
