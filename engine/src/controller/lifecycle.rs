//! What surrounds a controller's main handler: its finalizers, and the handlers of single events.

use std::sync::Arc;

use decklog_actors::{Deliveries, Input};
use decklog_store::{Deletion, Delivery, Object as Stored};
use futures::FutureExt;
use kube::{api::Patch, core::DynamicObject};
use serde::Deserialize;
use serde_json::json;

use crate::{
    Action, Context, Controller, Object, Result,
    controller::{Handler, typed},
    write::untyped::is_invalid,
};

#[derive(Clone, Default)]
pub(crate) struct Lifecycle {
    /// Each name with its cleanup, in the order in which they run.
    pub(crate) finalizers: Vec<(String, Arc<Handler>)>,
    /// It is given the first state as its input's object.
    pub(crate) created: Option<Arc<Handler>>,
    pub(crate) updated: Option<Arc<Handler>>,
    /// The finalizer of the controller's child sets. They add it to the objects that need it, and it runs last.
    pub(crate) of_children: Option<(String, Arc<Handler>)>,
    /// It is given the last known state as its input's object.
    pub(crate) deleted: Option<Arc<Handler>>,
    pub(crate) generic: Option<Arc<Handler>>,
}

impl<K: Object> Controller<K> {
    /// Keeps each object from vanishing until `cleanup` has returned [`Action::done`] for it.
    ///
    /// The finalizer is added before any other handler sees the object, and the main handler does not see one that is
    /// being deleted. Several finalizers are cleaned up in the order given, and each is removed as soon as it is done.
    pub fn finalizer<F>(mut self, name: &str, cleanup: impl Fn(Arc<K>, Context) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Action>> + Send + 'static,
    {
        self.draft.lifecycle.finalizers.push((name.into(), typed(cleanup)));
        self
    }

    /// Calls a handler with the last known state of each deleted object, until it returns [`Action::done`].
    ///
    /// With a state directory, that includes objects deleted while the engine was down. One that has only left the
    /// controller's selector is not deleted. Cleanup that must happen belongs in a [`finalizer`](Self::finalizer).
    pub fn on_deleted<F>(mut self, handler: impl Fn(Arc<K>, Context) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Action>> + Send + 'static,
    {
        self.draft.lifecycle.deleted = Some(typed(handler));
        self
    }
}

impl Lifecycle {
    pub(crate) fn is_empty(&self) -> bool {
        self.finalizers.is_empty() && self.deliveries() == Deliveries::None && self.generic.is_none()
    }

    pub(crate) fn deliveries(&self) -> Deliveries {
        match (self.created.as_ref().or(self.updated.as_ref()), &self.deleted) {
            (Some(_), _) => Deliveries::All,
            (None, Some(_)) => Deliveries::Deletions,
            (None, None) => Deliveries::None,
        }
    }

    /// What is wrong with the finalizers' names.
    pub(crate) fn problem(&self) -> Option<String> {
        self.finalizers.iter().enumerate().find_map(|(index, (name, _))| {
            if !is_qualified_name(name) {
                return Some(format!("has the finalizer {name:?}, which is not a name like example.com/cleanup"));
            }
            let is_repeated = self.finalizers[..index].iter().any(|(earlier, _)| earlier == name);
            is_repeated.then(|| format!("has two finalizers named {name:?}"))
        })
    }

    /// Whether the object's deletion waits for this controller, which no predicate may hide.
    pub(crate) fn holds_up(&self, object: &Stored) -> bool {
        let is_ours = |name: &String| self.cleanups().any(|(ours, _)| ours == name);
        object.is_terminating() && finalizers_of(object).is_ok_and(|held| held.iter().any(is_ours))
    }

    /// The whole handler of a controller.
    pub(crate) fn around(self, main: Option<Arc<Handler>>) -> Arc<Handler> {
        let parts = Arc::new((self, main));
        Arc::new(move |input, cx| {
            let is_finalized = input.object.as_ref().is_some_and(|object| parts.0.finalizes(object));
            if let (Some(main), None, false) = (&parts.1, &input.delivery, is_finalized) {
                return main(input, cx);
            }
            let parts = parts.clone();
            async move { parts.0.run(parts.1.as_deref(), input, cx).await }.boxed()
        })
    }

    async fn run(&self, main: Option<&Handler>, mut input: Input, cx: Context) -> Result<Action> {
        let is_deletion = matches!(input.delivery, Some(Delivery::Deleted(_)));
        match input.object.clone().filter(|object| self.finalizes(object) && !is_deletion) {
            Some(object) if !object.is_terminating() => input.object = self.hold(object, &cx).await?,
            Some(object) if input.delivery.is_none() => {
                let action = self.finalize(object.clone(), input.clone(), cx.clone()).await?;
                if !self.finalizers.is_empty() {
                    return Ok(action);
                }
                // Only a child set held the object, and that does not hide its deletion from the main handler.
                input.object = cx.current(&object);
            }
            _ => {}
        }
        let is_change =
            matches!(input.delivery, Some(Delivery::Created(_) | Delivery::Updated { .. } | Delivery::Generic(_)));
        let blocks_cleanup = is_change && input.object.as_ref().is_some_and(|object| self.holds_up(object));
        // An event may be about an object that is gone, or has a successor.
        let (handler, object) = match &input.delivery {
            None => (main, input.object),
            // No cleanup would follow whatever its handler did.
            Some(Delivery::Created(state) | Delivery::Updated { new: state, .. })
                if !self.covers(state, input.object.as_deref())? =>
            {
                (None, None)
            }
            Some(Delivery::Created(first)) => (self.created.as_deref(), Some(first.clone())),
            Some(Delivery::Updated { new, .. }) => (self.updated.as_deref(), Some(new.clone())),
            Some(Delivery::Generic(_)) => (self.generic.as_deref(), input.object),
            Some(Delivery::Deleted(deletion)) if self.deleted.is_some() && is_gone(deletion, &cx).await? => {
                (self.deleted.as_deref(), Some(deletion.last.clone()))
            }
            Some(Delivery::Deleted(_)) => (None, None),
        };
        match handler.filter(|_| object.is_some() || input.delivery.is_some()) {
            // An event that keeps failing must not keep the object's cleanup from its turn.
            Some(handler) if blocks_cleanup => handler(Input { object: object.clone(), ..input }, cx.about(object))
                .await
                .map_err(crate::Error::terminal),
            Some(handler) => handler(Input { object: object.clone(), ..input }, cx.about(object)).await,
            None => Ok(Action::done()),
        }
    }

    /// Whether every finalizer is on the object that `state` is a state of.
    fn covers(&self, state: &Stored, present: Option<&Stored>) -> Result<bool> {
        let present = present.filter(|present| !self.finalizers.is_empty() && present.uid() == state.uid());
        let held = present.map(finalizers_of).transpose()?.unwrap_or_default();
        Ok(self.names().all(|name| held.contains(name)))
    }

    /// Adds the finalizers that the object lacks. Gives it as it then is, unless its deletion has begun meanwhile.
    async fn hold(&self, object: Arc<Stored>, cx: &Context) -> Result<Option<Arc<Stored>>> {
        let held = finalizers_of(&object)?;
        let missing: Vec<_> = self.names().filter(|name| !held.contains(name)).cloned().collect();
        if missing.is_empty() {
            return Ok(Some(object));
        }
        // The list is replaced whole, so it must be the one that was read.
        let metadata = json!({"resourceVersion": object.version().0, "finalizers": ([held, missing].concat())});
        match patch(cx, Patch::Merge(json!({"metadata": metadata}))).await {
            Err(error) if error.is_not_found() => Ok(None),
            patched => patched.map(|()| cx.current(&object).filter(|object| !object.is_terminating())),
        }
    }

    async fn finalize(&self, object: Arc<Stored>, input: Input, cx: Context) -> Result<Action> {
        let mut latest = Some(object);
        for (name, cleanup) in self.cleanups() {
            let Some(object) = latest.clone() else { break };
            if !finalizers_of(&object)?.contains(name) {
                continue;
            }
            let action = cleanup(Input { object: latest, ..input.clone() }, cx.clone()).await?;
            if action != Action::done() {
                return Ok(action);
            }
            release(cx.current(&object).as_ref().unwrap_or(&object), name, &cx).await?;
            latest = cx.current(&object);
        }
        Ok(Action::done())
    }

    fn finalizes(&self, object: &Stored) -> bool {
        !self.finalizers.is_empty() || self.holds_up(object)
    }

    fn cleanups(&self) -> impl Iterator<Item = &(String, Arc<Handler>)> {
        self.finalizers.iter().chain(&self.of_children)
    }

    fn names(&self) -> impl Iterator<Item = &String> {
        self.finalizers.iter().map(|(name, _)| name)
    }
}

/// Removes one finalizer. It is guarded by what matters and not by the version, so that others' writes to the object
/// do not make the cleanup run again.
async fn release(object: &Stored, name: &str, cx: &Context) -> Result<()> {
    let mut held = finalizers_of(object)?;
    while let Some(index) = held.iter().position(|held| held == name) {
        let path = format!("/metadata/finalizers/{index}");
        let operations = json!([
            {"op": "test", "path": "/metadata/uid", "value": object.uid()},
            {"op": "test", "path": path, "value": name},
            {"op": "remove", "path": path},
        ]);
        let refusal = match patch(cx, Patch::Json(serde_json::from_value(operations)?)).await {
            Err(error) if is_invalid(&error) => error,
            Err(error) if error.is_not_found() => break,
            other => return other,
        };
        // Another controller may have removed its own, and so moved this one. None can be added any more.
        let live = cx.untyped()?.fetch::<DynamicObject>(object.key()).await?;
        let live = live.filter(|live| live.metadata.uid.as_deref() == Some(object.uid()));
        let left = live.and_then(|live| live.metadata.finalizers).unwrap_or_default();
        if left == held {
            return Err(refusal);
        }
        held = left;
    }
    Ok(())
}

async fn patch(cx: &Context, patch: Patch<serde_json::Value>) -> Result<()> {
    cx.untyped()?.patch::<DynamicObject>(cx.key(), patch).await.map(drop)
}

/// Whether an object that left the cache was deleted, and has not just left a selector.
async fn is_gone(Deletion { last, certain, .. }: &Deletion, cx: &Context) -> Result<bool> {
    if *certain {
        return Ok(true);
    }
    match cx.untyped()?.fetch::<DynamicObject>(last.key()).await {
        Ok(live) => Ok(live.is_none_or(|live| live.metadata.uid.as_deref() != Some(last.uid()))),
        // Its whole kind is gone.
        Err(error) if error.is_not_found() => Ok(true),
        Err(error) => Err(error),
    }
}

fn finalizers_of(object: &Stored) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Outline {
        metadata: Metadata,
    }
    #[derive(Deserialize)]
    struct Metadata {
        finalizers: Option<Vec<String>>,
    }
    Ok(serde_json::from_slice::<Outline>(&object.json())?.metadata.finalizers.unwrap_or_default())
}

fn is_qualified_name(text: &str) -> bool {
    let fits = |part: &str, limit: usize, inner: &str| {
        let is_letter = |c: char| c.is_ascii_alphanumeric();
        let has_plain_ends = part.starts_with(is_letter) && part.ends_with(is_letter);
        has_plain_ends && part.len() <= limit && part.chars().all(|c| is_letter(c) || inner.contains(c))
    };
    match text.split_once('/') {
        Some((domain, name)) => fits(name, 63, "-_.") && fits(domain, 253, "-.") && domain == domain.to_lowercase(),
        // Only custom resources accept a finalizer that has no slash, and some projects name theirs like a domain.
        None => text.contains('.') && fits(text, 63, "-_."),
    }
}
