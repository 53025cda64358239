//! Seeded objects, as the API server would serve them.
//!
//! They are replicas of templates. A template is JSON text with holes for what differs between replicas
//! and between revisions, so an object is rendered on demand in microseconds.

mod holes;
mod managed_fields;
mod mix;
mod ordered;
mod pod;
mod shapes;
mod site;
#[cfg(test)]
mod tests;
mod words;

use std::{collections::BTreeMap, path::Path};

use anyhow::Result;
use decklog::{Kind, kind_of};
use fastrand::Rng;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::holes::{Replica, Text};
pub(crate) use self::{
    shapes::{Widget, WidgetSpec, WidgetStatus},
    site::{Site, SiteSpec, SiteStatus},
};

/// How many templates there are for Widgets and ConfigMaps. Pods have one for each workload of their [`mix`].
const TEMPLATES: usize = 400;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) enum Shape {
    /// About 10 KB, or 6 KB without `managedFields`.
    #[default]
    Pod,
    /// About 600 bytes.
    Widget,
    /// About 500 KB.
    ConfigMap,
}

/// Objects are known by their index, in the order of a list.
pub(crate) struct Objects {
    pub(crate) shape: Shape,
    pub(crate) kind: Kind,
    templates: Vec<Template>,
    objects: Vec<Object>,
    shuffled: Vec<usize>,
}

struct Template {
    /// A replica's `namespace/name`, up to its random suffix.
    key_prefix: String,
    metadata: Text,
    /// The members after the metadata.
    rest: Text,
}

struct Object {
    /// `namespace/name`
    key: String,
    template: usize,
    replica: Replica,
}

/// One state of an object.
#[derive(Clone, Copy)]
pub(crate) struct Revision {
    version: u64,
    generation: u64,
    restarts: u64,
    /// How many Pods have had its place before, each under another name.
    predecessors: u64,
    is_deleted: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Change {
    /// As when the main container restarts.
    Status,
    /// As when it restarts with a new image, which raises the generation.
    Spec,
    /// The next change of the same object makes a successor with a new name. Only a watch can follow that.
    Deletion,
}

#[derive(Clone, Copy)]
pub(crate) enum Form {
    Whole,
    /// Without `kind` and `apiVersion`.
    ListItem,
    /// A `PartialObjectMetadata`.
    Metadata,
}

impl Revision {
    pub(crate) fn first(version: u64) -> Self {
        Self { version, generation: 1, restarts: 0, predecessors: 0, is_deleted: false }
    }

    /// The type of the watch event that brings it.
    pub(crate) fn event(self) -> &'static str {
        match self {
            Self { is_deleted: true, .. } => "DELETED",
            Self { restarts: 0, .. } => "ADDED",
            _ => "MODIFIED",
        }
    }

    pub(crate) fn after(self, change: Change, version: u64) -> Self {
        let generation = self.generation + u64::from(change == Change::Spec);
        match change {
            _ if self.is_deleted => Self { predecessors: self.predecessors + 1, ..Self::first(version) },
            Change::Deletion => Self { version, is_deleted: true, ..self },
            _ => Self { version, generation, restarts: self.restarts + 1, ..self },
        }
    }
}

impl Template {
    fn new(metadata: &Value, head: &str, rest: &str) -> Self {
        let [namespace, prefix] =
            ["namespace", "generateName"].map(|field| metadata[field].as_str().unwrap_or_default());
        Self { key_prefix: format!("{namespace}/{prefix}"), metadata: Text::new(head), rest: Text::new(rest) }
    }
}

impl Objects {
    pub(crate) fn generate(shape: Shape, seed: u64, count: usize) -> Self {
        let mut rng = Rng::with_seed(seed);
        let template = match shape {
            Shape::Pod => pod::template,
            Shape::Widget => shapes::widget,
            Shape::ConfigMap => shapes::config_map,
        };
        let replicas = match shape {
            Shape::Pod => mix::realistic(&mut rng, count),
            Shape::Widget | Shape::ConfigMap => mix::even(TEMPLATES, count),
        };
        let templates = replicas.iter().map(|_| template(&mut rng)).collect();
        Self::replicate(shape, templates, &replicas, rng)
    }

    /// Replicas of the Pods in a journal.
    pub(crate) fn recorded(journal: &Path, seed: u64, count: usize) -> Result<Self> {
        let templates = shapes::recorded_pods(journal)?;
        let replicas = mix::even(templates.len(), count);
        Ok(Self::replicate(Shape::Pod, templates, &replicas, Rng::with_seed(seed)))
    }

    /// `replicas` says how many objects to make of each template.
    fn replicate(shape: Shape, templates: Vec<Template>, replicas: &[usize], mut rng: Rng) -> Self {
        let mut objects = BTreeMap::new();
        let mut count = 0;
        for (template, replicas) in replicas.iter().enumerate() {
            count += replicas;
            // A name that is drawn twice adds nothing.
            while objects.len() < count {
                let replica = Replica::generate(&mut rng);
                objects.insert(format!("{}{}", templates[template].key_prefix, replica.suffix), (template, replica));
            }
        }
        let objects = objects.into_iter().map(|(key, (template, replica))| Object { key, template, replica }).collect();
        let mut shuffled: Vec<_> = (0..count).collect();
        rng.shuffle(&mut shuffled);
        let kind = match shape {
            Shape::Pod => kind_of::<Pod>(),
            Shape::Widget => kind_of::<Widget>(),
            Shape::ConfigMap => kind_of::<ConfigMap>(),
        };
        Self { shape, kind, templates, objects, shuffled }
    }

    pub(crate) fn len(&self) -> usize {
        self.objects.len()
    }

    /// Every object once, in an order that does not keep a template's replicas together.
    pub(crate) fn shuffled(&self) -> impl Iterator<Item = usize> {
        self.shuffled.iter().copied()
    }

    pub(crate) fn find(&self, namespace: &str, name: &str) -> Option<usize> {
        let key = format!("{namespace}/{name}");
        self.objects.binary_search_by(|object| object.key.cmp(&key)).ok()
    }

    /// An object as a value, to send to a real server.
    pub(crate) fn value(&self, object: usize, revision: Revision) -> Value {
        let mut json = String::new();
        self.write(object, revision, Form::Whole, &mut json);
        serde_json::from_str(&json).expect("a template is JSON")
    }

    /// Appends an object's JSON to `out`.
    pub(crate) fn write(&self, object: usize, revision: Revision, form: Form, out: &mut String) {
        let Object { template, replica, .. } = &self.objects[object];
        let template = &self.templates[*template];
        let typed = |name, api_version| [r#"{"kind":""#, name, r#"","apiVersion":""#, api_version, r#"","metadata":"#];
        out.reserve(16 << 10);
        match form {
            Form::Whole => out.extend(typed(self.kind.name(), self.kind.api_version())),
            Form::ListItem => out.push_str(r#"{"metadata":"#),
            Form::Metadata => out.extend(typed("PartialObjectMetadata", "meta.k8s.io/v1")),
        }
        template.metadata.fill(replica, revision, out);
        if !matches!(form, Form::Metadata) {
            out.push(',');
            template.rest.fill(replica, revision, out);
        }
        out.push('}');
    }
}
