//! What holds a controller's runs back.

use std::time::Duration;

use decklog_actors::{Backoff, Pace, RateLimit};

use crate::{Controller, Object};

impl<K: Object> Controller<K> {
    /// How long a key waits after a failure: `first`, doubling with each failure in a row up to `longest`, less up to
    /// a quarter at random. From 5 ms to 5 minutes by default.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.draft.pace.backoff = Backoff { first, longest };
        self
    }

    /// How often failed keys are retried, taken together in each cluster. Ten a second by default, after a burst of
    /// 100. It delays no retry by more than 5 minutes, and no run that a change triggers.
    pub fn retry_limit(mut self, limit: RateLimit) -> Self {
        self.draft.pace.retry_limit = limit;
        self
    }

    /// How often runs start, for all keys and clusters together. There is no limit by default.
    ///
    /// ```
    /// use decklog::{RateLimit, prelude::*};
    ///
    /// let gentle = Controller::<k8s::core::v1::Node>::new("nodes").rate_limit(RateLimit::per_second(5).burst(20));
    /// ```
    pub fn rate_limit(mut self, limit: RateLimit) -> Self {
        self.draft.pace.rate_limit = Some(limit);
        self
    }

    /// After a change, a key waits until no other has come for this long, or for ten times as long at most. It does not
    /// wait by default.
    pub fn debounce(mut self, pause: Duration) -> Self {
        self.draft.pace.debounce = pause;
        self
    }

    /// The least time between the starts of two runs for one object. None by default.
    pub fn min_interval(mut self, interval: Duration) -> Self {
        self.draft.pace.min_interval = interval;
        self
    }
}

/// What is wrong with the settings.
pub(super) fn problem(Pace { backoff, retry_limit, rate_limit, .. }: &Pace) -> Option<String> {
    if backoff.first.is_zero() || backoff.longest < backoff.first {
        return Some(format!(
            "has a backoff from {:?} to {:?}; it must start above zero, and cannot shrink",
            backoff.first, backoff.longest
        ));
    }
    let allows_nothing = retry_limit.allows_nothing() || rate_limit.is_some_and(|limit| limit.allows_nothing());
    allows_nothing.then(|| "has a rate limit with a count or a burst of zero".into())
}
