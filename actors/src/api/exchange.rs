//! One request of a run, and what its response tells the caches.

use std::sync::Arc;

use decklog_store::{
    Answer, Cache, Form, Key, Object, Record, Request, Response, State, Verb, Version,
    cache::{Overlay, Slot, Tombstone},
    object::Parsed,
    withhold,
};

use super::Connection;
use crate::{journal::Journal, newest};

/// What came of a request.
pub(crate) struct Exchange {
    pub(crate) answer: Answer,
    /// Whether it is unknown if the server acted on it.
    pub(crate) is_in_doubt: bool,
    /// The target as readers saw it when the request left. The outer level is absent if no cache could hold it.
    pub(crate) before: Option<Option<Arc<Object>>>,
}

impl Exchange {
    pub(crate) fn unsent(reason: String) -> Self {
        Self { answer: Answer::Lost(reason), is_in_doubt: false, before: None }
    }
}

/// Sends a request. By the time this returns, every cache shows what the response showed.
pub(crate) async fn exchange(connection: &Connection, journal: &Journal, request: &Request) -> Exchange {
    let (before, slots) = {
        let state = journal.view();
        let slots: Vec<_> =
            caches(&state, request).map(|cache| (cache.id(), cache.slot(&request.key).cloned())).collect();
        ((!slots.is_empty()).then(|| newest(caches(&state, request), &request.key).cloned()), slots)
    };
    let mut response = match connection.send(request).await {
        Ok(response) => response,
        Err(error) => return Exchange { answer: Answer::Lost(error.to_string()), is_in_doubt: true, before },
    };
    if request.kind.is_sensitive() && !response.is_success() && !request.body.is_empty() {
        response.body = withhold::refusal(&response.body);
    }
    if let Some(news) = News::of(request, &response) {
        let state = journal.view();
        let slot_before =
            |cache: &Cache| slots.iter().find(|(id, _)| *id == cache.id()).and_then(|(_, slot)| slot.as_ref());
        let overlays = caches(&state, request)
            .flat_map(|cache| Some((cache.id(), news.overlay(request, cache, slot_before(cache))?)));
        let overlays: Vec<_> = overlays.collect();
        // A view that outlived this would make the write below copy the maps.
        drop(state);
        for (cache, overlay) in overlays {
            journal.append(Record::Overlaid { cache, key: request.key.clone(), overlay });
        }
    }
    let is_in_doubt = response.status >= 500 || response.status == 408;
    Exchange { answer: Answer::Response(response), is_in_doubt, before }
}

/// The caches that could hold a request's target.
fn caches<'a>(state: &'a State, request: &'a Request) -> impl Iterator<Item = &'a Cache> {
    let is_affected = |cache: &&Cache| {
        let scope = cache.scope();
        // One that is left from before the kind was marked as it is now would journal the response in the clear.
        let would_leak =
            request.kind.is_sensitive() && scope.kind.secrecy() != request.kind.secrecy() && !cache.is_confirmed();
        scope.kind.same_resource(&request.kind) && scope.covers(request.key.namespace()) && !would_leak
    };
    state.caches_in(request.key.cluster()).filter(is_affected)
}

/// What a response says about its target.
enum News<'a> {
    Exists(Box<Parsed<'a>>),
    /// It is gone. The UID is there if the response has it.
    Gone(Option<String>),
}

impl<'a> News<'a> {
    fn of(request: &Request, response: &'a Response) -> Option<Self> {
        let is_about_the_object = matches!(request.subresource.as_deref(), None | Some("status"));
        if !is_about_the_object || request.verb == Verb::List || request.is_dry_run() {
            return None;
        }
        let status = || serde_json::from_str::<kube::core::Status>(&response.body).ok();
        if !response.is_success() {
            // A 404 from a proxy, or for a subresource that is not served, says nothing about the object.
            let is_absent = response.status == 404 && request.subresource.is_none() && request.verb != Verb::Create;
            return (is_absent && status()?.details?.name == request.key.name()).then_some(Self::Gone(None));
        }
        match Parsed::new(response.body.as_bytes()) {
            Ok(object) if object.is_finalized() || (request.verb == Verb::Delete && !object.is_terminating()) => {
                Some(Self::Gone(Some(object.uid().into())))
            }
            Ok(object) => Some(Self::Exists(Box::new(object))),
            Err(_) if request.verb == Verb::Delete => {
                Some(Self::Gone(status()?.details.map(|details| details.uid).filter(|uid| !uid.is_empty())))
            }
            Err(_) => None,
        }
    }

    /// The overlay that `cache` needs, given the target's slot when the request left.
    fn overlay(&self, request: &Request, cache: &Cache, before: Option<&Slot>) -> Option<Overlay> {
        let (key, scope) = (&request.key, cache.scope());
        match self {
            Self::Exists(object) => {
                // Another version of the resource has another shape, but the same metadata.
                let fits = scope.kind.api_version() == request.kind.api_version() || scope.form == Form::Metadata;
                let is_delivered = cache.is_confirmed() && cache.version() >= object.version();
                (fits && !is_delivered)
                    .then(|| overlay_of(object, key, cache))?
                    .filter(|overlay| cache.needs(key, overlay))
            }
            Self::Gone(uid) => {
                let seen = before.and_then(Slot::visible);
                let uid = uid.as_deref().or(seen.map(|object| object.uid()))?;
                let layers = [
                    before.and_then(Slot::watched).map(|o| o.version()),
                    before.and_then(Slot::overlay).map(Overlay::version),
                ];
                let version = layers.into_iter().flatten().max().unwrap_or(Version("")).0.into();
                let overlay = Overlay::Absent(Tombstone { uid: Some(uid.into()), version });
                // The watch has yet to deliver even its creation. Under a selector it might never, and the tombstone
                // would stay for good.
                let is_unseen = before.is_none() && cache.slot(key).is_none() && !scope.is_selective();
                (is_unseen || cache.needs(key, &overlay)).then_some(overlay)
            }
        }
    }
}

/// How an object that the server has just shown looks from within a cache's scope.
pub(crate) fn overlay_of(object: &Parsed<'_>, key: &Key, cache: &Cache) -> Option<Overlay> {
    if !object.is_selected_by(cache.scope()) {
        return Some(Overlay::Absent(Tombstone { uid: None, version: object.version().0.into() }));
    }
    Object::new(object, key.clone(), cache.scope(), cache.dictionary())
        .ok()
        .map(|object| Overlay::Present(Arc::new(object)))
}
