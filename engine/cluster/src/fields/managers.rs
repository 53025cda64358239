//! `metadata.managedFields`: who owns which fields, and how each write moves them.

use std::sync::Arc;

use compact_str::CompactString;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::{apply, set::Fields};
use crate::{
    failure::{Failure, Result},
    json::{Json, Path},
    kind::Kind,
};

/// Who is writing, through what, and when.
pub(crate) struct Writer<'a> {
    kind: &'a Kind,
    name: &'a str,
    status: bool,
    now: Timestamp,
}

impl<'a> Writer<'a> {
    pub(crate) fn new(kind: &'a Kind, name: &'a str, status: bool, now: Timestamp) -> Self {
        Self { kind, name, status, now }
    }

    fn manager(&self, operation: Operation) -> Manager {
        Manager {
            manager: self.name.into(),
            operation,
            api_version: self.kind.api_version.as_str().into(),
            time: Some(self.now),
            fields_type: "FieldsV1",
            fields: Arc::default(),
            subresource: if self.status { "status" } else { "" }.into(),
        }
    }

    /// Leaves out the fields that nobody owns, and those that this endpoint does not write.
    fn ownable(&self, mut fields: Fields) -> Fields {
        const UNOWNED: [&str; 7] = [
            "f:name",
            "f:namespace",
            "f:uid",
            "f:resourceVersion",
            "f:generation",
            "f:creationTimestamp",
            "f:selfLink",
        ];
        fields.member = false;
        fields.children.retain(|step, child| match step.as_str() {
            "f:apiVersion" | "f:kind" => false,
            "f:spec" => !self.status,
            "f:status" => self.status || !self.kind.status,
            "f:metadata" => {
                child.member = false;
                child.children.retain(|step, _| !UNOWNED.contains(&step.as_str()));
                if self.status && self.kind.resource == "deployments.apps" {
                    child.children.remove("f:labels");
                }
                !child.is_empty()
            }
            _ => true,
        });
        fields
    }

