//! Against a real API server, which shares the machine with the contender. Without one there are no rows.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, ensure};
use decklog_tests::{Server, ServerOptions};
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use kube::{Api, Client, CustomResourceExt};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

use super::Input;
use crate::{
    contenders::{Job, SETTINGS},
    objects::{Form, Revision, Shape, Widget, WidgetSpec},
    process::Process,
    report::Row,
};

const GROUP_SIZE: usize = 5;

struct Cluster {
    server: Server,
    client: Client,
    runtime: Runtime,
}

/// From the start of the process until every Pod is reconciled: with no state, and after 1% changed while it was down.
pub(super) fn starts(input: &Input) -> Result<Vec<Row>> {
    let (Some(cluster), pods) = (Cluster::start()?, input.pods()?) else { return Ok(Vec::new()) };
    let render = |pod| {
        let mut json = String::new();
        pods.write(pod, Revision::first(0), Form::Whole, &mut json);
        serde_json::from_str::<Value>(&json).expect("a template is JSON")
    };
    let place =
        |pod: &Value| format!("/api/v1/namespaces/{}/pods", pod["metadata"]["namespace"].as_str().unwrap_or_default());
    let path = |pod: &Value| format!("{}/{}", place(pod), pod["metadata"]["name"].as_str().unwrap_or_default());
    let namespaces: BTreeSet<_> = pods.shuffled().map(|pod| render(pod)["metadata"]["namespace"].to_string()).collect();
    let namespace = |name: &String| {
        serde_json::from_str(name).map(|name: Value| ("/api/v1/namespaces".into(), json!({"metadata": {"name": name}})))
    };
    cluster.send(
        Method::POST,
        namespaces.iter().filter(|name| *name != "\"default\"" && !name.starts_with("\"kube-")).flat_map(namespace),
    )?;
    let created = pods.shuffled().map(render).map(|mut pod| {
        for field in ["uid", "resourceVersion", "managedFields"] {
            pod["metadata"][field].take();
        }
        (place(&pod), pod)
    });
    cluster.send(Method::POST, created)?;
    cluster.send(
        Method::PATCH,
        pods.shuffled().map(render).map(|pod| (path(&pod) + "/status", json!({"status": pod["status"]}))),
    )?;

    let (job, mut turn) = (cluster.job(Shape::Pod), 0);
    let rows = [
        Row::cost("Cold start on a real server", "s", 1.0),
        Row::cost("Cold start, CPU time", "s", 2.0),
        Row::cost("Restart on a real server with 1% changed", "s", 4.0),
    ];
    input.contest(rows, |side| {
        let mut process = Process::start(Job { side, ..job.clone() })?;
        process.expect_runs(pods.len())?;
        let cold = process.age();
        process.settle()?;
        let cpu = process.cpu_seconds_since(Duration::ZERO)?;
        process.stop()?;
        turn += 1;
        let change = |pod: Value| (path(&pod), json!({"metadata": {"annotations": {"turn": turn.to_string()}}}));
        cluster.send(Method::PATCH, pods.shuffled().take(pods.len() / 100).map(render).map(change))?;
        let mut process = process.again()?;
        let work = process.expect_runs(pods.len())?;
        Ok(([cold.as_secs_f64(), cpu, process.age().as_secs_f64()], work))
    })
}

/// Each Widget's run reads ten ConfigMaps from a cache, asks an index, and writes a status. The start counts too.
pub(super) fn lookups(input: &Input) -> Result<Vec<Row>> {
    let (Some(cluster), count) = (Cluster::start()?, input.objects / 4) else { return Ok(Vec::new()) };
    cluster.runtime.block_on(cluster.server.install_crd(&Widget::crd()));
    let settings = |number| json!({"metadata": {"name": format!("settings-{number}")}, "data": {"a": "1", "b": "2"}});
    cluster.send(
        Method::POST,
        (0..SETTINGS).map(|number| ("/api/v1/namespaces/default/configmaps".into(), settings(number))),
    )?;
    let widget = |number: usize| {
        let spec =
            WidgetSpec { group: format!("group-{}", number / GROUP_SIZE), image: "web:1".into(), size: number as u64 };
        (
            "/apis/bench.decklog.dev/v1/namespaces/default/widgets".into(),
            json!(Widget::new(&format!("w{number}"), spec)),
        )
    };
    cluster.send(Method::POST, (0..count).map(widget))?;

    let (job, mut turn) = (cluster.job(Shape::Widget), 0);
    let rows = [
        Row::rate("10 cache reads, an index query and a status write", "runs/CPU-s", 1.0),
        Row::rate("The same handler, throughput", "runs/s", 1.0),
    ];
    input.contest(rows, |side| {
        turn += 1;
        let phase = format!("Turn{turn}");
        let mut process = Process::start(Job { side, phase: Some(phase.clone()), ..job.clone() })?;
        process.expect_runs(count)?;
        let (took, work) = (process.age().as_secs_f64(), process.settle()?);
        let widgets = cluster.runtime.block_on(Api::<Widget>::all(cluster.client.clone()).list(&Default::default()))?;
        ensure!(
            widgets.iter().all(|it| it.status.as_ref().is_some_and(|status| status.phase == phase)),
            "a status was not written"
        );
        Ok(([count as f64 / process.cpu_seconds_since(Duration::ZERO)?, count as f64 / took], work))
    })
}

impl Cluster {
    fn start() -> Result<Option<Self>> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let started =
            runtime.block_on(async { Server::start(ServerOptions::default()).await.map(|it| (it.client(), it)) });
        Ok(started.map(|(client, server)| Self { server, client, runtime }))
    }

    fn job(&self, shape: Shape) -> Job {
        let query = "watch=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";
        let request = http::Request::get(format!("/api/v1/namespaces?{query}&timeoutSeconds=1")).body(Vec::new());
        let streamed = self.runtime.block_on(self.client.request_text(request.expect("the URL is valid")));
        let must_page = !streamed.is_ok_and(|events| events.contains("k8s.io/initial-events-end"));
        if must_page {
            eprintln!("This server cannot stream a list to the peer. Put etcd 3.5 or later in KUBEBUILDER_ASSETS.");
        }
        Job { shape, must_page, kubeconfig: self.server.kubeconfig().into(), ..Job::default() }
    }

    /// Sends each body to its path.
    fn send(&self, method: Method, requests: impl Iterator<Item = (String, Value)>) -> Result<()> {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let send = async |(path, body): (String, Value)| {
            let request = http::Request::builder().method(&method).uri(format!("{path}?fieldManager={method}"));
            self.client
                .request_text(request.header("content-type", content_type).body(body.to_string().into())?)
                .await?;
            Ok(())
        };
        self.runtime.block_on(stream::iter(requests).map(Ok).try_for_each_concurrent(16, send))
    }
}
