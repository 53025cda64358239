//! Gives each Pod that asks for an address its FlatNetworkIP, and labels it with the outcome.

use std::sync::Arc;

use decklog::{Access, Action, Context, Controller, EventType, Predicate, Result, Watch};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    ResourceExt,
    api::{ObjectMeta, Patch},
    core::PartialObjectMeta,
};
use serde_json::json;

use super::{
    api::{
        ACTIVE, FLAT_MODE, FlatNetworkIP, FlatNetworkSubnet, IP_ERROR, IP_FINALIZER, IP_TYPE, IPV6_TO_4, IpSpec,
        SELECTED_IP, SELECTED_MAC, SUBNET, items, text,
    },
    labels,
    ledger::{self, key_of},
    link,
    request::Request,
};

/// Every Pod of the cluster is watched, so only its metadata is.
pub(super) type PodMeta = PartialObjectMeta<Pod>;

pub(super) fn controller() -> Controller<PodMeta> {
    let subnets = Watch::new().when(link::terms_changed());
    Controller::new("flat-network-pods")
        .own_access(Access::Update)
        .when(request_changed())
        .watch(ledger::watch().triggers(|ip, _| Ok([key_of(ip)])))
        .watch(subnets.triggers(|subnet, caches| ledger::keys_in(caches, &subnet.name_any())))
        .writes::<FlatNetworkIP>()
        .reconcile(reconcile)
}

/// Passes the coming and going of Pods that have opted in, and changes to their annotations and labels.
pub(super) fn request_changed() -> Predicate<PodMeta> {
    let is_ours = |pod: &PodMeta| Request::is_in(pod.annotations()) || pod.labels().contains_key(SELECTED_IP);
    let either = Predicate::new(move |old, new| old.into_iter().chain(new).any(is_ours));
    Predicate::annotations_changed().or(Predicate::labels_changed()).and(either)
}

async fn reconcile(pod: Arc<PodMeta>, cx: Context) -> Result<Action> {
    if pod.metadata.deletion_timestamp.is_some() {
        return Ok(Action::done());
    }
    let values = match Request::of(pod.annotations()) {
        Ok(Some(request)) if has_nowhere_to_move(&pod, &request, &cx)? => {
            let note = format!("it keeps its address, since there is no subnet {} to move to", request.subnet);
            cx.event(EventType::Warning, IP_ERROR, &note).await;
            return Ok(Action::done());
        }
        Ok(Some(request)) => serve(&pod, &request, &cx).await?,
        Ok(None) => None,
        Err(problem) => {
            cx.event(EventType::Warning, IP_ERROR, &problem).await;
            return Ok(Action::done());
        }
    };
    // A Pod that never had an address may carry some of these from its template.
    if values.is_some() || pod.labels().contains_key(SELECTED_IP) {
        labels::set(&cx, &*pod, [SUBNET, FLAT_MODE, IP_TYPE, SELECTED_IP, SELECTED_MAC], values).await?;
    }
    Ok(Action::done())
}

fn has_nowhere_to_move(pod: &PodMeta, request: &Request, cx: &Context) -> Result<bool> {
    let is_elsewhere =
        |ip: Arc<FlatNetworkIP>| ip.is_of(pod) && ip.subnet() != request.subnet && ip.address().is_some();
    Ok(cx.get(cx.key())?.is_some_and(is_elsewhere) && link::subnet(cx, &request.subnet)?.is_none())
}

/// Brings the FlatNetworkIP into line. Once that is `Active`, gives the values of the Pod's labels.
async fn serve(pod: &PodMeta, request: &Request, cx: &Context) -> Result<Option<[String; 5]>> {
    let subnet = link::subnet(cx, &request.subnet)?;
    let wanted = ip_for(pod, request, subnet.as_deref(), cx);
    let Some(ip) = cx.get::<FlatNetworkIP>(cx.key())? else { return cx.create(&wanted).await.map(|_| None) };
    // It is on its way out, and its removal will trigger a run.
    if !ip.is_of(pod) || ip.subnet() != request.subnet || ip.metadata.deletion_timestamp.is_some() {
        return Ok(None);
    }
    if !is_as_wanted(&ip, &wanted) {
        let annotations = json!({IPV6_TO_4: wanted.annotations().get(IPV6_TO_4)});
        let metadata = json!({"uid": ip.uid(), "labels": wanted.labels(), "annotations": annotations});
        cx.patch::<FlatNetworkIP>(cx.key(), Patch::Merge(json!({"metadata": metadata, "spec": wanted.spec}))).await?;
    }
    Ok(subnet.zip(ip.address()).filter(|_| ip.phase() == ACTIVE).map(|(subnet, address)| {
        let mac = ip.requested_mac().map(|mac| mac.to_string().replace(':', "")).unwrap_or_default();
        [request.subnet.clone(), subnet.flat_mode_label(), request.ip_type(), address.to_label(), mac]
    }))
}

fn ip_for(pod: &PodMeta, request: &Request, subnet: Option<&FlatNetworkSubnet>, cx: &Context) -> FlatNetworkIP {
    let is_6to4 = subnet.and_then(|subnet| subnet.annotations().get(IPV6_TO_4)).is_some_and(|it| !it.is_empty());
    let metadata = ObjectMeta {
        labels: Some([("subnet".into(), request.subnet.clone()), (IP_TYPE.into(), request.ip_type())].into()),
        annotations: is_6to4.then(|| [(IPV6_TO_4.into(), "true".into())].into()),
        finalizers: Some(vec![IP_FINALIZER.into()]),
        ..cx.child(pod.name_any())
    };
    let spec = IpSpec {
        subnet: Some(request.subnet.clone()),
        addrs: Some(request.addresses.iter().map(ToString::to_string).collect()),
        macs: Some(request.macs.iter().map(ToString::to_string).collect()),
        pod_id: pod.uid(),
    };
    FlatNetworkIP { metadata, spec, status: None }
}

fn is_as_wanted(ip: &FlatNetworkIP, wanted: &FlatNetworkIP) -> bool {
    items(&ip.spec.addrs) == items(&wanted.spec.addrs)
        && items(&ip.spec.macs) == items(&wanted.spec.macs)
        && ip.annotations().get(IPV6_TO_4) == wanted.annotations().get(IPV6_TO_4)
        && wanted.labels().iter().all(|(name, value)| ip.labels().get(name) == Some(value))
}

impl FlatNetworkSubnet {
    /// Its `flatMode`, unless that is a slip which no label could hold.
    pub(super) fn flat_mode_label(&self) -> String {
        labels::check_value(text(&self.spec.flat_mode)).map(|()| text(&self.spec.flat_mode)).unwrap_or_default().into()
    }
}
