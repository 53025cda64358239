//! The network between the engine and a cluster, where requests and watches meet their faults.

use std::{io, sync::Arc};

use bytes::Bytes;
use decklog_store::Key;
use futures::{TryStreamExt, stream};
use http::{Method, Request, Response, header};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    Actor, Fault, Life,
    failover::{LEASE, LEASE_CLUSTER},
    injector::travel,
    world::Member,
};

type Body = UnsyncBoxBody<Bytes, io::Error>;

/// What follows a cluster's name in its server's.
pub(super) const DOMAIN: &str = ".sim.invalid";
const WATCH_FAULTS: [Fault; 6] = [
    Fault::LaggingWatch,
    Fault::DroppedWatch,
    Fault::ExpiredWatch,
    Fault::SilentWatch,
    Fault::MissedStates,
    Fault::StaleServer,
];

/// What a request is about.
pub(super) struct Target {
    /// Such as `patch websites default/shop status`.
    pub(super) step: String,
    verb: &'static str,
    pub(super) is_write: bool,
    /// Events and Leases go on changing in a system at rest.
    pub(super) is_bookkeeping: bool,
}

impl Target {
    pub(super) fn of<B>(request: &Request<B>, cluster: &str) -> Self {
        let path: Vec<_> = request.uri().path().split('/').skip(1).collect();
        let (namespace, rest) = match path.as_slice() {
            ["api", _, rest @ ..] | ["apis", _, _, rest @ ..] => match rest {
                ["namespaces", _, "status" | "finalize"] => ("", rest),
                ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
                _ => ("", rest),
            },
            other => ("", other),
        };
        let [resource, name, subresource] = [0, 1, 2].map(|index| rest.get(index).copied().unwrap_or_default());
        let has = |parameter| request.uri().query().is_some_and(|query| query.split('&').any(|it| it == parameter));
        let content_type = request.headers().get(header::CONTENT_TYPE);
        let verb = match *request.method() {
            Method::POST => "create",
            Method::PUT => "replace",
            Method::PATCH if content_type.is_some_and(|it| it == "application/apply-patch+yaml") => "apply",
            Method::PATCH => "patch",
            Method::DELETE => "delete",
            _ if has("watch=true") => "watch",
            _ if name.is_empty() => "list",
            _ => "get",
        };
        let step = format!("{verb} {resource} {} {subresource}", Key::at(cluster, namespace, name));
        Self {
            step: step.trim_end().into(),
            verb,
            is_write: request.method() != Method::GET && !has("dryRun=All"),
            is_bookkeeping: matches!(resource, "events" | "leases"),
        }
    }

    fn faults(&self) -> impl Iterator<Item = Fault> {
        let of_writes = [Fault::CrashBeforeWrite, Fault::CrashAfterWrite, Fault::Failover, Fault::LostWriteAnswer];
        // To a create or a delete, a conflict is a statement about the object, which no server makes up.
        let conflict = matches!(self.verb, "replace" | "patch" | "apply").then_some(Fault::Conflict);
        let of_any = [Fault::Throttled, Fault::ServerError, Fault::Delay];
        self.is_write.then_some(of_writes).into_iter().flatten().chain(conflict).chain(of_any)
    }
}

impl Life {
    /// The engine's client for a kubeconfig. No server answers but those of [`Sim::kubeconfig`](super::Sim::kubeconfig).
    pub(super) fn connect(&self, config: &kube::Config) -> kube::Client {
        let refuse = async |_| io::Result::<Response<Body>>::Err(io::ErrorKind::ConnectionRefused.into());
        match config.cluster_url.host().and_then(|host| host.strip_suffix(DOMAIN)) {
            Some(cluster) => self.client(cluster),
            None => kube::Client::new(tower::service_fn(refuse), "default"),
        }
    }

    /// The engine's client for a cluster.
    pub(super) fn client(&self, cluster: &str) -> kube::Client {
        let (life, member) = (self.clone(), self.world.member(cluster));
        kube::Client::new(tower::service_fn(move |request| life.clone().send(member.clone(), request)), "default")
    }

