//! `journal get --at` against what the server answered at the time.

use decklog::{Retention, jiff::Timestamp};

use super::*;

const SAMPLES: usize = 100;

fn without_managed_fields(mut maps: Vec<ConfigMap>) -> Vec<ConfigMap> {
    maps.iter_mut().for_each(|map| map.metadata.managed_fields = None);
    maps
}

#[tokio::test]
async fn any_retained_moment_is_what_the_server_held() {
    let Some(scene) = Scene::new().await else { return };
    let options = || scene.options().retention(Retention { bytes: 400 << 10, ..Retention::default() });
    let start = || scene.start_with(app(observer(&Seen::new())), options());
    let (mut engine, mut random) = (start().await, fastrand::Rng::with_seed(7));
    let began = Timestamp::now();
    // More than the journal may hold, and then the moments that count.
    for _ in 0..40 {
        scene.put("filler", &std::iter::repeat_with(|| random.alphanumeric()).take(20_000).collect::<String>()).await;
        // The journal gathers records, and what it writes at once goes into one generation.
        tokio::time::sleep(SECOND / 20).await;
    }
    scene.delete::<ConfigMap>("filler").await;

    let mut samples = Vec::new();
    for sample in 0..SAMPLES {
        let restarts = sample % 25 == 12;
        if restarts {
            engine.shutdown().await;
        }
        let name = format!("n{}", random.u8(..6));
        if random.u8(..4) == 0 && scene.api::<ConfigMap>().get_opt(&name).await.unwrap().is_some() {
            scene.delete::<ConfigMap>(&name).await;
        } else {
            scene.put(&name, &random.u64(..).to_string()).await;
        }
        if restarts {
            engine = start().await;
        }
        let held = without_managed_fields(scene.list().await);
        let versions =
            |maps: &mut dyn Iterator<Item = &ConfigMap>| maps.map(|map| map.resource_version()).collect::<Vec<_>>();
        let cached = || versions(&mut engine.context().list::<ConfigMap>().unwrap().iter().map(Arc::as_ref));
        until("the watch has caught up", || cached() == versions(&mut held.iter())).await;
        let moment = if sample % 2 == 0 { Timestamp::now().to_string() } else { engine.status().position.to_string() };
        samples.push((moment, held));
    }
    engine.shutdown().await;

    assert!(scene.state.entries()[0].position > 1, "retention has removed nothing");
    for (moment, held) in samples {
        let printed = journal("get", &scene.state, &["configmaps", "--at", &moment, "--json"]).exits(0);
        let found: Vec<ConfigMap> =
            serde_json::from_value(serde_json::from_str::<Value>(&printed.stdout).unwrap()["items"].take()).unwrap();
        assert_eq!((found, printed.stderr), (held, String::new()), "at {moment}");
    }
    let too_early = journal("get", &scene.state, &["configmaps", "--at", &began.to_string()]).exits(2).stderr;
    assert!(too_early.contains("does not go back to"), "{too_early}");
}
