//! Two replicas of the tutorial operator under load, with client-go's timings, through each way of losing the leader.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Instant,
};

use decklog::{
    jiff::{SignedDuration, Timestamp},
    replay::Replay,
};
use decklog_tests::Proxy;

use crate::{
    support::*,
    websites::{Website, converged, site},
};

const SITES: usize = 10;

/// One replica's state directory, and its own way to the server.
struct Seat {
    proxy: Proxy,
    state: StateDir,
}

impl Seat {
    async fn start(&self, scene: &Scene<'_>) -> Operator {
        let mut command = command(&["run", "--leader-elect", "--lease-namespace", &scene.namespace]);
        command.args(["-n", &scene.namespace, "--state-dir", self.state.path()]);
        let replica = Operator::of(command.arg("--kubeconfig").arg(self.proxy.kubeconfig()));
        replica.log.line("caches synced").await;
        replica
    }

    /// The writes that have reached the proxy, other than those of the Lease.
    fn writes(&self) -> usize {
        self.proxy.requests(Match::writes()).len() - self.proxy.requests(Match::writes().resource("leases")).len()
    }

    async fn until_writing(&self) {
        let before = self.writes();
        until("the replica writes", || self.writes() > before + 5).await;
    }

    /// From each election until the deadline of that term, or its last record.
    fn terms(&self) -> Vec<(Timestamp, Timestamp)> {
        let mut terms = Vec::new();
        for entry in self.state.entries() {
            match entry.record {
                Record::Elected(_) => terms.push((entry.time, entry.time)),
                Record::RunStarted(_) => terms.last_mut().expect("only a leader runs anything").1 = entry.time,
                _ => {}
            }
        }
        terms
    }
}

#[tokio::test]
async fn one_replica_acts_at_a_time_and_no_work_is_lost() {
    let Some(scene) = Scene::new().await else { return };
    Operator::install_crds(scene.server).await;
    let [a, b] = [(); 2].map(|()| Seat { proxy: Proxy::start(scene.server), state: StateDir::new() });
    let is_over = AtomicBool::new(false);
    let load = async {
        for step in (0..).take_while(|_| !is_over.load(Ordering::Relaxed)) {
            scene.apply::<Website>(&format!("site-{}", step % SITES), site(1 + step % 7)).await;
            tokio::time::sleep(SECOND / 10).await;
        }
    };
    let faults = async {
        let first = a.start(&scene).await;
        a.until_writing().await;
        let second = b.start(&scene).await;
        a.until_writing().await;
        assert_eq!(b.proxy.requests(Match::writes()).len(), 0, "a standby writes nothing");

        first.stop().await;
        let stopped = a.state.entries().last().unwrap().time;
        b.until_writing().await;
        assert!(b.terms()[0].0.duration_since(stopped) < SignedDuration::from_secs(3));
        let first = a.start(&scene).await;

        second.signal("STOP");
        first.log.line("became the leader").await;
        let frozen = b.writes();
        second.signal("CONT");
        second.log.line("no longer the leader").await;
        a.until_writing().await;
        assert_eq!(b.writes(), frozen, "a thawed leader writes nothing");

        // Only its Lease is cut off, so that a late write would arrive.
        let (cut, began) = (a.proxy.always(Match::any().resource("leases"), Fault::Stall), Instant::now());
        first.log.line("was not renewed in time").await;
        assert!(began.elapsed() > 7 * SECOND, "it gave up early");
        tokio::time::sleep(SECOND).await;
        let cut_off = a.writes();
        b.until_writing().await;
        assert_eq!(a.writes(), cut_off, "a leader that cannot renew writes nothing after its deadline");
        cut.clear();

        b.proxy.refuse_connections();
        a.until_writing().await;
        b.proxy.accept_connections();

        drop(first);
        b.until_writing().await;
        is_over.store(true, Ordering::Relaxed);
        second
    };
    let ((), last) = tokio::join!(load, faults);
    converged(&scene).await;
    last.stop().await;

    let mut terms = [a.terms(), b.terms()].concat();
    terms.sort();
    assert!(terms.len() == 6 && terms.windows(2).all(|pair| pair[0].1 < pair[1].0), "{terms:#?}");
    operator(&["replay", a.state.path(), "--with", b.state.path()]).exits(0);
}

