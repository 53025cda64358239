//! The clients of outside systems, which only effects can reach.

use std::{
    any::{Any, TypeId, type_name},
    collections::HashMap,
    sync::Arc,
};

use futures::{FutureExt, future::BoxFuture};
use tokio::sync::OnceCell;

use crate::Result;

#[derive(Default)]
pub(crate) struct Services {
    lazy: HashMap<TypeId, Box<dyn Any + Send + Sync>>,
    #[cfg(feature = "sim")]
    pub(crate) simulation: Option<crate::sim::Life>,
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

    /// Builds the service on first use. A build that fails is tried again on the next.
    pub(crate) async fn get<S: Send + Sync + 'static>(&self) -> Result<Arc<S>, String> {
        #[cfg(feature = "sim")]
        if let Some(model) = self.simulation.as_ref().and_then(|life| life.model()) {
            return Ok(model);
        }
        let name = type_name::<S>();
        #[cfg(feature = "sim")]
        if self.simulation.as_ref().is_some_and(|life| !life.builds_services()) {
            return Err(format!("the journal has no answer to it, and the app's scenario has no model of {name}"));
        }
        let lazy = self.lazy.get(&TypeId::of::<S>()).and_then(|lazy| lazy.downcast_ref::<Lazy<S>>());
        let lazy = lazy.ok_or_else(|| format!("the app has no service of type {name}; add it with `App::service`"))?;
        let built = lazy.built.get_or_try_init(|| (lazy.build)().map(|service| service.map(Arc::new))).await;
        built.cloned().map_err(|error| format!("cannot build the service {name}: {error}"))
    }
}
