//! Reading a history, and playing it to changed code.

mod answers;
mod changed_code;
mod export;
mod import;
mod moments;
mod report;
mod walkthrough;

use decklog::{
    Error,
    sim::{Scenario, Sim},
};

use crate::support::*;

/// Copies the value of each ConfigMap labelled `stage=<from>` to `<name>-<to>`, with the suffix in `settings`.
fn stage(from: &str, to: &'static str, shape: fn(&str) -> String) -> Controller<ConfigMap> {
    let copy = async move |map: Arc<ConfigMap>, cx: Context| {
        let suffix = cx.get::<ConfigMap>("settings")?.map(|settings| value(&settings).to_owned()).unwrap_or_default();
        match value(&map) {
            "broken" => return Err("the value is broken".into()),
            "hopeless" => return Err(Error::terminal("the value is hopeless")),
            "slow" => cx.sleep(7 * SECOND).await,
            _ => {}
        }
        let mut copy = config_map("", &format!("{}{suffix}", shape(value(&map))));
        copy.metadata = cx.child(format!("{}-{to}", map.name_any()));
        copy.metadata.labels = Some([("stage".into(), to.into())].into());
        cx.apply(&copy).await?;
        Ok(Action::done())
    };
    Controller::new(to)
        .labels(format!("stage={from}"))
        .owns::<ConfigMap>()
        .reconcile(move |map, cx| async move { copy(map, cx).await })
}

/// `a` becomes `a-upper`, which becomes `a-upper-quoted`.
fn pipeline() -> App {
    app(stage("source", "upper", str::to_uppercase)).controller(stage("upper", "quoted", |text| format!("'{text}'")))
}

async fn put(sim: &Sim, name: &str, text: &str) -> Result<()> {
    let mut map = config_map(name, text);
    map.metadata.labels = (name != "settings").then(|| [("stage".into(), "source".into())].into());
    // The engine has synced by then, so it sees even the first as a change.
    sim.advance(5 * SECOND).await;
    sim.apply(&map).await?;
    sim.advance(5 * SECOND).await;
    Ok(())
}

/// The state directory that a simulation leaves.
fn recorded(app: fn() -> App, script: impl AsyncFn(&Sim) -> Result<()> + Send + Sync + 'static) -> StateDir {
    let (trial, state) = (Scenario::new("history", app, script).trial(0, &[]), StateDir::new());
    assert!(trial.problem.is_none(), "{:?}", trial.problem);
    trial.save(state.path().as_ref()).unwrap();
    state
}

/// `a` is "one" and then "two", `b` stays, and `c` comes and goes.
fn known_history() -> StateDir {
    recorded(pipeline, async |sim| {
        for (name, text) in [("settings", "!"), ("a", "one"), ("b", "slow"), ("c", "brief"), ("a", "two")] {
            put(sim, name, text).await?;
        }
        sim.delete::<ConfigMap>("c").await
    })
}

fn journal(command: &str, state: &StateDir, arguments: &[&str]) -> Finished {
    operator(&[&["journal", command, state.path()], arguments].concat())
}

fn json_of(command: &str, state: &StateDir, arguments: &[&str]) -> Vec<Value> {
    journal(command, state, &[arguments, &["--json"]].concat()).exits(0).json_lines()
}

/// One field of each of some JSON objects, as text.
fn column<'a>(rows: impl IntoIterator<Item = &'a Value>, field: &str) -> Vec<String> {
    rows.into_iter().map(|row| row[field].as_str().map_or_else(|| row[field].to_string(), Into::into)).collect()
}

fn rows(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}
