//! How something that stands in for the outside world takes an app's effects.

use std::{
    any::{Any, TypeId},
    ops::ControlFlow,
    sync::Arc,
};

use decklog_store::{Answer, Call};
use futures::future::BoxFuture;

/// Takes an effect's answer, and gives the one that reaches the handler.
pub(crate) type WayBack<'a> = Box<dyn FnOnce(Answer) -> BoxFuture<'a, Answer> + Send + 'a>;

/// Stands between the handlers and the app's services.
pub(crate) trait Interceptor: Send + Sync {
    /// Carries an effect to its service, or breaks off with the answer that the handler gets instead.
    ///
    /// It is not given the call itself, since that would hide from the compiler whether the call is `Send`.
    fn way_there<'a>(&'a self, name: &str, error_type: &'a str) -> BoxFuture<'a, ControlFlow<Answer, WayBack<'a>>>;

    /// An answer that the effect gets without any service.
    fn recorded_answer(&self, call: &Call) -> Option<Answer>;

    /// What takes the place of the service of this type.
    fn model(&self, service: TypeId) -> Option<Arc<dyn Any + Send + Sync>>;

    /// Whether a service that has no model may be built.
    fn builds_services(&self) -> bool;
}

/// Performs an effect whose error has the type `error_type`, by way of the interceptor if there is one.
pub(super) async fn intercepted(
    interceptor: Option<&dyn Interceptor>,
    name: &str,
    error_type: &str,
    perform: impl Future<Output = Answer>,
) -> Answer {
    let Some(interceptor) = interceptor else { return perform.await };
    match interceptor.way_there(name, error_type).await {
        ControlFlow::Continue(way_back) => way_back(perform.await).await,
        ControlFlow::Break(answer) => answer,
    }
}
