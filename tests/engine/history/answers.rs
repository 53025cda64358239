//! `log`, `diff`, `why` and `stats` on histories whose answers are known.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use super::*;

/// Each link in a few words, and then the origin.
fn chain(state: &StateDir, arguments: &[&str]) -> Vec<String> {
    let chain = json_of("why", state, arguments).remove(0);
    let words = |link: &Value| match link["link"].as_str().unwrap() {
        "change" => format!("{} {}", column([link], "key")[0], column([link], "event")[0]),
        "write" => column([link], "request").remove(0),
        _ => format!("run of {}", column([link], "controller")[0]),
    };
    rows(&chain["links"]).iter().map(words).chain(column([&chain], "origin")).collect()
}

#[test]
fn why_follows_a_change_through_two_controllers_to_the_outside() {
    let state = known_history();
    let expected = [
        "default/a-upper-quoted updated",
        "apply ConfigMap default/a-upper-quoted",
        "run of quoted",
        "default/a-upper updated",
        "apply ConfigMap default/a-upper",
        "run of upper",
        "default/a updated",
        "outside",
    ];
    assert_eq!(chain(&state, &["cm/a-upper-quoted", "--field", "data.value"]), expected);
    let links = json_of("why", &state, &["cm/a-upper-quoted"]).remove(0)["links"].take();
    assert_eq!(links[0]["fields"], json!([{"field": "data.value", "old": "'ONE!'!", "new": "'TWO!'!"}]));
    assert_eq!(links[2]["reads"][0]["what"], "ConfigMap default/settings");

    let by_label = chain(&state, &["cm", "a-upper", "--field", "metadata.labels"]);
    assert_eq!([&by_label[0], &by_label[3]], ["default/a-upper created", "default/a created"]);
    let earlier = (links[6]["position"].as_u64().unwrap() - 1).to_string();
    assert_eq!(chain(&state, &["cm/a-upper", "--at", &earlier]), by_label);
    assert_eq!(chain(&state, &["cm/c"]), ["default/c removed", "outside"]);
    journal("why", &state, &["cm/a", "--field", "data.nothing"]).exits(1);
}

#[test]
fn why_does_not_blame_a_write_that_changed_nothing() {
    let state = recorded(pipeline, async |sim| {
        put(sim, "a", "one").await?;
        sim.patch::<ConfigMap>("a-upper", json!({"data": {"note": "mine"}})).await
    });
    assert_eq!(chain(&state, &["cm/a-upper", "--field", "data.note"]), ["default/a-upper updated", "outside"]);
}

#[test]
fn why_sees_through_a_lost_answer_and_a_retry() {
    let state = recorded(pipeline, async |sim| {
        sim.inject(decklog::sim::Fault::LostWriteAnswer, "a-upper-quoted");
        put(sim, "a", "one").await
    });
    let links = json_of("why", &state, &["cm/a-upper-quoted"]).remove(0)["links"].take();
    assert_eq!((&links[1]["is_certain"], &rows(&links).last().unwrap()["key"]), (&json!(false), &json!("default/a")));

    let state = recorded(pipeline, async |sim| {
        sim.inject(decklog::sim::Fault::Conflict, "a-upper");
        put(sim, "a", "one").await
    });
    assert_eq!(chain(&state, &["cm/a-upper"])[2..], ["run of upper", "run of upper", "default/a created", "outside"]);
}

#[test]
fn why_crosses_clusters() {
    let mirror = || {
        let copy = async |map: Arc<ConfigMap>, cx: Context| {
            cx.cluster("east").apply(&config_map("copy", value(&map))).await.map(|_| Action::done())
        };
        let east = Watch::<ConfigMap>::new().clusters(decklog::Clusters::Named("east".into()));
        app(Controller::new("mirror").labels("stage=source").watch(east).reconcile(copy))
    };
    let scenario = Scenario::new("mirror", mirror, async |sim| put(sim, "a", "one").await).cluster("east");
    let state = StateDir::new();
    scenario.trial(0, &[]).save(state.path().as_ref()).unwrap();
    let expected = [
        "default/copy@east created",
        "apply ConfigMap default/copy@east",
        "run of mirror",
        "default/a created",
        "outside",
    ];
    assert_eq!(chain(&state, &["cm/copy", "--cluster", "east"]), expected);
}

