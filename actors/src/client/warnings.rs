//! The `Warning` headers of an API server, such as for a field that it pruned or a version that is deprecated.

use std::num::NonZero;

use decklog_store::{Kind, Printable, Request, withhold};
use http::{HeaderMap, header::WARNING};
use lru::LruCache;
use parking_lot::Mutex;

/// How many different warnings are remembered as logged.
const REMEMBERED: NonZero<usize> = NonZero::new(1024).unwrap();

/// Logs each of a cluster's warnings once for each kind.
pub(super) struct Warnings {
    logged: Mutex<LruCache<(Kind, String), ()>>,
}

impl Default for Warnings {
    fn default() -> Self {
        Self { logged: Mutex::new(LruCache::sparse(REMEMBERED)) }
    }
}

impl Warnings {
    /// Gives the warnings of a response, as the journal may hold them.
    pub(super) fn take(&self, request: &Request, headers: &HeaderMap) -> Vec<String> {
        let mut warnings = Vec::new();
        for header in headers.get_all(WARNING) {
            let Some(text) = text_of(header.as_bytes()) else { continue };
            let text = withhold::warning(request, text);
            if self.logged.lock().put((request.kind.clone(), text.clone()), ()).is_none() {
                tracing::warn!("the API server warns of {}: {}", Printable(request), Printable(&text));
            }
            warnings.push(text);
        }
        warnings
    }
}

/// Kubernetes gives its warnings the code 299, then an agent, then the text as a quoted string.
fn text_of(header: &[u8]) -> Option<String> {
    let (_agent, quoted) = str::from_utf8(header).ok()?.strip_prefix("299 ")?.split_once(' ')?;
    serde_json::from_str(quoted).ok()
}
