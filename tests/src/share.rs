//! How much of a long test is run.

/// `full` when `DECKLOG_FULL=1`, and otherwise `quick`.
pub fn share<T>(quick: T, full: T) -> T {
    if std::env::var_os("DECKLOG_FULL").is_some_and(|value| value == "1") { full } else { quick }
}
