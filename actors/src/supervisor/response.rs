//! What the response to a request tells a cache ahead of its watch.

use std::sync::Arc;

use actix::prelude::*;
use decklog_store::{
    Cache, Form, Key, Object, Request, Response, Verb, Version,
    cache::{Overlay, Slot, Tombstone},
    object::Parsed,
};

use super::{KindSupervisor, commit::Commit, intake::packing, is_being_dropped};
use crate::inbox::Origin;

/// A response about an object that the cache could hold. Once this is answered, the cache shows what it showed.
pub(crate) struct Responded {
    pub(crate) request: Arc<Request>,
    pub(crate) response: Arc<Response>,
    /// The target's slot when the request left.
    pub(crate) before: Option<Slot>,
}

impl Message for Responded {
    type Result = ();
}

impl Handler<Responded> for KindSupervisor {
    type Result = ();

    fn handle(&mut self, Responded { request, response, before }: Responded, context: &mut Context<Self>) {
        if is_being_dropped(context) {
            return;
        }
        let Some(news) = News::of(&request, &response) else { return };
        let overlay = news.overlay(&request, &self.shared.view(), before.as_ref());
        if let Some(overlay) = overlay {
            let mut commit = Commit::begin(self, Origin::Watch, true);
            commit.overlay(request.key.clone(), overlay);
            commit.finish();
        }
    }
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
pub(super) fn overlay_of(object: &Parsed<'_>, key: &Key, cache: &Cache) -> Option<Overlay> {
    if !object.is_selected_by(cache.scope()) {
        return Some(Overlay::Absent(Tombstone { uid: None, version: object.version().0.into() }));
    }
    let previous = cache.slot(key).and_then(Slot::watched).map(Arc::as_ref);
    let packing = packing(cache.slots().len(), object, cache.dictionary());
    let (object, _) = Object::like(previous, object, key.clone(), cache.scope(), packing).ok()?;
    Some(Overlay::Present(Arc::new(object)))
}
