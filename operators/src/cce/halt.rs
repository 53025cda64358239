//! Why a run stops short of its goal, and when the next one comes.

use std::time::Duration;

use decklog::{EffectError, Error, Result};

use super::cloud::CloudError;

pub(super) type Step<T = ()> = Result<T, Halt>;

#[derive(Debug, thiserror::Error)]
pub(super) enum Halt {
    #[error("an operation of minutes is under way")]
    Working,
    #[error("an operation of seconds is under way")]
    Soon,
    #[error("the cloud's reads may not show an earlier request yet")]
    Unsure,
    /// It needs a person, so trying again soon is of no use.
    #[error("{0}")]
    Stuck(String),
    /// It is likely to pass.
    #[error("{0}")]
    Hiccup(String),
    #[error("{0}")]
    Kubernetes(Error),
}

#[derive(Clone, Copy)]
pub(super) struct Pace {
    pub(super) poll: Duration,
    pub(super) read_lag: Duration,
}

impl Pace {
    pub(super) fn slow(self) -> Duration {
        self.poll * 10
    }
}

impl Halt {
    /// What belongs in `failureMessage`.
    pub(super) fn failure(&self) -> Option<String> {
        match self {
            Self::Working | Self::Soon | Self::Unsure => None,
            _ => Some(self.to_string()),
        }
    }

    /// The engine's backoff starts at milliseconds, which suits the API server and would hammer a cloud.
    pub(super) fn delay(self, pace: Pace) -> Result<Duration> {
        if let Self::Stuck(failure) | Self::Hiccup(failure) = &self {
            tracing::warn!("{}", failure.escape_debug());
        }
        match self {
            Self::Soon => Ok(pace.poll / 6),
            Self::Working | Self::Unsure | Self::Hiccup(_) => Ok(pace.poll),
            Self::Stuck(_) => Ok(pace.slow()),
            Self::Kubernetes(error) => Err(error),
        }
    }
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Kubernetes(error)
    }
}

impl From<CloudError> for Halt {
    fn from(error: CloudError) -> Self {
        if error.is_passing() { Self::Hiccup(error.message) } else { Self::Stuck(error.message) }
    }
}

impl From<EffectError<CloudError>> for CloudError {
    fn from(error: EffectError<CloudError>) -> Self {
        match error {
            EffectError::Failed(error) => error,
            EffectError::Unknown(reason) => Self::unanswered(reason),
        }
    }
}

pub(super) fn require(holds: bool, problem: impl Into<String>) -> Step {
    if holds { Ok(()) } else { Err(Halt::Stuck(problem.into())) }
}
