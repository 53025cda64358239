//! Inputs for this crate's tests.

use std::sync::Arc;

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use crate::{
    Kind, Object, Scope,
    object::{Dictionary, InvalidObject, Parsed},
};

pub(crate) fn seeded() -> ProptestConfig {
    ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

pub(crate) fn json_values() -> impl Strategy<Value = Value> {
    let text = r#"[a-c"\\{}\[\],: \né]{0,20}"#;
    let leaf = prop_oneof![Just(Value::Null), any::<i64>().prop_map(Value::from), text.prop_map(Value::from)];
    leaf.prop_recursive(4, 40, 6, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..6).prop_map(Value::from),
            prop::collection::vec((text, inner), 0..6).prop_map(Value::from_iter),
        ]
    })
}

pub(crate) fn pods() -> Scope {
    Scope::all(Kind::namespaced("v1", "Pod", "pods"))
}

pub(crate) fn object(
    scope: &Scope,
    json: &Value,
    dictionary: Option<&Arc<Dictionary>>,
) -> Result<Object, InvalidObject> {
    let json = json.to_string();
    let parsed = Parsed::new(json.as_bytes())?;
    Object::new(&parsed, parsed.key(""), scope, dictionary)
}

pub(crate) fn pod(name: &str, uid: &str, version: u64) -> Arc<Object> {
    let metadata = json!({"namespace": "shop", "name": name, "uid": uid, "resourceVersion": version.to_string()});
    Arc::new(object(&pods(), &json!({"metadata": metadata}), None).unwrap())
}
