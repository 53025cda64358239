//! The one way that a cache is confirmed, at a start, a restart, after a broken watch and in an audit.

use decklog_store::{
    Binding, Cache, Form, Key, Object, Request, Verb, Version,
    cache::{Overlay, Slot, Tombstone},
};
use futures::{StreamExt, stream};

use super::{
    intake::Intake,
    listing::{Listed, Listing},
};
use crate::api::{self, ApiError, Stamp, overlay_of};

const CONCURRENT_FETCHES: usize = 16;

/// Lists the cache's scope. Nothing in the cache changes until the supervisor is given the result.
pub(super) async fn sync(intake: &mut Intake<'_>, is_audit: bool) -> Result<Listing, ApiError> {
    let feed = intake.feed;
    let binding = feed.connection.binding(&feed.scope.kind).await?;
    let cache = feed.view();
    let lacks_withheld_values = feed.scope.kind.is_sensitive() && !cache.is_confirmed();
    // Equal versions mean equal content only under the same schema.
    let versions_tell = cache.binding() == Some(&binding) && binding.schema.is_some() && !lacks_withheld_values;
    if versions_tell
        && !is_audit
        && feed.scope.form != Form::Metadata
        && cache.slots().len() > 0
        && let Some(listing) = by_versions(intake, &cache, &binding).await?
    {
        return Ok(listing);
    }
    in_full(intake, &cache, binding).await
}

async fn in_full(intake: &mut Intake<'_>, cache: &Cache, binding: Binding) -> Result<Listing, ApiError> {
    let feed = intake.feed;
    let mut listing = Listing::begin(feed, binding);
    listing.version = api::list(&feed.connection, &feed.scope, |json| {
        let Some((parsed, key)) = intake.parse(json) else { return };
        let (key, listed) = match unchanged(cache, &key, parsed.uid(), parsed.version()) {
            Some(known) if *known.json() == parsed.normalized(&feed.scope.kind, &feed.scope.form) => {
                (known.key().clone(), Listed::Same)
            }
            // An object that cannot be kept is not thereby deleted.
            _ => (key.clone(), intake.object(&parsed, key).map_or(Listed::Same, Listed::Changed)),
        };
        listing.objects.insert(key, listed);
    })
    .await?;
    Ok(listing)
}

/// Lists metadata and fetches what has changed. Gives nothing if a full list is needed or would be quicker.
async fn by_versions(intake: &mut Intake<'_>, cache: &Cache, binding: &Binding) -> Result<Option<Listing>, ApiError> {
    let feed = intake.feed;
    let mut listing = Listing::begin(feed, binding.clone());
    let mut changed = Vec::new();
    listing.version = api::versions(&feed.connection, &feed.scope, |stamp| {
        match unchanged(cache, &stamp.key, &stamp.uid, Version(&stamp.version)) {
            Some(known) => drop(listing.objects.insert(known.key().clone(), Listed::Same)),
            None => changed.push(stamp),
        }
    })
    .await?;
    let was_restored = Version(&listing.version) < cache.version();
    if was_restored || changed.len() > 10 + listing.objects.len() / 10 {
        return Ok(None);
    }

    let fetch = async |Stamp { key, uid, version }| {
        let response = feed.connection.send(&Request::new(Verb::Get, feed.scope.kind.clone(), key.clone())).await;
        (key, uid, version, response)
    };
    let mut fetches = stream::iter(changed).map(fetch).buffered(CONCURRENT_FETCHES);
    while let Some((key, uid, version, response)) = fetches.next().await {
        let response = response?;
        let listed = match response.status {
            // Listing may be allowed where getting is not.
            403 => return Ok(None),
            404 => Listed::Ahead(Box::new((uid.clone(), Overlay::Absent(Tombstone { uid: Some(uid), version })))),
            _ if !response.is_success() => return Err(ApiError::refused(&response)),
            _ => match intake.parse(response.body.as_bytes()) {
                Some((parsed, _)) if parsed.version() == Version(&version) => {
                    intake.object(&parsed, key.clone()).map_or(Listed::Same, Listed::Changed)
                }
                Some((parsed, _)) => overlay_of(&parsed, &key, cache)
                    .map_or(Listed::Same, |overlay| Listed::Ahead(Box::new((uid, overlay)))),
                None => Listed::Same,
            },
        };
        listing.objects.insert(key, listed);
    }
    Ok(Some(listing))
}

/// The cached object, if the list has the same UID and version.
fn unchanged<'a>(cache: &'a Cache, key: &Key, uid: &str, version: Version<'_>) -> Option<&'a Object> {
    let known = cache.slot(key).and_then(Slot::watched)?;
    (known.uid() == uid && known.version() == version && !known.has_placeholders()).then_some(known)
}
