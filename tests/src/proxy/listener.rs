//! Accepting requests and passing them to the server.

use std::{
    io,
    net::SocketAddr,
    sync::Arc,
    thread::{self, JoinHandle},
};

use axum::{
    Router,
    body::{Body, to_bytes},
    response::Response,
    serve::ListenerExt,
};
use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, AUTHORIZATION, CONNECTION, CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use kube::{Client, Config};
use tokio::{net::TcpListener, runtime, sync::oneshot};

use super::{Answer, Fault, Request, Shared, events};

/// The open port. It has a runtime of its own, so a test may block, and dropping it closes every connection.
pub(super) struct Listener {
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Listener {
    pub(super) fn bind(address: SocketAddr, mut upstream: Config, shared: Arc<Shared>) -> Self {
        upstream.default_retry = false;
        upstream.disable_compression = true;
        let socket = std::net::TcpListener::bind(address).expect("the proxy's port is free");
        let (stop, stopped) = oneshot::channel();
        let thread = thread::spawn(move || {
            let runtime = runtime::Builder::new_current_thread().enable_all().build().expect("a runtime starts");
            runtime.spawn(async { serve(socket, upstream, shared).await.expect("the proxy serves") });
            let _ = runtime.block_on(stopped);
        });
        Self { running: Some((stop, thread)) }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

async fn serve(socket: std::net::TcpListener, upstream: Config, shared: Arc<Shared>) -> anyhow::Result<()> {
    socket.set_nonblocking(true)?;
    let listener = TcpListener::from_std(socket)?.tap_io(|stream| _ = stream.set_nodelay(true));
    let client = Client::try_from(upstream)?;
    let router = Router::new().fallback(async move |request: axum::extract::Request| {
        handle(&shared, &client, request).await.unwrap_or_else(|_| hang_up())
    });
    Ok(axum::serve(listener, router).await?)
}

async fn handle(shared: &Shared, client: &Client, request: axum::extract::Request) -> anyhow::Result<Response> {
    let (parts, body) = request.into_parts();
    let request = Request::new(parts, to_bytes(body, usize::MAX).await?);
    let index = shared.log(request.clone());
    let rule = shared.rules.lock().claim(&request);
    let response = match rule.as_ref().map(|rule| (rule, rule.fault())) {
        Some((_, Fault::Answer(answer))) => respond(answer)?,
        Some((rule, Fault::Stall)) => {
            rule.cleared().await;
            forward(shared, client, request).await?
        }
        _ => forward(shared, client, request).await?,
    };
    shared.log.lock()[index].status = Some(response.status().as_u16());
    Ok(if rule.is_some_and(|rule| matches!(rule.fault(), Fault::LoseAnswer)) { hang_up() } else { response })
}

async fn forward(shared: &Shared, client: &Client, request: Request) -> anyhow::Result<Response> {
    let mut outgoing = http::Request::builder().method(&request.method).uri(&request.url).body(request.body.clone())?;
    *outgoing.headers_mut() = request.headers.clone();
    for header in [ACCEPT_ENCODING, AUTHORIZATION, CONNECTION, CONTENT_LENGTH, HOST, TRANSFER_ENCODING] {
        outgoing.headers_mut().remove(header);
    }
    let (mut parts, body) = client.send(outgoing.map(Into::into)).await?.into_parts();
    parts.headers.remove(TRANSFER_ENCODING);
    let body = if request.is_watch() && parts.status.is_success() {
        let (watch, changed) = shared.rules.lock().open_watch(request);
        events::relay(body, watch, changed)
    } else {
        Body::new(body)
    };
    Ok(Response::from_parts(parts, body))
}

fn respond(answer: &Answer) -> http::Result<Response> {
    let response = Response::builder().status(answer.status);
    let response = answer.headers.iter().fold(response, |response, (name, value)| response.header(name, value));
    response.body(answer.body.clone().into())
}

/// A body that fails at once makes the HTTP server close the connection before it has sent the status line.
fn hang_up() -> Response {
    let failure = Err::<Bytes, _>(io::Error::from(io::ErrorKind::ConnectionReset));
    Response::new(Body::from_stream(futures::stream::iter([failure])))
}
