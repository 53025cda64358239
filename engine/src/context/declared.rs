//! What a controller has said that it uses. Its context allows that and nothing else.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use decklog_actors::{Clusters, Source};
use decklog_store::{
    Cache, CacheId, FieldSet, Key, Kind, LOCAL, Name, Object as Stored, Start, State, Verb,
    cache::{Index, Indexer, NumberIndex, Numbers},
};
use parking_lot::Mutex;

use super::{Services, SharedValues};
use crate::{Error, decode::Decoder};

/// The label by which a child names its owner's UID.
pub(crate) const OWNER_LABEL: &str = "decklog.dev/owner-uid";

/// What a controller may ask the API server for, about one kind. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    /// Live reads.
    Read,
    /// Replacing and patching objects that exist, and their status.
    Update,
    /// Deleting them too.
    Delete,
    /// Creating them too.
    Write,
}

impl Access {
    pub(crate) fn needed_for(verb: Verb) -> Self {
        match verb {
            Verb::Get | Verb::List => Self::Read,
            Verb::Replace | Verb::Patch(_) => Self::Update,
            Verb::Delete => Self::Delete,
            Verb::Create => Self::Write,
        }
    }
}

/// What all of an app's controllers share.
pub(crate) struct Shared {
    pub(crate) start: Start,
    pub(crate) sensitive: Vec<Kind>,
    pub(crate) services: Services,
    pub(crate) values: SharedValues,
    pub(crate) decoder: Decoder,
}

#[derive(Clone)]
pub(crate) struct Declared {
    /// The controller's name, or the app's for the host service.
    pub(crate) name: Name,
    /// The controller's own kind.
    pub(crate) kind: Option<Kind>,
    pub(crate) shared: Arc<Shared>,
    /// Without their routes.
    pub(crate) sources: Vec<Source>,
    pub(crate) access: BTreeMap<Kind, Access>,
    pub(crate) indexes: Vec<Arc<NamedIndex>>,
    pub(crate) number_indexes: Vec<Arc<NamedIndex<(String, u128), NumberIndex>>>,
    /// Own objects that did not decode. No predicate hides their next change, which may mend them.
    pub(crate) undecodable: Arc<Mutex<BTreeSet<Key>>>,
}

/// An index `I` of the values `V` that a function gives for each object.
pub(crate) struct NamedIndex<V = String, I = Index> {
    pub(crate) kind: Kind,
    pub(crate) name: String,
    pub(crate) indexer: Box<Indexer<V>>,
    pub(crate) built: Mutex<BTreeMap<CacheId, I>>,
}

impl Declared {
    pub(crate) fn new(name: Name, kind: Option<Kind>, shared: Arc<Shared>) -> Self {
        Self {
            name,
            kind,
            shared,
            sources: Vec::new(),
            access: BTreeMap::new(),
            indexes: Vec::new(),
            number_indexes: Vec::new(),
            undecodable: Arc::default(),
        }
    }

    /// Allows access to a kind, and gives the kind as the app has it.
    pub(crate) fn allow(&mut self, kind: &Kind, access: Access) -> Kind {
        let kind = self.shared.mark(kind);
        self.access.entry(kind.clone()).and_modify(|known| *known = access.max(*known)).or_insert(access);
        kind
    }

    /// Whether it writes a kind, and watches it for changes that concern an owner.
    pub(crate) fn owns(&self, kind: &Kind) -> bool {
        self.access.get(kind) == Some(&Access::Write)
            && self.indexes.iter().any(|index| index.kind == *kind && index.name == OWNER_LABEL)
    }

    pub(crate) fn has_index(&self, kind: &Kind, name: &str) -> bool {
        self.indexes.iter().any(|index| index.is(kind, name))
            || self.number_indexes.iter().any(|index| index.is(kind, name))
    }

    /// The fields that it keeps of a kind in a cluster, if a read may lack others.
    pub(crate) fn kept_fields(&self, kind: &Kind, cluster: &str) -> Option<&FieldSet> {
        let is_read = |source: &&Source| source.scope.kind == *kind && source.clusters.includes(cluster);
        self.sources.iter().filter(is_read).find_map(|source| source.scope.form.only())
    }

    /// Adds to a decoder's error that the field may have been dropped.
    pub(super) fn explain_undecodable(&self, kind: &Kind, object: &Stored, error: Error) -> Error {
        match self.kept_fields(kind, object.key().cluster()) {
            Some(fields) => {
                format!("{error}; {} keeps only {fields}, so add to `keep` what the type requires", self.name).into()
            }
            None => error,
        }
    }

    /// Leaves out each trimmed cache whose objects another has with more fields, so that reads come from that one.
    pub(crate) fn drop_lesser_sources(&mut self) {
        let all = self.sources.clone();
        self.sources.retain(|source| {
            let form = &source.scope.form;
            let is_fuller = |other: &Source| {
                let has_more = other.scope.form.keeps_content_of(form) && !form.keeps_content_of(&other.scope.form);
                has_more && selects_all_of(other, source)
            };
            form.only().is_none() || !all.iter().any(is_fuller)
        });
    }

    pub(crate) fn include(&mut self, other: &Self) {
        self.sources.extend(other.sources.iter().cloned());
        self.indexes.extend(other.indexes.iter().cloned());
        self.number_indexes.extend(other.number_indexes.iter().cloned());
        other.access.iter().for_each(|(kind, access)| drop(self.allow(kind, *access)));
    }
}

/// Whether one source is sure to hold every object that another does, in whatever form.
pub(crate) fn selects_all_of(wide: &Source, narrow: &Source) -> bool {
    let has_clusters = match &narrow.clusters {
        Clusters::Local => wide.clusters.includes(LOCAL),
        Clusters::Named(name) => wide.clusters.includes(name),
        many => wide.clusters == *many || wide.clusters == Clusters::All,
    };
    has_clusters && wide.scope.selects_all_of(&narrow.scope)
}

impl Shared {
    /// The kind, marked as sensitive if the app says that it is.
    pub(crate) fn mark(&self, kind: &Kind) -> Kind {
        let marks = self.sensitive.iter().filter(|marked| marked.same_resource(kind));
        marks.fold(kind.clone(), |kind, marked| kind.withholding(marked.secrecy()))
    }
}

impl NamedIndex {
    pub(crate) fn find(&self, state: &State, cache: &Cache, value: &str) -> Vec<Arc<Stored>> {
        self.with_built(state, cache, |index| index.find(cache, &self.indexer, value))
    }
}

impl NamedIndex<(String, u128), NumberIndex> {
    pub(crate) fn find(&self, state: &State, caches: &[&Cache], pool: &str) -> Numbers {
        let find = |first| self.with_built(state, first, |index| index.find(caches, &self.indexer, pool));
        caches.first().copied().map(find).unwrap_or_default()
    }
}

impl<V, I: Default> NamedIndex<V, I> {
    pub(crate) fn is(&self, kind: &Kind, name: &str) -> bool {
        self.kind == *kind && self.name == name
    }

    fn with_built<T>(&self, state: &State, cache: &Cache, ask: impl FnOnce(&mut I) -> T) -> T {
        let mut built = self.built.lock();
        if !built.contains_key(&cache.id()) {
            built.retain(|id, _| state.cache(*id).is_some());
        }
        ask(built.entry(cache.id()).or_default())
    }
}
