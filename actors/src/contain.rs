//! Keeps a panic where it happened.

use std::{any::Any, panic::AssertUnwindSafe, time::Duration};

use actix::{
    Actor, Addr, Context, Supervised,
    dev::channel::{self, AddressReceiver},
};
use futures::FutureExt;

/// What a panic said.
pub fn panic_message(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
    text.unwrap_or("(no message)").to_owned()
}

/// An address, and the mailbox for an actor that is yet to be made, perhaps on another thread.
pub(crate) fn mailbox<A: Actor>() -> (Addr<A>, AddressReceiver<A>) {
    // No limit, since senders either wait for an answer or count what they have sent.
    let (sender, receiver) = channel::channel(0);
    (Addr::new(sender), receiver)
}

/// Runs an actor until it stops. If it panics, it is restarted with its address and its mailbox.
///
/// actix's own `Supervisor` does not survive a panic.
pub(crate) async fn supervise<A>(what: String, actor: A, mailbox: AddressReceiver<A>)
where
    A: Supervised<Context = Context<A>>,
{
    let mut running = Context::with_receiver(mailbox).into_future(actor);
    let _address = running.address();
    while let Err(panic) = AssertUnwindSafe(&mut running).catch_unwind().await {
        tracing::error!(panic = panic_message(&*panic), "{what} panicked and is restarted");
        tokio::time::sleep(Duration::from_millis(250)).await;
        running.restart();
    }
}

/// A task that ends with its handle.
pub(crate) struct Task<T = ()>(pub(crate) tokio::task::JoinHandle<T>);

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}
