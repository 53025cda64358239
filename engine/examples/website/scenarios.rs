//! What `demo` and `chaos` play with the Website operator.

use std::time::Duration;

use decklog::{
    App, Result,
    sim::{Scenario, Sim},
};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Service};
use kube::ResourceExt;
use serde_json::json;

use super::{Config, Website, WebsiteSpec};

/// How many sites [`twenty_sites`] makes. Then the first few are scaled, and as many of the last deleted.
pub const SITES: usize = 20;
/// How many that is.
pub const FEW: usize = 4;

/// The operator, for sites in the zone `example.com`.
pub fn app() -> App {
    super::app(Config { zones: vec!["example.com".into()] })
}

/// A site in that zone.
pub fn site(name: &str, replicas: i32) -> Website {
    Website::new(name, WebsiteSpec { host: format!("{name}.example.com"), image: "nginx:1.29".into(), replicas })
}

/// Twenty sites are created, and then some are scaled and some deleted.
pub fn twenty_sites() -> Scenario {
    scenario("twenty-sites", async |sim| {
        for number in 0..SITES {
            sim.apply(&site(&format!("site-{number}"), 1)).await?;
        }
        sim.settle().await;
        for number in 0..FEW {
            sim.apply(&site(&format!("site-{number}"), 3)).await?;
            sim.delete::<Website>(format!("site-{}", SITES - 1 - number)).await?;
        }
        Ok(())
    })
}

/// Short enough to be read.
pub fn demo() -> Scenario {
    let script = async |sim: &Sim| {
        sim.apply(&site("shop", 2)).await?;
        sim.settle().await;
        sim.apply(&site("shop", 5)).await
    };
    scenario("demo", script).stand_in("kubelet", make_pods_ready)
}

fn scenario(name: &str, script: impl AsyncFn(&Sim) -> Result<()> + Send + Sync + 'static) -> Scenario {
    Scenario::new(name, app, script)
        .at_rest("each site has its children and status", is_served)
        // Its periodic runs never have work left over.
        .quiet(Duration::from_secs(30))
}

async fn make_pods_ready(sim: &Sim) -> Result<()> {
    for deployment in sim.list::<Deployment>() {
        let replicas = deployment.spec.replicas;
        if deployment.status.as_ref().and_then(|status| status.ready_replicas) != replicas {
            let status = json!({"replicas": replicas, "readyReplicas": replicas});
            sim.patch_status::<Deployment>(deployment.name_any(), status).await?;
        }
    }
    Ok(())
}

fn is_served(sim: &Sim) -> Result<()> {
    let (sites, deployments) = (sim.list::<Website>(), sim.list::<Deployment>());
    assert_eq!([deployments.len(), sim.list::<Service>().len()], [sites.len(); 2], "Deployments and Services");
    for (site, deployment) in sites.into_iter().zip(deployments) {
        let name = site.name_any();
        let status = site.status.ok_or_else(|| format!("{name} has no status"))?;
        let ready = deployment.status.and_then(|status| status.ready_replicas).unwrap_or(0);
        assert_eq!(deployment.spec.replicas, Some(site.spec.replicas), "the replicas of {name}");
        assert_eq!((status.observed_generation, status.ready_replicas), (site.metadata.generation, ready), "{name}");
    }
    Ok(())
}
