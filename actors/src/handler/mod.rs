//! The actor that runs one controller's handler, on a thread of its own.

mod damper;
mod desk;
mod meters;
mod outside;
mod queue;
mod recorder;
mod run;
mod standby;

use std::{cell::Cell, rc::Rc, sync::Arc, time::Duration};

use actix::prelude::*;
use decklog_store::Trigger;
pub(crate) use desk::{Desk, Phase};
pub(crate) use meters::{Meters, Outcomes};
pub use recorder::Recorder;
use tokio::time::Instant;

use crate::{
    contain::{Task, supervise},
    host::bounded,
    world::World,
};

pub(crate) const HEARTBEAT: Duration = Duration::from_millis(500);
/// A worker lets timers and other runs in after this many runs that never waited. By count, so that it is repeatable.
const RUNS_PER_YIELD: usize = 32;

/// Runs a controller until it has drained.
pub(crate) async fn serve(world: Arc<World>, desk: Arc<Desk>) {
    // Each worker holds a sender, so the channel closes when the last run is over.
    let (alive, mut all_done) = tokio::sync::mpsc::channel::<()>(1);
    let (what, shared) = (format!("the handler actor of {}", desk.spec.name), desk.clone());
    let pump = Task(tokio::task::spawn_local(outside::pump(world.clone(), desk.clone())));
    let actor = move || HandlerActor {
        world: world.clone(),
        desk: shared.clone(),
        timer: None,
        starting: Rc::default(),
        alive: alive.clone(),
    };
    tokio::select! {
        biased;
        () = desk.phase.until(|phase| phase != Phase::Working) => {}
        () = supervise(what, actor) => {}
    }
    drop(pump);
    all_done.recv().await;
    desk.phase.update(|_| Phase::Stopped);
}

struct HandlerActor {
    world: Arc<World>,
    desk: Arc<Desk>,
    timer: Option<SpawnHandle>,
    /// Workers that have been spawned and have yet to take a key.
    starting: Rc<Cell<usize>>,
    alive: tokio::sync::mpsc::Sender<()>,
}

impl Actor for HandlerActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.add_stream(futures::stream::unfold(self.desk.clone(), async |desk| {
            desk.has_work.notified().await;
            Some(((), desk))
        }));
        if self.world.host.has_threads() {
            context.run_interval_at(Instant::now(), HEARTBEAT, |actor, _| {
                *actor.desk.heartbeat.lock() = Some(Instant::now())
            });
        }
        if let Some(period) = self.desk.spec.resync {
            context.run_interval(bounded(period), |actor, _| actor.desk.sweep(&actor.world, &Trigger::Resync));
        }
        self.desk.has_work.notify_one();
    }
}

impl StreamHandler<()> for HandlerActor {
    fn handle(&mut self, (): (), context: &mut Context<Self>) {
        let (startable, next_due) = self.desk.advance(self.world.host.now());
        for _ in self.starting.get()..startable {
            self.starting.set(self.starting.get() + 1);
            let (world, desk, starting, alive) =
                (self.world.clone(), self.desk.clone(), self.starting.clone(), self.alive.clone());
            tokio::task::spawn_local(async move {
                starting.set(starting.get() - 1);
                work(&world, &desk).await;
                drop(alive);
            });
        }
        self.timer.take().map(|timer| context.cancel_future(timer));
        self.timer = next_due.map(|wait| context.run_later(wait, |actor, _| actor.desk.has_work.notify_one()));
    }
}

/// Runs keys until none is left.
async fn work(world: &Arc<World>, desk: &Desk) {
    for count in 1.. {
        let Some(term) = world.leadership.term() else { return };
        let Some(job) = desk.take(term, world.host.now()) else { return };
        run::take_turn(world, desk, term, job).await;
        world.journal.has_room().await;
        if count % RUNS_PER_YIELD == 0 {
            tokio::task::yield_now().await;
        }
    }
}
