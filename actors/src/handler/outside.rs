//! Brings the events of outside streams to a controller's queue.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt};

use super::Desk;
use crate::{panic_message, world::World};

/// The streams are not read while about this many events wait to be handled.
const BACKLOG: usize = 4096;
/// Counting the backlog walks the queue, so it is done once for this many events.
const BATCH: usize = 256;
const PAUSE: Duration = Duration::from_millis(100);

/// Reads the controller's streams until they end. A panic ends only its own stream.
pub(super) async fn pump(world: Arc<World>, desk: Arc<Desk>) {
    // An object's creation comes before any other event about it, and a standby leaves the events to the leader.
    let opened = async || {
        while !*desk.has_opened.borrow() {
            desk.has_opened.subscribe().wait_for(|has_opened| *has_opened).await.ok();
        }
    };
    opened().await;
    let read = async |open: &Arc<crate::Outside>| {
        let mut events = open().enumerate();
        while let Some((count, (key, event))) = events.next().await {
            desk.post(&world, key, event);
            opened().await;
            if count % BATCH == BATCH - 1 {
                tokio::task::yield_now().await;
                while desk.undelivered() >= BACKLOG {
                    tokio::time::sleep(PAUSE).await;
                }
            }
        }
    };
    let contained = async |open| {
        if let Err(panic) = AssertUnwindSafe(read(open)).catch_unwind().await {
            let (controller, panic) = (&*desk.spec.name, panic_message(&*panic));
            tracing::error!(controller, panic, "a stream of events panicked, and is no longer read");
        }
    };
    futures::future::join_all(desk.spec.streams.iter().map(contained)).await;
}
