//! A script's reads and writes. They meet no faults, and reads see the cluster as it is this instant.

use std::{convert::Infallible, time::Duration};

use bytes::Bytes;
use decklog_store::{Key, Kind};
use futures::FutureExt;
use http::{Method, Request, Response, header};
use http_body_util::BodyExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use kube::{CustomResourceExt, client::Body};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{Actor, Fault, Sim, wire::Target};
use crate::{Error, Locate, Object, Result, kind_of};

const JSON: &str = "application/json";
const MERGE: &str = "application/merge-patch+json";
const APPLY: &str = "application/apply-patch+yaml";
const LATENCY: Duration = Duration::from_millis(1);

impl Sim {
    /// One object.
    pub fn get<K: Object<DynamicType = ()>>(&self, name: impl Locate) -> Option<K> {
        self.read(&path_of::<K>(&name))
    }

    /// Every object of a kind, in order of namespace and name. A kind that is not served has none.
    pub fn list<K: Object<DynamicType = ()>>(&self) -> Vec<K> {
        #[derive(Deserialize)]
        struct List<K> {
            items: Vec<K>,
        }
        self.read(&path(&kind_of::<K>(), "", "")).map_or_else(Vec::new, |list: List<K>| list.items)
    }

    /// The same as JSON, for a kind such as `("apps/v1", "Deployment")`.
    pub fn objects(&self, api_version: &str, kind: &str) -> Vec<Value> {
        self.member.cluster.objects_of(api_version, kind)
    }

    /// Creates or updates an object, typed or JSON, by server-side apply. One with only a `generateName` is created.
    pub async fn apply(&self, object: &impl Serialize) -> Result<()> {
        let object = serde_json::to_value(object)?;
        let (kind, field) = (self.kind_of(&object)?, |name: &str| object["metadata"][name].as_str());
        let path = path(&kind, field("namespace").unwrap_or("default"), field("name").unwrap_or_default());
        match field("name") {
            Some(_) => self.write(Method::PATCH, &path, APPLY, &object).await,
            None => self.write(Method::POST, &path, JSON, &object).await,
        }
    }

    /// Applies each document of a YAML text.
    pub async fn apply_yaml(&self, yaml: &str) -> Result<()> {
        let options = serde_saphyr::options! { legacy_octal_numbers: true };
        for object in serde_saphyr::from_multiple_with_options::<Value>(yaml, options)? {
            self.apply(&object).await?;
        }
        Ok(())
    }

    /// Installs a custom resource's definition.
    pub async fn install<K: CustomResourceExt>(&self) -> Result<()> {
        self.apply(&K::crd()).await
    }

    /// Changes an object with a merge patch.
    pub async fn patch<K: Object<DynamicType = ()>>(&self, name: impl Locate, patch: Value) -> Result<()> {
        self.write(Method::PATCH, &path_of::<K>(&name), MERGE, &patch).await
    }

    /// Merges these fields into an object's status.
    pub async fn patch_status<K: Object<DynamicType = ()>>(&self, name: impl Locate, status: Value) -> Result<()> {
        self.write(Method::PATCH, &(path_of::<K>(&name) + "/status"), MERGE, &json!({"status": status})).await
    }

    /// Deletes an object and its dependents. It is no error if there is none.
    pub async fn delete<K: Object<DynamicType = ()>>(&self, name: impl Locate) -> Result<()> {
        let options = json!({"propagationPolicy": "Background"});
        match self.write(Method::DELETE, &path_of::<K>(&name), JSON, &options).await {
            Err(error) if error.is_not_found() => Ok(()),
            other => other,
        }
    }

    /// A client for everything else.
    pub fn client(&self) -> kube::Client {
        let sim = self.clone();
        let send = move |request| {
            let sim = sim.clone();
            async move { Ok::<_, Infallible>(sim.send(request).await) }
        };
        kube::Client::new(tower::service_fn(send), "default")
    }

    pub(super) fn kind_of(&self, object: &Value) -> Result<Kind> {
        let (api_version, name) = object["apiVersion"]
            .as_str()
            .zip(object["kind"].as_str())
            .ok_or("an object needs an apiVersion and a kind")?;
        let served = self.read::<APIResourceList>(&group_path(api_version)).unwrap_or_default().resources;
        let resource = served.iter().find(|resource| resource.kind == name && !resource.name.contains('/'));
        let resource = resource
            .ok_or_else(|| format!("the cluster does not serve {name} in {api_version}; install its CRD first"))?;
        let make = if resource.namespaced { Kind::namespaced } else { Kind::cluster_scoped };
        Ok(make(api_version, name, &resource.name))
    }

    fn read<T: DeserializeOwned>(&self, path: &str) -> Option<T> {
        let response = self.member.answer(Request::get(path).body(Body::empty()).ok()?);
        let decode =
            |json: Bytes| serde_json::from_slice(&json).unwrap_or_else(|error| panic!("cannot decode {path}: {error}"));
        response.status().is_success().then(|| decode(body_of(response)))
    }

    async fn write(&self, method: Method, path: &str, content_type: &str, body: &Value) -> Result<()> {
        let manager = if let Actor::StandIn(_) = self.actor { "stand-in" } else { "user" };
        let force = if content_type == APPLY { "&force=true" } else { "" };
        let request = Request::builder().method(method).uri(format!("{path}?fieldManager={manager}{force}"));
        let request = request.header(header::CONTENT_TYPE, content_type).body(body.to_string().into_bytes().into())?;
        let step = Target::of(&request, &self.member.name).step;
        let response = self.send(request).await;
        if response.status().is_success() {
            return Ok(());
        }
        let status = response.status().as_u16();
        let body = String::from_utf8_lossy(&body_of(response)).into();
        Err(Error::refused(&step, &decklog_store::Response { status, retry_after: None, body }))
    }

    async fn send(&self, request: Request<Body>) -> Response<decklog_cluster::Body> {
        tokio::time::sleep(LATENCY).await;
        let (world, target) = (&self.world, Target::of(&request, &self.member.name));
        if target.is_write && self.actor == Actor::User && world.replicas[world.leader()].borrow().engine().is_some() {
            let step = format!("the user's {}", target.step);
            let fate = world.decide(&step, [Fault::CrashBeforeChange]);
            if fate.fault.is_some() {
                world.crash(world.leader(), &step, fate.duration());
            }
        }
        world.deliver(&self.member, self.actor, &target, request)
    }
}

fn body_of(response: Response<decklog_cluster::Body>) -> Bytes {
    let Ok(body) = response.into_body().collect().now_or_never().expect("only a watch's body has to be waited for");
    body.to_bytes()
}

fn path_of<K: Object<DynamicType = ()>>(name: &impl Locate) -> String {
    let key = name.locate(&Key::new("default", ""));
    path(&kind_of::<K>(), key.namespace(), key.name())
}

fn path(kind: &Kind, namespace: &str, name: &str) -> String {
    let scope =
        if kind.is_namespaced() && !namespace.is_empty() { format!("/namespaces/{namespace}") } else { String::new() };
    format!("{}{scope}/{}/{name}", group_path(kind.api_version()), kind.plural()).trim_end_matches('/').into()
}

fn group_path(api_version: &str) -> String {
    format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" })
}
