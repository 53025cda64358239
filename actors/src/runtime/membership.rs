//! How clusters join, change and leave.

use std::mem::discriminant;

use decklog_store::{Availability, LOCAL, Name, Record};

use super::{StartError, hub::Hub};
use crate::{ClusterStatus, Connect, Registry, Source, client::Connection, controller::Instruction};

impl Hub {
    /// Joining under a known name keeps the caches, and the next sync finds out whether it is the same cluster.
    pub(super) fn join(&mut self, cluster: Name, connect: Connect) -> Result<(), StartError> {
        if &*cluster == LOCAL || cluster.contains('\0') {
            return Err(StartError::Misuse(format!("a cluster cannot be named {cluster:?}")));
        }
        self.check_is_not_registered(&cluster)?;
        self.connect(Connection::new(cluster, connect, self.timeouts.request)?, None);
        Ok(())
    }

    pub(super) fn leave(&mut self, cluster: &Name) -> Result<(), StartError> {
        self.check_is_not_registered(cluster)?;
        if !self.clusters.contains_key(cluster) {
            return Err(StartError::Misuse(format!("no cluster named {cluster:?} has joined")));
        }
        self.disconnect(cluster);
        Ok(())
    }

    /// Makes the clusters follow their Secrets, and says whether anything had to be done.
    pub(super) async fn follow_registry(&mut self) -> bool {
        let Some(registry) = self.registry.clone() else { return false };
        let Some(wanted) = registry.read(&self.environment.journal.view()) else { return false };
        if self.kubeconfigs.as_ref() == Some(&wanted) {
            return false;
        }
        let known = self.kubeconfigs.take().unwrap_or_default();
        for cluster in known.keys().filter(|cluster| !wanted.contains_key(*cluster)) {
            match self.clusters.get_mut(cluster) {
                Some(ClusterStatus { secret: None, problem, .. }) => *problem = None,
                _ => self.disconnect(cluster),
            }
        }
        for (cluster, kubeconfig) in wanted.iter().filter(|(cluster, now)| known.get(*cluster) != Some(now)) {
            self.register(&registry, cluster, kubeconfig.as_deref()).await;
        }
        self.kubeconfigs = Some(wanted);
        self.environment.clusters.complete();
        true
    }

    /// A cluster whose kubeconfig has never worked joins all the same, unreachable, so that no handler overlooks it.
    async fn register(&mut self, registry: &Registry, cluster: &Name, kubeconfig: Option<&[u8]>) {
        let (secret, timeout) = (registry.secret_of(cluster), self.timeouts.request);
        let connection = match self.clusters.get(cluster) {
            Some(ClusterStatus { secret: None, .. }) => Err("names a cluster that has joined from code".into()),
            _ => registry.connect(kubeconfig).await.and_then(|connect| {
                let unusable = |_| "has a kubeconfig whose credentials, certificates or proxy cannot be used".into();
                Connection::new(cluster.clone(), connect, timeout).map_err(unusable)
            }),
        };
        let problem = match connection {
            Ok(connection) => return self.connect(connection, Some(secret)),
            Err(problem) => format!("the Secret {secret} {problem}"),
        };
        tracing::error!(cluster = &**cluster, "{problem}");
        if self.environment.clusters.connection(cluster).is_none_or(|old| old.problem().is_some()) {
            self.connect(Connection::broken(cluster.clone(), problem.as_str().into()), Some(secret));
        }
        self.clusters.entry(cluster.clone()).and_modify(|status| status.problem = Some(problem));
    }

    /// Runs controllers' objects again when a cache that they read in another cluster has come, failed or recovered.
    pub(super) fn notice_availability(&mut self) {
        self.noticed.retain(|id, _| self.supervisors.contains_key(id));
        for (id, supervised) in self.supervisors.iter().filter(|((cluster, _), _)| &**cluster != LOCAL) {
            let now = supervised.handle.health.lock().availability.clone();
            if now == Availability::Syncing {
                continue;
            }
            let before = self.noticed.insert(id.clone(), now.clone());
            if before.as_ref().is_some_and(|before| discriminant(before) == discriminant(&now)) {
                continue;
            }
            let is_back = now == Availability::Ready && before.is_some();
            // A controller waits for the first sync of a cluster that it names, and then runs everything anyway.
            let is_news = |source: &Source| source.clusters.only().is_none() || before.is_some();
            for subscriber in &supervised.subscribers {
                let spec = &subscriber.inbox.spec;
                if is_news(&spec.sources[subscriber.source]) {
                    self.controllers[&spec.name].tell(Instruction::ClusterChanged { cluster: id.0.clone(), is_back });
                }
            }
        }
    }

    fn connect(&mut self, connection: Connection, secret: Option<String>) {
        let name = connection.cluster.clone();
        self.stop_supervisors(|cluster| *cluster == name);
        if self.environment.clusters.insert(connection) {
            self.environment.journal.append(Record::Joined(name.clone()));
        }
        self.clusters.insert(name.clone(), ClusterStatus { name, secret, problem: None });
    }

    fn disconnect(&mut self, cluster: &Name) {
        self.clusters.remove(cluster);
        self.environment.clusters.remove(cluster);
        self.supervisors.retain(|(of, _), _| of != cluster);
        self.environment.journal.append(Record::Left(cluster.clone()));
        for controller in self.controllers.values() {
            if controller.spec().sources.iter().any(|source| source.clusters.includes(cluster)) {
                controller.tell(Instruction::ClusterChanged { cluster: cluster.clone(), is_back: false });
            }
        }
    }

    fn check_is_not_registered(&self, cluster: &Name) -> Result<(), StartError> {
        let Some(secret) = self.clusters.get(cluster).and_then(|status| status.secret.as_ref()) else { return Ok(()) };
        Err(StartError::Misuse(format!("the cluster {cluster:?} follows the Secret {secret}; change or delete that")))
    }
}
