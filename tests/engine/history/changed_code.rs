//! What `replay` and `replay --simulate` say about another version of an app.

use decklog::{
    Predicate,
    replay::{Filter, Replay},
    sim::Rehearsal,
};

use super::*;

fn lowercase() -> App {
    app(stage("source", "upper", str::to_lowercase)).controller(stage("upper", "quoted", |text| format!("'{text}'")))
}

#[test]
fn differences_are_grouped_filtered_and_ignored() {
    let state = known_history();
    let replay = |narrow: &dyn Fn(Replay) -> Replay| {
        narrow(Replay::open(state.path()).unwrap()).run(|(): ()| lowercase()).unwrap()
    };
    let runs = state.runs();
    let upper: Vec<_> = runs.iter().filter(|run| &*run.start.controller == "upper").collect();

    let summary = replay(&|all| all);
    let expected = format!("{} runs of upper would now change `data.value` in apply ConfigMap", upper.len());
    assert_eq!(summary.groups.iter().map(ToString::to_string).collect::<Vec<_>>(), [expected]);
    assert_eq!(summary.groups[0].field.as_ref().unwrap().to_string(), r#"data.value: "ONE!" -> "one!""#);
    assert_eq!(replay(&|all| all.ignore("data")).identical, runs.len() as u64);
    assert_eq!(replay(&|all| all.ignore("data.other")).diverged, upper.len() as u64);

    let quoted = replay(&|all| all.filter(Filter { controller: Some("quoted".into()), ..Filter::default() }));
    assert_eq!((quoted.identical, quoted.diverged), ((runs.len() - upper.len()) as u64, 0));
    let one = replay(&|all| all.filter(Filter { run: Some(upper[2].id), ..Filter::default() }));
    assert_eq!((one.runs, one.groups[0].example.run), (1, upper[2].id));
}

/// What an app writes when the known history's outside changes are played to it.
fn rehearse(app: fn() -> App) -> Vec<String> {
    let state = known_history();
    let rehearsed = Rehearsal::open(state.path()).unwrap().run(app).unwrap();
    assert!(
        rehearsed.refused.is_none() && rehearsed.trial.problem.is_none(),
        "{:?} {:?}",
        rehearsed.refused,
        rehearsed.trial.problem
    );
    let writes =
        rehearsed.writes().unwrap().map(Result::unwrap).filter(|write| write.request.key.name().ends_with("upper"));
    let value = |body: &str| serde_json::from_str::<Value>(body).unwrap()["data"]["value"].to_string();
    writes.map(|write| format!("{}={}", write.request.key.name(), value(&write.request.body))).collect()
}

#[test]
fn a_simulation_shows_a_change_to_triggers_that_replay_cannot_see() {
    let deaf = || {
        let upper = stage("source", "upper", str::to_uppercase).when(Predicate::labels_changed());
        app(upper).controller(stage("upper", "quoted", |text| format!("'{text}'")))
    };
    let expected = [r#"a-upper="ONE!""#, r#"b-upper="SLOW!""#, r#"c-upper="BRIEF!""#, r#"a-upper="TWO!""#];
    assert_eq!(rehearse(pipeline), expected);
    assert_eq!(rehearse(deaf), expected[..3]);
    known_history().assert_replays(deaf);
}

#[test]
fn an_operator_that_never_ran_there_is_simulated_on_an_imported_history() {
    let site = |replicas| {
        let spec = json!({"host": "shop.example.org", "image": "nginx", "replicas": replicas});
        json!({"apiVersion": "example.decklog.dev/v1", "kind": "Website", "metadata": {"name": "shop", "namespace": "web"}, "spec": spec})
    };
    let state = StateDir::new();
    let events = state.beside(
        "events",
        format!(
            "{}\n{}\n",
            json!({"type": "ADDED", "object": site(1)}),
            json!({"type": "MODIFIED", "object": site(4)})
        ),
    );
    operator(&["journal", "import", &events, "--state-dir", state.path()]).exits(0);

    let text = operator(&["replay", state.path(), "--simulate", "--call-services", "--", "--zone", "example.org"])
        .exits(0)
        .stdout;
    let expected = [
        "1 write would create a Deployment",
        "1 write would create a Service",
        "such as web/shop: spec.replicas: 1 -> 4",
    ];
    assert!(expected.iter().all(|line| text.contains(line)), "{text}");

    // No real service is called unless that is asked for.
    let counts = operator(&["replay", state.path(), "--simulate", "--json"]).exits(0).json_lines().pop().unwrap();
    assert_eq!((&counts["played"], &counts["writes"]), (&json!(2), &json!(0)));
    assert!(counts["failing"][0]["outcome"].as_str().unwrap().contains("has no model"), "{counts}");
}
