//! The bodies of lists and watches, rendered as the client reads them. Each object is one HTTP chunk.

use std::{
    convert::Infallible,
    iter,
    sync::{Arc, atomic::Ordering},
};

use axum::body::Body;
use futures::{Stream, StreamExt, stream};
use serde_json::{Value, json};

use super::{Cluster, api};
use crate::objects::{Form, Revision};

/// One page of a list. A `limit` of 0 means all.
pub(super) fn page(cluster: Arc<Cluster>, offset: usize, limit: usize, metadata_only: bool) -> Body {
    let (version, objects) = cluster.list(offset, if limit == 0 { usize::MAX } else { limit });
    let mut metadata = json!({ "resourceVersion": version.to_string() });
    let end = offset + objects.len();
    let count = cluster.history.borrow().current.len();
    if end < count {
        metadata["continue"] = format!("{version}-{end}").into();
        metadata["remainingItemCount"] = (count - end).into();
    }
    let (kind, api_version, form) = match metadata_only {
        true => ("PartialObjectMetadata", "meta.k8s.io/v1", Form::Metadata),
        false => (cluster.objects.kind.name(), cluster.objects.kind.api_version(), Form::ListItem),
    };
    let head = format!(r#"{{"kind":"{kind}List","apiVersion":"{api_version}","metadata":{metadata},"items":["#);
    let items = objects.into_iter().map(move |(object, revision)| {
        let mut item = String::from(if object == offset { "" } else { "," });
        cluster.objects.write(object, revision, form, &mut item);
        item
    });
    body(stream::iter(iter::once(head).chain(items).chain(["]}\n".to_owned()])))
}

pub(super) fn watch(cluster: Arc<Cluster>, version: u64) -> Body {
    body(events_after(cluster, version))
}

/// A watch that starts with every object. As a streaming list, it marks their end with a bookmark.
pub(super) fn list_and_watch(cluster: Arc<Cluster>, streaming_list: bool) -> Body {
    let (version, objects) = cluster.list(0, usize::MAX);
    let later = events_after(cluster.clone(), version);
    let kind = cluster.objects.kind.clone();
    let added = objects.into_iter().map(move |(object, revision)| cluster.object_event("ADDED", object, revision));
    let metadata =
        json!({ "resourceVersion": version.to_string(), "annotations": { "k8s.io/initial-events-end": "true" } });
    let bookmark =
        event("BOOKMARK", &json!({ "kind": kind.name(), "apiVersion": kind.api_version(), "metadata": metadata }));
    body(stream::iter(added.chain(streaming_list.then_some(bookmark))).chain(later))
}

fn events_after(cluster: Arc<Cluster>, version: u64) -> impl Stream<Item = String> {
    cluster.progress.send_modify(|progress| progress.watched_from = progress.watched_from.max(version));
    let changes = cluster.history.subscribe();
    stream::unfold(Some((cluster, changes, version)), async |state| {
        let (cluster, mut changes, version) = state?;
        let next = {
            let history = changes.wait_for(|history| version < history.version()).await.ok()?;
            history.event_after(version).filter(|_| version >= history.oldest)
        };
        Some(match next {
            Some((object, revision)) => {
                let line = cluster.object_event(revision.event(), object, revision);
                cluster.watched_bytes.fetch_add(line.len() as u64, Ordering::Relaxed);
                (line, Some((cluster, changes, version + 1)))
            }
            None => (event("ERROR", &api::expired()), None),
        })
    })
}

impl Cluster {
    /// The current version, and some of the objects at it.
    fn list(&self, offset: usize, limit: usize) -> (u64, Vec<(usize, Revision)>) {
        self.progress.send_modify(|progress| progress.syncs += usize::from(offset == 0));
        let history = self.history.borrow();
        (history.version(), history.current.iter().copied().enumerate().skip(offset).take(limit).collect())
    }

    fn object_event(&self, kind: &str, object: usize, revision: Revision) -> String {
        let mut line = format!(r#"{{"type":"{kind}","object":"#);
        self.objects.write(object, revision, Form::Whole, &mut line);
        line + "}\n"
    }
}

fn event(kind: &str, object: &Value) -> String {
    format!("{{\"type\":\"{kind}\",\"object\":{object}}}\n")
}

fn body(chunks: impl Stream<Item = String> + Send + 'static) -> Body {
    Body::from_stream(chunks.map(Ok::<_, Infallible>))
}
