use std::{
    borrow::Cow,
    collections::{BTreeMap, HashMap},
    error::Error,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use decklog_store::{
    Binding, Form, Key, Kind, Name, PatchKind, Request, Response, Scope, Verb,
    journal::MAX_VALUE_BYTES,
    object::{Parsed, ScanError},
    with_causes,
};
use http::{Method, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use kube::client::Body;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use secrecy::ExposeSecret;
use serde::Deserialize;

use super::warnings::Warnings;

/// Why a request has no answer, if that was past the limit for one response.
pub const TOO_LONG: &str = "the response is past the limit of 48 MiB";
const _: () = assert!(MAX_VALUE_BYTES == 48 << 20);

const PATH_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');

/// How to connect to a cluster: a `kube::Config`, or a ready-made `kube::Client`.
#[derive(Clone)]
pub enum Connect {
    /// A client is built from this, with kube's own retries off.
    Config(Box<kube::Config>),
    /// This client is used as it is. Build it with `default_retry` off: a retry beneath the engine is not
    /// journaled, and can repeat a create.
    Client(kube::Client),
}

impl From<kube::Config> for Connect {
    fn from(config: kube::Config) -> Self {
        Self::Config(Box::new(config))
    }
}

impl From<kube::Client> for Connect {
    fn from(client: kube::Client) -> Self {
        Self::Client(client)
    }
}

/// Why a list or a watch failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ApiError {
    #[error("{0}")]
    Transport(String),
    #[error("{TOO_LONG}")]
    TooLong,
    #[error("the API server sent nothing for {0:?}")]
    Silent(Duration),
    #[error("the API server answered {code}: {message}")]
    Refused { code: u16, message: String, retry_after: Option<Duration> },
    #[error("the API server's answer cannot be read: {0}")]
    Malformed(#[from] ScanError),
    #[error("{0} is past the limit of {limit} MiB for one object", limit = decklog_store::object::MAX_BYTES >> 20)]
    TooLarge(String),
}

impl ApiError {
    pub(super) fn transport(error: &(dyn Error + 'static)) -> Self {
        Self::Transport(with_causes(error))
    }

    pub(crate) fn refused(Response { status, retry_after, body }: &Response) -> Self {
        let parsed: kube::core::Status = serde_json::from_str(body).unwrap_or_default();
        let message = if parsed.message.is_empty() { body.trim().chars().take(200).collect() } else { parsed.message };
        Self::Refused { code: (*status).max(parsed.code), message, retry_after: *retry_after }
    }

    pub(super) fn too_large(fragment: &[u8]) -> Self {
        Self::TooLarge(Parsed::key_in_fragment(fragment, "").map_or("an object".into(), |key| key.to_string()))
    }
}

/// Whether the server may compress its answer.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Compression {
    None,
    Gzip,
}

/// One cluster's client.
#[derive(Clone)]
pub(crate) struct Connection {
    pub(crate) cluster: Name,
    /// Or why there is none.
    client: Result<kube::Client, Name>,
    /// How long the server may stay silent on anything but a watch.
    timeout: Duration,
    warned_of_identity: Arc<AtomicBool>,
    warnings: Arc<Warnings>,
    /// Whether an uncompressed page of a list has ever been slow.
    pub(super) is_slow: Arc<AtomicBool>,
    pub(crate) traffic: Arc<Traffic>,
}

#[derive(Default)]
pub(crate) struct Traffic {
    /// A ready-made client does not tell its host, so its cluster's name stands in.
    pub(crate) host: String,
    /// By method and status, which a request without an answer lacks.
    pub(crate) requests: Mutex<BTreeMap<(String, Option<u16>), u64>>,
}

impl Connection {
    /// The client's tasks run on the runtime that this is called on.
    pub(crate) fn new(cluster: Name, connect: Connect, timeout: Duration) -> Result<Self, kube::Error> {
        let mut host = cluster.to_string();
        let client = match connect {
            Connect::Client(client) => client,
            Connect::Config(mut config) => {
                let url = &config.cluster_url;
                host = url
                    .host()
                    .into_iter()
                    .chain(url.port().as_ref().map(|port| port.as_str()))
                    .collect::<Vec<_>>()
                    .join(":");
                config.default_retry = false;
                if let Some(token) = &mut config.auth_info.token {
                    // A YAML block ends in a line break. kube panics on a token that cannot be a header.
                    *token = token.expose_secret().trim().into();
                    let unusable = |_| kube::Error::Service("its token has characters that no header can carry".into());
                    header::HeaderValue::from_str(token.expose_secret()).map_err(unusable)?;
                }
                kube::Client::try_from(*config)?
            }
        };
        let traffic = Arc::new(Traffic { host, requests: Mutex::default() });
        Ok(Self {
            cluster,
            client: Ok(client),
            timeout,
            warned_of_identity: Arc::default(),
            warnings: Arc::default(),
            is_slow: Arc::default(),
            traffic,
        })
    }

    /// A cluster that is known to exist, with no way to it.
    pub(crate) fn broken(cluster: Name, problem: Name) -> Self {
        Self {
            cluster,
            client: Err(problem),
            timeout: Duration::ZERO,
            warned_of_identity: Arc::default(),
            warnings: Arc::default(),
            is_slow: Arc::default(),
            traffic: Arc::default(),
        }
    }

    /// Why nothing can be sent.
    pub(crate) fn problem(&self) -> Option<&str> {
        self.client.as_ref().err().map(|problem| &**problem)
    }

    /// Sends a request and reads the whole response, whatever its status.
    pub(crate) async fn send(&self, request: &Request) -> Result<Response, ApiError> {
        self.exchange(request).await.map(|(response, _)| response)
    }

    /// Sends a request, and gives the whole response with the server's warnings.
    pub(crate) async fn exchange(&self, request: &Request) -> Result<(Response, Vec<String>), ApiError> {
        let (method, content_type) = match request.verb {
            Verb::Get | Verb::List => (Method::GET, "application/json"),
            Verb::Create => (Method::POST, "application/json"),
            Verb::Replace => (Method::PUT, "application/json"),
            Verb::Delete => (Method::DELETE, "application/json"),
            Verb::Patch(PatchKind::Json) => (Method::PATCH, "application/json-patch+json"),
            Verb::Patch(PatchKind::Merge) => (Method::PATCH, "application/merge-patch+json"),
            Verb::Patch(PatchKind::Strategic) => (Method::PATCH, "application/strategic-merge-patch+json"),
            Verb::Patch(PatchKind::Apply) => (Method::PATCH, "application/apply-patch+yaml"),
        };
        let http = http::Request::builder().method(method).uri(url(request)).header(header::CONTENT_TYPE, content_type);
        let is_apply = request.verb == Verb::Patch(PatchKind::Apply);
        let body = if is_apply { safe_as_yaml(&request.body) } else { Cow::Borrowed(&*request.body) };
        let response = self.begin(http, &body).await?;
        let warnings = self.warnings.take(request, response.headers());
        Ok((self.read_whole(response).await?, warnings))
    }

    /// Starts a list or a watch of a scope, and gives a successful response. Metadata may have a preferred encoding.
    pub(super) async fn open(
        &self,
        scope: &Scope,
        encoding: Option<&str>,
        compression: Compression,
        parameters: &[(&str, &str)],
    ) -> Result<http::Response<Body>, ApiError> {
        let key = Key::new(scope.namespace.as_deref().unwrap_or_default(), "");
        let (labels, fields) = (scope.labels.to_string(), scope.fields.to_string());
        let selectors = [("labelSelector", labels.as_str()), ("fieldSelector", fields.as_str())];
        let given = parameters.iter().chain(&selectors).filter(|(_, value)| !value.is_empty());
        let request =
            given.fold(Request::new(Verb::List, scope.kind.clone(), key), |r, (name, value)| r.with(name, value));

        let mut http = http::Request::get(url(&request));
        let is_watch = parameters.iter().any(|(name, _)| *name == "watch");
        // Left alone, kube asks for gzip unless the kubeconfig disables it.
        if compression == Compression::None {
            http = http.header(header::ACCEPT_ENCODING, "identity");
        }
        if scope.form == Form::Metadata {
            let shape = if is_watch { "PartialObjectMetadata" } else { "PartialObjectMetadataList" };
            let accepted = encoding
                .into_iter()
                .chain(["application/json"])
                .map(|media| format!("{media};as={shape};g=meta.k8s.io;v=v1,"));
            http = http.header(header::ACCEPT, accepted.collect::<String>() + "application/json");
        }
        let response = self.begin(http, "").await?;
        self.warnings.take(&request, response.headers());
        if response.status().is_success() {
            Ok(response)
        } else {
            Err(ApiError::refused(&self.read_whole(response).await?))
        }
    }

    /// The next bytes of a body, or nothing at its end.
    pub(super) async fn chunk(&self, body: &mut Body) -> Result<Option<Bytes>, ApiError> {
        let frame = self.in_time(body.frame()).await?.transpose().map_err(|error| ApiError::transport(&error))?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }

    /// Which cluster this is, and which schema it has for a kind.
    pub(crate) async fn binding(&self, kind: &Kind) -> Result<Binding, ApiError> {
        let namespace = self.read_if_allowed("/api/v1/namespaces/kube-system").await?;
        let cluster = namespace.and_then(|json| Some(Parsed::new(json.as_bytes()).ok()?.uid().to_owned()));
        if cluster.is_none() && !self.warned_of_identity.swap(true, Ordering::Relaxed) {
            tracing::warn!(
                cluster = &*self.cluster,
                "cannot tell which cluster this is, so deletions during downtime go unreported; \
                 allow `get` on the namespace kube-system"
            );
        }
        Ok(Binding { cluster, schema: self.schema(kind).await? })
    }

    /// A value that changes whenever a schema in the kind's group and version does.
    pub(crate) async fn schema(&self, kind: &Kind) -> Result<Option<String>, ApiError> {
        #[derive(Deserialize)]
        struct Index {
            paths: HashMap<String, Document>,
        }
        #[derive(Deserialize)]
        struct Document {
            #[serde(rename = "serverRelativeURL")]
            url_with_hash: String,
        }
        let index =
            self.read_if_allowed("/openapi/v3").await?.and_then(|json| serde_json::from_str::<Index>(&json).ok());
        Ok(index.and_then(|mut index| index.paths.remove(&group_path(kind))).map(|document| document.url_with_hash))
    }

    async fn read_if_allowed(&self, path: &str) -> Result<Option<String>, ApiError> {
        match self.read_whole(self.begin(http::Request::get(path), "").await?).await? {
            response if response.is_success() => Ok(Some(response.body)),
            Response { status: 403 | 404, .. } => Ok(None),
            response => Err(ApiError::refused(&response)),
        }
    }

    async fn begin(&self, http: http::request::Builder, body: &str) -> Result<http::Response<Body>, ApiError> {
        let request = http.body(Body::from(body.as_bytes().to_vec())).map_err(|error| ApiError::transport(&error))?;
        let client = self.client.as_ref().map_err(|problem| ApiError::Transport(problem.to_string()))?;
        let method = request.method().to_string();
        let response =
            self.in_time(client.send(request)).await.and_then(|sent| sent.map_err(|error| ApiError::transport(&error)));
        let status = response.as_ref().ok().map(|response| response.status().as_u16());
        *self.traffic.requests.lock().entry((method, status)).or_default() += 1;
        response
    }

    async fn read_whole(&self, response: http::Response<Body>) -> Result<Response, ApiError> {
        let (head, body) = response.into_parts();
        let seconds = head.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let body = self.in_time(Limited::new(body, MAX_VALUE_BYTES).collect()).await?;
        let body = match body {
            Ok(body) => body.to_bytes(),
            Err(error) if error.is::<LengthLimitError>() => return Err(ApiError::TooLong),
            Err(error) => return Err(ApiError::transport(&*error)),
        };
        let (status, body) = (head.status.as_u16(), String::from_utf8_lossy_owned(body.into()));
        Ok(Response { status, retry_after: seconds.map(Duration::from_secs), body })
    }

    async fn in_time<T>(&self, future: impl Future<Output = T>) -> Result<T, ApiError> {
        tokio::time::timeout(self.timeout, future).await.map_err(|_| ApiError::Silent(self.timeout))
    }
}

/// JSON with the characters escaped that YAML refuses or takes for line breaks. They can only be inside a string.
fn safe_as_yaml(json: &str) -> Cow<'_, str> {
    let is_unsafe =
        |c| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    if (json.is_ascii() && !json.contains('\u{7f}')) || !json.contains(is_unsafe) {
        return json.into();
    }
    json.chars().map(|c| if is_unsafe(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect()
}

fn group_path(kind: &Kind) -> String {
    format!("{}/{}", if kind.group().is_empty() { "api" } else { "apis" }, kind.api_version())
}

fn url(Request { verb, kind, key, subresource, parameters, .. }: &Request) -> String {
    let namespaces = if key.namespace().is_empty() { "" } else { "namespaces" };
    let name = if *verb == Verb::Create { "" } else { key.name() };
    let segments = [namespaces, key.namespace(), kind.plural(), name, subresource.as_deref().unwrap_or_default()];
    let mut url = format!("/{}", group_path(kind));
    for segment in segments.into_iter().filter(|segment| !segment.is_empty()) {
        url.push('/');
        url.extend(utf8_percent_encode(segment, PATH_SEGMENT));
    }
    if parameters.is_empty() {
        return url;
    }
    format!("{url}?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_token_is_trimmed_or_refused_and_never_a_panic() {
        for (token, is_usable) in [("abc\n", true), ("a\nbc", false)] {
            let mut config = kube::Config::new("http://127.0.0.1:1".parse().unwrap());
            config.auth_info.token = Some(token.into());
            assert_eq!(Connection::new("".into(), config.into(), Duration::ZERO).is_ok(), is_usable);
        }
    }

    #[test]
    fn names_and_parameters_stay_text_in_a_url() {
        let roles = Kind::namespaced("rbac.authorization.k8s.io/v1", "Role", "roles");
        let request = Request::new(Verb::Get, roles, Key::new("shop", "a?b#c")).with("fieldManager", "x&y");
        assert_eq!(
            url(&request),
            "/apis/rbac.authorization.k8s.io/v1/namespaces/shop/roles/a%3Fb%23c?fieldManager=x%26y"
        );
    }
}
