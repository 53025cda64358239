//! `journal report`, in headless Chromium.

use std::sync::Arc;

use decklog::jiff::Timestamp;
use decklog_store::{Entry, Kind, RunStart, journal::Segment, storage::Directory};

use super::*;

#[test]
fn a_chosen_run_shows_its_triggers_steps_diffs_and_causes_as_text() {
    const MARKUP: &str = "</script><img src=x onerror=\"document.title='taken'\">";
    let state = recorded(pipeline, async |sim| {
        put(sim, "a", "one").await?;
        put(sim, "bad", "hopeless").await?;
        put(sim, "a", MARKUP).await
    });
    let run = json_of("why", &state, &["cm/a-upper-quoted"])[0]["links"][2]["run"].take();
    let script = format!(
        r#"type("failed");
        const failed = texts("ol#list span[title]");
        type("");
        location.hash = "run={run}";
        await showChosen();
        return {{ failed, lanes: page.lanes, heading: texts("section#details h2"), triggers: texts(".triggers > li"),
            steps: texts(".step"), diffs: texts(".steps .fields"), causes: texts(".causes > li"),
            images: document.images.length, title: document.title }};"#
    );
    let Some(seen) = in_browser(&state, &[], &script) else { return };
    assert_eq!(
        (&seen["failed"], &seen["lanes"]),
        (&json!(["ConfigMap default/bad"]), &json!(["quoted", "upper"])),
        "{seen}"
    );
    assert_eq!(seen["heading"], json!([format!("Run {run} of quoted for ConfigMap default/a-upper")]));
    assert_eq!(seen["steps"], json!(["read", "request", "answer"]));
    let text = |part: &str, index: usize| seen[part][index].as_str().unwrap();
    assert!(text("triggers", 0).starts_with("ConfigMap default/a-upper was updated by run "), "{seen}");
    assert!(text("diffs", 0).starts_with(r#"data.value: "'ONE'" "'</SCRIPT>"#), "{seen}");
    assert!(text("causes", 1).starts_with("ConfigMap default/a was updated from outside"), "{seen}");
    assert!(text("causes", 1).contains(&json!(MARKUP).to_string()), "{seen}");
    assert_eq!((&seen["images"], &seen["title"]), (&json!(0), &json!("Decklog report")));
}

#[test]
fn a_hundred_thousand_runs_can_be_searched_zoomed_and_clicked() {
    const RUNS: u64 = 100_000;
    let state = StateDir::new();
    let (directory, kind) = (Directory::take(state.path().as_ref()).unwrap(), Kind::namespaced("v1", "Pod", "pods"));
    let run = |number: u64| {
        let (key, controller) = (Key::new("shop", &format!("pod-{}x", number % 5000)), Arc::from("pods"));
        let start = RunStart { controller, kind: kind.clone(), key, triggers: vec![Trigger::Resync], delivery: None };
        [Record::RunStarted(Box::new(start)), Record::RunEnded { run: 2 * number + 1, outcome: Outcome::Done }]
    };
    let entry =
        |(position, record)| Entry::new(position, Timestamp::from_millisecond(position as i64).unwrap(), record);
    let entries: Vec<_> = (1..).zip((0..RUNS).flat_map(run)).map(entry).collect();
    Segment::create(&directory, 1, Timestamp::UNIX_EPOCH).unwrap().append(&entries, drop).unwrap();

    let script = r#"const counts = [parseInt(byId("count").textContent)];
        type("pod-4321x");
        counts.push(parseInt(byId("count").textContent));
        type("");
        for (let turn = 0; turn < 8; turn++) point("wheel", canvas.clientWidth - 100, 10, { deltaY: -300 });
        counts.push(parseInt(byId("count").textContent));
        point("pointerdown", 600, 10);
        point("pointerup", 600, 10);
        await showChosen();
        return { counts, run: page.chosen.id, triggers: texts(".triggers > li"), nodes: document.querySelectorAll("*").length };"#;
    let Some(seen) = in_browser(&state, &[], script) else { return };
    assert_eq!(
        (&seen["counts"][0], &seen["counts"][1], &seen["triggers"]),
        (&json!(RUNS), &json!(20), &json!(["resync"])),
        "{seen}"
    );
    assert!(
        (20..50).contains(&seen["counts"][2].as_u64().unwrap()) && seen["run"].as_u64().unwrap() > 170_000,
        "{seen}"
    );
    assert!(seen["nodes"].as_u64().unwrap() < 2000, "{seen}");
}
