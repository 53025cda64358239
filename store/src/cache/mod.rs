//! The objects of one scope in one cluster.
//!
//! A cache is a persistent map: a clone costs nothing and never changes. That is how a reader holds a
//! consistent view without a lock, and how replay keeps the view that each read had.

mod index;
mod numbers;
mod overlay;

use std::sync::Arc;

use compact_str::CompactString;
use imbl::OrdMap;
pub use index::{Index, Indexer};
pub use numbers::{NumberIndex, Numbers};
pub use overlay::{Overlay, Tombstone};

use crate::{Binding, Key, Name, Object, Position, Scope, Version, Via, object::Dictionary};

/// A cache is known by the position at which it was opened.
pub type CacheId = Position;

/// The objects of one scope in one cluster, as of some position.
#[derive(Clone, Debug)]
pub struct Cache {
    id: CacheId,
    cluster: Name,
    scope: Arc<Scope>,
    pub(crate) dictionary: Option<Arc<Dictionary>>,
    /// The last sync's position and binding.
    pub(crate) synced: Option<(Position, Arc<Binding>)>,
    pub(crate) confirmed: bool,
    listed_after: Position,
    changed_at: Position,
    version: CompactString,
    slots: OrdMap<Key, Slot>,
}

/// Both layers of one key.
#[derive(Clone, Debug, Default)]
pub struct Slot {
    watched: Option<Arc<Object>>,
    watched_at: Position,
    overlay: Option<Arc<Placed>>,
}

#[derive(Debug)]
struct Placed {
    overlay: (Position, Overlay),
    last_written: Option<Arc<Object>>,
}

impl Slot {
    /// What readers see.
    pub fn visible(&self) -> Option<&Arc<Object>> {
        match self.overlay() {
            Some(Overlay::Present(object)) => Some(object),
            Some(Overlay::Absent(tombstone)) => self.watched().filter(|object| !tombstone.hides(object)),
            None => self.watched(),
        }
    }

    /// What the watch or a sync last delivered.
    pub fn watched(&self) -> Option<&Arc<Object>> {
        self.watched.as_ref()
    }

    /// What responses have shown since.
    pub fn overlay(&self) -> Option<&Overlay> {
        self.placed_overlay().map(|(_, overlay)| overlay)
    }

    /// Where the journal has the watched state.
    pub fn watched_at(&self) -> Position {
        self.watched_at
    }

    /// The overlay and where the journal has it.
    pub fn placed_overlay(&self) -> Option<&(Position, Overlay)> {
        self.overlay.as_ref().map(|placed| &placed.overlay)
    }

    /// The last state that a response has shown ahead of the watch, even if a tombstone has hidden it since.
    pub fn last_written(&self) -> Option<&Arc<Object>> {
        self.overlay.as_ref()?.last_written.as_ref()
    }

    /// Whether the overlay outlasts a list at `version` that was asked for after `began` and held `listed`.
    ///
    /// A list overrides all that was known before it began, even with older versions: etcd may have been restored.
    pub fn overlay_outlasts(&self, began: Position, version: Version<'_>, listed: Option<&Object>) -> bool {
        self.placed_overlay().is_some_and(|(placed, overlay)| *placed > began && overlay.is_ahead_of(version, listed))
    }

    fn is_empty(&self) -> bool {
        self.watched.is_none() && self.overlay.is_none()
    }
}

/// Slots are equal when readers see the very same object.
impl PartialEq for Slot {
    fn eq(&self, other: &Self) -> bool {
        self.visible().map(Arc::as_ptr) == other.visible().map(Arc::as_ptr)
    }
}

impl Cache {
    pub(crate) fn new(id: CacheId, cluster: Name, scope: Arc<Scope>) -> Self {
        Self {
            id,
            cluster,
            scope,
            dictionary: None,
            synced: None,
            confirmed: false,
            listed_after: 0,
            changed_at: id,
            version: CompactString::default(),
            slots: OrdMap::new(),
        }
    }

    /// Its id.
    pub fn id(&self) -> CacheId {
        self.id
    }

    /// Its cluster.
    pub fn cluster(&self) -> &Name {
        &self.cluster
    }

    /// Its scope.
    pub fn scope(&self) -> &Arc<Scope> {
        &self.scope
    }

    /// The dictionary to compress its new objects with.
    pub fn dictionary(&self) -> Option<&Arc<Dictionary>> {
        self.dictionary.as_ref()
    }

    /// What its contents are valid for, unless it was never synced.
    pub fn binding(&self) -> Option<&Binding> {
        self.synced.as_ref().map(|(_, binding)| binding.as_ref())
    }

