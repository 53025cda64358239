//! The `decklog` command with the real SDK, on a real API server.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::{Context, ensure};
use axum::{Router, http::StatusCode};
use decklog_operators::static_ip::{
    api::{ADDRESS_LABEL, AUTO_ASSIGN_LABEL, ExternalIP, FirewallRule, NOT_ATTACHED_TAINT},
    scenario::{external_ip, rule},
};
use decklog_tests::{Server, ServerOptions, eventually};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::moto::Moto;
use crate::support::{AWS_KEYS, Decklog, Origin, apply, aws_environment, install_crds, python};

const OPERATOR: &str = "static-ip";

#[tokio::test(flavor = "multi_thread")]
async fn the_whole_life_cycle_under_either_crds() {
    let Some(python) = python("moto") else { return };
    let Some(server) = Server::start(ServerOptions::default()).await else { return };
    let (moto, upstream) = (Moto::start(&python).await, Origin::upstream(OPERATOR));
    let mut rounds = vec![(&upstream, &upstream), (&Origin::Ours, &upstream), (&Origin::Ours, &Origin::Ours)];
    rounds.dedup();
    let mut played = Vec::new();
    for (round, (crds, samples)) in rounds.into_iter().enumerate() {
        install_crds(&server, &crds.crds(OPERATOR)).await;
        played.push(life_cycle(&server, &moto, samples.samples(OPERATOR), round).await);
    }
    drop(moto);
    for decklog in played {
        assert_keeps_no_key(&decklog);
        println!("{}", decklog.assert_replayed());
    }
}

async fn life_cycle(server: &Server, moto: &Moto, samples: Vec<Value>, round: usize) -> Decklog {
    let sample = |kind: &str| samples.iter().find(|sample| sample["kind"] == kind).unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let [ip_name, rule_name] = ["ExternalIP", "FirewallRule"].map(|kind| text(&sample(kind)["metadata"]["name"]));
    let [ip_node, rule_node] = ["ExternalIP", "FirewallRule"].map(|kind| text(&sample(kind)["spec"]["nodeName"]));
    let mut instances = BTreeMap::new();
    for name in BTreeSet::from([&*ip_node, &*rule_node, "next"]) {
        let instance = moto.launch(&format!("{name}-{round}")).await;
        apply(server, &[node(name, &instance)]).await;
        instances.insert(name, instance);
    }
    let (_, own_groups) = moto.interface(&instances[&*rule_node]).await;
    let mut decklog = start(server, &moto.url, &moto.vpc).await;
    apply(server, &samples).await;

    let address = associated(server, moto, &ip_name, &ip_node, &instances[&*ip_node]).await;
    let spec = &sample("FirewallRule")["spec"];
    let opened = format!("in tcp {0}-{0} {1}", spec["fromPort"], text(&spec["ipRanges"][0]["cidr"]));
    let group = applied(server, &rule_name, &instances[&*rule_node]).await;
    assert_eq!(moto.groups().await, [BTreeSet::from([opened])]);
    assert_eq!(moto.interface(&instances[&*rule_node]).await.1, &own_groups | &BTreeSet::from([group]));

    // These follow the address. EC2 merges the first two.
    let following = [
        ("https", json!({"protocol": "6"})),
        ("also-https", json!({"ipRanges": [{"cidr": "192.0.2.0/24", "description": ""}]})),
        ("ping", json!({"protocol": "icmp", "fromPort": 8})),
        ("out", json!({"direction": "Egress", "protocol": "-1"})),
    ];
    for (name, mut fields) in following.clone() {
        fields["publicIPAddress"] = json!(address);
        apply(server, &[rule(name, fields)]).await;
    }
    server.kubectl(&["delete", "firewallrule", &rule_name, "--timeout=60s"]).await;
    server.kubectl(&["patch", "externalip", &ip_name, "--type=merge", "-p", r#"{"spec": {"nodeName": "next"}}"#]).await;
    assert_eq!(associated(server, moto, &ip_name, "next", &instances["next"]).await, address);
    for (name, _) in following {
        applied(server, name, &instances["next"]).await;
    }
    let expected = [
        "in tcp 443-443 203.0.113.0/24",
        "in tcp 443-443 192.0.2.0/24",
        "in icmp 8--1 203.0.113.0/24",
        "out -1 -1--1 203.0.113.0/24",
    ];
    assert_eq!(moto.groups().await, [BTreeSet::from(expected.map(String::from))]);
    assert_eq!(moto.interface(&instances[&*rule_node]).await.1, own_groups);

    server.kubectl(&["label", "node", &ip_node, &format!("{AUTO_ASSIGN_LABEL}=true")]).await;
    let automatic = eventually("an ExternalIP is made", async || {
        let all = Api::<ExternalIP>::all(server.client()).list(&Default::default()).await?;
        all.iter().map(|ip| ip.name_any()).find(|name| name.starts_with("auto-assigned-")).context("none yet")
    })
    .await;
    let second = associated(server, moto, &automatic, &ip_node, &instances[&*ip_node]).await;
    assert_eq!(moto.addresses().await, BTreeSet::from([address, second]));
    assert_no_cloud_writes(&decklog).await;

    let objects = server.kubectl(&["get", "externalips,firewallrules", "-o", "json"]).await;
    assert!(AWS_KEYS.iter().all(|key| !objects.contains(key)));
    server.kubectl(&["delete", "nodes", "--all"]).await;
    server.kubectl(&["delete", "externalips,firewallrules", "--all", "--timeout=60s"]).await;
    assert_eq!((moto.addresses().await, moto.groups().await), (BTreeSet::new(), Vec::new()));
    decklog.stop();
    decklog
}

async fn assert_no_cloud_writes(decklog: &Decklog) {
    let is_write = |action: &str| !action.starts_with("Describe");
    let looks = || effects(decklog, |action| action == "DescribeSecurityGroups");
    let (writes, before) = (effects(decklog, is_write), looks());
    assert!(writes > 0);
    eventually("it has looked again twice", async || {
        ensure!(looks() >= before + 2);
        Ok(())
    })
    .await;
    assert_eq!(effects(decklog, is_write), writes);
}

/// A server that pages its groups, quotes the signed request in a refusal, and fails every allocation.
#[tokio::test(flavor = "multi_thread")]
async fn the_sdk_follows_pages_repeats_nothing_and_gives_away_no_key() {
    let Some(server) = Server::start(ServerOptions::default()).await else { return };
    let requests = Arc::new(Mutex::new(Vec::<String>::new()));
    let seen = requests.clone();
    let answer = move |body: String| {
        seen.lock().push(body.clone());
        let error = |code: &str| {
            format!(
                "<Response><Errors><Error><Code>{code}</Code><Message>{AWS_KEYS:?}</Message></Error></Errors></Response>"
            )
        };
        let action = body.split('&').find_map(|pair| pair.strip_prefix("Action=")).unwrap();
        let page = |content: &str| (StatusCode::OK, format!("<{action}Response>{content}</{action}Response>"));
        std::future::ready(match action {
            "AllocateAddress" => (StatusCode::INTERNAL_SERVER_ERROR, error("InternalError")),
            "DescribeSecurityGroups" if body.contains("NextToken=more") => {
                (StatusCode::FORBIDDEN, error("SignatureDoesNotMatch"))
            }
            "DescribeSecurityGroups" => page("<nextToken>more</nextToken><securityGroupInfo/>"),
            _ => page(""),
        })
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move { axum::serve(listener, Router::new().fallback(answer)).await });

    install_crds(&server, &Origin::Ours.crds(OPERATOR)).await;
    let args = [OPERATOR, "--cluster-id", "home", "--vpc-id", "vpc-1", "--ec2-read-lag", "1h"];
    let env = [aws_environment(&url), vec![("RUST_LOG", "info,aws_config=trace,aws_smithy_runtime=trace".into())]];
    let mut decklog = Decklog::start_with(&server, &args, env.concat()).await;
    apply(&server, &[node("a", "i-a"), external_ip("web", json!({})), rule("web", json!({"nodeName": "a"}))]).await;
    let objects = eventually("both failures are reported", async || {
        let objects = server.kubectl(&["get", "externalips,firewallrules", "-o", "json"]).await;
        ensure!(objects.contains("InternalError (HTTP 500)") && objects.contains("SignatureDoesNotMatch"), "{objects}");
        Ok(objects)
    })
    .await;
    decklog.stop();
    assert_eq!(requests.lock().iter().filter(|body| body.contains("Action=AllocateAddress")).count(), 1);
    assert!(AWS_KEYS.iter().all(|key| !objects.contains(key)));
    assert_keeps_no_key(&decklog);
}

async fn start(server: &Server, url: &str, vpc: &str) -> Decklog {
    let pace =
        ["--ec2-read-lag=1s", "--node-min-reconciliation-interval=1s", "--node-reconciliation-requeue-interval=2s"];
    let args = [&[OPERATOR, "--cluster-id", "home", "--vpc-id", vpc], &pace[..]].concat();
    Decklog::start_with(server, &args, aws_environment(url)).await
}

fn node(name: &str, instance: &str) -> Value {
    let taints = json!([{"key": NOT_ATTACHED_TAINT, "effect": "NoSchedule"}]);
    let spec = json!({"providerID": format!("aws:///eu-west-1a/{instance}"), "taints": taints});
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "spec": spec})
}

