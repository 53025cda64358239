//! Whatever a handler learns through its context, it learns again in replay.

use decklog::{EffectError, EventType, Locate};
use futures::future::join_all;
use k8s_openapi::api::{
    core::v1::{Pod, Secret},
    events::v1::Event,
};

use crate::support::*;

/// Gives what a handler returns for the Widget `w`, having checked that it returns the same in replay.
pub(crate) async fn live_then_replayed<F>(
    scene: &Scene<'_>,
    declare: impl Fn(Controller<Widget>) -> App,
    handler: fn(Arc<Widget>, Context) -> F,
) -> Value
where
    F: Future<Output = Result<Value>> + Send + 'static,
{
    let build = |seen: &Seen<Value>| {
        let controller = Controller::new("test").when(decklog::Predicate::generation_changed());
        declare(controller.reconcile(with(seen, move |widget, cx, seen| async move {
            seen.push(handler(widget, cx).await.unwrap_or_else(|error| format!("failed: {error}").into()));
            Ok(Action::done())
        })))
    };
    let (live, replayed) = (Seen::new(), Seen::new());
    scene.widget("w", 1).await;
    let engine = scene.start(build(&live)).await;
    live.at_least(1).await;
    engine.shutdown().await;
    let requests = scene.proxy.requests(Match::any()).len();
    scene.state.assert_replays(|| build(&replayed));
    assert_eq!((replayed.all(), scene.proxy.requests(Match::any()).len()), (live.all(), requests));
    live.all().remove(0)
}

pub(crate) fn problem<T>(result: Result<T>) -> Option<String> {
    result.err().map(|error| error.to_string())
}

fn names(maps: &[Arc<ConfigMap>]) -> Vec<String> {
    maps.iter().map(|map| map.name_any()).collect()
}

#[tokio::test]
async fn cache_reads_are_sorted_and_show_each_write_at_once() {
    let Some(scene) = Scene::new().await else { return };
    for (name, colour) in [("c", "red"), ("a", "red"), ("b", "blue")] {
        scene.put_labelled(name, colour, json!({"letter": name})).await;
    }
    let indexed = || Watch::<ConfigMap>::new().index("colour", |map| [value(map).to_owned()]);
    let declare = |controller: Controller<_>| app(controller.watch(indexed()).writes::<ConfigMap>());
    let found = live_then_replayed(&scene, declare, |_, cx| async move {
        let look = || -> Result<Value> {
            Ok(json!({
                "get": cx.get::<ConfigMap>("b")?.as_deref().map(value),
                "list": names(&cx.list()?),
                "select": names(&cx.select(Some(cx.key().namespace()), "letter notin (a)")?),
                "index": names(&cx.index("colour", "red")?),
            }))
        };
        let before = look()?;
        cx.create(&config_map("aa", "red")).await?;
        cx.apply(&config_map("c", "green")).await?;
        cx.delete(&config_map("b", "")).await?;
        Ok(json!([before, look()?, cx.clusters()]))
    })
    .await;
    let before = json!({"get": "blue", "list": ["a", "b", "c"], "select": ["b", "c"], "index": ["a", "c"]});
    let after = json!({"get": null, "list": ["a", "aa", "c"], "select": ["aa", "c"], "index": ["a", "aa"]});
    assert_eq!(found, json!([before, after, []]));
}

#[tokio::test]
async fn an_undeclared_use_is_an_error_that_says_what_to_declare() {
    let Some(scene) = Scene::new().await else { return };
    let declare = |controller: Controller<_>| app(controller.reads::<ConfigMap>());
    let problems = live_then_replayed(&scene, declare, |_, cx| async move {
        Ok(json!([
            problem(cx.list::<Pod>()),
            problem(cx.fetch::<Secret>("a").await),
            problem(cx.create(&config_map("a", "1")).await),
            problem(cx.index::<ConfigMap>("colour", "red")),
            problem(cx.get::<ConfigMap>(("elsewhere", "a"))),
            problem(cx.enqueue("nobody", "a")),
        ]))
    })
    .await;
    let remedies =
        [".reads::<Pod>()", ".fetches::<Secret>()", ".writes::<ConfigMap>()", "Watch::index", "widen", "nobody"];
    for (index, remedy) in remedies.into_iter().enumerate() {
        assert!(problems[index].as_str().is_some_and(|problem| problem.contains(remedy)), "{problems:#}");
    }
    assert_eq!(scene.proxy.requests(Match::any().resource("pods")).len(), 0);
}

#[tokio::test]
async fn the_clock_randomness_and_sleep_are_recorded() {
    let Some(scene) = Scene::new().await else { return };
    let found = live_then_replayed(&scene, app, |_, cx| async move {
        let before = cx.now();
        cx.sleep(SECOND / 10).await;
        Ok(json!([cx.now() >= before + SECOND / 10, cx.random(), cx.random(), before]))
    })
    .await;
    assert!(found[0] == true && found[1] != found[2], "{found}");
}

/// Answers each call once the test's turn counter has reached it, so that calls end in a chosen order.
struct Turns(tokio::sync::watch::Sender<u32>);

impl Turns {
    async fn take(&self, turn: u32) -> Result<u32, String> {
        self.0.subscribe().wait_for(|current| *current == turn).await.unwrap();
        self.0.send_replace(turn + 1);
        Ok(turn)
    }
}

fn with_turns(controller: Controller<Widget>) -> App {
    app(controller.reads::<ConfigMap>().writes::<ConfigMap>()).service(async || Ok(Turns(Default::default())))
}

