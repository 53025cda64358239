//! Custom resources: the kinds that a CustomResourceDefinition brings.

mod definition;

use std::sync::{Arc, LazyLock, OnceLock};

use kube_cel::{CompiledSchema, ErrorKind, Validator};
use serde_json::{Value, json};

pub(crate) use definition::prepare as prepare_definition;

use crate::{
    builtin,
    failure::{Causes, Failure, Result},
    json::Json,
    kind::Kind,
    object::Object,
    schema::{Check, Format, Schema, Type},
    state::{DEFINITIONS, State},
    store::Id,
};

pub(crate) struct Custom {
    /// This kind's entry in `spec.versions`.
    pub(crate) version: Value,
    /// The revision at which the definition's spec last changed.
    pub(crate) edition: u64,
    pub(crate) stored_as: String,
    pub(crate) stored_schema: Arc<Schema>,
    /// The CEL rules, if there are any. They are slow to compile, so that waits for the first write.
    rules: OnceLock<Option<CompiledSchema>>,
    text: OnceLock<String>,
}

impl Custom {
    pub(crate) fn openapi(&self) -> &Value {
        &self.version["schema"]["openAPIV3Schema"]
    }

    /// The version as JSON text, which is kept because clients ask for its hash whenever they open a watch.
    pub(crate) fn text(&self) -> &str {
        self.text.get_or_init(|| self.version.to_string())
    }

    /// Evaluates `x-kubernetes-validations`, once the object is known to have the right shape.
    pub(crate) fn check_rules(&self, new: &Value, old: Option<&Value>, causes: &mut Causes) -> Result<()> {
        static VALIDATOR: LazyLock<Validator> = LazyLock::new(Validator::new);
        const BLOCKING: [&str; 5] = ["NotSupported", "Required", "TooLong", "TooMany", "TypeInvalid"];
        let compile = || has_rules(self.openapi()).then(|| kube_cel::compile_schema(self.openapi()));
        let Some(rules) = self.rules.get_or_init(compile) else { return Ok(()) };
        if causes.reasons().any(|reason| BLOCKING.contains(&reason.trim_start_matches("FieldValue"))) {
            causes.invalid("", Value::Null, "some validation rules were not checked because the object was invalid");
            return Ok(());
        }
        let run = |new, old| VALIDATOR.validate_compiled(rules, new, old).err().map(|found| found.into_vec());
        let Some(mut faults) = run(new, old) else { return Ok(()) };
        if let Some(old) = old {
            // As with the rest of the schema, a fault is let through where nothing has changed.
            let known = run(old, None).unwrap_or_default();
            faults.retain(|fault| !known.contains(fault) || new.at(&fault.field_path) != old.at(&fault.field_path));
        }
        // The evaluator walks hash maps, and answers must not depend on their order.
        faults.sort_by(|a, b| a.field_path.cmp(&b.field_path));
        for fault in faults {
            if matches!(fault.kind, ErrorKind::UnsupportedReference | ErrorKind::CompilationFailure) {
                return Err(Failure::unsupported(format!("the validation rule {:?}", fault.rule)));
            }
            let reason = fault.reason.as_deref().unwrap_or("FieldValueInvalid");
            causes.add(reason, &fault.field_path, format!("Invalid value: {}", fault.message));
        }
        Ok(())
    }
}

fn has_rules(node: &Value) -> bool {
    node.entries().any(|(keyword, below)| keyword == "x-kubernetes-validations" || has_rules(below))
}

impl State {
    /// Starts, changes or stops serving a custom resource. Its watches end, as their objects may now read differently.
    pub(crate) fn redefine(&mut self, name: &str, old: Option<&Object>, new: Option<&Object>) {
        let [old, new] = [old, new].map(|definition| definition.map(|definition| &definition.value["spec"]));
        if old != new {
            self.store.close_watches(Some(name));
            match new {
                Some(spec) => drop(self.custom.insert(name.to_owned(), kinds(spec, self.store.revision()))),
                None => self.undefine(name),
            }
        }
    }

