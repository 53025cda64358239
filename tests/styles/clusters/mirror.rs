//! An app that keeps a copy of each local ConfigMap in every cluster that has joined.

use std::sync::Arc;

use decklog::{Action, App, ClusterSecrets, Clusters, Context, Controller, Key, Result, Watch};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde_json::json;

/// The copies are in the namespace `far` of the other clusters.
pub(crate) fn mirror(far: &str) -> App {
    let copies = Watch::<ConfigMap>::new().clusters(Clusters::Joined).namespace(far).labels("from");
    let copies = copies.triggers(|copy, _| Ok([Key::new(&copy.labels()["from"], &copy.name_any())]));
    let (for_copies, for_cleanup) = (far.to_owned(), far.to_owned());
    let controller = Controller::new("mirror")
        .watch(copies)
        .reconcile(move |original, cx| copy_everywhere(original, cx, for_copies.clone()))
        .finalizer("example.com/mirror", move |_, cx| remove_copies(cx, for_cleanup.clone()));
    App::new("mirror", &()).cluster_secrets(ClusterSecrets::new()).controller(controller)
}

async fn copy_everywhere(original: Arc<ConfigMap>, cx: Context, far: String) -> Result<Action> {
    let metadata = json!({"name": cx.key().name(), "labels": {"from": cx.key().namespace()}});
    let copy: ConfigMap = serde_json::from_value(json!({"metadata": metadata, "data": original.data}))?;
    let mut outcome = Ok(Action::done());
    for cluster in cx.clusters() {
        let maps = cx.handle::<ConfigMap>().cluster(&cluster).namespace(&far);
        let copied = async {
            if maps.get(cx.key().name())?.is_none_or(|known| known.data != copy.data) {
                maps.apply(&copy).await?;
            }
            Ok(Action::done())
        };
        outcome = outcome.and(copied.await);
    }
    outcome
}

async fn remove_copies(cx: Context, far: String) -> Result<Action> {
    for cluster in cx.clusters() {
        let maps = cx.handle::<ConfigMap>().cluster(&cluster).namespace(&far);
        if let Some(copy) = maps.get(cx.key().name())? {
            maps.delete(&copy).await?;
        }
    }
    Ok(Action::done())
}
