//! What the journal holds. Variants and fields are stored by their order: add at the end.

use std::sync::Arc;

use jiff::{Timestamp, fmt::serde::timestamp::microsecond};
use serde::{Deserialize, Serialize};

use crate::{
    Applied, ApplyId, CacheId, Deletion, Delivery, Kept, Key, Name, Object, Outcome, RunId, RunStart, Schedule, Scope,
    Sealed, SealingKey, Selector, Step,
    cache::Overlay,
    journal::codec,
    object::{Dictionary, Update},
};

/// A record's number in its journal. The first is 1.
pub type Position = u64;

/// A record with its place in the journal.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// Its number.
    pub position: Position,
    /// When it was made.
    #[serde(with = "microsecond::required")]
    pub time: Timestamp,
    /// What happened.
    pub record: Record,
    /// The record with its withheld values, if it has any and the engine had a key.
    pub sealed: Option<Sealed>,
}

/// Something that the engine saw or did.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Record {
    /// An engine started. Every cache is unconfirmed until its next sync.
    Started(Arc<Start>),
    /// An engine stopped cleanly.
    Stopped,
    /// The records before this one are missing, for this reason.
    Gap(String),
    /// The last record of a checkpoint, which holds the state as of this position.
    Checkpoint,
    /// A cluster other than the local one became known.
    Joined(Name),
    /// A cluster was removed.
    Left(Name),
    /// A cache was made. Its id is this record's position.
    Opened {
        /// Its cluster.
        cluster: Name,
        /// Its scope.
        scope: Arc<Scope>,
    },
    /// A cache was dropped.
    Closed(CacheId),
    /// A cache's objects are compressed with this dictionary from here on.
    Trained {
        /// The cache.
        cache: CacheId,
        /// The dictionary.
        dictionary: Arc<Dictionary>,
    },
    /// An object was created or changed.
    Changed {
        /// The cache.
        cache: CacheId,
        /// Its new state.
        object: Arc<Object>,
        /// How the engine learnt of it.
        via: Via,
    },
    /// How most `Changed` records are stored. A reader meets one only if the version before it was lost.
    Updated {
        /// The cache.
        cache: CacheId,
        /// What is new since the version in the cache.
        update: Update,
        /// How the engine learnt of it.
        via: Via,
    },
    /// An object was deleted, or left the cache's scope.
    Removed {
        /// The cache.
        cache: CacheId,
        /// Its last known state.
        object: Arc<Object>,
        /// How the engine learnt of it.
        via: Via,
    },
    /// A consistent list confirmed a cache. Its differences are the records just before.
    Synced {
        /// The cache.
        cache: CacheId,
        /// The last position before the list was asked for.
        began: Position,
        /// The list's resourceVersion.
        version: String,
        /// What the contents are valid for.
        binding: Binding,
    },
    /// A response showed something that the watch has yet to deliver.
    Overlaid {
        /// The cache.
        cache: CacheId,
        /// The object.
        key: Key,
        /// What readers see in place of the watched state.
        overlay: Overlay,
    },
    /// A key's timers or failure count changed.
    Scheduled {
        /// The controller.
        controller: Name,
        /// The key.
        key: Key,
        /// The new schedule.
        schedule: Schedule,
    },
    /// A controller has to hear of a deletion.
    DeletionPending {
        /// The controller.
        controller: Name,
        /// The deletion.
        deletion: Deletion,
    },
    /// A controller has handled a deletion, or a standby has had to let go of it.
    Settled {
        /// The controller.
        controller: Name,
        /// The deleted object.
        key: Key,
        /// Its UID.
        uid: String,
    },
    /// A handler was called.
    RunStarted(Box<RunStart>),
    /// A step of a run.
    Step {
        /// The run, or nothing if the host service took the step.
        run: Option<RunId>,
        /// The step.
        step: Box<Step>,
    },
    /// A handler returned or was cancelled.
    RunEnded {
        /// The run.
        run: RunId,
        /// How it ended.
        outcome: Outcome,
    },
    /// An export left out the records since the one before, up to and including this position.
    Omitted,
    /// An export kept only these objects.
    Trimmed(Arc<Kept>),
    /// The engine became the leader, under this identity.
    Elected(String),
    /// The engine is not the leader, for this reason.
    Standby(String),
    /// A controller was removed and has not come back, so its pending work is dropped.
    Retired(Name),
    /// A controller's predicate dropped a deletion that was pending for it.
    Dismissed {
        /// The controller.
        controller: Name,
        /// The deleted object.
        key: Key,
        /// Its UID.
        uid: String,
    },
    /// A key has a trigger that no run has finished with, or no longer has. Only a controller whose predicates may
    /// hide an object from its start records this.
    Triggered {
        /// The controller.
        controller: Name,
        /// The key.
        key: Key,
        /// Whether it has one.
        is_pending: bool,
    },
    /// Such a controller has turned every change before this record into triggers.
    Routed(Name),
    /// What a field manager last applied to an object.
    Applied {
        /// The object and the manager.
        id: ApplyId,
        /// Nothing while another apply is on its way.
        applied: Option<Arc<Applied>>,
    },
    /// What a reader makes of a record that a later version added. No engine records it.
    Unknown,
}

