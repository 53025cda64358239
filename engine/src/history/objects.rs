//! Objects as they were at some moment.

use std::{
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    sync::Arc,
};

use decklog_store::{
    Cache, Form, Key, Kind, LOCAL, Object, Scope, State,
    journal::{History, Moment},
    storage::Storage,
};
use jiff::Timestamp;

use super::{Filter, QueryError, Target, spells};

/// The objects of one kind at one moment.
pub(crate) struct Found {
    /// Their kind.
    pub(crate) kind: Kind,
    /// The objects.
    pub(crate) objects: BTreeMap<Key, Arc<Object>>,
    /// Why these may not be what the cluster held.
    pub(crate) doubt: Option<&'static str>,
    scopes: BTreeSet<Arc<Scope>>,
    /// The time of the last record before the moment.
    as_of: Timestamp,
}

/// The objects of a target that the engine's caches held at a moment. The filter gives the namespace and the cluster,
/// which is the local one by default.
///
/// Of replicas with the same scopes, the one that was recording last counts. Those with other scopes add to it.
pub(crate) fn objects_at(
    journals: &[Arc<dyn Storage>],
    target: &Target,
    filter: &Filter,
    moment: Moment,
) -> Result<Found, QueryError> {
    let (mut found, mut errors) = (Vec::new(), Vec::new());
    for journal in journals {
        match objects_in(journal.clone(), target, filter, moment) {
            Ok(one) => found.push(one),
            Err(error @ (QueryError::TooEarly { .. } | QueryError::UnknownKind { .. })) => errors.push(error),
            Err(error) => return Err(error),
        }
    }
    found.sort_by_key(|found| (found.doubt.is_none(), found.as_of));
    let Some(mut all) = found.pop() else { return Err(errors.swap_remove(0)) };
    for other in found.into_iter().rev() {
        if !all.scopes.is_superset(&other.scopes) {
            all.scopes.extend(other.scopes);
            all.objects = other.objects.into_iter().chain(all.objects).collect();
            all.doubt = all.doubt.or(other.doubt);
        }
    }
    if target.name.is_some() && all.objects.len() > 1 {
        return Err(QueryError::ambiguous(target, all.objects.keys()));
    }
    Ok(all)
}

fn objects_in(
    storage: Arc<dyn Storage>,
    target: &Target,
    filter: &Filter,
    moment: Moment,
) -> Result<Found, QueryError> {
    let filter = Filter { targets: vec![target.clone()], ..filter.clone() };
    let mut history = History::open_near(storage, moment, filter.focus())?;
    let (position, time) = history.oldest()?;
    if !moment.has_reached(position, time) {
        let oldest = if matches!(moment, Moment::Time(_)) { Moment::Time(time) } else { Moment::Position(position) };
        return Err(QueryError::TooEarly { asked: moment, oldest });
    }
    history.advance_to(moment)?;

    let caches = caches(history.state(), target, &filter)?;
    let kind = caches[0].scope().kind.clone();
    let mut objects = BTreeMap::new();
    let mut lacks_fields = false;
    for cache in &caches {
        for object in cache.list(None).filter(|object| filter.covers(&kind, object.key())) {
            if let Entry::Vacant(entry) = objects.entry(object.key().clone()) {
                entry.insert(object.clone());
                lacks_fields |= cache.scope().form.only().is_some();
            }
        }
    }
    let is_trimmed = !history.state().knows(&kind, None);
    let is_by_time = matches!(moment, Moment::Time(_)) && moment != Moment::END;
    let is_import = history.state().start().is_some_and(|start| start.is_import());
    let is_partial = |cache: &&Cache| {
        let scope = cache.scope();
        scope.is_selective() || (scope.namespace.is_some() && scope.namespace != filter.namespace)
    };
    let caveats = [
        (is_import && is_by_time, "an import has no times; give a position"),
        (is_by_time && history.state().is_stopped(), "the engine was not running then"),
        (!history.is_whole(), "the journal has a gap or damage since the checkpoint before"),
        (!caches[0].is_confirmed(), "the engine had not synced this kind since its last start"),
        (is_trimmed && (objects.is_empty() || target.name.is_none()), "the export kept only some objects of this kind"),
        (objects.is_empty() && caches.iter().all(is_partial), "the engine watched only part of this kind"),
        (lacks_fields, "the engine kept only some fields of this kind"),
    ];
    let doubt = caveats.into_iter().find(|(applies, _)| *applies).map(|(_, doubt)| doubt);
    let scopes = caches.iter().map(|cache| cache.scope().clone()).collect();
    Ok(Found { kind, objects, doubt, scopes, as_of: history.state().time() })
}

/// The caches of one kind, the fullest first. Those left from an earlier start count only if there are no others.
pub(super) fn caches<'a>(state: &'a State, target: &Target, filter: &Filter) -> Result<Vec<&'a Cache>, QueryError> {
    let in_cluster = || state.caches_in(filter.cluster.as_deref().unwrap_or(LOCAL));
    let mut caches: Vec<_> = in_cluster().filter(|cache| spells(&target.kind, &cache.scope().kind, &[])).collect();
    let Some(first) = caches.first().map(|cache| cache.scope().kind.clone()) else {
        return Err(QueryError::unknown_kind(target, in_cluster().map(|cache| &cache.scope().kind)));
    };
    caches.retain(|cache| cache.scope().kind.same_resource(&first));
    if caches.iter().any(|cache| cache.is_confirmed()) {
        caches.retain(|cache| cache.is_confirmed());
    }
    caches.sort_by_key(|cache| match cache.scope().form {
        Form::Lean | Form::Whole => 0,
        Form::Only(_) => 1,
        Form::Metadata => 2,
    });
    Ok(caches)
}
