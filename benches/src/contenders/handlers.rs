//! The parts of the handlers that both contenders share, so that they do the same work.

use std::{hint::black_box, sync::Arc};

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Pod},
};

use crate::{
    objects::{Site, SiteStatus, Widget, WidgetStatus},
    tally,
};

/// How many ConfigMaps there are for lookups, and how many of them a run reads.
pub(crate) const SETTINGS: usize = 100;
const READS: usize = 10;

/// The ConfigMaps that a Widget's run reads from a cache. It also asks an index for the Widgets of its group.
pub(super) fn settings_for(widget: &Widget) -> impl Iterator<Item = String> {
    (0..READS).map(|number| format!("settings-{}", (widget.spec.size as usize + 7 * number) % SETTINGS))
}

pub(super) fn status_of<'a>(
    phase: &str,
    settings: impl Iterator<Item = &'a ConfigMap>,
    group: impl Iterator<Item = &'a Widget>,
) -> WidgetStatus {
    let entries = settings.map(|map| map.data.iter().flatten().count() as u64);
    WidgetStatus { phase: phase.into(), count: entries.chain(group.map(|widget| widget.spec.size)).sum() }
}

pub(super) fn site_status(site: &Site, deployment: &Deployment) -> SiteStatus {
    let ready_replicas = deployment.status.as_ref().and_then(|status| status.ready_replicas);
    SiteStatus { observed_generation: site.metadata.generation, ready_replicas: ready_replicas.unwrap_or(0) }
}

/// Tells the harness that this state of a Site and its Deployment has been handled.
pub(super) fn count_site(site: &Site, deployment: &Deployment) {
    let progress = deployment.status.as_ref().map(|it| (it.observed_generation, it.replicas, it.ready_replicas));
    tally::count_once((&site.metadata.name, site.metadata.generation, progress));
}

/// Reads a little from the spec and the status of every Pod.
pub(super) fn count_pods(pods: &[Arc<Pod>]) {
    let mut sum = 0;
    for pod in pods {
        sum += pod.spec.as_ref().map_or(0, |spec| spec.containers.len());
        sum += pod.status.as_ref().and_then(|status| status.pod_ip.as_ref()).map_or(0, String::len);
    }
    tally::count(sum as u64);
}

/// A fixed amount of arithmetic. A loop that watched the clock would seem to progress while it waited for a core.
// One copy of the machine code serves both contenders.
#[inline(never)]
pub(crate) fn compute(steps: u64) {
    let mut state = black_box(1_u64);
    for _ in 0..steps {
        state = (state ^ (state >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    }
    black_box(state);
}

/// Computes, and then counts the run. So the time that the tally notes is that of the run's end.
pub(super) fn compute_for(widget: &Widget, steps: u64) {
    compute(steps);
    tally::reconcile(widget, true);
}
