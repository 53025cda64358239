//! How `#[decklog::data]` spells names.

use crate::support::*;

#[decklog::data]
enum Policy {
    Allow,
    ReplaceAll,
}

#[decklog::data]
#[serde(rename_all = "camelCase")]
enum Lowered {
    ReplaceAll,
}

#[decklog::data]
enum Source {
    ConfigMap(String),
    EmptyDir,
}

#[decklog::data]
#[serde(tag = "type")]
enum Strategy {
    RollingUpdate { surge: u8 },
}

#[decklog::data]
struct Spec {
    concurrency_policy: Policy,
}

#[decklog::data]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Dashed {
    max_age: u8,
}

#[test]
fn fields_are_in_camel_case_values_keep_their_names_and_the_author_may_choose() {
    assert_eq!(json!(Spec { concurrency_policy: Policy::Allow }), json!({"concurrencyPolicy": "Allow"}));
    assert_eq!(json!(decklog::schemars::schema_for!(Policy))["enum"], json!(["Allow", "ReplaceAll"]));
    assert_eq!(json!([Source::ConfigMap("a".into()), Source::EmptyDir]), json!([{"configMap": "a"}, "emptyDir"]));
    assert_eq!(json!(Strategy::RollingUpdate { surge: 1 }), json!({"type": "RollingUpdate", "surge": 1}));
    assert_eq!(
        json!([json!(Lowered::ReplaceAll), json!(Dashed { max_age: 1 })]),
        json!(["replaceAll", {"max-age": 1}])
    );
}
