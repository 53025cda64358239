//! How long a FlatNetworkIP lives. Its address is free the moment that it is gone.
//!
//! Whatever cannot be undone is first confirmed with the API server, since a watch may lag.

use std::{sync::Arc, time::Duration};

use decklog::{
    Access, Action, Caches, Context, Controller, EventType, Predicate, Result, Watch,
    jiff::{SignedDuration, Timestamp},
};
use k8s_openapi::api::core::v1::Pod;
use kube::{ResourceExt, api::ObjectMeta};

use super::{
    api::{FlatNetworkIP, FlatNetworkSubnet, IP_ERROR, IP_FINALIZER, NAMESPACE, PENDING, SUBNET, text},
    ledger::{self, key_of},
    link,
    pod::{self, PodMeta},
    request::Request,
};

/// How long the CNI plugin has to set an address up.
const PENDING_LIMIT: SignedDuration = SignedDuration::from_mins(5);
/// The Pod's watch comes first, unless it has broken.
const RECHECK: Duration = Duration::from_secs(60);
const ASKING_FOR: &str = "asking-for-subnet";

pub(super) fn controller() -> Controller<FlatNetworkIP> {
    let removed = Predicate::<FlatNetworkSubnet>::new(|_, new| new.is_none());
    let added = Predicate::<FlatNetworkSubnet>::new(|old, _| old.is_none());
    let pods = Watch::<PodMeta>::new().index(ASKING_FOR, |pod| pod.annotations().get(SUBNET).cloned());
    Controller::on("flat-network-ips", ledger::watch())
        .own_access(Access::Delete)
        .watch(pods.when(pod::request_changed()).triggers(|pod, _| Ok([key_of(pod)])))
        .watch(Watch::new().when(added).triggers(|subnet, caches| {
            Ok(Vec::from_iter(
                caches.index::<PodMeta>(ASKING_FOR, &subnet.name_any())?.iter().map(|pod| key_of(&**pod)),
            ))
        }))
        .watch(Watch::new().when(removed).triggers(|subnet, caches| ledger::keys_in(caches, &subnet.name_any())))
        .access(decklog::kind_of::<Pod>(), Access::Delete)
        .finalizer(IP_FINALIZER, outlast_pod)
        .reconcile(reconcile)
}

impl FlatNetworkIP {
    /// Enough of its Pod to delete it or to report on it.
    pub(super) fn pod(&self) -> Pod {
        let (name, namespace, uid) = (self.metadata.name.clone(), self.namespace(), self.spec.pod_id.clone());
        Pod { metadata: ObjectMeta { name, namespace, uid, ..ObjectMeta::default() }, ..Pod::default() }
    }

    pub(super) fn is_of(&self, pod: &PodMeta) -> bool {
        self.spec.pod_id == pod.metadata.uid
    }

    pub(super) fn allocated_at(&self) -> Option<Timestamp> {
        let stamped = self.status.as_ref().and_then(|status| text(&status.allocated_time_stamp).parse().ok());
        stamped.or_else(|| Some(self.creation_timestamp()?.0))
    }

    /// A Pod that moves to another subnet gets a new one, so that no address is ever counted in the wrong subnet.
    fn is_wanted_by(&self, pod: Option<&PodMeta>, caches: &Caches) -> Result<bool> {
        // A slip in an annotation takes no address away.
        Ok(match pod.filter(|pod| self.is_of(pod)).map(|pod| Request::of(pod.annotations())) {
            None | Some(Ok(None)) => false,
            Some(Ok(Some(Request { subnet, .. }))) => {
                subnet == self.subnet() || (self.address().is_some() && link::subnet(caches, &subnet)?.is_none())
            }
            Some(Err(_)) => true,
        })
    }

    /// How much longer it may be pending, if it is.
    fn time_left(&self, cx: &Context) -> Option<SignedDuration> {
        let since = self.allocated_at().filter(|_| self.phase() == PENDING)?;
        Some(PENDING_LIMIT - cx.now().duration_since(since))
    }
}

async fn reconcile(ip: Arc<FlatNetworkIP>, cx: Context) -> Result<Action> {
    let pod = cx.get::<PodMeta>(cx.key())?;
    let is_unwanted =
        !ip.is_wanted_by(pod.as_deref(), &cx)? && !ip.is_wanted_by(cx.fetch(cx.key()).await?.as_ref(), &cx)?;
    if is_unwanted || has_lost_subnet(&ip, &cx).await? {
        cx.delete(&ip).await?;
        return Ok(Action::done());
    }
    match ip.time_left(&cx) {
        Some(left) if left.is_positive() => return Ok(Action::requeue_after(left.unsigned_abs())),
        Some(_) if pod.is_some_and(|pod| pod.metadata.deletion_timestamp.is_none()) => give_up(&ip, &cx).await?,
        _ => {}
    }
    Ok(Action::done())
}

async fn has_lost_subnet(ip: &FlatNetworkIP, cx: &Context) -> Result<bool> {
    let seems_so = ip.address().is_some() && link::subnet(cx, ip.subnet())?.is_none();
    Ok(seems_so && cx.fetch::<FlatNetworkSubnet>((NAMESPACE, ip.subnet())).await?.is_none())
}

/// Deletes the Pod, so that its controller makes one that the CNI plugin sets up afresh.
async fn give_up(ip: &FlatNetworkIP, cx: &Context) -> Result<()> {
    let live = cx.fetch::<FlatNetworkIP>(cx.key()).await?;
    if live.is_some_and(|live| live.resource_version() == ip.resource_version()) {
        cx.delete(&ip.pod()).await?;
        let note = format!("deleted, since its address was not set up within {PENDING_LIMIT:#}");
        cx.event_about(&ip.pod(), EventType::Warning, IP_ERROR, &note).await;
    }
    Ok(())
}

/// A terminating Pod still answers at its address.
async fn outlast_pod(ip: Arc<FlatNetworkIP>, cx: Context) -> Result<Action> {
    let is_terminating = |pod: PodMeta| ip.is_of(&pod) && pod.metadata.deletion_timestamp.is_some();
    let must_wait = ip.address().is_some() && cx.fetch(cx.key()).await?.is_some_and(is_terminating);
    Ok(if must_wait { Action::requeue_after(RECHECK) } else { Action::done() })
}
