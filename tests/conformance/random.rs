//! Scripts made from a seed.

use std::{env, ops::Range};

use fastrand::Rng;
use serde_json::{Value, json};

use crate::script::Script;

/// `DECKLOG_SEEDS` seeds, or `quick` of them.
pub(crate) fn seeds(quick: u64) -> Range<u64> {
    0..env::var("DECKLOG_SEEDS").map_or(quick, |count| count.parse().expect("DECKLOG_SEEDS is a number"))
}

/// Three managers write to two objects of one kind in every way there is. A watch then tells the whole story.
pub(crate) fn writes(seed: u64) -> Script {
    let mut random = Random(Rng::with_seed(seed));
    let kind = ["cm", "widget", "deploy", "blob", "svc"][seed as usize % 5];
    let mut steps = vec![format!("GET {kind}")];
    steps.extend((0..30).map(|_| format!("any {}", random.write(kind))));
    steps.push(format!(
        "WATCH {kind}?resourceVersion=$list{}",
        random.pick(&["", "&labelSelector=x", "&labelSelector=y!=1"])
    ));
    steps.push(format!("GET {kind}"));
    Script { title: format!("writes from seed {seed}."), steps }
}

/// A random tree of owners, in which some objects have a finalizer or a second owner that stays. One is deleted, and
/// then all are let go. No object loses two owners at once: the real collector's workers would race over it.
pub(crate) fn owners(seed: u64) -> Script {
    let (mut random, mut steps, mut held) =
        (Random(Rng::with_seed(seed)), vec!["POST cm/stays".to_owned()], Vec::new());
    for index in 0..6 {
        let parent = (index > 0).then(|| format!("m{}", random.0.u8(..index)));
        let owners = parent.into_iter().chain(random.chance(20).then(|| "stays".to_owned()));
        let owners: Vec<_> = owners.map(|owner| format!("{{$owner({owner}), blockOwnerDeletion: true}}")).collect();
        let finalizers = if random.chance(25) { "a.test/hold" } else { "" };
        held.extend((!finalizers.is_empty()).then_some(index));
        steps.push(format!(
            "POST cm/m{index} {{metadata: {{finalizers: [{finalizers}], ownerReferences: [{}]}}}}",
            owners.join(", ")
        ));
    }
    let policy = random.pick(&["Background", "Foreground", "Orphan"]);
    steps.extend(["AWAIT cm".into(), format!("DELETE cm/m{} {{propagationPolicy: {policy}}}", random.0.u8(..3))]);
    for index in held {
        let release = "{metadata: {$deleteFromPrimitiveList/finalizers: [a.test/hold]}}";
        steps.extend(["AWAIT cm".into(), format!("STRATEGIC cm/m{index} {release}")]);
    }
    steps.push("AWAIT cm".into());
    Script { title: format!("owners from seed {seed}."), steps }
}

struct Random(Rng);