impl Record {
    /// The object that it is about, if it is about one.
    pub fn key(&self) -> Option<&Key> {
        match self {
            Self::Changed { object, .. } | Self::Removed { object, .. } => Some(object.key()),
            Self::Updated { update, .. } => Some(update.key()),
            Self::Overlaid { key, .. }
            | Self::Scheduled { key, .. }
            | Self::Settled { key, .. }
            | Self::Dismissed { key, .. }
            | Self::Triggered { key, .. } => Some(key),
            Self::Applied { id, .. } => Some(&id.key),
            Self::DeletionPending { deletion, .. } => Some(deletion.last.key()),
            Self::RunStarted(start) => Some(&start.key),
            Self::Step { step, .. } => step.request().map(|request| &request.key),
            _ => None,
        }
    }

    /// The objects that it holds.
    pub fn objects(&self) -> impl Iterator<Item = &Arc<Object>> {
        let objects = match self {
            Self::Changed { object, .. }
            | Self::Removed { object, .. }
            | Self::Overlaid { overlay: Overlay::Present(object), .. } => [Some(object), None],
            Self::DeletionPending { deletion, .. } => [Some(&deletion.last), None],
            Self::RunStarted(start) => start.delivery.as_ref().map(Delivery::objects).unwrap_or_default(),
            _ => [None, None],
        };
        objects.into_iter().flatten()
    }

    /// Makes its objects hold nothing of any other.
    pub fn detach_objects(&mut self) {
        let detach = |object: &mut Arc<Object>| *object = Arc::new(object.alone());
        match self {
            Self::Changed { object, .. }
            | Self::Removed { object, .. }
            | Self::Overlaid { overlay: Overlay::Present(object), .. }
            | Self::DeletionPending { deletion: Deletion { last: object, .. }, .. } => detach(object),
            Self::RunStarted(start) => match &mut start.delivery {
                Some(Delivery::Created(object) | Delivery::Deleted(Deletion { last: object, .. })) => detach(object),
                Some(Delivery::Updated { old, new }) => [old, new].into_iter().for_each(detach),
                Some(Delivery::Generic(_)) | None => {}
            },
            _ => {}
        }
    }

    /// The record for [`Entry::sealed`], unless it is too large to share a block with its withheld form.
    pub fn sealed(&self, key: &SealingKey) -> Option<Sealed> {
        let mut clear = Vec::new();
        codec::encode(self, &mut clear);
        (clear.len() <= crate::object::MAX_BYTES).then(|| key.seal(&clear))
    }

    /// The cache whose contents it changes.
    pub fn cache(&self) -> Option<CacheId> {
        match self {
            Self::Changed { cache, .. }
            | Self::Updated { cache, .. }
            | Self::Removed { cache, .. }
            | Self::Overlaid { cache, .. } => Some(*cache),
            _ => None,
        }
    }
}

impl Entry {
    /// An entry with nothing sealed.
    pub fn new(position: Position, time: Timestamp, record: Record) -> Self {
        Self { position, time, record, sealed: None }
    }

    /// The record with its withheld values, if they were sealed with this key.
    pub fn unsealed(&self, key: &SealingKey) -> Option<Record> {
        codec::decode(&mut key.open(self.sealed.as_ref()?)?.as_slice())
    }

    /// The run that it is part of.
    pub fn run(&self) -> Option<RunId> {
        match self.record {
            Record::RunStarted(_) => Some(self.position),
            Record::Step { run, .. } => run,
            Record::RunEnded { run, .. } => Some(run),
            _ => None,
        }
    }
}

/// What an engine was started with, which is all that replay needs to build its app again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Start {
    /// The app's name.
    pub app: String,
    /// The app's version.
    pub version: String,
    /// The app's configuration as JSON, without its sensitive values.
    pub config: String,
    /// The whole configuration, if the engine had a key.
    pub sealed_config: Option<Sealed>,
    /// The namespaces that the engine was confined to. Empty for all.
    pub namespaces: Vec<String>,
    /// The labels that each controller's own objects had to match.
    pub labels: Selector,
}

impl Start {
    /// The version that marks a history as imported.
    pub const IMPORT: &str = "import";

    /// Whether the history came from a file, which tells the order of its changes and not their times.
    pub fn is_import(&self) -> bool {
        self.version == Self::IMPORT
    }

    /// Whether the engine had another key than this.
    pub fn refuses(&self, key: &SealingKey) -> bool {
        self.sealed_config.as_ref().is_some_and(|sealed| key.open(sealed).is_none())
    }
}

/// How a change reached a cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Via {
    /// As a watch event.
    Watch,
    /// As a difference between the cache and a list.
    Sync,
}

/// What a cache's contents are valid for, besides its scope. A part that could not be read is absent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    /// The UID of the cluster's `kube-system` namespace.
    pub cluster: Option<String>,
    /// The hash of the kind's group and version in `/openapi/v3`.
    pub schema: Option<String>,
}