#[tokio::test]
async fn joined_calls_end_in_the_recorded_order() {
    let Some(scene) = Scene::new().await else { return };
    let found = live_then_replayed(&scene, with_turns, |_, cx| async move {
        let (cx, order) = (&cx, &Seen::new());
        let branch = |turn: u32| async move {
            order.push(json!([cx.effect("turn", turn, Turns::take).await?, cx.random(), cx.now()]));
            cx.create(&config_map(&format!("n{turn}"), &cx.random().to_string())).await?;
            order.push(json!([turn, names(&cx.list()?)]));
            Result::<()>::Ok(())
        };
        join_all([3, 1, 4, 0, 2].map(branch)).await.into_iter().collect::<Result<()>>()?;
        Ok(order.all().into())
    })
    .await;
    assert_eq!((found.as_array().unwrap().len(), &found[0][0]), (10, &json!(0)), "{found}");
}

#[tokio::test]
async fn a_select_has_the_recorded_winner() {
    let Some(scene) = Scene::new().await else { return };
    let winners = live_then_replayed(&scene, with_turns, |_, cx| async move {
        let mut winners = Vec::new();
        for turn in [0, 99].into_iter().chain(1..10) {
            let patience = if turn == 99 { SECOND / 20 } else { HOUR };
            // Not biased: tokio picks the branch to poll first at random, live and in replay.
            winners.push(tokio::select! {
                turn = cx.effect("turn", turn, Turns::take) => turn?.to_string(),
                () = cx.sleep(patience) => "sleep".into(),
            });
        }
        for _ in 0..20 {
            winners.push(tokio::select! {
                _ = cx.fetch::<ConfigMap>("a") => "a".into(),
                _ = cx.fetch::<ConfigMap>("b") => "b".into(),
            });
        }
        Ok(winners.into())
    })
    .await;
    assert_eq!(winners.as_array().unwrap()[..3], ["0", "sleep", "1"]);
}

struct Dns;

impl Dns {
    async fn look_up(&self, host: String) -> Result<f64, String> {
        match host.as_str() {
            "known" => Ok(1.5),
            "lossy" => Ok(f64::NAN),
            _ => Err(format!("{host} is unknown")),
        }
    }
}

#[tokio::test]
async fn effects_give_their_record_and_replay_builds_no_service() {
    let Some(scene) = Scene::new().await else { return };
    let builds = Seen::new();
    let declare = |controller| {
        let builds = builds.clone();
        app(controller)
            .service(move || std::future::ready(if builds.push(()) == 1 { Err("down".into()) } else { Ok(Dns) }))
    };
    let found = live_then_replayed(&scene, declare, |_, cx| async move {
        let mut found = Vec::new();
        for host in ["known", "known", "other", "lossy"] {
            found.push(match cx.effect("look-up", host.to_owned(), Dns::look_up).await {
                Ok(output) => output.to_string(),
                Err(EffectError::Failed(error)) => error,
                Err(EffectError::Unknown(problem)) => problem,
            });
        }
        Ok(found.into())
    })
    .await;
    for (index, expected) in
        ["cannot build the service", "1.5", "other is unknown", "does not come back"].iter().enumerate()
    {
        assert!(found[index].as_str().unwrap().contains(expected), "{found}");
    }
    assert_eq!(builds.all().len(), 2);
}

#[tokio::test]
async fn events_reach_the_server() {
    let Some(scene) = Scene::new().await else { return };
    scene.put("a.b", "1").await;
    let declare = |controller: Controller<_>| app(controller.reads::<ConfigMap>());
    live_then_replayed(&scene, declare, |_, cx| async move {
        cx.event(EventType::Normal, "Sized", "it fits").await;
        cx.event_about(&*cx.list::<ConfigMap>()?[0], EventType::Warning, "Wordy", &"é".repeat(2000)).await;
        Ok(Value::Null)
    })
    .await;
    let outline = |event: Event| json!([event.regarding.unwrap().name, event.type_, event.reason, event.note]);
    let events: Vec<_> = scene.list().await.into_iter().map(outline).collect();
    assert_eq!(
        events,
        [json!(["a.b", "Warning", "Wordy", "é".repeat(512)]), json!(["w", "Normal", "Sized", "it fits"])]
    );
}

#[tokio::test]
async fn a_run_and_the_host_can_enqueue_for_a_controller() {
    let Some(scene) = Scene::new().await else { return };
    let build = |seen: &Seen<String>| {
        let caller = Controller::<Widget>::new("caller").reconcile(|_, cx| async move {
            cx.enqueue("observer", "now")?;
            cx.enqueue_after("observer", "later", SECOND / 4).map(|()| Action::done())
        });
        app(caller).controller(observer(seen))
    };
    for name in ["host", "later", "now"] {
        scene.put(name, "").await;
    }
    let seen = Seen::new();
    let engine = scene.start(build(&seen)).await;
    seen.at_least(3).await;
    let cx = engine.context();
    cx.enqueue("observer", (&scene.namespace, "host").locate(cx.key())).unwrap();
    seen.at_least(4).await;
    scene.widget("w", 1).await;
    assert_eq!(seen.at_least(6).await[3..], ["host=", "now=", "later="]);
    engine.shutdown().await;
    let runs = scene.state.runs();
    assert!(runs[6].start.triggers == [Trigger::Enqueued(None)] && runs[6].time >= runs[4].time + SECOND / 4);
    scene.state.assert_replays(|| build(&Seen::new()));
}
