//! The samples, on two real servers. One stands in for the workspace.

use std::process::Command;

use anyhow::{Context, ensure};
use decklog_operators::kcp_publish::{
    AGENT_NAME,
    api::{APIExport, APIResourceSchema, PublishedResource},
    scenario::{KCP_CRDS, crd},
};
use decklog_tests::{Match, Proxy, Server, ServerOptions, eventually};
use k8s_openapi::api::events::v1::Event;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use crate::support::{Decklog, Origin, apply, documents, install_crds};

const OPERATOR: &str = "kcp-publish";

#[tokio::test]
async fn the_samples_are_published_under_either_crds() {
    let start = || Server::start(ServerOptions::default());
    let (Some(service), Some(kcp)) = tokio::join!(start(), start()) else { return };
    let upstream = Origin::upstream(OPERATOR);
    let mut rounds = vec![(&upstream, &upstream), (&Origin::Ours, &upstream), (&Origin::Ours, &Origin::Ours)];
    rounds.dedup();
    let of_kcp = |crd: &Value| crd["spec"]["group"] == "apis.kcp.io";
    let kcp_crds = [upstream.crds(OPERATOR), documents(KCP_CRDS)].concat().into_iter().filter(of_kcp).take(2);
    install_crds(&kcp, &Vec::from_iter(kcp_crds)).await;
    for (crds, samples) in rounds {
        install_crds(&service, &Vec::from_iter(crds.crds(OPERATOR).into_iter().filter(|crd| !of_kcp(crd)))).await;
        play(&service, &kcp, samples).await;
    }
}

async fn play(service: &Server, kcp: &Server, origin: &Origin) {
    // Of two samples with one name, the earlier file has the richer.
    let samples = origin.samples(OPERATOR).into_iter().rev();
    let (exports, samples): (Vec<_>, Vec<_>) = samples.partition(|sample| sample["kind"] == "APIExport");
    let (export_name, proxy) = (exports[0]["metadata"]["name"].as_str().unwrap(), Proxy::start(kcp));
    let kubeconfig = proxy.kubeconfig().to_str().unwrap();
    let args = [OPERATOR, "--kcp-kubeconfig", kubeconfig, "--api-export", export_name, "--agent-name", "chef"];
    let mut decklog = Decklog::start(service, &args).await;
    apply(kcp, &exports).await;
    apply(service, &samples).await;

    let mut resources = vec!["databases.databases.example.com"];
    if *origin != Origin::Ours {
        // No sample defines this kind.
        await_event(service, "ReconcilingError", "no CRD defines the kind \"Certificate\"").await;
        let certificates = crd("Certificate", 0).to_string().replace("example.com", "cert-manager.io");
        apply(service, &[serde_json::from_str(&certificates).unwrap()]).await;
        resources = vec!["certificates.cert-manager.io", "crontabs.kcp.example.com"];
    }
    let crds: Value = serde_json::from_str(&service.kubectl(&["get", "crds", "-o", "json"]).await).unwrap();
    let published = eventually("the export lists the schema of each current CRD", async || {
        let export = Api::<APIExport>::all(kcp.client()).get(export_name).await?;
        let mut names = Vec::new();
        for published in Api::<PublishedResource>::all(service.client()).list(&Default::default()).await? {
            let name = published.schema_name().context("no schema yet")?;
            let schema = Api::<APIResourceSchema>::all(kcp.client()).get(name).await?;
            let is_source = |crd: &&Value| crd["spec"]["names"]["kind"] == *published.spec.resource.kind;
            let source = &crds["items"].as_array().unwrap().iter().find(is_source).unwrap()["spec"]["versions"][0];
            ensure!(schema.spec.versions[0].schema == source["schema"]["openAPIV3Schema"], "{schema:?}");
            assert_eq!(schema.spec.versions[0].rest.get("subresources"), source.get("subresources"));
            assert_eq!((&*schema.labels()[AGENT_NAME], schema.metadata.generation), ("chef", Some(1)));
            names.push(name.to_owned());
        }
        let claims: Vec<_> = export.spec.permission_claims.iter().map(|claim| &*claim.resource).collect();
        ensure!(
            export.spec.latest_resource_schemas == names && claims == ["events", "namespaces", "secrets"],
            "{export:?}"
        );
        assert_eq!(export.annotations()[AGENT_NAME], "chef");
        Ok(export)
    })
    .await;
    let listed = published.spec.latest_resource_schemas.iter().map(|name| &name["v12345678.".len()..]);
    assert_eq!(Vec::from_iter(listed), resources);
    await_event(kcp, "AddingResourceSchemas", resources[0]).await;

    let stored: Value =
        serde_json::from_str(&service.kubectl(&["get", "publishedresources", "-o", "json"]).await).unwrap();
    for stored in stored["items"].as_array().unwrap() {
        let sample = samples.iter().rfind(|sample| sample["metadata"]["name"] == stored["metadata"]["name"]).unwrap();
        assert_eq!(stored["spec"], sample["spec"], "a field was dropped");
    }

    decklog.stop();
    let (sent, read) =
        (proxy.requests(Match::writes()).len(), || proxy.requests(Match::gets().resource("apiresourceschemas")).len());
    let read_before = read();
    decklog.restart().await;
    eventually("each PublishedResource has run again", async || {
        ensure!(read() >= read_before + resources.len());
        Ok(())
    })
    .await;
    service.kubectl(&["delete", "publishedresources", "--all"]).await;
    println!("replayed: {}", decklog.assert_replays());
    assert_eq!(proxy.requests(Match::writes()).len(), sent);
    assert_eq!(json!(Api::<APIExport>::all(kcp.client()).get(export_name).await.unwrap()), json!(published));

    kcp.kubectl(&["delete", "apiexports,apiresourceschemas,events", "--all"]).await;
    service.kubectl(&["delete", "events", "--all"]).await;
    service.kubectl(&["delete", "crd", "certificates.cert-manager.io", "--ignore-not-found"]).await;
}

