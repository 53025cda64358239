use std::time::Duration;

use decklog_store::Outcome;

use crate::Result;

/// What a handler wants next, besides being run when something changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Action {
    requeue_after: Option<Duration>,
}

impl Action {
    /// Nothing.
    pub fn done() -> Self {
        Self::default()
    }

    /// Another run after this long, unless one that comes sooner asks for something else.
    pub fn requeue_after(delay: Duration) -> Self {
        Self { requeue_after: Some(delay) }
    }
}

pub(crate) fn outcome(result: Result<Action>) -> Outcome {
    match result {
        Ok(action) => action.requeue_after.map_or(Outcome::Done, Outcome::Requeue),
        Err(error) if error.is_terminal() => Outcome::Terminal(error.to_string()),
        Err(error) => Outcome::Failed(error.to_string()),
    }
}
