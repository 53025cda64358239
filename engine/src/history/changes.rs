//! Every change to some objects, with the state before it.

use std::{collections::BTreeMap, sync::Arc};

use decklog_store::{
    CacheId, Entry, Error, Form, Key, Kind, Object, Position, Record, State, Via,
    diff::{self, FieldChange},
    journal::{History, Item},
    storage::Storage,
};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::Filter;

/// A change to an object.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Change {
    /// Which of the journals has it.
    pub(crate) journal: usize,
    /// Where.
    pub(crate) position: Position,
    /// When the engine saw it.
    pub(crate) time: Timestamp,
    /// The object's kind.
    #[serde(serialize_with = "kind_name")]
    pub(crate) kind: Kind,
    /// The object.
    pub(crate) key: Key,
    /// What happened to it.
    pub(crate) event: Event,
    /// The fields that a question is about.
    pub(crate) fields: Vec<FieldChange>,
    /// The state before, unless there was none.
    #[serde(skip)]
    pub(crate) old: Option<Arc<Object>>,
    /// The state after, or the last of a removed object.
    #[serde(skip)]
    pub(crate) latest: Arc<Object>,
    /// How much of the object the cache keeps.
    #[serde(skip)]
    pub(crate) form: Form,
    /// When the engine saw the state before.
    #[serde(skip)]
    pub(super) old_seen: Option<Timestamp>,
    #[serde(skip)]
    pub(super) via: Via,
    #[serde(skip)]
    pub(super) has_omissions: bool,
}

/// What happened to an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Event {
    /// It was already there when the journal first saw its kind.
    Existed,
    /// It was created.
    Created,
    /// It was updated.
    Updated,
    /// It was deleted, or left the watch's selector.
    Removed,
}

impl Change {
    /// Every field that differs, whatever was asked about.
    pub(crate) fn all_fields(&self) -> Vec<FieldChange> {
        let old = self.old.as_ref().map(|old| old.stored_value()).unwrap_or_default();
        let new = if self.event == Event::Removed { Value::Null } else { self.latest.stored_value() };
        let (old, mut new) = (diff::leaves(&old), diff::leaves(&new));
        let change = |field, old: Option<&Value>, new: Option<&Value>| FieldChange {
            field,
            old: old.cloned(),
            new: new.cloned(),
        };
        let mut fields: Vec<_> = old
            .into_iter()
            .map(|(field, old)| (new.remove(&field), field, old))
            .map(|(new, field, old)| change(field, Some(old), new))
            .collect();
        fields.extend(new.into_iter().map(|(field, new)| change(field, None, Some(new))));
        fields.retain(|change| change.old != change.new && !change.field.is_empty() && !change.is_bookkeeping());
        fields
    }

    /// The same with the fields of an update filled in.
    pub(crate) fn with_fields(self) -> Self {
        Self { fields: if self.event == Event::Updated { self.all_fields() } else { Vec::new() }, ..self }
    }
}

/// Gives the objects that a journal starts out with as having existed, and then each change.
///
/// Two caches of one kind each give their own.
pub(crate) struct Changes {
    history: History,
    filter: Filter,
    initial: std::vec::IntoIter<Entry>,
    /// Each object's last state, and when that was seen unless the journal started out with it.
    known: BTreeMap<(CacheId, Key), (Arc<Object>, Option<Timestamp>)>,
    has_gaps: bool,
    /// When the journal begins, if retention or an export has removed what came before.
    cut_at: Option<Timestamp>,
}

/// How long before its change is seen a write may have been sent, since watches lag.
pub(super) const LAG: jiff::SignedDuration = jiff::SignedDuration::from_secs(120);

impl Changes {
    /// For the objects and the time range of a filter.
    pub(crate) fn open(journal: Arc<dyn Storage>, filter: &Filter) -> Result<Self, Error> {
        let filter = Filter { run: None, ..filter.clone() };
        let mut history = filter.open(journal, filter.focus())?;
        filter.until.inspect(|until| history.end_at(*until));
        let initial = history.state().objects().collect::<Vec<_>>().into_iter();
        let (oldest, time) = history.oldest()?;
        let cut_at = (oldest > 1).then_some(time);
        Ok(Self { history, filter, initial, known: BTreeMap::new(), has_gaps: false, cut_at })
    }

    pub(super) fn state(&self) -> &State {
        self.history.state()
    }

    fn change(&mut self, Entry { position, time, record, .. }: Entry, is_initial: bool) -> Option<Change> {
        self.has_gaps |= matches!(record, Record::Gap(_));
        let is_removed = matches!(record, Record::Removed { .. });
        let (Record::Changed { cache, object, via } | Record::Removed { cache, object, via }) = record else {
            return None;
        };
        let state = self.history.state();
        let cache = state.cache(cache).filter(|cache| self.filter.covers(&cache.scope().kind, object.key()))?;
        let (id, seen) = ((cache.id(), object.key().clone()), (!is_initial).then_some(time));
        let (old, old_seen) =
            if is_removed { self.known.remove(&id) } else { self.known.insert(id, (object.clone(), seen)) }.unzip();
        let event = match &old {
            _ if is_removed => Event::Removed,
            Some(old) if old.version() == object.version() && old.stored_json() == object.stored_json() => return None,
            Some(_) => Event::Updated,
            None if is_initial || cache.binding().is_none() => Event::Existed,
            None => Event::Created,
        };
        Some(Change {
            journal: 0,
            position,
            time,
            kind: cache.scope().kind.clone(),
            key: object.key().clone(),
            event,
            fields: Vec::new(),
            old,
            latest: object,
            form: cache.scope().form.clone(),
            old_seen: old_seen.flatten(),
            via,
            has_omissions: self.has_gaps
                || state.is_trimmed()
                || self.cut_at.is_some_and(|cut| time.duration_since(cut) <= LAG),
        })
    }
}

impl Iterator for Changes {
    type Item = Result<Change, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let change = match self.initial.next() {
                Some(entry) => self.change(entry, true),
                None => match self.history.next()? {
                    Ok(Item::Entry(entry)) => self.change(entry, false),
                    Ok(Item::Damage(_)) => {
                        self.has_gaps = true;
                        None
                    }
                    Err(error) => return Some(Err(error)),
                },
            };
            if change.is_some() {
                return change.map(Ok);
            }
        }
    }
}

pub(super) fn kind_name<S: serde::Serializer>(kind: &Kind, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(kind.name())
}