#[test]
fn diff_lists_what_changed_between_two_moments() {
    let state = known_history();
    let edit = json_of("why", &state, &["cm/a"])[0]["links"][0].take();
    let before = (edit["position"].as_u64().unwrap() - 10).to_string();
    let changes = journal("diff", &state, &["configmaps", "-l", "stage=source", "--from", &before, "--json"])
        .exits(1)
        .json_lines();
    assert_eq!(
        (column(&changes, "key"), column(&changes, "change")),
        (vec!["default/a".into(), "default/c".into()], vec!["updated".into(), "deleted".into()])
    );
    assert_eq!(changes[0]["fields"], json!([{"field": "data.value", "old": "one", "new": "two"}]));
    assert_eq!(journal("diff", &state, &["cm/b", "--from", &before]).exits(0).stdout, "");
    assert_eq!(journal("diff", &state, &["cm/b", "--from", "1"]).exits(1).stdout, "ConfigMap default/b was created\n");
    let time = (edit["time"].as_str().unwrap().parse::<decklog::jiff::Timestamp>().unwrap() - SECOND).to_string();
    let text = journal("diff", &state, &["cm/a-upper", "--from", &time]).exits(1).stdout;
    assert_eq!(text, "ConfigMap default/a-upper was updated\n  data.value: \"ONE!\" -> \"TWO!\"\n");
}

#[test]
fn stats_rank_the_busy_the_slow_the_failing_and_the_looping() {
    let with_loop = || {
        let count = async |map: Arc<ConfigMap>, cx: Context| {
            let next = (value(&map).parse::<u32>()? + 1).min(12);
            cx.patch::<ConfigMap>(cx.key(), kube::api::Patch::Merge(json!({"data": {"value": next.to_string()}})))
                .await?;
            Ok(Action::done())
        };
        pipeline().controller(Controller::new("counter").labels("stage=count").reconcile(count))
    };
    let state = recorded(with_loop, async |sim| {
        for (name, text) in [("slow", "slow"), ("bad", "broken"), ("bad", "hopeless")] {
            put(sim, name, text).await?;
        }
        let mut counter = config_map("loop", "0");
        counter.metadata.labels = Some([("stage".into(), "count".into())].into());
        sim.apply(&counter).await
    });
    let stats = json_of("stats", &state, &[]).remove(0);
    let first =
        |ranking: &str| (column([&stats[ranking][0]], "key").remove(0), stats[ranking][0]["count"].as_u64().unwrap());
    assert_eq!(first("busiest"), ("default/loop".into(), 13));
    assert_eq!((first("hot_loops"), rows(&stats["hot_loops"]).len()), (("default/loop".into(), 12), 1));
    assert_eq!((first("slowest").0, first("slowest").1 / 1000), ("default/slow".into(), 7));
    let failures = state.runs().iter().filter(|run| run.start.key.name() == "bad").count() as u64;
    assert_eq!(first("failing"), ("default/bad".into(), failures));
    assert_eq!(stats["runs"]["upper"]["failed"], failures - 1);
    let bytes: u64 = stats["bytes"].as_object().unwrap().values().map(|bytes| bytes.as_u64().unwrap()).sum();
    assert_eq!(bytes + 24, state.segment().metadata().unwrap().len());
    assert_eq!(json_of("stats", &state, &["--controller", "counter"])[0]["runs"], json!({"counter": {"done": 13}}));
}

