//! What every step of one run works with.

use std::sync::Arc;

use decklog::{Context, Sensitive};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, api::Patch};
use serde_json::json;

use super::{
    api::{ClusterConfig, Spec},
    cloud::{Account, Cluster, Huawei, Keys},
    halt::{Halt, Pace, Step},
    intent,
};

/// The tag whose value is the UID of the config that a cluster belongs to.
pub(super) const OWNER_TAG: &str = "decklog-owner";

pub(super) struct Run {
    pub(super) config: Arc<ClusterConfig>,
    pub(super) cx: Context,
    pub(super) cloud: Huawei,
    pub(super) pace: Pace,
    /// Every read of this run is later.
    pub(super) began: Timestamp,
}

impl Run {
    pub(super) fn new(config: Arc<ClusterConfig>, cx: Context, pace: Pace) -> Step<Self> {
        let region = intent::region(&config).into();
        let keys = Sensitive::new(keys(&config.spec.huawei_credential_secret, &cx)?);
        let account = Account { region, keys, project_digest: intent::project_digest(&config) };
        Ok(Self { cloud: Huawei::new(cx.clone(), account), began: cx.now(), config, cx, pace })
    }

    pub(super) fn spec(&self) -> &Spec {
        &self.config.spec
    }

    pub(super) fn uid(&self) -> String {
        self.config.uid().unwrap_or_default()
    }

    pub(super) fn owns(&self, cluster: &Cluster) -> bool {
        cluster.spec.cluster_tags.iter().any(|tag| tag.key == OWNER_TAG && tag.value == self.uid())
    }

    /// Sets fields of the spec, given by their paths, unless someone has changed the spec since the run began.
    pub(super) async fn fill_spec(&self, fields: Vec<(String, &str)>) -> Step {
        let guard = json!({"op": "test", "path": "/metadata/generation", "value": self.config.metadata.generation});
        let same = json!({"op": "test", "path": "/metadata/uid", "value": self.uid()});
        let sets = fields.iter().map(|(path, id)| json!({"op": "add", "path": format!("/spec/{path}"), "value": id}));
        let operations = [guard, same].into_iter().chain(sets).collect();
        let patch = Patch::<()>::Json(serde_json::from_value(operations).expect("these are JSON Patch operations"));
        Ok(self.cx.patch::<ClusterConfig>(self.cx.key(), patch).await.map(drop)?)
    }
}

fn keys(reference: &str, cx: &Context) -> Step<Keys> {
    let stuck = |problem: &str| Halt::Stuck(format!("huaweiCredentialSecret {reference:?} {problem}"));
    let place = reference.split_once(':').filter(|(namespace, name)| !namespace.is_empty() && !name.is_empty());
    let place = place.ok_or_else(|| stuck("is not of the form namespace:name"))?;
    let secret = cx.get::<Secret>(place)?.ok_or_else(|| stuck("does not exist"))?;
    let entry = |name: &str| {
        let name = format!("huaweicredentialConfig-{name}");
        let value = secret.data.as_ref().and_then(|data| data.get(&name));
        // A value that came from a file or from `echo` ends with a newline.
        let value = value.map(|value| String::from_utf8_lossy(&value.0).trim().to_owned());
        value.ok_or_else(|| stuck(&format!("has no {name}")))
    };
    Ok(Keys { access: entry("accessKey")?, secret: entry("secretKey")?, project: entry("projectID")? })
}
