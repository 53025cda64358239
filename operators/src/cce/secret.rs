//! The generating handler, which keeps a Secret with the cluster's endpoint and CA beside each config.

use std::sync::Arc;

use decklog::{Children, Context, Result, StatusMut};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::ResourceExt;

use super::{
    api::{ClusterConfig, Status},
    halt::{Halt, Pace, Step, require},
    run::Run,
};

/// The annotation that says which cluster a Secret describes.
pub(super) const CLUSTER_ID: &str = "cce.decklog.dev/cluster-id";
/// Both handlers report in `failureMessage`. This one touches only what starts like this.
const FAILURE: &str = "cannot make the cluster's Secret: ";

pub(super) async fn generate(
    config: Arc<ClusterConfig>,
    mut status: StatusMut<Status>,
    cx: Context,
    pace: Pace,
) -> Result<Children> {
    // Asking for the CA issues a certificate, so a Secret that is in order is kept as it is.
    let children = Children::new().without_pruning().adopt_existing();
    let outcome = missing(config, cx, pace).await;
    if status.failure_message.is_empty() || has_failed(&status) {
        let failure = outcome.as_ref().err().and_then(Halt::failure);
        status.failure_message = failure.map(|failure| format!("{FAILURE}{failure}")).unwrap_or_default();
    }
    Ok(match outcome {
        Ok(Some(secret)) => children.with(&secret),
        Ok(None) => children,
        Err(halt) => children.requeue_after(halt.delay(pace)?),
    })
}

/// The cluster that the Secret is to describe, once that has been available.
pub(super) fn source(config: &ClusterConfig) -> Option<&str> {
    let is_up = config.status.as_ref().is_some_and(|status| !status.endpoints.is_empty());
    Some(config.spec.cluster_id.as_str()).filter(|id| is_up && !id.is_empty())
}

pub(super) fn has_failed(status: &Status) -> bool {
    status.failure_message.starts_with(FAILURE)
}

pub(super) fn is_current(config: &ClusterConfig, cx: &Context) -> Result<bool> {
    Ok(cx.get::<Secret>(cx.key())?.is_some_and(|secret| {
        let has = |key: &str| secret.data.as_ref().is_some_and(|data| data.contains_key(key));
        let is_of_cluster = secret.annotations().get(CLUSTER_ID) == Some(&config.spec.cluster_id);
        is_owned(&secret, config) && is_of_cluster && has("endpoint") && has("ca")
    }))
}

async fn missing(config: Arc<ClusterConfig>, cx: Context, pace: Pace) -> Step<Option<Secret>> {
    let Some(cluster) = source(&config) else { return Ok(None) };
    if is_current(&config, &cx)? {
        return Ok(None);
    }
    let is_free = cx.get::<Secret>(cx.key())?.is_none_or(|secret| is_owned(&secret, &config));
    require(is_free, format!("the Secret {} exists and is not this config's", cx.key()))?;

    let has_address = config.status.as_ref().is_some_and(|status| !status.cluster_external_ip.is_empty());
    let is_public = if config.spec.imported { has_address } else { config.spec.public_access };
    let name = if is_public { "externalClusterTLSVerify" } else { "internalCluster" };
    let entries = Run::new(config.clone(), cx.clone(), pace)?.cloud.certificate(cluster).await?;
    let entry = entries.into_iter().find(|entry| entry.name == name);
    let entry = entry.ok_or_else(|| Halt::Stuck(format!("the cluster's certificate has no entry {name}")))?.cluster;

    let data = [("endpoint", &entry.server), ("ca", entry.ca.expose())];
    let data = data.map(|(key, value)| (key.into(), ByteString(value.clone().into_bytes())));
    let mut secret = Secret { metadata: cx.child(cx.key().name()), data: Some(data.into()), ..Secret::default() };
    secret.annotations_mut().insert(CLUSTER_ID.into(), cluster.into());
    Ok(Some(secret))
}

fn is_owned(secret: &Secret, config: &ClusterConfig) -> bool {
    secret.owner_references().iter().any(|owner| Some(&owner.uid) == config.metadata.uid.as_ref())
}
