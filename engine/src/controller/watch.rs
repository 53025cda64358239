use std::{
    marker::PhantomData,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use decklog_actors::{Clusters, Route, Source, StartError, panic_message};
use decklog_store::{Form, Key, Kind, LOCAL, Object as Stored, Printable, Scope, Selector};
use kube::core::DynamicObject;

use super::{
    Lifecycle, Predicate,
    keep::Keep,
    predicate::{Filter, Test},
    route::{Triggers, WatchRoute},
};
use crate::{
    Access, Caches, Locate, Object, Result,
    context::{Declared, NamedIndex, OWNER_LABEL, Shared},
    decode::Decoder,
    kind_of,
};

type IndexFn<V> = dyn Fn(&Stored, &Kind, &Decoder) -> Result<Vec<V>> + Send + Sync;
type Indexes<V> = Vec<(String, Arc<IndexFn<V>>)>;

/// Which objects of a kind are cached, and which keys their changes trigger.
///
/// By default that is every object, and no key. Watches with the same scope share one cache and one connection.
#[must_use]
pub struct Watch<K> {
    pub(crate) draft: WatchDraft,
    kind: PhantomData<fn(K)>,
}

/// A watch without its type.
pub(crate) struct WatchDraft {
    pub(crate) kind: Kind,
    pub(super) form: Form,
    pub(crate) keep: Keep,
    namespaces: Vec<String>,
    labels: Vec<String>,
    follows_selector: Option<bool>,
    fields: Vec<String>,
    pub(crate) clusters: Option<Clusters>,
    pub(super) tests: Vec<Filter>,
    triggers: Vec<Triggers>,
    indexes: Indexes<String>,
    number_indexes: Indexes<(String, u128)>,
}

impl<K: Object<DynamicType = ()>> Watch<K> {
    /// Every `K`. With `PartialObjectMeta<K>`, only metadata is fetched and kept.
    pub fn new() -> Self {
        Self::of(kind_of::<K>())
    }
}

impl<K: Object<DynamicType = ()>> Default for Watch<K> {
    fn default() -> Self {
        Self::new()
    }
}

impl Watch<DynamicObject> {
    /// Every object of a kind that has no Rust type.
    pub fn dynamic(kind: Kind) -> Self {
        Self::of(kind)
    }
}

impl<K: Object> Watch<K> {
    fn of(kind: Kind) -> Self {
        let form = if K::metadata_api() { Form::Metadata } else { Form::Lean };
        let (namespaces, labels, fields, clusters, tests, triggers, indexes, number_indexes) = Default::default();
        Self::from_draft(WatchDraft {
            kind,
            form,
            keep: Keep::default(),
            namespaces,
            labels,
            follows_selector: None,
            fields,
            clusters,
            tests,
            triggers,
            indexes,
            number_indexes,
        })
    }

    pub(super) fn from_draft(draft: WatchDraft) -> Self {
        Self { draft, kind: PhantomData }
    }

    /// Only this namespace. Repeat it for more.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.draft.namespaces.push(namespace.into());
        self
    }

    /// Only objects that match a label selector, such as `app=web,tier in (a,b)`.
    pub fn labels(mut self, selector: impl Into<String>) -> Self {
        self.draft.labels.push(selector.into());
        self
    }

    /// Whether the [engine's own selector](crate::Options::labels) applies too. By default it applies to a controller's
    /// own objects and to no others.
    pub fn follows_selector(mut self, follows: bool) -> Self {
        self.draft.follows_selector = Some(follows);
        self
    }

    /// Only objects that match a field selector, such as `spec.nodeName=a`.
    pub fn fields(mut self, selector: impl Into<String>) -> Self {
        self.draft.fields.push(selector.into());
        self
    }

    /// In these clusters. By default, in those that the controller runs for.
    pub fn clusters(mut self, clusters: Clusters) -> Self {
        self.draft.clusters = Some(clusters);
        self
    }

    /// Keeps `metadata.managedFields`, which is otherwise dropped since it is nearly half of a typical object.
    pub fn with_managed_fields(mut self) -> Self {
        if self.draft.form == Form::Lean {
            self.draft.form = Form::Whole;
        }
        self
    }

    /// Only changes that pass trigger anything. The cache has them all the same.
    pub fn when(mut self, predicate: Predicate<K>) -> Self {
        self.draft.tests.push(predicate.test);
        self
    }

    /// A change triggers the object's controlling owner, if that is of the controller's kind.
    pub fn triggers_owner(mut self) -> Self {
        self.draft.triggers.push(Triggers::Owners { only_controller: true });
        self
    }

    /// A change triggers every owner of the controller's kind.
    pub fn triggers_all_owners(mut self) -> Self {
        self.draft.triggers.push(Triggers::Owners { only_controller: false });
        self
    }

    /// A change triggers the keys that a pure function gives for the old state and for the new one.
    ///
    /// The function may read the controller's caches. A key that names no cluster is in the controller's one
    /// cluster, or else in the changed object's. If the function fails, every key is triggered.
    pub fn triggers<I>(self, map: impl Fn(&K, &Caches) -> Result<I> + Send + Sync + 'static) -> Self
    where
        I: IntoIterator<Item = Key>,
    {
        self.maps(map, |key, changed| key.locate(changed))
    }

    /// The same, except that a key that names no cluster is in the local one, wherever the change was.
    pub fn triggers_local<I>(self, map: impl Fn(&K, &Caches) -> Result<I> + Send + Sync + 'static) -> Self
    where
        I: IntoIterator<Item = Key>,
    {
        self.maps(map, |key, _| key)
    }

    fn maps<I: IntoIterator<Item = Key>>(
        mut self,
        map: impl Fn(&K, &Caches) -> Result<I> + Send + Sync + 'static,
        place: fn(Key, &Key) -> Key,
    ) -> Self {
        self.draft.triggers.push(Triggers::Map(Arc::new(move |object, kind, caches| {
            Ok(map(&*caches.decoder().shared(kind, object)?, caches)?
                .into_iter()
                .map(|key| place(key, object.key()))
                .collect())
        })));
        self
    }

    /// Files each object under the values that a pure function gives, for [`Caches::index`] to find.
    pub fn index<I>(mut self, name: impl Into<String>, values: impl Fn(&K) -> I + Send + Sync + 'static) -> Self
    where
        I: IntoIterator<Item = String>,
    {
        self.draft.indexes.push((name.into(), index_fn(values)));
        self
    }

    /// Keeps track of the numbers that objects hold, such as addresses or ports, for [`Caches::numbers`] to give. A
    /// pure function gives each object's, as `(pool, number)`.
    pub fn index_numbers<I>(mut self, name: impl Into<String>, held: impl Fn(&K) -> I + Send + Sync + 'static) -> Self
    where
        I: IntoIterator<Item = (String, u128)>,
    {
        self.draft.number_indexes.push((name.into(), index_fn(held)));
        self
    }
}

impl WatchDraft {
    /// The caches that the watch needs. They have no routes yet.
    pub(super) fn sources(
        &self,
        name: &str,
        shared: &Shared,
        is_own: bool,
        default: &Clusters,
    ) -> Result<Vec<Source>, StartError> {
        let (kind, start) = (shared.mark(&self.kind), &shared.start);
        let misuse = |problem: &dyn std::fmt::Display| self.misuse(name, problem);
        if let Some(Err(problem)) = self.tests.iter().find(|test| test.is_err()) {
            return Err(misuse(problem));
        }
        let labels: Selector = self.labels.join(",").parse().map_err(|error| misuse(&error))?;
        let labels = if self.follows_selector.unwrap_or(is_own) { labels.and(&start.labels) } else { labels };
        let fields = self.fields.join(",").parse().map_err(|error| misuse(&error))?;
        let clusters = self.clusters.as_ref().unwrap_or(default);

        let is_confined = self.namespaces.is_empty() && kind.is_namespaced() && clusters.includes(LOCAL);
        let names = if is_confined { &start.namespaces } else { &self.namespaces };
        if !kind.is_namespaced() && !names.is_empty() {
            return Err(misuse(&"it is cluster-scoped, and the watch names a namespace"));
        }
        let is_label = |name: &str| {
            !name.is_empty() && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
        };
        if let Some(name) = names.iter().find(|name| !is_label(name)) {
            return Err(misuse(&format_args!("{name:?} is not the name of a namespace")));
        }
        let mut namespaces: std::collections::BTreeSet<_> = names.iter().cloned().map(Some).collect();
        if namespaces.is_empty() {
            namespaces.insert(None);
        }
        let scope = Scope { kind: kind.clone(), namespace: None, labels, fields, form: self.form.clone() };
        let source = |namespace| Source {
            scope: Arc::new(Scope { namespace, ..scope.clone() }),
            clusters: clusters.clone(),
            is_own,
            route: None,
        };
        Ok(namespaces.into_iter().map(source).collect())
    }

    pub(super) fn misuse(&self, name: &str, problem: impl std::fmt::Display) -> StartError {
        StartError::Misuse(format!("{name} cannot watch {}: {problem}", self.kind))
    }

    /// Settles the watch's scopes, and adds it to what may be read. The sources have no routes yet.
    pub(crate) fn declare(
        &self,
        declared: &mut Declared,
        is_own: bool,
        default: &Clusters,
    ) -> Result<Vec<Source>, StartError> {
        let kind = declared.allow(&self.kind, Access::Read);
        let sources = self.sources(&declared.name, &declared.shared, is_own, default)?;

        let mut names = std::collections::BTreeSet::new();
        for name in self.indexes.iter().map(|(name, _)| name).chain(self.number_indexes.iter().map(|(name, _)| name)) {
            if !names.insert(name) || declared.has_index(&kind, name) {
                return Err(self.misuse(&declared.name, format_args!("two of its indexes are named {name:?}")));
            }
        }
        for (name, index) in &self.indexes {
            declared.indexes.push(Arc::new(named_index(name, index.clone(), &kind, declared)));
        }
        for (name, index) in &self.number_indexes {
            declared.number_indexes.push(Arc::new(named_index(name, index.clone(), &kind, declared)));
        }
        if self.triggers.iter().any(|trigger| matches!(trigger, Triggers::Owners { .. })) {
            let owner =
                |object: &Stored, _: &Kind, _: &Decoder| Ok(Vec::from_iter(object.label(OWNER_LABEL).map(Into::into)));
            declared.indexes.push(Arc::new(named_index(OWNER_LABEL, Arc::new(owner), &kind, declared)));
        }
        declared.sources.extend(sources.iter().cloned());
        Ok(sources)
    }

    /// How a change becomes keys of the controller that declared `declared`, unless none ever does.
    ///
    /// The controller's own watch comes with its lifecycle.
    pub(crate) fn route(&self, declared: &Arc<Declared>, own: Option<&Lifecycle>) -> Option<Arc<dyn Route>> {
        if own.is_none() && self.triggers.is_empty() {
            return None;
        }
        Some(Arc::new(WatchRoute {
            declared: declared.clone(),
            kind: declared.shared.mark(&self.kind),
            test: self.test(),
            triggers: self.triggers.clone(),
            own: own.cloned(),
        }))
    }

    /// All of its predicates as one.
    pub(super) fn test(&self) -> Test {
        Test::All(self.tests.iter().flatten().cloned().collect())
    }

    pub(crate) fn has_triggers(&self) -> bool {
        !self.triggers.is_empty()
    }
}

fn index_fn<K: Object, I: IntoIterator>(values: impl Fn(&K) -> I + Send + Sync + 'static) -> Arc<IndexFn<I::Item>> {
    Arc::new(move |object, kind, decoder| Ok(values(&decoder.once(kind, object)?).into_iter().collect()))
}

/// An object that the index function cannot take is filed under nothing, and holds up no other.
fn named_index<V: 'static, I>(
    name: &str,
    index: Arc<IndexFn<V>>,
    kind: &Kind,
    declared: &Declared,
) -> NamedIndex<V, I> {
    let (shared, indexed, label) = (declared.shared.clone(), kind.clone(), name.to_owned());
    let indexer = move |object: &Stored| {
        let values = catch_unwind(AssertUnwindSafe(|| index(object, &indexed, &shared.decoder)));
        values.unwrap_or_else(|panic| Err(panic_message(&*panic).into())).unwrap_or_else(|error| {
            tracing::error!("{indexed} {} is left out of the index {label}: {}", object.key(), Printable(error));
            Vec::new()
        })
    };
    NamedIndex { kind: kind.clone(), name: name.into(), indexer: Box::new(indexer), built: Default::default() }
}
