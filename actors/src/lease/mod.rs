//! Leader election on a Lease, on a thread of its own so that no load can delay a renewal.

mod candidate;
mod leadership;

use std::{sync::Arc, time::Duration};

use candidate::Candidate;
use decklog_store::{Key, Kind, Record, Request, Verb};
use leadership::Held;
pub(crate) use leadership::{Leadership, Term};
use serde_json::Value;
use tokio::time::{Instant, sleep_until, timeout};

use crate::{
    Host, LeaseStatus,
    backoff::jittered,
    client::{ApiError, Connection},
    journal::Journal,
};

/// How long a stop waits for the Lease to be released. After that it runs out.
const RELEASE: Duration = Duration::from_secs(3);

/// How replicas agree on the one that acts. The others keep their caches warm and write nothing.
#[derive(Clone, Debug)]
pub struct LeaderElection {
    /// The Lease's name. By default the one that the app is deployed under.
    pub name: Option<String>,
    /// The Lease's namespace. By default the operator's own.
    pub namespace: Option<String>,
    /// What the Lease calls this replica. By default `$HOSTNAME` and a random number.
    pub identity: Option<String>,
    /// How long the others wait for a renewal, in whole seconds. 15 s by default.
    pub lease_duration: Duration,
    /// How long the leader goes on without one. 10 s by default.
    pub renew_deadline: Duration,
    /// The longest time between attempts. 2 s by default.
    pub retry_period: Duration,
}

impl Default for LeaderElection {
    fn default() -> Self {
        let [lease_duration, renew_deadline, retry_period] = [15, 10, 2].map(Duration::from_secs);
        Self { name: None, namespace: None, identity: None, lease_duration, renew_deadline, retry_period }
    }
}

impl LeaderElection {
    /// The Lease, in place of whose name and namespace these are the defaults, or what is wrong with the settings.
    pub fn lease(&self, name: &str, namespace: &str) -> Result<Key, String> {
        let key = Key::new(self.namespace.as_deref().unwrap_or(namespace), self.name.as_deref().unwrap_or(name));
        let is_name = |name: &str| {
            name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c))
                && (1..=253).contains(&name.len())
                && name == name.trim_matches(['-', '.'])
        };
        if let Some(name) = [key.namespace(), key.name()].into_iter().find(|name| !is_name(name)) {
            return Err(format!(
                "{name:?} cannot name a Lease or its namespace; use lowercase letters, digits and '-'"
            ));
        }
        let times = [
            Duration::ZERO,
            self.retry_period,
            self.renew_deadline,
            Duration::from_secs(self.lease_duration.as_secs()),
        ];
        let is_safe = times.is_sorted_by(|a, b| a < b) && i32::try_from(self.lease_duration.as_secs()).is_ok();
        let unsafe_times = "a Lease's duration must be above its renew deadline, and that above its retry period";
        is_safe.then_some(key).ok_or_else(|| unsafe_times.into())
    }
}

pub(crate) struct Campaign {
    host: Host,
    journal: Arc<Journal>,
    leadership: Arc<Leadership>,
    connection: Connection,
    lease: Key,
    election: LeaderElection,
    identity: String,
    candidate: Candidate,
}

impl Campaign {
    pub(crate) fn new(
        host: Host,
        journal: Arc<Journal>,
        leadership: Arc<Leadership>,
        connection: Connection,
        (lease, election): (Key, LeaderElection),
    ) -> Self {
        let pod = || std::env::var("HOSTNAME").unwrap_or_else(|_| "decklog".into());
        let identity = election.identity.clone().unwrap_or_else(|| format!("{}_{:016x}", pod(), host.random()));
        let candidate = Candidate::new(lease.name(), identity.clone(), election.lease_duration, Instant::now());
        Self { host, journal, leadership, connection, lease, election, identity, candidate }
    }

    /// Takes and renews the Lease until `stop`, and then releases it.
    pub(crate) async fn run(mut self, stop: impl Future) {
        let (journal, leadership) = (self.journal.clone(), self.leadership.clone());
        let expire = async {
            loop {
                leadership.changed_from(leadership.term()).await;
                notice_deadline(&leadership, &journal);
            }
        };
        tokio::select! {
            biased;
            _ = stop => {}
            () = expire => {}
            () = self.contend() => {}
        }
        leadership.held.update(|_| None);
        if !matches!(timeout(RELEASE, self.release()).await, Ok(Ok(()))) {
            tracing::warn!(lease = %self.lease, "cannot release the Lease; the next leader has to wait until it runs out");
        }
    }

