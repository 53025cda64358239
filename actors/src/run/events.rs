//! Keeps Kubernetes Events from flooding the API server. It takes the time as an argument and does no I/O.

use std::{num::NonZero, time::Duration};

use decklog_store::Series;
use jiff::Timestamp;
use lru::LruCache;

use crate::host::{between, later};

/// How many series, and how many objects, are remembered.
const REMEMBERED: usize = 4096;
/// An object gets this many different Events at once, and then one for each `INTERVAL`.
const BURST: u32 = 25;
const INTERVAL: Duration = Duration::from_secs(300);
/// An Event that comes this long after its like starts a new series.
const SILENCE: Duration = Duration::from_secs(1800);

pub(crate) struct EventLimiter {
    series: LruCache<u64, Repeats>,
    /// When each object will have its whole burst again.
    objects: LruCache<u64, Timestamp>,
}

struct Repeats {
    series: Series,
    seen: Timestamp,
    written: Timestamp,
}

impl Default for EventLimiter {
    fn default() -> Self {
        let capacity = NonZero::new(REMEMBERED).expect("it is not zero");
        let (mut series, mut objects) = (LruCache::unbounded(), LruCache::unbounded());
        // Made this way, they take no memory until they are used.
        series.resize(capacity);
        objects.resize(capacity);
        Self { series, objects }
    }
}

impl EventLimiter {
    /// What to write for an Event about an object, if anything. A new series gets the id `random`.
    pub(crate) fn admit(&mut self, object: u64, event: u64, now: Timestamp, random: u64) -> Option<Series> {
        if let Some(repeats) = self.series.get_mut(&event).filter(|repeats| between(repeats.seen, now) < SILENCE) {
            (repeats.series.count, repeats.seen) = (repeats.series.count.saturating_add(1), now);
            let is_due = repeats.series.count.is_power_of_two() || between(repeats.written, now) >= INTERVAL;
            repeats.written = if is_due { now } else { repeats.written };
            return is_due.then_some(repeats.series);
        }
        let refilled = self.objects.get_or_insert_mut(object, || now);
        if between(now, *refilled) > INTERVAL * (BURST - 1) {
            return None;
        }
        *refilled = later(now.max(*refilled), INTERVAL);
        let series = Series { id: random, began: now, count: 1 };
        self.series.put(event, Repeats { series, seen: now, written: now });
        Some(series)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_second(seconds).unwrap()
    }

    #[test]
    fn repeats_are_one_series_that_is_written_ever_more_rarely() {
        let mut limiter = EventLimiter::default();
        let written: Vec<_> =
            (0..100).flat_map(|n| limiter.admit(1, 1, at(n), n as u64)).map(|it| (it.id, it.count)).collect();
        assert_eq!(written, [1, 2, 4, 8, 16, 32, 64].map(|count| (0, count)));
        assert_eq!(limiter.admit(1, 1, at(400), 7).unwrap().count, 101);
        assert_eq!(limiter.admit(1, 1, at(4000), 7), Some(Series { id: 7, began: at(4000), count: 1 }));
    }

    #[test]
    fn one_objects_flood_is_cut_and_holds_back_no_other() {
        let mut limiter = EventLimiter::default();
        assert_eq!((0..100).flat_map(|event| limiter.admit(1, event, at(0), 0)).count(), 25);
        assert!(limiter.admit(2, 100, at(0), 0).is_some());
        assert_eq!((200..300).flat_map(|event| limiter.admit(1, event, at(600), 0)).count(), 2);
    }
}