#[tokio::test]
async fn the_journal_tools_follow_a_change_into_the_journal_of_the_replica_that_made_it() {
    let Some(scene) = Scene::new().await else { return };
    Operator::install_crds(scene.server).await;
    let [a, b, late] = [(); 3].map(|()| Seat { proxy: Proxy::start(scene.server), state: StateDir::new() });
    let first = a.start(&scene).await;
    first.log.line("became the leader").await;
    let second = b.start(&scene).await;
    for replicas in [1, 4] {
        scene.apply::<Website>("shop", site(replicas)).await;
        converged(&scene).await;
    }
    first.stop().await;
    until("the standby has taken over", || b.state.runs().iter().any(|run| run.outcome.is_some())).await;
    second.stop().await;

    let why = |more: &[&str]| {
        operator(&[&["journal", "why", b.state.path(), "deploy/shop", "--field", "spec.replicas"], more].concat())
            .exits(0)
            .stdout
    };
    assert!(!why(&[]).contains("by the write"), "{}", why(&[]));
    let story = why(&["--with", a.state.path()]);
    let write = story.lines().find(|line| line.contains("by the write: apply Deployment"));
    assert!(write.is_some_and(|line| line.ends_with(a.state.path())) && story.contains("because Website"), "{story}");

    // Its first run applies the same Deployment, which changes nothing.
    let third = late.start(&scene).await;
    until("it has run", || late.state.runs().iter().any(|run| run.outcome.is_some())).await;
    third.stop().await;
    assert_eq!(why(&["--with", a.state.path(), "--with", late.state.path()]), story);

    let both = b.state.beside("both.dlog", "");
    operator(&["journal", "export", b.state.path(), "--with", a.state.path(), "-o", &both]).exits(0);
    let retold = operator(&["journal", "why", &both, "deploy/shop", "--field", "spec.replicas"]).exits(0).stdout;
    assert_eq!(
        retold,
        story.replace(b.state.path(), &format!("{both}#1")).replace(a.state.path(), &format!("{both}#2"))
    );
    let replayed = operator(&["replay", &both, "--json"]).exits(0).json_lines();
    let runs = [&b, &a].map(|seat| json!(seat.state.runs().len()));
    assert_eq!(Vec::from_iter(replayed.iter().map(|summary| summary["runs"].clone())), runs);
    assert!(Replay::open(&both).is_err_and(|error| error.to_string().contains("several replicas")));
    assert_eq!(operator(&["replay", &format!("{both}#2"), "--json"]).exits(0).json_lines(), replayed[1..]);
    assert!(operator(&["journal", "log", &both, "--since", "7"]).exits(2).stderr.contains("give a time"));

    let script = r#"const chosen = [];
        for (const journal of [0, 1]) {
            location.hash = hashOf(page.runs.findLast((run) => run.journal === journal));
            await showChosen();
            chosen.push(texts("section#details h2")[0]);
        }
        const changes = Object.values(await unpack(page.journals[0].changes[0]));
        const author = authorOf(changes.find((change) => change.object.startsWith("Deployment") && change.author.id));
        return { chosen, runs: page.runs.length, author: author[1].hash };"#;
    let Some(seen) = in_browser(&b.state, &["--with", a.state.path()], script) else { return };
    assert_eq!(seen["runs"], a.state.runs().len() + b.state.runs().len(), "{seen}");
    for (number, seat) in [(1, &b), (2, &a)] {
        let heading = seen["chosen"][number - 1].as_str().unwrap();
        assert!(
            heading.starts_with(&format!("Run {} of ", seat.state.runs().last().unwrap().id))
                && heading.contains(&format!("({number}) for")),
            "{seen}"
        );
    }
    assert!(seen["author"].as_str().unwrap().ends_with("&journal=2"), "{seen}");
}
