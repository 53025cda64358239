//! A real API server, reached over TLS, and the harness's requests to it.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use decklog_tests::{Server, ServerOptions};
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, CustomResourceExt, ResourceExt};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

use crate::{
    contenders::Job,
    objects::{Objects, Revision, Shape, Widget, WidgetSpec},
    tally::Watched,
};

/// How many Widgets share a group.
const GROUP_SIZE: usize = 5;

pub(super) struct Cluster {
    server: Server,
    client: Client,
    runtime: Runtime,
}

impl Cluster {
    /// `None` where its programs are not installed.
    pub(super) fn start() -> Result<Option<Self>> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let started =
            runtime.block_on(async { Server::start(ServerOptions::default()).await.map(|it| (it.client(), it)) });
        Ok(started.map(|(client, server)| Self { server, client, runtime }))
    }

    pub(super) fn job(&self, shape: Shape) -> Job {
        let query = "watch=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";
        let request = http::Request::get(format!("/api/v1/namespaces?{query}&timeoutSeconds=1")).body(Vec::new());
        let streamed = self.runtime.block_on(self.client.request_text(request.expect("the URL is valid")));
        let must_page = !streamed.is_ok_and(|events| events.contains("k8s.io/initial-events-end"));
        if must_page {
            eprintln!("This server cannot stream a list to the peer. Put etcd 3.5 or later in KUBEBUILDER_ASSETS.");
        }
        Job { shape, must_page, kubeconfig: self.server.kubeconfig().into(), ..Job::default() }
    }

    pub(super) fn install<K: CustomResourceExt>(&self) {
        self.runtime.block_on(self.server.install_crd(&K::crd()));
    }

    /// Creates generated objects with their statuses, and the namespaces that are missing.
    pub(super) fn create(&self, objects: &Objects) -> Result<()> {
        let values = || objects.shuffled().map(|object| objects.value(object, Revision::first(0)));
        let mut namespaces: BTreeSet<_> = values().map(|object| field(&object, "namespace").to_owned()).collect();
        for existing in self.list::<Namespace>()? {
            namespaces.remove(&existing.name_any());
        }
        let namespace = |name| ("/api/v1/namespaces".into(), json!({"metadata": {"name": name}}));
        self.send(Method::POST, namespaces.into_iter().map(namespace))?;

        let creation = |mut object: Value| {
            for field in ["uid", "resourceVersion", "managedFields"] {
                object["metadata"][field] = Value::Null;
            }
            (collection_of(objects, &object), object)
        };
        self.send(Method::POST, values().map(creation))?;
        let status = |object: Value| (path_of(objects, &object) + "/status", json!({"status": object["status"]}));
        self.send(Method::PATCH, values().map(status))
    }

    /// Installs their CRD, and creates Widgets with no status in the default namespace.
    pub(super) fn create_widgets(&self, count: usize) -> Result<()> {
        self.install::<Widget>();
        let creation = |number: usize| {
            let group = format!("group-{}", number / GROUP_SIZE);
            let spec = WidgetSpec { group, image: "web:1".into(), size: number as u64 };
            let widget = Widget::new(&format!("w{number}"), spec);
            ("/apis/bench.decklog.dev/v1/namespaces/default/widgets".into(), json!(widget))
        };
        self.send(Method::POST, (0..count).map(creation))
    }

    pub(super) fn list<K: Watched>(&self) -> Result<Vec<K>> {
        let api = Api::<K>::all(self.client.clone());
        Ok(self.runtime.block_on(api.list(&Default::default()))?.items)
    }

    /// Sends each body to its path, as fast as the server takes them.
    pub(super) fn send(&self, method: Method, requests: impl Iterator<Item = (String, Value)>) -> Result<()> {
        let send = async |(path, body): (String, Value)| {
            self.request(&method, &path, &body).await?;
            Ok(())
        };
        self.runtime.block_on(stream::iter(requests).map(Ok).try_for_each_concurrent(16, send))
    }

    /// Sends one merge patch, and gives the object as the server then has it.
    ///
    /// Measured changes go one at a time. More writers would starve the contender of a core, and it would then read
    /// its events in batches, which hides the cost of waking up.
    pub(super) fn patch(&self, path: &str, patch: &Value) -> Result<String> {
        self.runtime.block_on(self.request(&Method::PATCH, path, patch))
    }

    pub(super) fn delete_collection(&self, path: &str) -> Result<()> {
        self.runtime.block_on(self.request(&Method::DELETE, path, &json!({})))?;
        Ok(())
    }

    /// How many server-side applies of a resource the server has answered, by its own metrics. Those that changed
    /// nothing, failed or were dry runs count too.
    pub(super) fn applies(&self, plural: &str) -> Result<f64> {
        let request = http::Request::get("/metrics").body(Vec::new())?;
        let metrics = self.runtime.block_on(self.client.request_text(request))?;
        let resource = format!(r#",resource="{plural}""#);
        let mut applies = 0.0;
        for line in metrics.lines().filter(|line| line.starts_with("apiserver_request_total{")) {
            if line.contains(&resource) && line.contains(r#"verb="APPLY""#) {
                let (_, count) = line.rsplit_once(' ').context("a metric has no value")?;
                applies += count.parse::<f64>()?;
            }
        }
        Ok(applies)
    }

    async fn request(&self, method: &Method, path: &str, body: &Value) -> Result<String> {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = http::Request::builder().method(method).uri(format!("{path}?fieldManager={method}"));
        let request = request.header("content-type", content_type).body(body.to_string().into())?;
        self.client.request_text(request).await.with_context(|| format!("{method} {path} failed"))
    }
}

/// The URL path of one of these objects.
pub(super) fn path_of(objects: &Objects, object: &Value) -> String {
    format!("{}/{}", collection_of(objects, object), field(object, "name"))
}

fn collection_of(objects: &Objects, object: &Value) -> String {
    let kind = &objects.kind;
    let root = if kind.group().is_empty() { "api" } else { "apis" };
    format!("/{root}/{}/namespaces/{}/{}", kind.api_version(), field(object, "namespace"), kind.plural())
}

fn field<'a>(object: &'a Value, name: &str) -> &'a str {
    object["metadata"][name].as_str().unwrap_or_default()
}