#[test]
fn log_filters_agree_with_the_whole_log() {
    let state = recorded(pipeline, async |sim| {
        // Enough for many blocks, most of which a question about one object passes over.
        for number in 0..20 {
            put(sim, &format!("n{number}"), if number == 7 { "hopeless" } else { "fine" }).await?;
        }
        Ok(())
    });
    let all = json_of("log", &state, &[]);
    let of_runs = |is_wanted: &dyn Fn(&Value) -> bool| {
        let runs: Vec<_> =
            all.iter().filter(|line| line["record"] == "run" && is_wanted(line)).map(|line| &line["run"]).collect();
        assert!(!runs.is_empty());
        column(all.iter().filter(|line| runs.contains(&&line["run"])), "position")
    };
    let filtered = |arguments: &[&str]| {
        column(json_of("log", &state, arguments).iter().filter(|line| line["run"].is_u64()), "position")
    };
    assert_eq!(filtered(&["--controller", "quoted"]), of_runs(&|run| run["controller"] == "quoted"));
    assert_eq!(filtered(&["--outcome", "failed"]), of_runs(&|run| run["name"] == "n7"));
    assert_eq!(filtered(&["cm/n3", "-n", "default"]), of_runs(&|run| run["name"] == "n3"));
    assert_eq!(filtered(&["--kind", "configmap", "--cluster", "east"]), [""; 0]);

    let run = all.iter().filter(|line| line["record"] == "run").nth(9).unwrap();
    let (id, time) = (run["run"].to_string(), run["time"].as_str().unwrap());
    assert_eq!(filtered(&["--run", &id]), of_runs(&|other| other == run));
    assert_eq!(
        filtered(&["--since", &id, "--until", time, "--controller", run["controller"].as_str().unwrap()]),
        of_runs(&|other| other == run)
    );
    assert!(journal("log", &state, &["--run", &id]).exits(0).stdout.contains("           kind: ConfigMap\n"));

    let copy = column(&json_of("log", &state, &["cm/n3-upper-quoted"]), "record");
    assert!(
        ["request", "answer", "changed"].iter().all(|record| copy.contains(&record.to_string()))
            && !copy.contains(&"run".into()),
        "{copy:?}"
    );
    assert!(journal("log", &state, &["dep/web"]).exits(2).stderr.contains("no kind \"dep\"; it has configmaps"));
    assert!(journal("log", &state, &["--run", "2"]).exits(2).stderr.contains("no run 2"));
}

#[test]
fn no_command_passes_on_a_control_character() {
    let state = recorded(pipeline, async |sim| {
        put(sim, "a", "one").await?;
        put(sim, "a", "\u{1b}[2J\u{9b}\u{7}\u{7f}\r\nend").await
    });
    let run = json_of("why", &state, &["cm/a-upper"])[0]["links"][2]["run"].to_string();
    let commands: [(&str, &[&str]); 5] = [
        ("get", &["cm/a"]),
        ("get", &["cm"]),
        ("why", &["cm/a-upper"]),
        ("log", &["--run", &run]),
        ("diff", &["cm/a", "--from", "20"]),
    ];
    for ((command, arguments), format) in
        commands.iter().flat_map(|command| [(command, &[][..]), (command, &["--json"])])
    {
        let printed = journal(command, &state, &[arguments, format].concat()).stdout;
        assert!(
            printed.contains("[2J") && !printed.contains(|c: char| c.is_control() && c != '\n'),
            "{command}: {printed:?}"
        );
    }
}

#[tokio::test]
async fn log_follows_a_live_engine_and_ends_with_its_pipe() {
    let Some(scene) = Scene::new().await else { return };
    let engine = scene.start(app(observer(&Seen::new()))).await;
    until("the journal has its caches", || journal("log", &scene.state, &["cm"]).code == Some(0)).await;
    let mut follower =
        command(&["journal", "log", scene.state.path(), "cm/late", "--follow"]).stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    scene.put("late", "1").await;
    let line =
        tokio::task::spawn_blocking(|| lines.map(Result::unwrap).find(|line| line.contains("outcome"))).await.unwrap();
    assert!(line.unwrap().ends_with(": done"));
    scene.put("late", "2").await;
    let ended = async || follower.try_wait()?.ok_or_else(|| anyhow::anyhow!("it runs"));
    assert_eq!(eventually("the follower has ended", ended).await.code(), Some(0));
    follower.wait().unwrap();
    engine.shutdown().await;
}
