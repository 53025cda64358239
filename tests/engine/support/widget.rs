//! A custom resource whose schema accepts anything, so that the server stores what the type cannot decode.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResource;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize)]
#[kube(group = "test.decklog.dev", version = "v1", kind = "Widget", namespaced)]
#[kube(status = "WidgetStatus", schema = "disabled")]
pub(crate) struct WidgetSpec {
    pub(crate) size: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct WidgetStatus {
    pub(crate) phase: String,
}

impl Widget {
    pub(crate) fn phase(&self) -> &str {
        self.status.as_ref().map_or("", |status| &status.phase)
    }
}

/// The CRD of a Widget in some group. `properties` describe those fields of its spec that have a schema.
pub(crate) fn open_crd(group: &str, properties: Value) -> CustomResourceDefinition {
    let open =
        |properties| json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": properties});
    let schema = json!({"openAPIV3Schema": open(json!({"spec": open(properties)}))});
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
    let names = json!({"kind": "Widget", "plural": "widgets"});
    let spec = json!({"group": group, "scope": "Namespaced", "names": names, "versions": [version]});
    serde_json::from_value(json!({"metadata": {"name": format!("widgets.{group}")}, "spec": spec})).unwrap()
}
