//! The peer: kube-runtime, tuned as far as its API allows.

use std::{convert::Infallible, future::ready, sync::Arc};

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client,
    runtime::{
        Controller, PredicateConfig, WatchStreamExt,
        controller::{self, Action},
        predicates, reflector, watcher,
    },
};

use super::{CONCURRENCY, Job};
use crate::tally;

pub(super) async fn run(job: Job) -> Result<()> {
    let api = Api::<Pod>::all(Client::try_from(job.kube_config()?)?);
    let (reader, writer) = reflector::store();
    // A streaming list never holds a whole page beside the cache.
    let pods = watcher(api, watcher::Config::default().streaming_lists())
        .modify(|pod| pod.metadata.managed_fields = None)
        .reflect(writer)
        .applied_objects();
    let controller = if job.filtered {
        Controller::for_stream(pods.predicate_filter(predicates::generation, PredicateConfig::default()), reader)
    } else {
        Controller::for_stream(pods, reader)
    };
    let reconcile = |pod: Arc<Pod>, _| async move {
        tally::reconcile(&pod);
        Ok::<_, Infallible>(Action::await_change())
    };
    controller
        .with_config(controller::Config::default().concurrency(CONCURRENCY))
        .run(reconcile, |_, never, _| match *never {}, Arc::new(()))
        .for_each(|outcome| {
            match outcome {
                // The feed expires a watch on purpose.
                Err(controller::Error::QueueError(watcher::Error::WatchError(status))) if status.code == 410 => {}
                Err(error) => eprintln!("kube-runtime: {error:?}"),
                Ok(_) => {}
            }
            ready(())
        })
        .await;
    Ok(())
}
