//! GET of an object, and of a page of a list.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Call;
use crate::{
    failure::{Causes, Failure, Result},
    json::Json,
    state::State,
};

/// A `continue` token.
#[derive(Default, Serialize, Deserialize)]
struct Cursor {
    revision: u64,
    after: String,
    /// Counted on the first page and carried along, since counting on each would make a list quadratic.
    remaining: Option<usize>,
}

pub(super) fn get(state: &State, call: &Call) -> Result<Bytes> {
    wanted_version(state, call)?;
    Ok(call.view.object(state.store.get(&call.id()).ok_or_else(|| call.not_found())?, state.now()))
}

pub(super) fn list(state: &State, call: &Call) -> Result<Bytes> {
    let selector = call.selector()?;
    // "0" asks for whatever is at hand, which the real server does not page.
    let limit = call.query.number("limit")?.filter(|limit| *limit > 0 && call.query.get("resourceVersion") != "0");
    let cursor = start(state, call, limit.is_some())?;

    let mut rest = state.store.list_at(&call.kind.storage, &call.namespace, cursor.revision, &cursor.after).peekable();
    let matching = rest.by_ref().filter(|(_, object)| selector.matches(object));
    let page: Vec<_> = matching.take(limit.map_or(usize::MAX, |limit| limit as usize)).collect();

    let mut metadata = json!({"resourceVersion": cursor.revision.to_string()});
    if let Some((last, _)) = rest.peek().and(page.last()) {
        let count = || cursor.remaining.map_or_else(|| rest.count(), |before| before.saturating_sub(page.len()));
        let next = Cursor { after: last.to_string(), remaining: selector.is_everything().then(count), ..cursor };
        metadata["continue"] = BASE64_URL_SAFE_NO_PAD.encode(json!(next).to_string()).into();
        metadata.set("remainingItemCount", next.remaining);
    }
    let page: Vec<_> = page.into_iter().map(|(_, object)| object.clone()).collect();
    Ok(call.view.list(&page, metadata, state.now()))
}

/// Where, and as of which revision, a page begins.
fn start(state: &State, call: &Call, is_paged: bool) -> Result<Cursor> {
    let [version, matching, token] =
        ["resourceVersion", "resourceVersionMatch", "continue"].map(|it| call.query.get(it));
    let mut causes = Causes::default();
    if !matching.is_empty() {
        causes.one_of("resourceVersionMatch", &matching.into(), &["Exact", "NotOlderThan"]);
        if version.is_empty() || !token.is_empty() || (matching, version) == ("Exact", "0") {
            causes.forbidden("resourceVersionMatch", "needs a resourceVersion to match, and no continue token");
        }
    }
    causes.verdict("meta.k8s.io", "ListOptions", "")?;

    let wanted = wanted_version(state, call)?;
    let cursor = if token.is_empty() {
        let exact = wanted.filter(|_| matching == "Exact" || matching.is_empty() && is_paged);
        Cursor { revision: exact.unwrap_or(state.store.revision()), ..Cursor::default() }
    } else if wanted.is_some() {
        return Err(Failure::bad_request("specifying resource version is not allowed when using continue"));
    } else {
        let cursor = BASE64_URL_SAFE_NO_PAD.decode(token).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        cursor.ok_or_else(|| Failure::bad_request("continue key is not valid"))?
    };
    if cursor.revision < state.store.oldest(&call.kind.storage) {
        let what = if token.is_empty() {
            "The resourceVersion for the provided list"
        } else {
            "The provided continue parameter"
        };
        return Err(Failure::new(410, "Expired", format!("{what} is too old.")));
    }
    Ok(cursor)
}

/// The resourceVersion that a read must not be older than.
fn wanted_version(state: &State, call: &Call) -> Result<Option<u64>> {
    let current = state.store.revision();
    match call.query.number("resourceVersion")? {
        Some(wanted) if wanted > current => {
            let message = format!("Timeout: Too large resource version: {wanted}, current: {current}");
            let cause = json!({"reason": "ResourceVersionTooLarge", "message": "Too large resource version"});
            Err(Failure::new(504, "Timeout", message).with_details(json!({"causes": [cause], "retryAfterSeconds": 1})))
        }
        wanted => Ok(wanted.filter(|wanted| *wanted > 0)),
    }
}
