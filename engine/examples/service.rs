//! An axum service that hosts the engine: it answers from the cache, triggers a controller and mounts the metrics.
//!
//! ```sh
//! cargo run -p decklog --example service
//! curl localhost:8080/settings/default/menu             # From the cache.
//! curl -X POST localhost:8080/settings/default/menu     # Has it stamped.
//! curl localhost:8080/metrics
//! ```

use axum::{
    Json, Router,
    extract::{Path, State},
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::get,
};
use decklog::{Engine, Options, prelude::*};
use k8s::core::v1::ConfigMap;

use tokio::net::TcpListener;

type Name = Path<(String, String)>;

/// Stamps a ConfigMap with the time, and only when it is asked to.
pub fn app((): ()) -> App {
    let stamp = async |_: Arc<ConfigMap>, cx: Context| {
        let patch = json!({"metadata": {"annotations": {"example.decklog.dev/stamp": cx.now()}}});
        cx.patch::<ConfigMap>(cx.key(), Patch::Merge(patch)).await.map(|_| Action::done())
    };
    App::new("settings", &()).controller(Controller::new("stamps").when(Predicate::new(|_, _| false)).reconcile(stamp))
}

async fn read(State(engine): State<Engine>, Path(name): Name) -> Response {
    match engine.context().get::<ConfigMap>(name) {
        Ok(Some(settings)) => Json(&settings.data).into_response(),
        Ok(None) => StatusCode::NOT_FOUND.into_response(),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, error.to_string()).into_response(),
    }
}

async fn trigger(State(engine): State<Engine>, Path(name): Name) -> StatusCode {
    engine.context().enqueue("stamps", name).map_or(StatusCode::SERVICE_UNAVAILABLE, |()| StatusCode::ACCEPTED)
}

/// Serves until `stop`. Then the requests under way finish, and after them the runs.
pub async fn serve(
    engine: Engine,
    listener: TcpListener,
    stop: impl Future<Output = ()> + Send + 'static,
) -> Result<()> {
    let routes = Router::new().route("/settings/{namespace}/{name}", get(read).post(trigger));
    let routes = routes.fallback_service(engine.endpoints()).with_state(engine.clone());
    let served = axum::serve(listener, routes).with_graceful_shutdown(stop).await;
    engine.shutdown().await;
    Ok(served?)
}

/// Against the cluster of the current kubeconfig, until Ctrl-C.
#[tokio::main]
pub async fn main() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:8080").await?;
    let engine = app(()).start(kube::Config::infer().await?, Options::new().state_dir("state")).await?;
    serve(engine, listener, async { _ = tokio::signal::ctrl_c().await }).await
}
