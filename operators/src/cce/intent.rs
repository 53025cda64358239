//! The record of requests that must not be sent twice.
//!
//! The cloud has no idempotency tokens, answers get lost, and its reads lag. So the time of each such request is noted
//! on the config before it leaves, and "there is none" is believed only from a read that began a whole lag later. The
//! notes are annotations because they must outlive the state directory, and upstream's CRD prunes its status.

use jiff::Timestamp;
use kube::{ResourceExt, api::Patch};
use serde_json::{Value, json};

use super::{
    api::{ClusterConfig, Phase},
    cloud::CloudError,
    halt::{Halt, Step},
    run::Run,
};

const SENT: &str = "cce.decklog.dev/sent-";
const REGION: &str = "cce.decklog.dev/region";
const PROJECT: &str = "cce.decklog.dev/project-digest";

/// Whether the cloud may hold anything that was made for this config.
pub(super) fn has_begun(config: &ClusterConfig) -> bool {
    let has_progress = config.status.as_ref().is_some_and(|status| {
        let ids = [&status.created_cluster_eip_id, &status.created_vpc_id, &status.created_subnet_id];
        status.phase != Phase::New || ids.into_iter().chain([&status.created_nat_gateway_id]).any(|id| !id.is_empty())
    });
    has_progress || config.annotations().keys().any(|name| name.starts_with(SENT))
}

/// Where the config's resources are, whatever its spec has come to say.
pub(super) fn region(config: &ClusterConfig) -> &str {
    pinned(config, REGION).unwrap_or(&config.spec.region_id)
}

/// Likewise, whatever its credential has come to say.
pub(super) fn project_digest(config: &ClusterConfig) -> Option<String> {
    pinned(config, PROJECT).cloned()
}

fn pinned<'a>(config: &'a ClusterConfig, annotation: &str) -> Option<&'a String> {
    config.annotations().get(annotation).filter(|_| has_begun(config))
}

impl Run {
    pub(super) fn has_sent(&self, what: &str) -> bool {
        self.note(what).is_some()
    }

    /// Halts while this run's reads may predate the last request for `what`.
    pub(super) fn trust_reads_of(&self, what: &str) -> Step {
        let sent = self.note(what).and_then(|time| time.parse::<Timestamp>().ok());
        let is_recent = sent.is_some_and(|sent| self.began - self.pace.read_lag < sent);
        if is_recent { Err(Halt::Unsure) } else { Ok(()) }
    }

    /// Sends a request that this run's reads have shown to be needed.
    pub(super) async fn once<T>(&self, what: &str, request: impl Future<Output = Result<T, CloudError>>) -> Step<T> {
        self.trust_reads_of(what)?;
        self.announce(what).await?;
        let answer = request.await;
        if answer.as_ref().is_err_and(CloudError::is_refusal) {
            self.annotate(json!({format!("{SENT}{what}"): self.note(what)})).await?;
        }
        Ok(answer?)
    }

    pub(super) async fn announce(&self, what: &str) -> Step {
        let (region, project) = (region(&self.config), self.cloud.project_digest().await?);
        self.annotate(json!({format!("{SENT}{what}"): self.cx.now(), REGION: region, PROJECT: project})).await
    }

    fn note(&self, what: &str) -> Option<&String> {
        self.config.annotations().get(&format!("{SENT}{what}"))
    }

    async fn annotate(&self, annotations: Value) -> Step {
        let patch = json!({"metadata": {"uid": self.uid(), "annotations": annotations}});
        Ok(self.cx.patch::<ClusterConfig>(self.cx.key(), Patch::Merge(patch)).await.map(drop)?)
    }
}
