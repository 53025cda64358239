//! Kinds as kubectl spells them: `deploy`, `deployment`, `deployments.apps` or `deployments.v1.apps`.

use anyhow::Context;
use decklog_store::Kind;
use futures::future::join_all;

/// For reading a journal, which has no server to ask.
const SHORT_NAMES: [(&str, &str); 20] = [
    ("cj", "cronjobs"),
    ("cm", "configmaps"),
    ("crd", "customresourcedefinitions"),
    ("crds", "customresourcedefinitions"),
    ("deploy", "deployments"),
    ("ds", "daemonsets"),
    ("ep", "endpoints"),
    ("ev", "events"),
    ("hpa", "horizontalpodautoscalers"),
    ("ing", "ingresses"),
    ("no", "nodes"),
    ("ns", "namespaces"),
    ("pdb", "poddisruptionbudgets"),
    ("po", "pods"),
    ("pv", "persistentvolumes"),
    ("pvc", "persistentvolumeclaims"),
    ("rs", "replicasets"),
    ("sa", "serviceaccounts"),
    ("sts", "statefulsets"),
    ("svc", "services"),
];

/// Whether `spelling` names a kind that also goes by `aliases`.
pub(super) fn spells(spelling: &str, kind: &Kind, aliases: &[String]) -> bool {
    let spelling = spelling.to_lowercase();
    let (name, qualifier) = spelling.split_once('.').unwrap_or((&spelling, ""));
    let version = kind.api_version().rsplit('/').next().unwrap_or_default();
    let is_named = name == kind.plural()
        || name.eq_ignore_ascii_case(kind.name())
        || SHORT_NAMES.contains(&(name, kind.plural()))
        || aliases.iter().any(|alias| alias == name);
    is_named && ["", kind.group(), format!("{version}.{}", kind.group()).trim_end_matches('.')].contains(&qualifier)
}

/// Asks the server for the kinds with these spellings. Of several that fit, it takes the first, as kubectl does.
pub(super) async fn discover(client: &kube::Client, spellings: &[String]) -> anyhow::Result<Vec<Kind>> {
    let unreachable = "cannot ask the cluster which kinds it serves";
    let mut lists = vec![client.list_core_api_resources("v1").await.context(unreachable)?];
    let groups = client.list_api_groups().await.context(unreachable)?.groups;
    let versions = groups.iter().flat_map(|group| group.preferred_version.iter().chain(&group.versions));
    // One aggregated API that is down must not hide the others.
    lists.extend(
        join_all(versions.map(|version| client.list_api_group_resources(&version.group_version)))
            .await
            .into_iter()
            .flatten(),
    );

    let resources =
        lists.iter().flat_map(|list| list.resources.iter().map(move |resource| (&list.group_version, resource)));
    let find = |spelling: &String| {
        let mut found = resources.clone().filter(|(_, resource)| !resource.name.contains('/')).filter_map(
            |(api_version, resource)| {
                let make = if resource.namespaced { Kind::namespaced } else { Kind::cluster_scoped };
                let kind = make(api_version, &resource.kind, &resource.name);
                spells(spelling, &kind, resource.short_names.as_deref().unwrap_or_default()).then_some((kind, resource))
            },
        );
        let (kind, resource) = found
            .next()
            .with_context(|| format!("the cluster has no kind {spelling:?}; `kubectl api-resources` lists them"))?;
        anyhow::ensure!(
            resource.verbs.iter().any(|verb| verb == "watch"),
            "the cluster does not let {kind} be watched"
        );
        Ok(kind)
    };
    spellings.iter().map(find).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kubectls_spellings_are_understood() {
        let deployments = Kind::namespaced("apps/v1", "Deployment", "deployments");
        for spelling in ["deploy", "Deployment", "deployments", "deploy.apps", "deployments.v1.apps"] {
            assert!(spells(spelling, &deployments, &[]), "{spelling}");
        }
        for spelling in ["dep", "deployments.batch", "deployments.v2.apps", "po"] {
            assert!(!spells(spelling, &deployments, &[]), "{spelling}");
        }
    }
}
