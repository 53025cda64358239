//! The controllers that a cluster cannot do without: the garbage collector, and those that empty a deleted namespace,
//! establish a definition and empty a deleted one.
//!
//! Each change queues the few objects that it may affect, and the queue is worked off before the request is answered.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::Value;

use super::delete::{CLEANUP, Deletion, FOREGROUND, ORPHAN, Policy};
use crate::{
    custom,
    fields::Writer,
    json::Json,
    object::Object,
    state::{DEFINITIONS, NAMESPACES, State},
    store::Id,
};

#[derive(Default)]
pub(crate) struct Collector {
    /// The objects that name each UID as an owner.
    dependents: BTreeMap<String, BTreeSet<Id>>,
    queue: Vec<Task>,
}

enum Task {
    /// See whether anything is to be done about an object.
    Check(Id),
    /// Delete everything in a namespace, or of a definition.
    Empty(Id),
}

/// How an owner has stopped keeping its dependents alive.
#[derive(PartialEq)]
enum Loss {
    /// It waits for them to go first.
    Waiting,
    Gone,
}

impl State {
    pub(crate) fn notice(&mut self, id: &Id, old: Option<&Object>, new: Option<&Object>) {
        let Some(object) = new.or(old) else { return };
        let [owners_before, owners] = [old, new].map(|side| side.map_or(&[][..], Object::owners));
        let mut affected = Vec::new();
        if owners_before != owners {
            self.collector.index(id, owners_before, owners);
            affected.extend(owners_before.iter().filter_map(|owner| self.owner_id(object, owner)));
        }
        let is_waiting =
            |side: Option<&Object>| side.is_some_and(|it| it.is_deleting() && it.has_finalizer(FOREGROUND));
        if new.is_none() || is_waiting(new) && !is_waiting(old) {
            affected.extend(self.dependents(object));
        }
        if new.is_none() {
            affected.extend([Id::new(NAMESPACES, "", object.namespace()), Id::new(DEFINITIONS, "", &id.resource)]);
        } else if owners_before != owners || object.is_deleting() || id.resource == DEFINITIONS {
            affected.push(id.clone());
        }
        let is_container = [NAMESPACES, DEFINITIONS].contains(&id.resource.as_str());
        if is_container && object.is_deleting() && !old.is_some_and(Object::is_deleting) {
            self.collector.queue.push(Task::Empty(id.clone()));
        }
        self.collector.queue.extend(affected.into_iter().map(Task::Check));
    }

    /// Works until there is nothing left to do. The real collector has many workers, so the objects of one round all
    /// look at their owners before any of them is touched.
    pub(crate) fn settle(&mut self) {
        while !self.collector.queue.is_empty() {
            let round = std::mem::take(&mut self.collector.queue);
            let losses: Vec<_> = round.iter().map(|(Task::Check(id) | Task::Empty(id))| self.lost_owners(id)).collect();
            for (task, lost) in round.into_iter().zip(losses) {
                match task {
                    Task::Check(id) => self.check(&id, &lost),
                    Task::Empty(id) => self.empty(&id),
                }
            }
        }
    }

    fn check(&mut self, id: &Id, lost: &BTreeMap<String, Loss>) {
        match self.store.get(id).cloned() {
            Some(object) if object.is_deleting() => self.finalize(id, &object),
            Some(object) => {
                self.establish(id, &object);
                self.collect(id, &object, lost);
            }
            None => {}
        }
    }

    fn empty(&mut self, id: &Id) {
        let contents: Vec<_> = self.contents(id).collect();
        contents.iter().for_each(|id| self.discard(id, Some(Policy::Background)));
        if id.resource == NAMESPACES {
            self.report_remains(id);
        }
    }

    fn establish(&mut self, id: &Id, object: &Object) {
        if id.resource == DEFINITIONS && object.value["status"]["acceptedNames"] != object.value["spec"]["names"] {
            let now = self.now().to_string();
            self.edit(id, true, |definition| custom::establish(definition, &now));
        }
    }

    /// Deletes an object that has lost all its owners, or drops the references to those that it has lost.
    fn collect(&mut self, id: &Id, object: &Object, lost: &BTreeMap<String, Loss>) {
        let kept: Vec<_> =
            object.owners().iter().filter(|owner| !lost.contains_key(owner["uid"].text())).cloned().collect();
        if kept.len() == object.owners().len() {
            return;
        }
        if !kept.is_empty() {
            return self.edit(id, false, |value| value["metadata"].set("ownerReferences", kept));
        }
        let dependents: Vec<_> = self.dependents(object).filter_map(|id| self.store.get(&id)).collect();
        if dependents.is_empty() || lost.values().all(|loss| *loss == Loss::Gone) {
            let has_policy = object.has_finalizer(ORPHAN) || object.has_finalizer(FOREGROUND);
            return self.discard(id, (!has_policy).then_some(Policy::Background));
        }
        // Objects that own each other would wait for each other for ever.
        if dependents.iter().any(|dependent| dependent.is_deleting() && dependent.has_finalizer(FOREGROUND)) {
            self.edit(id, false, |value| {
                value["metadata"]
                    .items_mut("ownerReferences")
                    .iter_mut()
                    .for_each(|it| it.set("blockOwnerDeletion", false));
            });
        }
        self.discard(id, Some(Policy::Foreground));
    }

