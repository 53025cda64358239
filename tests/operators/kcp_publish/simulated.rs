//! The operator's rules, one at a time. Each script is also held to the invariants of its world.

use std::time::Duration;

use decklog::{
    Result,
    sim::{Actor, Fault, Scenario, Sim},
};
use decklog_operators::kcp_publish::{
    AGENT_NAME, KCP, SOURCE_GENERATION,
    api::{APIExport, APIResourceSchema, PublishedResource},
    scenario::{
        self, EXPORT, KCP_CRDS, add_foreign_entry, claimed, crd, export, listed, published, schema_name, world,
    },
};
use decklog_tests::share;
use kube::ResourceExt;
use serde_json::{Value, json};

fn test(script: impl AsyncFn(&Sim) -> Result<()> + Send + Sync + 'static) {
    world("test", script).test();
}

/// An export that lists `ovens`. Gives the name of its schema.
async fn start(sim: &Sim) -> Result<String> {
    sim.cluster(KCP).apply(&export()).await?;
    sim.apply(&crd("Oven", 0)).await?;
    sim.apply(&published("ovens", "Oven", json!({}))).await?;
    sim.settle().await;
    let name = schema_name(sim, "ovens").unwrap();
    assert_eq!(listed(sim), [&*name]);
    Ok(name)
}

/// The Events about an object, each as `type reason: note`.
fn events(sim: &Sim, name: &str) -> Vec<String> {
    let about = sim.objects("events.k8s.io/v1", "Event").into_iter().filter(|event| event["regarding"]["name"] == name);
    let text = |event: &Value, field: &str| event[field].as_str().unwrap().to_owned();
    let mut events: Vec<_> =
        about.map(|it| format!("{} {}: {}", text(&it, "type"), text(&it, "reason"), text(&it, "note"))).collect();
    events.sort();
    events
}

fn assert_warned_once(sim: &Sim, name: &str, cause: &str) {
    let events = events(sim, name);
    assert!(
        matches!(&events[..], [it] if it.starts_with("Warning ReconcilingError") && it.contains(cause)),
        "{events:?}"
    );
}

fn stored_export(sim: &Sim) -> Value {
    sim.cluster(KCP).objects("apis.kcp.io/v1alpha1", "APIExport").remove(0)
}

#[test]
fn chaos() {
    scenario::catalogue().chaos(0..share(20, 2000)).assert_passed();
}

#[test]
fn a_changed_crd_gets_a_new_schema_and_a_reverted_one_its_old() {
    test(async |sim| {
        let (kcp, first) = (sim.cluster(KCP), start(sim).await?);
        sim.apply(&crd("Oven", 1)).await?;
        sim.settle().await;
        let second = schema_name(sim, "ovens").unwrap();
        assert_eq!((listed(sim), kcp.list::<APIResourceSchema>().len()), (vec![second.clone()], 2));
        let expected = [
            "Normal AddingPermissionClaims: claimed events".into(),
            format!("Normal AddingResourceSchemas: listed {}", (&first).min(&second)),
            format!("Normal AddingResourceSchemas: listed {}", (&first).max(&second)),
            format!("Warning RemovingResourceSchemas: replaced {first}"),
        ];
        assert_eq!(events(&kcp, EXPORT), expected);

        sim.apply(&crd("Oven", 0)).await?;
        sim.settle().await;
        assert_eq!((listed(sim), kcp.list::<APIResourceSchema>().len()), (vec![first.clone()], 2));
        for (name, generation) in [(first, "1"), (second, "2")] {
            let schema = kcp.get::<APIResourceSchema>(name).unwrap();
            assert_eq!(json!(schema.labels()), json!({AGENT_NAME: "decklog"}));
            assert_eq!(json!(schema.annotations()), json!({AGENT_NAME: "decklog", SOURCE_GENERATION: generation}));
        }
        Ok(())
    });
}

#[test]
fn nothing_is_written_once_converged_and_a_deletion_leaves_the_api_published() {
    test(async |sim| {
        let name = start(sim).await?;
        let writes = || sim.story().iter().filter(|it| it.actor == Actor::Engine && it.step.contains(' ')).count();
        let before = writes();
        sim.lose_state();
        sim.start().await;
        sim.advance(Duration::from_secs(7200)).await;
        sim.delete::<PublishedResource>("ovens").await?;
        sim.settle().await;
        assert_eq!((writes(), listed(sim), sim.list::<PublishedResource>().len()), (before, vec![name], 0));
        Ok(())
    });
}

