//! Ports and kubeconfigs for servers on 127.0.0.1.

use std::{fs, net::TcpListener, path::Path};

use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};

/// A port that nothing listens on. It lies below the ephemeral range, so that no outgoing connection takes it while
/// its server is starting or stopped.
pub(crate) fn free_port() -> u16 {
    (0..1000)
        .map(|_| fastrand::u16(10_000..32_000))
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .expect("some loopback port is free")
}

pub(crate) fn write_kubeconfig(path: &Path, cluster: Value, user: Value) {
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "test" } }],
        "clusters": [{ "name": "test", "cluster": cluster }],
        "users": [{ "name": "test", "user": user }],
    });
    fs::write(path, kubeconfig.to_string()).expect("the scratch folder is writable");
}

pub(crate) async fn read_kubeconfig(path: &Path) -> anyhow::Result<kube::Config> {
    let kubeconfig = Kubeconfig::read_from(path)?;
    let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    // kube takes this from HTTPS_PROXY.
    config.proxy_url = None;
    Ok(config)
}
