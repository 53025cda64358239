//! Values that the flags of several operators take.

use std::time::Duration;

use jiff::SignedDuration;

/// A time such as `30s` or `1m30s`.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    let duration: SignedDuration = text.parse().map_err(|error| format!("{error}"))?;
    let is_sensible = duration.is_positive() && duration <= SignedDuration::from_hours(24);
    is_sensible.then(|| duration.unsigned_abs()).ok_or_else(|| "it must be above zero and at most 24h".into())
}
