//! Leader election in an embedded engine, with short timings.

use decklog::{Engine, LeaderElection, Options};
use k8s_openapi::api::coordination::v1::Lease;

use super::{scrape, until_readiness};
use crate::support::*;

pub(crate) fn election(scene: &Scene<'_>, name: &str) -> LeaderElection {
    LeaderElection {
        name: Some(name.into()),
        namespace: Some(scene.namespace.clone()),
        identity: None,
        lease_duration: 6 * SECOND,
        renew_deadline: 4 * SECOND,
        retry_period: SECOND / 4,
    }
}

fn leads(engine: &Engine) -> bool {
    engine.status().lease.unwrap().is_leader
}

/// As another program would hold it.
async fn hold(scene: &Scene<'_>, holder: &str) {
    let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": 3600, "leaseTransitions": 3});
    scene.apply::<Lease>("lease", json!({"metadata": {"labels": {"kept": "yes"}}, "spec": spec})).await;
}

#[tokio::test]
async fn a_standby_keeps_deletions_and_syncs_before_its_first_run() {
    let Some(scene) = Scene::new().await else { return };
    tokio::join!(hold(&scene, "another"), scene.put("gone", "1"), scene.put("stays", "1"));
    let seen = Seen::new();
    let engine =
        scene.start_with(app(observer(&seen)), scene.options().leader_election(election(&scene, "lease"))).await;
    scene.delete::<ConfigMap>("gone").await;
    until("the standby's cache follows", || engine.context().list::<ConfigMap>().unwrap().len() == 1).await;
    until_readiness(&engine, 200, "[+]Lease lease: standby").await;
    let refused = engine.context().delete_with::<ConfigMap>((&scene.namespace, "stays"), &Default::default()).await;
    assert!(refused.unwrap_err().to_string().ends_with("this replica is not the leader"));

    // The last leader's last write is one that the standby's watch has yet to deliver.
    scene.proxy.on_open_watches(Match::watches(), Fault::Silence).await;
    scene.put("stays", "2").await;
    assert_eq!((seen.all().len(), scene.proxy.requests(Match::writes()).len()), (0, 0));
    hold(&scene, "").await;
    seen.at_least(2).await;
    assert_eq!(seen.sorted(), ["-gone=1", "stays=2"]);

    engine.shutdown().await;
    let lease = scene.list::<Lease>().await.remove(0);
    let spec = lease.spec.as_ref().unwrap();
    assert_eq!(
        (spec.holder_identity.as_deref(), spec.lease_transitions, &*lease.labels()["kept"]),
        (Some(""), Some(4), "yes")
    );
    scene.state.assert_replays(|| app(observer(&Seen::new())));
}

#[test]
fn a_standby_keeps_only_the_latest_deletions_even_over_a_restart() {
    use decklog::sim::{Scenario, Sim};
    let script = async |sim: &Sim| {
        let spec = |holder| json!({"holderIdentity": holder, "leaseDurationSeconds": 86_400});
        let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "decklog-simulation"}});
        let held_by = |holder| json!({"spec": spec(holder), "apiVersion": lease["apiVersion"], "kind": "Lease", "metadata": lease["metadata"]});
        sim.cluster("_election").apply(&held_by("another")).await?;
        sim.advance(60 * SECOND).await;
        for number in 0..4100 {
            if number == 2000 {
                sim.advance(SECOND).await;
                sim.crash();
                sim.start().await;
                sim.advance(5 * SECOND).await;
            }
            sim.apply(&config_map(&format!("n{number}"), "")).await?;
            sim.delete::<ConfigMap>(format!("n{number}")).await?;
        }
        sim.cluster("_election").apply(&held_by("")).await
    };
    let seen = Seen::new();
    let shared = seen.clone();
    Scenario::new("standby", move || app(observer(&shared)), script).standby().test();
    let heard = std::collections::BTreeSet::from_iter(seen.all());
    assert!(heard.len() == 4096 && heard.contains("-n4=") && !heard.contains("-n3="), "{}", heard.len());
}

