//! A handler's only way to the world.

mod backend;
mod caches;
mod declared;
mod effect;
mod intercept;
mod locate;
mod recorded_run;
mod service_runtime;
mod services;
mod shared;

use std::{ops::Deref, sync::Arc, time::Duration};

pub(crate) use backend::RunBackend;
pub use caches::{Caches, Listed};
use decklog_actors::Arrived;
use decklog_store::{Key, Kind, Object as Stored};
pub use declared::Access;
pub(crate) use declared::{Declared, NamedIndex, OWNER_LABEL, Shared, selects_all_of};
pub use effect::EffectError;
#[allow(unused_imports, reason = "only optional features intercept effects")]
pub(crate) use intercept::{Interceptor, WayBack};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
pub use locate::Locate;
pub(crate) use recorded_run::{RecordedRun, Traced};
pub(crate) use services::Services;
pub(crate) use shared::SharedValues;

use crate::{Object, Result, decode::from_json};

/// Everything that a handler may learn or do. Each step through it is journaled, which is what makes a run replayable.
///
/// It reads [caches](Caches), sends requests to the API server, tells the time, and calls anything else as an
/// [`effect`](Self::effect).
#[derive(Clone)]
pub struct Context {
    caches: Caches,
    pub(crate) backend: RunBackend,
    /// The object that the run is for.
    object: Option<Arc<Stored>>,
    arrived: Option<Arrived>,
    is_dry_run: bool,
}

impl Context {
    pub(crate) fn new(declared: Arc<Declared>, backend: RunBackend, key: Key, object: Option<Arc<Stored>>) -> Self {
        Self {
            caches: Caches::through(declared, backend.clone(), key),
            backend,
            object,
            arrived: None,
            is_dry_run: false,
        }
    }

    /// The same context, which decodes this state of the run's key from the JSON that it arrived as.
    pub(crate) fn with_arrived(self, arrived: Option<Arrived>) -> Self {
        Self { arrived, ..self }
    }

    /// The key that the run is for, in the context's cluster.
    pub fn key(&self) -> &Key {
        &self.caches.home
    }

    /// The same context in another cluster. The local one is [`LOCAL`](crate::LOCAL).
    pub fn cluster(&self, name: &str) -> Self {
        Self { caches: self.caches.cluster(name), ..self.clone() }
    }

    /// The same context, with `DynamicObject` standing for this kind.
    pub fn dynamic(&self, kind: &Kind) -> Self {
        Self { caches: self.caches.dynamic(kind), ..self.clone() }
    }

    /// The same context, whose writes the server checks and answers but does not store. Effects still happen.
    pub fn dry_run(&self) -> Self {
        Self { is_dry_run: true, ..self.clone() }
    }

    /// The metadata of a child of the run's object: in its namespace, and controlled by it.
    ///
    /// In another cluster it has no owner, since that cluster's garbage collector would delete it at once.
    pub fn child(&self, name: impl Into<String>) -> ObjectMeta {
        let namespace = Some(self.key().namespace().to_owned()).filter(|namespace| !namespace.is_empty());
        let is_here = self.object.as_ref().is_some_and(|object| object.key().cluster() == self.key().cluster());
        ObjectMeta {
            name: Some(name.into()),
            namespace,
            owner_references: self.owner_reference().filter(|_| is_here).map(|owner| vec![owner]),
            ..Default::default()
        }
    }

    /// The time.
    pub fn now(&self) -> Timestamp {
        self.backend.now()
    }

    /// A random number. The journal has it, so make passwords in an effect that returns them as
    /// [`Sensitive`](crate::Sensitive).
    pub fn random(&self) -> u64 {
        self.backend.random()
    }

    /// Waits, and keeps one of the controller's concurrent runs meanwhile. Prefer
    /// [`Action::requeue_after`](crate::Action::requeue_after).
    pub async fn sleep(&self, duration: Duration) {
        self.backend.sleep(duration).await;
    }

