//! PublishedResource, and as much of CRDs and of kcp's kinds as the operator reads or writes.

use std::collections::BTreeMap;

use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::{CustomResourceDefinition, CustomResourceDefinitionNames},
    apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta},
};
use kube::{CustomResource, Resource};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// A kind to publish. The fields about syncing its objects are kept, and not acted on.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(group = "syncagent.kcp.io", version = "v1alpha1", kind = "PublishedResource")]
#[kube(status = "PublishedResourceStatus", doc = "Publishes a custom resource's API in a kcp workspace.")]
#[kube(printcolumn = r#"{"name": "Schema", "type": "string", "jsonPath": ".status.resourceSchemaName"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
#[serde(rename_all = "camelCase")]
pub struct PublishedResourceSpec {
    /// The kind in this cluster.
    pub resource: Source,
    /// How it differs in kcp.
    pub projection: Option<Projection>,
    /// Which objects are synced.
    pub filter: Option<Filter>,
    /// Whether the export claims logical clusters, to learn the paths of workspaces.
    pub enable_workspace_paths: Option<bool>,
    /// Resources that go with the published one, which the export claims.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub related: Vec<Related>,
}

/// A kind that a CRD defines.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Source {
    /// The CRD's group.
    pub api_group: String,
    /// The CRD's kind.
    pub kind: String,
    /// The versions to publish. All by default.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub versions: Vec<String>,
    /// The one version to publish. Deprecated in favour of versions.
    pub version: Option<String>,
}

/// Each field that is set replaces the CRD's.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Projection {
    /// The API group.
    pub group: Option<String>,
    /// New names for versions, by their old ones.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub versions: BTreeMap<String, String>,
    /// A new name for the only version. Deprecated in favour of versions.
    pub version: Option<String>,
    /// The kind, from which the list kind, the singular and the plural then follow.
    pub kind: Option<String>,
    /// The plural.
    pub plural: Option<String>,
    /// The scope.
    pub scope: Option<Scope>,
    /// The short names. An empty list clears them.
    pub short_names: Option<Vec<String>>,
    /// The categories. An empty list clears them.
    pub categories: Option<Vec<String>>,
}

/// Whether objects are in namespaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[expect(missing_docs)]
pub enum Scope {
    Cluster,
    Namespaced,
}

/// Which objects are synced.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct Filter {
    /// Those in matching namespaces, which the export therefore claims.
    pub namespace: Option<LabelSelector>,
}

/// A resource that goes with the published one.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
#[serde(rename_all = "camelCase")]
pub struct Related {
    /// The side on which its objects are made.
    pub origin: Origin,
    /// Its API group on that side.
    pub group: Option<String>,
    /// Its plural on that side.
    pub resource: Option<String>,
    /// Secret or ConfigMap. Deprecated in favour of group and resource.
    pub kind: Option<String>,
    /// The identity of the export that provides it, unless it is built in.
    pub identity_hash: Option<String>,
    /// What it is called on the other side.
    pub projection: Option<RelatedProjection>,
}

/// The service cluster, or the workspace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs)]
pub enum Origin {
    Service,
    Kcp,
}

/// Each field that is set replaces the related resource's.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct RelatedProjection {
    /// The API group.
    pub group: Option<String>,
    /// The plural.
    pub resource: Option<String>,
}

/// What has been published.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PublishedResourceStatus {
    /// The APIResourceSchema that was last made for it.
    pub resource_schema_name: Option<String>,
}

/// A CRD whose schemas stay JSON, so that they are published exactly as they are.
#[derive(Resource, Clone, Debug, Serialize, Deserialize)]
#[resource(inherit = CustomResourceDefinition)]
pub(super) struct Definition {
    pub(super) metadata: ObjectMeta,
    pub(super) spec: SchemaSpec,
}

/// A kind's names and versions. A CRD's spec has the same shape, but for a wrapper around each version's schema.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize)]
#[kube(group = "apis.kcp.io", version = "v1alpha1", kind = "APIResourceSchema")]
#[kube(schema = "disabled", doc = "An API as kcp keeps it, which never changes.")]
pub struct SchemaSpec {
    /// The API group.
    pub group: String,
    /// The kind, the plural and the rest.
    pub names: CustomResourceDefinitionNames,
    /// The scope.
    pub scope: Scope,
    /// The versions.
    pub versions: Vec<Version>,
    /// How objects go from one version to another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conversion: Option<Value>,
}

/// One version of a kind.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Version {
    /// Such as `v1beta1`.
    pub name: String,
    /// Whether clients can use it.
    pub served: bool,
    /// Whether objects are stored in it.
    pub storage: bool,
    /// Its OpenAPI schema.
    #[serde(default)]
    pub schema: Value,
    /// Its subresources, printer columns and the like.
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

/// The APIs that a workspace offers to others.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize)]
#[kube(group = "apis.kcp.io", version = "v1alpha1", kind = "APIExport")]
#[kube(schema = "disabled", doc = "The APIs that a kcp workspace offers to others.")]
#[serde(default, rename_all = "camelCase")]
pub struct ExportSpec {
    /// The names of their schemas.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub latest_resource_schemas: Vec<String>,
    /// What else the provider asks to reach in a consumer's workspace.
    pub permission_claims: Vec<Claim>,
}

/// A claim on one resource.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Claim {
    /// Its API group.
    #[serde(default)]
    pub group: String,
    /// Its plural.
    pub resource: String,
    /// Whether the claim is on all of its objects.
    pub all: Option<bool>,
    /// The identity of the export that provides it.
    pub identity_hash: Option<String>,
}

/// An optional text, in which empty means unset.
pub(super) fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}
