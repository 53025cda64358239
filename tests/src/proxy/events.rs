//! Passing a watch's JSON events on, as its rules allow.

use std::{collections::VecDeque, io, sync::Arc, time::Duration};

use axum::body::Body;
use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use super::{Answer, Fault, rules::OpenWatch};

enum Item {
    Events(Bytes),
    End,
    Break,
}

struct Relay {
    watch: Arc<OpenWatch>,
    changed: watch::Receiver<()>,
    /// `None` once the server has ended the watch.
    upstream: Option<kube::client::Body>,
    /// Only whole lines are passed on, so that an injected event never lands inside another.
    partial_line: BytesMut,
    /// With the time at which each came from the server.
    held: VecDeque<(Instant, Item)>,
    expired: bool,
}

pub(super) fn relay(upstream: kube::client::Body, watch: Arc<OpenWatch>, changed: watch::Receiver<()>) -> Body {
    let upstream = Some(upstream);
    let relay =
        Relay { watch, changed, upstream, partial_line: BytesMut::new(), held: VecDeque::new(), expired: false };
    Body::from_stream(futures::stream::try_unfold(relay, async |mut relay| match relay.next().await {
        Item::Events(events) => Ok(Some((events, relay))),
        Item::End => Ok(None),
        Item::Break => Err(io::Error::from(io::ErrorKind::ConnectionReset)),
    }))
}

impl Relay {
    async fn next(&mut self) -> Item {
        while !self.expired {
            let (mut lag, mut silent) = (Duration::ZERO, false);
            for rule in self.watch.rules.lock().iter() {
                match rule.fault() {
                    Fault::Cut => return Item::Break,
                    Fault::Expire => {
                        self.expired = true;
                        let event = format!("{{\"type\":\"ERROR\",\"object\":{}}}\n", Answer::status(410).body);
                        return Item::Events(event.into());
                    }
                    Fault::Lag(by) if !rule.is_cleared() => lag += *by,
                    Fault::Silence if !rule.is_cleared() => silent = true,
                    _ => {}
                }
            }
            let due = self.held.front().filter(|_| !silent).map(|(arrived, _)| *arrived + lag);
            tokio::select! {
                biased;
                Ok(()) = self.changed.changed() => {}
                Some(()) = async { sleep_until(due?).await; Some(()) } => {
                    return self.held.pop_front().expect("only a held item is due").1;
                }
                Some(frame) = async { Some(self.upstream.as_mut()?.frame().await) } => match frame {
                    Some(Ok(frame)) => self.hold(&frame.into_data().unwrap_or_default()),
                    Some(Err(_)) => self.finish(Item::Break),
                    None => self.finish(Item::End),
                },
                // The proxy is gone.
                else => return Item::Break,
            }
        }
        Item::End
    }

    fn hold(&mut self, data: &[u8]) {
        self.partial_line.extend_from_slice(data);
        if let Some(end) = self.partial_line.iter().rposition(|byte| *byte == b'\n') {
            self.held.push_back((Instant::now(), Item::Events(self.partial_line.split_to(end + 1).freeze())));
        }
    }

    fn finish(&mut self, how: Item) {
        self.upstream = None;
        self.held.push_back((Instant::now(), how));
    }
}
