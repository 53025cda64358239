//! One test body for both kinds of cluster.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use anyhow::ensure;
use decklog::{
    App, Engine, Options,
    replay::{Replay, Summary},
};
use decklog_cluster::Cluster;
use decklog_store::{journal::History, storage::Directory};
use decklog_tests::{Server, eventually};
use k8s_openapi::{NamespaceResourceScope, api::core::v1::ConfigMap};
use kube::{
    Api, Client, Resource,
    api::{Patch, PatchParams},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;

/// Makes the tests `NAME::embedded` and `NAME::real` of each `async fn NAME(stage: Stage)`.
macro_rules! on_both {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[tokio::test]
            async fn embedded() {
                super::$name($crate::stage::Stage::embedded()).await;
            }

            #[tokio::test]
            async fn real() {
                let Some(stage) = $crate::stage::Stage::real().await else { return };
                super::$name(stage).await;
            }
        }
    )*};
}
pub(crate) use on_both;

/// A namespace and a state directory of the test's own.
pub(crate) struct Stage {
    /// For the test's own requests, which are not counted.
    pub(crate) client: Client,
    pub(crate) namespace: String,
    state: TempDir,
    writes: Arc<AtomicUsize>,
}

impl Stage {
    pub(crate) fn embedded() -> Self {
        Self::on(Cluster::default().client(), "default".into())
    }

    pub(crate) async fn real() -> Option<Self> {
        let server = Server::shared().await?;
        Some(Self::on(server.client(), server.namespace("styles").await))
    }

    fn on(client: Client, namespace: String) -> Self {
        Self { client, namespace, state: TempDir::new().unwrap(), writes: Arc::default() }
    }

    /// Confines an engine to the namespace, and gives it the state directory.
    pub(crate) fn options(&self) -> Options {
        Options::new().namespace(&self.namespace).state_dir(self.state.path())
    }

    /// Starts an engine, and waits until its caches are synced.
    pub(crate) async fn start(&self, app: App) -> Engine {
        self.start_with(app, self.options()).await
    }

    pub(crate) async fn start_with(&self, app: App, options: Options) -> Engine {
        let (client, writes) = (self.client.clone(), self.writes.clone());
        let counting = tower::service_fn(move |request: http::Request<kube::client::Body>| {
            writes.fetch_add(usize::from(request.method() != http::Method::GET), Ordering::Relaxed);
            let client = client.clone();
            async move { client.send(request).await }
        });
        let engine = app.start(Client::new(counting, &self.namespace), options).await.unwrap();
        eventually("the caches are synced", async || Ok(engine.ready().await?)).await;
        engine
    }

    /// How many requests other than reads its engines have sent.
    pub(crate) fn writes(&self) -> usize {
        self.writes.load(Ordering::Relaxed)
    }

    /// Starts an app again, which runs every object, and checks that it writes nothing.
    pub(crate) async fn assert_converged(&self, app: App) {
        let before = self.writes();
        let engine = self.start(app).await;
        idle(&engine).await;
        engine.shutdown().await;
        assert_eq!(self.writes(), before, "a converged system made writes");
    }

    /// Checks that every run of the engines, which have been shut down, replays identically.
    pub(crate) fn assert_replays(&self, app: impl Fn() -> App) -> Summary {
        let summary = Replay::open(self.state.path()).unwrap().run(|_: Value| app()).unwrap();
        assert!(summary.passed() && summary.runs > 0 && summary.identical == summary.runs, "{summary:#?}");
        summary
    }

    /// The records that have been written so far, as text.
    pub(crate) fn journal(&self) -> String {
        let history = History::open(Arc::new(Directory::read(self.state.path()).unwrap())).unwrap();
        history.map(|item| format!("{:?}\n", item.unwrap())).collect()
    }

    pub(crate) fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// Creates a ConfigMap with these fields, or merges them into the one that exists.
    pub(crate) async fn put(&self, name: &str, fields: Value) -> ConfigMap {
        put(&self.api(), name, fields).await
    }

    pub(crate) async fn get(&self, name: &str) -> Option<ConfigMap> {
        self.api().get_opt(name).await.unwrap()
    }

    pub(crate) async fn delete(&self, name: &str) {
        self.api::<ConfigMap>().delete(name, &Default::default()).await.unwrap();
    }
}

pub(crate) async fn put(api: &Api<ConfigMap>, name: &str, mut fields: Value) -> ConfigMap {
    fields["metadata"]["name"] = json!(name);
    match api.patch(name, &PatchParams::default(), &Patch::Merge(&fields)).await {
        Err(kube::Error::Api(status)) if status.code == 404 => {
            api.create(&Default::default(), &serde_json::from_value(fields).unwrap()).await.unwrap()
        }
        patched => patched.unwrap(),
    }
}

/// Waits until no key is being run, waits for its turn, or waits out a failure.
pub(crate) async fn idle(engine: &Engine) {
    eventually("the engine is idle", async || {
        let controllers = engine.status().controllers;
        ensure!(controllers.iter().all(|it| it.waiting + it.running.len() + it.delayed == 0), "{controllers:?}");
        Ok(())
    })
    .await;
}

/// What handlers have seen, for the test to look at.
#[derive(Clone, Default)]
pub(crate) struct Seen(Arc<Mutex<Vec<String>>>);

impl Seen {
    pub(crate) fn note(&self, line: impl Into<String>) {
        self.0.lock().push(line.into());
    }

    pub(crate) fn all(&self) -> Vec<String> {
        self.0.lock().clone()
    }

    pub(crate) fn count(&self, line: &str) -> usize {
        self.0.lock().iter().filter(|seen| *seen == line).count()
    }

    pub(crate) async fn wait_for(&self, line: &str) {
        self.wait_for_times(line, 1).await;
    }

    pub(crate) async fn wait_for_times(&self, line: &str, times: usize) {
        eventually(&format!("a handler has seen {line:?} {times} times"), async || {
            ensure!(self.count(line) >= times, "{:?}", self.all());
            Ok(())
        })
        .await;
    }
}

/// The value under `v` in a ConfigMap, or nothing.
pub(crate) fn value(map: &ConfigMap) -> &str {
    map.data.as_ref().and_then(|data| data.get("v")).map_or("", String::as_str)
}
