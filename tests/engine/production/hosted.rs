//! The example service that hosts an engine.

use decklog_tests::service;
use http::{Method, Request};
use tokio::{net::TcpListener, sync::oneshot};

use crate::support::*;

#[tokio::test]
async fn the_service_answers_from_its_cache_triggers_a_run_and_shuts_down_cleanly() {
    let Some(scene) = Scene::new().await else { return };
    scene.put("menu", "soup").await;
    let (engine, listener) = (scene.start(service::app(())).await, TcpListener::bind("127.0.0.1:0").await.unwrap());
    let url = format!("http://{}", listener.local_addr().unwrap());
    let client = kube::Client::try_from(kube::Config::new(url.parse().unwrap())).unwrap();
    let (stop, stopped) = oneshot::channel::<()>();
    let serving = tokio::spawn(service::serve(engine, listener, async { _ = stopped.await }));
    let ask = async |method, path: &str| {
        client.request_text(Request::builder().method(method).uri(path).body(Vec::new()).unwrap()).await
    };

    let menu = format!("/settings/{}/menu", scene.namespace);
    assert_eq!(ask(Method::GET, &menu).await.unwrap(), r#"{"value":"soup"}"#);
    assert!(ask(Method::GET, &format!("{menu}-2")).await.is_err());
    assert_eq!(scene.proxy.requests(Match::gets().resource("configmaps")).len() + scene.state.runs().len(), 0);
    ask(Method::POST, &menu).await.unwrap();
    until("it has been run", || scene.state.runs().iter().any(|run| run.outcome == Some(Outcome::Done))).await;
    assert!(scene.list::<ConfigMap>().await[0].annotations().contains_key("example.decklog.dev/stamp"));
    assert!(
        ask(Method::GET, "/metrics")
            .await
            .unwrap()
            .contains(r#"workqueue_adds_total{name="stamps",controller="stamps"} 1"#)
    );

    drop(stop);
    serving.await.unwrap().unwrap();
    assert!(matches!(scene.state.entries().last().unwrap().record, Record::Stopped));
    scene.state.assert_replays(|| service::app(()));
}
