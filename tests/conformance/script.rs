//! The language of the scripts.
//!
//! ```text
//! = a stale update conflicts
//! POST cm/a {data: {k: v}}
//! MERGE cm/a {data: {k: w}}
//! 409 PUT cm/a {metadata: {resourceVersion: $first(a)}}
//! ```
//!
//! A step is `[STATUS] VERB TARGET [BODY]`, and indented lines continue it. The real server must answer with `STATUS`,
//! or with success if there is none, so that a script cannot pass by going wrong on both sides. `any` allows any.
//!
//! `TARGET` is a path, or `resource[/name[/subresource]][?query]` in the script's own namespace. `BODY` is YAML. It
//! gets its type and name from the target, unless that is a path.
//!
//! | Verb | Sends |
//! |---|---|
//! | `GET`, `POST`, `PUT`, `DELETE` | that method |
//! | `MERGE`, `JSON`, `STRATEGIC`, `APPLY` | that kind of patch |
//! | `EDIT` | a GET, and then a PUT of the answer with `BODY` merged in |
//! | `META`, `TABLE` | a GET for metadata or a table |
//! | `WATCH`, `WATCHMETA` | a watch that lasts one second, unless the query says otherwise |
//! | `AWAIT` | a GET, until the real server's controllers have caught up and stay so |
//!
//! `$name` is a snippet from `scripts/snippets.txt`, or one of these, as each side has last seen it: `$ns`, `$list`
//! (the version of a list), `$continue`, `$uid(name)`, `$version(name)`, `$first(name)` (its first version),
//! `$ip(name)`, `$nodePort(name)` and `$owner(name)` (the fields of a reference to it).

use std::sync::LazyLock;

use regex::{Captures, Regex};

pub(crate) struct Script {
    pub(crate) title: String,
    pub(crate) steps: Vec<String>,
}

impl Script {
    pub(crate) fn parse_all(text: &str) -> Vec<Self> {
        let mut scripts = Vec::new();
        for line in lines(text) {
            match line.strip_prefix("= ") {
                Some(title) => scripts.push(Self { title: title.to_owned(), steps: Vec::new() }),
                None => scripts.last_mut().expect("a title comes first").steps.push(line),
            }
        }
        scripts
    }
}

fn lines(text: &str) -> Vec<String> {
    let text = text.replace("\n ", " ");
    text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(str::to_owned).collect()
}

/// Replaces snippets, and the variables that `lookup` knows. Anything else, such as `$patch`, stays.
pub(crate) fn expand(text: &str, lookup: &dyn Fn(&str) -> Option<String>) -> String {
    static VARIABLE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$(\w+(?:\([\w$-]+\))?)").unwrap());
    static SNIPPETS: LazyLock<Vec<String>> = LazyLock::new(|| lines(include_str!("scripts/snippets.txt")));
    let replace = |found: &Captures| {
        let snippet = SNIPPETS.iter().find_map(|line| line.strip_prefix(&found[1])?.strip_prefix(" = "));
        snippet.map(|text| expand(text, lookup)).or_else(|| lookup(&found[1])).unwrap_or_else(|| found[0].to_owned())
    };
    VARIABLE.replace_all(text, replace).into_owned()
}

pub(crate) struct Step<'a> {
    status: Option<&'a str>,
    pub(crate) verb: &'a str,
    pub(crate) target: &'a str,
    pub(crate) body: &'a str,
}

impl<'a> Step<'a> {
    pub(crate) fn parse(line: &'a str) -> Self {
        let word = |text: &'a str| text.split_once(' ').unwrap_or((text, ""));
        let status = Some(word(line).0).filter(|first| !first.starts_with(char::is_uppercase));
        let (verb, rest) = word(if status.is_some() { word(line).1 } else { line });
        let (target, body) = word(rest);
        Self { status, verb, target, body }
    }

    pub(crate) fn expects(&self, status: u64) -> bool {
        self.status.map_or(status < 300, |expected| expected == "any" || expected == status.to_string())
    }
}

/// What scripts call each resource, with its API version, kind and plural. `*` marks the cluster-scoped ones.
const RESOURCES: &str =
    "cm v1 ConfigMap configmaps, secret v1 Secret secrets, pod v1 Pod pods, svc v1 Service services,
    ep v1 Endpoints endpoints, sa v1 ServiceAccount serviceaccounts, ev v1 Event events, ns v1 Namespace *namespaces,
    node v1 Node *nodes, pvc v1 PersistentVolumeClaim persistentvolumeclaims, deploy apps/v1 Deployment deployments,
    sts apps/v1 StatefulSet statefulsets, ds apps/v1 DaemonSet daemonsets, rs apps/v1 ReplicaSet replicasets,
    job batch/v1 Job jobs, cj batch/v1 CronJob cronjobs, event events.k8s.io/v1 Event events,
    slice discovery.k8s.io/v1 EndpointSlice endpointslices, ing networking.k8s.io/v1 Ingress ingresses,
    pdb policy/v1 PodDisruptionBudget poddisruptionbudgets, lease coordination.k8s.io/v1 Lease leases,
    role rbac.authorization.k8s.io/v1 Role roles, binding rbac.authorization.k8s.io/v1 RoleBinding rolebindings,
    clusterrole rbac.authorization.k8s.io/v1 ClusterRole *clusterroles,
    clusterbinding rbac.authorization.k8s.io/v1 ClusterRoleBinding *clusterrolebindings,
    crd apiextensions.k8s.io/v1 CustomResourceDefinition *customresourcedefinitions,
    widget shared.test/v1 Widget widgets, blob shared.test/v1 Blob blobs, ruled shared.test/v1 Ruled ruleds,
    zone shared.test/v1 Zone *zones, thing $ns.test/v1 Thing things, thing2 $ns.test/v2 Thing things";

pub(crate) struct Resource {
    pub(crate) api_version: String,
    pub(crate) kind: &'static str,
    pub(crate) path: String,
}

impl Resource {
    pub(crate) fn called(alias: &str, namespace: &str) -> Self {
        let mut rows = RESOURCES.split(',').map(|row| row.split_whitespace().collect::<Vec<_>>());
        let row = rows.find(|row| row[0] == alias).unwrap_or_else(|| panic!("no resource is called {alias}"));
        let api_version = row[1].replace("$ns", namespace);
        let root = if api_version == "v1" { "api" } else { "apis" };
        let plural =
            row[3].strip_prefix('*').map_or_else(|| format!("namespaces/{namespace}/{}", row[3]), str::to_owned);
        Self { path: format!("/{root}/{api_version}/{plural}"), api_version, kind: row[2] }
    }
}
