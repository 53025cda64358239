use std::sync::Arc;

use decklog_actors::{Connect, Running, StartError, Status};
use decklog_store::Key;
use parking_lot::RwLock;

use crate::{
    Context, Controller, Endpoints, Handle, Object,
    context::{Declared, RunBackend, Shared},
    styles::children_finalizer,
};

/// A running [`App`](crate::App). When the last clone is dropped, it shuts down in the background.
#[derive(Clone)]
#[must_use = "the engine stops when it is dropped"]
pub struct Engine {
    running: Running,
    shared: Arc<Shared>,
    declarations: Arc<RwLock<Declarations>>,
}

/// What the host service may use: all that the app and its present controllers declare.
struct Declarations {
    app: Declared,
    controllers: Vec<Arc<Declared>>,
    together: Arc<Declared>,
}

impl Declarations {
    fn edit(&mut self, change: impl FnOnce(&mut Vec<Arc<Declared>>)) {
        change(&mut self.controllers);
        let mut together = self.app.clone();
        self.controllers.iter().for_each(|declared| together.include(declared));
        together.drop_lesser_sources();
        self.together = Arc::new(together);
    }
}

impl Engine {
    pub(crate) fn new(running: Running, shared: Arc<Shared>, app: Declared, controllers: Vec<Arc<Declared>>) -> Self {
        let mut declarations = Declarations { together: Arc::new(app.clone()), app, controllers: Vec::new() };
        declarations.edit(|present| *present = controllers);
        Self { running, shared, declarations: Arc::new(declarations.into()) }
    }

    /// Waits until every cache of the local cluster, and of clusters that a watch names, has been synced.
    pub async fn ready(&self) -> Result<(), StartError> {
        self.running.ready().await
    }

    /// How the caches, the controllers and the journal are doing.
    pub fn status(&self) -> Status {
        self.running.status()
    }

    /// `/healthz`, `/readyz` and `/metrics`, for the host to mount in its own router.
    pub fn endpoints(&self) -> Endpoints {
        Endpoints(self.running.clone())
    }

    /// Lets the host service read, write and enqueue whatever the app and its controllers declare.
    ///
    /// A bare name refers to the namespace `default`. Writes and effects are journaled, but belong to no run. A
    /// standby refuses them.
    pub fn context(&self) -> Context {
        let backend = RunBackend::Live(Arc::new(self.running.recorder()));
        Context::new(self.declarations.read().together.clone(), backend, Key::new("default", ""), None)
    }

    /// The host service's handle for a kind that the app or one of its present controllers declares.
    pub fn handle<K: Object>(&self) -> Handle<K> {
        self.context().handle()
    }

    /// Starts another controller, which shares the watches that are already open.
    ///
    /// Replay needs [`App::added_controllers`](crate::App::added_controllers) to build it again.
    pub async fn add<K: Object>(&self, controller: Controller<K>) -> Result<(), StartError> {
        let plan = Arc::new(controller.draft.plan(&self.shared, children_finalizer)?);
        let added = plan.declared.clone();
        let (spec, handler) = plan.live();
        self.running.add(spec, handler).await?;
        self.declarations.write().edit(|present| present.push(added));
        Ok(())
    }

    /// Stops a controller once its runs are over, and with it the watches that only it needed.
    pub async fn remove(&self, controller: &str) -> Result<(), StartError> {
        self.declarations.write().edit(|present| present.retain(|declared| &*declared.name != controller));
        self.running.remove(controller).await
    }

    /// Adds a cluster, or changes how to connect to one.
    pub async fn join(&self, cluster: &str, connect: impl Into<Connect>) -> Result<(), StartError> {
        self.running.join(cluster, connect.into()).await
    }

    /// Removes a cluster, with its caches and pending work. Its objects are not taken for deleted.
    pub async fn leave(&self, cluster: &str) -> Result<(), StartError> {
        self.running.leave(cluster).await
    }

    /// Lets runs under way finish, cancels those that outlast [`Timeouts::drain`](crate::Timeouts::drain), writes the
    /// last records and releases the state directory.
    pub async fn shutdown(&self) {
        self.running.stop().await;
    }

    /// Waits until the engine has stopped.
    pub async fn stopped(&self) {
        self.running.stopped().await;
    }
}
