//! How an author declares a controller.

mod field_path;
mod keep;
mod lifecycle;
pub(crate) mod mark;
mod pace;
mod plan;
mod predicate;
mod route;
mod watch;

use std::{marker::PhantomData, sync::Arc, time::Duration};

use decklog_actors::{Clusters, Pace};
use decklog_store::{Key, Kind};
use kube::core::DynamicObject;
use lifecycle::Lifecycle;
pub(crate) use plan::{Draft, Handler, Plan, typed};
pub use predicate::Predicate;
pub use watch::Watch;
pub(crate) use watch::WatchDraft;

use crate::{Access, Action, Context, Object, Result, kind_of};

/// Runs a handler for objects of kind `K`, one run at a time for each.
///
/// It declares every kind that it touches. Its context refuses any other, so no watch ever starts unannounced.
#[must_use]
pub struct Controller<K> {
    pub(crate) draft: Draft,
    kind: PhantomData<fn(K)>,
}

impl<K: Object<DynamicType = ()>> Controller<K> {
    /// A controller for every `K`. The name is unique in the app, and is the field manager of its writes.
    pub fn new(name: &str) -> Self {
        Self::on(name, Watch::new())
    }
}

impl<K: Object> Controller<K> {
    /// A controller for the objects of a watch, which may be [dynamic](Watch::dynamic) or have indexes.
    pub fn on(name: &str, own: Watch<K>) -> Self {
        let draft = Draft {
            name: name.into(),
            own: own.draft,
            watches: Vec::new(),
            filters: Vec::new(),
            streams: Vec::new(),
            access: Vec::new(),
            own_access: Access::Write,
            concurrency: 16,
            is_serial: false,
            timeout: Duration::from_secs(600),
            pace: Pace::default(),
            resync: None,
            lifecycle: Lifecycle::default(),
            handler: None,
            has_second_handler: false,
        };
        Self { draft, kind: PhantomData }
    }

    /// Only objects in this namespace. Repeat it for more.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        self.edit_own(|watch| watch.namespace(namespace))
    }

    /// Only objects that match a label selector, such as `app=web,tier in (a,b)`.
    pub fn labels(self, selector: impl Into<String>) -> Self {
        self.edit_own(|watch| watch.labels(selector))
    }

    /// Runs for the objects of these clusters. The local one by default.
    pub fn clusters(self, clusters: Clusters) -> Self {
        self.edit_own(|watch| watch.clusters(clusters))
    }

    /// Only those changes to its own objects that pass trigger a run.
    pub fn when(self, predicate: Predicate<K>) -> Self {
        self.edit_own(|watch| watch.when(predicate))
    }

    /// Only changes that pass trigger anything, on its own watch and on every other.
    pub fn when_any_kind(mut self, predicate: Predicate<DynamicObject>) -> Self {
        self.draft.filters.push(predicate.test);
        self
    }

    /// It writes children of kind `C`, and a change to one triggers the owner that controls it.
    pub fn owns<C: Object<DynamicType = ()>>(self) -> Self {
        self.watch(Watch::<C>::new().triggers_owner()).writes::<C>()
    }

    /// A change to a `C` triggers the keys that a pure function gives for its old state and for its new one.
    pub fn watches<C, I>(self, map: impl Fn(&C) -> I + Send + Sync + 'static) -> Self
    where
        C: Object<DynamicType = ()>,
        I: IntoIterator<Item = Key>,
    {
        self.watch(Watch::new().triggers(move |object, _| Ok(map(object))))
    }

    /// It reads `C` from a cache, whose changes trigger nothing.
    pub fn reads<C: Object<DynamicType = ()>>(self) -> Self {
        self.watch(Watch::<C>::new())
    }

    /// The general form of [`owns`](Self::owns), [`watches`](Self::watches) and [`reads`](Self::reads).
    pub fn watch<C: Object>(mut self, watch: Watch<C>) -> Self {
        self.draft.watches.push(watch.draft);
        self
    }

    /// It [fetches](Context::fetch) `C` from the API server, with no cache.
    pub fn fetches<C: Object<DynamicType = ()>>(self) -> Self {
        self.access(kind_of::<C>(), Access::Read)
    }

    /// It writes `C`. Its own kind and the kinds that it owns need not be named.
    pub fn writes<C: Object<DynamicType = ()>>(self) -> Self {
        self.access(kind_of::<C>(), Access::Write)
    }

    /// The general form of [`fetches`](Self::fetches) and [`writes`](Self::writes).
    pub fn access(mut self, kind: Kind, access: Access) -> Self {
        self.draft.access.push((kind, access));
        self
    }

    /// Narrows what it may do to its own kind, and so the permissions that `manifests` asks for. By default, anything.
    /// A finalizer or a status needs [`Access::Update`].
    pub fn own_access(mut self, access: Access) -> Self {
        self.draft.own_access = access;
        self
    }

    /// How many runs may be under way at once, in each cluster. 16 by default.
    pub fn concurrency(mut self, runs: usize) -> Self {
        self.draft.concurrency = runs;
        self
    }

    /// One run at a time in each cluster, which sees every write of the runs before it, for whatever key. If the answer
    /// to one was lost, the next run waits for a live read of its target.
    ///
    /// It is for handlers that hand out something unique, such as a [free number](crate::Caches::numbers).
    pub fn serial(mut self) -> Self {
        self.draft.is_serial = true;
        self.concurrency(1)
    }

    /// When a run is cancelled and retried. After 10 minutes by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.draft.timeout = timeout;
        self
    }

    /// Runs every object this often, changed or not. Never by default.
    pub fn resync(mut self, period: Duration) -> Self {
        self.draft.resync = Some(period);
        self
    }

    /// The handler, which is called with an object whenever it may need work.
    pub fn reconcile<F>(mut self, handler: impl Fn(Arc<K>, Context) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Action>> + Send + 'static,
    {
        self.draft.has_second_handler |= self.draft.handler.replace(typed(handler)).is_some();
        self
    }

    fn edit_own(mut self, edit: impl FnOnce(Watch<K>) -> Watch<K>) -> Self {
        self.draft.own = edit(Watch::from_draft(self.draft.own)).draft;
        self
    }
}
