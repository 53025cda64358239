use std::collections::BTreeSet;

use decklog_store::{Error, Kind, journal::Moment};

use super::Target;

/// Why a question has no answer.
#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    /// The journal cannot be read.
    #[error(transparent)]
    Journal(#[from] Error),
    /// It asks about a time that retention has removed, or that came before the first start.
    #[error("the journal does not go back to {asked}; it begins at {oldest}")]
    TooEarly {
        /// The moment that was asked for.
        asked: Moment,
        /// The earliest that can be.
        oldest: Moment,
    },
    /// It asks about a kind that was not watched.
    #[error("the journal has no kind {spelling:?}; it has {known}")]
    UnknownKind {
        /// What was asked for.
        spelling: String,
        /// The kinds that were watched.
        known: String,
    },
    /// Several objects have the name.
    #[error("{target} could be {candidates}; choose one with -n")]
    Ambiguous {
        /// What was asked for.
        target: Target,
        /// The objects.
        candidates: String,
    },
}

impl QueryError {
    pub(super) fn unknown_kind<'a>(target: &Target, known: impl Iterator<Item = &'a Kind>) -> Self {
        let known: BTreeSet<_> = known.map(Kind::plural).collect();
        let known = if known.is_empty() { "none".into() } else { Vec::from_iter(known).join(", ") };
        Self::UnknownKind { spelling: target.kind.clone(), known }
    }

    #[cfg(feature = "cli")]
    pub(super) fn ambiguous<'a>(target: &Target, keys: impl Iterator<Item = &'a decklog_store::Key>) -> Self {
        Self::Ambiguous {
            target: target.clone(),
            candidates: keys.take(10).map(ToString::to_string).collect::<Vec<_>>().join(" or "),
        }
    }
}
