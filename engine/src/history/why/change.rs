//! Finds the change that a question, or a trigger, is about.

use std::{cmp::Ordering, collections::BTreeMap, sync::Arc};

use decklog_store::{Error, Key, LOCAL, Trigger, Via, diff, journal::Moment, storage::Storage};

use super::Question;
use crate::history::{Change, Changes, Event, Filter, QueryError, Target, objects::caches};

impl Change {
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
) -> Result<Option<Change>, QueryError> {
    let Question { target, field, at, .. } = question;
    let cluster = question.filter.cluster.clone().or(Some(LOCAL.into()));
    let filter = Filter { targets: vec![target.clone()], cluster, until: Some(*at), ..question.filter.clone() };
    let mut changes = Changes::open(journal.clone(), &filter)?;

    let mut last: BTreeMap<Key, Change> = BTreeMap::new();
    for change in &mut changes {
        let mut change = Change { journal: index, ..change? };
        if let Some(field) = field {
            change.fields = change.all_fields();
            change.fields.retain(|changed| diff::is_within(&changed.field, field));
        }
        // Another cache of the kind may have had the same change.
        let is_repeat = |known: &Change| {
            let is_no_newer = change.latest.version() <= known.latest.version() && change.event != Event::Removed;
            known.latest.uid() == change.latest.uid()
                && (change.event == Event::Existed
                    || (is_no_newer
                        && known.form.includes(&change.form)
                        && change.old.as_ref().is_none_or(|old| old.version() < change.latest.version())))
        };
        if (field.is_none() || !change.fields.is_empty()) && !last.get(&change.key).is_some_and(is_repeat) {
            last.insert(change.key.clone(), change);
        }
    }
    if last.len() > 1 {
        return Err(QueryError::ambiguous(target, last.keys()));
    }
    if last.is_empty() {
        caches(changes.state(), target, &filter)?;
    }
    Ok(last.into_values().next().map(|change| if field.is_some() { change } else { change.with_fields() }))
}

pub(super) fn of_trigger(journal: &Arc<dyn Storage>, index: usize, trigger: &Trigger) -> Result<Option<Change>, Error> {
    let Trigger::Change { kind, key, position } = trigger else { return Ok(None) };
    let targets = vec![Target { kind: kind.plural().into(), name: Some(key.name().into()) }];
    let filter = Filter { targets, until: Some(Moment::Position(*position)), ..Filter::default() };
    let last = Changes::open(journal.clone(), &filter)?.last().transpose()?;
    Ok(last
        .filter(|change| change.position == *position)
        .map(|change| Change { journal: index, ..change.with_fields() }))
}
