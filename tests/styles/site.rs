//! A custom resource for the styles that need a status, and untyped access to any object.

use anyhow::ensure;
use decklog::{Kind, kind_of};
use decklog_tests::eventually;
use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::{
    Api, Client, CustomResource, CustomResourceExt,
    api::{ApiResource, DynamicObject, Patch, PatchParams},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::stage::Stage;

#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(group = "styles.decklog.dev", version = "v1", kind = "Site", namespaced, status = "SiteStatus")]
#[serde(default)]
pub(crate) struct SiteSpec {
    /// Words that tell a test's handler what to do.
    pub(crate) mode: String,
    /// A JSON array of objects.
    pub(crate) children: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct SiteStatus {
    pub(crate) progress: Option<String>,
    pub(crate) count: usize,
    /// Another writer's.
    pub(crate) note: Option<String>,
    pub(crate) conditions: Vec<Condition>,
}

/// The objects of one kind in one namespace, as JSON.
#[derive(Clone)]
pub(crate) struct Objects(Api<DynamicObject>, Kind);

impl Objects {
    pub(crate) fn of<K: decklog::Object<DynamicType = ()>>(client: &Client, namespace: &str) -> Self {
        let (kind, resource) = (kind_of::<K>(), ApiResource::erase::<K>(&()));
        match kind.is_namespaced() {
            true => Self(Api::namespaced_with(client.clone(), namespace, &resource), kind),
            false => Self(Api::all_with(client.clone(), &resource), kind),
        }
    }

    /// Null if there is none.
    pub(crate) async fn get(&self, name: &str) -> Value {
        json!(self.0.get_opt(name).await.unwrap())
    }

    /// Creates an object with these fields, or merges them into the one that exists.
    pub(crate) async fn put(&self, name: &str, mut fields: Value) -> Value {
        (fields["apiVersion"], fields["kind"]) = (self.1.api_version().into(), self.1.name().into());
        fields["metadata"]["name"] = name.into();
        json!(match self.0.patch(name, &PatchParams::default(), &Patch::Merge(&fields)).await {
            Err(kube::Error::Api(status)) if status.code == 404 => {
                self.0.create(&Default::default(), &serde_json::from_value(fields).unwrap()).await.unwrap()
            }
            patched => patched.unwrap(),
        })
    }

    pub(crate) async fn put_status(&self, name: &str, status: Value) {
        self.0.patch_status(name, &PatchParams::default(), &Patch::Merge(json!({"status": status}))).await.unwrap();
    }

    pub(crate) async fn delete(&self, name: &str) {
        self.0.delete(name, &Default::default()).await.unwrap();
    }

    /// Waits until the value at a JSON pointer is as expected, and gives the object.
    pub(crate) async fn shows(&self, name: &str, pointer: &str, expected: impl Into<Value>) -> Value {
        let expected = expected.into();
        eventually(&format!("{} {name} has {expected} at {pointer:?}", self.1), async || {
            let object = self.get(name).await;
            ensure!(*object.pointer(pointer).unwrap_or(&Value::Null) == expected, "{object}");
            Ok(object)
        })
        .await
    }

    pub(crate) async fn vanishes(&self, name: &str) {
        self.shows(name, "", Value::Null).await;
    }

    /// Changes a Site's spec, and gives its `Ready` condition once that is about the new spec.
    pub(crate) async fn outcome(&self, name: &str, spec: Value) -> Value {
        let generation = self.put(name, json!({"spec": spec})).await["metadata"]["generation"].clone();
        eventually(&format!("{name} has a condition about generation {generation}"), async || {
            let site = self.get(name).await;
            let mut conditions = site["status"]["conditions"].as_array().into_iter().flatten();
            let ready = conditions.find(|it| it["type"] == "Ready" && it["observedGeneration"] == generation);
            ready.cloned().ok_or_else(|| anyhow::anyhow!("{site}"))
        })
        .await
    }
}

impl Stage {
    pub(crate) fn objects<K: decklog::Object<DynamicType = ()>>(&self) -> Objects {
        Objects::of::<K>(&self.client, &self.namespace)
    }

    /// Installs the custom resource.
    pub(crate) async fn sites(&self) -> Objects {
        let (definitions, sites) = (Api::<CustomResourceDefinition>::all(self.client.clone()), self.objects::<Site>());
        eventually("Sites are served", async || {
            definitions.patch(Site::crd_name(), &PatchParams::apply("tests"), &Patch::Apply(Site::crd())).await?;
            Ok(sites.0.list(&Default::default()).await?)
        })
        .await;
        sites
    }
}

#[track_caller]
pub(crate) fn assert_says(condition: &Value, status: &str, reason: &str, part: &str) {
    let has_part = condition["message"].as_str().is_some_and(|message| message.contains(part));
    assert!(condition["status"] == status && condition["reason"] == reason && has_part, "{condition}");
}
