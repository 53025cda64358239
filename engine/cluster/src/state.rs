//! Everything that a cluster knows, and the one door through which it changes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    builtin::{self, Addresses},
    fields::{Managers, Writer},
    json::Json,
    kind::Kind,
    object::Object,
    store::{Id, Store},
    write::Collector,
};

pub(crate) const NAMESPACES: &str = "namespaces";
pub(crate) const DEFINITIONS: &str = "customresourcedefinitions.apiextensions.k8s.io";

pub(crate) struct State {
    pub(crate) store: Store,
    pub(crate) random: fastrand::Rng,
    pub(crate) collector: Collector,
    pub(crate) addresses: Addresses,
    /// Every version of each custom resource, by the name of its definition.
    pub(crate) custom: BTreeMap<String, Vec<Arc<Kind>>>,
    /// The UIDs of new objects with defaults that a real server adds only on reading, such as a claim's phase. The
    /// next write stores them, and so makes a new version even if it changes nothing.
    pub(crate) unstored_defaults: BTreeSet<String>,
    clock: Box<dyn Fn() -> Timestamp + Send>,
}

impl State {
    pub(crate) fn new(seed: u64, clock: Box<dyn Fn() -> Timestamp + Send>) -> Self {
        let mut state = Self {
            store: Store::default(),
            random: fastrand::Rng::with_seed(seed),
            collector: Collector::default(),
            addresses: Addresses::default(),
            custom: BTreeMap::new(),
            unstored_defaults: BTreeSet::new(),
            clock,
        };
        let kind = state.storage_kind(NAMESPACES);
        for name in ["default", "kube-node-lease", "kube-public", "kube-system"] {
            let mut value = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
            kind.schema.fill(&mut value);
            let mut managers = Managers::default();
            managers.update(&Writer::new(&kind, "kube-apiserver", false, state.now()), &kind.blank, &value);
            state.insert(&kind, value, managers, false).expect("the default namespaces are valid");
        }
        state
    }

    /// The time, in the whole seconds that Kubernetes keeps.
    pub(crate) fn now(&self) -> Timestamp {
        Timestamp::constant((self.clock)().as_second(), 0)
    }

    /// A version 4 UUID.
    pub(crate) fn new_uid(&mut self) -> String {
        let hex = format!("{:032x}", self.random.u128(..));
        format!("{}-{}-4{}-a{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
    }

    fn all_kinds(&self) -> impl Iterator<Item = &Arc<Kind>> {
        builtin::kinds().iter().chain(self.custom.values().flatten())
    }

    /// The kinds that are served.
    pub(crate) fn kinds(&self) -> impl Iterator<Item = &Arc<Kind>> {
        self.all_kinds().filter(|kind| kind.is_served())
    }

    pub(crate) fn kind_named(&self, api_version: &str, name: &str) -> Option<&Arc<Kind>> {
        self.kinds().find(|kind| kind.kind == name && kind.api_version == api_version)
    }

    pub(crate) fn storage_kind(&self, resource: &str) -> Arc<Kind> {
        let kind = self.all_kinds().find(|kind| kind.resource == resource && kind.is_storage());
        kind.expect("a definition outlives its objects").clone()
    }

    pub(crate) fn dump(&self, kind: &Kind) -> Vec<Value> {
        self.store.list(&kind.storage, "").map(|object| kind.view(object).to_value()).collect()
    }

    /// Stores a value that is in its stored form, as the next revision.
    pub(crate) fn commit(
        &mut self,
        resource: &str,
        mut value: Value,
        managers: Managers,
        edition: Option<u64>,
    ) -> Arc<Object> {
        let meta = &mut value["metadata"];
        meta["resourceVersion"] = (self.store.revision() + 1).to_string().into();
        let id = Id::new(resource, meta["namespace"].text(), meta["name"].text());
        let object = Object::new(value, managers, edition);
        self.change(&id, Some(&object));
        object
    }

    /// Stores or removes an object, and tells those who keep track.
    pub(crate) fn change(&mut self, id: &Id, new: Option<&Arc<Object>>) {
        let old = self.store.put(id, new.cloned());
        let (old, new) = (old.as_deref(), new.map(Arc::as_ref));
        self.unstored_defaults.remove(old.map_or("", Object::uid));
        match id.resource.as_str() {
            "services" => self.addresses.track(old, new),
            DEFINITIONS => self.redefine(&id.key, old, new),
            _ => {}
        }
        self.notice(id, old, new);
    }
}