#[test]
fn the_export_is_waited_for_and_never_made() {
    test(async |sim| {
        sim.apply(&crd("Oven", 0)).await?;
        sim.apply(&published("ovens", "Oven", json!({}))).await?;
        sim.settle().await;
        assert!(schema_name(sim, "ovens").is_some() && sim.cluster(KCP).list::<APIExport>().is_empty());
        start(sim).await.map(drop)
    });
}

#[test]
fn unresolvable_publications_say_why_once_and_block_nothing() {
    test(async |sim| {
        let first = start(sim).await?;
        let related = json!({"related": [{"origin": "kcp", "resource": "Secrets"}]});
        sim.apply(&crd("Kettle", 0)).await?;
        sim.apply(&published("missing", "Ghost", json!({}))).await?;
        sim.apply(&published("loud", "Oven", json!({"projection": {"plural": "Stoves"}}))).await?;
        sim.apply(&published("kettles", "Kettle", related)).await?;
        sim.advance(Duration::from_secs(7200)).await;
        assert_warned_once(sim, "missing", "no CRD defines the kind \"Ghost\" in the group \"example.com\"");
        assert_warned_once(sim, "loud", "projection.plural \"Stoves\" is not a lowercase name");
        assert!(events(sim, "kettles")[0].contains("related[0] is not claimed: the resource \"Secrets\""));
        assert_eq!(listed(sim), [schema_name(sim, "kettles").unwrap(), first]);
        assert_eq!((claimed(sim), schema_name(sim, "loud")), (vec!["/events".into(), "/namespaces".into()], None));

        sim.apply(&crd("Ghost", 0)).await?;
        sim.settle().await;
        assert_eq!(listed(sim)[0], schema_name(sim, "missing").unwrap());
        Ok(())
    });
}

#[test]
fn the_older_of_two_publications_of_one_resource_wins() {
    test(async |sim| {
        let older = start(sim).await?;
        sim.apply(&published("a-younger", "Oven", json!({"projection": {"shortNames": ["ov"]}}))).await?;
        sim.settle().await;
        assert_eq!(listed(sim), [&*older]);
        assert!(
            events(sim, "a-younger")[0]
                .ends_with("the older PublishedResource ovens publishes ovens.example.com already")
        );

        sim.patch::<PublishedResource>("ovens", json!({"spec": {"resource": {"versions": ["v9"]}}})).await?;
        sim.settle().await;
        assert_eq!(listed(sim), [&*older], "a mistake in the older has handed its API to the younger");
        sim.delete::<PublishedResource>("ovens").await?;
        sim.settle().await;
        assert_eq!(listed(sim), [schema_name(sim, "a-younger").unwrap()]);
        assert_ne!(listed(sim), [older]);
        Ok(())
    });
}

#[test]
fn claims_follow_settings_and_related_resources() {
    test(async |sim| {
        start(sim).await?;
        assert_eq!(claimed(sim), ["/events"]);
        sim.apply(&published("ovens", "Oven", json!({"filter": {"resource": {}}, "enableWorkspacePaths": true})))
            .await?;
        sim.settle().await;
        assert_eq!(claimed(sim), ["/events", "core.kcp.io/logicalclusters"]);
        sim.apply(&published("ovens", "Oven", json!({"filter": {"namespace": {}}}))).await?;
        sim.settle().await;
        assert_eq!(claimed(sim), ["/events", "/namespaces", "core.kcp.io/logicalclusters"]);

        let projection = json!({"group": "b.example", "resource": "pans"});
        let related = json!([
            {"origin": "service", "kind": "Secret"},
            {"origin": "kcp", "kind": "ConfigMap"},
            {"origin": "service", "group": "a.example", "resource": "pots", "identityHash": "1", "projection": projection},
            {"origin": "kcp", "group": "a.example", "resource": "lids", "identityHash": "2", "projection": projection},
            {"origin": "kcp", "group": "example.com", "resource": "kettles", "identityHash": "3"},
        ]);
        sim.apply(&crd("Kettle", 0)).await?;
        // The export provides kettles from the moment that they are published, before there is a schema.
        (0..8).for_each(|_| sim.inject(Fault::ServerError, "create apiresourceschemas"));
        sim.apply(&published("kettles", "Kettle", json!({}))).await?;
        sim.apply(&published("ovens", "Oven", json!({"related": related}))).await?;
        sim.settle().await;
        let expected = json!([
            {"group": "", "resource": "configmaps", "all": true},
            {"group": "", "resource": "events", "all": true},
            {"group": "", "resource": "namespaces", "all": true},
            {"group": "", "resource": "secrets", "all": true},
            {"group": "a.example", "resource": "lids", "all": true, "identityHash": "2"},
            {"group": "b.example", "resource": "pans", "all": true, "identityHash": "1"},
            {"group": "core.kcp.io", "resource": "logicalclusters", "all": true},
        ]);
        assert_eq!(stored_export(sim)["spec"]["permissionClaims"], expected);
        Ok(())
    });
}

