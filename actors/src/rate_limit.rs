use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::Mutex;

use crate::{
    Host,
    host::{between, bounded, later},
};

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

/// Lets callers through in the order in which they came, within a rate limit.
#[derive(Debug)]
pub struct RateLimiter(Mutex<TokenBucket>);

impl RateLimiter {
    /// One that has its whole burst.
    pub fn new(limit: RateLimit) -> Self {
        Self(Mutex::new(TokenBucket::new(limit)))
    }

    /// Waits for a token. It takes that only then, so that a run which times out meanwhile wastes none.
    pub(crate) async fn acquire(&self, host: &Host) {
        let mut bucket = self.0.lock().await;
        let wait = bucket.wait(host.now());
        if !wait.is_zero() {
            tokio::time::sleep(bounded(wait)).await;
        }
        bucket.reserve(host.now());
    }
}

/// Keeps to a rate limit. It takes the time as an argument.
#[derive(Debug)]
pub(crate) struct TokenBucket {
    limit: RateLimit,
    /// When it has all its tokens again, unless more are taken.
    full_at: Timestamp,
}

impl TokenBucket {
    /// A full one.
    pub(crate) fn new(limit: RateLimit) -> Self {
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

    #[tokio::test(start_paused = true)]
    async fn a_caller_that_gives_up_takes_no_token() {
        let host = Host::simulated(0, Timestamp::from_second(1).unwrap());
        let limiter = RateLimiter::new(RateLimit::new(1, Duration::from_secs(60)));
        let mut passed = 0;
        for _ in 0..100 {
            passed += u32::from(tokio::time::timeout(Duration::from_secs(7), limiter.acquire(&host)).await.is_ok());
        }
        assert_eq!(passed, 12);
    }

    #[test]
    fn a_burst_goes_at_once_the_rest_evenly_and_a_pause_saves_up_no_more_than_the_burst() {
        let mut bucket = TokenBucket::new(RateLimit::per_second(10).burst(3));
        for second in [1, 100] {
            let now = Timestamp::from_second(second).unwrap();
            assert_eq!([(); 5].map(|()| bucket.reserve(now).as_millis()), [0, 0, 0, 100, 200]);
        }
    }
}
