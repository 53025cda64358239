//! The model behind HTTP on loopback, at `/{region}/{service}`. It serves only requests that are rightly signed.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    Json, Router,
    extract::State,
    http::{StatusCode, request::Parts},
};
use decklog::jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use decklog_operators::cce::{
    cloud::{Answer, Signable},
    model::{ACCESS_KEY, Call, Model, PROJECT, SECRET_KEY, Surroundings},
    scenario::REGION,
};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::oneshot, task::JoinHandle};

const TICK: Duration = Duration::from_millis(20);

pub(super) struct Fake {
    pub(super) cloud: Arc<Shared>,
    pub(super) url: String,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

pub(super) struct Shared {
    pub(super) model: Model,
    /// Each verified request with its answer.
    pub(super) exchanges: Mutex<Vec<Value>>,
    /// The next POST to each of these ends of paths is carried out, and answered with a 504.
    pub(super) answers_to_lose: Mutex<Vec<&'static str>>,
}

struct WallClock;

impl Surroundings for WallClock {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }
}

impl Fake {
    pub(super) async fn start() -> Self {
        let (exchanges, answers_to_lose) = Default::default();
        let cloud = Arc::new(Shared { model: Model::new(WallClock, TICK), exchanges, answers_to_lose });
        let (listener, (stop, stopped)) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), oneshot::channel());
        let url = format!("http://{}", listener.local_addr().unwrap());
        let server = axum::serve(listener, Router::new().fallback(serve).with_state(cloud.clone()));
        let task = tokio::spawn(async { server.with_graceful_shutdown(async { drop(stopped.await) }).await.unwrap() });
        Self { cloud, url, stop, task }
    }

    /// For `--cce-endpoint`.
    pub(super) fn endpoint(&self) -> String {
        format!("{}/{{region}}/{{service}}", self.url)
    }

    /// Returns once its port and all its connections are closed.
    pub(super) async fn stop(self) {
        self.stop.send(()).unwrap();
        self.task.await.unwrap();
    }
}

async fn serve(State(cloud): State<Arc<Shared>>, head: Parts, body: String) -> (StatusCode, Json<Value>) {
    let (status, body) = cloud.answer(&head, &body).unwrap_or_else(|| cloud.model.unauthorized(ACCESS_KEY));
    (StatusCode::from_u16(status).unwrap(), Json(body))
}

impl Shared {
    /// None unless the request is signed with the model's keys, lately, and over its host and project.
    fn answer(&self, head: &Parts, body: &str) -> Option<Answer> {
        let header = |name: &str| head.headers.get(name)?.to_str().ok();
        let authorization = header("authorization")?;
        let names = authorization.split_once("SignedHeaders=")?.1.split(',').next()?.split(';');
        let headers: BTreeMap<_, String> =
            names.map(|name| Some((name, header(name)?.into()))).collect::<Option<_>>()?;
        let query =
            Vec::from_iter(form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned());
        let (method, whole) = (head.method.as_str(), head.uri.path());
        let signable = Signable { method, path: whole, query: &query, headers: &headers, body: body.as_bytes() };
        let date =
            DateTime::strptime("%Y%m%dT%H%M%SZ", headers.get("x-sdk-date")?).ok()?.to_zoned(TimeZone::UTC).ok()?;
        let is_valid = signable.authorization(ACCESS_KEY, SECRET_KEY) == authorization
            && Timestamp::now().duration_since(date.timestamp()).abs().as_mins() < 15
            && headers.contains_key("host")
            && headers.get("x-project-id")? == PROJECT;
        is_valid.then_some(())?;

        // The SDK takes no path in an endpoint, so its calls of the VPC service come bare.
        let (region, service, path) = match whole[1..].split_once('/')? {
            ("v1", _) => (REGION, "vpc", whole),
            (region, rest) => rest.find('/').map(|end| (region, &rest[..end], &rest[end..]))?,
        };
        let json = serde_json::from_str(body).unwrap_or_default();
        let answer = self.model.answer(&Call { region, service, method, path, query: &query, body: &json });
        self.exchanges.lock().unwrap().push(json!({
            "service": service, "method": method, "whole_path": whole, "path": path, "query": query, "headers": headers,
            "authorization": authorization, "body": body, "status": answer.0, "answer": answer.1,
        }));
        let mut to_lose = self.answers_to_lose.lock().unwrap();
        let lost = to_lose.iter().position(|end| method == "POST" && path.ends_with(end));
        Some(lost.map(|index| to_lose.remove(index)).map_or(answer, |_| (504, Value::Null)))
    }
}
