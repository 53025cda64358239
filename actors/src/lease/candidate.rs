//! Decides whether a Lease may be taken, by client-go's rules. It takes the time as an argument and does no I/O.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;

pub(super) struct Candidate {
    identity: String,
    duration: Duration,
    /// As JSON, so that fields which others have set are written back.
    lease: Value,
    /// When its spec was last seen to change. The times in it are by another clock, and so count for nothing.
    changed_at: Instant,
}

impl Candidate {
    pub(super) fn new(name: &str, identity: String, duration: Duration, now: Instant) -> Self {
        let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name}});
        Self { identity, duration, lease, changed_at: now }
    }

    pub(super) fn observe(&mut self, lease: Value, now: Instant) {
        if lease["spec"] != self.lease["spec"] {
            self.changed_at = now;
        }
        self.lease = lease;
    }

    /// Its last holder goes on until its own deadline, so a deleted Lease has to run out like any other.
    pub(super) fn observe_absence(&mut self) {
        self.lease["metadata"] = json!({"name": self.lease["metadata"]["name"]});
    }

    pub(super) fn holder(&self) -> &str {
        self.lease["spec"]["holderIdentity"].as_str().unwrap_or_default()
    }

    pub(super) fn holds(&self) -> bool {
        self.holder() == self.identity
    }

    /// The Lease to write in order to hold it, unless it is another's.
    pub(super) fn claim(&self, now: Instant, time: Timestamp) -> Option<Value> {
        let (spec, time) = (&self.lease["spec"], format!("{time:.6}"));
        let term = Duration::from_secs(spec["leaseDurationSeconds"].as_u64().unwrap_or_default());
        let is_free = self.holder().is_empty() || now >= self.changed_at + term;
        let mut lease = self.with(&self.identity, self.duration, &time);
        if !self.holds() {
            let transitions = spec["leaseTransitions"].as_i64().map_or(0, |count| count + 1);
            (lease["spec"]["acquireTime"], lease["spec"]["leaseTransitions"]) = (time.into(), transitions.into());
        }
        (self.holds() || is_free).then_some(lease)
    }

    /// The Lease to write in order to give it up, if it is ours.
    pub(super) fn release(&self, time: Timestamp) -> Option<Value> {
        self.holds().then(|| self.with("", Duration::from_secs(1), &format!("{time:.6}")))
    }

    fn with(&self, holder: &str, duration: Duration, time: &str) -> Value {
        let mut lease = self.lease.clone();
        let spec = &mut lease["spec"];
        (spec["holderIdentity"], spec["renewTime"]) = (holder.into(), time.into());
        spec["leaseDurationSeconds"] = duration.as_secs().into();
        lease
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn anothers_lease_runs_out_by_our_clock_and_its_own_duration() {
        let (start, time) = (Instant::now(), Timestamp::UNIX_EPOCH);
        let at = |seconds| start + Duration::from_secs(seconds);
        let held = |renewed: &str| {
            let spec =
                json!({"holderIdentity": "b", "leaseDurationSeconds": 30, "renewTime": renewed, "leaseTransitions": 4});
            json!({"metadata": {"name": "l", "resourceVersion": "7"}, "spec": spec})
        };
        let mut candidate = Candidate::new("l", "a".into(), Duration::from_secs(15), start);
        assert_eq!(candidate.claim(start, time).unwrap()["spec"]["leaseTransitions"], 0);
        candidate.observe(held("long ago"), at(0));
        candidate.observe(held("later"), at(10));
        candidate.observe(held("later"), at(20));
        candidate.observe_absence();
        assert_eq!((candidate.claim(at(39), time), candidate.release(time)), (None, None));
        let claimed = candidate.claim(at(40), time).unwrap();
        let time = "1970-01-01T00:00:00.000000Z";
        let spec = json!({
            "holderIdentity": "a", "leaseDurationSeconds": 15, "acquireTime": time, "renewTime": time, "leaseTransitions": 5,
        });
        assert_eq!(claimed, json!({"metadata": {"name": "l"}, "spec": spec}));
    }
}
