//! A strict model of Huawei Cloud in memory, for simulation and for the tests' HTTP fake.
//!
//! It enforces the order of dependencies and quotas, its operations take time, its reads lag, and it never merges two
//! creates into one. It is written from the SDK's types and not from the real cloud's behaviour.

mod clusters;
mod inventory;
mod network;

use std::{collections::BTreeMap, time::Duration};

use decklog::sim::Outside;
use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};

pub use self::inventory::Kind;
use self::inventory::{Inventory, Refusal, Visit};
use super::cloud::{Account, Answer, Cloud, CloudError, Request};

/// The only access key that the model knows.
pub const ACCESS_KEY: &str = "dummy-ak";
/// Its secret key.
pub const SECRET_KEY: &str = "dummy-sk";
/// Its project.
pub const PROJECT: &str = "dummy-project";
/// The CA in every certificate that the model issues.
pub const CA: &str = "bW9kZWwgY2x1c3RlciBDQQ==";
const CLIENT_CERTIFICATE: &str = "bW9kZWwgY2xpZW50IGNlcnQ=";
const CLIENT_KEY: &str = "bW9kZWwgY2xpZW50IGtleQ==";
/// All that must reach no journal, log or status.
pub const SECRETS: [&str; 6] = [ACCESS_KEY, SECRET_KEY, PROJECT, CA, CLIENT_CERTIFICATE, CLIENT_KEY];

/// How far behind a stale read is, in ticks.
const STALENESS: u32 = 30;

/// The model's clock and its luck.
pub trait Surroundings: Send + Sync {
    /// The time.
    fn now(&self) -> Timestamp;

    /// Whether to misbehave now in the named way.
    fn fault(&self, _name: &'static str) -> bool {
        false
    }

    /// Hears that the model will go on changing for this long.
    fn busy_for(&self, _duration: Duration) {}
}

/// One project, in any number of regions.
pub struct Model {
    surroundings: Box<dyn Surroundings>,
    inventory: Mutex<Inventory>,
}

/// A request whose sender has been verified.
pub struct Call<'a> {
    /// Where it went.
    pub region: &'a str,
    /// To which service.
    pub service: &'a str,
    /// Its HTTP method.
    pub method: &'a str,
    /// Its path.
    pub path: &'a str,
    /// Its parameters.
    pub query: &'a [(String, String)],
    /// Its body, or null.
    pub body: &'a Value,
}

impl Model {
    /// A network resource takes one `tick` to come or go, a node pool 10 and a cluster 20. Reads lag by half of one.
    pub fn new(surroundings: impl Surroundings + 'static, tick: Duration) -> Self {
        Self { surroundings: Box::new(surroundings), inventory: Mutex::new(Inventory::new(tick)) }
    }

    /// Carries out a request.
    pub fn answer(&self, call: &Call) -> Answer {
        let (luck, is_read) = (&self.surroundings, call.method == "GET");
        let mut inventory = self.inventory.lock();
        inventory.requests.push(format!("{} {}", call.method, call.path));
        let request_id = format!("request-{}", inventory.requests.len());
        let lag = match is_read {
            true if luck.fault("stale cloud read") => inventory.tick * STALENESS,
            true => inventory.lag,
            false => Duration::ZERO,
        };
        let visit = Visit { inventory: &mut inventory, region: call.region, at: luck.now() - lag };
        let result = match call.method {
            _ if luck.fault("cloud throttling") => Err(Refusal(429, "APIGW.0308", "too many requests".into())),
            "POST" if luck.fault("cloud quota reached") => Err(Refusal::quota()),
            _ => route(visit, call),
        };
        if !is_read && result.is_ok() {
            luck.busy_for(inventory.tick * (clusters::CLUSTER_TICKS + STALENESS));
        }
        let is_lost = !is_read && luck.fault("cloud 500 after a write");
        match if is_lost { Err(Refusal(500, "Common.0500", "internal error".into())) } else { result } {
            Ok(Value::Null) => (204, Value::Null),
            Ok(body) => (200, body),
            Err(Refusal(status, code, text)) => {
                if matches!(status, 400 | 409) {
                    inventory.mistakes.push(format!("{} {}: {text}", call.method, call.path));
                }
                let text = format!("{text} [{request_id}]");
                (status, json!({"error_code": code, "error_msg": text, "request_id": request_id}))
            }
        }
    }

    /// The answer to a request that is not signed with the model's keys. It quotes the key, and the time.
    pub fn unauthorized(&self, access_key: &str) -> Answer {
        self.inventory.lock().requests.push("unauthorized".into());
        let text =
            format!("verify aksk signature fail, ak {access_key}, canonicalRequest: {}", self.surroundings.now());
        (401, json!({"error_code": "APIGW.0301", "error_msg": text}))
    }

