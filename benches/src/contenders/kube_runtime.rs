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
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Pod},
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ObjectMeta, PartialObjectMeta, Patch, PatchParams},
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

use super::{
    CONCURRENCY, Handler, Job,
    handlers::{self, settings_for, status_of},
};
use crate::{
    objects::{Site, Widget},
    tally::{self, Subject, Watched},
};

pub(super) async fn run<K: Subject>(job: Job) -> Result<()> {
    let client = Client::try_from(job.kube_config().await?)?;
    match &job.handler {
        Handler::Plain => plain::<K>(&job, client).await,
        Handler::Lookups { phase } => look_up(&job, client, phase).await,
        Handler::Operator => operate(&job, client).await,
        Handler::List => list_pods(&job, client).await,
        Handler::Compute { steps } => compute(&job, client, *steps).await,
    }
}

async fn plain<K: Subject>(job: &Job, client: Client) -> Result<()> {
    let (reader, objects) = watch::<K>(job, &client);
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

async fn operate(job: &Job, client: Client) -> Result<()> {
    let (reader, sites) = watch::<Site>(job, &client);
    // Children only trigger runs, so their metadata is enough and none is cached.
    let children = Api::<PartialObjectMeta<Deployment>>::all(client.clone());
    let children = watcher(children, watcher_config(job)).touched_objects();
    let controller = controller(sites, reader, true).owns_stream(children);
    drive(controller.run(deploy, |_, _, _| Action::await_change(), Arc::new(client))).await
}

async fn deploy(site: Arc<Site>, client: Arc<Client>) -> kube::Result<Action> {
    let name = site.name_any();
    let namespace = site.namespace().unwrap_or_default();
    let owner_references = Some(Vec::from_iter(site.controller_owner_ref(&())));
    let metadata = ObjectMeta { name: Some(name.clone()), owner_references, ..ObjectMeta::default() };
    let desired = Deployment { metadata, spec: site.deployment_spec(), status: None };
    let deployments = Api::<Deployment>::namespaced(Client::clone(&client), &namespace);
    let deployment = deployments.patch(&name, &PatchParams::apply("sites").force(), &Patch::Apply(desired)).await?;

    let status = handlers::site_status(&site, &deployment);
    if site.status.as_ref() != Some(&status) {
        let sites = Api::<Site>::namespaced(Client::clone(&client), &namespace);
        sites.patch_status(&name, &PatchParams::default(), &Patch::Merge(json!({"status": status}))).await?;
    }
    handlers::count_site(&site, &deployment);
    Ok(Action::await_change())
}

async fn list_pods(job: &Job, client: Client) -> Result<()> {
    let (pods, changes) = watch::<Pod>(job, &client);
    tokio::spawn(changes.for_each(|_| ready(())));
    pods.wait_until_ready().await?;
    let (reader, widgets) = watch::<Widget>(job, &client);
    let reconcile = async |_: Arc<Widget>, pods: Arc<Store<Pod>>| {
        handlers::count_pods(&pods.state());
        Ok::<_, Infallible>(Action::await_change())
    };
    drive(controller(widgets, reader, false).run(reconcile, |_, never, _| match *never {}, Arc::new(pods))).await
}

async fn compute(job: &Job, client: Client, steps: u64) -> Result<()> {
    let (reader, widgets) = watch::<Widget>(job, &client);
    let reconcile = move |widget: Arc<Widget>, _| async move {
        handlers::compute_for(&widget, steps);
        Ok::<_, Infallible>(Action::await_change())
    };
    drive(controller(widgets, reader, false).run(reconcile, |_, never, _| match *never {}, Arc::new(()))).await
}

fn watcher_config(job: &Job) -> watcher::Config {
    // A streaming list never holds a whole page beside the cache.
    if job.must_page { watcher::Config::default() } else { watcher::Config::default().streaming_lists() }
}

fn watch<K: Watched>(job: &Job, client: &Client) -> (Store<K>, impl Stream<Item = watcher::Result<K>> + use<K>) {
    let (reader, writer) = reflector::store();
    let objects = watcher(Api::<K>::all(client.clone()), watcher_config(job));
    let objects = objects.modify(|object| object.meta_mut().managed_fields = None);
    (reader, objects.reflect(writer).applied_objects())
}

fn controller<K: Watched>(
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
