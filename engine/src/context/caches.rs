//! Cache reads.

use std::{cmp::Reverse, collections::BTreeSet, ops::Deref, sync::Arc};

use decklog_actors::{Clusters, Source, newest};
use decklog_store::{
    Availability, Cache, Form, Key, Kind, LOCAL, Object as Stored, Printable, Query, Select, Selector, State,
    cache::Numbers,
};

use super::{Declared, Locate, RunBackend};
use crate::{
    Error, Object, Result,
    decode::{Decoder, ListId, Reading},
    object::Typing,
};

/// Reads the caches that a controller declared. A [`Context`](super::Context) has all of these methods.
///
/// A read shows every write that this engine has had an answer to, however far the watch lags.
#[derive(Clone)]
pub struct Caches {
    pub(crate) declared: Arc<Declared>,
    sight: Sight,
    /// Gives the cluster, and the namespace of a bare name.
    pub(super) home: Key,
    /// What `DynamicObject` stands for.
    dynamic: Option<Kind>,
}

#[derive(Clone)]
enum Sight {
    Through(RunBackend),
    AsOf(Box<State>),
}

#[derive(Debug, thiserror::Error)]
#[error("the cache of {0} has not been synced, so nothing is known of its objects")]
struct Unsynced(String);

/// The objects that a query found, in order of namespace and name.
///
/// One that does not decode is logged and left out, so that it holds up no other. Where leaving one out would do
/// harm, as when deleting whatever is not listed, use [`complete`](Self::complete).
#[derive(Debug)]
pub struct Listed<K> {
    objects: Arc<Vec<Arc<K>>>,
    undecodable: Option<Error>,
}

impl Caches {
    pub(super) fn through(declared: Arc<Declared>, backend: RunBackend, home: Key) -> Self {
        Self { declared, sight: Sight::Through(backend), home, dynamic: None }
    }

    pub(crate) fn as_of(declared: Arc<Declared>, state: State, home: Key) -> Self {
        Self { declared, sight: Sight::AsOf(Box::new(state)), home, dynamic: None }
    }

    /// The same caches in another cluster. The local one is [`LOCAL`].
    pub fn cluster(&self, name: &str) -> Self {
        Self { home: self.home.in_cluster(name), ..self.clone() }
    }

    /// The same caches, with `DynamicObject` standing for this kind.
    pub fn dynamic(&self, kind: &Kind) -> Self {
        Self { dynamic: Some(kind.clone()), ..self.clone() }
    }

    /// The names of the clusters that have [joined](Clusters::Joined), in order. The local one is not among them.
    pub fn clusters(&self) -> Vec<String> {
        let state = self.state(|| Query::Clusters);
        state.joined().filter(|name| Clusters::Joined.includes(name)).map(|name| name.to_string()).collect()
    }

    /// Whether a cluster has left. One that has yet to join again since a restart has not.
    pub(crate) fn has_left(&self, cluster: &str) -> bool {
        cluster != LOCAL && !self.state(|| Query::Clusters).clusters().any(|known| &**known == cluster)
    }

    /// The name of the cluster that it reads. In a map function, that is the changed object's.
    pub fn cluster_name(&self) -> &str {
        self.home.cluster()
    }

    /// Whether `K` can be read in this cluster. In a joined cluster, every cache read fails unless it is
    /// [ready](Availability::Ready). In the local one, reads go on from the last known state.
    pub fn availability<K: Object>(&self) -> Result<Availability> {
        let (kind, cluster) = (self.cached_kind::<K>()?, self.home.cluster());
        let sources = self.covering::<K>(kind, cluster, None)?;
        Ok(match &self.sight {
            Sight::Through(backend) => backend.availability(kind, cluster, &sources),
            Sight::AsOf(state) if confirmed(state, cluster, &sources).is_some() => Availability::Ready,
            Sight::AsOf(_) => Availability::Syncing,
        })
    }

    /// One object.
    pub fn get<K: Object>(&self, name: impl Locate) -> Result<Option<Arc<K>>> {
        let kind = self.cached_kind::<K>()?;
        self.find::<K>(kind, name)?.map(|object| self.decode(kind, &object, Reading::Lookup)).transpose()
    }

    /// One object, as it is stored.
    pub(crate) fn stored<K: Object>(&self, name: impl Locate) -> Result<Option<Arc<Stored>>> {
        let kind = self.cached_kind::<K>()?;
        Ok(self.find::<K>(kind, name)?.inspect(|object| self.note(kind, object)))
    }

    fn find<K: Object>(&self, kind: &Kind, name: impl Locate) -> Result<Option<Arc<Stored>>> {
        let key = self.key_in(kind, &name);
        let state = self.query(kind, key.cluster(), || Select::Key(key.clone()));
        let caches = self.caches::<K>(&state, kind, key.cluster(), Some(key.namespace()))?;
        self.check_kept(&state, kind, Some(&key))?;
        Ok(newest(caches, &key).cloned())
    }

