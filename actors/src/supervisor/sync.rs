//! The one way that a cache is confirmed, at a start, a restart, after a broken watch and in an audit.

use decklog_store::{
    Binding, Cache, Form, Key, Object, Request, Verb, Version,
    cache::{Overlay, Slot, Tombstone},
    object::Parsed,
};
use futures::{
    StreamExt,
    channel::mpsc::{self, UnboundedReceiver, UnboundedSender},
    future::try_join,
};

use super::{
    Config,
    intake::Intake,
    listing::{Listed, Listing},
    response::overlay_of,
};
use crate::client::{self, ApiError, Stamp};

const CONCURRENT_FETCHES: usize = 16;

/// Lists the cache's scope. Nothing in the cache changes until the supervisor is given the result.
pub(super) async fn sync(intake: &mut Intake<'_>, is_audit: bool) -> Result<Listing, ApiError> {
    let shared = intake.shared;
    let Config { connection, scope, .. } = &shared.config;
    let binding = connection.binding(&scope.kind).await?;
    let cache = shared.view();
    let lacks_withheld_values = scope.kind.is_sensitive() && !cache.is_confirmed();
    // Equal versions mean equal content only under the same schema.
    let versions_tell = cache.binding() == Some(&binding) && binding.schema.is_some() && !lacks_withheld_values;
    if versions_tell
        && !is_audit
        && scope.form != Form::Metadata
        && cache.slots().len() > 0
        && let Some(listing) = by_versions(intake, &cache, &binding).await?
    {
        return Ok(listing);
    }
    in_full(intake, &cache, binding).await
}

async fn in_full(intake: &mut Intake<'_>, cache: &Cache, binding: Binding) -> Result<Listing, ApiError> {
    let shared = intake.shared;
    let Config { connection, scope, .. } = &shared.config;
    let mut listing = Listing::begin(shared, binding);
    listing.version = client::list(connection, scope, |json| {
        let Some((parsed, key)) = intake.parse(json) else { return };
        let (key, listed) = match unchanged(cache, &key, parsed.uid(), parsed.version()) {
            Some(known) if *known.json() == parsed.normalized(&scope.kind, &scope.form) => {
                (known.key().clone(), Listed::Same)
            }
            _ => (key.clone(), changed(intake, cache, &parsed, key)),
        };
        listing.objects.insert(key, listed);
        intake.listed = listing.objects.len();
    })
    .await?;
    intake.listed = 0;
    Ok(listing)
}

/// Lists metadata and fetches what has changed. Gives nothing if a full list is needed or would be quicker.
async fn by_versions(intake: &mut Intake<'_>, cache: &Cache, binding: &Binding) -> Result<Option<Listing>, ApiError> {
    let shared = intake.shared;
    let mut listing = Listing::begin(shared, binding.clone());
    let (outdated, to_fetch) = mpsc::unbounded();
    let (are_few, fetched) =
        try_join(list_versions(&shared.config, cache, outdated, &mut listing), fetch_outdated(intake, cache, to_fetch))
            .await?;
    let Some(fetched) = fetched.filter(|_| are_few) else { return Ok(None) };
    listing.objects.extend(fetched);
    Ok(Some(listing))
}

/// Notes the objects that are unchanged, and sends on the others. False if too many are, or if etcd was restored.
async fn list_versions(
    Config { connection, scope, .. }: &Config,
    cache: &Cache,
    to_fetch: UnboundedSender<Stamp>,
    listing: &mut Listing,
) -> Result<bool, ApiError> {
    let (mut outdated, mut held) = (0, Vec::new());
    let send = |held: &mut Vec<Stamp>| {
        for stamp in held.drain(..) {
            to_fetch.unbounded_send(stamp).ok();
        }
    };
    listing.version = client::versions(connection, scope, |stamp| {
        match unchanged(cache, &stamp.key, &stamp.uid, Version(&stamp.version)) {
            Some(known) => {
                listing.objects.insert(known.key().clone(), Listed::Same);
            }
            None => {
                outdated += 1;
                held.push(stamp);
            }
        }
        // Fetching begins during the list, but only while a full list looks unlikely.
        if outdated <= listing.objects.len() / 20 {
            send(&mut held);
        }
    })
    .await?;
    let was_restored = Version(&listing.version) < cache.version();
    if was_restored || outdated > 10 + listing.objects.len() / 10 {
        return Ok(false);
    }
    send(&mut held);
    Ok(true)
}

/// Gives nothing if the engine may not get single objects.
async fn fetch_outdated(
    intake: &mut Intake<'_>,
    cache: &Cache,
    outdated: UnboundedReceiver<Stamp>,
) -> Result<Option<Vec<(Key, Listed)>>, ApiError> {
    let shared = intake.shared;
    let Config { connection, scope, .. } = &shared.config;
    let fetch = async |Stamp { key, uid, version }| {
        let response = connection.send(&Request::new(Verb::Get, scope.kind.clone(), key.clone())).await;
        (key, uid, version, response)
    };
    let mut fetched = Vec::new();
    let mut fetches = outdated.map(fetch).buffered(CONCURRENT_FETCHES);
    while let Some((key, uid, version, response)) = fetches.next().await {
        let response = response?;
        let listed = match response.status {
            // Listing may be allowed where getting is not.
            403 => return Ok(None),
            404 => Listed::Ahead(Box::new((uid.clone(), Overlay::Absent(Tombstone { uid: Some(uid), version })))),
            _ if !response.is_success() => return Err(ApiError::refused(&response)),
            _ => match intake.parse(response.body.as_bytes()) {
                Some((parsed, _)) if parsed.version() == Version(&version) => {
                    changed(intake, cache, &parsed, key.clone())
                }
                Some((parsed, _)) => overlay_of(&parsed, &key, cache)
                    .map_or(Listed::Same, |overlay| Listed::Ahead(Box::new((uid, overlay)))),
                None => Listed::Same,
            },
        };
        fetched.push((key, listed));
    }
    Ok(Some(fetched))
}

/// An object that cannot be kept is not thereby deleted.
fn changed(intake: &mut Intake<'_>, cache: &Cache, parsed: &Parsed<'_>, key: Key) -> Listed {
    intake.object(cache, parsed, key).map_or(Listed::Same, |(object, _)| Listed::Changed(object))
}

/// The cached object, if the list has the same UID and version.
fn unchanged<'a>(cache: &'a Cache, key: &Key, uid: &str, version: Version<'_>) -> Option<&'a Object> {
    let known = cache.slot(key).and_then(Slot::watched)?;
    (known.uid() == uid && known.version() == version && !known.has_placeholders()).then_some(known)
}