    async fn contend(&mut self) {
        loop {
            // Others count from when they see the write, which is later than this.
            let began = Instant::now();
            let patience = self.election.renew_deadline / 2;
            let claimed = timeout(patience, self.claim()).await.unwrap_or(Err(ApiError::Silent(patience)));
            notice_deadline(&self.leadership, &self.journal);
            let problem = claimed.as_ref().err().map(ToString::to_string);
            match claimed {
                Ok(true) => self.lead_until(began + self.election.renew_deadline),
                Ok(false) if !self.candidate.holds() => {
                    step_down(
                        &self.leadership,
                        &self.journal,
                        format!("the Lease is held by {:?}", self.candidate.holder()),
                    );
                }
                _ => {}
            }
            self.report(|status| {
                if let Some(problem) = problem.as_ref().filter(|_| status.problem.is_none()) {
                    tracing::warn!(lease = status.name, "cannot take or renew the Lease: {problem}");
                }
                status.problem = problem;
            });
            sleep_until(began + jittered(self.election.retry_period, self.host.random())).await;
        }
    }

    /// Whether the server has just accepted the Lease as ours.
    async fn claim(&mut self) -> Result<bool, ApiError> {
        let claim = |this: &Self| this.candidate.claim(Instant::now(), this.host.now());
        if self.candidate.holds() {
            if matches!(self.write(claim(self)).await, Ok(true)) {
                return Ok(true);
            }
            self.report(|status| status.slow_renewals += 1);
        }
        self.read().await?;
        self.write(claim(self)).await
    }

    async fn release(&mut self) -> Result<(), ApiError> {
        // A renewal that was cut short may have changed its version.
        self.read().await?;
        self.write(self.candidate.release(self.host.now())).await.map(drop)
    }

    async fn read(&mut self) -> Result<(), ApiError> {
        if !self.send(Verb::Get, String::new(), 404).await? {
            self.candidate.observe_absence();
        }
        Ok(())
    }

    /// False if there is nothing to write, or another replica was quicker.
    async fn write(&mut self, lease: Option<Value>) -> Result<bool, ApiError> {
        let Some(lease) = lease else { return Ok(false) };
        let verb = if lease["metadata"]["resourceVersion"].is_null() { Verb::Create } else { Verb::Replace };
        self.send(verb, lease.to_string(), 409).await
    }

    /// False for the `expected` refusal.
    async fn send(&mut self, verb: Verb, body: String, expected: u16) -> Result<bool, ApiError> {
        let kind = Kind::namespaced("coordination.k8s.io/v1", "Lease", "leases");
        let response = self.connection.send(&Request { body, ..Request::new(verb, kind, self.lease.clone()) }).await?;
        match serde_json::from_str::<Value>(&response.body) {
            Ok(lease) if response.is_success() && lease["spec"].is_object() => {
                self.candidate.observe(lease, Instant::now())
            }
            _ if response.status == expected => return Ok(false),
            _ => return Err(ApiError::refused(&response)),
        }
        Ok(true)
    }

    fn lead_until(&self, deadline: Instant) {
        let Self { leadership, journal, .. } = self;
        let term = leadership.held.get().map(|held| held.term).unwrap_or_else(|| {
            tracing::info!(lease = %self.lease, identity = self.identity, "became the leader");
            journal.append(Record::Elected(self.identity.clone()))
        });
        leadership.held.update(|_| Some(Held { term, deadline: Some(deadline) }));
    }

    fn report(&self, change: impl FnOnce(&mut LeaseStatus)) {
        self.leadership.status.lock().as_mut().map(change);
    }
}

fn notice_deadline(leadership: &Leadership, journal: &Journal) {
    if leadership.term().is_none() {
        step_down(leadership, journal, "the Lease was not renewed in time".into());
    }
}

fn step_down(leadership: &Leadership, journal: &Journal, reason: String) {
    if leadership.held.get().is_some() {
        leadership.held.update(|_| None);
        tracing::warn!(reason, "no longer the leader");
        journal.append(Record::Standby(reason));
    }
}
