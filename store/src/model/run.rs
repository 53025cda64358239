//! What the journal says about one run: why it started, its steps and its outcome.

use std::{fmt, sync::Arc, time::Duration};

use jiff::{Timestamp, fmt::serde::timestamp::microsecond};
use serde::{Deserialize, Serialize};

use crate::{CacheId, Deletion, Key, Kind, Name, Object, Position, Scope, Selector};

/// A run is known by the position of its start.
pub type RunId = Position;

/// The start of a run. Its object is the one that the cache held at this position.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunStart {
    /// The controller.
    pub controller: Name,
    /// The controller's kind.
    pub kind: Kind,
    /// The key.
    pub key: Key,
    /// Everything that was coalesced into this run.
    pub triggers: Vec<Trigger>,
    /// The event that the run is to handle, for a controller that takes events one by one.
    pub delivery: Option<Delivery>,
}

/// A reason for a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Trigger {
    /// An object was created, changed or removed.
    Change {
        /// The object's kind.
        kind: Kind,
        /// The object.
        key: Key,
        /// Where the journal has the change.
        position: Position,
    },
    /// The controller started, and runs every object once.
    Start,
    /// The last run asked to be run again.
    Requeue,
    /// The last run failed.
    Retry,
    /// A run or the host enqueued the key. The position is that step's, unless the key waited for a timer.
    Enqueued(Option<Position>),
    /// The controller's periodic resync.
    Resync,
    /// A cluster joined or left.
    Cluster(Name),
    /// Work was left over from the run before or from before a restart.
    Pending,
    /// This many more triggers, past the number that a run lists.
    More(u64),
    /// An event came from an outside stream.
    Outside,
}

impl Trigger {
    /// The object that changed, if that is the reason.
    pub fn object(&self) -> Option<(&Kind, &Key)> {
        if let Self::Change { kind, key, .. } = self { Some((kind, key)) } else { None }
    }
}

/// One event, for a controller that takes them in order instead of coalesced.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Delivery {
    /// An object appeared, or was there when the controller started.
    Created(Arc<Object>),
    /// An object changed.
    Updated {
        /// Its state before.
        old: Arc<Object>,
        /// Its state after.
        new: Arc<Object>,
    },
    /// An object left the cache.
    Deleted(Deletion),
    /// An event from an outside stream, as JSON.
    Generic(String),
}

impl Delivery {
    /// The states of the object that it carries.
    pub fn objects(&self) -> [Option<&Arc<Object>>; 2] {
        match self {
            Self::Created(object) | Self::Deleted(Deletion { last: object, .. }) => [Some(object), None],
            Self::Updated { old, new } => [Some(old), Some(new)],
            Self::Generic(_) => [None, None],
        }
    }
}

/// Something that a run learnt or did through its context.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    /// A cache read. It saw the caches as they were at this position.
    Read(Query),
    /// The keys that the index query before it found.
    Found(Vec<Key>),
    /// A reading of the clock.
    Clock(#[serde(with = "microsecond::required")] Timestamp),
    /// A random number.
    Random(u64),
    /// A decision.
    Call(Call),
    /// The answer to a call, at the moment when the handler took it.
    Answer {
        /// The call's position.
        call: Position,
        /// The answer.
        answer: Answer,
    },
    /// A look at whether a kind's caches in a cluster were being kept current.
    Availability {
        /// The kind.
        kind: Kind,
        /// The cluster.
        cluster: Name,
        /// What it found.
        found: Availability,
    },
    /// What became of a Kubernetes Event that the run wanted to publish.
    Event {
        /// A hash of all that it says.
        fingerprint: u64,
        /// What to write. Nothing if it was held back.
        series: Option<Series>,
    },
    /// What the API server warned of, in the answer that follows. The handler does not see it.
    Warning(String),
}

/// Identical Kubernetes Events, which are one object in the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Series {
    /// Ends the object's name.
    pub id: u64,
    /// When the first happened.
    #[serde(with = "microsecond::required")]
    pub began: Timestamp,
    /// How many have happened.
    pub count: u32,
}

