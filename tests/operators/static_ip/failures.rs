//! What only a person can mend shows in the status, and is retried slowly. Rest is quiet.

use decklog_operators::static_ip::{
    api::{ASSOCIATED, AUTHORIZED, ExternalIP, FirewallRule, GROUP_CREATED, IP_CREATED},
    cloud::CloudError,
    scenario::{ask_for_address, external_ip, rule},
};
use serde_json::json;

use super::{assert_fails, ip_status, minutes, model, play, rule_status, writes};

#[test]
fn bad_credentials_are_reported_and_retried_slowly() {
    play(async |sim| {
        model(sim).account().accepts_credentials = false;
        sim.apply(&external_ip("web", json!({"nodeName": "a"}))).await?;
        sim.apply(&rule("web", json!({"nodeName": "a"}))).await?;
        minutes(sim, 1).await;
        let before = sim.count("effect");
        minutes(sim, 30).await;
        assert_eq!(sim.count("effect") - before, 2 * 6);
        assert_fails(&ip_status(sim, "web").conditions, IP_CREATED, "ProviderError", "AuthFailure");
        assert_fails(&rule_status(sim, "web").conditions, GROUP_CREATED, "ProviderError", "AuthFailure");
        model(sim).account().accepts_credentials = true;
        sim.settle().await;

        model(sim).account().accepts_credentials = false;
        sim.delete::<ExternalIP>("web").await?;
        sim.delete::<FirewallRule>("web").await?;
        minutes(sim, 30).await;
        assert_fails(&ip_status(sim, "web").conditions, IP_CREATED, "ProviderError", "AuthFailure");
        assert_fails(&rule_status(sim, "web").conditions, AUTHORIZED, "ProviderError", "AuthFailure");
        model(sim).account().accepts_credentials = true;
        Ok(())
    });
}

#[test]
fn a_quota_is_reported_retried_slowly_and_holds_up_no_other_rule() {
    play(async |sim| {
        model(sim).account().address_quota = 1;
        model(sim).account().permission_quota = 1;
        sim.apply(&rule("ssh", json!({"nodeName": "a", "fromPort": 22}))).await?;
        sim.settle().await;
        sim.apply(&rule("extra", json!({"nodeName": "a"}))).await?;
        sim.apply(&external_ip("web", json!({}))).await?;
        minutes(sim, 1).await;
        let before = writes(sim, "");
        minutes(sim, 30).await;
        assert_eq!(writes(sim, "") - before, 2 * 6);
        assert_fails(&ip_status(sim, "web").conditions, IP_CREATED, "ProviderError", "AddressLimitExceeded");
        assert_fails(&rule_status(sim, "extra").conditions, AUTHORIZED, "ProviderError", "RulesPerSecurityGroupLimit");
        assert_eq!(["extra", "ssh"].map(|name| rule_status(sim, name).state.unwrap()), ["Pending", "Applied"]);
        model(sim).account().address_quota = 2;
        model(sim).account().permission_quota = 2;
        Ok(())
    });
}

#[test]
fn an_invalid_rule_is_reported_and_never_sent() {
    play(async |sim| {
        let range = |cidr, description| json!({"ipRanges": [{"cidr": cidr, "description": description}]});
        let cases = [
            (json!({"protocol": "gopher"}), "protocol \"gopher\""),
            (json!({"protocol": "256"}), "protocol \"256\""),
            (json!({"fromPort": 4_294_967_318_i64}), "fromPort 4294967318 is not from 0 to 65535"),
            (json!({"toPort": 80}), "toPort 80 is below fromPort 443"),
            (json!({"protocol": "icmp"}), "fromPort 443 is not from -1 to 255"),
            (range("::/0", ""), "\"::/0\" is not an IPv4 CIDR"),
            (range("10.0.0.0/8", "café"), "the description of 10.0.0.0/8"),
        ];
        for (mut fields, cause) in cases {
            fields["nodeName"] = "a".into();
            sim.apply(&rule("bad", fields)).await?;
            minutes(sim, 10).await;
            assert_fails(&rule_status(sim, "bad").conditions, AUTHORIZED, "InvalidSpec", cause);
        }
        assert_eq!(sim.count("effect"), 0);
        sim.delete::<FirewallRule>("bad").await
    });
}

#[test]
fn an_instance_with_no_public_interface_is_reported() {
    play(async |sim| {
        let set_public =
            |it| model(sim).edit(|inventory| inventory.instances.get_mut("i-a").unwrap()[1].is_public = it);
        set_public(false);
        sim.apply(&external_ip("web", json!({"nodeName": "a"}))).await?;
        sim.apply(&rule("web", json!({"nodeName": "a"}))).await?;
        minutes(sim, 10).await;
        assert_fails(&ip_status(sim, "web").conditions, ASSOCIATED, "ProviderError", "no interface with a public");
        assert_fails(&rule_status(sim, "web").conditions, GROUP_CREATED, "ProviderError", "no interface with a public");
        set_public(true);
        Ok(())
    });
}

#[test]
fn a_suspended_external_ip_is_neither_moved_nor_deleted() {
    play(async |sim| {
        sim.apply(&external_ip("web", json!({"nodeName": "a"}))).await?;
        sim.settle().await;
        let before = sim.count("effect");
        sim.apply(&external_ip("web", json!({"nodeName": "b", "disableReconciliation": true}))).await?;
        minutes(sim, 10).await;
        sim.delete::<ExternalIP>("web").await?;
        minutes(sim, 10).await;
        assert_eq!(sim.count("effect"), before);
        sim.patch::<ExternalIP>("web", json!({"spec": {"disableReconciliation": false}})).await
    });
}

#[test]
fn a_converged_system_writes_nothing_even_after_losing_its_state() {
    play(async |sim| {
        sim.apply(&external_ip("web", json!({"nodeName": "a"}))).await?;
        sim.apply(&rule("web", json!({"nodeName": "a"}))).await?;
        sim.apply(&rule("waiting", json!({"publicIPAddress": "192.0.2.1"}))).await?;
        ask_for_address(sim, "b").await?;
        sim.settle().await;
        let counts = || (writes(sim, ""), sim.count("") - sim.count("effect Describe"));
        let before = counts();
        sim.lose_state();
        sim.start().await;
        minutes(sim, 60).await;
        assert_eq!(counts(), before);
        Ok(())
    });
}

#[test]
fn a_refusal_keeps_no_key_and_nothing_that_varies() {
    for code in ["AuthFailure", "SignatureDoesNotMatch", "InvalidClientTokenId", "InvalidAccessKeyId"] {
        assert!(!CloudError::refused(code, "Credential=AKIDEXAMPLE/2024").to_string().contains("AKIDEXAMPLE"));
    }
    let denied = CloudError::refused("UnauthorizedOperation", "Denied. Encoded authorization failure message: x7Qz");
    assert_eq!(denied.to_string(), "UnauthorizedOperation: Denied.");
}
