//! A controller without its type, from its declaration to what the actors and replay run.

use std::{sync::Arc, time::Duration};

use decklog_actors::{ControllerSpec, Deliveries, Input, Source, StartError};
use decklog_store::{Kind, Name, Outcome};
use futures::{FutureExt, future::BoxFuture};

use super::{Access, Declared, Shared, WatchDraft};
use crate::{Action, Context, Result, action::outcome, context::Door};

/// The one form of handler. Each style is an adapter to it.
pub(crate) type Handler = dyn Fn(Input, Context) -> BoxFuture<'static, Result<Action>> + Send + Sync;

pub(crate) struct Draft {
    pub(crate) name: Name,
    pub(crate) own: WatchDraft,
    pub(crate) watches: Vec<WatchDraft>,
    pub(crate) access: Vec<(Kind, Access)>,
    pub(crate) concurrency: usize,
    pub(crate) timeout: Duration,
    pub(crate) min_interval: Duration,
    pub(crate) resync: Option<Duration>,
    pub(crate) deliveries: Deliveries,
    pub(crate) handler: Option<Arc<Handler>>,
}

/// A controller with its scopes settled.
pub(crate) struct Plan {
    pub(crate) spec: ControllerSpec,
    pub(crate) declared: Arc<Declared>,
    handler: Arc<Handler>,
}

impl Draft {
    pub(crate) fn plan(self, shared: &Arc<Shared>) -> Result<Plan, StartError> {
        let handler = self.check()?;
        let Self { name, own, watches, access, concurrency, timeout, min_interval, resync, deliveries, .. } = self;
        let (kind, clusters) = (shared.mark(&own.kind), own.clusters.clone().unwrap_or_default());
        let mut declared = Declared::new(name.clone(), Some(kind.clone()), shared.clone());
        declared.allow(&kind, Access::Write);
        access.iter().for_each(|(kind, access)| drop(declared.allow(kind, *access)));

        let mut settled = Vec::new();
        for (watch, is_own) in [(&own, true)].into_iter().chain(watches.iter().map(|watch| (watch, false))) {
            settled.push((watch, is_own, watch.declare(&mut declared, is_own, &clusters)?));
        }
        let declared = Arc::new(declared);
        let routed = settled.into_iter().flat_map(|(watch, is_own, sources)| {
            let route = watch.route(&declared, is_own);
            sources.into_iter().map(move |source| Source { route: route.clone(), ..source })
        });
        let sources = routed.collect();
        let spec =
            ControllerSpec { name, kind, clusters, sources, deliveries, concurrency, timeout, min_interval, resync };
        Ok(Plan { spec, declared, handler })
    }

    fn check(&self) -> Result<Arc<Handler>, StartError> {
        let name = &self.name;
        // It becomes a field manager and the reporter of Events.
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        let problem = match &self.handler {
            _ if !is_plain || !(1..=63).contains(&name.len()) => {
                "needs a name of 1 to 63 letters, digits, '-', '_' or '.'"
            }
            _ if self.concurrency == 0 => "has a concurrency of 0, and would never run",
            _ if self.timeout.is_zero() || self.resync.is_some_and(|period| period.is_zero()) => {
                "has a timeout or a resync period of zero"
            }
            _ if self.own.has_triggers() => {
                "maps its own watch to other keys; give that mapping a second watch of the kind"
            }
            None => "has no handler; give it one, such as with `reconcile`",
            Some(handler) => return Ok(handler.clone()),
        };
        Err(StartError::Misuse(format!("the controller {name:?} {problem}")))
    }
}

impl Plan {
    /// Calls the handler. Live and in replay, the only difference is the door.
    pub(crate) fn run(&self, input: Input, door: Door) -> BoxFuture<'static, Outcome> {
        let context = Context::new(self.declared.clone(), door, input.key.clone(), input.object.clone());
        (self.handler)(input, context).map(outcome).boxed()
    }

    pub(crate) fn live(self) -> (ControllerSpec, Arc<decklog_actors::Handler>) {
        (self.spec.clone(), Arc::new(move |input, recorder| self.run(input, Door::Live(recorder))))
    }
}
