//! What the engine remembers of a server-side apply, in order not to repeat it.

use serde::{Deserialize, Serialize};

use crate::{Key, Name};

/// The first half of a SHA-256. It never covers a withheld value, which could otherwise be guessed from it.
pub type Digest = [u8; 16];

/// One field manager's share of one object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ApplyId {
    /// The object.
    pub key: Key,
    /// Its resource, such as `deployments.apps` or `deployments.apps/status`.
    pub resource: Name,
    /// The field manager. For a write that is not an apply, its verb follows in brackets.
    pub manager: Name,
}

/// An apply, and what the server made of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Applied {
    /// Of the request as it was sent.
    pub request: Digest,
    /// Of the request with its members in order.
    pub sorted_request: Digest,
    /// The object that it made.
    pub result: ApplyResult,
}

/// A state of an object, as far as one apply is concerned.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApplyResult {
    /// The object's UID.
    pub uid: String,
    /// Its resourceVersion.
    pub version: String,
    /// Of all in the object that the request could have set.
    pub content: Digest,
    /// Of the labels and annotations that the request does not name.
    pub other_metadata: Digest,
}
