//! The permissions that follow from what an app declares.

use std::collections::{BTreeMap, BTreeSet};

use decklog_actors::Source;
use decklog_store::{Key, Kind, LOCAL};
use serde_json::{Value, json};

use crate::{Access, App, Options, StartError, context::Declared, decode::Mode};

const RBAC: &str = "rbac.authorization.k8s.io";

/// The verbs for each resource, by namespace. No namespace stands for all.
#[derive(Default)]
struct Grants(BTreeMap<Option<String>, BTreeMap<Resource, BTreeSet<&'static str>>>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Resource {
    group: String,
    plural: String,
    /// One object, or all.
    name: Option<String>,
}

impl App {
    /// A ServiceAccount in `namespace`, with the roles and bindings that the app needs in one cluster and no more. The
    /// local cluster is [`LOCAL`].
    ///
    /// A kind that a controller watches in certain namespaces or clusters is granted only there.
    pub fn rbac(self, options: &Options, namespace: &str, cluster: &str) -> Result<Vec<Value>, StartError> {
        let lease = options.election.clone().unwrap_or_default().lease(&self.deployed_as, namespace);
        let (lease, start) = (lease.map_err(StartError::Misuse)?, self.start_record(options)?);
        let takes_secrets = self.cluster_secrets.is_some();
        let assembly = self.assemble(&start, Mode::Live, None)?;
        let mut grants = Grants::default();
        for declared in assembly.controllers.iter().map(|plan| &*plan.declared).chain([&assembly.host]) {
            grants.add_declared(declared, cluster);
        }
        grants.add(None, Resource::of("", "namespaces").named("kube-system"), &["get"]);
        if cluster == LOCAL && takes_secrets {
            let place = options.cluster_namespace.as_deref().unwrap_or(namespace);
            grants.add(Some(place), Resource::of("", "secrets"), &["get", "list", "watch"]);
        }
        if cluster == LOCAL && options.election.is_some() {
            let leases = || Resource::of("coordination.k8s.io", "leases");
            // RBAC cannot tie a create to a name.
            grants.add(Some(lease.namespace()), leases(), &["create"]);
            grants.add(Some(lease.namespace()), leases().named(lease.name()), &["get", "update"]);
        }
        Ok(grants.objects(&Key::new(namespace, lease.name())))
    }
}

impl Grants {
    fn add_declared(&mut self, declared: &Declared, cluster: &str) {
        let is_here = |source: &&Source| source.clusters.includes(cluster);
        let sources: Vec<_> = declared.sources.iter().filter(is_here).collect();
        for Source { scope, .. } in &sources {
            self.add(scope.namespace.as_deref(), Resource::kind(&scope.kind, ""), &["get", "list", "watch"]);
        }
        let confinement = &declared.shared.start.namespaces;
        let places = |kind: &Kind| -> Vec<Option<&str>> {
            match declared.sources.iter().any(|source| source.scope.kind == *kind) {
                true => {
                    sources.iter().filter(|it| it.scope.kind == *kind).map(|it| it.scope.namespace.as_deref()).collect()
                }
                false if sources.is_empty() && cluster != LOCAL => Vec::new(),
                false if !kind.is_namespaced() || confinement.is_empty() || cluster != LOCAL => vec![None],
                false => confinement.iter().map(|name| Some(&**name)).collect(),
            }
        };
        for (kind, access) in &declared.access {
            for place in places(kind) {
                let verbs = ["get", "list", "update", "patch", "delete", "create"];
                let allowed = match access {
                    Access::Read => 2,
                    Access::Update => 4,
                    Access::Delete => 5,
                    Access::Write => 6,
                };
                self.add(place, Resource::kind(kind, ""), &verbs[..allowed]);
                if *access > Access::Read {
                    self.add(place, Resource::kind(kind, "/status"), &["update", "patch"]);
                }
                // An Event lies beside its object, or in `default` if that has no namespace.
                let beside = if kind.is_namespaced() { place } else { Some("default") };
                if declared.kind.as_ref().is_some_and(|own| own == kind || *access > Access::Read) {
                    self.add(beside, Resource::of("events.k8s.io", "events"), &["create", "patch"]);
                }
            }
        }
    }

    fn add(&mut self, namespace: Option<&str>, resource: Resource, verbs: &[&'static str]) {
        self.0.entry(namespace.map(Into::into)).or_default().entry(resource).or_default().extend(verbs);
    }

    fn objects(&self, account: &Key) -> Vec<Value> {
        let subject = json!({"name": account.name(), "namespace": account.namespace()});
        let mut objects = vec![json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": subject})];
        // An account of the same name in another namespace has roles of its own.
        let name = format!("{}:{}", account.namespace(), account.name());
        for (namespace, grants) in &self.0 {
            let everywhere = self.0.get(&None).filter(|_| namespace.is_some());
            let is_new = |(resource, verbs): &(&Resource, &BTreeSet<_>)| {
                everywhere.and_then(|all| all.get(resource)).is_none_or(|granted| !verbs.is_subset(granted))
            };
            let rules: Vec<_> = grants.iter().filter(is_new).map(|(resource, verbs)| resource.rule(verbs)).collect();
            if rules.is_empty() {
                continue;
            }
            let (kind, metadata) = match namespace {
                Some(namespace) => ("Role", json!({"name": name, "namespace": namespace})),
                None => ("ClusterRole", json!({"name": name})),
            };
            objects
                .push(json!({"apiVersion": format!("{RBAC}/v1"), "kind": kind, "metadata": metadata, "rules": rules}));
            objects.push(json!({
                "apiVersion": format!("{RBAC}/v1"),
                "kind": format!("{kind}Binding"),
                "metadata": metadata,
                "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name},
                "subjects": [{"kind": "ServiceAccount", "name": account.name(), "namespace": account.namespace()}],
            }));
        }
        objects
    }
}

impl Resource {
    fn of(group: &str, plural: &str) -> Self {
        Self { group: group.into(), plural: plural.into(), name: None }
    }

    fn kind(kind: &Kind, subresource: &str) -> Self {
        Self::of(kind.group(), &format!("{}{subresource}", kind.plural()))
    }

    fn named(self, name: &str) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    fn rule(&self, verbs: &BTreeSet<&str>) -> Value {
        let mut rule = json!({"apiGroups": [self.group], "resources": [self.plural], "verbs": verbs});
        self.name.iter().for_each(|name| rule["resourceNames"] = json!([name]));
        rule
    }
}
