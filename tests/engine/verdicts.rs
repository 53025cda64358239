//! What replay says of code that is not the code that ran.

use decklog::replay::Verdict;
use k8s_openapi::api::core::v1::Secret;

use crate::support::*;

fn controller<F>(handler: fn(Arc<Widget>, Context) -> F) -> App
where
    F: Future<Output = Result<Action>> + Send + 'static,
{
    app(Controller::new("test").reads::<ConfigMap>().writes::<ConfigMap>().fetches::<Secret>().reconcile(handler))
}

/// Records one run for the Widget `w`, which ends or is cancelled once it has written.
async fn record(scene: &Scene<'_>, app: App) {
    scene.widget("w", 1).await;
    let engine =
        scene.start_with(app, scene.options().timeouts(Timeouts { drain: SECOND, ..Timeouts::default() })).await;
    let has_answer = |run: &Run| run.steps.iter().any(|step| matches!(step, decklog_store::Step::Answer { .. }));
    until("the run has had an answer", || scene.state.runs().iter().any(has_answer)).await;
    engine.shutdown().await;
}

fn judge<F>(scene: &Scene<'_>, handler: fn(Arc<Widget>, Context) -> F) -> (Verdict, String)
where
    F: Future<Output = Result<Action>> + Send + 'static,
{
    let report = scene.state.replay(|| controller(handler)).1.remove(0);
    let difference = report.difference.map(|difference| difference.to_string()).unwrap_or_default();
    (report.verdict, difference.replace(&format!("{}/", scene.namespace), ""))
}

async fn write(cx: &Context, value: &str) -> Result<Action> {
    cx.apply(&config_map("a", value)).await.map(|_| Action::done())
}

#[tokio::test]
async fn each_way_of_diverging_is_named() {
    let Some(scene) = Scene::new().await else { return };
    record(&scene, controller(|_, cx| async move { write(&cx, "1").await })).await;
    assert_eq!(judge(&scene, |_, cx| async move { write(&cx, "1").await }), (Verdict::Identical, String::new()));

    let diverged = |difference: &str| (Verdict::Diverged, difference.to_owned());
    let other_body = judge(&scene, |_, cx| async move { write(&cx, "2").await });
    assert_eq!(other_body, diverged(r#"apply ConfigMap a differs; data.value: "1" -> "2""#));
    assert_eq!(judge(&scene, |_, _| async { Ok(Action::done()) }), diverged("apply ConfigMap a no longer happens"));
    let one_more = judge(&scene, |_, cx| async move { write(&cx, "1").await.and(write(&cx, "2").await) });
    assert_eq!(one_more, diverged("apply ConfigMap a is new"));
    let requeues = judge(&scene, |_, cx| async move { write(&cx, "1").await.map(|_| Action::requeue_after(HOUR)) });
    assert_eq!(requeues, diverged(r#"outcome was "done" and is now "requeue after 3600s""#));
    let hangs = judge(&scene, |_, cx| async move { write(&cx, "1").await.and(std::future::pending().await) });
    assert_eq!(hangs, diverged(r#"outcome was "done" and is now "timed out""#));
}

#[tokio::test]
async fn a_handler_that_opens_a_socket_in_replay_is_reported() {
    let Some(scene) = Scene::new().await else { return };
    async fn listen(_: Arc<Widget>, cx: Context) -> Result<Action> {
        tokio::net::TcpListener::bind((std::net::Ipv4Addr::LOCALHOST, 0)).await?;
        write(&cx, "1").await
    }
    record(&scene, controller(listen)).await;
    let (verdict, difference) = judge(&scene, listen);
    assert!(verdict == Verdict::Diverged && difference.contains("opens a socket"), "{difference}");
}

#[tokio::test]
async fn a_run_that_was_cut_short_is_interrupted_if_its_record_matches() {
    let Some(scene) = Scene::new().await else { return };
    async fn dawdle(cx: Context, value: &str) -> Result<Action> {
        write(&cx, value).await.map(drop)?;
        cx.sleep(HOUR).await;
        write(&cx, "never").await
    }
    record(&scene, controller(|_, cx| dawdle(cx, "1"))).await;
    assert_eq!(judge(&scene, |_, cx| dawdle(cx, "1")).0, Verdict::Interrupted);
    assert_eq!(judge(&scene, |_, cx| dawdle(cx, "2")).0, Verdict::Diverged);
}

#[tokio::test]
async fn a_run_that_depends_on_a_withheld_value_is_unverifiable() {
    let Some(scene) = Scene::new().await else { return };
    async fn measure(_: Arc<Widget>, cx: Context) -> Result<Action> {
        let secret: Secret = cx.fetch("s").await?.ok_or("no Secret")?;
        write(&cx, &secret.data.unwrap()["password"].0.len().to_string()).await
    }
    scene.apply::<Secret>("s", json!({"stringData": {"password": "abc"}})).await;
    record(&scene, controller(measure)).await;
    assert_eq!(judge(&scene, measure).0, Verdict::Unverifiable);
    assert!(scene.state.replay(|| controller(measure)).0.passed());
}

#[tokio::test]
async fn a_read_that_the_old_code_never_made_is_answered_as_of_that_moment() {
    let Some(scene) = Scene::new().await else { return };
    let engine =
        scene.start(controller(|widget, cx| async move { write(&cx, &widget.spec.size.to_string()).await })).await;
    for size in 1..=3 {
        scene.put("setting", &format!("s{size}")).await;
        let cached = || engine.context().get::<ConfigMap>((&scene.namespace, "setting")).unwrap();
        until("the setting is cached", || cached().is_some_and(|map| value(&map) == format!("s{size}"))).await;
        scene.widget("w", size).await;
        until("its run is over", || scene.state.runs().iter().flat_map(|run| &run.outcome).count() == size).await;
    }
    engine.shutdown().await;

    let seen = Seen::new();
    let curious = with(&seen, |widget: Arc<Widget>, cx, seen| async move {
        let read = |name| cx.get::<ConfigMap>(name).unwrap().as_deref().map_or("none", value).to_owned();
        let before = [read("setting"), read("a")];
        let action = write(&cx, &widget.spec.size.to_string()).await;
        seen.push(format!("{} {}", before.join(" "), read("a")));
        action
    });
    let curious = Arc::new(curious);
    scene.state.assert_replays(|| {
        let curious = curious.clone();
        app(Controller::new("test").reads::<ConfigMap>().writes::<ConfigMap>().reconcile(move |w, cx| curious(w, cx)))
    });
    assert_eq!(seen.sorted(), ["s1 none 1", "s2 1 2", "s3 2 3"]);

    let unrecorded = || {
        let count =
            |_: Arc<Widget>, cx: Context| async move { write(&cx, &cx.list::<Secret>()?.len().to_string()).await };
        app(Controller::new("test").reads::<Secret>().writes::<ConfigMap>().reconcile(count))
    };
    assert_eq!(
        scene.state.replay(unrecorded).0.unverifiable,
        3,
        "a kind that was never watched is not taken for empty"
    );
}
