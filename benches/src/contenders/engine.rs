//! Decklog with its defaults, journal and snapshot on.

use anyhow::Result;
use decklog::{Action, App, Controller, Options, Predicate};
use k8s_openapi::api::core::v1::Pod;

use super::{CONCURRENCY, Job};
use crate::tally;

pub(super) async fn run(job: Job) -> Result<()> {
    app(job.filtered).start(job.kube_config()?, Options::new().state_dir(job.state_dir)).await?.stopped().await;
    Ok(())
}

pub(crate) fn app(is_filtered: bool) -> App {
    let mut controller = Controller::<Pod>::new("pods").concurrency(CONCURRENCY.into()).reconcile(async |pod, _| {
        tally::reconcile(&pod);
        Ok(Action::done())
    });
    if is_filtered {
        controller = controller.when(Predicate::generation_changed());
    }
    App::new("benchmark", &()).controller(controller)
}