    /// Every cached object of a kind, in all namespaces.
    pub fn list<K: Object>(&self) -> Result<Listed<K>> {
        self.select(None, "")
    }

    /// The objects in one namespace, or in all, that match a label selector such as `app=web`.
    pub fn select<K: Object>(&self, namespace: Option<&str>, labels: &str) -> Result<Listed<K>> {
        let (kind, cluster) = (self.cached_kind::<K>()?, self.home.cluster());
        let (namespace, labels) = (namespace.filter(|_| kind.is_namespaced()), labels.parse::<Selector>()?);
        let state =
            self.query(kind, cluster, || Select::List { namespace: namespace.map(Into::into), labels: labels.clone() });
        let caches = self.caches::<K>(&state, kind, cluster, namespace)?;
        self.check_kept(&state, kind, None)?;
        let id = ListId::new(namespace, &labels, &caches);
        if let Some(objects) = self.decoder().last_list(&id) {
            return Ok(Listed { objects, undecodable: None });
        }
        let all = caches.iter().flat_map(|cache| cache.list(namespace));
        let found = merged(all.filter(|object| labels.matches(|key| object.label(key))).collect(), &caches);
        let reading = if namespace.is_none() && labels.is_empty() { Reading::Everything } else { Reading::Lookup };
        let listed = self.decode_all(kind, &found, reading);
        // Each run has to be told of what is withheld or left out.
        if listed.undecodable.is_none() && !kind.is_sensitive() {
            self.decoder().remember_list(id, &found, &listed.objects);
        }
        Ok(listed)
    }

    /// The objects that an [index](crate::Watch::index) files under a value.
    pub fn index<K: Object>(&self, name: &str, value: &str) -> Result<Listed<K>> {
        let (kind, cluster) = (self.cached_kind::<K>()?, self.home.cluster());
        let index = self.declared.indexes.iter().find(|index| index.is(kind, name));
        let unknown =
            || format!("{} has no index named {name:?} on {kind}; declare it with `Watch::index`", self.declared.name);
        let index = index.ok_or_else(unknown)?;
        let state = self.query(kind, cluster, || Select::Index { name: name.into(), value: value.into() });
        let caches = self.caches::<K>(&state, kind, cluster, None)?;
        self.check_kept(&state, kind, None)?;
        let filed = Vec::from_iter(caches.iter().flat_map(|cache| index.find(&state, cache, value)));
        let found = merged(filed.iter().collect(), &caches);
        match &self.sight {
            Sight::Through(RunBackend::Live(recorder)) => {
                recorder.found(|| found.iter().map(|object| object.key().clone()).collect())
            }
            _ => self.note_index(kind),
        }
        Ok(self.decode_all(kind, &found, Reading::Lookup))
    }

    /// The numbers that objects hold in one pool of a [number index](crate::Watch::index_numbers).
    ///
    /// It costs only as much as has changed since it was last asked, however many numbers there are. A handler that
    /// hands out a free one belongs in a [serial](crate::Controller::serial) controller.
    pub fn numbers<K: Object>(&self, name: &str, pool: &str) -> Result<Numbers> {
        let (kind, cluster, controller) = (self.cached_kind::<K>()?, self.home.cluster(), &self.declared.name);
        let index = self.declared.number_indexes.iter().find(|index| index.is(kind, name)).ok_or_else(|| {
            format!("{controller} has no number index named {name:?} on {kind}; declare it with `Watch::index_numbers`")
        })?;
        let state = self.query(kind, cluster, || Select::Index { name: name.into(), value: pool.into() });
        let caches = self.caches::<K>(&state, kind, cluster, None)?;
        self.check_kept(&state, kind, None)?;
        self.note_index(kind);
        Ok(index.find(&state, &caches, pool))
    }

    /// One of the controller's own objects as it is now, unless it is gone.
    pub(crate) fn current(&self, object: &Stored) -> Option<Arc<Stored>> {
        let key = object.key();
        let state = self.query(self.declared.kind.as_ref()?, key.cluster(), || Select::Key(key.clone()));
        let own = self.declared.sources.iter().filter(|source| source.is_own);
        let found = newest(own.flat_map(|source| source.cache(&state, key.cluster())), key);
        found.filter(|found| found.uid() == object.uid()).inspect(|found| self.decoder().unseal(found)).cloned()
    }

    pub(crate) fn decoder(&self) -> &Decoder {
        &self.declared.shared.decoder
    }

    pub(crate) fn is_unsynced(error: &Error) -> bool {
        error.downcast_ref::<Unsynced>().is_some()
    }

