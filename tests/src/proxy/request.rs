//! Requests as the proxy sees them, and ways to pick some out.

use std::{sync::Arc, time::Instant};

use bytes::Bytes;
use http::{HeaderMap, Method, header::ACCEPT, request::Parts};

/// A request that reached the proxy.
#[derive(Clone, Debug)]
pub struct Request {
    /// When it arrived.
    pub at: Instant,
    /// The HTTP method.
    pub method: Method,
    /// The path and query.
    pub url: String,
    /// The headers, as the client sent them.
    pub headers: HeaderMap,
    /// The body, or empty.
    pub body: Bytes,
    /// The status that the server or a rule gave, even if the answer was then lost. `None` until there is one.
    pub status: Option<u16>,
}

/// What a path names. Parts that it lacks are empty.
#[derive(Default)]
struct Target<'a> {
    namespace: &'a str,
    resource: &'a str,
    name: &'a str,
}

impl Request {
    pub(super) fn new(parts: Parts, body: Bytes) -> Self {
        let Parts { method, uri, headers, .. } = parts;
        Self { at: Instant::now(), method, url: uri.to_string(), headers, body, status: None }
    }

    /// The `Accept` header, or empty.
    pub fn accept(&self) -> &str {
        self.headers.get(ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    /// The URL without its query.
    pub fn path(&self) -> &str {
        self.url.split_once('?').map_or(&self.url, |(path, _)| path)
    }

    /// A query parameter, decoded.
    pub fn query(&self, name: &str) -> Option<String> {
        let (_, query) = self.url.split_once('?')?;
        form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    }

    pub(super) fn is_watch(&self) -> bool {
        matches!(self.query("watch").as_deref(), Some("true" | "1"))
    }

    fn target(&self) -> Target<'_> {
        let segments: Vec<_> = self.path().split('/').skip(1).collect();
        let (["api", _, rest @ ..] | ["apis", _, _, rest @ ..]) = &segments[..] else { return Target::default() };
        let (namespace, rest) = match rest {
            ["namespaces", _] | ["namespaces", _, "status" | "finalize"] => ("", rest),
            ["namespaces", namespace, rest @ ..] => (*namespace, rest),
            _ => ("", rest),
        };
        let part = |index: usize| rest.get(index).copied().unwrap_or_default();
        Target { namespace, resource: part(0), name: part(1) }
    }
}

/// A set of requests: start from a verb, then narrow it.
#[derive(Clone)]
pub struct Match(Arc<dyn Fn(&Request) -> bool + Send + Sync>);

impl Match {
    /// Every request, discovery included.
    pub fn any() -> Self {
        Self(Arc::new(|_| true))
    }

    /// Watches.
    pub fn watches() -> Self {
        Self::any().and(Request::is_watch)
    }

    /// Every page of a list.
    pub fn lists() -> Self {
        Self::reads().and(|request| request.target().name.is_empty())
    }

    /// The pages of a list after its first.
    pub fn later_pages() -> Self {
        Self::lists().and(|request| request.query("continue").is_some_and(|token| !token.is_empty()))
    }

    /// Reads of one object.
    pub fn gets() -> Self {
        Self::reads().and(|request| !request.target().name.is_empty())
    }

    /// Creates, replacements, patches and deletes.
    pub fn writes() -> Self {
        Self::any().and(|request| !request.method.is_safe())
    }

    fn reads() -> Self {
        Self::any().method(Method::GET).and(|request| !request.is_watch() && !request.target().resource.is_empty())
    }

    /// Only those with this method.
    pub fn method(self, method: Method) -> Self {
        self.and(move |request| request.method == method)
    }

    /// Only those for this plural, such as `configmaps`, or for a subresource of it.
    pub fn resource(self, plural: &str) -> Self {
        let plural = plural.to_owned();
        self.and(move |request| request.target().resource == plural)
    }

    /// Only those whose path names this object.
    pub fn name(self, name: &str) -> Self {
        let name = name.to_owned();
        self.and(move |request| request.target().name == name)
    }

    /// Only those whose path is within this namespace.
    pub fn namespace(self, namespace: &str) -> Self {
        let namespace = namespace.to_owned();
        self.and(move |request| request.target().namespace == namespace)
    }

    /// Only those that pass `test`.
    pub fn and(self, test: impl Fn(&Request) -> bool + Send + Sync + 'static) -> Self {
        Self(Arc::new(move |request| self.matches(request) && test(request)))
    }

    pub(super) fn matches(&self, request: &Request) -> bool {
        self.0(request)
    }
}
