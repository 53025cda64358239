//! Lets a reader that cares about a few objects pass over most blocks without decoding them.

use crate::Record;

/// A short hash of an object's name. Each block lists those of its records.
pub(super) type Fingerprint = u16;

/// Stands for the records that every reader needs, such as the opening of a cache.
const EVERYONE: Fingerprint = 0;

/// The names of the objects that a reader cares about, or none if it cares about all.
///
/// The state of a focused reader is right for objects of those names, and says nothing of any other.
#[derive(Clone, Debug, Default)]
pub struct Focus(Vec<(Fingerprint, String)>);

impl Focus {
    /// Objects of these names, whatever their kind, namespace and cluster.
    pub fn on<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        Self(names.into_iter().map(|name| (of_name(name), name.into())).collect())
    }

    pub(super) fn wants(&self, mut block: impl Iterator<Item = Fingerprint>) -> bool {
        self.0.is_empty() || block.any(|found| found == EVERYONE || self.0.iter().any(|(wanted, _)| *wanted == found))
    }

    pub(super) fn ignores(&self, record: &Record) -> bool {
        !self.0.is_empty() && record.key().is_some_and(|key| self.0.iter().all(|(_, name)| name != key.name()))
    }
}

/// Nothing for the rest of a run's records, which a reader finds by reading on from the run's start, nor for what only
/// a restart needs.
pub(super) fn fingerprint(record: &Record) -> Option<Fingerprint> {
    match (record.key(), record) {
        (Some(key), _) => Some(of_name(key.name())),
        (None, Record::Step { .. } | Record::RunEnded { .. } | Record::Routed(_)) => None,
        (None, _) => Some(EVERYONE),
    }
}

fn of_name(name: &str) -> Fingerprint {
    (crc32fast::hash(name.as_bytes()) as Fingerprint).max(EVERYONE + 1)
}
