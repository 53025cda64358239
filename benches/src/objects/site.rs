//! The ordinary operator's custom resource, and the Deployment that it asks for.

use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "bench.decklog.dev", version = "v1", kind = "Site", namespaced, status = "SiteStatus")]
pub(crate) struct SiteSpec {
    pub(crate) host: String,
    pub(crate) image: String,
    pub(crate) replicas: i32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SiteStatus {
    pub(crate) observed_generation: Option<i64>,
    pub(crate) ready_replicas: i32,
}

impl Site {
    /// A web server as an operator would write it, with the defaults left to the API server.
    pub(crate) fn deployment_spec(&self) -> Value {
        let name = self.name_any();
        let labels = json!({"app.kubernetes.io/name": "site", "app.kubernetes.io/instance": name});
        let container = json!({
            "name": "web",
            "image": self.spec.image,
            "args": ["--config=/etc/site/site.yaml", "--log-format=json"],
            "ports": [{"name": "http", "containerPort": 8080}, {"name": "metrics", "containerPort": 9090}],
            "env": [
                {"name": "SITE_HOST", "value": self.spec.host},
                {"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
                {"name": "DATABASE_URL", "valueFrom": {"secretKeyRef": {"name": name, "key": "database-url"}}},
            ],
            "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}},
            "livenessProbe": {"httpGet": {"path": "/healthz", "port": "http"}, "initialDelaySeconds": 10},
            "readinessProbe": {"httpGet": {"path": "/ready", "port": "http"}, "periodSeconds": 5},
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            "volumeMounts": [{"name": "config", "mountPath": "/etc/site", "readOnly": true}],
        });
        let pod = json!({
            "containers": [container],
            "securityContext": {"runAsNonRoot": true},
            "volumes": [{"name": "config", "configMap": {"name": name}}],
        });
        json!({
            "replicas": self.spec.replicas,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        })
    }
}
