//! The tutorial operator as a process for tests to signal, kill and read the output of.
//!
//! With `TEST_OPERATOR=changed` it is a later release of the same app, whose Deployments get a spare replica.

use std::{env, process::ExitCode, sync::Arc};

use decklog::{Action, App, Context, Controller, Result};
use decklog_tests::website::{self, Config, Website};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Service};

async fn reconcile_with_a_spare(site: Arc<Website>, cx: Context) -> Result<Action> {
    let mut site = Arc::unwrap_or_clone(site);
    site.spec.replicas += 1;
    println!("adding a spare");
    website::reconcile(site.into(), cx).await
}

fn changed(config: Config) -> App {
    let controller = Controller::new("website").owns::<Deployment>().owns::<Service>();
    App::new("website", &config).controller(controller.reconcile(reconcile_with_a_spare))
}

fn main() -> ExitCode {
    match env::var("TEST_OPERATOR").as_deref() {
        Ok("changed") => decklog::cli::main(changed),
        _ => website::main(),
    }
}
