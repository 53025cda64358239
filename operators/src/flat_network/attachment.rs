//! Gives each namespace the NetworkAttachmentDefinition through which Multus finds the CNI plugin.

use std::time::Duration;

use decklog::{Access, Action, Context, Controller, EventType, Factory, Result, Watch};
use k8s_openapi::{
    api::core::v1::Namespace, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{CustomResource, CustomResourceExt, core::PartialObjectMeta};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{api::NETWORK, ledger::key_of};

type NamespaceMeta = PartialObjectMeta<Namespace>;
type DefinitionMeta = PartialObjectMeta<CustomResourceDefinition>;

/// Attachments are not watched, so that the operator is ready without Multus. This is how soon drift is repaired.
const RESYNC: Duration = Duration::from_secs(600);

/// The operator's flags.
#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
#[group(skip)]
#[serde(default)]
pub struct Flags {
    /// How the CNI plugin announces a Pod's address
    #[arg(long, help_heading = "flat-network", value_enum, value_name = "POLICY", default_value_t)]
    pub arp_policy: ArpPolicy,
    /// Have the CNI plugin turn proxy ARP on
    #[arg(long, help_heading = "flat-network")]
    pub proxy_arp: bool,
}

/// How the CNI plugin announces an address.
#[derive(Clone, Copy, Debug, Default, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum ArpPolicy {
    /// The kernel does
    #[default]
    ArpNotify,
    /// The plugin does
    Arping,
}

/// Multus's resource.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(group = "k8s.cni.cncf.io", version = "v1", kind = "NetworkAttachmentDefinition", namespaced)]
#[kube(plural = "network-attachment-definitions", singular = "network-attachment-definition", derive = "Default")]
#[kube(doc = "A network that Multus can attach Pods to.")]
pub struct AttachmentSpec {
    /// The CNI configuration, as JSON.
    pub config: Option<String>,
}

pub(super) fn controller(config: &Flags) -> Controller<NamespaceMeta> {
    let runtime = json!({"arpPolicy": config.arp_policy, "proxyARP": config.proxy_arp});
    let mut cni = json!({
        "cniVersion": "1.0.0",
        "type": "rancher-flat-network-cni",
        "dns": {},
        "ipam": {"type": "static-ipam"},
        "flatNetwork": {"mtu": 1500, "runtimeConfig": runtime},
    });
    cni.sort_all_objects();
    let definition = Watch::<DefinitionMeta>::new()
        .fields(format!("metadata.name={}", NetworkAttachmentDefinition::crd_name()))
        .triggers(|_, caches| Ok(Vec::from_iter(caches.list::<NamespaceMeta>()?.iter().map(|it| key_of(&**it)))));
    Controller::<NamespaceMeta>::new("flat-network-namespaces")
        .own_access(Access::Read)
        .watch(definition)
        .writes::<NetworkAttachmentDefinition>()
        .reconcile(move |namespace, cx| reconcile(namespace.metadata.deletion_timestamp.is_some(), cni.to_string(), cx))
}

async fn reconcile(is_terminating: bool, cni: String, cx: Context) -> Result<Action> {
    let definition = NetworkAttachmentDefinition::crd_name();
    if is_terminating {
        return Ok(Action::done());
    }
    if cx.get::<DefinitionMeta>(definition)?.is_none() {
        let note = format!("it has no network {NETWORK}, since the CRD {definition} is missing; install Multus");
        cx.event(EventType::Warning, "MultusMissing", &note).await;
        return Ok(Action::done());
    }
    let configure = |attachment: &mut NetworkAttachmentDefinition| {
        attachment.spec.config = Some(cni.clone());
        Ok(())
    };
    cx.ensure(Factory::new((cx.key().name(), NETWORK), configure)).await?;
    Ok(Action::requeue_after(RESYNC))
}
