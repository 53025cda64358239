use std::net::TcpStream;

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;

use super::*;

#[tokio::test]
async fn a_server_audits_collects_garbage_restarts_and_leaves_nothing_behind() {
    let options = ServerOptions { controllers: true, audit: true, ..ServerOptions::default() };
    let Some(server) = Server::start(options).await else { return };
    let namespace = server.namespace("fixture").await;
    let maps = Api::<ConfigMap>::namespaced(server.client(), &namespace);

    server.kubectl(&["-n", &namespace, "create", "configmap", "owner"]).await;
    let uid = maps.get("owner").await.unwrap().uid();
    let owner = json!({ "apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uid });
    let child = serde_json::from_value(json!({ "metadata": { "name": "child", "ownerReferences": [owner] } })).unwrap();
    maps.create(&PostParams::default(), &child).await.unwrap();
    maps.create(&PostParams::default(), &child).await.unwrap_err();
    maps.delete("owner", &Default::default()).await.unwrap();
    eventually("the child is collected", async || {
        ensure!(maps.get_opt("child").await?.is_none(), "it exists");
        Ok(())
    })
    .await;
    let writes: Vec<_> =
        server.accepted_writes().iter().map(|write| format!("{} {}", write.verb, write.name)).collect();
    assert_eq!(writes, ["create fixture-0", "create owner", "create child", "delete owner"]);

    let address = server.config().cluster_url.authority().unwrap().to_string();
    server.stop();
    TcpStream::connect(&address).unwrap_err();
    server.restart().await;
    server.kubectl(&["get", "namespace", &namespace]).await;

    let folder = server.kubeconfig().parent().unwrap().to_owned();
    drop(server);
    TcpStream::connect(&address).unwrap_err();
    assert!(!folder.exists());
}

#[tokio::test]
async fn an_installed_crd_is_served_at_once() {
    let Some(server) = Server::shared().await else { return };
    let schema = json!({ "openAPIV3Schema": { "type": "object" } });
    let crd = json!({
        "metadata": { "name": "knots.fixture.example.com" },
        "spec": {
            "group": "fixture.example.com",
            "scope": "Cluster",
            "names": { "kind": "Knot", "plural": "knots" },
            "versions": [{ "name": "v1", "served": true, "storage": true, "schema": schema }],
        },
    });
    server.install_crd(&serde_json::from_value(crd).unwrap()).await;
    assert!(server.kubectl(&["get", "knots", "-o", "json"]).await.contains(r#""items": []"#));
}
