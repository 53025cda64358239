//! Makes the APIResourceSchema of each PublishedResource.

use std::sync::Arc;

use decklog::{
    Access, Action, Caches, Context, Controller, Error, EventType, Factory, Key, LOCAL, Predicate, Result, Watch,
};
use kube::ResourceExt;

use super::{
    AGENT_NAME, Flags, KCP, SOURCE_GENERATION,
    api::{APIResourceSchema, Definition, PublishedResource, PublishedResourceStatus},
    claims,
    projection::project,
    watch_schemas,
};

const BY_KIND: &str = "kind";
const BY_SCHEMA: &str = "schema";

pub(super) fn controller(flags: &Flags) -> Controller<PublishedResource> {
    let agent: Arc<str> = flags.agent_name.as_str().into();
    let published = flags.watch_published().index(BY_KIND, |it| [it.source_kind()]);
    let publishers = |index, value: &str, caches: &Caches| {
        let found = caches.cluster(LOCAL).index::<PublishedResource>(index, value)?;
        Ok(found.iter().map(|published| Key::new("", &published.name_any())).collect::<Vec<_>>())
    };
    let deleted = Predicate::new(|_, new| new.is_none());
    Controller::on("kcp-publish-schemas", published.index(BY_SCHEMA, |it| it.schema_name().map(Into::into)))
        .own_access(Access::Update)
        .watch(watch_definitions().triggers(move |crd, caches| publishers(BY_KIND, &crd.defined_kind(), caches)))
        .watch(watch_schemas().when(deleted).triggers(move |it, caches| publishers(BY_SCHEMA, &it.name_any(), caches)))
        .writes::<APIResourceSchema>()
        .reconcile(move |published, cx| reconcile(published, cx, agent.clone()))
}

/// The CRDs that [`resolve`] reads.
pub(super) fn watch_definitions() -> Watch<Definition> {
    Watch::<Definition>::new().when(Predicate::generation_changed()).index(BY_KIND, |crd| [crd.defined_kind()])
}

/// The schema that a PublishedResource calls for, and the generation of its CRD. What its author must mend is terminal.
pub(super) fn resolve(published: &PublishedResource, caches: &Caches) -> Result<(APIResourceSchema, i64)> {
    let kind = published.source_kind();
    let found = caches.cluster(LOCAL).index::<Definition>(BY_KIND, &kind)?;
    // The server refuses the names of a second CRD for one kind.
    let crd = found.iter().min_by_key(|crd| crd.creation_timestamp());
    let crd =
        crd.ok_or_else(|| Error::terminal(format!("no CRD defines {kind}; built-in kinds cannot be published")))?;
    Ok((project(&crd.spec, &published.spec).map_err(Error::terminal)?, crd.metadata.generation.unwrap_or_default()))
}

async fn reconcile(published: Arc<PublishedResource>, cx: Context, agent: Arc<str>) -> Result<Action> {
    let result = publish(&published, &agent, &cx).await;
    if let Err(error) = &result {
        cx.event(EventType::Warning, "ReconcilingError", &error.to_string()).await;
    }
    result.map(|()| Action::done())
}

async fn publish(published: &PublishedResource, agent: &str, cx: &Context) -> Result<()> {
    let (schema, generation) = resolve(published, cx)?;
    let name = schema.name_any();
    let factory = Factory::from_existing(&name, |_| Ok(schema.clone()))
        .labels([(AGENT_NAME, agent)])
        .annotations([(AGENT_NAME, agent), (SOURCE_GENERATION, &generation.to_string())])
        .create_only();
    cx.cluster(KCP).ensure(factory).await.map_err(|error| match error.status() {
        Some(status) if status.code == 422 => Error::terminal(error),
        _ => error,
    })?;
    cx.set_status(published, &PublishedResourceStatus { resource_schema_name: Some(name) }).await?;

    for (index, related) in published.spec.related.iter().enumerate() {
        claims::of_related(related)
            .map_err(|why| Error::terminal(format!("related[{index}] is not claimed: {why}")))?;
    }
    Ok(())
}

impl PublishedResource {
    /// The schema that was last made for it.
    pub fn schema_name(&self) -> Option<&str> {
        self.status.as_ref()?.resource_schema_name.as_deref()
    }

    fn source_kind(&self) -> String {
        qualified(&self.spec.resource.kind, &self.spec.resource.api_group)
    }
}

impl Definition {
    fn defined_kind(&self) -> String {
        qualified(&self.spec.names.kind, &self.spec.group)
    }
}

fn qualified(kind: &str, group: &str) -> String {
    format!("the kind {kind:?} in the group {group:?}")
}
