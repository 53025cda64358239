use std::{collections::BTreeSet, fmt};

use serde::{Deserialize, Serialize};

/// The fields that a cache keeps of each object, besides its `apiVersion`, `kind` and `metadata`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FieldSet {
    /// In order, so that those with a common beginning lie together.
    paths: Vec<String>,
    has_managed_fields: bool,
}

impl FieldSet {
    /// Each path has dots between its names, and goes through a list without an index.
    pub fn new(paths: BTreeSet<String>, has_managed_fields: bool) -> Self {
        Self { paths: paths.into_iter().collect(), has_managed_fields }
    }

    /// The paths, in order.
    pub fn paths(&self) -> &[String] {
        &self.paths
    }

    /// Whether the metadata keeps its `managedFields`.
    pub fn has_managed_fields(&self) -> bool {
        self.has_managed_fields
    }

    /// Whether it is sure to keep all that a path names.
    ///
    /// Below the top, a name may have dots of its own: to keep `data.tls` is not to keep `data.tls.crt`.
    pub fn keeps(&self, path: &str) -> bool {
        let top = path.split('.').next().unwrap_or(path);
        self.paths.iter().any(|kept| kept == path || kept == top)
    }
}

/// Such as `spec.nodeName, status.phase`.
impl fmt::Display for FieldSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.paths.is_empty() { f.write_str("metadata") } else { f.write_str(&self.paths.join(", ")) }
    }
}
