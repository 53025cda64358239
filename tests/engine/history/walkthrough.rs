//! The session in `docs/debugging.md`, command for command.

use decklog::{Options, replay::Replay};
use decklog_tests::website::{self, Config, Dns, Website};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Service};
use regex::Regex;

use crate::support::*;

const PAGE: &str = include_str!("../../../docs/debugging.md");

/// The tutorial operator, with the number of replicas squeezed through a byte.
fn faulty(config: Config) -> App {
    let reconcile = async |site: Arc<Website>, cx| {
        let mut site = Arc::unwrap_or_clone(site);
        site.spec.replicas = (site.spec.replicas as u8).into();
        website::reconcile(site.into(), cx).await
    };
    App::new("website", &config)
        .service(move || std::future::ready(Ok(Dns(config.zones.clone()))))
        .controller(Controller::new("website").owns::<Deployment>().owns::<Service>().reconcile(reconcile))
}

/// Positions, times and counts of runs depend on timing.
fn masked(text: &str) -> String {
    let varying = Regex::new(r"(?m)\d{4}-\S+Z|^ *\d+|#\d+|run \d+|\d+ (records|runs?|identical|diverged)").unwrap();
    varying.replace_all(&text.replace(" run of", " runs of"), "_").trim_end().into()
}

#[tokio::test]
async fn three_commands_lead_from_the_symptom_to_the_fix() {
    let Some(server) = Server::shared().await else { return };
    Operator::install_crds(server).await;
    server.kubectl(&["create", "namespace", "shop"]).await;
    let (sites, state) = (kube::Api::<Website>::namespaced(server.client(), "shop"), StateDir::new());
    let options = Options::new().namespace("shop").state_dir(state.path());
    let engine = faulty(Config { zones: vec!["example.com".into()] }).start(server.config(), options).await.unwrap();
    engine.ready().await.unwrap();
    for (name, replicas) in [("web", 2), ("blog", 1), ("web", 300)] {
        let spec = json!({"host": "www.example.com", "image": "nginx", "replicas": replicas});
        let site = json!({"apiVersion": "example.decklog.dev/v1", "kind": "Website", "metadata": {"name": name}, "spec": spec});
        sites.patch(name, &kube::api::PatchParams::apply("user"), &kube::api::Patch::Apply(site)).await.unwrap();
        // The last step of a run that has the new spec, as the watch shows it.
        let is_served = |line: &Value| {
            line["kind"] == "Website"
                && line["record"] == "changed"
                && line["object"]["spec"]["replicas"] == replicas
                && line["object"]["status"]["observedGeneration"] == line["object"]["metadata"]["generation"]
        };
        let has_deployment = |line: &Value| {
            line["kind"] == "Deployment"
                && line["record"] == "changed"
                && line["object"]["spec"]["replicas"] == replicas % 256
        };
        until("the site is served", || {
            let log = operator(&["journal", "log", state.path(), "--json"]).json_lines();
            log.iter().any(is_served) && log.iter().any(has_deployment)
        })
        .await;
        idle(&engine).await;
    }
    engine.shutdown().await;

    let folder = std::path::Path::new(state.path()).parent().unwrap();
    let blocks = PAGE.split("```console\n$ website ").skip(1).map(|block| block.split_once("```").unwrap().0);
    let steps: Vec<_> = blocks.map(|block| block.split_once('\n').unwrap()).collect();
    assert_eq!(steps.len(), 3);
    for (arguments, expected) in steps {
        let printed = finish(command(&arguments.split(' ').collect::<Vec<_>>()).current_dir(folder));
        assert_eq!(masked(&printed.stdout), masked(expected), "{}{}", printed.stdout, printed.stderr);
    }

    let incident = folder.join("incident.decklog");
    decklog::replay::assert_identical(&incident, faulty);
    Replay::open(&incident).unwrap().ignore("spec.replicas").run(website::app).unwrap().assert_identical();
}
