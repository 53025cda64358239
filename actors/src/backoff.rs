use std::time::Duration;

/// A delay that doubles with each failure in a row.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    /// The delay after the first failure.
    pub first: Duration,
    /// The delay that it doubles up to.
    pub longest: Duration,
}

impl Backoff {
    /// For a key whose runs fail.
    pub(crate) const RUN: Self = Self { first: Duration::from_millis(5), longest: Duration::from_secs(300) };
    /// For a cache whose syncs or watches fail.
    pub(crate) const SYNC: Self = Self { first: Duration::from_millis(200), longest: Duration::from_secs(30) };

    pub(crate) fn after(self, failures: u32) -> Duration {
        self.first.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1))).min(self.longest)
    }
}

/// Between three quarters of `delay` and all of it, so that things which failed together do not retry together.
pub(crate) fn jittered(delay: Duration, random: u64) -> Duration {
    delay - delay / 4096 * (random % 1024) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_the_longest() {
        assert_eq!([1, 2, 3, 17, u32::MAX].map(|n| Backoff::RUN.after(n).as_millis()), [5, 10, 20, 300_000, 300_000]);
    }

    #[test]
    fn jitter_takes_up_to_a_quarter() {
        assert_eq!([0, 1023].map(|random| jittered(Duration::from_millis(4096), random).as_millis()), [4096, 3073]);
    }
}
