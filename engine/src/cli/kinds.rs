//! Finds kinds in a cluster.

use anyhow::Context;
use decklog_store::Kind;
use futures::future::join_all;

use crate::history::spells;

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