async fn await_event(server: &Server, reason: &str, part: &str) {
    eventually(&format!("there is an Event {reason}"), async || {
        let events = Api::<Event>::all(server.client()).list(&Default::default()).await?;
        let mut notes = events.iter().filter(|it| it.reason.as_deref() == Some(reason)).flat_map(|it| &it.note);
        ensure!(notes.any(|note| note.contains(part)), "{events:?}");
        Ok(())
    })
    .await;
}

#[test]
fn a_missing_or_broken_flag_is_one_line_and_status_2() {
    let dir = tempfile::tempdir().unwrap();
    // Nothing is sent there, since the flags are refused first.
    let local = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": "http://127.0.0.1:0"}}],
    });
    for (file, text) in [("local", &*local.to_string()), ("broken", "users:\n- token: hush\n  : ["), ("empty", "")] {
        std::fs::write(dir.path().join(file), text).unwrap();
    }
    for (flags, cause) in [
        ("--api-export a", "needs --kcp-kubeconfig"),
        ("--kcp-kubeconfig local", "needs --api-export"),
        ("--api-export a --kcp-kubeconfig absent", "cannot use the kubeconfig absent: No such file"),
        ("--api-export a --kcp-kubeconfig broken", "cannot use the kubeconfig broken: it is not a kubeconfig"),
        ("--api-export a --kcp-kubeconfig empty", "cannot use the kubeconfig empty: "),
        ("--api-export a,b --kcp-kubeconfig local", "--api-export \"a,b\" is not"),
        ("--api-export a --kcp-kubeconfig local --agent-name a/b", "--agent-name \"a/b\" is not"),
    ] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_decklog"));
        command.current_dir(&dir).args(["run", OPERATOR, "--kubeconfig", "local"]).args(flags.split(' '));
        let output = command.output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert_eq!((output.status.code(), errors.lines().count()), (Some(2), 1), "{errors}");
        assert!(errors.contains(cause) && !errors.contains("hush"), "{errors}");
    }
}
