//! Leader election in a trial that has a standby.

use std::time::Duration;

use tokio::time::Instant;

use super::{Life, Problem, injector::Fate};
use crate::LeaderElection;

pub(super) const LEASE: &str = "decklog-simulation";
/// The Lease is kept apart, so that neither an app nor a check meets it among its objects.
pub(super) const LEASE_CLUSTER: &str = "_election";
/// Longer than the Lease lasts, and than the standby then takes to notice.
const OUTAGE: Duration = Duration::from_secs(90);

impl Life {
    /// Slower than the defaults, since most of a trial's virtual time is spent at rest, renewing.
    pub(super) fn election(&self) -> LeaderElection {
        let [lease_duration, renew_deadline, retry_period] = [60, 40, 10].map(Duration::from_secs);
        let (name, identity) = (Some(LEASE.into()), Some(format!("replica-{}-{}", self.replica, self.number)));
        LeaderElection { name, namespace: None, identity, lease_duration, renew_deadline, retry_period }
    }

    /// The cluster has accepted this life's write of the Lease.
    pub(super) fn note_lease(&self) {
        *self.world.leader.lock() = (self.replica, self.number);
    }

    /// This life's write or effect has arrived.
    pub(super) fn check_leads(&self, step: &str) {
        if self.world.has_standby() && *self.world.leader.lock() != (self.replica, self.number) {
            self.world.fail(Problem::new("only the leader acts", format!("{step} came from another replica")));
        }
    }

    /// Ends this life's leadership: by its death, or by cutting it off from every cluster, which leaves it to notice.
    pub(super) async fn fail_over(&self, step: &str, fate: Fate) {
        self.world.disturb(OUTAGE);
        if fate.form(2) == 0 {
            return self.crash(step, OUTAGE).await;
        }
        self.process().send_modify(|process| process.cut_off_until = Some(Instant::now() + OUTAGE));
    }

    pub(super) fn is_cut_off(&self) -> bool {
        self.process().borrow().cut_off_until.is_some_and(|until| Instant::now() < until)
    }
}
