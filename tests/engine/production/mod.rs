//! What an engine needs to be left alone in a cluster.

mod damage;
mod deployment;
mod failover;
mod hosted;
mod leases;
mod observability;
mod outages;
mod sealed;

pub(crate) use leases::election;
use std::collections::BTreeMap;

use decklog::Engine;
use tower::ServiceExt;

use crate::support::*;

/// The status and the body of one of the engine's endpoints.
pub(crate) async fn ask(engine: &Engine, path: &str) -> (u16, String) {
    let Ok(response) = engine.endpoints().oneshot(http::Request::get(path).body(()).unwrap()).await;
    (response.status().as_u16(), response.into_body())
}

/// Each sample, by its name and labels.
pub(crate) async fn scrape(engine: &Engine) -> BTreeMap<String, f64> {
    let (_, page) = ask(engine, "/metrics").await;
    let samples = page.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap());
    samples.map(|(name, value)| (name.trim_end_matches("{}").into(), value.parse().unwrap())).collect()
}

/// Waits until `/readyz` has a status and says something.
async fn until_readiness(engine: &Engine, status: u16, saying: &str) {
    eventually(&format!("/readyz answers {status} and says {saying:?}"), async || {
        let (found, body) = ask(engine, "/readyz").await;
        anyhow::ensure!(found == status && body.contains(saying), "{found}: {body}");
        Ok(())
    })
    .await;
}

/// Waits until the engine's cache of ConfigMaps holds exactly what the server does.
async fn until_cache_is_true(scene: &Scene<'_>, engine: &Engine) {
    let brief = |map: &ConfigMap| (map.name_any(), map.uid(), map.resource_version(), value(map).to_owned());
    eventually("the cache equals the server", async || {
        let stored: Vec<_> = scene.api::<ConfigMap>().list(&Default::default()).await?.iter().map(brief).collect();
        let cached = engine.context().list::<ConfigMap>().map_err(anyhow::Error::msg)?;
        let cached: Vec<_> = cached.iter().map(|map| brief(map)).collect();
        anyhow::ensure!(cached == stored, "{cached:?} against {stored:?}");
        Ok(())
    })
    .await;
}