    /// Objects are left only if someone removed the definition's finalizer, and then nothing could reach them.
    fn undefine(&mut self, name: &str) {
        let left: Vec<_> = self.contents(&Id::new(DEFINITIONS, "", name)).collect();
        left.iter().for_each(|id| self.change(id, None));
        self.custom.remove(name);
    }
}

fn kinds(spec: &Value, edition: u64) -> Vec<Arc<Kind>> {
    let (group, names) = (spec["group"].text(), &spec["names"]);
    let schema = |version: &Value| Arc::new(as_resource(read_schema(&version["schema"]["openAPIV3Schema"])));
    let versions: Vec<_> = spec["versions"].list().iter().map(|version| (version, schema(version))).collect();
    let (stored, stored_schema) =
        versions.iter().find(|(version, _)| version["storage"] == true).expect("a valid definition stores a version");
    let kind = |(version, schema): &(&Value, Arc<Schema>)| {
        let selectable = version["selectableFields"].list().iter();
        let kind = Kind {
            group: group.to_owned(),
            version: version["name"].text().to_owned(),
            kind: names["kind"].text().to_owned(),
            list_kind: names["listKind"].text().to_owned(),
            plural: names["plural"].text().to_owned(),
            singular: names["singular"].text().to_owned(),
            short_names: names["shortNames"].strings().map(str::to_owned).collect(),
            categories: names["categories"].strings().map(str::to_owned).collect(),
            cluster_scoped: spec["scope"] == "Cluster",
            names: Format::DnsSubdomain,
            status: !version["subresources"]["status"].is_null(),
            generation: true,
            needs_version: true,
            selectable: selectable.map(|field| field["jsonPath"].text().trim_start_matches('.').to_owned()).collect(),
            refused: version["subresources"].get("scale").map(|_| "scale".to_owned()).into_iter().collect(),
            custom: Some(Custom {
                version: (*version).clone(),
                edition,
                stored_as: format!("{group}/{}", stored["name"].text()),
                stored_schema: stored_schema.clone(),
                rules: OnceLock::new(),
                text: OnceLock::new(),
            }),
            ..Kind::default()
        };
        kind.finish(schema.clone())
    };
    versions.iter().map(kind).collect()
}

fn read_schema(node: &Value) -> Schema {
    let mut schema = Schema::default().read(node, &mut read_schema);
    if node["x-kubernetes-embedded-resource"] == true {
        schema = as_resource(schema);
        schema.checks.push(Check::Required(vec!["apiVersion".into(), "kind".into()]));
    }
    schema
}

/// Adds the fields that every resource has. A definition can only restrict its metadata, not describe it.
fn as_resource(mut schema: Schema) -> Schema {
    let mut metadata = builtin::metadata_schema();
    for (name, restricted) in schema.properties.get("metadata").into_iter().flat_map(|given| &given.properties) {
        if let Some(field) = metadata.properties.get_mut(name) {
            Arc::make_mut(field).checks.extend(restricted.checks.iter().cloned());
        }
    }
    schema.properties.insert("metadata".into(), Arc::new(metadata));
    for name in ["apiVersion", "kind"] {
        let text = || Arc::new(Schema { ty: Type::Named("string"), ..Schema::default() });
        schema.properties.entry(name.into()).or_insert_with(text);
    }
    schema
}

/// Reports a definition's names as accepted and its resource as served.
pub(crate) fn establish(definition: &mut Value, now: &str) {
    definition["status"]["acceptedNames"] = definition["spec"]["names"].clone();
    add_condition(definition, ["NamesAccepted", "NoConflicts", "no conflicts found"], now);
    add_condition(definition, ["Established", "InitialNamesAccepted", "the initial names have been accepted"], now);
}

pub(crate) fn add_condition(definition: &mut Value, [name, reason, message]: [&str; 3], now: &str) {
    let conditions = &mut definition["status"]["conditions"];
    if !conditions.list().iter().any(|condition| condition["type"] == name) {
        let added =
            json!({"type": name, "status": "True", "reason": reason, "message": message, "lastTransitionTime": now});
        *conditions = conditions.list().iter().cloned().chain([added]).collect();
    }
}
