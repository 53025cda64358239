use std::io;

use crate::journal::FORMAT;

/// Why a state directory or a journal cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The storage refused an operation.
    #[error("cannot {step} {place}: {cause}")]
    Io {
        /// What was tried.
        step: &'static str,
        /// The file or folder.
        place: String,
        /// The operating system's reason.
        cause: io::Error,
    },
    /// The place holds no journal.
    #[error("{0} is not a Decklog journal; give a state directory or an exported file")]
    NoJournal(String),
    /// One journal is needed, and an exported file has more.
    #[error("{0} holds the journals of several replicas, and one is needed here; name it as {0}#1, {0}#2 and so on")]
    SeveralJournals(String),
    /// A later release wrote the journal.
    #[error("{place} has journal format {found}, and this build reads format {FORMAT}; use a newer build")]
    NewerFormat {
        /// The file.
        place: String,
        /// Its format version.
        found: u32,
    },
    /// Another engine has the state directory.
    #[error("the state directory {0} is held by another engine; stop that one or choose another directory")]
    Held(String),
    /// The journal was sealed with another key.
    #[error("the key does not open the journal in {0}; give the key that it was sealed with, or none")]
    WrongKey(String),
}

impl Error {
    /// Names the step and the place of an I/O error.
    pub fn io(step: &'static str, place: impl ToString) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { step, place: place.to_string(), cause }
    }
}
