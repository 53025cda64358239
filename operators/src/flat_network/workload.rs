//! Labels the workloads whose templates ask for addresses, and tells them when they cannot have those.

use std::sync::Arc;

use decklog::{Access, Action, Caches, Context, Controller, EventType, Key, Kind, Predicate, Result, Watch, kind_of};
use k8s_openapi::{
    api::{
        apps::v1::{DaemonSet, Deployment, StatefulSet},
        batch::v1::{CronJob, Job},
    },
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::{ResourceExt, core::DynamicObject};
use serde::Deserialize;

use super::{
    api::{FLAT_MODE, FlatNetworkSubnet, IP_ERROR, IP_TYPE, SUBNET},
    labels,
    ledger::key_of,
    link,
    plan::Plan,
    pod::PodMeta,
    request::Request,
    reservation::Claim,
};

const BY_SUBNET: &str = "subnet";

pub(super) fn kinds() -> impl Iterator<Item = Kind> {
    [kind_of::<Deployment>(), kind_of::<DaemonSet>(), kind_of::<StatefulSet>(), kind_of::<Job>(), kind_of::<CronJob>()]
        .into_iter()
}

pub(super) fn controller(kind: Kind) -> Controller<DynamicObject> {
    let (indexed, mapped) = (kind.clone(), kind.clone());
    let own =
        Watch::dynamic(kind.clone()).index(BY_SUBNET, move |object| Some(request(&indexed, object).ok()??.subnet));
    let reservations_changed = Predicate::<FlatNetworkSubnet>::new(|old, new| {
        old.and_then(FlatNetworkSubnet::reservations) != new.and_then(FlatNetworkSubnet::reservations)
    });
    let subnets = Watch::new().when(link::terms_changed().or(reservations_changed)).triggers(move |subnet, caches| {
        let users = caches.dynamic(&mapped).index::<DynamicObject>(BY_SUBNET, &subnet.name_any())?;
        Ok(Vec::from_iter(users.iter().map(|user| key_of(&**user))))
    });
    Controller::on(&format!("flat-network-{}", kind.plural()), own)
        .own_access(Access::Update)
        .when(Predicate::generation_changed().or(Predicate::labels_changed()))
        .watch(subnets)
        .reconcile(move |object, cx| reconcile(kind.clone(), object, cx.dynamic(&kind)))
}

async fn reconcile(kind: Kind, object: Arc<DynamicObject>, cx: Context) -> Result<Action> {
    let request = match request(&kind, &object) {
        Ok(request) => request,
        Err(problem) => return reject(&problem, &cx).await,
    };
    let subnet = request.as_ref().map(|request| link::subnet(&cx, &request.subnet)).transpose()?.flatten();
    let flat_mode = subnet.as_ref().map(|subnet| subnet.flat_mode_label()).unwrap_or_default();
    let values = request.map(|request| [request.subnet.clone(), flat_mode, request.ip_type()]);
    labels::set(&cx, &*object, [SUBNET, FLAT_MODE, IP_TYPE], values).await?;

    if let Some((subnet, claim)) = subnet.zip(Claim::of(&kind, &object))
        && let Ok(plan) = Plan::of(&subnet.spec)
        && let Err(problem) = claim.check(&plan, subnet.reservations())
    {
        return reject(&problem, &cx).await;
    }
    Ok(Action::done())
}

/// Only a change to the workload or to its subnet can mend it, and that will trigger a run.
async fn reject(problem: &str, cx: &Context) -> Result<Action> {
    cx.event(EventType::Warning, IP_ERROR, problem).await;
    Ok(Action::done())
}

/// What its Pods will ask for.
pub(super) fn request(kind: &Kind, object: &DynamicObject) -> Result<Option<Request>, String> {
    let spec = &object.data["spec"];
    let template = if kind.name() == "CronJob" { &spec["jobTemplate"]["spec"]["template"] } else { &spec["template"] };
    Request::of(&Deserialize::deserialize(&template["metadata"]["annotations"]).unwrap_or_default())
}

/// How reservations name a workload.
pub(super) fn id(kind: &str, namespace: &str, name: &str) -> String {
    format!("{kind}/{namespace}/{name}")
}

/// The [`id`] of the workload that a Pod belongs to, if any.
pub(super) fn of_pod(caches: &Caches, key: &Key) -> Result<Option<String>> {
    let pod = caches.get::<PodMeta>(key)?;
    let Some(OwnerReference { kind, name, .. }) = pod.as_deref().and_then(controller_of) else { return Ok(None) };
    let id = |kind, name: &str| id(kind, key.namespace(), name);
    Ok(match kind.as_str() {
        // A Deployment names its ReplicaSets by adding a hash.
        "ReplicaSet" => name.rsplit_once('-').map(|(deployment, _)| id("Deployment", deployment)),
        "Job" => caches.get::<Job>((key.namespace(), name))?.map(|job| match cron_job_of(&*job) {
            Some(cron_job) => id("CronJob", cron_job),
            None => id("Job", name),
        }),
        "DaemonSet" | "StatefulSet" => Some(id(kind, name)),
        _ => None,
    })
}

pub(super) fn cron_job_of(object: &impl ResourceExt) -> Option<&str> {
    controller_of(object).filter(|owner| owner.kind == "CronJob").map(|owner| owner.name.as_str())
}

fn controller_of(object: &impl ResourceExt) -> Option<&OwnerReference> {
    object.owner_references().iter().find(|owner| owner.controller == Some(true))
}
