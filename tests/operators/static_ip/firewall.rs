//! FirewallRules, in simulation.

use decklog::sim::Sim;
use decklog_operators::static_ip::{
    api::{AUTHORIZED, Direction, FirewallRule, NODE_NAME},
    cloud::{Group, Interface, Peer, Permission},
    scenario::{add_node, rule},
};
use k8s_openapi::api::core::v1::Node;
use serde_json::json;

use super::{assert_fails, minutes, model, play, rule_status, writes};

fn group(sim: &Sim, node: &str) -> Option<Group> {
    let mut groups = model(sim).inventory().groups.into_values();
    groups.find(|group| group.name.starts_with("kubestatic-") && group.tags[NODE_NAME] == node)
}

fn ports(sim: &Sim, node: &str) -> Vec<i32> {
    group(sim, node).into_iter().flat_map(|group| group.permissions).map(|it| it.ports.unwrap().0).collect()
}

#[test]
fn spellings_of_one_permission_are_authorized_once() {
    play(async |sim| {
        let range = |cidr| json!([{"cidr": cidr, "description": ""}]);
        sim.apply(&rule("plain", json!({"nodeName": "a"}))).await?;
        sim.apply(&rule("other", json!({"nodeName": "a", "ipRanges": range("192.0.2.0/24")}))).await?;
        sim.apply(&rule("number", json!({"nodeName": "a", "protocol": "6", "toPort": 443}))).await?;
        let loose = json!({"nodeName": "a", "protocol": "TCP", "ipRanges": range("203.0.113.9/24")});
        sim.apply(&rule("loose", loose)).await?;
        minutes(sim, 30).await;
        assert_eq!(rule_status(sim, "loose").state.as_deref(), Some("Applied"));
        assert_eq!((writes(sim, "Authorize"), writes(sim, "RevokeSecurityGroupIngress")), (2, 0));
        sim.delete::<FirewallRule>("loose").await?;
        sim.settle().await;
        assert_eq!((writes(sim, "Authorize"), writes(sim, "RevokeSecurityGroupIngress")), (2, 0));
        Ok(())
    });
}

#[test]
fn a_port_closes_when_the_node_name_is_cleared() {
    play(async |sim| {
        sim.apply(&rule("ssh", json!({"nodeName": "a", "fromPort": 22}))).await?;
        sim.apply(&rule("web", json!({"nodeName": "a"}))).await?;
        sim.settle().await;
        sim.patch::<FirewallRule>("ssh", json!({"spec": {"nodeName": null}})).await?;
        minutes(sim, 1).await;
        assert_eq!((ports(sim, "a"), rule_status(sim, "ssh").firewall_rule_id), (vec![443], None));
        Ok(())
    });
}

#[test]
fn a_port_closes_when_two_identical_rules_are_deleted_together() {
    play(async |sim| {
        for (name, port) in [("one", 22), ("two", 22), ("web", 443)] {
            sim.apply(&rule(name, json!({"nodeName": "a", "fromPort": port}))).await?;
        }
        sim.settle().await;
        sim.delete::<FirewallRule>("one").await?;
        sim.delete::<FirewallRule>("two").await?;
        minutes(sim, 1).await;
        assert_eq!((ports(sim, "a"), sim.list::<FirewallRule>().len()), (vec![443], 1));
        Ok(())
    });
}

#[test]
fn what_was_changed_at_the_console_is_put_right() {
    play(async |sim| {
        sim.apply(&rule("web", json!({"nodeName": "a"}))).await?;
        sim.settle().await;
        let before = group(sim, "a").unwrap();
        model(sim).edit(|inventory| {
            let stray = Permission::new(Direction::Ingress, "tcp", (22, 22), Peer::Ipv6("::/0".into()));
            inventory.groups.get_mut(&before.id).unwrap().permissions = [stray].into();
            inventory.instances.get_mut("i-a").unwrap()[1].groups.pop();
            inventory.instances.get_mut("i-b").unwrap()[0].groups.push(before.id.clone());
        });
        sim.settle().await;
        assert_eq!(group(sim, "a"), Some(before));
        Ok(())
    });
}

#[test]
fn a_group_goes_with_its_node_though_the_state_directory_is_lost() {
    play(async |sim| {
        for node in ["a", "b"] {
            sim.apply(&rule(node, json!({"nodeName": node}))).await?;
        }
        sim.settle().await;
        sim.lose_state();
        sim.delete::<Node>("a").await?;
        sim.delete::<Node>("b").await?;
        add_node(sim, "b", "i-new").await?;
        sim.start().await;
        sim.settle().await;
        assert_eq!((group(sim, "a"), writes(sim, "DeleteSecurityGroup")), (None, 2));
        Ok(())
    });
}

#[test]
fn a_wildcard_in_a_rules_annotation_takes_no_other_nodes_group() {
    play(async |sim| {
        sim.apply(&rule("web", json!({"nodeName": "a"}))).await?;
        sim.settle().await;
        let before = writes(sim, "");
        let mut odd = rule("odd", json!({}));
        odd["metadata"]["annotations"] = json!({NODE_NAME: "*"});
        sim.apply(&odd).await?;
        sim.settle().await;
        assert_eq!((writes(sim, ""), ports(sim, "a")), (before, vec![443]));
        Ok(())
    });
}

#[test]
fn a_suspended_rule_keeps_what_it_had_through_edits_and_deletion() {
    play(async |sim| {
        sim.apply(&rule("ssh", json!({"nodeName": "a", "fromPort": 22}))).await?;
        sim.settle().await;
        sim.patch::<FirewallRule>("ssh", json!({"spec": {"disableReconciliation": true, "fromPort": 23}})).await?;
        sim.delete::<FirewallRule>("ssh").await?;
        sim.apply(&rule("web", json!({"nodeName": "a"}))).await?;
        minutes(sim, 30).await;
        assert_eq!((ports(sim, "a"), sim.list::<FirewallRule>().len()), (vec![22, 443], 2));
        sim.patch::<FirewallRule>("ssh", json!({"spec": {"disableReconciliation": false}})).await
    });
}

#[test]
fn a_group_that_an_interface_cannot_do_without_is_emptied() {
    play(async |sim| {
        sim.apply(&rule("web", json!({"nodeName": "a"}))).await?;
        sim.settle().await;
        let groups = vec![group(sim, "a").unwrap().id];
        let lone = Interface { id: "eni-lone".into(), is_public: false, groups };
        model(sim).edit(|inventory| inventory.instances.insert("i-lone".into(), vec![lone]));
        sim.delete::<FirewallRule>("web").await?;
        minutes(sim, 1).await;
        assert_fails(&rule_status(sim, "web").conditions, AUTHORIZED, "ProviderError", "only security group");
        assert!(ports(sim, "a").is_empty());
        model(sim).edit(|inventory| inventory.instances.remove("i-lone"));
        Ok(())
    });
}
