//! `journal export`.

use decklog::replay::{Replay, Summary, assert_identical};

use super::*;

fn export(state: &StateDir, arguments: &[&str]) -> String {
    let file = state.beside("export.decklog", "");
    journal("export", state, &[arguments, &["-o", &file]].concat()).exits(0);
    operator(&["journal", "verify", &file]).exits(0);
    file
}

fn replay(file: &str, app: fn() -> App) -> Summary {
    Replay::open(file).unwrap().run(|(): ()| app()).unwrap()
}

#[test]
fn an_export_of_an_object_has_its_runs_and_what_they_read_and_no_more() {
    let state = known_history();
    let file = export(&state, &["cm/a-upper"]);
    assert_identical(&file, |(): ()| pipeline());
    let runs = state.runs().into_iter().filter(|run| ["a", "a-upper"].contains(&run.start.key.name()));
    assert_eq!(replay(&file, pipeline).runs, runs.count() as u64);
    let list: Value =
        serde_json::from_str(&operator(&["journal", "get", &file, "cm", "--json"]).exits(0).stdout).unwrap();
    assert_eq!(
        column(rows(&list["items"]).iter().map(|map| &map["metadata"]), "name"),
        ["a", "a-upper", "a-upper-quoted", "settings"]
    );
}

#[test]
fn a_new_read_of_what_was_left_out_is_unverifiable_and_never_empty() {
    let nosy = || {
        let peek = async |_, cx: Context| cx.get::<ConfigMap>("b").map(|_| Action::done());
        app(Controller::<ConfigMap>::new("upper").labels("stage=source").owns::<ConfigMap>().reconcile(peek))
    };
    let state = known_history();
    let file = export(&state, &["cm/a", "--controller", "upper"]);
    let summary = replay(&file, nosy);
    assert!(summary.runs > 0 && summary.unverifiable == summary.runs, "{summary}");
    assert!(std::panic::catch_unwind(|| assert_identical(&file, |(): ()| nosy())).is_err());
}

#[test]
fn an_export_of_a_time_range_starts_from_the_state_then_and_finishes_its_runs() {
    let state = known_history();
    let runs = state.runs();
    let (since, until) = (runs[3].id, runs.iter().rfind(|run| run.start.key.name() == "b").unwrap().id);
    let file = export(&state, &["--since", &since.to_string(), "--until", &until.to_string()]);
    let expected = runs.iter().filter(|run| (since..=until).contains(&run.id)).count() as u64;
    assert_eq!((replay(&file, pipeline).runs, replay(&file, pipeline).identical), (expected, expected));
    let at = ["cm/settings", "--at", &until.to_string()];
    assert_eq!(
        operator(&[&["journal", "get", &file], &at[..]].concat()).exits(0).stdout,
        journal("get", &state, &at).exits(0).stdout
    );
}

#[test]
fn an_export_goes_through_a_pipe_and_one_that_is_cut_off_says_so() {
    let state = known_history();
    let piped = command(&["journal", "export", state.path(), "-o", "-"]).output().unwrap().stdout;
    assert_eq!(replay(&state.beside("whole", &piped), pipeline).identical, state.runs().len() as u64);
    let cut = state.beside("cut", &piped[..piped.len() / 2]);
    assert!(operator(&["journal", "log", &cut]).exits(2).stderr.contains("not a whole export"));
}

#[test]
fn a_filter_that_matches_nothing_is_an_error() {
    let state = known_history();
    let finished = journal("export", &state, &["cm/nope", "-o", &state.beside("nope", "")]);
    assert!(finished.exits(2).stderr.contains("no object or run matches"));
}

#[test]
fn a_write_from_before_the_export_is_not_blamed_on_the_outside() {
    let state = known_history();
    let log = json_of("log", &state, &["cm/a-upper"]);
    let since = log.iter().rfind(|line| line["record"] == "changed").unwrap()["position"].to_string();
    let file = state.beside("late", "");
    journal("export", &state, &["--since", &since, "-o", &file]).exits(0);
    let why = operator(&["journal", "why", &file, "cm/a-upper", "--json"]).exits(0).json_lines();
    assert!(json!(why).to_string().contains("unrecorded"), "{why:?}");
}

#[test]
fn an_export_of_an_object_spans_a_restart_and_holds_no_dictionary_made_of_others() {
    let state = recorded(pipeline, async |sim| {
        for number in 0..300 {
            sim.apply(&config_map(&format!("bulk-{number}"), &"filler ".repeat(1200))).await?;
        }
        put(sim, "a", "one").await?;
        sim.crash();
        sim.start().await;
        put(sim, "a", "two").await
    });
    let file = export(&state, &["cm/a"]);
    assert_identical(&file, |(): ()| pipeline());
    let count = |path, record| {
        operator(&["journal", "log", path, "--json"]).json_lines().iter().filter(|it| it["record"] == record).count()
    };
    assert_eq!([count(state.path(), "trained"), count(&file, "trained"), count(&file, "started")], [1, 0, 2]);
    assert!(operator(&["journal", "get", &file, "cm/a"]).exits(0).stdout.contains("value: two"));
}
