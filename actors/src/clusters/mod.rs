//! The clusters that the engine knows: the connection to each, and the supervisors of its caches.

mod gateway;
mod registry;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use decklog_store::{Availability, Name, Request, Scope};
pub(crate) use gateway::{Gateway, NOT_LEADER, Seen};
use parking_lot::RwLock;
pub(crate) use registry::Kubeconfigs;
pub use registry::{Connector, Registry};

use crate::{client::Connection, supervisor::SupervisorHandle};

/// The hub alone changes it.
#[derive(Default)]
pub(crate) struct ClusterSet {
    members: RwLock<BTreeMap<Name, Member>>,
    is_complete: AtomicBool,
}

struct Member {
    connection: Connection,
    supervisors: Vec<SupervisorHandle>,
}

impl ClusterSet {
    /// False until the clusters that Secrets name have joined. No run starts before, since it would overlook them.
    pub(crate) fn is_complete(&self) -> bool {
        self.is_complete.load(Ordering::Acquire)
    }

    pub(crate) fn complete(&self) {
        self.is_complete.store(true, Ordering::Release);
    }

    /// Adds a cluster or changes its connection, with no supervisors yet. False if it was known.
    pub(crate) fn insert(&self, connection: Connection) -> bool {
        let name = connection.cluster.clone();
        self.members.write().insert(name, Member { connection, supervisors: Vec::new() }).is_none()
    }

    pub(crate) fn remove(&self, cluster: &str) {
        self.members.write().remove(cluster);
    }

    pub(crate) fn clear(&self) {
        self.members.write().clear();
    }

    pub(crate) fn set_supervisors(&self, cluster: &str, supervisors: Vec<SupervisorHandle>) {
        if let Some(member) = self.members.write().get_mut(cluster) {
            member.supervisors = supervisors;
        }
    }

    pub(crate) fn connection(&self, cluster: &str) -> Option<Connection> {
        self.members.read().get(cluster).map(|member| member.connection.clone())
    }

    /// In order of their clusters' names.
    pub(crate) fn connections(&self) -> Vec<Connection> {
        self.members.read().values().map(|member| member.connection.clone()).collect()
    }

    /// Whether the cache of a scope is being kept current.
    pub(crate) fn availability(&self, cluster: &str, scope: &Arc<Scope>) -> Availability {
        let members = self.members.read();
        let Some(member) = members.get(cluster) else {
            return Availability::Unreachable("no cluster of that name has joined".into());
        };
        let supervisor = member.supervisors.iter().find(|supervisor| supervisor.scope == *scope);
        supervisor.map_or(Availability::Syncing, |supervisor| supervisor.health.lock().availability.clone())
    }

    /// The supervisors whose caches could hold a request's target.
    pub(crate) fn supervisors_of(&self, Request { kind, key, .. }: &Request) -> Vec<SupervisorHandle> {
        let members = self.members.read();
        let all = members.get(key.cluster()).into_iter().flat_map(|member| &member.supervisors);
        all.filter(|it| it.scope.kind.same_resource(kind) && it.scope.covers(key.namespace())).cloned().collect()
    }
}