    /// Whether a consistent list has confirmed it since the engine started.
    pub fn is_confirmed(&self) -> bool {
        self.confirmed
    }

    /// Whether the list that confirmed it was asked for once the journal had reached a position.
    pub fn is_confirmed_since(&self, position: Position) -> bool {
        self.confirmed && self.listed_after >= position
    }

    /// The position of the last record that changed it. In one engine or replay, that tells one view from another.
    pub fn changed_at(&self) -> Position {
        self.changed_at
    }

    /// The resourceVersion of the last sync or watch event.
    pub fn version(&self) -> Version<'_> {
        Version(&self.version)
    }

    /// The object that readers see under a key.
    pub fn get(&self, key: &Key) -> Option<&Arc<Object>> {
        self.slot(key)?.visible()
    }

    /// The objects that readers see in one namespace or in all, in order of their keys.
    pub fn list<'a>(&'a self, namespace: Option<&'a str>) -> impl Iterator<Item = &'a Arc<Object>> {
        let first = Key::at(&self.cluster, namespace.unwrap_or_default(), "");
        let slots = self.slots.range(first..);
        slots
            .take_while(move |(key, _)| namespace.is_none_or(|only| key.namespace() == only))
            .flat_map(|(_, s)| s.visible())
    }

    /// Both layers of one key.
    pub fn slot(&self, key: &Key) -> Option<&Slot> {
        self.slots.get(key)
    }

    /// What the watch last delivered of a key, or else of the next in order, which is often its sibling.
    pub fn watched_near(&self, key: &Key) -> Option<&Arc<Object>> {
        self.slot(key).or_else(|| Some(self.slots.get_next(key)?.1))?.watched()
    }

    /// Both layers of every key, in order.
    pub fn slots(&self) -> impl ExactSizeIterator<Item = (&Key, &Slot)> {
        self.slots.iter()
    }

    /// Whether an overlay would tell readers anything new. Responses and watch events arrive in any order.
    pub fn needs(&self, key: &Key, overlay: &Overlay) -> bool {
        let slot = self.slot(key);
        match overlay {
            Overlay::Present(object) => {
                let is_delivered = self.confirmed && self.version() >= object.version();
                !is_delivered
                    && match slot.and_then(Slot::overlay) {
                        Some(Overlay::Present(known)) => object.version() > known.version(),
                        Some(Overlay::Absent(tombstone)) => !tombstone.hides(object),
                        None => true,
                    }
            }
            // The first list may be under way, with the object as it was before it left the selector.
            Overlay::Absent(Tombstone { uid: None, .. }) if !self.confirmed => {
                slot.and_then(Slot::overlay).is_none_or(|known| overlay.version() > known.version())
            }
            Overlay::Absent(tombstone) => slot.and_then(Slot::visible).is_some_and(|object| tombstone.hides(object)),
        }
    }

    pub(crate) fn observe(&mut self, position: Position, object: &Arc<Object>, removed: bool, via: Via) {
        self.changed_at = self.changed_at.max(position);
        // `entry` alone would look the key up twice.
        let slot = match self.slots.get_mut(object.key()) {
            Some(slot) => slot,
            None => self.slots.entry(object.key().clone()).or_default(),
        };
        slot.watched = (!removed).then(|| object.clone());
        slot.watched_at = position;
        if via == Via::Watch {
            self.version = object.version().0.into();
            slot.overlay.take_if(|placed| placed.overlay.1.is_retired_by(object, removed));
        }
        if slot.is_empty() {
            self.slots.remove(object.key());
        }
    }

    pub(crate) fn place(&mut self, position: Position, key: &Key, overlay: &Overlay) {
        self.changed_at = self.changed_at.max(position);
        let slot = self.slots.entry(key.clone()).or_default();
        let last_written = match overlay {
            Overlay::Present(object) => Some(object.clone()),
            Overlay::Absent(_) => slot.last_written().cloned(),
        };
        slot.overlay = Some(Arc::new(Placed { overlay: (position, overlay.clone()), last_written }));
    }

    pub(crate) fn confirm(&mut self, position: Position, began: Position, version: &str, binding: &Binding) {
        for (key, slot) in &self.slots.clone() {
            if slot.overlay.is_some() && !slot.overlay_outlasts(began, Version(version), slot.watched.as_deref()) {
                match slot.watched {
                    Some(_) => self.slots.insert(key.clone(), Slot { overlay: None, ..slot.clone() }),
                    None => self.slots.remove(key),
                };
            }
        }
        self.changed_at = self.changed_at.max(position);
        self.version = version.into();
        self.synced = Some((position, Arc::new(binding.clone())));
        (self.confirmed, self.listed_after) = (true, began);
    }
}

#[cfg(test)]
mod tests;
