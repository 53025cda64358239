//! Finds a change and what it changed.

use std::{cmp::Ordering, collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::Question;
use crate::{
    CacheId, Entry, Error, Form, Key, Kind, LOCAL, Object, Position, Record, Trigger, Via,
    diff::{self, FieldChange},
    journal::{Focus, History, Item, Moment},
    query::{Filter, QueryError, objects::caches},
    storage::Storage,
};

/// A change to an object.
#[derive(Clone, Debug, Serialize)]
pub struct ChangeLink {
    /// Which of the journals has it.
    pub journal: usize,
    /// Where.
    pub position: Position,
    /// When the engine saw it.
    pub time: Timestamp,
    /// The object's kind.
    #[serde(serialize_with = "super::kind_name")]
    pub kind: Kind,
    /// The object.
    pub key: Key,
    /// What happened to it.
    pub event: Event,
    /// The fields that changed: those asked about, or else all of an update's.
    pub fields: Vec<FieldChange>,
    #[serde(skip)]
    pub(super) old: Option<Arc<Object>>,
    #[serde(skip)]
    pub(super) latest: Arc<Object>,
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
pub enum Event {
    /// It was already there when the journal first saw its kind.
    Existed,
    /// It was created.
    Created,
    /// It was updated.
    Updated,
    /// It was deleted, or left the watch's selector.
    Removed,
}

impl ChangeLink {
    /// Every field that differs, whatever was asked about.
    pub(super) fn all_fields(&self) -> Vec<FieldChange> {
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

    pub(super) fn shares_a_value_with(&self, other: &Self) -> bool {
        let own = self.all_fields();
        other.fields.iter().any(|field| field.new.is_some() && own.iter().any(|own| own.new == field.new))
    }

    /// Orders what several replicas saw. One that only found the object there has seen no change.
    pub(super) fn compare(&self, other: &Self) -> Ordering {
        let rank = |link: &Self| {
            (link.event != Event::Existed, link.via == Via::Watch || link.event == Event::Removed, link.time)
        };
        let is_same = self.latest.uid() == other.latest.uid()
            && self.fields.iter().map(|f| &f.new).eq(other.fields.iter().map(|f| &f.new));
        if is_same { rank(self).cmp(&rank(other)) } else { (rank(self).0, self.time).cmp(&(rank(other).0, other.time)) }
    }
}

/// The last change that a question asks about.
pub(super) fn last(
    journal: &Arc<dyn Storage>,
    index: usize,
    question: &Question,
) -> Result<Option<ChangeLink>, QueryError> {
    let Question { target, field, at, .. } = question;
    let cluster = question.filter.cluster.clone().or(Some(LOCAL.into()));
    let filter = Filter { targets: vec![target.clone()], cluster, ..question.filter.clone() };
    let mut history = History::open_near(journal.clone(), Moment::START, filter.focus())?;
    history.end_at(*at);

    let mut last: BTreeMap<Key, (Form, ChangeLink)> = BTreeMap::new();
    each_change(&mut history, index, &|kind, key| filter.covers(kind, key), &mut |mut change, form| {
        if let Some(field) = field {
            change.fields = change.all_fields();
            change.fields.retain(|changed| diff::is_within(&changed.field, field));
        }
        // Another cache of the kind may have had the same change.
        let is_repeat = |(known_form, known): &(Form, ChangeLink)| {
            let is_same_object = known.latest.uid() == change.latest.uid();
            let is_no_newer = change.latest.version() <= known.latest.version() && change.event != Event::Removed;
            is_same_object && (change.event == Event::Existed || (is_no_newer && form <= *known_form))
        };
        if (field.is_none() || !change.fields.is_empty()) && !last.get(&change.key).is_some_and(is_repeat) {
            last.insert(change.key.clone(), (form, change));
        }
    })?;
    if last.len() > 1 {
        return Err(QueryError::ambiguous(target, last.keys()));
    }
    if last.is_empty() {
        caches(history.state(), target, &filter)?;
    }
    Ok(last.into_values().next().map(|(_, change)| if field.is_some() { change } else { with_fields(change) }))
}

pub(super) fn of_trigger(
    journal: &Arc<dyn Storage>,
    index: usize,
    trigger: &Trigger,
) -> Result<Option<ChangeLink>, Error> {
    let Trigger::Change { key, position, .. } = trigger else { return Ok(None) };
    let moment = Moment::Position(*position);
    let mut history = History::open_near(journal.clone(), moment.just_before(), Focus::on([key.name()]))?;
    history.end_at(moment);
    let mut found = None;
    each_change(&mut history, index, &|_, changed| changed == key, &mut |change, _| found = Some(change))?;
    Ok(found.filter(|change| change.position == *position).map(with_fields))
}

fn with_fields(change: ChangeLink) -> ChangeLink {
    ChangeLink { fields: if change.event == Event::Updated { change.all_fields() } else { Vec::new() }, ..change }
}

/// Gives what the reader starts out with as having existed, and then every change.
fn each_change(
    history: &mut History,
    journal: usize,
    covers: &dyn Fn(&Kind, &Key) -> bool,
    each: &mut dyn FnMut(ChangeLink, Form),
) -> Result<(), Error> {
    let mut known: BTreeMap<(CacheId, Key), (Arc<Object>, Option<Timestamp>)> = BTreeMap::new();
    let mut pending: Vec<_> = history.advance_to(Moment::START)?.objects().collect();
    let mut has_gaps = false;
    loop {
        let is_initial = !pending.is_empty();
        let item = match pending.pop() {
            Some(entry) => Item::Entry(entry),
            None => match history.next().transpose()? {
                Some(item) => item,
                None => return Ok(()),
            },
        };
        let Item::Entry(Entry { position, time, record }) = item else {
            has_gaps = true;
            continue;
        };
        has_gaps |= matches!(record, Record::Gap(_));
        let is_removed = matches!(record, Record::Removed { .. });
        let (Record::Changed { cache, object, via } | Record::Removed { cache, object, via }) = record else {
            continue;
        };
        let Some(cache) = history.state().cache(cache).filter(|cache| covers(&cache.scope().kind, object.key())) else {
            continue;
        };
        let id = (cache.id(), object.key().clone());
        let (old, old_seen) = if is_removed {
            known.remove(&id)
        } else {
            known.insert(id, (object.clone(), (!is_initial).then_some(time)))
        }
        .unzip();
        let event = match &old {
            _ if is_removed => Event::Removed,
            Some(old) if old.version() == object.version() && old.stored_json() == object.stored_json() => continue,
            Some(_) => Event::Updated,
            None if is_initial || cache.binding().is_none() => Event::Existed,
            None => Event::Created,
        };
        let (kind, key, has_omissions) =
            (cache.scope().kind.clone(), object.key().clone(), has_gaps || history.state().is_trimmed());
        let old_seen = old_seen.flatten();
        each(
            ChangeLink {
                journal,
                position,
                time,
                kind,
                key,
                event,
                fields: Vec::new(),
                old,
                latest: object,
                old_seen,
                via,
                has_omissions,
            },
            cache.scope().form,
        );
    }
}
