//! One run's way to the cloud.
//!
//! Answers get lost and reads lag. So the time of each write that adds something is noted on an object before the
//! write leaves, and "there is none" is believed only in a run that began a whole lag later. The note is an
//! annotation because it must outlive the state directory, and upstream's CRDs prune the status.

use std::{sync::Arc, time::Duration};

use decklog::{Context, Object, Result};
use jiff::Timestamp;
use kube::{ResourceExt, api::Patch};
use serde_json::{Value, json};

use super::{
    Flags,
    api::{CLUSTER_TAG, MANAGED_TAG},
    cloud::{Address, Change, Cloud, CloudError, Group, Interface, Tags},
    halt::{Halt, Step},
};

pub(super) const SENT: &str = "static-ip.decklog.dev/sent";

pub(super) struct Run {
    pub(super) cx: Context,
    pub(super) flags: Arc<Flags>,
    began: Timestamp,
}

impl Run {
    pub(super) fn new(cx: Context, flags: &Arc<Flags>) -> Self {
        Self { began: cx.now(), cx, flags: flags.clone() }
    }

    /// How much later a run must begin for its reads to show every write that is noted on an object.
    pub(super) fn doubt(&self, object: &impl ResourceExt) -> Option<Duration> {
        let sent: Timestamp = object.annotations().get(SENT)?.parse().ok()?;
        let age = Duration::try_from(self.began.duration_since(sent)).unwrap_or_default();
        self.flags.ec2_read_lag.checked_sub(age).filter(|left| !left.is_zero())
    }

    /// Notes on an object that a write is about to be sent for it.
    pub(super) async fn announce<K: Object>(&self, object: &mut K) -> Result<()> {
        self.annotate(object, json!({SENT: self.cx.now()})).await
    }

    /// Fails if the object has changed, since whatever was decided from it may then be wrong.
    pub(super) async fn annotate<K: Object>(&self, object: &mut K, annotations: Value) -> Result<()> {
        *object = self.amend(object, json!({"metadata": {"annotations": annotations}})).await?;
        Ok(())
    }

    /// Merges a patch into an object, unless that has changed since it was read.
    pub(super) async fn amend<K: Object>(&self, object: &K, mut patch: Value) -> Result<K> {
        patch["metadata"]["resourceVersion"] = json!(object.resource_version());
        self.cx.patch::<K>(object.name_any(), Patch::Merge(patch)).await
    }

    /// The tags of a resource of this cluster.
    pub(super) fn tags(&self, own: &[(&str, &str)]) -> Tags {
        let shared = [(MANAGED_TAG, "true"), (CLUSTER_TAG, self.flags.cluster_id.as_deref().unwrap_or_default())];
        shared.iter().chain(own).map(|(key, value)| (key.to_string(), value.to_string())).collect()
    }

    pub(super) fn vpc(&self) -> String {
        self.flags.vpc_id.clone().unwrap_or_default()
    }

    /// An instance that does not exist has none.
    pub(super) async fn instance_interfaces(&self, instance: &str) -> Step<Vec<Interface>> {
        const ACTION: &str = "DescribeInstances";
        async fn call(cloud: &Cloud, instance: String) -> Result<Vec<Interface>, CloudError> {
            cloud.0.instance_interfaces(instance).await
        }
        absent_as_default(self.cx.effect(ACTION, instance.to_owned(), call).await.map_err(|it| Halt::of(ACTION, it)))
    }

    pub(super) async fn group_interfaces(&self, group: &str) -> Step<Vec<Interface>> {
        const ACTION: &str = "DescribeNetworkInterfaces";
        async fn call(cloud: &Cloud, group: String) -> Result<Vec<Interface>, CloudError> {
            cloud.0.group_interfaces(group).await
        }
        self.cx.effect(ACTION, group.to_owned(), call).await.map_err(|error| Halt::of(ACTION, error))
    }

    pub(super) async fn addresses(&self, tags: Tags) -> Step<Vec<Address>> {
        const ACTION: &str = "DescribeAddresses";
        async fn call(cloud: &Cloud, tags: Tags) -> Result<Vec<Address>, CloudError> {
            cloud.0.addresses(tags).await
        }
        self.cx.effect(ACTION, tags, call).await.map_err(|error| Halt::of(ACTION, error))
    }

    pub(super) async fn groups(&self, tags: Tags) -> Step<Vec<Group>> {
        const ACTION: &str = "DescribeSecurityGroups";
        async fn call(cloud: &Cloud, (vpc, tags): (String, Tags)) -> Result<Vec<Group>, CloudError> {
            cloud.0.groups(vpc, tags).await
        }
        self.cx.effect(ACTION, (self.vpc(), tags), call).await.map_err(|error| Halt::of(ACTION, error))
    }

    pub(super) async fn allocate(&self, tags: Tags) -> Step<Address> {
        const ACTION: &str = "AllocateAddress";
        async fn call(cloud: &Cloud, tags: Tags) -> Result<Address, CloudError> {
            cloud.0.allocate(tags).await
        }
        self.cx.effect(ACTION, tags, call).await.map_err(|error| Halt::of(ACTION, error))
    }

    pub(super) async fn change(&self, change: Change) -> Step {
        let action = change.action();
        async fn call(cloud: &Cloud, change: Change) -> Result<(), CloudError> {
            cloud.0.change(change).await
        }
        self.cx.effect(action, change, call).await.map_err(|error| Halt::of(action, error))
    }

    /// A change that removes something, and so has succeeded if that is not there.
    pub(super) async fn remove(&self, change: Change) -> Step {
        absent_as_default(self.change(change).await)
    }
}

fn absent_as_default<T: Default>(step: Step<T>) -> Step<T> {
    match step {
        Err(Halt::Cloud(_, error)) if error.is_not_found() => Ok(T::default()),
        other => other,
    }
}
