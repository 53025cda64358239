//! The calls that the operator makes, each as one effect.

use decklog::{Context, Sensitive};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    Account, CloudError, Connection, Keys, Request,
    answers::{Cluster, Entry, NameServers, Object, Pool, Resource, State, Unread},
    bodies,
};
use crate::cce::api::without_nulls;

const CLUSTERS: &str = "/api/v3/projects/{project}/clusters";
const PRIVATE_KEY: &str = "/spec/authentication/authenticatingProxy/privateKey";
const PAGE_SIZE: usize = 200;
const MAX_MESSAGE_CHARS: usize = 500;

type Result<T> = std::result::Result<T, CloudError>;

/// One account's view of the cloud, during one run.
pub(crate) struct Huawei {
    cx: Context,
    account: Account,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Collection {
    Vpcs,
    Subnets,
    Eips,
    NatGateways,
    SnatRules,
    EndpointServices,
}

#[derive(Clone, Copy)]
pub(crate) enum Operation {
    Upgrade,
    Resize,
}

impl Collection {
    /// Its service, its path, and what bodies call one of it.
    fn route(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Vpcs => ("vpc", "/v1/{project}/vpcs", "vpc"),
            Self::Subnets => ("vpc", "/v1/{project}/subnets", "subnet"),
            Self::Eips => ("vpc", "/v1/{project}/publicips", "publicip"),
            Self::NatGateways => ("nat", "/v2/{project}/nat_gateways", "nat_gateway"),
            Self::SnatRules => ("nat", "/v2/{project}/snat_rules", "snat_rule"),
            Self::EndpointServices => ("vpcep", "/v1/{project}/vpc-endpoint-services", "endpoint_service"),
        }
    }
}

impl Operation {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Upgrade => "upgrade",
            Self::Resize => "resize",
        }
    }
}

impl Huawei {
    pub(crate) fn new(cx: Context, account: Account) -> Self {
        Self { cx, account }
    }

    /// What stands for the project on a config. It is an effect because a replay does not have the project's ID.
    pub(crate) async fn project_digest(&self) -> Result<String> {
        let digest = async |_: &Connection, keys: Sensitive<Keys>| Ok(keys.expose().project_digest());
        match &self.account.project_digest {
            Some(known) => Ok(known.clone()),
            None => Ok(self.cx.effect("digest project", self.account.keys.clone(), digest).await?),
        }
    }

    pub(crate) async fn clusters(&self) -> Result<Vec<Cluster>> {
        self.items("list clusters", cce("GET", "", &[], Value::Null)).await
    }

    pub(crate) async fn cluster(&self, id: &str) -> Result<Option<Cluster>> {
        unless_absent(self.call("get cluster", cce("GET", "/{}", &[id], Value::Null), "").await)
    }

    pub(crate) async fn create_cluster(&self, body: Value) -> Result<Cluster> {
        self.call("create cluster", cce("POST", "", &[], body), "").await
    }

    pub(crate) async fn update_cluster(&self, id: &str, body: Value) -> Result<()> {
        self.send("update cluster", cce("PUT", "/{}", &[id], body)).await
    }

    pub(crate) async fn delete_cluster(&self, id: &str) -> Result<()> {
        unless_absent(self.send("delete cluster", cce("DELETE", "/{}", &[id], Value::Null)).await).map(drop)
    }

    pub(crate) async fn certificate(&self, id: &str) -> Result<Vec<Entry>> {
        self.call("issue certificate", cce("POST", "/{}/clustercert", &[id], json!({"duration": -1})), "/clusters")
            .await
    }

    /// Gives the task's ID.
    pub(crate) async fn upgrade(&self, id: &str, version: &str) -> Result<String> {
        let request = cce("POST", "/{}/operation/upgrade", &[id], bodies::upgrade(version));
        self.call("upgrade cluster", request, "/metadata/uid").await
    }

    /// Gives the job's ID, which a prepaid cluster does not get.
    pub(crate) async fn resize(&self, id: &str, body: Value) -> Result<String> {
        let job: Option<_> =
            self.call("resize cluster", cce("POST", "/{}/operation/resize", &[id], body), "/jobID").await?;
        Ok(job.unwrap_or_default())
    }

    pub(crate) async fn progress(&self, operation: Operation, cluster: &str, id: &str) -> Result<Option<State>> {
        let request = match operation {
            Operation::Upgrade => cce("GET", "/{}/operation/upgrade/tasks/{}", &[cluster, id], Value::Null),
            Operation::Resize => request("cce", "GET", "/api/v3/projects/{project}/jobs/{}", &[id]),
        };
        unless_absent(self.call(&format!("get {}", operation.name()), request, "/status").await)
    }

