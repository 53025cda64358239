//! A loopback proxy that puts faults between a client and the real server.

mod events;
mod fault;
mod listener;
mod request;
mod rules;
#[cfg(test)]
mod tests;

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    sync::Arc,
};

use anyhow::ensure;
use kube::{Client, Config};
use parking_lot::Mutex;
use serde_json::json;
use tempfile::{NamedTempFile, TempPath};

pub use self::{
    fault::{Answer, Fault},
    request::{Match, Request},
    rules::Rule,
};
use self::{listener::Listener, rules::Rules};
use crate::{Server, eventually, loopback};

/// Plain HTTP in front, a [`Server`]'s administrator behind. It costs little, so each test starts its own.
///
/// Of the rules that act on a whole request, the oldest that matches wins. Rules that act on a watch's events add up.
///
/// ```no_run
/// # use decklog_tests::*;
/// # fn test(server: &Server) {
/// let proxy = Proxy::start(server);
/// let lag = proxy.always(Match::watches().resource("pods"), Fault::Lag(std::time::Duration::from_secs(5)));
/// proxy.times(1, Match::writes().resource("pods"), Fault::LoseAnswer);
/// proxy.times(2, Match::lists(), Answer::status(429).header("retry-after", "1"));
/// lag.clear();
/// # }
/// ```
pub struct Proxy {
    listener: Mutex<Option<Listener>>,
    address: SocketAddr,
    upstream: Config,
    kubeconfig: TempPath,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    rules: Mutex<Rules>,
    log: Mutex<Vec<Request>>,
}

impl Shared {
    /// Returns the request's index in the log.
    fn log(&self, request: Request) -> usize {
        let mut log = self.log.lock();
        log.push(request);
        log.len() - 1
    }
}

impl Proxy {
    /// Starts a proxy with no rules. While the server is down, it closes each connection without an answer.
    pub fn start(server: &Server) -> Self {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, loopback::free_port()));
        let kubeconfig = NamedTempFile::new().expect("a temporary file can be made").into_temp_path();
        loopback::write_kubeconfig(&kubeconfig, json!({ "server": format!("http://{address}") }), json!({}));
        let (listener, shared) = Default::default();
        let proxy = Self { listener, address, upstream: server.config(), kubeconfig, shared };
        proxy.accept_connections();
        proxy
    }

    /// A kubeconfig file that leads through the proxy.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// The same as [`kubeconfig`](Self::kubeconfig), loaded. It has kube's defaults, retries included.
    pub fn config(&self) -> Config {
        Config::new(format!("http://{}", self.address).parse().expect("an address makes a URL"))
    }

    /// A new client that leads through the proxy and never retries.
    pub fn client(&self) -> Client {
        let mut config = self.config();
        config.default_retry = false;
        Client::try_from(config).expect("plain HTTP needs no setup")
    }

    /// Adds a rule that acts on every matching request until it is cleared.
    pub fn always(&self, requests: Match, fault: impl Into<Fault>) -> Rule {
        self.times(usize::MAX, requests, fault)
    }

    /// Adds a rule that acts on the first `count` matching requests.
    pub fn times(&self, count: usize, requests: Match, fault: impl Into<Fault>) -> Rule {
        self.shared.rules.lock().add(count, requests, fault.into())
    }

    /// Waits until a matching watch is open, then adds a rule for those that are. Later watches are left alone.
    pub async fn on_open_watches(&self, requests: Match, fault: Fault) -> Rule {
        assert!(fault.acts_on_events(), "{fault:?} cannot act on a watch that is already open");
        eventually("a matching watch is open", async || {
            let mut rules = self.shared.rules.lock();
            let open = rules.count_watches(&requests);
            ensure!(open > 0, "none is");
            Ok(rules.add(open, requests.clone(), fault.clone()))
        })
        .await
    }

    /// Clears every rule.
    pub fn clear(&self) {
        self.shared.rules.lock().clear();
    }

    /// Closes the port and every connection.
    pub fn refuse_connections(&self) {
        self.listener.lock().take();
    }

    /// Opens the same port again. Rules and the log are kept.
    pub fn accept_connections(&self) {
        let bind = || Listener::bind(self.address, self.upstream.clone(), self.shared.clone());
        self.listener.lock().get_or_insert_with(bind);
    }

    /// The matching requests so far, in order of arrival.
    pub fn requests(&self, requests: Match) -> Vec<Request> {
        self.shared.log.lock().iter().filter(|request| requests.matches(request)).cloned().collect()
    }

    /// How many matching watches are open.
    pub fn open_watches(&self, requests: Match) -> usize {
        self.shared.rules.lock().count_watches(&requests)
    }
}
