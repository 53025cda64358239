//! What follows from how a run ends, and how runs are spaced.

use decklog::{Error, JournalStatus, Options};

use crate::support::*;

#[tokio::test]
async fn an_error_is_retried_with_backoff_unless_it_is_terminal() {
    let Some(scene) = Scene::new().await else { return };
    let build = || {
        app(Controller::<ConfigMap>::new("numbers").reconcile(|map, _| async move {
            let number: i32 = value(&map).parse()?;
            if number < 0 { Err(Error::terminal("it is negative")) } else { Ok(Action::done()) }
        }))
    };
    let runs =
        |name: &str| scene.state.runs().into_iter().filter(|run| run.start.key.name() == name).collect::<Vec<_>>();
    let engine = scene.start(build()).await;
    scene.put("terminal", "-1").await;
    scene.put("retried", "one").await;
    until("it has been retried", || runs("retried").len() >= 7).await;
    assert_eq!(runs("terminal").len(), 1);
    for name in ["terminal", "retried"] {
        scene.put(name, "1").await;
        until("a change has mended it", || runs(name).last().unwrap().outcome == Some(Outcome::Done)).await;
    }
    engine.shutdown().await;

    assert_eq!(runs("terminal")[0].outcome, Some(Outcome::Terminal("it is negative".into())));
    for (failures, pair) in runs("retried")[..7].windows(2).enumerate() {
        assert_eq!(pair[0].outcome, Some(Outcome::Failed("invalid digit found in string".into())));
        assert!(pair[1].time >= pair[0].time + Duration::from_micros(3750 << failures), "{pair:?}");
    }
    assert_eq!(engine.status().controllers[0].next_due, None);
    scene.state.assert_replays(build);
}

#[tokio::test]
async fn concurrency_bounds_the_runs_under_way() {
    let Some(scene) = Scene::new().await else { return };
    scene.fill::<ConfigMap>(10, |_| json!({})).await;
    let endless = Controller::<ConfigMap>::new("endless").concurrency(3).reconcile(|_, _| std::future::pending());
    let options = scene.options().timeouts(Timeouts { drain: Duration::ZERO, ..Timeouts::default() });
    let engine = scene.start_with(app(endless), options).await;
    until("runs have started", || scene.state.runs().len() >= 3).await;
    let status = engine.status().controllers.remove(0);
    assert_eq!((status.running.len(), status.waiting), (3, 7));
    engine.shutdown().await;
}

#[tokio::test]
async fn what_a_handler_logs_is_in_the_span_of_its_run() {
    let Some(scene) = Scene::new().await else { return };
    scene.put("a", "1").await;
    let talker = Controller::<ConfigMap>::new("talker").reconcile(|_, cx| async move {
        cx.sleep(Duration::ZERO).await;
        tracing::info!("hello");
        Ok(Action::done())
    });
    let engine = scene.start(app(talker)).await;
    let line = scene.log.line("hello").await;
    engine.shutdown().await;
    let span = format!(r#"run{{id={} controller="talker" key={}/a}}"#, scene.state.runs()[0].id, scene.namespace);
    assert!(line.contains(&span), "{line}");
}

#[tokio::test]
async fn with_no_state_directory_it_reconciles_and_records_nothing() {
    let Some(scene) = Scene::new().await else { return };
    let seen = Seen::new();
    let engine = scene.start_with(app(observer(&seen)), Options::new().namespace(&scene.namespace)).await;
    scene.put("a", "1").await;
    seen.has("a=1").await;
    assert_eq!(engine.status().journal, JournalStatus::Off);
    drop(engine);
    until("dropping it has closed its watch", || scene.proxy.open_watches(Match::any()) == 0).await;
}