/// Waits until an ExternalIP is on a node and on no other, and gives its address.
async fn associated(server: &Server, moto: &Moto, name: &str, node: &str, instance: &str) -> String {
    let address = eventually("the address is associated", async || {
        let status = Api::<ExternalIP>::all(server.client()).get(name).await?.status.context("no status")?;
        ensure!(status.state.as_deref() == Some("Associated"), "{status:?}");
        ensure!(status.instance_id.as_deref() == Some(instance), "{status:?}");
        for each in Api::<Node>::all(server.client()).list(&Default::default()).await? {
            let is_labelled = each.labels().get(ADDRESS_LABEL) == status.public_ip_address.as_ref();
            ensure!(is_labelled == (each.name_any() == node), "{each:?}");
            ensure!(!is_labelled || !format!("{:?}", each.spec).contains(NOT_ATTACHED_TAINT), "{each:?}");
        }
        status.public_ip_address.context("no address")
    })
    .await;
    assert_eq!(moto.interface(instance).await.0.as_ref(), Some(&address));
    address
}

/// Waits until a rule is applied to an instance, and gives its group.
async fn applied(server: &Server, name: &str, instance: &str) -> String {
    eventually("the rule is applied", async || {
        let status = Api::<FirewallRule>::all(server.client()).get(name).await?.status.context("no status")?;
        ensure!(status.state.as_deref() == Some("Applied"), "{status:?}");
        ensure!(status.instance_id.as_deref() == Some(instance), "{status:?}");
        status.firewall_rule_id.context("no group")
    })
    .await
}

fn assert_keeps_no_key(decklog: &Decklog) {
    let (journal, log) = (decklog.journal(), decklog.log());
    assert!(journal.contains("AllocateAddress"));
    assert!(AWS_KEYS.iter().all(|key| !journal.contains(key) && !log.contains(key)));
}

fn effects(decklog: &Decklog, counts: impl Fn(&str) -> bool) -> usize {
    let journal = decklog.journal();
    journal.split("Effect { name: \"").skip(1).filter(|rest| counts(rest.split('"').next().unwrap())).count()
}