    /// Does the work of the finalizers that are the cluster's own.
    fn finalize(&mut self, id: &Id, object: &Object) {
        let is_ours = |owner: &Value| owner["uid"] == object.uid();
        if object.has_finalizer(ORPHAN) {
            for dependent in self.dependents(object).collect::<Vec<_>>() {
                self.edit(&dependent, false, |value| remove(&mut value["metadata"], "ownerReferences", is_ours));
            }
            self.release(id, "metadata", ORPHAN);
        }
        let blocks =
            |it: &Arc<Object>| it.owners().iter().any(|owner| is_ours(owner) && owner["blockOwnerDeletion"] == true);
        if object.has_finalizer(FOREGROUND) && !self.dependents(object).filter_map(|id| self.store.get(&id)).any(blocks)
        {
            self.release(id, "metadata", FOREGROUND);
        }
        let is_unfinished = object.value["spec"]["finalizers"].strings().any(|held| held == "kubernetes");
        match id.resource.as_str() {
            NAMESPACES if is_unfinished && self.contents(id).next().is_none() => {
                self.report_remains(id);
                self.release(id, "spec", "kubernetes");
            }
            DEFINITIONS if self.contents(id).next().is_none() => self.release(id, "metadata", CLEANUP),
            _ => {}
        }
    }

    fn release(&mut self, id: &Id, section: &str, finalizer: &str) {
        self.edit(id, false, |value| remove(&mut value[section], "finalizers", |held| held == finalizer));
    }

    fn dependents(&self, owner: &Object) -> impl Iterator<Item = Id> {
        self.collector.dependents.get(owner.uid()).into_iter().flatten().cloned()
    }

    /// What is in a namespace, or of a definition.
    pub(crate) fn contents(&self, id: &Id) -> impl Iterator<Item = Id> {
        let namespace = if id.resource == NAMESPACES { id.key.as_str() } else { "" };
        let resources = self.store.resources().filter(move |resource| !namespace.is_empty() || *resource == id.key);
        resources.flat_map(move |resource| {
            self.store.list(resource, namespace).map(|object| Id::new(resource, object.namespace(), object.name()))
        })
    }

    /// Where an owner would be. A reference to an unknown kind, or from outside a namespace into one, leads nowhere.
    fn owner_id(&self, dependent: &Object, owner: &Value) -> Option<Id> {
        let kind = self.kind_named(owner["apiVersion"].text(), owner["kind"].text())?;
        let namespace =
            if kind.cluster_scoped { "" } else { Some(dependent.namespace()).filter(|it| !it.is_empty())? };
        Some(Id::new(&kind.storage, namespace, owner["name"].text()))
    }

    /// By UID. An owner that cannot be looked up is not lost.
    fn lost_owners(&self, id: &Id) -> BTreeMap<String, Loss> {
        let Some(dependent) = self.store.get(id) else { return BTreeMap::new() };
        let loss = |owner: &Value| {
            let loss =
                match self.store.get(&self.owner_id(dependent, owner)?).filter(|found| owner["uid"] == found.uid()) {
                    Some(found) if found.is_deleting() && found.has_finalizer(FOREGROUND) => Loss::Waiting,
                    Some(_) => return None,
                    None => Loss::Gone,
                };
            Some((owner["uid"].text().to_owned(), loss))
        };
        dependent.owners().iter().filter_map(loss).collect()
    }

    fn discard(&mut self, id: &Id, policy: Option<Policy>) {
        if let Some(stored) = self.store.get(id).cloned() {
            // Nothing may delete a namespace that the cluster needs, so a refusal leaves it be.
            _ = self.delete(&self.storage_kind(&id.resource), &stored, &Deletion { policy, ..Deletion::default() });
        }
    }

    pub(super) fn edit(&mut self, id: &Id, status: bool, change: impl FnOnce(&mut Value)) {
        let Some(stored) = self.store.get(id).cloned() else { return };
        let kind = self.storage_kind(&id.resource);
        let old = kind.view(&stored);
        let (mut value, mut managers) = (old.value.clone(), old.managers.clone());
        change(&mut value);
        let name = if status && id.resource == DEFINITIONS { "kube-apiserver" } else { "kube-controller-manager" };
        managers.update(&Writer::new(&kind, name, status, self.now()), &old.value, &value);
        self.save(&kind, &stored, value, managers);
    }
}

impl Collector {
    fn index(&mut self, id: &Id, before: &[Value], now: &[Value]) {
        for uid in before.iter().map(|owner| owner["uid"].text()) {
            if self.dependents.get_mut(uid).is_some_and(|ids| ids.remove(id) && ids.is_empty()) {
                self.dependents.remove(uid);
            }
        }
        for owner in now {
            self.dependents.entry(owner["uid"].text().to_owned()).or_default().insert(id.clone());
        }
    }
}

fn remove(object: &mut Value, list: &str, is_unwanted: impl Fn(&Value) -> bool) {
    let kept: Vec<_> = object.at(list).list().iter().filter(|item| !is_unwanted(item)).cloned().collect();
    object.set(list, kept);
}
