//! A watch: a response body that yields events as they come. Its timers run only while it is being read.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::Response;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    sync::mpsc,
    time::{Instant, timeout_at},
};

use super::{Call, JSON, respond_with, view::View};
use crate::{
    Body,
    failure::{Causes, Failure, Result},
    state::State,
    store::Event,
};

const BOOKMARK_INTERVAL: Duration = Duration::from_secs(60);
/// One more bookmark comes this long before a watch times out.
const LAST_BOOKMARK: Duration = Duration::from_secs(2);
const DEFAULT_TIMEOUT: u64 = 30 * 60;

pub(super) fn open(shared: &Arc<Mutex<State>>, state: &mut State, call: &Call) -> Result<Response<Body>> {
    let (selector, resource) = (call.selector()?, &call.kind.storage);
    let timeout = call.query.number("timeoutSeconds")?.filter(|seconds| *seconds > 0).unwrap_or(DEFAULT_TIMEOUT);
    let version = call.query.number("resourceVersion")?.filter(|version| *version > 0);
    let (current, now) = (state.store.revision(), state.now());
    // A changed definition starts a new watch cache, which knows nothing earlier.
    let oldest = state.store.oldest(resource).max(call.kind.edition().unwrap_or(0));

    let says_initial = !call.query.get("sendInitialEvents").is_empty();
    let mut causes = Causes::default();
    if call.query.get("resourceVersionMatch") != if says_initial { "NotOlderThan" } else { "" } {
        causes.forbidden("resourceVersionMatch", "must be NotOlderThan with sendInitialEvents, and unset without");
    }
    causes.verdict("meta.k8s.io", "ListOptions", "")?;
    let sends_initial = if says_initial { call.query.flag("sendInitialEvents") } else { version.is_none() };
    let since = version.filter(|_| !sends_initial).unwrap_or(current);

    let mut first = Vec::new();
    if since < oldest {
        let expired = Failure::new(410, "Expired", format!("too old resource version: {since} ({oldest})"));
        return Ok(respond_with(
            200,
            JSON,
            body(stream::iter([line("ERROR", expired.status().to_string().as_bytes())])),
        ));
    }
    if sends_initial {
        let objects = state.store.list(resource, &call.namespace).filter(|object| selector.matches(object));
        first.extend(objects.map(|object| line("ADDED", &call.view.object(object, now))));
    }
    let has_bookmarks = call.query.flag("allowWatchBookmarks");
    if sends_initial && says_initial && has_bookmarks {
        let end = json!({"resourceVersion": since.to_string(), "annotations": {"k8s.io/initial-events-end": "true"}});
        first.push(line("BOOKMARK", &call.view.bookmark(end, now)));
    }

    let mut watch = Watch {
        cluster: Arc::downgrade(shared),
        events: state.store.watch(resource, selector, since),
        view: call.view.clone(),
        since,
        deadline: Instant::now() + Duration::from_secs(timeout.min(u32::MAX.into())),
        next_bookmark: None,
    };
    if has_bookmarks {
        watch.schedule_bookmark();
    }
    let rest = stream::unfold(watch, async |mut watch| watch.next().await.map(|line| (line, watch)));
    Ok(respond_with(200, JSON, body(stream::iter(first).chain(rest.fuse()))))
}

struct Watch {
    /// A watch does not keep its cluster alive: it ends when the last handle is dropped.
    cluster: Weak<Mutex<State>>,
    events: mpsc::Receiver<Event>,
    view: View,
    since: u64,
    deadline: Instant,
    next_bookmark: Option<Instant>,
}

impl Watch {
    async fn next(&mut self) -> Option<Bytes> {
        loop {
            let waited = timeout_at(self.next_bookmark.unwrap_or(self.deadline), self.events.recv()).await;
            let cluster = self.cluster.upgrade()?;
            let state = cluster.lock();
            if let Ok(event) = waited {
                let ((change, object), now) = (event?, state.now());
                drop(state);
                return (Instant::now() <= self.deadline).then(|| line(change, &self.view.object(&object, now)));
            }
            self.next_bookmark?;
            self.schedule_bookmark();
            // A bookmark promises that everything before it has been sent. A watch from the future stays silent.
            let revision = state.store.revision();
            if self.events.is_empty() && !self.events.is_closed() && revision >= self.since {
                let metadata = json!({"resourceVersion": revision.to_string()});
                return Some(line("BOOKMARK", &self.view.bookmark(metadata, state.now())));
            }
        }
    }

    fn schedule_bookmark(&mut self) {
        let now = Instant::now();
        let left = self.deadline.duration_since(now).checked_sub(LAST_BOOKMARK).filter(|left| !left.is_zero());
        self.next_bookmark = left.map(|left| now + left.min(BOOKMARK_INTERVAL));
    }
}

fn line(change: &str, object: &[u8]) -> Bytes {
    [br#"{"type":""#, change.as_bytes(), br#"","object":"#, object, b"}\n"].concat().into()
}

fn body(lines: impl futures::Stream<Item = Bytes> + Send + 'static) -> Body {
    StreamBody::new(lines.map(|line| Ok(Frame::data(line)))).boxed_unsync()
}