#[test]
fn deletions_from_a_replicas_own_downtime_are_all_delivered() {
    use decklog::sim::{Scenario, Sim};
    let script = async |sim: &Sim| {
        for number in 0..4200 {
            sim.apply(&config_map(&format!("n{number}"), "")).await?;
        }
        sim.settle().await;
        sim.crash();
        for number in 0..4200 {
            sim.delete::<ConfigMap>(format!("n{number}")).await?;
        }
        sim.start().await;
        Ok(())
    };
    let seen = Seen::new();
    let shared = seen.clone();
    Scenario::new("downtime", move || app(observer(&shared)), script).standby().test();
    assert_eq!(
        std::collections::BTreeSet::from_iter(seen.all()).iter().filter(|note| note.starts_with('-')).count(),
        4200
    );
}

struct Printer(Seen<()>);

#[tokio::test]
async fn a_leader_that_cannot_renew_starts_no_effect_after_its_deadline_and_comes_back() {
    let Some(scene) = Scene::new().await else { return };
    let printed = Seen::new();
    let print =
        async |cx: &Context| cx.effect("print", (), async |it: &Printer, ()| Ok::<_, String>(it.0.push(()))).await;
    let busy = Controller::new("busy").reconcile(move |_: Arc<ConfigMap>, cx| async move {
        loop {
            print(&cx).await?;
            cx.sleep(SECOND / 100).await;
        }
    });
    let printer = printed.clone();
    let app = app(busy).service(move || std::future::ready(Ok(Printer(printer.clone()))));
    scene.put("a", "").await;
    let engine = scene.start_with(app, scene.options().leader_election(election(&scene, "lease"))).await;
    printed.at_least(5).await;

    let outage = scene.proxy.always(Match::any().resource("leases"), Answer::status(500));
    until("its deadline has passed", || !leads(&engine)).await;
    idle(&engine).await;
    let count = printed.all().len();
    assert!(print(&engine.context()).await.unwrap_err().to_string().ends_with("not the leader"));
    until_readiness(&engine, 503, "[-]Lease lease: the API server answered 500").await;
    assert_eq!(
        (scrape(&engine).await[r#"leader_election_master_status{name="lease"}"#], printed.all().len()),
        (0.0, count)
    );

    outage.clear();
    printed.at_least(count + 5).await;
    assert_eq!(scene.state.runs()[0].outcome, Some(Outcome::Interrupted));
    drop(engine);
}

#[tokio::test]
async fn replicas_with_their_own_selectors_and_leases_divide_the_work() {
    let Some(scene) = Scene::new().await else { return };
    let (mut engines, shards) = (Vec::new(), ["odd", "even"].map(|shard| (shard, Seen::new())));
    for (shard, seen) in &shards {
        scene.put_labelled(shard, "1", json!({"shard": shard})).await;
        let options = Options::new().namespace(&scene.namespace).labels(format!("shard={shard}"));
        engines.push(scene.start_with(app(observer(seen)), options.leader_election(election(&scene, shard))).await);
    }
    for (shard, seen) in &shards {
        assert_eq!(seen.at_least(1).await, [format!("{shard}=1")]);
    }
    assert!(engines.iter().all(leads));
}

#[tokio::test]
async fn replicas_with_their_own_namespaces_and_leases_divide_the_work() {
    let (Some(east), Some(west)) = (Scene::new().await, Scene::new().await) else { return };
    let (mut engines, shards) = (Vec::new(), [("east", &east, Seen::new()), ("west", &west, Seen::new())]);
    for (shard, scene, _) in &shards {
        scene.put(shard, "1").await;
    }
    for (shard, scene, seen) in &shards {
        let options = Options::new().namespace(&scene.namespace).leader_election(election(&east, shard));
        engines.push(scene.start_with(app(observer(seen)), options).await);
    }
    for (shard, scene, seen) in &shards {
        seen.at_least(1).await;
        scene.put(shard, "2").await;
    }
    for (shard, _, seen) in &shards {
        assert_eq!(seen.at_least(2).await, [format!("{shard}=1"), format!("{shard}=2")]);
    }
    assert!(engines.iter().all(leads));
}

#[tokio::test]
async fn unsafe_timings_and_bad_names_are_refused_at_the_start() {
    let Some(scene) = Scene::new().await else { return };
    let hasty = LeaderElection { renew_deadline: 6 * SECOND, ..election(&scene, "lease") };
    for (election, cause) in
        [(hasty, "above its renew deadline"), (election(&scene, "My/Lease"), "cannot name a Lease")]
    {
        let started =
            app(observer(&Seen::new())).start(scene.proxy.config(), scene.options().leader_election(election)).await;
        assert!(started.err().unwrap().to_string().contains(cause));
    }
}