    /// Triggers a run of a controller, this one or another, for one of its objects.
    pub fn enqueue(&self, controller: &str, name: impl Locate) -> Result<()> {
        self.enqueue_after(controller, name, Duration::ZERO)
    }

    /// The same after a delay, which survives a restart. Of several delays for one key, the earliest counts.
    pub fn enqueue_after(&self, controller: &str, name: impl Locate, delay: Duration) -> Result<()> {
        let is_known = self.backend.enqueue(controller.into(), name.locate(self.key()), delay);
        is_known
            .then_some(())
            .ok_or_else(|| format!("cannot enqueue for {controller:?}: no controller has that name").into())
    }

    /// Decodes a state of the object that the run is for.
    pub(crate) fn decode_own<K: Object>(&self, object: &Stored) -> Result<K> {
        let kind = self.declared.kind.as_ref().ok_or("only a run has an object")?;
        self.caches.note(kind, object);
        let decoded = match self.arrived.as_ref().filter(|arrived| std::ptr::eq(&*arrived.object, object)) {
            Some(arrived) => from_json(kind, object.key(), &arrived.json),
            None => self.decoder().once(kind, object),
        };
        // No change will come to take a deleted object's key out again.
        if decoded.is_err() && self.object.is_some() {
            self.declared.undecodable.lock().insert(object.key().clone());
        }
        decoded.map_err(|error| self.declared.explain_undecodable(kind, object, error))
    }

    /// The same context, with `DynamicObject` standing for the controller's own kind.
    pub(crate) fn untyped(&self) -> Result<Self> {
        Ok(self.dynamic(self.declared.kind.as_ref().ok_or("only a run has a kind of its own")?))
    }

    /// The same context, with bare names in another namespace.
    pub(crate) fn in_namespace(&self, namespace: &str) -> Self {
        let mut moved = self.clone();
        moved.caches.home = Key::at(self.key().cluster(), namespace, self.key().name());
        moved
    }

    /// The same context, about another state of the run's key.
    pub(crate) fn about(self, object: Option<Arc<Stored>>) -> Self {
        Self { object, ..self }
    }

    /// The same context, allowed to write a kind that an earlier version of the controller declared. It gives the
    /// kind at the version that the controller declares now, if it does.
    pub(crate) fn allowing(&self, kind: &Kind) -> (Self, Kind) {
        let mut cx = self.clone();
        let kind = self.declared.access.keys().find(|declared| declared.same_resource(kind)).unwrap_or(kind);
        let kind = Arc::make_mut(&mut cx.caches.declared).allow(kind, Access::Write);
        (cx, kind)
    }

    /// In a replay, whether the recorded run has a write or a dry run still to come for this object.
    pub(crate) fn replays_write_to(&self, kind: &Kind, key: &Key) -> Option<bool> {
        if let RunBackend::Replay(recorded) = &self.backend { Some(recorded.has_write_to(kind, key)) } else { None }
    }

    /// The kind with what the app withholds of it.
    pub(crate) fn marked(&self, kind: &Kind) -> Kind {
        self.declared.shared.mark(kind)
    }

    pub(crate) fn is_dry_run(&self) -> bool {
        self.is_dry_run
    }

    pub(crate) fn controller(&self) -> &str {
        &self.declared.name
    }

    pub(crate) fn owner_reference(&self) -> Option<OwnerReference> {
        self.own().map(|(kind, object)| OwnerReference {
            api_version: kind.api_version().into(),
            kind: kind.name().into(),
            name: object.key().name().into(),
            uid: object.uid().into(),
            controller: Some(true),
            block_owner_deletion: None,
        })
    }

    pub(crate) fn own(&self) -> Option<(&Kind, &Stored)> {
        self.declared.kind.as_ref().zip(self.object.as_deref())
    }
}

impl Deref for Context {
    type Target = Caches;

    fn deref(&self) -> &Caches {
        &self.caches
    }
}
