//! A second cluster, behind a relay that can be cut.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use decklog_cluster::Cluster;
use decklog_tests::{Server, ServerOptions};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{OnceCell, watch},
};

pub(super) struct Far {
    /// For the test's own requests, which do not go through the relay.
    pub(super) client: Client,
    pub(super) namespace: String,
    /// It leads through the relay.
    pub(super) kubeconfig: String,
    is_cut: watch::Sender<bool>,
    /// How many connections there have been. Each open one holds a clone.
    accepted: Arc<AtomicUsize>,
    _served: Option<decklog_cluster::Server>,
}

impl Far {
    pub(super) async fn embedded() -> Self {
        let cluster = Cluster::default();
        let served = cluster.serve(0).await.unwrap();
        let far =
            Self::relayed(cluster.client(), "default".into(), served.kubeconfig(), served.address().to_string()).await;
        Self { _served: Some(served), ..far }
    }

    pub(super) async fn real() -> Option<Self> {
        static SECOND: OnceCell<Option<Server>> = OnceCell::const_new();
        let server = SECOND.get_or_init(|| Server::start(ServerOptions::default())).await.as_ref()?;
        let kubeconfig = server.kubectl(&["config", "view", "--flatten"]).await;
        let address = server.config().cluster_url.authority().unwrap().to_string();
        Some(Self::relayed(server.client(), server.namespace("far").await, &kubeconfig, address).await)
    }

    async fn relayed(client: Client, namespace: String, kubeconfig: &str, address: String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let kubeconfig = kubeconfig.replace(&address, &listener.local_addr().unwrap().to_string());
        let ((is_cut, cut), accepted) = (watch::channel(false), Arc::new(AtomicUsize::new(0)));
        let counter = accepted.clone();
        tokio::spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                counter.fetch_add(1, Relaxed);
                let (open, address, mut cut) = (counter.clone(), address.clone(), cut.clone());
                tokio::spawn(async move {
                    let relay = async {
                        let mut far = TcpStream::connect(address).await?;
                        near.set_nodelay(true).and(far.set_nodelay(true))?;
                        tokio::io::copy_bidirectional(&mut near, &mut far).await
                    };
                    tokio::select! {
                        biased;
                        _ = cut.wait_for(|is_cut| *is_cut) => {}
                        _ = relay => {}
                    }
                    drop(open);
                });
            }
        });
        Self { client, namespace, kubeconfig, is_cut, accepted, _served: None }
    }

    pub(super) fn maps(&self) -> Api<ConfigMap> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub(super) fn cut(&self, is_cut: bool) {
        self.is_cut.send_replace(is_cut);
    }

    pub(super) fn connections_so_far(&self) -> usize {
        self.accepted.load(Relaxed)
    }

    pub(super) fn open_connections(&self) -> usize {
        Arc::strong_count(&self.accepted) - 2
    }
}
