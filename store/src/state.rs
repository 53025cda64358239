//! The fold of the journal.

use std::sync::Arc;

use imbl::OrdMap;
use jiff::Timestamp;

use crate::{
    Applied, ApplyId, Cache, CacheId, Entry, Kept, Key, Kind, Name, Object, Position, Record, Schedule, Scope, Start,
    Via, Work, applies::Applies, object::Dictionary,
};

/// Everything that an engine knows as of one position. A clone costs nothing and never changes.
#[derive(Clone, Debug, Default)]
pub struct State {
    position: Position,
    time: Timestamp,
    start: Option<(Position, Arc<Start>)>,
    clusters: OrdMap<Name, Cluster>,
    caches: OrdMap<CacheId, Cache>,
    dictionaries: OrdMap<u32, (CacheId, Arc<Dictionary>)>,
    work: OrdMap<(Name, Key), Work>,
    routed: OrdMap<Name, Position>,
    applies: Applies,
    kept: Option<Arc<Kept>>,
    is_stopped: bool,
}

#[derive(Clone, Debug, Default)]
struct Cluster {
    joined: bool,
    uid: Option<String>,
    caches: Vec<CacheId>,
}

impl State {
    /// Whether the engine has shut down. A killed one leaves no word of that.
    pub fn is_stopped(&self) -> bool {
        self.is_stopped
    }

    /// The position of the last record applied.
    pub fn position(&self) -> Position {
        self.position
    }

    /// The time of the last record applied.
    pub fn time(&self) -> Timestamp {
        self.time
    }

    /// What the engine was last started with.
    pub fn start(&self) -> Option<&Arc<Start>> {
        self.start.as_ref().map(|(_, start)| start)
    }

    /// Where the journal has that start.
    pub fn started_at(&self) -> Position {
        self.start.as_ref().map_or(0, |(position, _)| *position)
    }

    /// The clusters that have joined, in order of their names. The local cluster is not among them.
    pub fn joined(&self) -> impl Iterator<Item = &Name> {
        self.clusters.iter().filter(|(_, cluster)| cluster.joined).map(|(name, _)| name)
    }

    /// Every cluster that is known and has not left: the local one, those that have joined, and those yet to join again.
    pub fn clusters(&self) -> impl Iterator<Item = &Name> {
        self.clusters.keys()
    }

    /// One cache.
    pub fn cache(&self, id: CacheId) -> Option<&Cache> {
        self.caches.get(&id)
    }

    /// Every cache.
    pub fn caches(&self) -> impl Iterator<Item = &Cache> {
        self.caches.values()
    }

