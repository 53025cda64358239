//! One of the two servers, and what a script has learnt from it so far.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering},
    },
};

use http::{Request, header};
use http_body_util::BodyExt;
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use serde_json::{Value, json};

use crate::{
    compare::Normalizer,
    script::{Resource, Step, expand},
};

const JSON: &str = "application/json";

const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";

#[derive(Clone)]
pub(crate) struct Side {
    client: Client,
    variables: BTreeMap<String, String>,
    normalizer: Normalizer,
    /// The latest second in which the server says that it wrote.
    second: Arc<AtomicI64>,
}

impl Side {
    pub(crate) fn new(client: Client, namespace: &str) -> Self {
        let (variables, second) = ([("ns".to_owned(), namespace.to_owned())].into(), Timestamp::now().as_second());
        Self { client, variables, normalizer: Normalizer::default(), second: Arc::new(second.into()) }
    }

    /// A clock that follows this server's. Times order `managedFields`, and a new order is a new version.
    pub(crate) fn clock(&self) -> impl Fn() -> Timestamp + Send + 'static {
        let second = self.second.clone();
        move || Timestamp::from_second(second.load(Ordering::Relaxed)).unwrap()
    }

    /// The normalised answer to a step: its `status`, `warnings` and `body`.
    pub(crate) async fn run(&mut self, step: &Step<'_>) -> Value {
        let lookup = |name: &str| self.variables.get(&name.replace("$ns", &self.variables["ns"])).cloned();
        let target = expand(step.target, &lookup).replace('"', "");
        let mut body: Value = match expand(step.body, &lookup).as_str() {
            "" => Value::Null,
            text => serde_saphyr::from_str(text).unwrap_or_else(|error| panic!("{text}: {error}")),
        };
        let (target, query) = target.split_once('?').unwrap_or((&target, ""));
        let (path, is_collection) = self.resolve(step.verb, target, &mut body);
        let watch = if step.verb.starts_with("WATCH") { "&watch=true&timeoutSeconds=1" } else { "" };
        let url = format!("{path}?{query}{watch}");

        let (method, content_type, accept) = match step.verb {
            "MERGE" => ("PATCH", "application/merge-patch+json", JSON),
            "JSON" => ("PATCH", "application/json-patch+json", JSON),
            "STRATEGIC" => ("PATCH", "application/strategic-merge-patch+json", JSON),
            "APPLY" => ("PATCH", "application/apply-patch+yaml", JSON),
            "META" if is_collection => ("GET", JSON, &*METADATA.replace("Metadata", "MetadataList")),
            "META" | "WATCHMETA" => ("GET", JSON, METADATA),
            "TABLE" => ("GET", JSON, "application/json;as=Table;g=meta.k8s.io;v=v1"),
            "WATCH" | "AWAIT" => ("GET", JSON, JSON),
            "EDIT" => ("PUT", JSON, JSON),
            method => (method, JSON, JSON),
        };
        if step.verb == "EDIT" {
            let mut current = send(&self.client, Request::get(&path), &Value::Null).await;
            if current["status"] != 200 {
                return current;
            }
            json_patch::merge(&mut current["body"], &body);
            body = current["body"].take();
        }
        let request = Request::builder().method(method).uri(url);
        let request = request.header(header::CONTENT_TYPE, content_type).header(header::ACCEPT, accept);
        let answer = send(&self.client, request, &body).await;
        let managers = answer["body"]["metadata"]["managedFields"].as_array().into_iter().flatten();
        for time in managers.flat_map(|manager| manager["time"].as_str()?.parse::<Timestamp>().ok()) {
            self.second.fetch_max(time.as_second(), Ordering::Relaxed);
        }
        if query.contains("dryRun") {
            // What a dry run generates is given to nobody, and may come up again.
            return self.normalizer.clone().answer(answer);
        }
        self.learn(&answer["body"]);
        self.normalizer.answer(answer)
    }

    /// The path of a target, and whether it is a collection. Completes the body of a write to it.
    fn resolve(&self, verb: &str, target: &str, body: &mut Value) -> (String, bool) {
        if target.starts_with('/') {
            return (target.to_owned(), false);
        }
        let (alias, rest) = target.split_once('/').unwrap_or((target, ""));
        let Resource { api_version, kind, path } = Resource::called(alias, &self.variables["ns"]);
        if matches!(verb, "POST" | "PUT" | "APPLY") {
            let name = rest.split('/').next().filter(|name| !name.is_empty());
            for (field, implied) in [("apiVersion", json!(api_version)), ("kind", json!(kind)), ("metadata", json!({}))]
            {
                if body[field].is_null() {
                    body[field] = implied;
                }
            }
            if let Some(name) = name.filter(|_| body["metadata"].get("name").is_none()) {
                body["metadata"]["name"] = name.into();
            }
        }
        if verb == "POST" || rest.is_empty() { (path, true) } else { (format!("{path}/{rest}"), false) }
    }

    fn learn(&mut self, body: &Value) {
        let meta = &body["metadata"];
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let Some(name) = meta["name"].as_str() else {
            if meta.get("resourceVersion").is_some() {
                self.variables.insert("list".into(), text(&meta["resourceVersion"]));
                self.variables.insert("continue".into(), text(&meta["continue"]));
            }
            return;
        };
        let owner = format!(
            "apiVersion: {}, kind: {}, name: {}, uid: {}",
            body["apiVersion"], body["kind"], meta["name"], meta["uid"]
        );
        self.variables.insert(format!("owner({name})"), owner);
        self.variables.entry(format!("first({name})")).or_insert(meta["resourceVersion"].to_string());
        for (variable, value) in [
            ("uid", &meta["uid"]),
            ("version", &meta["resourceVersion"]),
            ("ip", &body["spec"]["clusterIP"]),
            ("nodePort", &body["spec"]["ports"][0]["nodePort"]),
        ] {
            self.variables.insert(format!("{variable}({name})"), value.to_string());
        }
    }
}

pub(crate) async fn send(client: &Client, request: http::request::Builder, body: &Value) -> Value {
    let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
    let request = request.header(header::USER_AGENT, "script/1").body(body.into()).unwrap();
    let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
    let (head, body) = client.send(request).await.unwrap().into_parts();
    let bytes = body.collect().await.unwrap().to_bytes();
    let body = if is_watch && head.status.is_success() {
        serde_json::Deserializer::from_slice(&bytes).into_iter::<Value>().map(Result::unwrap).collect()
    } else {
        serde_json::from_slice(&bytes).unwrap_or_else(|_| json!(String::from_utf8_lossy(&bytes)))
    };
    let warnings: Vec<_> = head.headers.get_all(header::WARNING).iter().map(|it| it.to_str().unwrap()).collect();
    json!({"status": head.status.as_u16(), "warnings": warnings, "body": body})
}
