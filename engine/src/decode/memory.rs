//! Which objects stay decoded. That takes about six times their JSON, so only those that are read again and again do.

use std::{
    any::{Any, TypeId},
    hash::BuildHasher,
    sync::Arc,
    time::Duration,
};

use decklog_store::{Cache, CacheId, Object as Stored, Position, Selector};
use foldhash::{HashMap, fast::FixedState};
use lru::LruCache;
use tokio::time::Instant;

/// How much JSON the objects that were read last may have come from.
const RECENT_BYTES: usize = 1 << 20;
/// An object that has to be decoded this often within one `PERIOD` is kept.
const DECODES_TO_KEEP: u8 = 3;
/// How many objects' decodes are counted.
const MAX_COUNTED: usize = 1 << 16;
/// What is kept goes once nothing has read it for this long.
const PERIOD: Duration = Duration::from_secs(60);
/// A shorter list is gathered again about as quickly as it is looked up.
const LONG_LIST: usize = 64;

/// Why an object is wanted.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reading {
    /// For a predicate or a map function, which will see it once more at most.
    Event,
    /// For a handler that asked for it, or for a few like it.
    Lookup,
    /// For a handler that lists its whole kind, as its next run will.
    Everything,
}

/// A list's query, and the view of each cache that answered it.
#[derive(PartialEq)]
pub(crate) struct ListId {
    namespace: Option<String>,
    labels: Selector,
    views: Vec<(CacheId, Position, usize)>,
}

/// An object's address and the type that it is decoded as.
type Id = (usize, TypeId);
type Decoded = Arc<dyn Any + Send + Sync>;

pub(super) struct Memory {
    recent: LruCache<Id, Entry>,
    recent_bytes: usize,
    kept: HashMap<Id, Entry>,
    /// The size of `kept` at which it is next cleared of outdated versions.
    sweep_at: usize,
    /// By a hash of the UID and the version.
    decodes: HashMap<u64, u8>,
    /// The last long list of each type.
    lists: HashMap<TypeId, List>,
    tidied_at: Option<Instant>,
}

struct Entry {
    /// It is held so that no other object can have its address.
    stored: Arc<Stored>,
    decoded: Decoded,
    was_read: bool,
}

struct List {
    id: ListId,
    members: Vec<Id>,
    decoded: Decoded,
    was_read: bool,
}

impl ListId {
    pub(crate) fn new(namespace: Option<&str>, labels: &Selector, caches: &[&Cache]) -> Self {
        let views = caches.iter().map(|cache| (cache.id(), cache.changed_at(), cache.slots().len())).collect();
        Self { namespace: namespace.map(Into::into), labels: labels.clone(), views }
    }
}

impl Default for Memory {
    fn default() -> Self {
        Self {
            recent: LruCache::unbounded(),
            recent_bytes: 0,
            kept: HashMap::default(),
            sweep_at: 0,
            decodes: HashMap::default(),
            lists: HashMap::default(),
            tidied_at: None,
        }
    }
}

impl Memory {
    pub(super) fn get<K: Any + Send + Sync>(&mut self, stored: &Arc<Stored>, reading: Reading) -> Option<Arc<K>> {
        let id = id_of::<K>(stored);
        if let Some(entry) = self.kept.get_mut(&id) {
            entry.was_read = true;
            return entry.decoded.clone().downcast().ok();
        }
        let decoded = self.recent.get(&id)?.decoded.clone();
        if reading == Reading::Everything
            && let Some(entry) = self.recent.pop(&id)
        {
            self.recent_bytes -= entry.stored.size();
            self.keep(id, entry);
        }
        decoded.downcast().ok()
    }

    pub(super) fn insert<K: Any + Send + Sync>(&mut self, stored: &Arc<Stored>, decoded: Arc<K>, reading: Reading) {
        let (id, entry) = (id_of::<K>(stored), Entry { stored: stored.clone(), decoded, was_read: true });
        if reading == Reading::Everything || (reading == Reading::Lookup && self.count_decode(stored)) {
            return self.keep(id, entry);
        }
        if self.recent.put(id, entry).is_none() {
            self.recent_bytes += stored.size();
        }
        while self.recent_bytes > RECENT_BYTES
            && let Some((_, oldest)) = self.recent.pop_lru()
        {
            self.recent_bytes -= oldest.stored.size();
        }
    }

