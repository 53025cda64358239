use std::{
    net::TcpStream,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, ResourceExt,
    api::{ListParams, PostParams, WatchEvent, WatchParams},
};
use tokio::time::timeout;

use super::*;

const A_WHILE: Duration = Duration::from_millis(300);

type Events = BoxStream<'static, kube::Result<WatchEvent<ConfigMap>>>;

async fn proxied() -> Option<(&'static Server, Proxy, Api<ConfigMap>)> {
    let server = Server::shared().await?;
    let proxy = Proxy::start(server);
    let maps = Api::namespaced(proxy.client(), &server.namespace("proxy").await);
    Some((server, proxy, maps))
}

async fn create(maps: &Api<ConfigMap>, name: &str) -> kube::Result<ConfigMap> {
    maps.create(&PostParams::default(), &serde_json::from_value(json!({ "metadata": { "name": name } })).unwrap()).await
}

async fn watch(maps: &Api<ConfigMap>) -> Events {
    maps.watch(&WatchParams::default().disable_bookmarks(), "0").await.unwrap().boxed()
}

async fn next_added(events: &mut Events) -> String {
    match events.next().await {
        Some(Ok(WatchEvent::Added(map))) => map.name_any(),
        other => panic!("expected an added object, got {other:?}"),
    }
}

#[tokio::test]
async fn requests_pass_and_are_logged() {
    let Some((server, proxy, maps)) = proxied().await else { return };
    create(&maps, "first").await.unwrap();
    maps.get_metadata("absent").await.unwrap_err();

    let [write] = &proxy.requests(Match::writes().resource("configmaps"))[..] else { panic!("one write") };
    assert_eq!(write.status, Some(201));
    assert!(String::from_utf8_lossy(&write.body).contains("first"));
    let [get] = &proxy.requests(Match::gets().name("absent"))[..] else { panic!("one read") };
    assert_eq!(get.status, Some(404));
    assert!(get.accept().contains("PartialObjectMetadata"));
    assert!(proxy.requests(Match::lists()).is_empty());

    let listed = server.kubectl(&["--kubeconfig", proxy.kubeconfig().to_str().unwrap(), "get", "namespaces"]).await;
    assert!(listed.contains("kube-system"));
    assert_eq!(proxy.requests(Match::lists().resource("namespaces")).len(), 1);
}

#[tokio::test]
async fn a_made_up_answer_is_given_so_many_times() {
    let Some((_, proxy, _)) = proxied().await else { return };
    proxy.times(2, Match::lists(), Answer::status(429).header("retry-after", "3"));
    let mut answers = Vec::new();
    for _ in 0..3 {
        let request = http::Request::get("/api/v1/namespaces").body(Vec::new().into()).unwrap();
        let response = proxy.client().send(request).await.unwrap();
        answers.push((response.status().as_u16(), response.headers().get("retry-after").is_some_and(|it| it == "3")));
    }
    assert_eq!(answers, [(429, true), (429, true), (200, false)]);
}

#[tokio::test]
async fn a_write_whose_answer_is_lost_still_happens() {
    let Some((_, proxy, maps)) = proxied().await else { return };
    proxy.times(1, Match::writes(), Fault::LoseAnswer);
    let error = create(&maps, "lost").await.unwrap_err();
    assert!(matches!(error, kube::Error::Service(_)), "not even a status line arrives: {error:?}");
    maps.get("lost").await.unwrap();
}

#[tokio::test]
async fn a_later_page_stalls_or_expires() {
    let Some((_, proxy, maps)) = proxied().await else { return };
    create(&maps, "a").await.unwrap();
    create(&maps, "b").await.unwrap();
    proxy.times(1, Match::later_pages(), Answer::status(410));
    let stall = proxy.always(Match::later_pages(), Fault::Stall);

    let first = ListParams::default().limit(1);
    let second = first.clone().continue_token(&maps.list(&first).await.unwrap().metadata.continue_.unwrap());
    assert!(matches!(maps.list(&second).await, Err(kube::Error::Api(status)) if status.reason == "Expired"));

    let mut page = tokio::spawn(async move { maps.list(&second).await });
    stall.wait_for_hits(1).await;
    timeout(A_WHILE, &mut page).await.unwrap_err();
    stall.clear();
    assert_eq!(page.await.unwrap().unwrap().items[0].name_any(), "b");
}

#[tokio::test]
async fn an_open_watch_lags_falls_silent_and_expires() {
    let Some((_, proxy, maps)) = proxied().await else { return };
    let mut events = watch(&maps).await;

    let lag = proxy.always(Match::watches(), Fault::Lag(A_WHILE));
    let start = Instant::now();
    create(&maps, "late").await.unwrap();
    assert_eq!(next_added(&mut events).await, "late");
    assert!(start.elapsed() >= A_WHILE);
    lag.clear();

    let silence = proxy.on_open_watches(Match::watches(), Fault::Silence).await;
    create(&maps, "held").await.unwrap();
    timeout(A_WHILE, events.next()).await.unwrap_err();
    silence.clear();
    assert_eq!(next_added(&mut events).await, "held");

    proxy.on_open_watches(Match::watches(), Fault::Expire).await;
    assert!(matches!(events.next().await, Some(Ok(WatchEvent::Error(status))) if status.code == 410));
    assert!(events.next().await.is_none());
}

#[tokio::test]
async fn cutting_open_watches_spares_later_ones() {
    let Some((_, proxy, maps)) = proxied().await else { return };
    let mut events = watch(&maps).await;
    proxy.on_open_watches(Match::watches(), Fault::Cut).await;
    assert!(!matches!(events.next().await, Some(Ok(_))));

    let mut events = watch(&maps).await;
    create(&maps, "after").await.unwrap();
    assert_eq!(next_added(&mut events).await, "after");
    assert_eq!(proxy.open_watches(Match::watches()), 1);
}

#[tokio::test]
async fn connections_are_refused_and_then_accepted_on_the_same_port() {
    let Some((_, proxy, maps)) = proxied().await else { return };
    let mut events = watch(&maps).await;
    proxy.refuse_connections();
    assert!(!matches!(events.next().await, Some(Ok(_))));
    assert_eq!(TcpStream::connect(proxy.address).unwrap_err().kind(), std::io::ErrorKind::ConnectionRefused);
    proxy.accept_connections();
    create(&maps, "back").await.unwrap();
}
