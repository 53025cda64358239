use std::time::Duration;

use jiff::Timestamp;

use crate::host::{between, later};

/// How often something may happen.
///
/// ```
/// # use std::time::Duration;
/// # use decklog_actors::RateLimit;
/// let hourly_quota = RateLimit::new(5000, Duration::from_secs(3600)).burst(20);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RateLimit {
    count: u32,
    period: Duration,
    burst: u32,
}

impl RateLimit {
    /// As client-go limits the retries of a work queue.
    pub(crate) const RETRIES: Self = Self::per_second(10).burst(100);

    /// At most `count` times in each `period`, evenly spaced.
    pub const fn new(count: u32, period: Duration) -> Self {
        Self { count, period, burst: 1 }
    }

    /// At most `count` times a second, evenly spaced.
    pub const fn per_second(count: u32) -> Self {
        Self::new(count, Duration::from_secs(1))
    }

    /// Lets up to this many go at once after a quiet time. One by default.
    #[must_use]
    pub const fn burst(self, burst: u32) -> Self {
        Self { burst, ..self }
    }

    /// Whether its count or its burst is zero.
    pub fn allows_nothing(&self) -> bool {
        self.count == 0 || self.burst == 0
    }

    fn interval(&self) -> Duration {
        self.period.checked_div(self.count).unwrap_or(Duration::MAX)
    }
}

/// Keeps to a rate limit. It takes the time as an argument.
#[derive(Debug)]
pub struct TokenBucket {
    limit: RateLimit,
    /// When it has all its tokens again, unless more are taken.
    full_at: Timestamp,
}

impl TokenBucket {
    /// A full one.
    pub fn new(limit: RateLimit) -> Self {
        Self { limit, full_at: Timestamp::UNIX_EPOCH }
    }

    /// How long it is until a token is free.
    pub(crate) fn wait(&self, now: Timestamp) -> Duration {
        let spare = self.limit.interval().saturating_mul(self.limit.burst.saturating_sub(1));
        between(later(now, spare), self.full_at)
    }

    /// Takes the next token, and says how long it is until that may be used.
    pub(crate) fn reserve(&mut self, now: Timestamp) -> Duration {
        let wait = self.wait(now);
        self.full_at = later(self.full_at.max(now), self.limit.interval());
        wait
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_goes_at_once_the_rest_evenly_and_a_pause_saves_up_no_more_than_the_burst() {
        let mut bucket = TokenBucket::new(RateLimit::per_second(10).burst(3));
        for second in [1, 100] {
            let now = Timestamp::from_second(second).unwrap();
            assert_eq!([(); 5].map(|()| bucket.reserve(now).as_millis()), [0, 0, 0, 100, 200]);
        }
    }
}
