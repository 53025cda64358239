//! The ordinary operator's custom resource, and the Deployment that it asks for.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::{
        apps::v1::DeploymentSpec,
        core::v1::{
            Capabilities, ConfigMapVolumeSource, Container, ContainerPort, EnvVar, EnvVarSource, HTTPGetAction,
            ObjectFieldSelector, PodSecurityContext, PodSpec, PodTemplateSpec, Probe, ResourceRequirements,
            SecretKeySelector, SecurityContext, Volume, VolumeMount,
        },
    },
    apimachinery::pkg::{
        api::resource::Quantity,
        apis::meta::v1::{LabelSelector, ObjectMeta},
        util::intstr::IntOrString,
    },
};
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
    pub(crate) fn deployment_spec(&self) -> DeploymentSpec {
        let name = self.name_any();
        let labels = BTreeMap::from([
            ("app.kubernetes.io/name".into(), "site".into()),
            ("app.kubernetes.io/instance".into(), name.clone()),
        ]);
        let config_map = Some(ConfigMapVolumeSource { name, ..Default::default() });
        let pod = PodSpec {
            containers: vec![self.container()],
            security_context: Some(PodSecurityContext { run_as_non_root: Some(true), ..Default::default() }),
            volumes: Some(vec![Volume { name: "config".into(), config_map, ..Default::default() }]),
            ..Default::default()
        };
        let metadata = ObjectMeta { labels: Some(labels.clone()), ..Default::default() };
        DeploymentSpec {
            replicas: Some(self.spec.replicas),
            selector: LabelSelector { match_labels: Some(labels), ..Default::default() },
            template: PodTemplateSpec { metadata: Some(metadata), spec: Some(pod) },
            ..Default::default()
        }
    }

    fn container(&self) -> Container {
        let port = |name: &str, container_port| ContainerPort {
            name: Some(name.into()),
            container_port,
            ..Default::default()
        };
        let quantity = |name: &str, amount: &str| (name.into(), Quantity(amount.into()));
        let resources = ResourceRequirements {
            requests: Some([quantity("cpu", "100m"), quantity("memory", "128Mi")].into()),
            limits: Some([quantity("memory", "256Mi")].into()),
            ..Default::default()
        };
        let security = SecurityContext {
            allow_privilege_escalation: Some(false),
            capabilities: Some(Capabilities { drop: Some(vec!["ALL".into()]), add: None }),
            ..Default::default()
        };
        let mount = VolumeMount {
            name: "config".into(),
            mount_path: "/etc/site".into(),
            read_only: Some(true),
            ..Default::default()
        };
        Container {
            name: "web".into(),
            image: Some(self.spec.image.clone()),
            args: Some(vec!["--config=/etc/site/site.yaml".into(), "--log-format=json".into()]),
            ports: Some(vec![port("http", 8080), port("metrics", 9090)]),
            env: Some(self.environment()),
            resources: Some(resources),
            liveness_probe: Some(Probe { initial_delay_seconds: Some(10), ..probe("/healthz") }),
            readiness_probe: Some(Probe { period_seconds: Some(5), ..probe("/ready") }),
            security_context: Some(security),
            volume_mounts: Some(vec![mount]),
            ..Default::default()
        }
    }

    fn environment(&self) -> Vec<EnvVar> {
        let from = |name: &str, source| EnvVar { name: name.into(), value: None, value_from: Some(source) };
        let field_ref = Some(ObjectFieldSelector { field_path: "metadata.name".into(), api_version: None });
        let secret_key_ref =
            Some(SecretKeySelector { name: self.name_any(), key: "database-url".into(), optional: None });
        vec![
            EnvVar { name: "SITE_HOST".into(), value: Some(self.spec.host.clone()), value_from: None },
            from("POD_NAME", EnvVarSource { field_ref, ..Default::default() }),
            from("DATABASE_URL", EnvVarSource { secret_key_ref, ..Default::default() }),
        ]
    }
}

fn probe(path: &str) -> Probe {
    let get = HTTPGetAction { path: Some(path.into()), port: IntOrString::String("http".into()), ..Default::default() };
    Probe { http_get: Some(get), ..Default::default() }
}
