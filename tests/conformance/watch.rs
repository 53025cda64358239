//! A watch that is open while the objects change.

use std::time::Duration;

use decklog_cluster::Cluster;
use decklog_tests::Server;
use serde_json::Value;

use crate::{compare::differences, script::Step, side::Side};

async fn events(mut side: Side, watch: &str) -> Value {
    side.run(&Step::parse("POST ns/$ns")).await;
    side.run(&Step::parse("GET svc")).await;
    let (mut writer, watch) = (side.clone(), Step::parse(watch));
    let write = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        writer.run(&Step::parse("POST svc/a {spec: {$port}}")).await;
    };
    tokio::join!(side.run(&watch), write).0
}

#[tokio::test]
async fn a_live_watch_gets_events_and_then_a_bookmark() {
    let Some(server) = Server::shared().await else { return };
    let compare = async |verb: &str| {
        let namespace = verb.to_lowercase();
        let watch = format!("{verb} svc?resourceVersion=$list&allowWatchBookmarks=true&timeoutSeconds=8");
        let run = |client| events(Side::new(client, &namespace), &watch);
        let (real, embedded) = tokio::join!(run(server.client()), run(Cluster::new(0).client()));
        assert_eq!([&real["body"][0]["type"], &real["body"][1]["type"]], ["ADDED", "BOOKMARK"]);
        assert_eq!(differences("", Some(&real), Some(&embedded)), [""; 0]);
    };
    tokio::join!(compare("WATCH"), compare("WATCHMETA"));
}
