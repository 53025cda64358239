//! A controller without its type, from its declaration to what the actors and replay run.

use std::{sync::Arc, time::Duration};

use decklog_actors::{ControllerSpec, Input, Outside, Pace, Source, StartError};
use decklog_store::{Delivery, Kind, Name, Outcome};
use futures::{FutureExt, future::BoxFuture};

use super::{Lifecycle, WatchDraft, pace, predicate::Filter};
use crate::{
    Access, Action, Context, Error, Object, Result,
    action::outcome,
    context::{Declared, RunBackend, Shared},
};

/// The one form of handler. Each style is an adapter to it.
pub(crate) type Handler = dyn Fn(Input, Context) -> BoxFuture<'static, Result<Action>> + Send + Sync;

/// Adapts a function of the decoded object.
pub(crate) fn typed<K: Object, F>(handler: impl Fn(Arc<K>, Context) -> F + Send + Sync + 'static) -> Arc<Handler>
where
    F: Future<Output = Result<Action>> + Send + 'static,
{
    Arc::new(move |input, cx| match input.object.map(|object| cx.decode_own(&object)) {
        Some(Ok(object)) => handler(Arc::new(object), cx).boxed(),
        // Only a change to the object can mend it, and that will trigger a run.
        Some(Err(error)) => std::future::ready(Err(Error::terminal(error))).boxed(),
        None => std::future::ready(Ok(Action::done())).boxed(),
    })
}

pub(crate) struct Draft {
    pub(crate) name: Name,
    pub(crate) own: WatchDraft,
    pub(crate) watches: Vec<WatchDraft>,
    /// Predicates for every watch.
    pub(super) filters: Vec<Filter>,
    pub(crate) streams: Vec<Arc<Outside>>,
    pub(crate) access: Vec<(Kind, Access)>,
    pub(super) own_access: Access,
    pub(crate) concurrency: usize,
    pub(crate) is_serial: bool,
    pub(crate) timeout: Duration,
    pub(crate) pace: Pace,
    pub(crate) resync: Option<Duration>,
    pub(crate) lifecycle: Lifecycle,
    /// The main handler, which runs for objects that exist.
    pub(crate) handler: Option<Arc<Handler>>,
    pub(super) has_second_handler: bool,
}

/// A controller with its scopes settled.
pub(crate) struct Plan {
    pub(crate) spec: ControllerSpec,
    pub(crate) declared: Arc<Declared>,
    handler: Arc<Handler>,
}

impl Draft {
    /// `of_children` gives the finalizer that the child sets of a controller may need.
    pub(crate) fn plan(
        mut self,
        shared: &Arc<Shared>,
        of_children: fn(&str) -> (String, Arc<Handler>),
    ) -> Result<Plan, StartError> {
        self.check()?;
        self.lifecycle.of_children = Some(of_children(&self.name));
        let Self {
            name,
            mut own,
            mut watches,
            filters,
            streams,
            access,
            own_access,
            concurrency,
            is_serial,
            timeout,
            pace,
            resync,
            lifecycle,
            handler,
            ..
        } = self;
        watches.iter_mut().chain([&mut own]).for_each(|watch| watch.tests.extend(filters.iter().cloned()));
        let (kind, clusters) = (shared.mark(&own.kind), own.clusters.clone().unwrap_or_default());
        let mut declared = Declared::new(name.clone(), Some(kind.clone()), shared.clone());
        declared.allow(&kind, own_access);
        access.iter().for_each(|(kind, access)| drop(declared.allow(kind, *access)));

        WatchDraft::settle_fields(&name, shared, Some(&mut own), &mut watches)?;
        let mut settled = Vec::new();
        for (watch, is_own) in [(&own, true)].into_iter().chain(watches.iter().map(|watch| (watch, false))) {
            settled.push((watch, is_own, watch.declare(&mut declared, is_own, &clusters)?));
        }
        let declared = Arc::new(declared);
        let routed = settled.into_iter().flat_map(|(watch, is_own, sources)| {
            let route = watch.route(&declared, is_own.then_some(&lifecycle));
            sources.into_iter().map(move |source| Source { route: route.clone(), ..source })
        });
        let (sources, deliveries) = (routed.collect(), lifecycle.deliveries());
        let reconciles = handler.is_some() || !lifecycle.finalizers.is_empty();
        let shared = shared.clone();
        let spec = ControllerSpec {
            name,
            kind,
            clusters,
            sources,
            deliveries,
            reconciles,
            journals_triggers: !own.test().passes_creations(),
            tidy: Arc::new(move || shared.decoder.tidy()),
            streams,
            concurrency,
            is_serial,
            timeout,
            pace,
            resync,
        };
        Ok(Plan { spec, declared, handler: lifecycle.around(handler) })
    }

    fn check(&self) -> Result<(), StartError> {
        let name = &self.name;
        // It becomes a field manager and the reporter of Events.
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
            && **name == *name.trim_matches(['-', '_', '.']);
        let of_parts = self.lifecycle.problem().or_else(|| pace::problem(&self.pace));
        let problem = match &of_parts {
            _ if !is_plain || !(1..=63).contains(&name.len()) => {
                "needs a name of 1 to 63 letters, digits, '-', '_' or '.', with a letter or digit at each end"
            }
            _ if self.has_second_handler => {
                "has two main handlers; make a controller for each, and they share the watch"
            }
            _ if self.concurrency == 0 => "has a concurrency of 0, and would never run",
            _ if self.is_serial && self.concurrency > 1 => "is serial, and so cannot have a concurrency above 1",
            _ if self.timeout.is_zero() || self.resync.is_some_and(|period| period.is_zero()) => {
                "has a timeout or a resync period of zero"
            }
            _ if self.own_access == Access::Read && !self.lifecycle.finalizers.is_empty() => {
                "has a finalizer, and so needs `Access::Update` for its own kind"
            }
            _ if self.own.has_triggers() => {
                "maps its own watch to other keys; give that mapping a second watch of the kind"
            }
            _ if self.handler.is_none() && self.lifecycle.is_empty() => {
                "has no handler; give it one, such as with `reconcile`"
            }
            _ if !self.streams.is_empty() && self.lifecycle.generic.is_none() && self.handler.is_none() => {
                "has a stream whose events no handler takes; add `on_generic`"
            }
            Some(problem) => problem,
            None => return Ok(()),
        };
        Err(StartError::Misuse(format!("the controller {name:?} {problem}")))
    }
}

impl Plan {
    /// Calls the handler. Live and in replay, the only difference is the backend.
    pub(crate) fn run(&self, input: Input, backend: RunBackend) -> BoxFuture<'static, Outcome> {
        let delivered = input.delivery.iter().flat_map(Delivery::objects).flatten();
        input.object.iter().chain(delivered).for_each(|object| self.declared.shared.decoder.unseal(object));
        let context = Context::new(self.declared.clone(), backend, input.key.clone(), input.object.clone());
        let context = context.with_arrived(input.arrived.clone());
        (self.handler)(input, context).map(outcome).boxed()
    }

    pub(crate) fn live(self: Arc<Self>) -> (ControllerSpec, Arc<decklog_actors::Handler>) {
        (self.spec.clone(), Arc::new(move |input, recorder| self.run(input, RunBackend::Live(recorder))))
    }
}