    pub(super) fn last_list<K: Any + Send + Sync>(&mut self, id: &ListId) -> Option<Arc<Vec<Arc<K>>>> {
        let list = self.lists.get_mut(&TypeId::of::<K>()).filter(|list| list.id == *id)?;
        list.was_read = true;
        list.decoded.clone().downcast().ok()
    }

    pub(super) fn insert_list<K: Any + Send + Sync>(
        &mut self,
        id: ListId,
        stored: &[&Arc<Stored>],
        decoded: &Arc<Vec<Arc<K>>>,
    ) {
        if stored.len() >= LONG_LIST {
            let members = stored.iter().map(|stored| id_of::<K>(stored)).collect();
            self.lists.insert(TypeId::of::<K>(), List { id, members, decoded: decoded.clone(), was_read: true });
        }
    }

    /// Once in each period, drops what was not read in it.
    pub(super) fn tidy(&mut self, now: Instant) {
        if now - *self.tidied_at.get_or_insert(now) < PERIOD {
            return;
        }
        self.tidied_at = Some(now);
        self.lists.retain(|_, list| std::mem::take(&mut list.was_read));
        for id in self.lists.values().flat_map(|list| &list.members) {
            if let Some(entry) = self.kept.get_mut(id) {
                entry.was_read = true;
            }
        }
        self.kept.retain(|_, entry| std::mem::take(&mut entry.was_read));
        self.kept.shrink_to_fit();
        self.sweep_at = 0;
        self.decodes = HashMap::default();
    }

    fn keep(&mut self, id: Id, entry: Entry) {
        self.kept.insert(id, entry);
        if self.kept.len() > self.sweep_at {
            // A version that only this holds is in no cache.
            self.kept.retain(|_, entry| Arc::strong_count(&entry.stored) > 1);
            self.sweep_at = self.kept.len() + self.kept.len() / 16 + 16;
        }
    }

    /// Whether that makes enough to keep it.
    fn count_decode(&mut self, stored: &Stored) -> bool {
        if self.decodes.len() >= MAX_COUNTED {
            self.decodes.clear();
        }
        let count = self.decodes.entry(FixedState::default().hash_one((stored.uid(), stored.version().0))).or_default();
        *count = count.saturating_add(1);
        *count >= DECODES_TO_KEEP
    }
}

fn id_of<K: Any>(stored: &Arc<Stored>) -> Id {
    (Arc::as_ptr(stored).addr(), TypeId::of::<K>())
}

#[cfg(test)]
mod tests {
    use decklog_store::{Kind, Scope, object::Parsed};

    use super::*;

    /// 200 of them have twice the JSON that stays decoded for having been read lately.
    fn objects() -> Vec<Arc<Stored>> {
        let object = |number| {
            let json = format!(r#"{{"metadata":{{"name":"a","uid":"{number}"}},"spec":"{}"}}"#, "x".repeat(10_000));
            let (parsed, scope) =
                (Parsed::new(json.as_bytes()).unwrap(), Scope::all(Kind::namespaced("v1", "A", "as")));
            Arc::new(Stored::new(&parsed, parsed.key(""), &scope, None).unwrap())
        };
        (0..200).map(object).collect()
    }

    /// Reads each object, and gives how many had to be decoded.
    fn decodes(memory: &mut Memory, objects: &[Arc<Stored>], reading: Reading) -> usize {
        let mut decodes = 0;
        for object in objects {
            if memory.get::<u8>(object, reading).is_none() {
                memory.insert(object, Arc::new(0_u8), reading);
                decodes += 1;
            }
        }
        decodes
    }

    #[test]
    fn a_list_is_kept_at_once_lookups_when_they_repeat_and_events_never() {
        for (reading, expected) in
            [(Reading::Everything, [0, 0]), (Reading::Lookup, [200, 0]), (Reading::Event, [200, 200])]
        {
            let (mut memory, objects) = (Memory::default(), objects());
            let [_, second, _, fourth] = [(); 4].map(|()| decodes(&mut memory, &objects, reading));
            assert_eq!([second, fourth], expected);
        }
    }

    #[test]
    fn outdated_versions_go_soon_and_the_rest_once_nothing_reads_them() {
        let (mut memory, start) = (Memory::default(), Instant::now());
        for _ in 0..10 {
            decodes(&mut memory, &objects(), Reading::Everything);
        }
        assert!((200..250).contains(&memory.kept.len()), "{}", memory.kept.len());
        for periods in 0..3 {
            memory.tidy(start + periods * PERIOD);
        }
        assert!(memory.kept.is_empty());
    }
}