    fn diff(&self, old: &Value, new: &Value) -> (Fields, Fields) {
        let (changed, removed) = Fields::diff(Some(old), Some(new), &self.kind.schema);
        (self.ownable(changed), self.ownable(removed))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
enum Operation {
    Apply,
    Update,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
struct Manager {
    manager: CompactString,
    operation: Operation,
    api_version: CompactString,
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<Timestamp>,
    fields_type: &'static str,
    #[serde(rename = "fieldsV1")]
    fields: Arc<Fields>,
    #[serde(skip_serializing_if = "str::is_empty")]
    subresource: CompactString,
}

impl Manager {
    /// An applier is the same in every version. An updater is not.
    fn is(&self, other: &Self) -> bool {
        (&self.manager, self.operation, &self.subresource) == (&other.manager, other.operation, &other.subresource)
            && (self.operation == Operation::Apply || self.api_version == other.api_version)
    }

    fn lose(&mut self, fields: &Fields) {
        let lost = self.fields.intersection(fields);
        if !lost.is_empty() {
            Arc::make_mut(&mut self.fields).subtract(&lost);
        }
    }

    fn describe(&self) -> String {
        let mut text = format!("{:?}", self.manager);
        if !self.subresource.is_empty() {
            text += &format!(" with subresource {:?}", self.subresource);
        }
        if self.operation == Operation::Update {
            text += &format!(" using {}", self.api_version);
        }
        text
    }
}

#[derive(Clone, Default, Serialize)]
pub(crate) struct Managers(Vec<Manager>);

impl Managers {
    /// The entries that a client sent, if they are well formed. `[{}]` is the way to ask for none.
    pub(crate) fn from_json(entries: &Value) -> Option<Self> {
        if *entries == json!([{}]) {
            return Some(Self::default());
        }
        let read = |entry: &Value| {
            let operation = match entry["operation"].text() {
                "Apply" => Operation::Apply,
                "Update" => Operation::Update,
                _ => return None,
            };
            (entry["fieldsType"] == "FieldsV1").then_some(Manager {
                manager: entry["manager"].text().into(),
                operation,
                api_version: entry["apiVersion"].as_str()?.into(),
                time: entry["time"].text().parse().ok(),
                fields_type: "FieldsV1",
                fields: Arc::new(Fields::from_json(&entry["fieldsV1"])),
                subresource: entry["subresource"].text().into(),
            })
        };
        entries.as_array()?.iter().map(read).collect::<Option<_>>().map(Self)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the same managers own the same fields. Their times count only through their order, as on the real server.
    pub(crate) fn same_as(&self, other: &Self) -> bool {
        let same = |a: &Manager, b: &Manager| a.is(b) && a.api_version == b.api_version && a.fields == b.fields;
        self.0.len() == other.0.len() && self.0.iter().zip(&other.0).all(|(a, b)| same(a, b))
    }

    /// Records a write other than an apply: the writer takes whatever it changed.
    pub(crate) fn update(&mut self, writer: &Writer, old: &Value, new: &Value) {
        let (changed, removed) = writer.diff(old, new);
        for manager in &mut self.0 {
            manager.lose(&changed);
            manager.lose(&removed);
        }
        if !changed.is_empty() {
            let mut mine = writer.manager(Operation::Update);
            mine.fields = self.take(&mine).map(|before| before.fields).unwrap_or_default();
            Arc::make_mut(&mut mine.fields).add(changed);
            self.0.push(mine);
        }
        self.tidy();
    }

    /// Applies `config` to `live`, and returns the result.
    pub(crate) fn apply(&mut self, writer: &Writer, live: &Value, config: Value, force: bool) -> Result<Value> {
        let kind = writer.kind;
        apply::check(&config, &kind.schema, Path::Root).map_err(|why| {
            Failure::unclassified(format!("failed to create typed patch object ({}): {why}", kind.resource))
        })?;
        if self.is_empty() && !live["metadata"]["uid"].is_null() {
            self.update(&Writer { name: "before-first-apply", ..*writer }, &kind.blank, live);
        }

        let mut mine = writer.manager(Operation::Apply);
        mine.fields = Arc::new(writer.ownable(Fields::claimed_by(&config, &kind.schema)));
        let before = self.take(&mine);
        let mut merged = live.clone();
        apply::merge(&mut merged, config, &kind.schema);
        if let Some(before) = before.as_ref().filter(|before| before.fields != mine.fields) {
            let identity = Fields::from_json(&json!({"f:metadata": {"f:name": {}}}));
            let owners: Vec<_> = self.0.iter().chain([&mine]).map(|owner| &*owner.fields).chain([&identity]).collect();
            apply::prune(&mut merged, &kind.schema, &before.fields, &owners);
        }

        let (changed, removed) = writer.diff(live, &merged);
        if !force {
            self.refuse_conflicts(&changed)?;
        }
        for manager in &mut self.0 {
            manager.lose(&changed);
            manager.lose(&removed);
        }
        if merged == *live {
            mine.time = before.and_then(|before| before.time);
        }
        self.0.push(mine);
        self.tidy();
        Ok(merged)
    }

    fn refuse_conflicts(&self, changed: &Fields) -> Result<()> {
        let mut others: Vec<_> = self.0.iter().collect();
        others.sort_by_key(|other| (&other.manager, other.operation, other.subresource.is_empty()));
        let conflicts = others.iter().map(|other| (other, other.fields.intersection(changed).paths("")));
        let conflicts: Vec<_> =
            conflicts.filter(|(_, paths)| !paths.is_empty()).map(|(other, paths)| (other.describe(), paths)).collect();
        let causes = conflicts.iter().flat_map(|(other, paths)| {
            let message = format!("conflict with {other}");
            paths.iter().map(move |path| json!({"reason": "FieldManagerConflict", "message": message, "field": path}))
        });
        let causes: Vec<_> = causes.collect();
        let summary = match causes.as_slice() {
            [] => return Ok(()),
            [only] => format!("1 conflict: {}: {}", only["message"].text(), only["field"].text()),
            several => {
                let each =
                    conflicts.iter().map(|(who, paths)| format!("conflicts with {who}:\n- {}", paths.join("\n- ")));
                format!("{} conflicts: {}", several.len(), each.collect::<Vec<_>>().join("\n"))
            }
        };
        Err(Failure::new(409, "Conflict", format!("Apply failed with {summary}")).with_causes(causes.into()))
    }

    fn take(&mut self, like: &Manager) -> Option<Manager> {
        self.0.iter().position(|manager| manager.is(like)).map(|index| self.0.remove(index))
    }

    fn tidy(&mut self) {
        self.0.retain(|manager| !manager.fields.is_empty());
        self.0.sort_by_key(|m| (m.operation, m.time, m.manager.clone(), m.api_version.clone(), m.subresource.clone()));
    }
}
