//! Lists and watches that go wrong.

use crate::support::*;

fn syncs(scene: &Scene<'_>) -> usize {
    scene.state.entries().iter().filter(|entry| matches!(entry.record, Record::Synced { .. })).count()
}

#[tokio::test]
async fn an_object_that_does_not_decode_is_named_and_holds_up_no_other() {
    let Some(scene) = Scene::new().await else { return };
    let seen = Seen::new();
    let note = |sign: &'static str| {
        with(&seen, move |widget: Arc<Widget>, cx, seen| async move {
            let listed = cx.list::<Widget>()?;
            seen.push((
                format!("{sign}{}={}", widget.name_any(), widget.spec.size),
                listed.len(),
                listed.complete().is_ok(),
            ));
            Ok(Action::done())
        })
    };
    let complaint = |name| format!("failed for good: cannot decode Widget {}/{name} at spec.size", scene.namespace);
    scene
        .fill::<Widget>(100, |index| json!({"spec": {"size": if index == 40 { json!("big") } else { json!(1) }}}))
        .await;
    let engine = scene.start(app(Controller::new("sizes").reconcile(note("")).on_deleted(note("-")))).await;
    scene.log.line(&complaint("n40")).await;
    assert!(seen.at_least(99).await.iter().all(|(_, listed, is_complete)| *listed == 99 && !is_complete));

    scene.widget("n7", "huge").await;
    scene.log.line(&complaint("n7")).await;
    scene.widget("n8", 2).await;
    seen.has(("n8=2".to_owned(), 98, false)).await;
    scene.widget("n7", 3).await;
    seen.has(("n7=3".to_owned(), 99, false)).await;
    scene.widget("n40", 4).await;
    assert_eq!(seen.has(("n40=4".to_owned(), 100, true)).await.len(), 102);
    engine.shutdown().await;
    assert!(scene.state.runs().iter().all(|run| run.start.delivery.is_none()), "nothing is taken for deleted");
}

#[tokio::test]
async fn a_deletion_that_the_watch_missed_reaches_its_controller_and_its_owners() {
    let Some(scene) = Scene::new().await else { return };
    let (seen, counts) = (Seen::new(), Seen::new());
    let count = with(&counts, |_: Arc<Widget>, cx, counts| async move {
        counts.push(cx.list::<ConfigMap>()?.len());
        Ok(Action::done())
    });
    scene.widget("w", 1).await;
    let owner = Controller::new("owner").owns::<ConfigMap>().reconcile(count);
    let _engine = scene.start(app(owner).controller(observer(&seen))).await;
    counts.has(0).await;
    let owner = kube::Resource::controller_owner_ref(&scene.api::<Widget>().get("w").await.unwrap(), &());
    scene.apply::<ConfigMap>("child", json!({"metadata": {"ownerReferences": [owner]}, "data": {"value": "1"}})).await;
    tokio::join!(counts.has(1), seen.has("child=1"));

    let children = || Match::watches().resource("configmaps");
    scene.proxy.on_open_watches(children(), Fault::Silence).await;
    scene.delete::<ConfigMap>("child").await;
    scene.proxy.on_open_watches(children(), Fault::Cut).await;
    assert_eq!(seen.at_least(2).await, ["child=1", "-child=1"]);
    assert_eq!(counts.at_least(3).await, [0, 1, 0]);
}

#[tokio::test]
async fn a_silent_watch_is_opened_again() {
    let Some(scene) = Scene::new().await else { return };
    let (seen, timeouts) = (Seen::new(), Timeouts { watch: 2 * SECOND, ..Timeouts::default() });
    let silence = scene.proxy.times(1, Match::watches(), Fault::Silence);
    let _engine = scene.start_with(app(observer(&seen)), scene.options().timeouts(timeouts)).await;
    silence.wait_for_hits(1).await;
    scene.put("a", "1").await;
    seen.has("a=1").await;
    scene.log.line("the API server sent nothing for").await;

    until("watches have ended normally", || scene.proxy.requests(Match::watches()).len() >= 4).await;
    scene.put("a", "2").await;
    assert_eq!(seen.at_least(2).await, ["a=1", "a=2"]);
    assert_eq!(syncs(&scene), 1 + scene.log.lines("cannot watch").len(), "a watch that ends needs no sync");
}

