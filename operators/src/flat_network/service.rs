//! Gives each Service that selects Pods on a flat network a headless twin, whose name resolves to their addresses there.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use decklog::{
    Caches, Children, Context, Controller, EventType, GeneratingHandler, Key, Predicate, Result, StatusMut, Watch,
};
use k8s_openapi::api::{
    core::v1::{Endpoints, Pod, Service, ServicePort, ServiceSpec, ServiceStatus},
    discovery::v1::EndpointSlice,
};
use kube::{Resource, ResourceExt, api::ObjectMeta};

use super::{
    api::{NETWORK, NETWORKS, SELECTED_IP, SERVICE},
    endpoints::{self, MANAGED_BY, MANAGER},
    ledger::key_of,
    pod::PodMeta,
    request::Request,
};

const SUFFIX: &str = "-flat-network";
/// A run reads all of a Service's Pods, so a burst of changes to them shares one.
const PACE: Duration = Duration::from_secs(1);

pub(super) fn controller() -> Controller<Service> {
    let matters = |pod: &PodMeta| Request::is_in(pod.annotations()) || is_disabled(pod);
    let either = Predicate::new(move |old, new| old.into_iter().chain(new).any(matters));
    let asking = Predicate::annotations_changed().or(Predicate::labels_changed()).and(either);
    let ours = format!("{MANAGED_BY}={MANAGER}");
    Controller::<Service>::new("flat-network-services")
        .min_interval(PACE)
        .watch(Watch::new().when(asking).triggers(services_of))
        // Whole Pods are needed for their ports and readiness, but only those that have an address.
        .watch(Watch::<Pod>::new().labels(SELECTED_IP).triggers(services_of))
        .owns::<Service>()
        .watch(Watch::<EndpointSlice>::new().labels(&ours).triggers_owner())
        .watch(Watch::<Endpoints>::new().labels(&ours).triggers_owner())
        .writes::<EndpointSlice>()
        .writes::<Endpoints>()
        .generating(GeneratingHandler::new(generate))
}

async fn generate(service: Arc<Service>, _: StatusMut<ServiceStatus>, cx: Context) -> Result<Children> {
    let (Some(spec), Some(selector)) = (&service.spec, selector_of(&service)) else { return Ok(Children::new()) };
    let selector = Vec::from_iter(selector.iter().map(|(name, value)| format!("{name}={value}"))).join(",");
    let (namespace, name) = (Some(cx.key().namespace()), format!("{}{SUFFIX}", cx.key().name()));
    let pods = cx.select::<PodMeta>(namespace, &selector)?;
    if pods.iter().any(|pod| is_disabled(pod)) || !pods.iter().any(|pod| Request::is_in(pod.annotations())) {
        return Ok(Children::new());
    }
    if name.len() > 63 {
        let note = format!("it has no twin, since the name {name} would be longer than 63 characters");
        cx.event(EventType::Warning, "FlatNetworkServiceError", &note).await;
        return Ok(Children::new());
    }
    let mut children = Children::new().with(&twin(&name, spec));
    endpoints::add(&mut children, &name, spec, &cx.select::<Pod>(namespace, &selector)?);
    Ok(children)
}

/// It has no selector, or Kubernetes would fill its endpoints with the Pods' ordinary addresses.
fn twin(name: &str, original: &ServiceSpec) -> Service {
    let ports = original.ports.iter().flatten().map(|port| ServicePort { node_port: None, ..port.clone() });
    let spec = ServiceSpec {
        cluster_ip: Some("None".into()),
        ports: original.ports.is_some().then(|| ports.collect()),
        ..ServiceSpec::default()
    };
    let annotations = Some([(NETWORKS.into(), NETWORK.into())].into());
    let metadata = ObjectMeta { name: Some(name.into()), annotations, ..ObjectMeta::default() };
    Service { metadata, spec: Some(spec), status: None }
}

fn selector_of(service: &Service) -> Option<&BTreeMap<String, String>> {
    let selector = service.spec.as_ref()?.selector.as_ref()?;
    (!selector.is_empty() && !service.name_any().ends_with(SUFFIX)).then_some(selector)
}

fn services_of<P: Resource>(pod: &P, caches: &Caches) -> Result<Vec<Key>> {
    let matches =
        |selector: &BTreeMap<_, _>| selector.iter().all(|(name, value)| pod.labels().get(name) == Some(value));
    let services = caches.select::<Service>(pod.namespace().as_deref(), "")?;
    Ok(services.iter().filter(|service| selector_of(service).is_some_and(matches)).map(|it| key_of(&**it)).collect())
}

fn is_disabled(pod: &PodMeta) -> bool {
    pod.annotations().get(SERVICE).is_some_and(|value| value == "disabled")
}
