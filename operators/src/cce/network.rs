//! The resources around a cluster. Each is named after its config's UID, so a list finds one whose ID was lost.

use decklog::StatusMut;
use serde_json::Value;

use super::{
    api::Status,
    cloud::{Collection, Resource},
    halt::{Halt, Step},
    run::Run,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    SnatRule,
    NatGateway,
    SnatEip,
    ClusterEip,
    Subnet,
    Vpc,
}

impl Part {
    pub(super) const IN_ORDER_OF_DELETION: [Self; 6] =
        [Self::SnatRule, Self::NatGateway, Self::SnatEip, Self::ClusterEip, Self::Subnet, Self::Vpc];

    pub(super) fn label(self) -> &'static str {
        match self {
            Self::SnatRule => "snat-rule",
            Self::NatGateway => "nat-gateway",
            Self::SnatEip => "snat-eip",
            Self::ClusterEip => "cluster-eip",
            Self::Subnet => "subnet",
            Self::Vpc => "vpc",
        }
    }

    pub(super) fn name(self, run: &Run) -> String {
        format!("decklog-{}-{}", self.label(), run.uid())
    }

    /// Where the status has its ID.
    pub(super) fn id(self, status: &mut Status) -> &mut String {
        match self {
            Self::SnatRule => &mut status.created_snat_rule_id,
            Self::NatGateway => &mut status.created_nat_gateway_id,
            Self::SnatEip => &mut status.created_snat_eip_id,
            Self::ClusterEip => &mut status.created_cluster_eip_id,
            Self::Subnet => &mut status.created_subnet_id,
            Self::Vpc => &mut status.created_vpc_id,
        }
    }

    fn collection(self) -> Collection {
        match self {
            Self::SnatRule => Collection::SnatRules,
            Self::NatGateway => Collection::NatGateways,
            Self::SnatEip | Self::ClusterEip => Collection::Eips,
            Self::Subnet => Collection::Subnets,
            Self::Vpc => Collection::Vpcs,
        }
    }

    /// All that were made as this part, which is one unless a read has lagged past its limit.
    async fn find(self, run: &Run, id: &str) -> Step<Vec<Resource>> {
        let (mut all, name) = (run.cloud.list(self.collection()).await?, self.name(run));
        all.retain(|it| it.id == id || [&it.name, &it.alias, &it.description].contains(&&name));
        Ok(all)
    }
}

/// Finds or creates a part, and gives it once it is ready for use.
pub(super) async fn ensure(
    run: &Run,
    part: Part,
    status: &mut StatusMut<Status>,
    body: impl Future<Output = Step<Value>>,
) -> Step<Resource> {
    let id = part.id(status).clone();
    let mut found = if id.is_empty() { None } else { run.cloud.get(part.collection(), &id).await? };
    if found.is_none() {
        found = part.find(run, &id).await?.into_iter().next();
    }
    let resource = match found {
        Some(resource) => resource,
        None => run.once(part.label(), run.cloud.create(part.collection(), body.await?)).await?,
    };
    part.id(status).clone_from(&resource.id);
    status.save().await?;
    match resource.status.as_str() {
        // An EIP is down until something is bound to it.
        "OK" | "ACTIVE" | "DOWN" => Ok(resource),
        "CREATING" | "UNKNOWN" | "PENDING_CREATE" | "PENDING_UPDATE" | "BINDING" => Err(Halt::Soon),
        other => Err(Halt::Stuck(format!("the {} {} is {other}", part.label(), resource.id))),
    }
}

/// Deletes every part, and succeeds once none is left.
pub(super) async fn delete(run: &Run, status: &mut Status) -> Step {
    sweep(run, status, |_, _| true).await
}

/// Deletes the second of any part that was made twice.
pub(super) async fn delete_doubles(run: &Run, status: &mut Status) -> Step {
    sweep(run, status, |id, recorded| !recorded.is_empty() && id != recorded).await
}

async fn sweep(run: &Run, status: &mut Status, is_doomed: fn(&str, &str) -> bool) -> Step {
    for part in Part::IN_ORDER_OF_DELETION {
        let recorded = part.id(status);
        // The keys need no rights to a service that the config has never used.
        if recorded.is_empty() && !run.has_sent(part.label()) {
            continue;
        }
        let mut doomed = part.find(run, recorded).await?;
        doomed.retain(|it| is_doomed(&it.id, recorded));
        for resource in &doomed {
            match part {
                Part::NatGateway => clear(run, Collection::SnatRules, &resource.id).await?,
                Part::Vpc => clear(run, Collection::EndpointServices, &resource.id).await?,
                _ => {}
            }
            discard(run, part.collection(), resource).await?;
        }
        if !doomed.is_empty() {
            return Err(Halt::Soon);
        }
    }
    Ok(())
}

/// Deletes what others have put inside a gateway or a VPC of ours, which would block its deletion.
async fn clear(run: &Run, collection: Collection, parent: &str) -> Step {
    let mut inside = run.cloud.list(collection).await?;
    inside.retain(|it| it.nat_gateway_id == parent || it.vpc_id == parent);
    for resource in &inside {
        discard(run, collection, resource).await?;
    }
    if inside.is_empty() { Ok(()) } else { Err(Halt::Soon) }
}

async fn discard(run: &Run, collection: Collection, resource: &Resource) -> Step {
    if !matches!(resource.status.as_str(), "PENDING_DELETE" | "deleting") {
        run.cloud.delete(collection, resource).await?;
    }
    Ok(())
}
