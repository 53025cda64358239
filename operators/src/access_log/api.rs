//! AccessLogRecord, and as much of Istio's EnvoyFilter as the operator writes.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Which requests to log, for which workloads.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(group = "observability.enterprise.mesh.gloo.solo.io", version = "v1alpha1", kind = "AccessLogRecord")]
#[kube(namespaced, status = "AccessLogRecordStatus", doc = "Turns on access logs in workload clusters.")]
#[kube(printcolumn = r#"{"name": "State", "type": "string", "jsonPath": ".status.state"}"#)]
#[kube(printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#)]
#[schemars(extend("default" = {}))]
#[serde(rename_all = "camelCase")]
pub struct RecordSpec {
    /// A workload is selected if any of these matches it. With none, every workload is.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workload_selectors: Vec<WorkloadSelector>,
    /// A request is logged if any of these matches it. With none, every request is.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub filters: Vec<Filter>,
}

/// Every field that is given must match.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct WorkloadSelector {
    /// The workload is in one of these clusters.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub clusters: Vec<String>,
    /// It is in one of these namespaces.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    /// Its Pod template has all of these labels.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
}

/// Every matcher that is given must hold.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Filter {
    /// Tests the response's status code.
    pub status_code_matcher: Option<StatusCodeMatcher>,
    /// Tests a request header.
    pub header_matcher: Option<HeaderMatcher>,
}

/// Compares the status code with a value.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct StatusCodeMatcher {
    /// From 100 to 599.
    pub value: Option<i64>,
    /// EQ by default.
    pub comparator: Option<Comparator>,
}

/// Equal to the value, at least the value, or at most the value.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
#[expect(missing_docs)]
pub enum Comparator {
    #[default]
    Eq,
    Ge,
    Le,
}

/// Tests one header.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HeaderMatcher {
    /// The header's name.
    pub name: Option<String>,
    /// Its whole value. Without this, the header only has to be present.
    pub value: Option<String>,
    /// Whether the value is a regular expression.
    pub regex: Option<bool>,
    /// Matches the other requests instead, which include those without the header.
    pub invert_match: Option<bool>,
}

/// How far a record has been applied.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AccessLogRecordStatus {
    /// The generation that this status is about.
    pub observed_generation: Option<i64>,
    /// ACCEPTED once the record is applied to every selected workload.
    pub state: Option<State>,
    /// Why the record is INVALID or FAILED.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<String>,
    /// The workloads that it is known to be applied to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workloads: Vec<WorkloadRef>,
}

/// The state of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
#[expect(missing_docs)]
pub enum State {
    Pending,
    Accepted,
    Invalid,
    Failed,
}

/// A workload in some cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct WorkloadRef {
    /// The workload's name, namespace, cluster and kind, joined by dashes.
    pub name: Option<String>,
    /// The workload's namespace.
    pub namespace: Option<String>,
}

/// Changes to the Envoy configuration of some Pods.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize)]
#[kube(group = "networking.istio.io", version = "v1alpha3", kind = "EnvoyFilter", namespaced)]
#[kube(schema = "disabled", derive = "Default", doc = "Istio's patches to Envoy's configuration.")]
#[serde(default, rename_all = "camelCase")]
pub struct EnvoyFilterSpec {
    /// Which Pods.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub workload_selector: Value,
    /// Which changes.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub config_patches: Value,
}
