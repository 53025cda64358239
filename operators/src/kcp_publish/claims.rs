//! The permission claims that a PublishedResource calls for.

use super::{
    api::{Claim, Origin, PublishedResourceSpec, Related, given},
    names::{CLAIMED, DOMAIN},
};

impl Claim {
    /// A claim on every object of a built-in resource.
    pub(super) fn on(group: &str, resource: &str) -> Self {
        Self { group: group.into(), resource: resource.into(), all: Some(true), identity_hash: None }
    }

    /// What an export may have only one claim on, in the order in which it lists them.
    pub(super) fn subject(&self) -> (&str, &str) {
        (&self.group, &self.resource)
    }
}

/// The claims on built-in resources that its settings need.
pub(super) fn of_settings(spec: &PublishedResourceSpec) -> impl Iterator<Item = Claim> {
    let has_namespace_filter = spec.filter.as_ref().is_some_and(|filter| filter.namespace.is_some());
    let namespaces = (has_namespace_filter || !spec.related.is_empty()).then(|| Claim::on("", "namespaces"));
    let paths = (spec.enable_workspace_paths == Some(true)).then(|| Claim::on("core.kcp.io", "logicalclusters"));
    namespaces.into_iter().chain(paths)
}

/// The claim on a related resource, by its name in kcp.
pub(super) fn of_related(related: &Related) -> Result<Claim, String> {
    let (group, resource) = match (given(&related.kind), given(&related.resource)) {
        (None, Some(resource)) => (given(&related.group).unwrap_or_default(), resource),
        (Some("Secret"), None) => ("", "secrets"),
        (Some("ConfigMap"), None) => ("", "configmaps"),
        _ => return Err("it needs either a resource, or a kind of Secret or ConfigMap".into()),
    };
    let projection = related.projection.as_ref().filter(|_| related.origin == Origin::Service);
    let group = projection.and_then(|projection| given(&projection.group)).unwrap_or(group);
    let resource = projection.and_then(|projection| given(&projection.resource)).unwrap_or(resource);
    CLAIMED.check("the resource", resource)?;
    if !group.is_empty() {
        DOMAIN.check("the group", group)?;
    }
    Ok(Claim { identity_hash: given(&related.identity_hash).map(Into::into), ..Claim::on(group, resource) })
}
