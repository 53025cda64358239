//! The objects of every resource, their recent history and their watches: what etcd and the watch cache do.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Bound,
    sync::Arc,
};

use tokio::sync::mpsc;

use crate::{object::Object, selector::Selector};

/// How many changes each resource remembers, for watches that resume and for the later pages of a list.
const HISTORY: usize = 10_000;
/// How many events a watch may leave unread before it is closed.
const BACKLOG: usize = 200_000;

/// Where an object is stored.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Id {
    pub(crate) resource: String,
    /// `namespace/name`, or the bare name. Lists come in the order of this text.
    pub(crate) key: String,
}

impl Id {
    pub(crate) fn new(resource: &str, namespace: &str, name: &str) -> Self {
        Self { resource: resource.to_owned(), key: prefix(namespace) + name }
    }
}

/// What the keys of a namespace start with. The empty namespace stands for all of them.
fn prefix(namespace: &str) -> String {
    if namespace.is_empty() { String::new() } else { [namespace, "/"].concat() }
}

/// A watch event: its type and its object.
pub(crate) type Event = (&'static str, Arc<Object>);

struct Change {
    revision: u64,
    key: String,
    old: Option<Arc<Object>>,
    new: Option<Arc<Object>>,
}

impl Change {
    /// To a watch, entering its selection is an addition, and leaving it is a deletion of the last state that matched.
    fn event(&self, selector: &Selector) -> Option<Event> {
        let [old, new] = [&self.old, &self.new].map(|side| side.as_ref().filter(|object| selector.matches(object)));
        match (old, new) {
            (None, Some(new)) => Some(("ADDED", new.clone())),
            (Some(_), Some(new)) => Some(("MODIFIED", new.clone())),
            (Some(old), None) => Some(("DELETED", old.at_revision(self.revision))),
            (None, None) => None,
        }
    }
}

struct Watcher {
    selector: Selector,
    since: u64,
    events: mpsc::Sender<Event>,
}

impl Watcher {
    /// Returns whether the watch is still open.
    fn offer(&self, change: &Change) -> bool {
        match (change.revision > self.since).then(|| change.event(&self.selector)).flatten() {
            Some(event) => self.events.try_send(event).is_ok(),
            None => !self.events.is_closed(),
        }
    }
}

#[derive(Default)]
struct Collection {
    objects: BTreeMap<String, Arc<Object>>,
    history: VecDeque<Change>,
    /// The revision of the last change that has dropped out of the history.
    forgotten: u64,
    watchers: Vec<Watcher>,
}

impl Collection {
    fn changes_after(&self, revision: u64) -> impl DoubleEndedIterator<Item = &Change> {
        self.history.range(self.history.partition_point(|change| change.revision <= revision)..)
    }
}

#[derive(Default)]
pub(crate) struct Store {
    revision: u64,
    compacted: u64,
    collections: BTreeMap<String, Collection>,
}

impl Store {
    pub(crate) fn revision(&self) -> u64 {
        self.revision
    }

    /// The oldest revision that a list or watch of `resource` can start from.
    pub(crate) fn oldest(&self, resource: &str) -> u64 {
        self.collections.get(resource).map_or(0, |collection| collection.forgotten).max(self.compacted)
    }

    /// The resources that have objects.
    pub(crate) fn resources(&self) -> impl Iterator<Item = &str> {
        self.collections.iter().filter(|(_, held)| !held.objects.is_empty()).map(|(resource, _)| resource.as_str())
    }

    pub(crate) fn get(&self, id: &Id) -> Option<&Arc<Object>> {
        self.collections.get(&id.resource)?.objects.get(&id.key)
    }

    /// The current objects of a resource, in one namespace or (if that is empty) in all.
    pub(crate) fn list(&self, resource: &str, namespace: &str) -> impl Iterator<Item = &Arc<Object>> {
        self.list_at(resource, namespace, self.revision, "").map(|(_, object)| object)
    }

    /// The keys and objects that follow the key `after`, as they were at a revision that is still in the history.
    pub(crate) fn list_at<'a>(
        &'a self,
        resource: &str,
        namespace: &str,
        revision: u64,
        after: &str,
    ) -> impl Iterator<Item = (&'a str, &'a Arc<Object>)> + use<'a> {
        let (prefix, collection) = (prefix(namespace), self.collections.get(resource));
        let after = after.max(&prefix);
        let now = collection.map(|held| held.objects.range::<str, _>((Bound::Excluded(after), Bound::Unbounded)));
        let mut now = now.into_iter().flatten().map(|(key, object)| (key.as_str(), Some(object))).peekable();

        // Newest first, so that what remains for each key is its state before the first of the later changes.
        let mut undone = BTreeMap::new();
        for change in collection.into_iter().flat_map(|held| held.changes_after(revision).rev()) {
            if change.key.as_str() > after {
                undone.insert(change.key.as_str(), change.old.as_ref());
            }
        }
        let mut undone = undone.into_iter().peekable();
        let merged = std::iter::from_fn(move || {
            let Some(&(changed, _)) = undone.peek() else { return now.next() };
            now.next_if(|(key, _)| *key < changed).or_else(|| {
                now.next_if(|(key, _)| *key == changed);
                undone.next()
            })
        });
        merged.take_while(move |(key, _)| key.starts_with(&prefix)).filter_map(|(key, object)| Some((key, object?)))
    }

    /// Stores or removes an object as the next revision, which `new` must already carry. Returns what it replaced.
    pub(crate) fn put(&mut self, id: &Id, new: Option<Arc<Object>>) -> Option<Arc<Object>> {
        self.revision += 1;
        let collection = self.collections.entry(id.resource.clone()).or_default();
        let old = match &new {
            Some(new) => collection.objects.insert(id.key.clone(), new.clone()),
            None => collection.objects.remove(&id.key),
        };
        let change = Change { revision: self.revision, key: id.key.clone(), old: old.clone(), new };
        collection.watchers.retain(|watcher| watcher.offer(&change));
        collection.history.push_back(change);
        if collection.history.len() > HISTORY {
            collection.forgotten = collection.history.pop_front().map_or(0, |change| change.revision);
        }
        old
    }

    /// The events after revision `since`, past and future.
    pub(crate) fn watch(&mut self, resource: &str, selector: Selector, since: u64) -> mpsc::Receiver<Event> {
        let (events, receiver) = mpsc::channel(BACKLOG);
        let watcher = Watcher { selector, since, events };
        let collection = self.collections.entry(resource.to_owned()).or_default();
        collection.watchers.retain(|watcher| !watcher.events.is_closed());
        if collection.changes_after(since).all(|change| watcher.offer(change)) {
            collection.watchers.push(watcher);
        }
        receiver
    }

    /// Closes the watches of one resource, or of all.
    pub(crate) fn close_watches(&mut self, only: Option<&str>) {
        for (resource, collection) in &mut self.collections {
            if only.is_none_or(|only| only == resource) {
                collection.watchers.clear();
            }
        }
    }

    pub(crate) fn compact(&mut self) {
        self.compacted = self.revision;
        self.collections.values_mut().for_each(|collection| collection.history.clear());
    }
}
