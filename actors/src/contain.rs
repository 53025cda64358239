//! Keeps a panic where it happened.

use std::{any::Any, panic::AssertUnwindSafe, time::Duration};

use actix::{Actor, Context};
use futures::FutureExt;

/// What a panic said.
pub fn panic_message(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
    text.unwrap_or("(no message)").to_owned()
}

/// Runs an actor until it stops, making a new one whenever it panics.
///
/// actix's own `Supervisor` does not do that, and a mailbox dies with its actor, so none holds pending work.
pub(crate) async fn supervise<A: Actor<Context = Context<A>>>(what: String, mut make: impl FnMut() -> A) {
    while let Err(panic) = AssertUnwindSafe(Context::new().into_future(make())).catch_unwind().await {
        tracing::error!(panic = panic_message(&*panic), "{what} panicked and is restarted");
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

/// A task that ends with its handle.
pub(crate) struct Task<T = ()>(pub(crate) tokio::task::JoinHandle<T>);

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}