/// Whether a kind can be read from the cache of a cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Availability {
    /// It can.
    Ready,
    /// The cluster has just joined or changed, and has yet to answer.
    #[default]
    Syncing,
    /// The cluster answers, and does not serve the kind.
    LacksKind,
    /// The cluster does not answer or refuses, for this reason.
    Unreachable(String),
}

impl fmt::Display for Availability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ready => f.write_str("the cluster is ready"),
            Self::Syncing => f.write_str("the cluster has not been synced"),
            Self::LacksKind => f.write_str("the cluster does not serve the kind"),
            Self::Unreachable(reason) => write!(f, "the cluster is unreachable: {reason}"),
        }
    }
}

impl Step {
    /// The request, if it is one.
    pub fn request(&self) -> Option<&Request> {
        if let Self::Call(Call::Request(request)) = self { Some(request) } else { None }
    }
}

/// A question to the caches.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Query {
    /// For objects.
    Objects {
        /// Their kind.
        kind: Kind,
        /// Their cluster.
        cluster: Name,
        /// Which of them.
        select: Select,
    },
    /// For the names of the clusters that have joined.
    Clusters,
}

/// Which objects a query asks for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Select {
    /// One.
    Key(Key),
    /// Those that match.
    List {
        /// One namespace, or all.
        namespace: Option<String>,
        /// The label selector.
        labels: Selector,
    },
    /// Those that an index files under a value.
    Index {
        /// The index.
        name: String,
        /// The value.
        value: String,
    },
}

/// A decision of a run, which replay compares.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Call {
    /// A request to an API server.
    Request(Request),
    /// A call of a service.
    Effect {
        /// The effect's name.
        name: String,
        /// Its input as JSON.
        input: String,
    },
    /// A wait.
    Sleep(Duration),
    /// A trigger for a key. It has an answer only if there is no such controller.
    Enqueue {
        /// The controller that is to run.
        controller: Name,
        /// The key.
        key: Key,
        /// How much later.
        after: Duration,
    },
}

/// A request to an API server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    /// What to do.
    pub verb: Verb,
    /// The kind.
    pub kind: Kind,
    /// The object. A list has an empty name, and an empty namespace if it spans them all.
    pub key: Key,
    /// The subresource, such as `status`.
    pub subresource: Option<String>,
    /// The query parameters, not yet encoded.
    pub parameters: Vec<(String, String)>,
    /// The JSON body, or nothing.
    pub body: String,
}

impl Request {
    /// A request with no subresource, parameters or body.
    pub fn new(verb: Verb, kind: Kind, key: Key) -> Self {
        Self { verb, kind, key, subresource: None, parameters: Vec::new(), body: String::new() }
    }

    /// The same with one more query parameter.
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.parameters.push((name.into(), value.to_string()));
        self
    }

    /// Whether the server is only asked what it would do.
    pub fn is_dry_run(&self) -> bool {
        self.parameters.iter().any(|(name, _)| name == "dryRun")
    }

    /// Whether it can change the cluster.
    pub fn is_write(&self) -> bool {
        !matches!(self.verb, Verb::Get | Verb::List) && !self.is_dry_run()
    }
}

/// What a request does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verb {
    /// Reads one object.
    Get,
    /// Reads a page of objects.
    List,
    /// Makes an object.
    Create,
    /// Replaces an object.
    Replace,
    /// Changes part of an object.
    Patch(PatchKind),
    /// Deletes an object.
    Delete,
}

/// The language of a patch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PatchKind {
    /// RFC 6902.
    Json,
    /// RFC 7386.
    Merge,
    /// Kubernetes' strategic merge.
    Strategic,
    /// Server-side apply.
    Apply,
}

/// How a call ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    /// The API server answered.
    Response(Response),
    /// An effect's output as JSON.
    Returned(String),
    /// An effect's error as JSON.
    Failed(String),
    /// A sleep is over.
    Woke,
    /// No answer came, for this reason. The call may have taken effect.
    Lost(String),
    /// The write was not sent, since it would have changed nothing. The handler got the object as it was.
    Unchanged(Current),
}

/// Where the engine found an object that a write would not have changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Current {
    /// In this cache, as it was at the position of the answer.
    Cached(CacheId),
    /// In the response to a live read.
    Fetched(Response),
}

