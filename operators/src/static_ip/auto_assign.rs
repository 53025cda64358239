//! The Node reconciler: an ExternalIP for each node that asks for one.

use std::{cmp::Reverse, sync::Arc};

use decklog::{Access, Action, Controller, Key, Predicate, Result, Watch};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use serde_json::json;

use super::{
    Flags,
    api::{ADDRESS_LABEL, AUTO_ASSIGN_LABEL, ExternalIP, ExternalIPSpec},
    node::{self, BY_NODE},
    run::Run,
};

pub(super) fn controller(flags: &Arc<Flags>) -> Controller<Node> {
    let ips = Watch::<ExternalIP>::new().index(BY_NODE, |ip| [ip.spec.node_name.clone()]);
    let ips = ips.when(Predicate::generation_changed()).triggers(|ip, _| Ok([Key::new("", &ip.spec.node_name)]));
    let flags = flags.clone();
    // Nodes draw on the same spares, so each run must see what the one before it took.
    Controller::<Node>::new("static-ip-node")
        .own_access(Access::Update)
        .concurrency(1)
        .when(node::changed())
        .min_interval(flags.node_min_reconciliation_interval)
        .watch(ips)
        .writes::<ExternalIP>()
        .fetches::<Pod>()
        .reconcile(move |node, cx| reconcile(node, Run::new(cx, &flags)))
}

async fn reconcile(node: Arc<Node>, run: Run) -> Result<Action> {
    if node.labels().get(AUTO_ASSIGN_LABEL).is_none_or(|value| value != "true") || node::is_cordoned(&node) {
        return Ok(Action::done());
    }
    if run.cx.index::<ExternalIP>(BY_NODE, &node.name_any())?.is_empty() {
        match best_spare(&run).await? {
            Some(spare) => run.amend(&*spare, json!({"spec": {"nodeName": node.name_any()}})).await?,
            None => run.cx.create(&new_for(&run, &node)?).await?,
        };
    }
    Ok(Action::requeue_after(run.flags.node_reconciliation_requeue_interval))
}

/// Of the automatic ExternalIPs that no node needs, the one that most Pods refer to.
async fn best_spare(run: &Run) -> Result<Option<Arc<ExternalIP>>> {
    let mut spares = Vec::new();
    for ip in run.cx.select::<ExternalIP>(None, &format!("{AUTO_ASSIGN_LABEL}=true"))? {
        let holder = node::find(&run.cx, &ip.spec.node_name).await?;
        if !ip.is_active() || holder.as_deref().is_some_and(|holder| !node::is_cordoned(holder)) {
            continue;
        }
        // Read live, since a cache that lags could take an address from under a Pod.
        let pods = match ip.public_ip() {
            Some(address) => run.cx.fetch_all::<Pod>(None, &format!("{ADDRESS_LABEL}={address}")).await?,
            None => Vec::new(),
        };
        if holder.is_none() || !pods.iter().any(|pod| runs_on(pod, &ip.spec.node_name)) {
            spares.push((pods.len(), ip));
        }
    }
    Ok(spares.into_iter().min_by_key(|(pods, _)| Reverse(*pods)).map(|(_, ip)| ip))
}

fn runs_on(pod: &Pod, node: &str) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    pod.spec.as_ref().is_some_and(|spec| spec.node_name.as_deref() == Some(node))
        && !matches!(phase, Some("Succeeded" | "Failed"))
}

/// Its name follows from the node's, so that a create which is repeated in ignorance of the first is refused.
fn new_for(run: &Run, node: &Node) -> Result<ExternalIP> {
    let mut name = node.name_any();
    loop {
        name = format!("auto-assigned-{}", node::suffix(&name));
        if run.cx.get::<ExternalIP>(&name)?.is_none() {
            break;
        }
    }
    let spec = ExternalIPSpec {
        node_name: node.name_any(),
        prevent_eip_deallocation: run.flags.prevent_eip_deallocation,
        disable_reconciliation: false,
    };
    let mut ip = ExternalIP { spec, ..ExternalIP::default() };
    ip.metadata.name = Some(name);
    ip.labels_mut().insert(AUTO_ASSIGN_LABEL.into(), "true".into());
    Ok(ip)
}
