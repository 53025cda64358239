//! The way between the engine and outside systems, where effects meet their faults.

use std::{
    any::{Any, TypeId},
    ops::ControlFlow,
    sync::{Arc, Weak},
};

use decklog_store::{Answer, Call};
use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;

use super::{
    Actor, Fault, Life,
    injector::{Fate, travel},
    world::World,
};
use crate::context::{Interceptor, WayBack};

const EFFECT_FAULTS: [Fault; 6] = [
    Fault::CrashBeforeEffect,
    Fault::CrashAfterEffect,
    Fault::Failover,
    Fault::LostEffectAnswer,
    Fault::LostEffect,
    Fault::Delay,
];

impl Interceptor for Life {
    fn way_there<'a>(&'a self, name: &str, error_type: &'a str) -> BoxFuture<'a, ControlFlow<Answer, WayBack<'a>>> {
        self.send_effect(format!("effect {name}"), error_type).boxed()
    }

    fn recorded_answer(&self, call: &Call) -> Option<Answer> {
        self.world.scenario.recorded.next(call)
    }

    fn model(&self, service: TypeId) -> Option<Arc<dyn Any + Send + Sync>> {
        self.world.models.lock().get(&service).cloned()
    }

    fn builds_services(&self) -> bool {
        self.world.scenario.builds_services
    }
}

impl Life {
    async fn send_effect<'a>(&'a self, step: String, error_type: &'a str) -> ControlFlow<Answer, WayBack<'a>> {
        self.halt_if_over().await;
        let fate = self.world.decide(&step, EFFECT_FAULTS);
        let (there, _) = fate.legs();
        travel(there).await;
        match fate.fault {
            Some(Fault::CrashBeforeEffect) => return self.crash(&step, fate.duration()).await,
            Some(Fault::LostEffect) => return ControlFlow::Break(self.timed_out(error_type)),
            _ => self.halt_if_over().await,
        }
        self.check_leads(&step);
        ControlFlow::Continue(Box::new(move |answer| self.answer_effect(step, error_type, fate, answer).boxed()))
    }

    async fn answer_effect(&self, step: String, error_type: &str, fate: Fate, answer: Answer) -> Answer {
        self.world.tell(Actor::Engine, &step, false);
        self.world.announce(&step);
        if fate.fault == Some(Fault::Failover) {
            self.fail_over(&step, fate).await;
        }
        match fate.fault {
            Some(Fault::CrashAfterEffect) => self.crash(&step, fate.duration()).await,
            // A client with no timeout of its own waits until the run is cancelled.
            Some(Fault::LostEffectAnswer) if fate.form(4) == 0 => self.world.hang().await,
            Some(Fault::LostEffectAnswer) => self.timed_out(error_type),
            _ => {
                let (_, back) = fate.legs();
                travel(back).await;
                answer
            }
        }
    }

    /// What a client whose errors have this type gives when no answer comes.
    fn timed_out(&self, error_type: &str) -> Answer {
        match self.world.scenario.timeout_errors.get(error_type) {
            Some(json) => Answer::Failed(json.clone()),
            None => Answer::Lost("no answer came".into()),
        }
    }
}

/// What a [model](super::Scenario::model) of an outside system is made from: a seed, a clock and faults.
#[derive(Clone)]
pub struct Outside {
    pub(super) world: Weak<World>,
    pub(super) seed: u64,
}

impl Outside {
    /// A seed for the model's IDs and other generated values.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// The virtual time.
    pub fn now(&self) -> Timestamp {
        self.world().now()
    }

    /// Whether the model is to misbehave now in the named way, such as `"stale read"` or `"throttled"`.
    ///
    /// Like any fault, it is off without chaos, counted in the report, and left out of a failure that does not need it.
    pub fn fault(&self, name: &'static str) -> bool {
        self.world().decide(&format!("model's {name}"), [Fault::Outside(name)]).fault.is_some()
    }

    /// Tells [`Sim::settle`](super::Sim::settle) that a slow operation keeps the model from rest for this long.
    pub fn busy_for(&self, duration: std::time::Duration) {
        self.world().change_until(tokio::time::Instant::now() + duration);
    }

    fn world(&self) -> Arc<World> {
        self.world.upgrade().expect("a model is used only during its trial")
    }
}
