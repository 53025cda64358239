//! The peer: kube-runtime, tuned as far as its API allows.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    fmt::Debug,
    future::ready,
    sync::Arc,
};

use anyhow::Result;
use futures::{Stream, StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{
        Controller, PredicateConfig, WatchStreamExt,
        controller::{self, Action},
        predicates,
        reflector::{self, ObjectRef, Store},
        watcher,
    },
};
use parking_lot::Mutex;
use serde_json::json;

use super::{CONCURRENCY, Job, settings_for, status_of};
use crate::{
    objects::Widget,
    tally::{self, Subject},
};

pub(super) async fn run<K: Subject>(job: Job) -> Result<()> {
    let client = Client::try_from(job.kube_config().await?)?;
    if let Some(phase) = &job.phase {
        return look_up(&job, client, phase).await;
    }
    let (reader, objects) = watch::<K>(&job, &client);
    let is_timed = job.is_timed;
    let reconcile = move |object: Arc<K>, _| async move {
        tally::reconcile(&*object, is_timed);
        Ok::<_, Infallible>(Action::await_change())
    };
    drive(controller(objects, reader, job.is_filtered).run(reconcile, |_, never, _| match *never {}, Arc::new(())))
        .await
}

struct Lookups {
    client: Client,
    phase: String,
    settings: Store<ConfigMap>,
    widgets: Store<Widget>,
    /// kube-runtime has no indexes, and scanning the store for each run would be far slower.
    groups: Arc<Mutex<HashMap<String, HashSet<ObjectRef<Widget>>>>>,
}

async fn look_up(job: &Job, client: Client, phase: &str) -> Result<()> {
    let ((settings, changes), (widgets, objects)) = (watch::<ConfigMap>(job, &client), watch::<Widget>(job, &client));
    tokio::spawn(changes.for_each(|_| ready(())));
    settings.wait_until_ready().await?;
    let lookups = Lookups { client, phase: phase.into(), settings, widgets: widgets.clone(), groups: Arc::default() };
    let groups = lookups.groups.clone();
    let objects = objects.inspect_ok(move |widget| {
        groups.lock().entry(widget.spec.group.clone()).or_default().insert(ObjectRef::from_obj(widget));
    });
    let reconcile = async |widget: Arc<Widget>, cx: Arc<Lookups>| {
        let namespace = widget.namespace().unwrap_or_default();
        let settings: Vec<_> =
            settings_for(&widget).flat_map(|name| cx.settings.get(&ObjectRef::new(&name).within(&namespace))).collect();
        let group: Vec<_> =
            cx.groups.lock()[&widget.spec.group].iter().flat_map(|member| cx.widgets.get(member)).collect();
        let status = status_of(&cx.phase, settings.iter().map(Arc::as_ref), group.iter().map(Arc::as_ref));
        let (api, patch) =
            (Api::<Widget>::namespaced(cx.client.clone(), &namespace), Patch::Merge(json!({"status": status})));
        api.patch_status(&widget.name_any(), &PatchParams::default(), &patch).await?;
        tally::count(status.count);
        Ok::<_, kube::Error>(Action::await_change())
    };
    drive(controller(objects, widgets, true).run(reconcile, |_, _, _| Action::await_change(), Arc::new(lookups))).await
}

fn watch<K: Subject>(job: &Job, client: &Client) -> (Store<K>, impl Stream<Item = watcher::Result<K>> + use<K>) {
    let (reader, writer) = reflector::store();
    // A streaming list never holds a whole page beside the cache.
    let config = if job.must_page { watcher::Config::default() } else { watcher::Config::default().streaming_lists() };
    let objects =
        watcher(Api::<K>::all(client.clone()), config).modify(|object| object.meta_mut().managed_fields = None);
    (reader, objects.reflect(writer).applied_objects())
}

fn controller<K: Subject>(
    objects: impl Stream<Item = watcher::Result<K>> + Send + 'static,
    reader: Store<K>,
    is_filtered: bool,
) -> Controller<K> {
    let controller = match is_filtered {
        true => {
            Controller::for_stream(objects.predicate_filter(predicates::generation, PredicateConfig::default()), reader)
        }
        false => Controller::for_stream(objects, reader),
    };
    controller.with_config(controller::Config::default().concurrency(CONCURRENCY))
}

async fn drive<T, E: Debug + 'static>(
    outcomes: impl Stream<Item = Result<T, controller::Error<E, watcher::Error>>>,
) -> Result<()> {
    let report = |outcome| {
        match outcome {
            // The feed expires a watch on purpose.
            Err(controller::Error::QueueError(watcher::Error::WatchError(status))) if status.code == 410 => {}
            Err(error) => eprintln!("kube-runtime: {error:?}"),
            Ok(_) => {}
        }
        ready(())
    };
    outcomes.for_each(report).await;
    anyhow::bail!("kube-runtime stopped by itself")
}