#[tokio::test]
async fn an_expired_watch_costs_one_sync_that_triggers_nothing_unchanged() {
    let Some(scene) = Scene::new().await else { return };
    scene.put("a", "1").await;
    let (seen, gone) = (Seen::new(), scene.proxy.times(1, Match::watches(), Answer::status(410)));
    let _engine = scene.start(app(observer(&seen))).await;
    scene.proxy.on_open_watches(Match::watches(), Fault::Silence).await;
    assert_eq!((gone.hits(), scene.proxy.requests(Match::lists()).len()), (1, 2), "as an HTTP status");

    scene.put("b", "1").await;
    scene.proxy.on_open_watches(Match::watches(), Fault::Expire).await;
    seen.has("b=1").await;
    scene.put("c", "1").await;
    assert_eq!(seen.has("c=1").await, ["a=1", "b=1", "c=1"]);
    assert_eq!(scene.proxy.requests(Match::lists()).len(), 3, "in the stream");
}

#[tokio::test]
async fn a_server_in_trouble_gets_jittered_backoff_that_obeys_retry_after() {
    let Some(scene) = Scene::new().await else { return };
    scene.put("a", "1").await;
    scene.proxy.refuse_connections();
    scene.proxy.times(1, Match::lists(), Answer::status(429).header("retry-after", "3"));
    let seen = Seen::new();
    let engine = app(observer(&seen)).start(scene.proxy.config(), scene.options()).await.unwrap();
    until("three attempts have failed", || scene.log.lines("retry_in=").len() >= 3).await;
    assert!(engine.status().caches[0].problem.is_some());
    scene.proxy.accept_connections();
    seen.has("a=1").await;

    let lists = scene.proxy.requests(Match::lists());
    assert!(lists.len() == 2 && lists[1].at - lists[0].at >= 3 * SECOND, "{lists:#?}");
    let milliseconds = |line: &String| line.split_once("retry_in=").unwrap().1.trim_end_matches("ms").parse().unwrap();
    let delays: Vec<f64> = scene.log.lines("retry_in=")[..3].iter().map(milliseconds).collect();
    let full = [200.0, 400.0, 800.0];
    assert!(delays != full && delays.iter().zip(full).all(|(delay, full)| (0.75 * full..=full).contains(delay)));
    until("the problem is over", || engine.status().caches[0].problem.is_none()).await;
}

#[tokio::test]
async fn readers_keep_the_old_view_until_a_list_is_complete() {
    const OBJECTS: usize = 520;
    let Some(scene) = Scene::new().await else { return };
    scene.fill::<ConfigMap>(OBJECTS, |_| json!({"data": {"value": "old"}})).await;
    let options = scene.options().timeouts(Timeouts { request: 3 * SECOND, ..Timeouts::default() });
    let engine = scene.start_with(App::new("test", &()).cache(Watch::<ConfigMap>::new()), options).await;
    let view = || {
        let maps = engine.context().list::<ConfigMap>().unwrap();
        (maps.len(), maps[0].name_any(), value(&maps[0]).to_owned())
    };
    let (old, new) = (view(), (OBJECTS - 1, "n1".to_owned(), "new".to_owned()));

    scene.proxy.on_open_watches(Match::watches(), Fault::Silence).await;
    scene.delete::<ConfigMap>("n0").await;
    scene.put("n1", "new").await;
    let before = scene.proxy.requests(Match::lists()).len();
    scene.proxy.times(1, Match::later_pages(), Fault::Stall);
    scene.proxy.times(1, Match::later_pages(), Answer::status(410));
    let last = scene.proxy.always(Match::later_pages(), Fault::Stall);
    scene.proxy.on_open_watches(Match::watches(), Fault::Cut).await;
    until("the list has reached its second page for the third time", || {
        assert_eq!(view(), old);
        last.hits() > 0
    })
    .await;
    last.clear();
    until("the list is complete", || view() != old).await;
    assert_eq!(view(), new);
    let pages = scene.proxy.requests(Match::lists()).split_off(before);
    assert!(pages.iter().filter(|page| page.query("continue").is_none()).count() >= 3, "each starts again");
}

#[tokio::test]
async fn a_kind_that_is_refused_stops_no_other() {
    let Some(scene) = Scene::new().await else { return };
    let (seen, refusal) = (Seen::new(), scene.proxy.always(Match::any().resource("widgets"), Answer::status(403)));
    let widgets = Controller::<Widget>::new("widgets").reconcile(async |_, _| Ok(Action::done()));
    let engine = app(widgets).controller(observer(&seen)).start(scene.proxy.config(), scene.options()).await.unwrap();
    scene.put("a", "1").await;
    tokio::join!(seen.has("a=1"), scene.log.line("cannot watch Widget"));
    assert_eq!(scene.log.lines("caches synced"), [""; 0]);
    refusal.clear();
    scene.log.line("caches synced").await;
    engine.ready().await.unwrap();
}