#[test]
fn what_an_administrator_wrote_survives_even_a_stale_cache() {
    test(async |sim| {
        let narrow = json!({"group": "", "resource": "namespaces", "resourceSelector": [{"name": "one"}]});
        let mut theirs = export();
        theirs["metadata"]["annotations"] = json!({"team": "a"});
        theirs["spec"] = json!({"identity": {"secretRef": {"name": "id"}}, "permissionClaims": [narrow]});
        sim.cluster(KCP).apply(&theirs).await?;
        sim.apply(&crd("Oven", 0)).await?;
        sim.settle().await;

        sim.inject(Fault::SilentWatch, "event on watch apiexports");
        add_foreign_entry(sim, "v1.zips.foreign.example").await?;
        add_foreign_entry(sim, "v1.ants.foreign.example").await?;
        sim.apply(&published("ovens", "Oven", json!({"filter": {"namespace": {}}}))).await?;
        sim.advance(Duration::from_secs(2)).await;
        let stored = stored_export(sim);
        let schemas = ["v1.ants.foreign.example", &schema_name(sim, "ovens").unwrap(), "v1.zips.foreign.example"];
        theirs["spec"]["latestResourceSchemas"] = json!(schemas);
        theirs["spec"]["permissionClaims"] = json!([{"group": "", "resource": "events", "all": true}, narrow]);
        assert_eq!(stored["spec"], theirs["spec"]);
        assert_eq!(stored["metadata"]["annotations"], json!({"team": "a", AGENT_NAME: "decklog"}));
        Ok(())
    });
}

/// With none of the world's checks, and an export.
fn bare(selector: Option<&'static str>, script: impl AsyncFn(&Sim) -> Result<()> + Send + Sync + 'static) -> Scenario {
    let app = move || {
        let mut config = scenario::config();
        config.kcp_publish.published_resource_selector = selector.map(Into::into);
        decklog_operators::app(config)
    };
    Scenario::new("test", app, script).cluster(KCP).setup(async |sim| sim.cluster(KCP).apply_yaml(KCP_CRDS).await)
}

#[test]
fn a_deleted_schema_is_made_again_and_an_edited_one_is_left() {
    let script = async |sim: &Sim| {
        let (kcp, name) = (sim.cluster(KCP), start(sim).await?);
        kcp.delete::<APIResourceSchema>(&name).await?;
        sim.settle().await;
        kcp.patch::<APIResourceSchema>(&name, json!({"metadata": {"labels": {AGENT_NAME: "another"}}})).await?;
        sim.crash();
        sim.start().await;
        sim.settle().await;
        assert_eq!(kcp.get::<APIResourceSchema>(&name).unwrap().labels()[AGENT_NAME], "another");
        Ok(())
    };
    bare(None, script).test();
}

#[test]
fn either_selector_confines_the_publications() {
    let script = async |sim: &Sim| {
        sim.cluster(KCP).apply(&export()).await?;
        for (kind, team, spec) in [("Oven", "a", json!({})), ("Kettle", "b", json!({"enableWorkspacePaths": true}))] {
            let mut publication = published(team, kind, spec);
            publication["metadata"]["labels"] = json!({"team": team});
            sim.apply(&crd(kind, 0)).await?;
            sim.apply(&publication).await?;
        }
        sim.settle().await;
        assert_eq!((listed(sim), schema_name(sim, "b")), (vec![schema_name(sim, "a").unwrap()], None));
        assert_eq!(claimed(sim), ["/events"]);
        Ok(())
    };
    bare(Some("team=a"), script).test();
    bare(None, script).options(|options| options.labels("team=a")).test();
}