impl Random {
    fn chance(&mut self, percent: u8) -> bool {
        self.0.u8(..100) < percent
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.u32(..choices.len() as u32) as usize]
    }

    fn write(&mut self, kind: &str) -> String {
        let name = self.pick(&["a", "a", "a", "b"]);
        let dry_run = if self.chance(5) { "&dryRun=All" } else { "" };

        let verb = self.pick(&[
            "APPLY",
            "APPLY",
            "APPLY",
            "FORCE",
            "FORCE",
            "POST",
            "PUT",
            "EDIT",
            "MERGE",
            "STRATEGIC",
            "JSON",
            "DELETE",
        ]);
        // A real server makes a Service with no address from a write to the status of one that is absent.
        let has_status = matches!(kind, "widget" | "deploy") || kind == "svc" && matches!(verb, "EDIT" | "MERGE");
        let status = if has_status && self.chance(15) { "/status" } else { "" };
        let target = format!("{kind}/{name}{status}?fieldManager={}{dry_run}", self.pick(&["m1", "m2", "m3"]));
        let body = self.object(kind, matches!(verb, "MERGE" | "STRATEGIC" | "EDIT"));
        match verb {
            "FORCE" => format!("APPLY {target}&force=true {body}"),
            "JSON" => {
                let path = self.pick(&["/metadata/labels/x", "/metadata/finalizers/0", "/metadata/annotations"]);
                format!("JSON {target} [{{op: remove, path: {path}}}]")
            }
            "DELETE" => format!("DELETE {kind}/{name}"),
            _ => format!("{verb} {target} {body}"),
        }
    }

    /// Some of `choices`, in any order.
    fn some<T: Copy>(&mut self, choices: &[T]) -> Vec<T> {
        let mut chosen: Vec<_> = choices.iter().copied().filter(|_| self.chance(50)).collect();
        self.0.shuffle(&mut chosen);
        chosen
    }

    /// A map of some of `fields`. In a patch, some are null.
    fn fields(&mut self, is_patch: bool, fields: Vec<(&str, Value)>) -> Value {
        let fate = |(name, value)| match self.0.u8(..10) {
            0 if is_patch => Some((name, Value::Null)),
            0..5 => None,
            _ => Some((name, value)),
        };
        Value::Object(fields.into_iter().filter_map(fate).map(|(name, value)| (name.to_owned(), value)).collect())
    }

    fn strings(&mut self, is_patch: bool) -> Value {
        let fields = ["x", "y", "z"].map(|key| (key, json!(self.pick(&["1", "2"]))));
        self.fields(is_patch, fields.into())
    }

    fn named(&mut self, field: &str, values: &[Value; 2]) -> Value {
        let names = self.some(&["p", "q", "r", "s"]);
        names.into_iter().map(|name| json!({"name": name, field: values[usize::from(self.chance(50))]})).collect()
    }

    fn object(&mut self, kind: &str, is_patch: bool) -> Value {
        let metadata = vec![
            ("labels", self.strings(is_patch)),
            ("annotations", self.strings(is_patch)),
            ("finalizers", json!(self.some(&["a.test/one", "a.test/two"]))),
        ];
        let mut object = json!({"metadata": self.fields(is_patch, metadata)});
        let number = json!(self.0.u8(1..4));
        match kind {
            "cm" => object["data"] = self.strings(is_patch),
            "blob" => {
                let inner = vec![("map", self.strings(is_patch)), ("list", json!(self.some(&[1, 2]))), ("n", number)];
                object["spec"] = self.fields(is_patch, inner);
            }
            "widget" => {
                let spec = vec![
                    ("size", number.clone()),
                    ("color", json!(self.pick(&["red", "blue"]))),
                    ("tags", json!(self.some(&["t", "u", "v"]))),
                    ("args", json!(self.some(&["t", "u"]))),
                    ("parts", self.named("count", &[json!(1), json!(2)])),
                    ("settings", self.strings(is_patch)),
                    ("whole", self.strings(false)),
                ];
                object["spec"] = self.fields(is_patch, spec);
                object["status"] = self.fields(is_patch, vec![("seen", number), ("phase", json!("Up"))]);
            }
            "svc" => {
                let port = |port| json!({"name": format!("p{port}"), "port": port});
                let ports: Value = self.some(&[81, 82]).into_iter().chain([80]).map(port).collect();
                let spec =
                    vec![("selector", self.strings(false)), ("type", json!(self.pick(&["ClusterIP", "NodePort"])))];
                object["spec"] = self.fields(is_patch, spec);
                object["spec"]["ports"] = ports;
            }
            _ => {
                let container = vec![
                    ("env", self.named("value", &[json!("1"), json!("2")])),
                    ("args", json!(self.some(&["-a", "-b"]))),
                ];
                let mut container = self.fields(false, container);
                container["name"] = self.pick(&["web", "web", "side"]).into();
                container["image"] = self.pick(&["web:1", "web:2"]).into();
                let labels = json!({"app": "web"});
                object["spec"] =
                    self.fields(is_patch, vec![("replicas", number.clone()), ("minReadySeconds", number.clone())]);
                object["spec"]["selector"] = json!({"matchLabels": labels});
                object["spec"]["template"] =
                    json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
                object["status"] =
                    self.fields(is_patch, vec![("replicas", number.clone()), ("observedGeneration", number)]);
            }
        }
        object
    }
}
