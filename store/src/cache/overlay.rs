//! What responses have shown of an object while its watch lags behind.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Object, Version};

/// Stands in front of an object's watched state until the watch has caught up.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Overlay {
    /// The object is at least this new.
    Present(Arc<Object>),
    /// The object is gone, or out of the cache's scope.
    Absent(Tombstone),
}

/// Hides the states of a key that are known to be over.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tombstone {
    /// A deleted object, hidden at any version, since a DELETE need not say which was its last.
    /// There is none when an object left a selector, because it may come back.
    pub uid: Option<String>,
    /// Everything up to this version is hidden.
    pub version: String,
}

impl Tombstone {
    /// Whether this state of the key is over.
    pub fn hides(&self, object: &Object) -> bool {
        self.uid.as_deref() == Some(object.uid()) || object.version() <= Version(&self.version)
    }
}

impl Overlay {
    /// The resourceVersion that it is at least as new as.
    pub fn version(&self) -> Version<'_> {
        match self {
            Self::Present(object) => object.version(),
            Self::Absent(tombstone) => Version(&tombstone.version),
        }
    }

    /// Whether this watch event leaves the overlay with nothing to add.
    pub(super) fn is_retired_by(&self, event: &Object, removed: bool) -> bool {
        match self {
            Self::Absent(Tombstone { uid: Some(uid), .. }) => removed && uid == event.uid(),
            _ => event.version() >= self.version(),
        }
    }

    /// Whether it is newer than a list at `version` that held `listed` under its key.
    pub(super) fn is_ahead_of(&self, version: Version<'_>, listed: Option<&Object>) -> bool {
        self.version() > version
            || matches!((self, listed), (Self::Absent(tombstone), Some(listed)) if tombstone.hides(listed))
    }
}
