//! Decklog with its defaults, journal and snapshot on.

use std::sync::Arc;

use decklog::{Action, App, Clusters, Context, Controller, Options, Predicate, Result, Retention, Watch};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Pod},
};

use super::{
    CONCURRENCY, Handler, Job,
    handlers::{self, settings_for, status_of},
};
use crate::{
    objects::{Site, Widget},
    tally::{self, Subject},
};

pub(super) async fn run<K: Subject>(job: Job, stop: impl Future) -> anyhow::Result<()> {
    let (config, retention) = (job.kube_config().await?, Retention::default());
    let retention = Retention { bytes: job.journal_bytes.unwrap_or(retention.bytes), ..retention };
    let options = Options::new().state_dir(&job.state_dir).retention(retention);
    let options =
        (0..job.more_clusters).fold(options, |options, number| options.cluster(&format!("c{number}"), config.clone()));
    let engine = app::<K>(&job).start(config, options).await?;
    stop.await;
    engine.shutdown().await;
    Ok(())
}

pub(crate) fn app<K: Subject>(job: &Job) -> App {
    let app = App::new("benchmark", &());
    match job.handler.clone() {
        Handler::Plain => with_plain_controllers::<K>(app, job),
        Handler::Lookups { phase } => {
            let widgets = Watch::new().index("group", |widget: &Widget| [widget.spec.group.clone()]);
            let lookups = Controller::on("lookups", widgets).when(Predicate::generation_changed()).reads::<ConfigMap>();
            app.controller(lookups.reconcile(move |widget, cx| look_up(widget, cx, phase.clone())))
        }
        Handler::Operator => {
            let sites = Controller::new("sites").when(Predicate::generation_changed()).owns::<Deployment>();
            app.controller(sites.reconcile(deploy))
        }
        Handler::List => app.controller(Controller::new("list").reads::<Pod>().reconcile(list_pods)),
        Handler::Compute { steps } => {
            app.controller(Controller::new("compute").reconcile(move |widget, _| compute(widget, steps)))
        }
    }
}

fn with_plain_controllers<K: Subject>(app: App, job: &Job) -> App {
    let (is_timed, pause) = (job.is_timed, job.pause);
    let controller = |number| {
        let controller = Controller::<K>::new(&format!("plain-{number}")).concurrency(CONCURRENCY.into());
        let controller = if job.is_filtered { controller.when(Predicate::generation_changed()) } else { controller };
        controller.clusters(Clusters::All).reconcile(move |object, cx| async move {
            tally::reconcile(&*object, is_timed);
            if !pause.is_zero() {
                cx.sleep(pause).await;
            }
            Ok(Action::done())
        })
    };
    (0..=job.more_controllers).map(controller).fold(app, App::controller)
}

async fn look_up(widget: Arc<Widget>, cx: Context, phase: String) -> Result<Action> {
    let settings = settings_for(&widget).map(|name| cx.get::<ConfigMap>(name)).collect::<Result<Vec<_>>>()?;
    let group = cx.index::<Widget>("group", &widget.spec.group)?;
    let status = status_of(&phase, settings.iter().flatten().map(Arc::as_ref), group.iter().map(Arc::as_ref));
    cx.set_status(&widget, &status).await?;
    tally::count(status.count);
    Ok(Action::done())
}

async fn deploy(site: Arc<Site>, cx: Context) -> Result<Action> {
    let spec = site.deployment_spec();
    let deployment = cx.apply(&Deployment { metadata: cx.child(cx.key().name()), spec, status: None }).await?;
    cx.set_status(&site, &handlers::site_status(&site, &deployment)).await?;
    handlers::count_site(&site, &deployment);
    Ok(Action::done())
}

async fn list_pods(_: Arc<Widget>, cx: Context) -> Result<Action> {
    handlers::count_pods(&cx.list::<Pod>()?);
    Ok(Action::done())
}

async fn compute(widget: Arc<Widget>, steps: u64) -> Result<Action> {
    handlers::compute_for(&widget, steps);
    Ok(Action::done())
}
