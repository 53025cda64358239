//! `/healthz`, `/readyz` and `/metrics`.

use std::{
    convert::Infallible,
    future::{Ready, ready},
    task::{Context, Poll},
};

use decklog_actors::Running;
use decklog_store::{LOCAL, Printable};
use http::{Request, Response, StatusCode, header};

use crate::{JournalStatus, Status};

const TEXT: &str = "text/plain; charset=utf-8";
const PROMETHEUS: &str = "text/plain; version=0.0.4; charset=utf-8";

/// A tower service that answers `/healthz`, `/readyz` and `/metrics`. None of them shows an object's content.
///
/// Mount it with axum's `fallback_service`, `nest_service` or `route_service`. Like an [`Engine`](crate::Engine), it
/// keeps the engine from stopping by itself.
#[derive(Clone)]
pub struct Endpoints(pub(crate) Running);

/// One line of a probe's answer.
struct Check {
    mark: Mark,
    text: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    Fine,
    /// Something is wrong that neither a restart nor another replica would mend.
    Degraded,
    Failing,
}

impl<B> tower::Service<Request<B>> for Endpoints {
    type Response = Response<String>;
    type Error = Infallible;
    type Future = Ready<Result<Response<String>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        ready(Ok(match request.uri().path() {
            "/healthz" => probe(health(&self.0.status())),
            "/readyz" => probe(readiness(&self.0.status())),
            "/metrics" => respond(StatusCode::OK, PROMETHEUS, self.0.metrics()),
            _ => respond(StatusCode::NOT_FOUND, TEXT, "there are /healthz, /readyz and /metrics\n".into()),
        }))
    }
}

/// It fails only once the engine has stopped.
fn health(status: &Status) -> Vec<Check> {
    let journal = match &status.journal {
        JournalStatus::Recording => Mark::Fine.of("journal", "recording"),
        JournalStatus::Off => Mark::Fine.of("journal", "off"),
        JournalStatus::Gap(reason) => Mark::Degraded.of("journal", &format!("has a gap: {reason}")),
        JournalStatus::Closed => Mark::Failing.of("engine", "stopped"),
    };
    let blocked = status.controllers.iter().filter(|controller| controller.blocked);
    let blocked = blocked.map(|it| {
        Mark::Degraded.of(&format!("controller {}", it.name), "a handler, predicate or map function blocks its thread")
    });
    [journal].into_iter().chain(blocked).collect()
}

/// A standby is ready, and a joined cluster's trouble is not this replica's.
fn readiness(status: &Status) -> Vec<Check> {
    let caches = status.caches.iter().map(|cache| {
        let (trouble, subject) = match &*cache.cluster {
            LOCAL => (Mark::Failing, cache.scope.clone()),
            cluster => (Mark::Degraded, format!("{} of cluster {cluster}", cache.scope)),
        };
        match &cache.problem {
            Some(problem) => trouble.of(&subject, problem),
            None if cache.synced => Mark::Fine.of(&subject, "synced"),
            None => trouble.of(&subject, "not synced yet"),
        }
    });
    let clusters = status
        .clusters
        .iter()
        .flat_map(|cluster| Some(Mark::Degraded.of(&format!("cluster {}", cluster.name), cluster.problem.as_ref()?)));
    let lease = status.lease.iter().map(|lease| {
        let subject = format!("Lease {}", lease.name);
        match &lease.problem {
            Some(problem) => Mark::Failing.of(&subject, problem),
            None => Mark::Fine.of(&subject, if lease.is_leader { "leader" } else { "standby" }),
        }
    });
    let waiting = (!status.synced).then(|| Mark::Failing.of("engine", "waits for caches or clusters that it needs"));
    caches.chain(clusters).chain(lease).chain(health(status)).chain(waiting).collect()
}

impl Mark {
    fn of(self, subject: &str, state: &str) -> Check {
        let sign = match self {
            Self::Fine => '+',
            Self::Degraded => '!',
            Self::Failing => '-',
        };
        Check { mark: self, text: format!("[{sign}]{}: {}\n", Printable(subject), Printable(state)) }
    }
}

fn probe(checks: Vec<Check>) -> Response<String> {
    let is_failing = checks.iter().any(|check| check.mark == Mark::Failing);
    let status = if is_failing { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK };
    respond(status, TEXT, checks.into_iter().map(|check| check.text).collect())
}

fn respond(status: StatusCode, content_type: &str, body: String) -> Response<String> {
    let response = Response::builder().status(status).header(header::CONTENT_TYPE, content_type);
    response.header(header::X_CONTENT_TYPE_OPTIONS, "nosniff").body(body).expect("the headers are constants")
}
