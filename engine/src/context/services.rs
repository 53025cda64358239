//! The clients of outside systems, which only effects can reach.

use std::{
    any::{Any, TypeId, type_name},
    collections::HashMap,
    sync::Arc,
};

use decklog_actors::{RateLimit, RateLimiter};
use futures::{FutureExt, future::BoxFuture};
use tokio::sync::OnceCell;

use super::{Interceptor, service_runtime::ServiceRuntime};
use crate::Result;

#[derive(Default)]
pub(crate) struct Services {
    lazy: HashMap<TypeId, Box<dyn Any + Send + Sync>>,
    limits: HashMap<TypeId, RateLimiter>,
    /// Started by the first effect.
    runtime: OnceCell<ServiceRuntime>,
    pub(crate) interceptor: Option<Box<dyn Interceptor>>,
}

struct Lazy<S> {
    build: Box<dyn Fn() -> BoxFuture<'static, Result<S>> + Send + Sync>,
    built: OnceCell<Arc<S>>,
}

impl Services {
    pub(crate) fn insert<S, F>(&mut self, build: impl Fn() -> F + Send + Sync + 'static)
    where
        S: Send + Sync + 'static,
        F: Future<Output = Result<S>> + Send + 'static,
    {
        self.lazy.insert(
            TypeId::of::<S>(),
            Box::new(Lazy { build: Box::new(move || build().boxed()), built: OnceCell::new() }),
        );
    }

    pub(crate) fn limit<S: 'static>(&mut self, limit: RateLimit) {
        self.limits.insert(TypeId::of::<S>(), RateLimiter::new(limit));
    }

    pub(super) fn limit_of<S: 'static>(&self) -> Option<&RateLimiter> {
        self.limits.get(&TypeId::of::<S>())
    }

    /// Runs a future that builds or calls a service, so that whatever it spawns belongs to no controller.
    pub(super) async fn run<F: Future>(&self, future: F) -> Result<F::Output, String> {
        // An interceptor has a clock of its own, which another thread would not follow.
        if self.interceptor.is_some() {
            return Ok(future.await);
        }
        let runtime = self.runtime.get_or_try_init(ServiceRuntime::start).await;
        let runtime = runtime.map_err(|error| format!("cannot start the thread of the app's services: {error}"))?;
        Ok(runtime.enter(future).await)
    }

    /// Builds the service on first use. A build that fails is tried again on the next.
    pub(crate) async fn get<S: Send + Sync + 'static>(&self) -> Result<Arc<S>, String> {
        let name = type_name::<S>();
        if let Some(interceptor) = &self.interceptor {
            if let Some(model) = interceptor.model(TypeId::of::<S>()).and_then(|model| model.downcast().ok()) {
                return Ok(model);
            }
            if !interceptor.builds_services() {
                return Err(format!("the journal has no answer to it, and the app's scenario has no model of {name}"));
            }
        }
        let lazy = self.lazy.get(&TypeId::of::<S>()).and_then(|lazy| lazy.downcast_ref::<Lazy<S>>());
        let lazy = lazy.ok_or_else(|| format!("the app has no service of type {name}; add it with `App::service`"))?;
        let built = lazy.built.get_or_try_init(|| (lazy.build)().map(|service| service.map(Arc::new))).await;
        built.cloned().map_err(|error| format!("cannot build the service {name}: {error}"))
    }
}
