use std::{error::Error as StdError, fmt};

use decklog_actors::TOO_LONG;
use decklog_store::{Response, with_causes};
use kube::core::Status;

/// The result of a handler, or of one of its steps.
pub type Result<T, E = Error> = std::result::Result<T, E>;

type Cause = Box<dyn StdError + Send + Sync>;

/// Why a run failed. `?` makes one from any error or string.
///
/// The run is retried with backoff, unless the error is [terminal](Self::terminal).
pub struct Error {
    cause: Cause,
    is_terminal: bool,
}

/// A request that the API server refused.
#[derive(Debug, thiserror::Error)]
#[error("cannot {request}: {} ({})", status.message, status.code)]
struct Refusal {
    request: String,
    status: Status,
}

/// A request that got no answer.
#[derive(Debug, thiserror::Error)]
#[error("no answer to {request}: {reason}")]
struct Unanswered {
    request: String,
    reason: String,
}

impl Error {
    /// An error that a retry cannot mend, such as an invalid spec. The key runs again only when something triggers it.
    pub fn terminal(error: impl Into<Self>) -> Self {
        Self { is_terminal: true, ..error.into() }
    }

    pub(crate) fn refused(request: &impl fmt::Display, response: &Response) -> Self {
        let plain = || Status { message: response.body.trim().chars().take(200).collect(), ..Status::default() };
        let status = serde_json::from_str(&response.body).unwrap_or_else(|_| plain()).with_code(response.status);
        Refusal { request: request.to_string(), status }.into()
    }

    pub(crate) fn unanswered(request: &impl fmt::Display, reason: String) -> Self {
        Unanswered { request: request.to_string(), reason }.into()
    }

    /// Whether a response was past the limit for one.
    pub(crate) fn is_too_long(&self) -> bool {
        self.downcast_ref::<Unanswered>().is_some_and(|unanswered| unanswered.reason == TOO_LONG)
    }

    /// Whether it was made with [`Self::terminal`].
    pub fn is_terminal(&self) -> bool {
        self.is_terminal
    }

    /// The API server's answer, if it refused a request.
    pub fn status(&self) -> Option<&Status> {
        self.downcast_ref::<Refusal>().map(|refusal| &refusal.status)
    }

    /// Whether the API server has no such object.
    pub fn is_not_found(&self) -> bool {
        self.status().is_some_and(|status| status.code == 404)
    }

    /// Whether the object already exists, has changed since it was read, or fails a precondition.
    pub fn is_conflict(&self) -> bool {
        self.status().is_some_and(|status| status.code == 409)
    }

    /// The error that this was made from, if it has that type.
    pub fn downcast_ref<E: StdError + 'static>(&self) -> Option<&E> {
        self.cause.downcast_ref()
    }
}

impl<E: Into<Cause>> From<E> for Error {
    fn from(cause: E) -> Self {
        Self { cause: cause.into(), is_terminal: false }
    }
}

/// One line, with every cause that the line does not already give.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&with_causes(&*self.cause))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