    pub(crate) async fn node_phases(&self, cluster: &str) -> Result<Vec<String>> {
        let nodes = self.items::<Object<Unread>>("list nodes", cce("GET", "/{}/nodes", &[cluster], Value::Null)).await;
        Ok(unless_absent(nodes)?.into_iter().flatten().map(|node| node.status.phase).collect())
    }

    pub(crate) async fn pools(&self, cluster: &str) -> Result<Vec<Pool>> {
        self.items("list node pools", cce("GET", "/{}/nodepools", &[cluster], Value::Null)).await
    }

    pub(crate) async fn create_pool(&self, cluster: &str, body: Value) -> Result<()> {
        self.send("create node pool", cce("POST", "/{}/nodepools", &[cluster], body)).await
    }

    pub(crate) async fn update_pool(&self, cluster: &str, id: &str, body: Value) -> Result<()> {
        self.send("update node pool", cce("PUT", "/{}/nodepools/{}", &[cluster, id], body)).await
    }

    pub(crate) async fn delete_pool(&self, cluster: &str, id: &str) -> Result<()> {
        let request = cce("DELETE", "/{}/nodepools/{}", &[cluster, id], Value::Null);
        unless_absent(self.send("delete node pool", request).await).map(drop)
    }

    /// The addresses of the region's private DNS servers.
    pub(crate) async fn name_servers(&self) -> Result<Vec<String>> {
        let query = vec![("region".into(), self.account.region.clone())];
        let request = Request { query, ..request("dns", "GET", "/v2/nameservers", &[]) };
        let sets: Vec<NameServers> = self.call("list name servers", request, "/nameservers").await?;
        Ok(sets
            .into_iter()
            .filter(|set| set.r#type == "private")
            .flat_map(|set| set.ns_records)
            .map(|it| it.address)
            .collect())
    }

    pub(crate) async fn list(&self, collection: Collection) -> Result<Vec<Resource>> {
        let ((service, path, noun), mut all) = (collection.route(), Vec::<Resource>::new());
        loop {
            let start = all.last().map(|last| match collection {
                Collection::EndpointServices => ("offset".into(), all.len().to_string()),
                _ => ("marker".into(), last.id.clone()),
            });
            let query = [("limit".into(), PAGE_SIZE.to_string())].into_iter().chain(start).collect();
            let request = Request { query, ..request(service, "GET", path, &[]) };
            let page: Vec<Resource> = self.call(&format!("list {noun}s"), request, &format!("/{noun}s")).await?;
            if page.last().zip(all.last()).is_some_and(|(new, old)| new.id == old.id) {
                return Err(CloudError::unanswered(format!("cannot list {noun}s: the cloud repeats a page")));
            }
            let is_last = page.len() < PAGE_SIZE;
            all.extend(page);
            if is_last {
                return Ok(all);
            }
        }
    }

    pub(crate) async fn get(&self, collection: Collection, id: &str) -> Result<Option<Resource>> {
        let (service, path, noun) = collection.route();
        let request = request(service, "GET", &format!("{path}/{{}}"), &[id]);
        unless_absent(self.call(&format!("get {noun}"), request, &format!("/{noun}")).await)
    }

    pub(crate) async fn create(&self, collection: Collection, body: Value) -> Result<Resource> {
        let (service, path, noun) = collection.route();
        let request = Request { body, ..request(service, "POST", path, &[]) };
        self.call(&format!("create {noun}"), request, &format!("/{noun}")).await
    }

    pub(crate) async fn delete(&self, collection: Collection, resource: &Resource) -> Result<()> {
        let ((service, path, noun), id) = (collection.route(), resource.id.as_str());
        let delete = |path: &str, ids: &[&str]| request(service, "DELETE", path, ids);
        let request = match collection {
            Collection::Subnets => delete("/v1/{project}/vpcs/{}/subnets/{}", &[&resource.vpc_id, id]),
            Collection::SnatRules => {
                delete("/v2/{project}/nat_gateways/{}/snat_rules/{}", &[&resource.nat_gateway_id, id])
            }
            _ => delete(&format!("{path}/{{}}"), &[id]),
        };
        unless_absent(self.send(&format!("delete {noun}"), request).await).map(drop)
    }

    /// The CCE service writes null for a list with nothing in it.
    async fn items<T: Serialize + DeserializeOwned>(&self, name: &str, request: Request) -> Result<Vec<T>> {
        #[derive(Serialize, serde::Deserialize)]
        struct List<T> {
            kind: String,
            items: Option<Vec<T>>,
        }
        Ok(self.call::<List<T>>(name, request, "").await?.items.unwrap_or_default())
    }

    async fn send(&self, name: &str, request: Request) -> Result<()> {
        self.call::<Option<Unread>>(name, request, "").await.map(drop)
    }

    /// Gives the part of the answer at a JSON pointer.
    async fn call<T: Serialize + DeserializeOwned>(&self, name: &str, mut request: Request, part: &str) -> Result<T> {
        let private_key = request.body.pointer_mut(PRIVATE_KEY).map(|key| Sensitive::new(key.take()));
        let input = Call { account: self.account.clone(), request, private_key, part: part.into() };
        self.cx.effect(name, input, perform::<T>).await.map_err(|error| {
            let error = CloudError::from(error);
            CloudError { message: format!("cannot {name}: {error}"), ..error }
        })
    }
}

#[derive(Serialize)]
struct Call {
    account: Account,
    request: Request,
    /// Apart from the body, which is journaled.
    #[serde(skip_serializing_if = "Option::is_none")]
    private_key: Option<Sensitive<Value>>,
    part: String,
}

async fn perform<T: DeserializeOwned>(connection: &Connection, call: Call) -> Result<T> {
    let Call { account, mut request, private_key, part } = call;
    account.check_project()?;
    let private_key = private_key.as_ref().and_then(|key| key.expose().as_str()).unwrap_or_default();
    if let Some(place) = request.body.pointer_mut(PRIVATE_KEY) {
        *place = private_key.into();
    }
    let (status, mut body) = connection.0.send(&account, &request).await?;
    let Keys { access, secret, project } = account.keys.expose();
    let secrets = [private_key, secret, access, project];
    if !(200..300).contains(&status) {
        return Err(refusal(status, &body, &secrets));
    }
    let mut part = body.pointer_mut(&part).map(Value::take).unwrap_or_default();
    hide_in_reasons(&mut part, &secrets);
    // serde's own message would quote the value.
    serde_path_to_error::deserialize(without_nulls(part))
        .map_err(|error| CloudError::unanswered(format!("the answer has an unexpected shape at {}", error.path())))
}

/// The cloud's reason, less the keys that it may quote and all that differs from one request to the next.
fn refusal(status: u16, body: &Value, secrets: &[&str]) -> CloudError {
    let field = |names: &[&str]| names.iter().find_map(|name| body.pointer(name)?.as_str()).unwrap_or_default();
    let code = field(&["/error_code", "/errorCode", "/code", "/error/code"]);
    let text = field(&["/error_msg", "/errorMessage", "/message", "/error/message"]);
    let text = text.split("canonicalRequest").next().unwrap_or_default().trim_end_matches([',', ' ']);
    let reason = hide(&format!("{code} {text}"), &[secrets, &[field(&["/request_id"])]].concat());
    let reason: String = reason.trim().chars().take(MAX_MESSAGE_CHARS).collect();
    let message = format!("{reason} (HTTP {status})").trim_start().into();
    // Only the service can say that something is absent. A gateway or a proxy answers 404 for a wrong endpoint too.
    let is_astray = status == 404 && (code.is_empty() || code.starts_with("APIG"));
    CloudError { status: Some(if is_astray { 421 } else { status }), message }
}

/// The state of a cluster, a pool or a task comes with free text too.
fn hide_in_reasons(answer: &mut Value, secrets: &[&str]) {
    match answer {
        Value::Array(items) => items.iter_mut().for_each(|item| hide_in_reasons(item, secrets)),
        Value::Object(members) => members.iter_mut().for_each(|(name, member)| match member {
            Value::String(text) if name == "reason" || name == "message" => *text = hide(text, secrets),
            _ => hide_in_reasons(member, secrets),
        }),
        _ => {}
    }
}

fn hide(text: &str, secrets: &[&str]) -> String {
    secrets.iter().filter(|secret| !secret.is_empty()).fold(text.into(), |text, secret| text.replace(secret, "***"))
}

fn unless_absent<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.status == Some(404) => Ok(None),
        other => other.map(Some),
    }
}

fn request(service: &'static str, method: &'static str, path: &str, ids: &[&str]) -> Request {
    let ids = ids.iter().map(|id| (*id).into()).collect();
    Request { service, method, path: path.into(), ids, query: Vec::new(), body: Value::Null }
}

fn cce(method: &'static str, path: &str, ids: &[&str], body: Value) -> Request {
    Request { body, ..request("cce", method, &format!("{CLUSTERS}{path}"), ids) }
}
