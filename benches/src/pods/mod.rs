//! Seeded Pods, as the API server would serve them: about 10 KB each, or 6 KB without `managedFields`.
//!
//! Pods are replicas of a few hundred templates. A template is JSON text with holes for what differs between replicas
//! and between revisions, so a Pod is rendered on demand in microseconds.

mod holes;
mod managed_fields;
mod ordered;
mod template;
#[cfg(test)]
mod tests;
mod words;

use std::collections::BTreeMap;

use fastrand::Rng;

use self::{holes::Replica, template::Template};

const TEMPLATES: usize = 400;

/// Pods are known by their index, in the order of a list.
pub(crate) struct Pods {
    templates: Vec<Template>,
    pods: Vec<Pod>,
    shuffled: Vec<usize>,
}

struct Pod {
    /// `namespace/name`
    key: String,
    template: usize,
    replica: Replica,
}

/// One state of a Pod.
#[derive(Clone, Copy)]
pub(crate) struct Revision {
    version: u64,
    generation: u64,
    restarts: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Change {
    /// The main container restarts.
    Status,
    /// The main container restarts with a new image, which raises the generation.
    Spec,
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
        Self { version, generation: 1, restarts: 0 }
    }

    pub(crate) fn after(self, change: Change, version: u64) -> Self {
        Self { version, generation: self.generation + u64::from(change == Change::Spec), restarts: self.restarts + 1 }
    }
}

impl Pods {
    pub(crate) fn generate(seed: u64, count: usize) -> Self {
        let mut rng = Rng::with_seed(seed);
        let templates: Vec<_> = (0..TEMPLATES.min(count)).map(|_| Template::generate(&mut rng)).collect();
        let mut pods = BTreeMap::new();
        while pods.len() < count {
            let (template, replica) = (pods.len() % templates.len(), Replica::generate(&mut rng));
            let key = format!("{}{}", templates[template].key_prefix, replica.suffix);
            pods.insert(key, (template, replica));
        }
        let pods = pods.into_iter().map(|(key, (template, replica))| Pod { key, template, replica }).collect();
        let mut shuffled: Vec<_> = (0..count).collect();
        rng.shuffle(&mut shuffled);
        Self { templates, pods, shuffled }
    }

    pub(crate) fn len(&self) -> usize {
        self.pods.len()
    }

    /// Every Pod once, in an order that does not keep a template's replicas together.
    pub(crate) fn shuffled(&self) -> impl Iterator<Item = usize> {
        self.shuffled.iter().copied()
    }

    pub(crate) fn find(&self, namespace: &str, name: &str) -> Option<usize> {
        let key = format!("{namespace}/{name}");
        self.pods.binary_search_by(|pod| pod.key.cmp(&key)).ok()
    }

    /// Appends a Pod's JSON to `out`.
    pub(crate) fn write(&self, pod: usize, revision: Revision, form: Form, out: &mut String) {
        let Pod { template, replica, .. } = &self.pods[pod];
        let template = &self.templates[*template];
        out.reserve(16 << 10);
        out.push_str(match form {
            Form::Whole => r#"{"kind":"Pod","apiVersion":"v1","metadata":"#,
            Form::ListItem => r#"{"metadata":"#,
            Form::Metadata => r#"{"kind":"PartialObjectMetadata","apiVersion":"meta.k8s.io/v1","metadata":"#,
        });
        template.metadata.fill(replica, revision, out);
        if !matches!(form, Form::Metadata) {
            out.push_str(r#","spec":"#);
            template.spec.fill(replica, revision, out);
            out.push_str(r#","status":"#);
            template.status.fill(replica, revision, out);
        }
        out.push('}');
    }
}
