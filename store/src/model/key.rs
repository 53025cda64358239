use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

/// The name of the cluster that the engine was started on.
pub const LOCAL: &str = "";

/// Sorts below every other character, so that keys sort by cluster, then namespace, then name.
const SEPARATOR: char = '\0';

/// Names one object of some kind: its cluster, namespace and name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(Arc<str>);

impl Key {
    /// A key in the local cluster. The namespace of a cluster-scoped object is empty.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self::at(LOCAL, namespace, name)
    }

    /// A key in the given cluster.
    pub fn at(cluster: &str, namespace: &str, name: &str) -> Self {
        Self([cluster, namespace, name].join("\0").into())
    }

    /// The same namespace and name in another cluster.
    pub fn in_cluster(&self, cluster: &str) -> Self {
        if self.cluster() == cluster { self.clone() } else { Self::at(cluster, self.namespace(), self.name()) }
    }

    /// The cluster's name, which is empty for the local cluster.
    pub fn cluster(&self) -> &str {
        self.part(0)
    }

    /// The namespace, which is empty for a cluster-scoped object.
    pub fn namespace(&self) -> &str {
        self.part(1)
    }

    /// The object's name.
    pub fn name(&self) -> &str {
        self.part(2)
    }

    fn part(&self, index: usize) -> &str {
        self.0.splitn(3, SEPARATOR).nth(index).unwrap_or_default()
    }
}

/// `namespace/name@cluster`, without the parts that are empty.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.namespace().is_empty() {
            write!(f, "{}/", self.namespace())?;
        }
        f.write_str(self.name())?;
        if self.cluster() != LOCAL {
            write!(f, "@{}", self.cluster())?;
        }
        Ok(())
    }
}

/// As it is displayed in a report, and whole in the journal.
impl Serialize for Key {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() { serializer.collect_str(self) } else { self.0.serialize(serializer) }
    }
}

/// The inverse of serializing, so that a key can be an effect's input or output.
impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return Arc::deserialize(deserializer).map(Self);
        }
        let text = String::deserialize(deserializer)?;
        let (place, cluster) = text.rsplit_once('@').unwrap_or((&text, LOCAL));
        let (namespace, name) = place.split_once('/').unwrap_or(("", place));
        Ok(Self::at(cluster, namespace, name))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_sort_by_namespace_before_name() {
        assert!(Key::new("a", "z") < Key::new("a-b", "a"));
    }

    #[test]
    fn empty_parts_are_not_shown() {
        assert_eq!(Key::new("", "node").to_string(), "node");
        assert_eq!(Key::new("shop", "web").in_cluster("east").to_string(), "shop/web@east");
    }
}
