//! How finalizers, events, child sets and clusters get along.

use std::{sync::Arc, time::Duration};

use decklog::{
    Action, App, Children, Clusters, Context, Controller, Factory, Options, Result,
    sim::{Cluster, Scenario, Sim},
};
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{ConfigMap, Namespace},
};
use serde_json::{from_value, json};

const MINUTE: Duration = Duration::from_secs(60);

async fn done(_: Arc<ConfigMap>, _: Context) -> Result<Action> {
    Ok(Action::done())
}

fn app(controller: Controller<ConfigMap>) -> App {
    App::new("lifecycle", &()).controller(controller.labels("role=owner"))
}

async fn add_owner(sim: &Sim) -> Result<()> {
    sim.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "labels": {"role": "owner"}}}))
        .await
}

async fn delete_owner(sim: &Sim) -> Result<()> {
    sim.delete::<ConfigMap>("a").await?;
    sim.until("the owner is gone", |sim| sim.get::<ConfigMap>("a").is_none()).await;
    Ok(())
}

#[test]
fn children_that_an_event_handler_made_go_with_their_owner() {
    let make = async |_: Arc<ConfigMap>, cx: Context| {
        let mut children = Children::new().allow_cluster_scoped();
        children.add(&from_value::<Namespace>(json!({"metadata": {"name": "made"}}))?);
        cx.apply_children(&children).await.map(|_| Action::done())
    };
    Sim::test(
        move || app(Controller::new("maker").owns::<Namespace>().on_created(make)),
        async |sim| {
            add_owner(sim).await?;
            sim.until("the child is made", |sim| sim.get::<Namespace>("made").is_some()).await;
            delete_owner(sim).await?;
            assert!(sim.get::<Namespace>("made").is_none());
            Ok(())
        },
    );
}

#[test]
fn an_event_that_keeps_failing_does_not_hold_up_cleanup() {
    let failing =
        || Controller::new("strict").finalizer("example.com/a", done).on_created(async |_, _| Err("bad".into()));
    Sim::test(
        move || app(failing()),
        async |sim| {
            add_owner(sim).await?;
            sim.advance(MINUTE).await;
            assert!(sim.get::<ConfigMap>("a").unwrap().metadata.finalizers.is_some());
            delete_owner(sim).await
        },
    );
}

#[test]
fn a_cluster_that_rejoins_does_not_run_a_key_twice_at_once() {
    let slow = async |_: Arc<ConfigMap>, cx: Context| {
        cx.sleep(2 * MINUTE).await;
        Ok(Action::done())
    };
    let script = async |sim: &Sim| {
        let east = sim.cluster("east");
        add_owner(&east).await?;
        sim.advance(MINUTE / 2).await;
        east.leave().await?;
        east.join().await?;
        sim.advance(MINUTE / 2).await;
        let status = sim.engine().await.status();
        assert_eq!(status.controllers[0].running.len(), 1);
        Ok(())
    };
    // The scenario's own audit of the journal fails if two runs of a key overlap.
    let build = move || app(Controller::new("slow").clusters(Clusters::Joined).reconcile(slow));
    Scenario::new("rejoin", build, script).cluster("east").test();
}

#[test]
fn an_object_is_not_recreated_for_what_the_server_assigned_to_it() {
    let ensure = async |_: Arc<ConfigMap>, cx: Context| {
        let pod = json!({"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]});
        let job: Job = from_value(json!({"spec": {"template": {"spec": pod}}}))?;
        cx.ensure(Factory::from_existing("job", move |_| Ok(job.clone())).recreate()).await?;
        Ok(Action::requeue_after(MINUTE))
    };
    Sim::test(
        move || app(Controller::new("jobs").writes::<Job>().reconcile(ensure)),
        async |sim| {
            add_owner(sim).await?;
            sim.advance(5 * MINUTE).await;
            assert!(sim.get::<Job>("job").is_some() && sim.count("delete jobs") == 0, "{:?}", sim.story());
            Ok(())
        },
    );
}

#[tokio::test]
async fn what_would_fail_on_every_object_is_refused_at_the_start() {
    let misuses = [
        (Controller::new("twice").reconcile(done).reconcile(done), "has two main handlers"),
        (Controller::new("bare").finalizer("cleanup", done), "not a name like example.com/cleanup"),
        (Controller::new("dash-").reconcile(done), "a letter or digit at each end"),
    ];
    for (controller, expected) in misuses {
        let error = app(controller).start(Cluster::new(0).client(), Options::new()).await.err().unwrap();
        assert!(error.to_string().contains(expected), "{error}");
    }
}
