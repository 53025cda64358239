//! The real client. It signs a request and sends it once: no retries, and no redirects.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use jiff::Timestamp;
use rustls_platform_verifier::BuilderVerifierExt;

use super::{Account, Answer, Cloud, CloudError, Endpoint, Request, Signable, sign};

const TIMEOUT: Duration = Duration::from_secs(30);
/// Shorter than a poll, since a request on a connection that the server has just closed is not sent again.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 32 << 20;

/// Reaches the cloud over HTTPS, trusting the system's roots.
pub struct Https {
    endpoint: Endpoint,
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
}

impl Https {
    /// Connects to nothing yet.
    pub fn new(endpoint: Endpoint) -> decklog::Result<Self> {
        #[allow(deprecated, reason = "ring is the provider that kube links")]
        let tls = rustls::ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let tls = tls.with_safe_default_protocol_versions()?.with_platform_verifier()?.with_no_client_auth();
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().build();
        let client = Client::builder(TokioExecutor::new())
            .retry_canceled_requests(false)
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .build(connector);
        Ok(Self { endpoint, client })
    }

    fn signed(&self, account: &Account, request: &Request) -> Result<http::Request<Full<Bytes>>, CloudError> {
        let (base, keys) = (self.endpoint.of(request.service, &account.region)?, account.keys.expose());
        let host = base.authority().map(ToString::to_string).unwrap_or_default();
        let path = format!("{}{}", base.path().trim_end_matches('/'), request.path_for(keys)?);
        let url = format!("{}://{host}{path}?{}", base.scheme_str().unwrap_or("https"), sign::query(&request.query));
        let body = if request.body.is_null() { String::new() } else { request.body.to_string() };
        let headers = &BTreeMap::from([
            ("content-type", "application/json".into()),
            ("host", host),
            ("x-project-id", keys.project.clone()),
            ("x-sdk-date", Timestamp::now().strftime("%Y%m%dT%H%M%SZ").to_string()),
        ]);
        let signable =
            Signable { method: request.method, path: &path, query: &request.query, headers, body: body.as_bytes() };
        let builder = http::Request::builder().method(request.method).uri(url.trim_end_matches('?'));
        let builder = builder.header("authorization", signable.authorization(&keys.access, &keys.secret));
        let builder = headers.iter().fold(builder, |builder, (name, value)| builder.header(*name, value));
        builder.body(body.into()).map_err(|error| CloudError::unsent(error.to_string()))
    }

    async fn exchange(&self, request: http::Request<Full<Bytes>>) -> decklog::Result<Answer> {
        let (head, body) = self.client.request(request).await?.into_parts();
        let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await?.to_bytes();
        Ok((head.status.as_u16(), serde_json::from_slice(&body).unwrap_or_default()))
    }
}

impl Cloud for Https {
    fn send<'a>(&'a self, account: &'a Account, request: &'a Request) -> BoxFuture<'a, Result<Answer, CloudError>> {
        async move {
            let answer = tokio::time::timeout(TIMEOUT, self.exchange(self.signed(account, request)?)).await;
            let answer = answer.unwrap_or_else(|_| Err("the request timed out".into()));
            answer.map_err(|error| CloudError::unanswered(error.to_string()))
        }
        .boxed()
    }
}
