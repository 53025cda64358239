//! The way between the engine and outside systems, where effects meet their faults.

use std::sync::{Arc, Weak};

use decklog_store::Answer;
use jiff::Timestamp;

use super::{Actor, Fault, Life, injector::travel, world::World};

const EFFECT_FAULTS: [Fault; 6] = [
    Fault::CrashBeforeEffect,
    Fault::CrashAfterEffect,
    Fault::Failover,
    Fault::LostEffectAnswer,
    Fault::LostEffect,
    Fault::Delay,
];

impl Life {
    pub(crate) fn model<M: Send + Sync + 'static>(&self) -> Option<Arc<M>> {
        self.world.model()
    }

    pub(crate) fn builds_services(&self) -> bool {
        self.world.scenario.builds_services
    }

    pub(crate) fn recorded_answer(&self, call: &decklog_store::Call) -> Option<Answer> {
        self.world.scenario.recorded.next(call)
    }

    /// Carries out an effect whose error has the type `error_type`.
    pub(crate) async fn effect(&self, name: &str, error_type: &str, perform: impl Future<Output = Answer>) -> Answer {
        self.halt_if_over().await;
        let step = format!("effect {name}");
        let fate = self.world.decide(&step, EFFECT_FAULTS);
        let (there, back) = fate.legs();
        let timeout = || match self.world.scenario.timeout_errors.get(error_type) {
            Some(json) => Answer::Failed(json.clone()),
            None => Answer::Lost("no answer came".into()),
        };
        travel(there).await;
        match fate.fault {
            Some(Fault::CrashBeforeEffect) => return self.crash(&step, fate.duration()).await,
            Some(Fault::LostEffect) => return timeout(),
            _ => self.halt_if_over().await,
        }

        self.check_leads(&step);
        let answer = perform.await;
        self.world.tell(Actor::Engine, &step, false);
        self.world.announce(&step);
        if fate.fault == Some(Fault::Failover) {
            self.fail_over(&step, fate).await;
        }
        match fate.fault {
            Some(Fault::CrashAfterEffect) => self.crash(&step, fate.duration()).await,
            // A client with no timeout of its own waits until the run is cancelled.
            Some(Fault::LostEffectAnswer) if fate.form(4) == 0 => self.world.hang().await,
            Some(Fault::LostEffectAnswer) => timeout(),
            _ => {
                travel(back).await;
                answer
            }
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
