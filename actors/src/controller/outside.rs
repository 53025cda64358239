//! Brings the events of outside streams to a controller's queue.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use actix::prelude::*;
use decklog_store::{Delivery, Key, Printable, Trigger};
use futures::{FutureExt, StreamExt};

use super::{actor::ControllerActor, routing::deliver};
use crate::{Outside, panic_message};

/// The streams are not read while about this many events wait to be handled.
const BACKLOG: usize = 4096;
/// How many events are kept for a cluster that is not ready. Pausing the stream would hold up the others.
const MAX_PARKED: usize = 4096;
/// Counting the backlog walks the queue, so it is done once for this many events.
const BATCH: usize = 256;
const PAUSE: Duration = Duration::from_millis(100);

/// An event, as its key and its JSON.
struct OutsideEvent(Key, String);

/// Asks how many events wait to be handled.
struct CountEvents;

impl ControllerActor {
    /// Reads the controller's streams until they end. A panic ends only its own stream.
    pub(super) fn read_streams(&self) -> impl Future<Output = ()> + use<> {
        let (runner, address, has_opened) = (self.runner.clone(), self.address.clone(), self.has_opened.clone());
        async move {
            // An object's creation comes before any other event about it, and a standby leaves the events to the leader.
            let opened = async || {
                while !*has_opened.borrow() {
                    has_opened.subscribe().wait_for(|has_opened| *has_opened).await.ok();
                }
            };
            let read = async |open: &Arc<Outside>| {
                opened().await;
                let mut events = open().enumerate();
                while let Some((count, (key, event))) = events.next().await {
                    address.do_send(OutsideEvent(key, event));
                    opened().await;
                    while count % BATCH == BATCH - 1 && address.send(CountEvents).await.is_ok_and(|n| n >= BACKLOG) {
                        tokio::time::sleep(PAUSE).await;
                    }
                }
            };
            let contained = async |open| {
                if let Err(panic) = AssertUnwindSafe(read(open)).catch_unwind().await {
                    let (controller, panic) = (&*runner.spec.name, panic_message(&*panic));
                    tracing::error!(controller, panic, "a stream of events panicked, and is no longer read");
                }
            };
            futures::future::join_all(runner.spec.streams.iter().map(contained)).await;
        }
    }
}

impl Message for OutsideEvent {
    type Result = ();
}

impl Handler<OutsideEvent> for ControllerActor {
    type Result = ();

    fn handle(&mut self, OutsideEvent(key, event): OutsideEvent, _: &mut Context<Self>) {
        let (spec, now) = (&self.runner.spec, self.now());
        let key = spec.place(key);
        match self.work.get_mut(key.cluster()) {
            Some(cluster) if cluster.opened.is_some() => {
                deliver(spec, cluster, &key, Delivery::Generic(event), Trigger::Outside, now);
            }
            Some(cluster) if cluster.parked.len() < MAX_PARKED => cluster.parked.push((key, event)),
            _ => {
                let (controller, key) = (&*spec.name, Printable(&key));
                tracing::warn!(controller, %key, "an event is dropped, since the controller does not run in its cluster");
            }
        }
    }
}

impl Message for CountEvents {
    type Result = usize;
}

impl Handler<CountEvents> for ControllerActor {
    type Result = usize;

    fn handle(&mut self, CountEvents: CountEvents, _: &mut Context<Self>) -> usize {
        self.work.outside_events()
    }
}
