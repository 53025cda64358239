use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::{
    Api, Client, Config, ResourceExt,
    api::{ListParams, WatchEvent, WatchParams},
    config::Kubeconfig,
};

use super::*;
use crate::objects::Shape;

#[test]
fn pages_metadata_gets_and_watches_agree() {
    let feed = Feed::start(Arc::new(Objects::generate(Shape::Pod, 7, 30)), Transport::Plain).unwrap();
    feed.runtime.block_on(async {
        let client = Client::try_from(
            Config::from_custom_kubeconfig(Kubeconfig::read_from(feed.kubeconfig()).unwrap(), &Default::default())
                .await
                .unwrap(),
        )
        .unwrap();

        assert!(Api::<Namespace>::all(client.clone()).get("kube-system").await.unwrap().uid().is_some());

        let all = Api::<Pod>::all(client.clone());
        let paged = ListParams::default().limit(20);
        let first = all.list(&paged).await.unwrap();
        let rest = paged.continue_token(first.metadata.continue_.as_ref().unwrap());
        let second = all.list(&rest).await.unwrap();
        assert_eq!((first.items.len(), second.items.len(), &second.metadata.continue_), (20, 10, &None));
        let metadata = all.list_metadata(&ListParams::default()).await.unwrap();
        assert!(metadata.iter().map(|pod| &pod.metadata).eq(first.iter().chain(&second).map(|pod| &pod.metadata)));

        let version = first.metadata.resource_version.unwrap();
        let mut events = all.watch(&WatchParams::default(), &version).await.unwrap().boxed();
        feed.publish([(3, Change::Spec)]);
        let Some(WatchEvent::Modified(pod)) = events.try_next().await.unwrap() else { panic!("expected a change") };
        assert_eq!((pod.uid(), pod.metadata.generation), (first.items[3].uid(), Some(2)));
        assert_eq!(Api::<Pod>::namespaced(client, &pod.namespace().unwrap()).get(&pod.name_any()).await.unwrap(), pod);
        assert!(matches!(all.list(&rest).await, Err(kube::Error::Api(status)) if status.code == 410));
    });
}
