//! An embedded Kubernetes API server for tests and simulation.
//!
//! A [`Cluster`] sits under an ordinary [`kube::Client`] and answers as kube-apiserver 1.34 does, with its garbage
//! collector and namespace controller. It runs no other controller and no kubelet, and it refuses by name the requests
//! that it does not model.
//!
//! ```
//! use decklog_cluster::Cluster;
//! use k8s_openapi::api::core::v1::Namespace;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> kube::Result<()> {
//! let cluster = Cluster::new(7);
//! let system = kube::Api::<Namespace>::all(cluster.client()).get("kube-system").await?;
//! assert_eq!(system.status.unwrap().phase.unwrap(), "Active");
//! # Ok(()) }
//! ```
//!
//! The same seed, clock and requests give the same answers. A cluster has no thread or task of its own: whatever a
//! request sets off, such as garbage collection, is done before the request is answered.

mod api;
mod builtin;
mod custom;
mod failure;
mod fields;
mod json;
mod kind;
mod object;
mod schema;
mod selector;
#[cfg(feature = "serve")]
mod serve;
mod state;
mod store;
#[cfg(test)]
mod tests;
mod write;

use std::{
    convert::Infallible,
    fmt,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures::future::BoxFuture;
use http_body_util::combinators::UnsyncBoxBody;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;

#[cfg(feature = "serve")]
pub use serve::Server;
use state::State;

/// The body of a [`Cluster`]'s response. In a watch, each frame is one whole event.
pub type Body = UnsyncBoxBody<Bytes, Infallible>;

/// A handle to an embedded cluster. Clones share the cluster.
#[derive(Clone)]
pub struct Cluster {
    state: Arc<Mutex<State>>,
}

impl Cluster {
    /// The time at which the clock of [`Cluster::new`] starts: 2025-01-01T00:00:00Z.
    pub const EPOCH: Timestamp = Timestamp::constant(1_735_689_600, 0);

    /// A cluster that holds the four default namespaces.
    ///
    /// UIDs, generated names and addresses follow from `seed`, so give clusters that run side by side different seeds.
    /// The clock starts at [`Cluster::EPOCH`] and follows tokio's, paused or not: call this inside the runtime.
    pub fn new(seed: u64) -> Self {
        let start = tokio::time::Instant::now();
        Self::with_clock(seed, move || Self::EPOCH + start.elapsed())
    }

    /// Like [`Cluster::new`], with timestamps from `clock`. Watch timeouts and bookmarks still use tokio's timers.
    pub fn with_clock(seed: u64, clock: impl Fn() -> Timestamp + Send + 'static) -> Self {
        Self { state: Arc::new(Mutex::new(State::new(seed, Box::new(clock)))) }
    }

    /// A client whose default namespace is `default`. Like any [`kube::Client`], it must be made inside a runtime.
    pub fn client(&self) -> kube::Client {
        kube::Client::new(self.clone(), "default")
    }

    /// The resourceVersion of the latest change. It stands still exactly as long as nothing changes.
    pub fn resource_version(&self) -> u64 {
        self.state.lock().store.revision()
    }

    /// Every object, without its `managedFields`, ordered by resource, namespace and name.
    pub fn objects(&self) -> Vec<Value> {
        let state = self.state.lock();
        let of_resource = |resource| {
            let kind = state.storage_kind(resource);
            state.store.list(resource, "").map(move |object| kind.view(object).value.clone())
        };
        state.store.resources().flat_map(of_resource).collect()
    }

    /// Every object of one kind, such as `("apps/v1", "Deployment")`. A kind that is not served has none.
    pub fn objects_of(&self, api_version: &str, kind: &str) -> Vec<Value> {
        let state = self.state.lock();
        state.kind_named(api_version, kind).map(|kind| state.dump(kind)).unwrap_or_default()
    }

    /// Forgets the history, as a compaction does: a new watch or the next page of a list from before the current
    /// resourceVersion gets `410 Expired`. Open watches go on.
    pub fn expire_history(&self) {
        self.state.lock().store.compact();
    }

    /// Ends every open watch, after the events that it has already been sent.
    pub fn close_watches(&self) {
        self.state.lock().store.close_watches(None);
    }

    async fn answer<B>(self, request: http::Request<B>) -> http::Response<Body>
    where
        B: http_body::Body<Error: std::error::Error + Send + Sync + 'static>,
    {
        let (head, body) = request.into_parts();
        let answer = api::read_body(body).await.and_then(|body| api::route(&self.state, &head, body));
        answer.unwrap_or_else(failure::Failure::response)
    }
}

/// A cluster with a random seed, on the wall clock.
impl Default for Cluster {
    fn default() -> Self {
        Self::with_clock(fastrand::u64(..), Timestamp::now)
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").field("resource_version", &self.resource_version()).finish()
    }
}

/// A request takes effect when its future is polled, and that future is ready as soon as the request's body is.
impl tower::Service<http::Request<kube::client::Body>> for Cluster {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<kube::client::Body>) -> Self::Future {
        let cluster = self.clone();
        Box::pin(async move { Ok(cluster.answer(request).await) })
    }
}