    /// The declared kind that `K` stands for. A dynamic object may say that itself, as `(apiVersion, kind)`.
    pub(crate) fn kind<K: Object>(&self, own_type: Option<(&str, &str)>, remedy: &str) -> Result<&Kind> {
        let typed = K::DynamicType::STATIC;
        let typed = typed.as_ref().map(|typed| (K::api_version(typed), K::kind(typed)));
        let dynamic = self.dynamic.as_ref().map(|kind| (kind.api_version(), kind.name()));
        let named = typed.as_ref().map(|(api_version, name)| (&**api_version, &**name)).or(own_type).or(dynamic);
        let (api_version, name) = named.ok_or("say which kind a DynamicObject stands for, with `cx.dynamic(&kind)`")?;
        let declared =
            self.declared.access.keys().find(|kind| kind.name() == name && kind.api_version() == api_version);
        declared.ok_or_else(|| self.undeclared(name, remedy))
    }

    /// The kind of a child, which the controller must both write and watch for its owner.
    pub(crate) fn owned<K: Object>(&self, own_type: Option<(&str, &str)>) -> Result<&Kind> {
        let kind = self.kind::<K>(own_type, "owns")?;
        self.declared.owns(kind).then_some(kind).ok_or_else(|| self.undeclared(kind.name(), "owns"))
    }

    /// The kinds of children that the controller watches in a cluster.
    pub(crate) fn owned_kinds(&self, cluster: &str) -> BTreeSet<&Kind> {
        let watched = self.declared.sources.iter().filter(|source| source.clusters.includes(cluster));
        watched.map(|source| &source.scope.kind).filter(|kind| self.declared.owns(kind)).collect()
    }

    pub(crate) fn undeclared(&self, kind: &str, remedy: &str) -> Error {
        format!(
            "{} has not declared this use of {kind}; add `.{remedy}::<{kind}>()` to the controller",
            self.declared.name
        )
        .into()
    }

    pub(crate) fn key_in(&self, kind: &Kind, name: &impl Locate) -> Key {
        let key = name.locate(&self.home);
        if kind.is_namespaced() || key.namespace().is_empty() { key } else { Key::at(key.cluster(), "", key.name()) }
    }

    /// Tells the run's record, or its replay, that the handler has seen an object of a sensitive kind.
    pub(super) fn note(&self, kind: &Kind, object: &Stored) {
        self.decoder().unseal(object);
        match &self.sight {
            Sight::Through(RunBackend::Replay(recorded)) if object.has_placeholders() => recorded.note_placeholders(),
            Sight::Through(backend) if kind.is_sensitive() => backend.saw_sensitive(kind, &object.json()),
            _ => {}
        }
    }

    /// Tells a replay that an index has filed objects by their placeholders.
    fn note_index(&self, kind: &Kind) {
        if let Sight::Through(RunBackend::Replay(recorded)) = &self.sight
            && kind.is_sensitive()
            && self.decoder().key().is_none()
        {
            recorded.note_placeholders();
        }
    }

    fn cached_kind<K: Object>(&self) -> Result<&Kind> {
        let kind = self.kind::<K>(None, "reads")?;
        self.sources::<K>(kind).next().map(|_| kind).ok_or_else(|| self.undeclared(kind.name(), "reads"))
    }

    fn sources<'a, K: Object>(&'a self, kind: &'a Kind) -> impl Iterator<Item = &'a Source> {
        let has_enough = |source: &Source| source.scope.form != Form::Metadata || K::metadata_api();
        self.declared.sources.iter().filter(move |source| source.scope.kind == *kind && has_enough(source))
    }

