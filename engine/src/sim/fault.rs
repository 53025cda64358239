//! What can go wrong.

use std::fmt;

use serde::{Serialize, Serializer};

/// A kind of fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// The process dies before a write leaves it.
    CrashBeforeWrite,
    /// The process dies once the server has taken a write.
    CrashAfterWrite,
    /// The process dies before an effect leaves it.
    CrashBeforeEffect,
    /// The process dies once an effect has happened.
    CrashAfterEffect,
    /// The process dies just before the script changes something.
    CrashBeforeChange,
    /// A crash takes the state directory with it.
    LostState,
    /// The leader dies or is cut off, and a standby with a state directory of its own takes over. A trial that has
    /// this fault runs two replicas under leader election.
    Failover,
    /// A watch holds back an event and those behind it.
    LaggingWatch,
    /// A watch's connection breaks.
    DroppedWatch,
    /// A watch ends with `410 Gone`.
    ExpiredWatch,
    /// A watch stays open and delivers nothing more.
    SilentWatch,
    /// A watch stalls and then expires, so that the states in between are never seen.
    MissedStates,
    /// The API server falls behind: every watch stalls, and lists time out.
    StaleServer,
    /// A replace or a patch gets `409 Conflict`.
    Conflict,
    /// A request gets `429 Too Many Requests`.
    Throttled,
    /// A request gets `500 Internal Server Error`.
    ServerError,
    /// A write succeeds, and its answer is a broken connection, a `504` or silence.
    LostWriteAnswer,
    /// An effect happens, and its answer is a [timeout](super::Scenario::timeout_error) or silence.
    LostEffectAnswer,
    /// An effect does not happen, and fails just as when its answer is lost.
    LostEffect,
    /// A request, an effect or its answer is slow, which reorders runs.
    Delay,
    /// A fault that a model offers through [`Outside::fault`](super::Outside::fault).
    Outside(&'static str),
}

impl Fault {
    pub(super) fn is_crash(self) -> bool {
        self <= Self::CrashBeforeChange
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::CrashBeforeWrite => "crash before a write",
            Self::CrashAfterWrite => "crash after a write",
            Self::CrashBeforeEffect => "crash before an effect",
            Self::CrashAfterEffect => "crash after an effect",
            Self::CrashBeforeChange => "crash before a user's change",
            Self::LostState => "lost state directory",
            Self::Failover => "failover",
            Self::LaggingWatch => "lagging watch",
            Self::DroppedWatch => "dropped watch",
            Self::ExpiredWatch => "expired watch",
            Self::SilentWatch => "silent watch",
            Self::MissedStates => "missed states",
            Self::StaleServer => "stale API server",
            Self::Conflict => "409 conflict",
            Self::Throttled => "429 too many requests",
            Self::ServerError => "500 server error",
            Self::LostWriteAnswer => "lost answer to a write",
            Self::LostEffectAnswer => "lost answer to an effect",
            Self::LostEffect => "lost effect",
            Self::Delay => "delay",
            Self::Outside(name) => name,
        })
    }
}

impl Serialize for Fault {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// One fault at one moment. Naming the moment by its step keeps it in place when other faults are taken away.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Injection {
    /// What goes wrong.
    pub fault: Fault,
    /// The step that it hits, such as `patch websites default/shop status` or `effect zone`.
    pub step: String,
    /// Which occurrence of that step, from 1.
    pub occurrence: u32,
}

impl fmt::Display for Injection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} (occurrence {})", self.fault, self.step, self.occurrence)
    }
}
