//! Lists the published schemas in the APIExport, and claims what goes with them.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    sync::Arc,
};

use decklog::{Access, Action, Clusters, Context, Controller, Ensured, EventType, Factory, Key, LOCAL, Result, Watch};
use kube::{ResourceExt, core::PartialObjectMeta};
use parking_lot::Mutex;

use super::{
    AGENT_NAME, Flags, KCP,
    api::{APIExport, APIResourceSchema, Claim, ExportSpec, PublishedResource, given},
    claims,
    projection::resource_of,
    schema::{resolve, watch_definitions},
    watch_schemas,
};

pub(super) fn controller(flags: &Flags) -> Controller<APIExport> {
    let (name, agent) = (flags.api_export.as_deref().unwrap_or_default(), Arc::<str>::from(flags.agent_name.as_str()));
    let export = Watch::new().clusters(Clusters::Named(KCP.into())).fields(format!("metadata.name={name}"));
    Controller::on("kcp-publish-export", export.follows_selector(false))
        .own_access(Access::Update)
        .watch(triggering(name, flags.watch_published().clusters(Clusters::Local).follows_selector(true)))
        .watch(triggering(name, watch_definitions().clusters(Clusters::Local)))
        .watch(triggering(name, watch_schemas()))
        .reconcile(move |_, cx| reconcile(cx, agent.clone()))
}

fn triggering<K: decklog::Object>(export: &str, watch: Watch<K>) -> Watch<K> {
    let key = Key::new("", export);
    watch.triggers(move |_, _| Ok([key.clone()]))
}

async fn reconcile(cx: Context, agent: Arc<str>) -> Result<Action> {
    let offer = Offer::gather(&cx).await?;
    // The factory is called again if someone else has edited the export meanwhile.
    let before = Mutex::new(ExportSpec::default());
    let factory = Factory::update_only(cx.key(), |export: &mut APIExport| {
        before.lock().clone_from(&export.spec);
        offer.merge_into(&mut export.spec);
        Ok(())
    });
    if let Ensured::Updated(export) = cx.ensure(factory.annotations([(AGENT_NAME, &*agent)])).await? {
        announce(&before.into_inner(), &export.spec, &cx).await;
    }
    Ok(Action::done())
}

/// What the PublishedResources put in the export.
#[derive(Default)]
struct Offer {
    /// By plural and group. A schema that is not ready yet has no name.
    schemas: BTreeMap<(String, String), Option<String>>,
    /// Where a PublishedResource that cannot be resolved may yet provide something.
    unresolved_groups: BTreeSet<String>,
    claims: Vec<Claim>,
    related: Vec<Claim>,
}

impl Offer {
    async fn gather(cx: &Context) -> Result<Self> {
        let local = cx.cluster(LOCAL);
        let mut all = local.list::<PublishedResource>()?.to_vec();
        all.sort_by_key(|published| published.creation_timestamp());
        let (mut offer, mut winners) = (Self::default(), BTreeMap::new());
        for published in &all {
            let spec = &published.spec;
            offer.claims.extend(claims::of_settings(spec));
            offer.related.extend(spec.related.iter().flat_map(claims::of_related));

            let made = match published.schema_name() {
                Some(name) => cx.get::<PartialObjectMeta<APIResourceSchema>>(name)?.map(|schema| schema.name_any()),
                None => None,
            };
            // One that has gone wrong keeps the schema that it had.
            let wanted = match resolve(published, cx) {
                Ok((schema, _)) => Some(schema.name_any()),
                Err(error) if error.is_terminal() => made.clone(),
                Err(error) => return Err(error),
            };
            let Some(wanted) = wanted else {
                let group = spec.projection.as_ref().and_then(|projection| given(&projection.group));
                offer.unresolved_groups.insert(group.unwrap_or(&spec.resource.api_group).into());
                continue;
            };
            let (plural, group) = resource_of(&wanted);
            match winners.entry((plural.to_owned(), group.to_owned())) {
                Entry::Vacant(free) => {
                    offer.schemas.insert(free.key().clone(), made.filter(|name| resource_of(name) == (plural, group)));
                    free.insert(published.name_any());
                }
                Entry::Occupied(winner) => {
                    let note =
                        format!("the older PublishedResource {} publishes {plural}.{group} already", winner.get());
                    local.event_about(&**published, EventType::Warning, "ReconcilingError", &note).await;
                }
            }
        }
        Ok(offer)
    }

    fn merge_into(&self, export: &mut ExportSpec) {
        let ExportSpec { latest_resource_schemas: schemas, permission_claims: claims } = export;
        for ready in self.schemas.values().flatten() {
            schemas.retain(|listed| resource_of(listed) != resource_of(ready));
            schemas.push(ready.clone());
        }
        schemas.sort_by(|a, b| (resource_of(a), a).cmp(&(resource_of(b), b)));

        let related = self.related.iter().filter(|claim| !self.provides(claim, schemas));
        for claim in [&Claim::on("", "events")].into_iter().chain(&self.claims).chain(related) {
            if !claims.iter().any(|held| held.subject() == claim.subject()) {
                claims.push(claim.clone());
            }
        }
        claims.sort_by(|a, b| a.subject().cmp(&b.subject()));
    }

    /// A claim is never taken back, so one waits if it could be on a resource whose CRD has yet to be seen. That is
    /// not so for the core group, nor where the claim names another export as the provider.
    fn provides(&self, claim: &Claim, listed: &[String]) -> bool {
        let Claim { group, resource, identity_hash, .. } = claim;
        self.schemas.contains_key(&(resource.clone(), group.clone()))
            || listed.iter().any(|name| resource_of(name) == (resource, group))
            || (identity_hash.is_none() && !group.is_empty() && self.unresolved_groups.contains(group))
    }
}

async fn announce(before: &ExportSpec, after: &ExportSpec, cx: &Context) {
    let schemas = |spec: &ExportSpec| BTreeSet::from_iter(spec.latest_resource_schemas.clone());
    let claims = |spec: &ExportSpec| -> BTreeSet<_> {
        let name = |claim: &Claim| format!("{}.{}", claim.resource, claim.group).trim_end_matches('.').to_owned();
        spec.permission_claims.iter().map(name).collect()
    };
    for (event_type, reason, verb, names) in [
        (EventType::Normal, "AddingResourceSchemas", "listed", &schemas(after) - &schemas(before)),
        (EventType::Warning, "RemovingResourceSchemas", "replaced", &schemas(before) - &schemas(after)),
        (EventType::Normal, "AddingPermissionClaims", "claimed", &claims(after) - &claims(before)),
    ] {
        if !names.is_empty() {
            cx.event(event_type, reason, &format!("{verb} {}", Vec::from_iter(names).join(", "))).await;
        }
    }
}
