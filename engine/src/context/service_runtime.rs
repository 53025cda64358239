//! The runtime that the tasks, sockets and timers of an app's services belong to.
//!
//! A client binds them to whichever runtime is current when it is built or called. A controller's runtime would not
//! do: it ends with its controller, and stands still while one of its handlers blocks.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
    thread,
};

use tokio::{
    runtime::{Builder, Handle},
    sync::oneshot,
};
use tracing::subscriber::NoSubscriber;

/// A runtime on a thread of its own, which ends when this is dropped.
pub(super) struct ServiceRuntime {
    handle: Handle,
    _stop: oneshot::Sender<()>,
}

impl ServiceRuntime {
    /// The runtime is made on its own thread, since one that could not get a thread may not be dropped in a task.
    pub(super) async fn start() -> io::Result<Self> {
        let (stop, stopped) = oneshot::channel();
        let (report, started) = oneshot::channel();
        let subscriber = tracing::dispatcher::get_default(Clone::clone);
        thread::Builder::new().name("decklog-services".into()).spawn(move || {
            let _scope = (!subscriber.is::<NoSubscriber>()).then(|| tracing::dispatcher::set_default(&subscriber));
            match Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => {
                    report.send(Ok(runtime.handle().clone())).ok();
                    runtime.block_on(stopped).ok();
                    runtime.shutdown_background();
                }
                Err(error) => {
                    report.send(Err(error)).ok();
                }
            }
        })?;
        let handle = started.await.map_err(io::Error::other)??;
        Ok(Self { handle, _stop: stop })
    }

    /// Makes this the current runtime for a future, which its caller's thread still polls.
    pub(super) fn enter<F: Future>(&self, future: F) -> Entered<'_, F> {
        Entered { handle: &self.handle, future: Some(Box::pin(future)) }
    }
}

/// A future that is polled, and dropped, with a runtime's handle entered.
pub(super) struct Entered<'a, F> {
    handle: &'a Handle,
    future: Option<Pin<Box<F>>>,
}

impl<F: Future> Future for Entered<'_, F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let _entered = self.handle.enter();
        self.future.as_mut().expect("only a drop takes it").as_mut().poll(context)
    }
}

/// A call that is cancelled may spawn a task as it goes, as one does that gives a connection back to its pool.
impl<F> Drop for Entered<'_, F> {
    fn drop(&mut self) {
        let _entered = self.handle.enter();
        self.future = None;
    }
}