    async fn send(self, member: Arc<Member>, request: Request<kube::client::Body>) -> io::Result<Response<Body>> {
        self.halt_if_over().await;
        if !member.is_reachable.get() || self.is_cut_off() {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        let target = Target::of(&request, &member.name);
        // The election is no part of the story, and meets no fault of its own. Its create does not name the Lease.
        let is_election = target.step.ends_with(LEASE) || target.step == "create leases default/";
        if is_election && self.world.has_standby() {
            let response = self.world.member(LEASE_CLUSTER).answer(request);
            if target.is_write && response.status().is_success() {
                self.note_lease();
            }
            return Ok(response.map(boxed));
        }
        let fate = self.world.decide(&target.step, target.faults());
        let (there, back) = fate.legs();
        travel(there).await;
        match fate.fault {
            Some(Fault::CrashBeforeWrite) => return self.crash(&target.step, fate.duration()).await,
            Some(Fault::Conflict) => return Ok(refusal(409, "Conflict", "the object has been modified")),
            Some(Fault::Throttled) => return Ok(refusal(429, "TooManyRequests", "too many requests")),
            Some(Fault::ServerError) => return Ok(refusal(500, "InternalError", "etcdserver: leader changed")),
            _ if target.verb == "list" && Instant::now() < *member.stale_until.lock() => {
                return Ok(refusal(504, "Timeout", "Too large resource version"));
            }
            _ => self.halt_if_over().await,
        }

        if target.is_write {
            self.check_leads(&target.step);
        }
        let response = self.world.deliver(&member, Actor::Engine, &target, request);
        if fate.fault == Some(Fault::Failover) {
            self.fail_over(&target.step, fate).await;
        }
        match (fate.fault, fate.form(3)) {
            (Some(Fault::CrashAfterWrite), _) => return self.crash(&target.step, fate.duration()).await,
            (Some(Fault::LostWriteAnswer), 0) => return Err(io::ErrorKind::ConnectionReset.into()),
            (Some(Fault::LostWriteAnswer), 1) => return Ok(refusal(504, "Timeout", "the request timed out")),
            (Some(Fault::LostWriteAnswer), _) => return self.world.hang().await,
            _ => travel(back).await,
        }
        if target.verb != "watch" || !response.status().is_success() {
            return Ok(response.map(boxed));
        }
        let step = format!("event on {}", target.step);
        Ok(response.map(|events| Watch { life: self, member, step, events: Some(events) }.into_body()))
    }
}

struct Watch {
    life: Life,
    member: Arc<Member>,
    step: String,
    /// Absent once it has expired.
    events: Option<decklog_cluster::Body>,
}

impl Watch {
    fn into_body(self) -> Body {
        let lines = stream::try_unfold(self, async |mut watch| {
            let member = watch.member.clone();
            tokio::select! {
                biased;
                () = member.is_reachable.until(|is_reachable| !is_reachable) => Err(io::ErrorKind::ConnectionReset.into()),
                line = watch.next() => line.map(|line| line.map(|line| (line, watch))),
            }
        });
        StreamBody::new(lines.map_ok(Frame::data)).boxed_unsync()
    }

    async fn next(&mut self) -> io::Result<Option<Bytes>> {
        let Some(events) = &mut self.events else { return Ok(None) };
        let Some(Ok(frame)) = events.frame().await else { return Ok(None) };
        let line = frame.into_data().unwrap_or_default();
        if line.starts_with(br#"{"type":"BOOKMARK""#) {
            return Ok(Some(line));
        }
        self.life.halt_if_over().await;
        let world = &self.life.world;
        let fate = world.decide(&self.step, WATCH_FAULTS);
        match fate.fault {
            Some(Fault::LaggingWatch | Fault::MissedStates) => sleep(fate.duration()).await,
            Some(Fault::StaleServer) => *self.member.stale_until.lock() = Instant::now() + fate.duration(),
            Some(Fault::DroppedWatch) => return Err(io::ErrorKind::ConnectionReset.into()),
            Some(Fault::SilentWatch) => world.hang().await,
            _ => {}
        }
        if matches!(fate.fault, Some(Fault::ExpiredWatch | Fault::MissedStates)) {
            self.events = None;
            let error = json!({"type": "ERROR", "object": status(410, "Expired", "too old resource version")});
            return Ok(Some(format!("{error}\n").into()));
        }
        let stale_until = *self.member.stale_until.lock();
        if Instant::now() < stale_until {
            sleep_until(stale_until).await;
        }
        Ok(Some(line))
    }
}

fn boxed(body: decklog_cluster::Body) -> Body {
    body.map_err(|never| match never {}).boxed_unsync()
}

fn status(code: u16, reason: &str, message: &str) -> serde_json::Value {
    json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "reason": reason, "message": message})
}

fn refusal(code: u16, reason: &str, message: &str) -> Response<Body> {
    let mut response = Response::builder().status(code).header(header::CONTENT_TYPE, "application/json");
    if code == 429 {
        response = response.header(header::RETRY_AFTER, 1);
    }
    let body = Full::from(status(code, reason, message).to_string()).map_err(|never| match never {});
    response.body(body.boxed_unsync()).expect("the code and headers are valid")
}