/// An API server's answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Response {
    /// The HTTP status.
    pub status: u16,
    /// How long the server asked to be left alone.
    pub retry_after: Option<Duration>,
    /// The body.
    pub body: String,
}

impl Response {
    /// A successful response with this JSON.
    pub fn ok(json: &[u8]) -> Self {
        Self { status: 200, retry_after: None, body: String::from_utf8_lossy_owned(json.to_vec()) }
    }

    /// Whether the status is 2xx.
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }
}

/// How a run ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    /// There is nothing more to do until something changes.
    Done,
    /// The handler asked to be run again after this long.
    Requeue(Duration),
    /// The handler failed, and is retried with backoff.
    Failed(String),
    /// The handler failed in a way that a retry cannot mend.
    Terminal(String),
    /// The handler panicked, and is retried with backoff.
    Panicked(String),
    /// The handler was cancelled at its timeout, and is retried with backoff.
    TimedOut,
    /// The engine stopped first.
    Interrupted,
}

impl Outcome {
    /// The same with its message cut to 16 KiB, since the journal keeps one for every failed run.
    pub fn shortened(self) -> Self {
        self.map_message(|message| message[..message.floor_char_boundary(16 << 10)].into())
    }

    /// The same with another message, if it has one.
    pub fn map_message(mut self, change: impl FnOnce(String) -> String) -> Self {
        if let Self::Failed(message) | Self::Terminal(message) | Self::Panicked(message) = &mut self {
            *message = change(std::mem::take(message));
        }
        self
    }

    /// Whether the run has to be done again.
    pub fn needs_retry(&self) -> bool {
        !matches!(self, Self::Done | Self::Requeue(_) | Self::Terminal(_))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Done => f.write_str("done"),
            Self::Requeue(after) => write!(f, "requeue after {after:?}"),
            Self::Failed(message) => write!(f, "failed: {message}"),
            Self::Terminal(message) => write!(f, "failed for good: {message}"),
            Self::Panicked(message) => write!(f, "panicked: {message}"),
            Self::TimedOut => f.write_str("timed out"),
            Self::Interrupted => f.write_str("interrupted"),
        }
    }
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Change { kind, key, position } => write!(f, "{kind} {key} (#{position})"),
            Self::Start => f.write_str("start"),
            Self::Requeue => f.write_str("requeue"),
            Self::Retry => f.write_str("retry"),
            Self::Enqueued(Some(position)) => write!(f, "enqueued (#{position})"),
            Self::Enqueued(None) => f.write_str("enqueued"),
            Self::Resync => f.write_str("resync"),
            Self::Cluster(name) => write!(f, "cluster {name}"),
            Self::Pending => f.write_str("pending work"),
            Self::Outside => f.write_str("outside event"),
            Self::More(count) => write!(f, "{count} more"),
        }
    }
}

impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self::Objects { kind, cluster, select } = self else { return f.write_str("the clusters") };
        match select {
            Select::Key(key) => return write!(f, "{kind} {key}"),
            Select::List { namespace, labels } => {
                let labels = labels.clone();
                write!(f, "every {}", Scope { namespace: namespace.clone(), labels, ..Scope::all(kind.clone()) })?;
            }
            Select::Index { name, value } => write!(f, "every {kind} with {name} {value:?}")?,
        }
        if cluster.is_empty() { Ok(()) } else { write!(f, " of cluster {cluster}") }
    }
}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Get => "get",
            Self::List => "list",
            Self::Create => "create",
            Self::Replace => "replace",
            Self::Patch(PatchKind::Apply) => "apply",
            Self::Patch(_) => "patch",
            Self::Delete => "delete",
        })
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.verb, self.kind, self.key)?;
        self.subresource.iter().try_for_each(|subresource| write!(f, " {subresource}"))
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Request(request) => request.fmt(f),
            Self::Effect { name, .. } => write!(f, "effect {name}"),
            Self::Sleep(_) => f.write_str("sleep"),
            Self::Enqueue { controller, key, .. } => write!(f, "enqueue {key} for {controller}"),
        }
    }
}
