//! Makes two servers' answers comparable, and finds where they differ.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use regex::{Captures, Regex};
use serde_json::{Value, json};

/// Numbers generated values in the order of their first appearance. Which of them are equal is thus still compared: a
/// write that should have changed nothing shows as a new version.
#[derive(Clone, Default)]
pub(crate) struct Normalizer {
    seen: BTreeMap<&'static str, Vec<String>>,
    /// The node ports that each Service had when it was last seen, by its UID.
    ports: BTreeMap<String, Vec<Value>>,
}

impl Normalizer {
    pub(crate) fn answer(&mut self, mut answer: Value) -> Value {
        // Scripts write only times before 2020, and UIDs that are not UUIDs.
        static GENERATED: LazyLock<Regex> = LazyLock::new(|| {
            let uid = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}";
            let (address, name) = (r"10\.96\.\d+\.\d+", r"gen-[a-z0-9]{5}\b");
            let (time, age) = (r"20[2-9]\d-\d\d-\d\dT[\d:]{8}Z", r#""\d+s""#);
            Regex::new(&format!(r"({uid})|({address})|({name})|({time})|({age})|record \(\d+\)")).unwrap()
        });
        if let Some(warnings) = answer["warnings"].as_array_mut() {
            warnings.retain(|warning| warning.as_str().unwrap().contains("unknown field"));
            warnings.sort_by_key(Value::to_string);
        }
        self.walk(&mut answer["body"]);
        let text = answer.to_string();
        let text =
            GENERATED.replace_all(&text, |found: &Captures| match (1..=5).find(|group| found.get(*group).is_some()) {
                Some(group @ 1..=3) => self.number(["uid", "address", "name"][group - 1], &found[0]),
                Some(4) => "<time>".to_owned(),
                Some(_) => r#""<age>""#.to_owned(),
                None => "record (<version>)".to_owned(),
            });
        serde_json::from_str(&text).unwrap()
    }

    fn number(&mut self, class: &'static str, value: &str) -> String {
        let seen = self.seen.entry(class).or_default();
        if !seen.iter().any(|known| known == value) {
            seen.push(value.to_owned());
        }
        format!("<{class} {}>", seen.iter().position(|known| known == value).unwrap())
    }

    /// There are so few node ports that chance repeats them, so we compare only whether each was kept.
    fn node_ports(&mut self, service: &mut Value) {
        let held = self.ports.entry(service["metadata"]["uid"].to_string()).or_default();
        let before = std::mem::take(held);
        let count = service["spec"]["ports"].as_array().unwrap().len();
        for place in (0..count).map(|index| format!("ports/{index}/nodePort")).chain(["healthCheckNodePort".into()]) {
            if let Some(port) = service.pointer_mut(&format!("/spec/{place}")) {
                held.push(port.clone());
                *port = if before.contains(port) { "<kept>" } else { "<new>" }.into();
            }
        }
    }

    fn walk(&mut self, value: &mut Value) {
        if value["kind"] == "Status" && value["status"] == "Failure" {
            return failure(value);
        }
        if value["spec"]["ports"].is_array() {
            self.node_ports(value);
        }
        match value {
            Value::Array(items) => {
                items.iter_mut().for_each(|item| self.walk(item));
                // How many bookmarks come is a matter of timing.
                items.dedup_by(|a, b| a == b && a["type"] == "BOOKMARK");
            }
            Value::Object(fields) => {
                let is_object = fields.contains_key("name");
                for (key, field) in fields {
                    match key.as_str() {
                        "resourceVersion" if is_object => *field = self.number("version", &field.to_string()).into(),
                        // A list's version also counts the writes of other scripts.
                        "resourceVersion" | "continue" if field != "" => *field = "<set>".into(),

                        "managedFields" => {
                            // Entries are in the order of their times.
                            let order = |entry: &Value| {
                                ["operation", "manager", "subresource", "apiVersion"].map(|it| entry[it].to_string())
                            };
                            field.as_array_mut().unwrap().sort_by_key(order);
                        }
                        "columnDefinitions" => {
                            field.as_array_mut().into_iter().flatten().for_each(|it| it["description"] = Value::Null);
                        }
                        _ => self.walk(field),
                    }
                }
            }
            _ => {}
        }
    }
}

/// Complaints about a request's content are in our own words, so only their code, reason and fields are compared.
fn failure(status: &mut Value) {
    static ETCD_KEY: LazyLock<Regex> = LazyLock::new(|| Regex::new("StorageError: .*AdditionalErrorMsg: ").unwrap());
    if matches!(status["code"].as_u64(), Some(403..=405 | 409)) {
        status["message"] = ETCD_KEY.replace(status["message"].as_str().unwrap(), "").into();
        // The real server lists conflicts in the order of a hash map.
        if let Some(Value::Array(causes)) = status.pointer_mut("/details/causes") {
            causes.sort_by_key(Value::to_string);
        }
        return;
    }
    status["message"] = Value::Null;
    if let Some(causes) = status.pointer_mut("/details/causes") {
        let faults = causes.as_array().unwrap().iter().map(|cause| format!("{} {}", cause["field"], cause["reason"]));
        *causes = json!(faults.map(|fault| fault.replace('"', "")).collect::<BTreeSet<_>>());
    }
}

/// One line for each place at which the answers differ.
pub(crate) fn differences(path: &str, real: Option<&Value>, embedded: Option<&Value>) -> Vec<String> {
    match (real, embedded) {
        _ if real == embedded => Vec::new(),
        (Some(Value::Object(real)), Some(Value::Object(embedded))) => {
            let keys: BTreeSet<_> = real.keys().chain(embedded.keys()).collect();
            keys.iter()
                .flat_map(|key| differences(&format!("{path}.{key}"), real.get(*key), embedded.get(*key)))
                .collect()
        }
        (Some(Value::Array(real)), Some(Value::Array(embedded))) if real.len() == embedded.len() => {
            let pairs = real.iter().zip(embedded).enumerate();
            pairs.flat_map(|(index, (a, b))| differences(&format!("{path}[{index}]"), Some(a), Some(b))).collect()
        }
        _ => {
            let show = |value: Option<&Value>| value.map_or("absent".to_owned(), Value::to_string);
            vec![format!("{path}: real {:.600} | embedded {:.600}", show(real), show(embedded))]
        }
    }
}

#[test]
fn normalising_keeps_which_generated_values_are_equal() {
    let run = |versions: [&str; 2]| {
        let body = versions.map(|version| json!({"metadata": {"name": "a", "resourceVersion": version}}));
        Normalizer::default().answer(json!({"body": body}))
    };
    assert_eq!(run(["7", "9"]), run(["1", "2"]));
    assert_eq!(differences("", Some(&run(["7", "7"])), Some(&run(["1", "2"]))).len(), 1);
}
