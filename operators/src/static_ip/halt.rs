//! Why a run stops short, and when it is tried again.

use std::time::Duration;

use decklog::{Action, Context, EffectError, Error, Result};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::cloud::CloudError;

/// The wait after a refusal that only a person can mend.
const SLOW: Duration = Duration::from_secs(300);
/// The wait for EC2's reads to catch up.
pub(super) const SOON: Duration = Duration::from_secs(5);
const PROVIDER_ERROR: &str = "ProviderError";

pub(super) type Step<T = ()> = Result<T, Halt>;

#[derive(Debug)]
pub(super) enum Halt {
    /// EC2's reads may not show an earlier write yet.
    Unsure,
    /// A call of this action failed.
    Cloud(&'static str, CloudError),
    /// Something else is in the way: a reason and a message.
    Blocked(&'static str, String),
    /// The provider could not be built, or its answer was lost.
    Unanswered(String),
    /// A request to the API server failed, which says nothing of the cloud.
    Cluster(Error),
}

impl Halt {
    pub(super) fn of(action: &'static str, error: EffectError<CloudError>) -> Self {
        match error {
            EffectError::Failed(error) => Self::Cloud(action, error),
            EffectError::Unknown(problem) => Self::Unanswered(problem),
        }
    }

    pub(super) fn blocked_by_cloud(message: String) -> Self {
        Self::Blocked(PROVIDER_ERROR, message)
    }

    /// Whether it is likely to pass by itself.
    pub(super) fn is_passing(&self) -> bool {
        match self {
            Self::Cloud(_, error) => error.is_stale() || error.is_transient(),
            Self::Blocked(..) => false,
            Self::Unsure | Self::Unanswered(_) | Self::Cluster(_) => true,
        }
    }

    /// Makes a condition false, with this as its cause.
    pub(super) fn report(&self, cx: &Context, conditions: &mut Vec<Condition>, type_: &str) {
        let (reason, message) = match self {
            Self::Cloud(action, error) => (PROVIDER_ERROR, format!("{action} failed: {error}")),
            Self::Unanswered(problem) => (PROVIDER_ERROR, problem.clone()),
            Self::Blocked(reason, message) => (*reason, message.clone()),
            Self::Unsure | Self::Cluster(_) => return,
        };
        cx.set_condition(conditions, type_, false, reason, &message);
    }

    /// The end of the run. An error is retried with the engine's backoff.
    pub(super) fn retry(self) -> Result<Action> {
        match self {
            Self::Unsure => Ok(Action::requeue_after(SOON)),
            _ if !self.is_passing() => Ok(Action::requeue_after(SLOW)),
            Self::Cloud(action, error) => Err(format!("{action} failed: {error}").into()),
            Self::Unanswered(problem) | Self::Blocked(_, problem) => Err(problem.into()),
            Self::Cluster(error) => Err(error),
        }
    }
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Cluster(error)
    }
}
