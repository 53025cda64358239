//! Handlers that take events one by one, in order for each object.

use std::{future::ready, sync::Arc};

use decklog_actors::Input;
use decklog_store::{Delivery, Key, Object as Stored, Printable, journal::MAX_VALUE_BYTES};
use futures::{FutureExt, Stream, StreamExt};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    Action, Context, Controller, Error, Object, Result,
    controller::{Handler, typed},
};

/// Takes a controller's events, for [`Controller::events`]. A method that is left out does nothing.
///
/// An event is given again until its method returns [`Action::done`] or a terminal error, and the object's later
/// events wait behind it.
#[allow(unused_variables, reason = "the names are for implementors")]
pub trait EventHandler<K>: Send + Sync + 'static {
    /// See [`Controller::on_created`].
    fn created(&self, object: Arc<K>, cx: Context) -> impl Future<Output = Result<Action>> + Send {
        ready(Ok(Action::done()))
    }

    /// See [`Controller::on_updated`].
    fn updated(&self, old: Arc<K>, new: Arc<K>, cx: Context) -> impl Future<Output = Result<Action>> + Send {
        ready(Ok(Action::done()))
    }

    /// See [`Controller::on_deleted`].
    fn deleted(&self, last: Arc<K>, cx: Context) -> impl Future<Output = Result<Action>> + Send {
        ready(Ok(Action::done()))
    }

    /// See [`Controller::on_generic`].
    fn generic(
        &self,
        object: Option<Arc<K>>,
        event: Value,
        cx: Context,
    ) -> impl Future<Output = Result<Action>> + Send {
        ready(Ok(Action::done()))
    }
}

impl<K: Object> Controller<K> {
    /// Gives every event to the methods of one handler.
    pub fn events(self, handler: impl EventHandler<K>) -> Self {
        let handler = Arc::new(handler);
        let [created, updated, deleted, generic] = [(); 4].map(|()| {
            let handler = handler.clone();
            move || handler.clone()
        });
        self.on_created(move |object, cx| ready(created()).then(async |it| it.created(object, cx).await))
            .on_updated(move |old, new, cx| ready(updated()).then(async |it| it.updated(old, new, cx).await))
            .on_deleted(move |last, cx| ready(deleted()).then(async |it| it.deleted(last, cx).await))
            .on_generic(move |object, event, cx| ready(generic()).then(async |it| it.generic(object, event, cx).await))
    }

    /// Calls a handler with each new object, and at every start with each that exists.
    pub fn on_created<F>(mut self, handler: impl Fn(Arc<K>, Context) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Action>> + Send + 'static,
    {
        self.draft.lifecycle.created = Some(typed(handler));
        self
    }

    /// Calls a handler with the old and the new state of each update.
    ///
    /// When more than 256 events wait for one object, its updates collapse into one, from the oldest state to the
    /// newest. That is logged, and counted in [`ControllerStatus`](crate::ControllerStatus).
    pub fn on_updated<F>(mut self, handler: impl Fn(Arc<K>, Arc<K>, Context) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Action>> + Send + 'static,
    {
        self.draft.lifecycle.updated = Some(adapt(move |input, cx| {
            let Some(Delivery::Updated { old, new }) = input.delivery else { return Err("this is no update".into()) };
            Ok(handler(decoded(&old, &cx)?, decoded(&new, &cx)?, cx))
        }));
        self
    }

    /// Calls a handler with each event of the controller's [streams](Self::stream), and with the object that has the
    /// event's key, if there is one.
    pub fn on_generic<E, F>(mut self, handler: impl Fn(Option<Arc<K>>, E, Context) -> F + Send + Sync + 'static) -> Self
    where
        E: DeserializeOwned,
        F: Future<Output = Result<Action>> + Send + 'static,
    {
        self.draft.lifecycle.generic = Some(adapt(move |input, cx| {
            let Some(Delivery::Generic(json)) = input.delivery else { return Err("this is no generic event".into()) };
            // serde's message could quote a sensitive value.
            let event = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&json))
                .map_err(|error| format!("the event is no {}, at {}", std::any::type_name::<E>(), error.path()))?;
            Ok(handler(input.object.map(|object| decoded(&object, &cx)).transpose()?, event, cx))
        }));
        self
    }

    /// Takes generic events from outside the cluster, each with the key that it is about. They go to
    /// [`on_generic`](Self::on_generic), and trigger the main handler if there is one.
    ///
    /// `open` is called once, on the controller's thread when it starts to work, and never in replay. The stream is
    /// not read on a standby, or while about 4,096 events wait. Those that wait when the engine stops are lost.
    pub fn stream<S, E>(mut self, open: impl FnOnce() -> S + Send + 'static) -> Self
    where
        S: Stream<Item = (Key, E)> + 'static,
        E: Serialize + 'static,
    {
        let open = Mutex::new(Some(open));
        self.draft.streams.push(Arc::new(move || {
            let events = futures::stream::iter(open.lock().take()).flat_map(|open| open());
            events.filter_map(|(key, event)| ready(encode(&key, &event).map(|json| (key, json)))).boxed_local()
        }));
        self
    }
}

/// An event that does not decode never will, so it must not hold up those behind it.
fn adapt<F>(begin: impl Fn(Input, Context) -> Result<F> + Send + Sync + 'static) -> Arc<Handler>
where
    F: Future<Output = Result<Action>> + Send + 'static,
{
    Arc::new(move |input, cx| {
        begin(input, cx).map_or_else(|error| ready(Err(Error::terminal(error))).boxed(), F::boxed)
    })
}

fn decoded<K: Object>(object: &Stored, cx: &Context) -> Result<Arc<K>> {
    cx.decode_own(object).map(Arc::new)
}

fn encode(key: &Key, event: &impl Serialize) -> Option<String> {
    let problem = match serde_json::to_string(event) {
        Ok(json) if json.len() <= MAX_VALUE_BYTES => return Some(json),
        Ok(_) => format!("it is past the limit of {} MiB", MAX_VALUE_BYTES >> 20),
        Err(error) => error.to_string(),
    };
    tracing::error!("an event for {} cannot be recorded, and is dropped: {}", Printable(key), Printable(problem));
    None
}
