use decklog_tests::Server;
use regex::Regex;
use serde_json::{Value, json};

use super::*;

fn render(pods: &Objects, pod: usize) -> String {
    let mut text = String::new();
    pods.write(pod, Revision::first(48_000_000), Form::Whole, &mut text);
    text
}

#[test]
fn pods_follow_their_seed_and_have_the_stated_size() {
    let pods = Objects::generate(Shape::Pod, 1, 1000);
    let (mut whole, mut managed) = (0, 0);
    for pod in 0..pods.len() {
        let text = render(&pods, pod);
        whole += text.len();
        managed += serde_json::from_str::<Value>(&text).unwrap()["metadata"]["managedFields"].to_string().len();
    }
    let (whole, stripped) = (whole / pods.len(), (whole - managed) / pods.len());
    assert!((10_000..10_800).contains(&whole) && (5_800..6_400).contains(&stripped), "{whole} and {stripped} bytes");
    assert_eq!(render(&Objects::generate(Shape::Pod, 2, 10), 0), render(&Objects::generate(Shape::Pod, 2, 10), 0));
    assert_ne!(render(&Objects::generate(Shape::Pod, 2, 10), 0), render(&Objects::generate(Shape::Pod, 3, 10), 0));
}

#[test]
fn a_fifth_of_the_pods_have_no_replica() {
    let pods = Objects::generate(Shape::Pod, 1, 300);
    let mut replicas = vec![0; pods.templates.len()];
    for pod in &pods.objects {
        replicas[pod.template] += 1;
    }
    assert_eq!(pods.len(), 300);
    // The last workload of each of the four other sizes may be cut down to one Pod.
    assert!((60..=64).contains(&replicas.iter().filter(|count| **count == 1).count()), "{replicas:?}");
    assert_eq!(replicas.iter().max(), Some(&30));
}

#[tokio::test]
async fn the_real_server_serves_the_same_bytes() {
    let Some(server) = Server::shared().await else { return };
    let (client, namespace) = (server.client(), server.namespace("pods").await);
    let chosen_by_server = Regex::new(r#""(namespace|uid|resourceVersion|creationTimestamp|time)":"[^"]*""#).unwrap();
    let pods = Objects::generate(Shape::Pod, 1, 20);
    for pod in 0..pods.len() {
        let generated = render(&pods, pod);
        let mut body: Value = serde_json::from_str(&generated).unwrap();
        let metadata = body["metadata"].as_object_mut().unwrap();
        metadata.retain(|key, _| !["namespace", "uid", "resourceVersion", "managedFields"].contains(&key.as_str()));
        let collection = format!("/api/v1/namespaces/{namespace}/pods");
        let status_url = format!("{collection}/{}/status", metadata["name"].as_str().unwrap());
        let status = json!({ "status": body["status"].take() });

        let create = http::Request::post(format!("{collection}?fieldManager=kube-controller-manager"));
        client.request_text(create.body(body.to_string().into()).unwrap()).await.unwrap();
        let report = http::Request::patch(format!("{status_url}?fieldManager=kubelet"))
            .header("content-type", "application/merge-patch+json");
        let served = client.request_text(report.body(status.to_string().into()).unwrap()).await.unwrap();
        assert_eq!(
            chosen_by_server.replace_all(served.trim_end(), "$1"),
            chosen_by_server.replace_all(&generated, "$1")
        );
    }
}