    /// The caches of one cluster.
    pub fn caches_in<'a>(&'a self, cluster: &str) -> impl Iterator<Item = &'a Cache> + use<'a> {
        self.clusters.get(cluster).into_iter().flat_map(|cluster| &cluster.caches).flat_map(|id| self.cache(*id))
    }

    /// The cache of a scope in a cluster.
    pub fn find(&self, cluster: &str, scope: &Arc<Scope>) -> Option<&Cache> {
        self.caches_in(cluster).find(|cache| cache.scope() == scope)
    }

    /// Whether the caches can tell what is under a key or, given none, under every key. An export may have left it out.
    pub fn knows(&self, kind: &Kind, key: Option<&Key>) -> bool {
        self.kept.as_ref().is_none_or(|kept| kept.has(kind, key))
    }

    /// Whether this is an export that left objects and runs out.
    pub fn is_trimmed(&self) -> bool {
        self.kept.is_some()
    }

    /// A controller's pending work, in order of its keys.
    pub fn work<'a>(&'a self, controller: &'a Name) -> impl Iterator<Item = (&'a Key, &'a Work)> {
        let from_first = self.work.range((controller.clone(), Key::new("", ""))..);
        from_first.take_while(move |((owner, _), _)| owner == controller).map(|((_, key), work)| (key, work))
    }

    /// When a controller is due to run a key.
    pub fn schedule(&self, controller: &Name, key: &Key) -> Schedule {
        self.work.get(&(controller.clone(), key.clone())).map(|work| work.schedule).unwrap_or_default()
    }

    /// Whether a key is on record as [triggered](Record::Triggered).
    pub fn is_triggered(&self, controller: &Name, key: &Key) -> bool {
        self.work.get(&(controller.clone(), key.clone())).is_some_and(|work| work.is_triggered)
    }

    /// The position up to which a controller has [routed](Record::Routed) every change.
    pub fn routed(&self, controller: &str) -> Option<Position> {
        self.routed.get(controller).copied()
    }

    /// What a field manager last applied to an object, and where the journal has that.
    pub fn applied(&self, id: &ApplyId) -> Option<&(Position, Arc<Applied>)> {
        self.applies.get(id)
    }

    /// Takes in the next record. Whatever refers to something that a gap swallowed is passed over.
    pub fn apply(&mut self, Entry { position, time, record, .. }: &Entry) {
        (self.position, self.time) = (*position, *time);
        if !self.link(record) {
            return;
        }
        match record {
            Record::Started(start) => {
                self.restart(*position, start);
                self.is_stopped = false;
            }
            Record::Joined(name) => self.clusters.entry(name.clone()).or_default().joined = true,
            Record::Left(name) => {
                self.clusters.remove(name).iter().flat_map(|cluster| &cluster.caches).for_each(|id| self.close(*id));
                self.forget_work(|(_, key)| key.cluster() == &**name);
            }
            Record::Retired(name) => {
                self.forget_work(|(controller, _)| controller == name);
                self.routed.remove(name);
            }
            Record::Routed(name) => {
                self.routed.insert(name.clone(), *position);
            }
            Record::Triggered { controller, key, is_pending } => {
                self.edit_work(controller, key, |work| work.is_triggered = *is_pending);
            }
            Record::Applied { id, applied: Some(applied) } => {
                self.applies.insert(*position, id, applied, self.caches.values());
            }
            Record::Applied { id, applied: None } => self.applies.remove(id),
            Record::Opened { cluster, scope } => {
                self.clusters.entry(cluster.clone()).or_default().caches.push(*position);
                self.caches.insert(*position, Cache::new(*position, cluster.clone(), scope.clone()));
            }
            Record::Closed(cache) => self.close(*cache),
            Record::Trimmed(kept) => self.kept = Some(kept.clone()),
            Record::Trained { cache, dictionary } => {
                self.dictionaries.insert(dictionary.id(), (*cache, dictionary.clone()));
                self.edit(*cache, |cache| cache.dictionary = Some(dictionary.clone()));
            }
            Record::Changed { cache, object, via } => self.edit(*cache, |c| c.observe(*position, object, false, *via)),
            Record::Removed { cache, object, via } => {
                self.edit(*cache, |c| c.observe(*position, object, true, *via));
                self.applies.remove_object(object);
            }
            Record::Overlaid { cache, key, overlay } => self.edit(*cache, |c| c.place(*position, key, overlay)),
            Record::Synced { cache, began, version, binding } => {
                self.edit(*cache, |cache| cache.confirm(*position, *began, version, binding));
                self.identify(*cache, &binding.cluster);
            }
            Record::Scheduled { controller, key, schedule } => {
                self.edit_work(controller, key, |work| work.schedule = *schedule);
            }
            Record::DeletionPending { controller, deletion } => {
                self.edit_work(controller, deletion.last.key(), |work| {
                    if work.deletions.iter().all(|pending| pending.last.uid() != deletion.last.uid()) {
                        work.deletions.push(deletion.clone());
                    }
                })
            }
            Record::Settled { controller, key, uid } | Record::Dismissed { controller, key, uid } => {
                self.edit_work(controller, key, |work| work.deletions.retain(|pending| pending.last.uid() != uid));
            }
            Record::Stopped => self.is_stopped = true,
            Record::Gap(_)
            | Record::Checkpoint
            | Record::Omitted
            | Record::Unknown
            | Record::Elected(_)
            | Record::Standby(_)
            | Record::Updated { .. }
            | Record::RunStarted(_)
            | Record::Step { .. }
            | Record::RunEnded { .. } => {}
        }
    }

    /// Takes in a new record, and gives it back as the journal stores it.
    pub fn append(&mut self, entry: Entry) -> Entry {
        let shortened = match &entry.record {
            Record::Changed { cache, object, via } => {
                let update = self.watched(*cache, object.key()).and_then(|previous| object.update_from(previous));
                update.map(|update| Record::Updated { cache: *cache, update, via: *via })
            }
            _ => None,
        };
        self.apply(&entry);
        Entry { record: shortened.unwrap_or(entry.record), ..entry }
    }

    /// Takes in a stored record, and gives it back as it was made.
    pub(crate) fn read(&mut self, mut entry: Entry) -> Entry {
        if let Record::Updated { cache, update, via } = &entry.record
            && let Some(object) = self.watched(*cache, update.key()).and_then(|previous| update.after(previous))
        {
            entry.record = Record::Changed { cache: *cache, object: Arc::new(object), via: *via };
        }
        self.apply(&entry);
        entry
    }

    /// What the watch or a sync last delivered of a key.
    pub fn watched(&self, cache: CacheId, key: &Key) -> Option<&Arc<Object>> {
        self.cache(cache)?.slot(key)?.watched()
    }

    /// Moves on to a later position, when the records before it are lost.
    pub(crate) fn skip_to(&mut self, position: Position) {
        self.position = self.position.max(position);
    }

    /// Records that rebuild everything but the watched objects, which follow them and end with [`Self::end`].
    pub fn outline(&self) -> Vec<Entry> {
        let mut records = Vec::new();
        records.extend(self.start.iter().map(|(position, start)| (*position, Record::Started(start.clone()))));
        for cache in self.caches() {
            records
                .push((cache.id(), Record::Opened { cluster: cache.cluster().clone(), scope: cache.scope().clone() }));
            if let Some((position, binding)) = &cache.synced {
                let (version, binding) = (cache.version().0.into(), (**binding).clone());
                records.push((*position, Record::Synced { cache: cache.id(), began: 0, version, binding }));
            }
        }
        // In their first order, so that a cache last synced before the start comes out unconfirmed.
        records.sort_by_key(|(position, _)| *position);

        let mut now = |record| records.push((self.position, record));
        self.kept.iter().for_each(|kept| now(Record::Trimmed(kept.clone())));
        self.joined().for_each(|name| now(Record::Joined(name.clone())));
        let in_use = self.caches().flat_map(|cache| Some((cache.id(), cache.dictionary()?.clone())));
        for (cache, dictionary) in self.dictionaries.values().cloned().chain(in_use) {
            now(Record::Trained { cache, dictionary });
        }
        for ((controller, key), Work { schedule, deletions, is_triggered }) in &self.work {
            if *is_triggered {
                now(Record::Triggered { controller: controller.clone(), key: key.clone(), is_pending: true });
            }
            now(Record::Scheduled { controller: controller.clone(), key: key.clone(), schedule: *schedule });
            deletions.iter().for_each(|pending| {
                now(Record::DeletionPending { controller: controller.clone(), deletion: pending.clone() })
            });
        }
        records
            .extend(self.routed.iter().map(|(controller, position)| (*position, Record::Routed(controller.clone()))));
        for cache in self.caches() {
            for (key, (position, overlay)) in cache.slots().flat_map(|(key, slot)| Some((key, slot.placed_overlay()?)))
            {
                let (cache, key, overlay) = (cache.id(), key.clone(), overlay.clone());
                records.push((*position, Record::Overlaid { cache, key, overlay }));
            }
        }
        records.into_iter().map(|(position, record)| Entry::new(position, self.time, record)).collect()
    }

    /// A record for each watched object, at the position where the journal first had that state.
    pub fn objects(&self) -> impl Iterator<Item = Entry> {
        self.caches().flat_map(move |cache| {
            cache.slots().flat_map(move |(_, slot)| {
                let record = Record::Changed { cache: cache.id(), object: slot.watched()?.clone(), via: Via::Sync };
                Some(Entry::new(slot.watched_at(), self.time, record))
            })
        })
    }

    /// A record for each apply that is remembered. They follow the objects, by which their number is bounded.
    pub(crate) fn applies(&self) -> impl Iterator<Item = Entry> {
        self.applies.iter().map(|(id, (position, applied))| {
            Entry::new(*position, self.time, Record::Applied { id: id.clone(), applied: Some(applied.clone()) })
        })
    }

    /// The record that completes a rebuilt state.
    pub fn end(&self) -> Entry {
        Entry::new(self.position, self.time, Record::Checkpoint)
    }

    /// Gives the record's objects their dictionaries. False if one is missing.
    fn link(&self, record: &Record) -> bool {
        record.objects().all(|object| object.link(|id| self.dictionaries.get(&id).map(|(_, found)| found.clone())))
    }

    fn restart(&mut self, position: Position, start: &Arc<Start>) {
        self.start = Some((position, start.clone()));
        for id in self.caches.clone().keys() {
            self.edit(*id, |cache| cache.confirmed = false);
        }
        for name in self.clusters.clone().keys() {
            self.clusters[name].joined = false;
        }
    }

    fn close(&mut self, id: CacheId) {
        let Some(cache) = self.caches.remove(&id) else { return };
        if let Some(cluster) = self.clusters.get_mut(cache.cluster()) {
            cluster.caches.retain(|open| *open != id);
        }
        let pending =
            self.work.values().flat_map(|work| &work.deletions).flat_map(|pending| pending.last.dictionary_id());
        let needed: Vec<_> =
            self.caches().flat_map(Cache::dictionary).map(|in_use| in_use.id()).chain(pending).collect();
        let kept = self.dictionaries.iter().filter(|(id, _)| needed.contains(id));
        self.dictionaries = kept.map(|(id, dictionary)| (*id, dictionary.clone())).collect();
    }

    /// Work that was pending for another cluster of the same name means nothing here.
    fn identify(&mut self, cache: CacheId, uid: &Option<String>) {
        let Some(name) = self.cache(cache).map(|cache| cache.cluster().clone()) else { return };
        let known = &mut self.clusters.entry(name.clone()).or_default().uid;
        if uid.is_some() && std::mem::replace(known, uid.clone()).is_some_and(|known| Some(known) != *uid) {
            self.forget_work(|(_, key)| key.cluster() == &*name);
        }
    }

    fn forget_work(&mut self, is_void: impl Fn(&(Name, Key)) -> bool) {
        for id in self.work.clone().keys().filter(|id| is_void(id)) {
            self.work.remove(id);
        }
    }

    fn edit(&mut self, cache: CacheId, change: impl FnOnce(&mut Cache)) {
        self.caches.get_mut(&cache).map(change);
    }

    fn edit_work(&mut self, controller: &Name, key: &Key, change: impl FnOnce(&mut Work)) {
        let id = (controller.clone(), key.clone());
        let work = self.work.entry(id.clone()).or_default();
        change(work);
        if work.schedule == Schedule::default() && work.deletions.is_empty() && !work.is_triggered {
            self.work.remove(&id);
        }
    }
}
