//! How a call fails, and what that calls for.

use serde::{Deserialize, Serialize};

/// A failed call. Its text holds no credentials, and is the same each time that the call fails in the same way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum CloudError {
    /// The call had no effect.
    #[error("{code}: {message}")]
    Refused {
        /// EC2's code, such as `AddressLimitExceeded`.
        code: String,
        /// Its explanation.
        message: String,
    },
    /// No answer came, or the server failed. The call may have taken effect.
    #[error("{0}")]
    Unknown(String),
}

impl CloudError {
    /// A refusal, less what must not or need not be kept of its message.
    pub fn refused(code: &str, message: &str) -> Self {
        const OF_CREDENTIALS: [&str; 5] = ["Auth", "Signature", "Token", "AccessKey", "Credential"];
        // These may quote the signed request, with its key and session token.
        let message = match OF_CREDENTIALS.iter().any(|word| code.contains(word)) {
            true => "the AWS credentials are missing, wrong or expired",
            // What follows differs with each request.
            false => message.split(" Encoded authorization failure message").next().unwrap_or_default(),
        };
        Self::Refused { code: code.into(), message: message.into() }
    }

    /// Whether something that the call named does not exist, or not yet. A missing VPC is a wrong flag instead.
    pub fn is_not_found(&self) -> bool {
        self.code().is_some_and(|code| code.ends_with(".NotFound") && code != "InvalidVpcID.NotFound")
    }

    /// Whether the call was based on a read that is out of date.
    pub fn is_stale(&self) -> bool {
        self.is_not_found()
            || self.code().is_some_and(|code| {
                code.ends_with(".Duplicate")
                    || matches!(code, "Resource.AlreadyAssociated" | "DependencyViolation" | "InvalidIPAddress.InUse")
            })
    }

    /// Whether the same call may well succeed in a moment.
    pub fn is_transient(&self) -> bool {
        self.code().is_none_or(|code| matches!(code, "RequestLimitExceeded" | "Throttling" | "IncorrectInstanceState"))
    }

    /// The code of a refusal.
    pub fn code(&self) -> Option<&str> {
        if let Self::Refused { code, .. } = self { Some(code) } else { None }
    }
}
