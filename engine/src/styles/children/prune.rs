//! Deletes the children that are no longer wanted, and those that the garbage collector cannot find.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use decklog_store::{Key, Kind};
use futures::{FutureExt, future::join_all};
use kube::core::PartialObjectMeta;
use serde_json::Value;

use super::{
    ChildAction, ChildChange, OWNER_LABEL,
    apply::Tally,
    mark::Mark,
    record::{self, Place, Places},
};
use crate::{
    Action, Availability, Context, EventType, Result,
    controller::Handler,
    write::untyped::{ATTEMPTS, Target, is_terminating},
};

/// A child with this label set to `false` is never pruned.
const PRUNE_LABEL: &str = "decklog.dev/prune";

/// An object that has the owner's label.
pub(super) struct Member {
    pub(super) target: Target,
    live: Value,
}

type IsUnwanted<'a> = dyn Fn(&Member, &Mark) -> bool + Sync + 'a;

/// Names an object at any API version.
pub(super) fn name(Target { kind, key, .. }: &Target) -> (String, String, Key) {
    (kind.group().into(), kind.plural().into(), key.clone())
}

/// The finalizer that a controller's sets add to an owner once they need it, with its cleanup.
pub(crate) fn finalizer(controller: &str) -> (String, Arc<Handler>) {
    (record::name_for(controller), Arc::new(|_, cx| clean_up(cx).boxed()))
}

async fn clean_up(cx: Context) -> Result<Action> {
    let (_, owner) = cx.owner()?;
    let object: Value = serde_json::from_slice(&owner.json())?;
    let places = record::read(&cx, &object, None);
    let mut clusters = BTreeSet::from_iter(places.iter().map(|place| place.cluster.clone()));
    clusters.insert(owner.key().cluster().into());
    for cluster in clusters.iter().filter(|cluster| cx.has_left(cluster)) {
        let note = format!("the cluster {cluster:?} has left, so any children there remain");
        cx.event(EventType::Warning, "ChildrenLeftBehind", &note).await;
    }
    let is_unwanted = |_: &Member, mark: &Mark| mark.finalized && mark.set.controller == cx.controller();
    let in_cluster = async |cluster: String| {
        let mut tally = Tally::default();
        prune(&cx, &cluster, &places, &is_unwanted, &mut tally).await;
        tally
    };
    Tally::sum(join_all(Vec::from_iter(clusters.into_iter().map(in_cluster))).await).result().map(|_| Action::done())
}

/// Deletes a cluster's unwanted members: those in the caches, and those that the server lists in `places`, which no
/// cache may cover any more. A cluster that has left stays on record, to be swept if it comes back.
pub(super) async fn prune(
    cx: &Context,
    cluster: &str,
    places: &Places,
    is_unwanted: &IsUnwanted<'_>,
    tally: &mut Tally,
) {
    if cx.has_left(cluster) {
        return;
    }
    let (mut members, mut listed) = (BTreeMap::new(), Places::new());
    let mut take = |found: Result<Vec<Member>>| match found {
        Ok(found) => members.extend(found.into_iter().map(|member| (name(&member.target), member))),
        Err(error) => tally.errors.push(error),
    };
    let cached: Vec<_> = cx.owned_kinds(cluster).into_iter().map(|kind| cached(&cx.cluster(cluster), kind)).collect();
    // Waiting for a cluster that is known to be in trouble would hold up the owner's work in the others.
    let answers = cached.is_empty() || cached.iter().any(Result::is_ok);
    cached.into_iter().for_each(&mut take);
    for place in places.iter().filter(|place| answers && place.cluster == cluster) {
        let found = list(cx, place).await;
        listed.extend(found.is_ok().then(|| place.clone()));
        take(found);
    }
    for member in members.into_values() {
        let (kind, key) = (member.target.kind.clone(), member.target.key.clone());
        let deleted = member.delete_if(is_unwanted).await;
        if deleted.is_err() {
            listed.retain(|place| !(place.kind.same_resource(&kind) && place.namespace == key.namespace()));
        }
        let change = ChildChange { action: ChildAction::Delete, kind, key, fields: Vec::new() };
        tally.note(deleted.map(|is_deleted| is_deleted.then_some(change)));
    }
    tally.emptied.extend(listed);
}

fn cached(cx: &Context, kind: &Kind) -> Result<Vec<Member>> {
    let cx = cx.dynamic(kind);
    match cx.index::<PartialObjectMeta>(OWNER_LABEL, cx.owner()?.1.uid()) {
        Ok(found) => found.iter().map(|object| Member::new(&cx, kind, object)).collect(),
        Err(_) if cx.availability::<PartialObjectMeta>()? == Availability::LacksKind => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

async fn list(home: &Context, place: &Place) -> Result<Vec<Member>> {
    let (cx, kind) = home.cluster(&place.cluster).allowing(&place.kind);
    let selector = format!("{OWNER_LABEL}={}", cx.owner()?.1.uid());
    match cx.dynamic(&kind).fetch_all::<PartialObjectMeta>(Some(&place.namespace), &selector).await {
        Ok(found) => found.iter().map(|object| Member::new(&cx, &kind, object)).collect(),
        Err(error) if error.is_not_found() => {
            if !home.is_dry_run() {
                let note = format!("{} {kind} is no longer served, so none was pruned", kind.api_version());
                home.event(EventType::Warning, "KindNotServed", &note).await;
            }
            Ok(Vec::new())
        }
        Err(error) if error.status().is_some_and(|status| status.code == 403) => {
            Err(format!("{error}; it had children of this kind, so it must be allowed to list and delete them").into())
        }
        Err(error) => Err(error),
    }
}

impl Member {
    fn new(cx: &Context, kind: &Kind, object: &PartialObjectMeta) -> Result<Self> {
        let text = |field: &Option<String>| field.clone().unwrap_or_default();
        let key = Key::at(cx.key().cluster(), &text(&object.metadata.namespace), &text(&object.metadata.name));
        Ok(Self { target: Target::new(cx, kind, key), live: serde_json::to_value(object)? })
    }

    /// The deletion is conditional on the state that was judged, since a cache may be behind a change of hands.
    async fn delete_if(mut self, is_unwanted: &IsUnwanted<'_>) -> Result<bool> {
        let mut attempt = 0;
        while self.is_prunable(is_unwanted)? {
            attempt += 1;
            match self.target.delete(&self.live).await {
                Err(error) if error.is_conflict() && attempt < ATTEMPTS => {
                    self.live = self.target.fetch().await?.unwrap_or_default();
                }
                other => return other.map(|()| true),
            }
        }
        Ok(false)
    }

    fn is_prunable(&self, is_unwanted: &IsUnwanted<'_>) -> Result<bool> {
        let (labels, Target { cx, kind, key }) = (&self.live["metadata"]["labels"], &self.target);
        Ok(labels[OWNER_LABEL] == cx.owner()?.1.uid()
            && labels[PRUNE_LABEL] != "false"
            && !is_terminating(&self.live)
            && Mark::of(&self.live, kind, key).is_some_and(|mark| is_unwanted(self, &mark)))
    }
}
