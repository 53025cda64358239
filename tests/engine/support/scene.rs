//! One test's namespace, proxy, state directory and log.

use std::fmt::Debug;

use decklog::{App, Engine, Options};
use decklog_tests::{Proxy, Server, ServerOptions};
use futures::{StreamExt, stream};
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Resource,
    api::{DeleteParams, Patch, PatchParams},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use tracing::{Level, subscriber::DefaultGuard};

use super::{ConfigMap, Log, StateDir, Widget, open_crd};

pub(crate) trait Namespaced:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned
{
}

impl<K: Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + DeserializeOwned> Namespaced
    for K
{
}

/// Engines reach the server through the proxy. The test's own requests go straight there.
pub(crate) struct Scene<'a> {
    pub(crate) server: &'a Server,
    pub(crate) namespace: String,
    pub(crate) proxy: Proxy,
    pub(crate) state: StateDir,
    pub(crate) log: Log,
    client: Client,
    _logging: DefaultGuard,
}

/// A cluster other than the shared one, with an audit log.
pub(crate) async fn second_server() -> Option<&'static Server> {
    static SECOND: OnceCell<Option<Server>> = OnceCell::const_new();
    SECOND.get_or_init(|| Server::start(ServerOptions { audit: true, ..ServerOptions::default() })).await.as_ref()
}

impl Scene<'static> {
    /// On the shared server, which serves Widgets.
    pub(crate) async fn new() -> Option<Self> {
        static WIDGETS: OnceCell<()> = OnceCell::const_new();
        let server = Server::shared().await?;
        WIDGETS.get_or_init(async || server.install_crd(&open_crd("test.decklog.dev", json!({}))).await).await;
        Some(Self::on(server).await)
    }
}

impl<'a> Scene<'a> {
    pub(crate) async fn on(server: &'a Server) -> Self {
        let (namespace, log) = (server.namespace("scene").await, Log::default());
        let _logging = tracing::subscriber::set_default(log.subscriber(Level::INFO));
        let (proxy, state, client) = (Proxy::start(server), StateDir::new(), server.client());
        Self { server, namespace, proxy, state, log, client, _logging }
    }

    pub(crate) fn options(&self) -> Options {
        Options::new().namespace(&self.namespace).state_dir(self.state.path())
    }

    /// Starts an engine and waits until it is ready.
    pub(crate) async fn start(&self, app: App) -> Engine {
        self.start_with(app, self.options()).await
    }

    pub(crate) async fn start_with(&self, app: App, options: Options) -> Engine {
        let engine = app.start(self.proxy.config(), options).await.unwrap();
        decklog_tests::eventually("the engine is ready", async || Ok(engine.ready().await?)).await;
        engine
    }

    pub(crate) fn api<K: Namespaced>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// Creates or updates an object, which need not fit its type.
    pub(crate) async fn apply<K: Namespaced>(&self, name: &str, mut object: Value) {
        (object["apiVersion"], object["kind"]) = (K::api_version(&()).into(), K::kind(&()).into());
        object["metadata"]["name"] = name.into();
        let request = kube::core::Request::new(K::url_path(&(), Some(&self.namespace)));
        let request = request.patch(name, &PatchParams::apply("test").force(), &Patch::Apply(object)).unwrap();
        self.client.request_text(request).await.unwrap();
    }

    /// Creates or updates a ConfigMap of one value.
    pub(crate) async fn put(&self, name: &str, value: &str) {
        self.apply::<ConfigMap>(name, json!({"data": {"value": value}})).await;
    }

    pub(crate) async fn put_labelled(&self, name: &str, value: &str, labels: Value) {
        self.apply::<ConfigMap>(name, json!({"metadata": {"labels": labels}, "data": {"value": value}})).await;
    }

    /// Creates objects named `n0`, `n1` and so on, concurrently.
    pub(crate) async fn fill<K: Namespaced>(&self, count: usize, object: impl Fn(usize) -> Value) {
        let apply = async |index| self.apply::<K>(&format!("n{index}"), object(index)).await;
        stream::iter(0..count).for_each_concurrent(32, apply).await;
    }

    pub(crate) async fn widget(&self, name: &str, size: impl Into<Value>) {
        self.apply::<Widget>(name, json!({"spec": {"size": size.into()}})).await;
    }

    pub(crate) async fn delete<K: Namespaced>(&self, name: &str) {
        self.api::<K>().delete(name, &DeleteParams::default()).await.unwrap();
    }

    pub(crate) async fn list<K: Namespaced>(&self) -> Vec<K> {
        self.api().list(&Default::default()).await.unwrap().items
    }
}

impl Drop for Scene<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.log
                .lines("decklog")
                .iter()
                .filter(|line| !line.contains("DEBUG"))
                .take(12)
                .for_each(|line| eprintln!("{line}"));
        }
    }
}