    /// The caches that answer a query. What is outside them, or not yet synced, is an error and never just empty.
    fn caches<'a, K: Object>(
        &self,
        state: &'a State,
        kind: &Kind,
        cluster: &str,
        namespace: Option<&str>,
    ) -> Result<Vec<&'a Cache>> {
        let sources = self.covering::<K>(kind, cluster, namespace)?;
        // A controller's watches of one kind keep the same fields. The host service reads those of all controllers.
        if !K::metadata_api() && !keep_same_content(&sources) {
            let place = place(kind, cluster, namespace);
            let remedy = "add a cache that has them all with `App::cache`, or use `fetch`";
            return Err(format!("the caches of {place} keep different fields; {remedy}").into());
        }
        if let Sight::Through(backend) = &self.sight
            && cluster != LOCAL
        {
            match backend.availability(kind, cluster, &sources) {
                Availability::Ready => {}
                other => return Err(format!("cannot read {}: {other}", place(kind, cluster, namespace)).into()),
            }
        }
        confirmed(state, cluster, &sources)
            .ok_or_else(|| self.unknown(Unsynced(place(kind, cluster, namespace)).into()))
    }

    fn covering<'a, K: Object>(
        &'a self,
        kind: &'a Kind,
        cluster: &str,
        namespace: Option<&str>,
    ) -> Result<Vec<&'a Source>> {
        if kind.is_namespaced() && namespace == Some("") {
            return Err(
                format!("{kind} is namespaced and this run has no namespace; name it as (namespace, name)").into()
            );
        }
        let covers = |source: &&Source| {
            source.clusters.includes(cluster) && namespace.is_none_or(|name| source.scope.covers(name))
        };
        let sources: Vec<_> = self.sources::<K>(kind).filter(covers).collect();
        if sources.is_empty() {
            let place = place(kind, cluster, namespace);
            return Err(
                format!("{} does not watch {place}; widen the watch, or use `fetch`", self.declared.name).into()
            );
        }
        Ok(sources)
    }

    fn check_kept(&self, state: &State, kind: &Kind, key: Option<&Key>) -> Result<()> {
        let left_out = || self.unknown(format!("the export kept too few {} for this read", kind.plural()).into());
        state.knows(kind, key).then_some(()).ok_or_else(left_out)
    }

    /// Tells a replay that the run has asked for something that the journal lacks.
    fn unknown(&self, error: Error) -> Error {
        if let Sight::Through(RunBackend::Replay(recorded)) = &self.sight {
            recorded.note_unknown_cache();
        }
        error
    }

    fn query(&self, kind: &Kind, cluster: &str, select: impl FnOnce() -> Select) -> State {
        self.state(|| Query::Objects { kind: kind.clone(), cluster: cluster.into(), select: select() })
    }

    fn state(&self, query: impl FnOnce() -> Query) -> State {
        match &self.sight {
            Sight::Through(backend) => backend.read(query),
            Sight::AsOf(state) => (**state).clone(),
        }
    }

    fn decode<K: Object>(&self, kind: &Kind, object: &Arc<Stored>, reading: Reading) -> Result<Arc<K>> {
        self.note(kind, object);
        self.decoder()
            .read(kind, object, reading)
            .map_err(|error| self.declared.explain_undecodable(kind, object, error))
    }

    fn decode_all<K: Object>(&self, kind: &Kind, found: &[&Arc<Stored>], reading: Reading) -> Listed<K> {
        let (mut objects, mut undecodable) = (Vec::with_capacity(found.len()), None);
        for object in found {
            match self.decode(kind, object, reading) {
                Ok(object) => objects.push(object),
                Err(error) => {
                    tracing::warn!("left out of a list: {}", Printable(&error));
                    undecodable.get_or_insert(error);
                }
            }
        }
        Listed { objects: Arc::new(objects), undecodable }
    }
}

/// One state of each key, the newest, when scopes overlap.
fn merged<'a>(mut found: Vec<&'a Arc<Stored>>, caches: &[&Cache]) -> Vec<&'a Arc<Stored>> {
    if caches.len() > 1 {
        found.sort_by(|a, b| (a.key(), Reverse(a.version())).cmp(&(b.key(), Reverse(b.version()))));
        found.dedup_by(|a, b| a.key() == b.key());
    }
    found
}

fn keep_same_content(sources: &[&Source]) -> bool {
    sources
        .array_windows()
        .all(|[a, b]| a.scope.form.keeps_content_of(&b.scope.form) && b.scope.form.keeps_content_of(&a.scope.form))
}

fn confirmed<'a>(state: &'a State, cluster: &str, sources: &[&Source]) -> Option<Vec<&'a Cache>> {
    sources.iter().map(|source| source.cache(state, cluster).filter(|cache| cache.is_confirmed())).collect()
}

fn place(kind: &Kind, cluster: &str, namespace: Option<&str>) -> String {
    let namespace = namespace.filter(|name| !name.is_empty()).map(|name| format!(" in the namespace {name:?}"));
    let cluster = (cluster != LOCAL).then(|| format!(" in the cluster {cluster:?}"));
    format!("{kind}{}{}", namespace.unwrap_or_default(), cluster.unwrap_or_default())
}

impl<K> Listed<K> {
    pub(crate) fn keeping(mut self, keeps: impl Fn(&K) -> bool) -> Self {
        Arc::make_mut(&mut self.objects).retain(|object| keeps(object));
        self
    }

    /// The objects, or an error if any was left out.
    pub fn complete(self) -> Result<Vec<Arc<K>>> {
        self.undecodable.map_or_else(|| Ok(Arc::unwrap_or_clone(self.objects)), Err)
    }
}

impl<K> Deref for Listed<K> {
    type Target = [Arc<K>];

    fn deref(&self) -> &[Arc<K>] {
        &self.objects
    }
}

impl<K> IntoIterator for Listed<K> {
    type Item = Arc<K>;
    type IntoIter = std::vec::IntoIter<Arc<K>>;

    fn into_iter(self) -> Self::IntoIter {
        Arc::unwrap_or_clone(self.objects).into_iter()
    }
}