    /// Adds a resource that is someone else's, and gives its ID.
    pub fn supply(&self, region: &str, kind: Kind, resource: Value) -> String {
        self.inventory.lock().supply(region, kind, resource)
    }

    /// Adds someone else's available, public cluster, and gives its ID.
    pub fn supply_cluster(&self, region: &str, name: &str) -> String {
        let spec = json!({"version": "v1.27", "flavor": "cce.s2.small", "extendParam": {"clusterExternalIP": "203.0.113.250"}});
        self.supply(region, Kind::Cluster, clusters::available(json!({"metadata": {"name": name}, "spec": spec})))
    }

    /// Changes a resource behind the operator's back.
    pub fn edit(&self, id: &str, change: impl FnOnce(&mut Value)) {
        self.inventory.lock().edit(id, self.surroundings.now(), change);
    }

    /// Limits how many of a kind there may be.
    pub fn set_quota(&self, kind: Kind, limit: usize) {
        self.inventory.lock().quotas.insert(kind, limit);
    }

    /// Makes every read lag by this much.
    pub fn set_lag(&self, lag: Duration) {
        self.inventory.lock().lag = lag;
    }

    /// Makes upgrades and resizes fail from now on, or succeed.
    pub fn set_failing_tasks(&self, do_fail: bool) {
        self.inventory.lock().tasks_fail = do_fail;
    }

    /// The resources of a kind that requests have made and that exist now.
    pub fn made(&self, kind: Kind) -> Vec<Value> {
        let inventory = self.inventory.lock();
        inventory.made(self.surroundings.now()).filter(|it| it.0.kind == kind).map(|it| it.1.clone()).collect()
    }

    /// How many of each kind that is, in one region or in all.
    pub fn census(&self, region: Option<&str>) -> BTreeMap<Kind, usize> {
        let mut counts = BTreeMap::new();
        for (item, _) in self.inventory.lock().made(self.surroundings.now()) {
            if item.kind != Kind::Task && region.is_none_or(|region| region == item.region) {
                *counts.entry(item.kind).or_default() += 1;
            }
        }
        counts
    }

    /// The IDs of the supplied resources that requests have changed or deleted.
    pub fn touched(&self) -> Vec<String> {
        self.inventory.lock().touched()
    }

    /// The method and path of every request so far.
    pub fn requests(&self) -> Vec<String> {
        self.inventory.lock().requests.clone()
    }

    /// Those that were not reads.
    pub fn writes(&self) -> Vec<String> {
        self.requests().into_iter().filter(|request| !request.starts_with("GET")).collect()
    }

    /// The requests that were refused as malformed or out of order.
    pub fn mistakes(&self) -> Vec<String> {
        self.inventory.lock().mistakes.clone()
    }
}

fn route(mut visit: Visit, call: &Call) -> Result<Value, Refusal> {
    let segments: Vec<_> = call.path.split('/').skip(1).collect();
    match (call.service, segments.as_slice()) {
        ("cce", ["api", "v3", "projects", PROJECT, rest @ ..]) => visit.cce(call, rest),
        ("vpc" | "vpcep", ["v1", PROJECT, rest @ ..]) | ("nat", ["v2", PROJECT, rest @ ..]) => {
            visit.network(call, rest)
        }
        ("dns", ["v2", "nameservers"]) => network::name_servers(call),
        _ => Err(Refusal::no_such_api()),
    }
}

impl Call<'_> {
    fn parameter(&self, name: &str) -> Option<&str> {
        self.query.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// A text in the body that must be there.
    fn text(&self, pointer: &str) -> Result<&str, Refusal> {
        let text = self.body.pointer(pointer).and_then(Value::as_str).filter(|text| !text.is_empty());
        text.ok_or_else(|| Refusal::invalid(format!("{pointer} is required")))
    }
}

impl Cloud for Model {
    fn send<'a>(&'a self, account: &'a Account, request: &'a Request) -> BoxFuture<'a, Result<Answer, CloudError>> {
        let (keys, Request { service, method, query, body, .. }) = (account.keys.expose(), request);
        let answer = request.path_for(keys).map(|path| match (&*keys.access, &*keys.secret) {
            (ACCESS_KEY, SECRET_KEY) => {
                self.answer(&Call { region: &account.region, service, method, path: &path, query, body })
            }
            _ => self.unauthorized(&keys.access),
        });
        std::future::ready(answer).boxed()
    }
}

impl Surroundings for Outside {
    fn now(&self) -> Timestamp {
        self.now()
    }

    fn fault(&self, name: &'static str) -> bool {
        self.fault(name)
    }

    fn busy_for(&self, duration: Duration) {
        self.busy_for(duration);
    }
}
