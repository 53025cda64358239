//! Serves a cluster on loopback. It takes TLS, because kubectl sends no token over plain HTTP.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use axum::{
    Router,
    extract::Request,
    middleware::{self, Next},
    response::IntoResponse,
    serve::Listener,
};
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use sha2::{Digest, Sha256};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::oneshot,
    task::JoinSet,
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{ServerConfig, crypto::ring, pki_types::PrivatePkcs8KeyDer},
    server::TlsStream,
};

use crate::{Cluster, failure::Failure};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// A cluster that is being served. Dropping this closes the port; watches that are open run to their end.
pub struct Server {
    address: SocketAddr,
    kubeconfig: String,
    _stop: oneshot::Sender<()>,
}

impl Cluster {
    /// Serves this cluster over HTTPS on 127.0.0.1, from a task on the current runtime. Port 0 picks a free one.
    ///
    /// The certificate and the bearer token are new each time, and owe nothing to the cluster's seed.
    pub async fn serve(&self, port: u16) -> io::Result<Server> {
        let cluster = self.clone();
        Server::start(Router::new().fallback(async move |request: Request| cluster.answer(request).await), port).await
    }
}

impl Server {
    /// The loopback address and port.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The text of a kubeconfig file for this server. It holds the token, so keep the file private.
    pub fn kubeconfig(&self) -> &str {
        &self.kubeconfig
    }

    /// Serves other routes in the way that a [cluster](Cluster::serve) is served.
    pub async fn start(routes: Router, port: u16) -> io::Result<Self> {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).map_err(io::Error::other)?;
        let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
        #[allow(deprecated, reason = "kube already links ring, and loopback needs no post-quantum key exchange")]
        let tls = ServerConfig::builder_with_provider(ring::default_provider().into())
            .with_safe_default_protocol_versions()
            .and_then(|tls| tls.with_no_client_auth().with_single_cert(vec![identity.cert.der().clone()], key.into()))
            .map_err(io::Error::other)?;

        let mut token = [0; 32];
        tls.crypto_provider()
            .secure_random
            .fill(&mut token)
            .map_err(|_| io::Error::other("no randomness for a token"))?;
        let token = BASE64_URL_SAFE_NO_PAD.encode(token);

        let tcp = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        let address = tcp.local_addr()?;
        let listener = TlsListener { tcp, tls: Arc::new(tls).into(), handshakes: JoinSet::new() };
        let (stop, stopped) = oneshot::channel();
        let server = axum::serve(listener, guarded(routes, &token)).with_graceful_shutdown(async { _ = stopped.await });
        tokio::spawn(server.into_future());
        Ok(Self { address, kubeconfig: kubeconfig(address, &identity.cert.pem(), &token), _stop: stop })
    }
}

fn guarded(routes: Router, token: &str) -> Router {
    // Comparing digests takes a time that says nothing about the token.
    let expected = Sha256::digest(format!("Bearer {token}"));
    routes.layer(middleware::from_fn(move |request: Request, next: Next| async move {
        if request.headers().get(http::header::AUTHORIZATION).map(Sha256::digest) != Some(expected) {
            return Failure::new(401, "Unauthorized", "Unauthorized").response().into_response();
        }
        next.run(request).await
    }))
}

fn kubeconfig(address: SocketAddr, certificate: &str, token: &str) -> String {
    let authority = BASE64_STANDARD.encode(certificate);
    format!(
        "apiVersion: v1
kind: Config
current-context: decklog
contexts:
- name: decklog
  context: {{cluster: decklog, user: decklog, namespace: default}}
clusters:
- name: decklog
  cluster: {{server: 'https://{address}', certificate-authority-data: '{authority}'}}
users:
- name: decklog
  user: {{token: '{token}'}}
"
    )
}

/// Shakes hands in tasks of their own, so that a client that stalls holds up no other.
struct TlsListener {
    tcp: TcpListener,
    tls: TlsAcceptor,
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl Listener for TlsListener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, peer) = Listener::accept(&mut self.tcp) => {
                    _ = stream.set_nodelay(true);
                    let handshake = tokio::time::timeout(HANDSHAKE_TIMEOUT, self.tls.accept(stream));
                    self.handshakes.spawn(async move { Some((handshake.await.ok()?.ok()?, peer)) });
                }
                Some(finished) = self.handshakes.join_next() => if let Ok(Some(connection)) = finished {
                    return connection;
                },
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}
