//! How a watch's changes become the keys of its controller.

use std::sync::Arc;

use decklog_actors::{Change, Route, RouteError};
use decklog_store::{Key, Kind, Object as Stored, State};

use super::{Lifecycle, mark::marked_owner, predicate::Test};
use crate::{Caches, Result, context::Declared};

type Map = dyn Fn(&Arc<Stored>, &Kind, &Caches) -> Result<Vec<Key>> + Send + Sync;

pub(super) struct WatchRoute {
    pub(super) declared: Arc<Declared>,
    pub(super) kind: Kind,
    pub(super) test: Test,
    pub(super) triggers: Vec<Triggers>,
    /// The controller's lifecycle, if this is its own watch.
    pub(super) own: Option<Lifecycle>,
}

#[derive(Clone)]
pub(super) enum Triggers {
    Owners { only_controller: bool },
    Map(Arc<Map>),
}

impl Route for WatchRoute {
    fn may_trigger(&self, change: &Change) -> bool {
        let object = change.latest();
        let is_exempt = || object.is_terminating() || self.declared.undecodable.lock().contains(object.key());
        self.test.may_pass(change) || (self.own.is_some() && is_exempt())
    }

    fn always_triggers(&self, object: &Stored, key: &Key) -> bool {
        if !self.test.passes_everything() {
            return false;
        }
        if self.own.is_some() {
            return object.key() == key;
        }
        self.triggers.iter().any(|trigger| match trigger {
            Triggers::Owners { only_controller } => {
                owners(object, &self.kind, &self.declared, *only_controller).contains(key)
            }
            Triggers::Map(_) => false,
        })
    }

    fn keys(&self, change: &Change, state: &State, keys: &mut Vec<Key>) -> Result<(), RouteError> {
        let passes = || self.test.passes(change, &self.kind, &self.declared.shared.decoder);
        if let Some(lifecycle) = &self.own {
            let key = change.latest().key();
            let may_be_mended = self.declared.undecodable.lock().remove(key);
            if may_be_mended || passes() || change.new.as_ref().is_some_and(|object| lifecycle.holds_up(object)) {
                keys.push(key.clone());
            }
            return Ok(());
        }
        if !passes() {
            return Ok(());
        }
        let mut routed = Ok(());
        for object in change.old.iter().chain(&change.new) {
            for trigger in &self.triggers {
                match trigger.keys(object, &self.kind, &self.declared, state) {
                    Ok(found) => keys.extend(found),
                    Err(error) if Caches::is_unsynced(&error) => routed = Err(RouteError::Unsynced),
                    Err(error) => return Err(RouteError::Failed(error.to_string())),
                }
            }
        }
        keys.sort();
        keys.dedup();
        routed
    }
}

impl Triggers {
    fn keys(&self, object: &Arc<Stored>, kind: &Kind, declared: &Arc<Declared>, state: &State) -> Result<Vec<Key>> {
        match self {
            Self::Owners { only_controller } => Ok(owners(object, kind, declared, *only_controller)),
            Self::Map(map) => map(object, kind, &Caches::as_of(declared.clone(), state.clone(), object.key().clone())),
        }
    }
}

fn owners(object: &Stored, of: &Kind, declared: &Declared, only_controller: bool) -> Vec<Key> {
    let Some(kind) = &declared.kind else { return Vec::new() };
    let namespace = if kind.is_namespaced() { object.key().namespace() } else { "" };
    let owners = object.owners().into_iter().filter(|owner| {
        let group = owner.api_version.split_once('/').map_or("", |(group, _)| group);
        owner.kind == kind.name() && group == kind.group() && (owner.controller == Some(true) || !only_controller)
    });
    let mut keys: Vec<_> = owners.map(|owner| Key::at(object.key().cluster(), namespace, &owner.name)).collect();
    // A member of a child set may be where no owner reference can reach.
    if keys.is_empty() || !only_controller {
        keys.extend(marked_owner(object, of, kind));
    }
    keys
}
