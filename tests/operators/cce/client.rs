//! The HTTP client by itself.

use decklog::Sensitive;
use decklog_operators::cce::{
    cloud::{Account, Answer, Cloud, CloudError, Https, Keys, Request},
    model::{ACCESS_KEY, PROJECT, SECRET_KEY},
};
use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use super::fake::Fake;

#[tokio::test]
async fn the_fake_takes_only_the_right_signature() {
    let fake = Fake::start().await;
    for (secret, status) in [(SECRET_KEY, 404), ("wrong", 401)] {
        let answer = get(&fake.endpoint(), "cn-east-3", Keys { secret: secret.into(), ..keys() }, "a").await;
        assert_eq!(answer.unwrap().0, status);
    }
}

#[tokio::test]
async fn a_value_that_could_redirect_a_request_is_refused_before_anything_is_sent() {
    let fake = Fake::start().await;
    for odd in ["", "..", "a/b", "a?b", "a#b", "a%2Fb", "a@b", "a b", "a\r\nb", "{}"] {
        let cases = [
            (odd, keys(), "a"),
            ("cn-east-3", keys(), odd),
            ("cn-east-3", Keys { project: odd.into(), ..keys() }, "a"),
            ("cn-east-3", Keys { access: odd.into(), ..keys() }, "a"),
        ];
        for (region, keys, id) in cases {
            assert_eq!(get(&fake.endpoint(), region, keys, id).await.unwrap_err().status, Some(400), "{odd:?}");
        }
    }
    assert_eq!(fake.cloud.model.requests(), [""; 0]);
}

#[tokio::test]
async fn a_request_is_neither_repeated_nor_redirected() {
    let answers = [
        ("", None),
        ("HTTP/1.1 503 Busy\r\nretry-after: 0\r\ncontent-length: 0\r\n\r\n", Some(503)),
        ("HTTP/1.1 307 Moved\r\nlocation: /elsewhere\r\ncontent-length: 0\r\n\r\n", Some(307)),
    ];
    for (answer, status) in answers {
        let (listener, mut count) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), 0);
        let url = format!("http://{}", listener.local_addr().unwrap());
        let serve = async {
            while let Ok((mut socket, _)) = listener.accept().await {
                count += usize::from(socket.read(&mut [0; 4096]).await.unwrap() > 0);
                socket.write_all(answer.as_bytes()).await.unwrap();
            }
        };
        let got = tokio::select! {
            got = get(&url, "cn-east-3", keys(), "a") => got,
            () = serve => panic!("the listener failed"),
        };
        assert_eq!((got.ok().map(|(status, _)| status), count), (status, 1));
    }
}

#[tokio::test]
async fn a_server_with_an_unknown_certificate_gets_no_request() {
    let Some(server) = decklog_tests::Server::shared().await else { return };
    let error = get(&server.config().cluster_url.to_string(), "cn-east-3", keys(), "a").await.unwrap_err();
    assert!(error.message.contains("invalid peer certificate"), "{error}");
}

async fn get(endpoint: &str, region: &str, keys: Keys, id: &str) -> Result<Answer, CloudError> {
    let (path, ids) = ("/api/v3/projects/{project}/clusters/{}".into(), vec![id.into()]);
    let query = vec![("detail".into(), "a b&c=é".into())];
    let request = Request { service: "cce", method: "GET", path, ids, query, body: Value::Null };
    let account = Account { region: region.into(), keys: Sensitive::new(keys), project_digest: None };
    Https::new(endpoint.parse().unwrap()).unwrap().send(&account, &request).await
}

fn keys() -> Keys {
    Keys { access: ACCESS_KEY.into(), secret: SECRET_KEY.into(), project: PROJECT.into() }
}
