//! What holds runs and effects back, on the simulation's clock.

use decklog::{
    RateLimit, StartError,
    jiff::Timestamp,
    sim::{Cluster, Scenario, Sim},
};

use crate::support::*;

const MILLISECOND: Duration = Duration::from_millis(1);

/// Notes the time of each run, which then succeeds or fails.
fn timed(seen: &Seen<Timestamp>, succeeds: bool) -> Controller<ConfigMap> {
    Controller::new("timed").labels("timed").reconcile(with(seen, move |_, cx, seen| async move {
        seen.push(cx.now());
        if succeeds { Ok(Action::done()) } else { Err("the service is down".into()) }
    }))
}

fn timed_map(number: usize, value: &str) -> ConfigMap {
    let mut map = config_map(&format!("m{number}"), value);
    map.labels_mut().insert("timed".into(), String::new());
    map
}

/// Makes so many objects, and gives the times that the app notes in the 2.5 s that follow, in milliseconds.
fn times(objects: usize, build: fn(&Seen<Timestamp>) -> App) -> Vec<i64> {
    let (seen, times) = (Seen::new(), Seen::new());
    let (noted, found) = (seen.clone(), times.clone());
    let script = async move |sim: &Sim| {
        for number in 0..objects {
            sim.apply(&timed_map(number, "")).await?;
        }
        tokio::time::sleep(2500 * MILLISECOND).await;
        found.push(noted.all());
        for number in 0..objects {
            sim.delete::<ConfigMap>(format!("m{number}")).await?;
        }
        Ok(())
    };
    Scenario::new("pace", move || build(&seen), script).test();
    let times = times.all().remove(0);
    times.iter().map(|time| time.as_millisecond() - times[0].as_millisecond()).collect()
}

#[test]
fn a_crowd_of_failing_objects_is_retried_within_a_budget() {
    let runs = times(100, |seen| app(timed(seen, false))).len();
    // The first runs, the burst, and ten a second.
    assert!((220..=230).contains(&runs), "{runs}");
}

#[test]
fn backoff_can_be_set() {
    let times = times(1, |seen| app(timed(seen, false).backoff(400 * MILLISECOND, 800 * MILLISECOND)));
    let waits = Vec::from_iter(times.array_windows().map(|[before, after]| after - before));
    assert!(matches!(waits[..], [300..=401, 600..=801, 600..=801, ..]), "{waits:?}");
}

#[test]
fn a_controllers_rate_limit_is_shared_by_its_keys() {
    let times = times(20, |seen| app(timed(seen, true).rate_limit(RateLimit::new(1, SECOND).burst(2))));
    assert!(matches!(times[..], [0, 0..100, 1000..1010, 2000..2010]), "{times:?}");
}

#[tokio::test]
async fn a_services_rate_limit_is_shared_by_all_controllers_and_replay_does_not_wait() {
    struct Quota;
    let Some(scene) = Scene::new().await else { return };
    let build = |seen: &Seen<std::time::Instant>| {
        let caller = |name| {
            Controller::<ConfigMap>::new(name).reconcile(with(seen, |_, cx, seen| async move {
                let call = async |_: &Quota, ()| Ok::<_, String>(seen.push(std::time::Instant::now()));
                cx.effect("call", (), call).await?;
                Ok(Action::done())
            }))
        };
        let app = app(caller("first")).controller(caller("second")).service(async || Ok(Quota));
        app.service_rate_limit::<Quota>(RateLimit::per_second(5))
    };
    scene.fill::<ConfigMap>(3, |_| json!({})).await;
    let (seen, began) = (Seen::new(), std::time::Instant::now());
    let engine = scene.start(build(&seen)).await;
    seen.at_least(6).await;
    engine.shutdown().await;
    for (turn, called) in (0..).zip(seen.sorted()) {
        assert!(called - began >= 200 * turn * MILLISECOND, "call {turn} came after {:?}", called - began);
    }
    scene.state.assert_replays(|| build(&Seen::new()));
}

#[test]
fn changes_in_quick_succession_make_one_debounced_run() {
    let seen = Seen::new();
    let noted = seen.clone();
    let script = async move |sim: &Sim| {
        sim.settle().await;
        let before = noted.all().len();
        for change in 0..5 {
            sim.apply(&timed_map(0, &change.to_string())).await?;
            tokio::time::sleep(SECOND / 2).await;
        }
        assert_eq!(noted.all().len(), before);
        sim.settle().await;
        assert_eq!(noted.all().len(), before + 1);
        Ok(())
    };
    Scenario::new("debounce", move || app(timed(&seen, true).debounce(SECOND)), script).test();
}

#[tokio::test]
async fn a_pace_that_would_stop_everything_is_refused_at_the_start() {
    let controller = || timed(&Seen::new(), true);
    let nothing = RateLimit::per_second(0);
    for (app, expected) in [
        (app(controller().backoff(Duration::ZERO, SECOND)), "has a backoff from 0ns to 1s"),
        (app(controller().backoff(HOUR, SECOND)), "has a backoff from 3600s to 1s"),
        (app(controller().retry_limit(nothing)), "a count or a burst of zero"),
        (app(controller().rate_limit(RateLimit::per_second(1).burst(0))), "a count or a burst of zero"),
        (app(controller()).service_rate_limit::<u8>(nothing), "the rate limit of u8"),
    ] {
        let started = app.start(Cluster::default().client(), decklog::Options::new()).await;
        assert!(matches!(started, Err(StartError::Misuse(problem)) if problem.contains(expected)), "{expected}");
    }
}
