//! Waiting for a condition.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

/// Generous, because tests share their cores with the servers that they start.
const DEFAULT_LIMIT: Duration = Duration::from_secs(60);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Polls `check` until it succeeds, and panics with its last error after a minute.
///
/// ```no_run
/// # async fn test(count: impl Fn() -> usize) {
/// decklog_tests::eventually("three children exist", async || {
///     anyhow::ensure!(count() == 3, "there are {}", count());
///     Ok(())
/// })
/// .await;
/// # }
/// ```
pub async fn eventually<T>(what: &str, check: impl AsyncFnMut() -> anyhow::Result<T>) -> T {
    eventually_within(DEFAULT_LIMIT, what, check).await
}

/// [`eventually`], with another time limit.
pub async fn eventually_within<T>(limit: Duration, what: &str, mut check: impl AsyncFnMut() -> anyhow::Result<T>) -> T {
    let deadline = Instant::now() + limit;
    let mut pause = FIRST_PAUSE;
    let mut last = anyhow::anyhow!("the check never returned");
    while Instant::now() < deadline {
        match timeout_at(deadline, check()).await {
            Ok(Ok(value)) => return value,
            Ok(Err(state)) => last = state,
            Err(_) => break,
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
    panic!("waited {limit:?} in vain until {what}; last state: {last:#}")
}
