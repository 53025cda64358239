//! Which objects a cache holds, and how much of each.

use decklog::Options;
use k8s_openapi::api::core::v1::Namespace;
use kube::core::PartialObjectMeta;

use crate::support::*;

#[tokio::test]
async fn a_controller_sees_only_its_namespaces_and_labels() {
    let Some(scene) = Scene::new().await else { return };
    let (second, outside) = (Scene::on(scene.server).await, Scene::on(scene.server).await);
    let build = |seen: &Seen<String>| {
        app(observer(seen).namespace(&scene.namespace).namespace(&second.namespace).labels("tier in (web)"))
    };
    let seen = Seen::new();
    let engine = scene.start_with(build(&seen), Options::new().labels("!skip").state_dir(scene.state.path())).await;
    for (place, name) in [(&outside, "outside"), (&second, "second"), (&scene, "first")] {
        place.put_labelled("db", name, json!({"tier": "db"})).await;
        place.put_labelled("skipped", name, json!({"tier": "web", "skip": ""})).await;
        place.put_labelled("web", name, json!({"tier": "web"})).await;
    }
    seen.at_least(2).await;
    scene.put_labelled("web", "left", json!({"tier": "db"})).await;
    second.delete::<ConfigMap>("web").await;
    until("both have left the cache", || engine.context().list::<ConfigMap>().unwrap().is_empty()).await;
    seen.at_least(3).await;
    engine.shutdown().await;
    assert_eq!(seen.sorted(), ["-web=second", "web=first", "web=second"]);
    let unconfined = Match::any().resource("configmaps").and(|request| !request.path().contains("/namespaces/"));
    assert_eq!(scene.proxy.requests(unconfined).len(), 0);
    scene.state.assert_replays(|| build(&Seen::new()));
}

#[tokio::test]
async fn a_cluster_scoped_kind_is_selected_by_field() {
    let Some(scene) = Scene::new().await else { return };
    let seen = Seen::new();
    let note = with(&seen, |namespace: Arc<Namespace>, cx, seen| async move {
        seen.push((
            cx.key().to_string(),
            cx.list::<Namespace>()?.len(),
            cx.get::<Namespace>(namespace.name_any())?.is_some(),
        ));
        Ok(Action::done())
    });
    let watch = Watch::new().fields(format!("metadata.name={}", scene.namespace));
    let _engine = scene.start(app(Controller::on("namespaces", watch).reconcile(note))).await;
    assert_eq!(seen.at_least(1).await, [(scene.namespace.clone(), 1, true)]);
}

#[tokio::test]
async fn a_metadata_watch_fetches_and_journals_no_body() {
    type Metadata = PartialObjectMeta<ConfigMap>;
    let Some(scene) = Scene::new().await else { return };
    let build = |seen: &Seen<(String, bool)>| {
        app(Controller::new("names").reconcile(with(seen, |map: Arc<Metadata>, cx, seen| async move {
            seen.push((
                cx.get::<Metadata>(map.name_any())?.unwrap().labels()["by"].clone(),
                cx.list::<ConfigMap>().is_err(),
            ));
            Ok(Action::done())
        })))
    };
    scene.put_labelled("a", "a-body", json!({"by": "list"})).await;
    let seen = Seen::new();
    let engine = scene.start(build(&seen)).await;
    seen.at_least(1).await;
    scene.put_labelled("b", "a-body", json!({"by": "watch"})).await;
    assert_eq!(seen.at_least(2).await, [("list".into(), true), ("watch".into(), true)]);
    engine.shutdown().await;
    let requests = scene.proxy.requests(Match::any().resource("configmaps"));
    assert!(
        requests.len() >= 2 && requests.iter().all(|request| request.accept().contains("as=PartialObjectMetadata"))
    );
    let journal = operator(&["journal", "log", scene.state.path(), "--json"]).exits(0).stdout;
    assert!(journal.contains(r#""by":"watch""#) && !journal.contains("a-body"));
    scene.state.assert_replays(|| build(&Seen::new()));
}

#[tokio::test]
async fn controllers_share_a_watch_and_managed_fields_come_on_request() {
    let Some(scene) = Scene::new().await else { return };
    scene.put("a", "1").await;
    let seen = Seen::new();
    let managers = |name: &'static str, watch| {
        Controller::on(name, watch).reconcile(with(&seen, move |map: Arc<ConfigMap>, _, seen| async move {
            seen.push((name, map.managed_fields().len()));
            Ok(Action::done())
        }))
    };
    let lean = app(managers("lean", Watch::new())).controller(managers("lean-too", Watch::new()));
    let _engine = scene.start(lean.controller(managers("whole", Watch::new().with_managed_fields()))).await;
    seen.at_least(3).await;
    assert_eq!(seen.sorted(), [("lean", 0), ("lean-too", 0), ("whole", 1)]);
    assert_eq!(scene.proxy.requests(Match::lists()).len(), 2);
}

#[tokio::test]
async fn a_response_is_matched_against_a_field_selector_as_the_server_matches_it() {
    use k8s_openapi::api::{
        batch::v1::Job,
        core::v1::{Event, Pod, ServiceAccount},
    };

    async fn compare<K: Namespaced + decklog::Object>(scene: &Scene<'_>, selectors: &[&str]) {
        for selector in selectors {
            let listed = scene.api::<K>().list(&kube::api::ListParams::default().fields(selector)).await.unwrap();
            let fields: decklog_store::FieldSelector = selector.parse().unwrap();
            let mut matched = scene.list::<K>().await;
            matched.retain(|object| fields.matches(&decklog::kind_of::<K>(), &json!(object)));
            let names = |objects: &[K]| Vec::from_iter(objects.iter().map(ResourceExt::name_any));
            assert_eq!(names(&matched), names(&listed.items), "{selector}");
        }
    }

    let Some(scene) = Scene::new().await else { return };
    let pod = |node| json!({"restartPolicy": "Never", "nodeName": node, "containers": [{"name": "a", "image": "a"}]});
    scene.apply::<ServiceAccount>("default", json!({})).await;
    for (name, node) in [("a", ""), ("b", "node")] {
        scene.apply::<Job>(name, json!({"spec": {"template": {"spec": pod("")}}})).await;
        scene.apply::<Pod>(name, json!({"spec": pod(node)})).await;
    }
    let status = |status| kube::api::Patch::Merge(json!({"status": status}));
    scene.api::<Job>().patch_status("b", &Default::default(), &status(json!({"succeeded": 1}))).await.unwrap();
    scene.api::<Pod>().patch_status("b", &Default::default(), &status(json!({"podIP": "10.0.0.1"}))).await.unwrap();
    let about = json!({"namespace": scene.namespace});
    scene.apply::<Event>("a", json!({"involvedObject": about, "source": {"component": "x"}})).await;
    scene.apply::<Event>("b", json!({"involvedObject": about, "reportingComponent": "x"})).await;
    scene.apply::<Event>("c", json!({"involvedObject": about})).await;

    compare::<Job>(&scene, &["status.successful=1", "status.successful=0", "status.successful="]).await;
    compare::<Event>(&scene, &["source=x", "source=", "reportingComponent=x"]).await;
    compare::<Pod>(&scene, &["spec.host=node", "spec.nodeName=0", "spec.hostNetwork=false", "spec.hostNetwork="]).await;
    compare::<Pod>(&scene, &["status.podIP=10.0.0.1", "status.podIPs=10.0.0.1", "status.podIPs="]).await;
}
