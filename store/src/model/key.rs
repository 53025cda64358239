use std::fmt;

use arcstr::ArcStr;
use serde::{Deserialize, Serialize};

/// The name of the cluster that the engine was started on.
pub const LOCAL: &str = "";

/// Sorts below every other character, so that keys sort by cluster, then namespace, then name.
const SEPARATOR: char = '\0';

/// Begins the escaped spelling of a key. No key that can be read back from how it is displayed begins so.
const ESCAPED: char = '/';

/// Names one object of some kind: its cluster, namespace and name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(ArcStr);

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

    /// Text that [`from_spelling`](Self::from_spelling) turns back into this key.
    fn spelling(&self) -> String {
        let displayed = self.to_string();
        if !displayed.starts_with(ESCAPED) && Self::from_displayed(&displayed) == *self {
            return displayed;
        }
        let escape = |part: &str| part.replace('%', "%25").replace('/', "%2F").replace('@', "%40");
        format!("{ESCAPED}{}", self.map_parts(escape))
    }

    fn from_spelling(text: &str) -> Self {
        let unescape = |part: &str| part.replace("%40", "@").replace("%2F", "/").replace("%25", "%");
        match text.strip_prefix(ESCAPED) {
            Some(escaped) => Self::from_displayed(escaped).map_parts(unescape),
            None => Self::from_displayed(text),
        }
    }

    fn from_displayed(text: &str) -> Self {
        let (place, cluster) = text.rsplit_once('@').unwrap_or((text, LOCAL));
        let (namespace, name) = place.split_once('/').unwrap_or(("", place));
        Self::at(cluster, namespace, name)
    }

    fn map_parts(&self, map: impl Fn(&str) -> String) -> Self {
        Self::at(&map(self.cluster()), &map(self.namespace()), &map(self.name()))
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

/// In JSON, as it is displayed. Where that would read as another key, it has a leading slash and its parts are
/// percent-encoded: the name `alice@example.com` in the namespace `shop` is `/shop/alice%40example.com`.
impl Serialize for Key {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.serialize_str(&self.spelling())
        } else {
            self.0.serialize(serializer)
        }
    }
}

/// The inverse of serializing, so that a key can be an effect's input or output.
impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            return ArcStr::deserialize(deserializer).map(Self);
        }
        Ok(Self::from_spelling(&String::deserialize(deserializer)?))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::samples::seeded;

    const AWKWARD_PART: &str = "(a|é|/|@|%|%25|%2F|%40|25|40){0,4}";

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4096, ..seeded() })]

        #[test]
        fn any_key_comes_back_from_json(cluster in AWKWARD_PART, namespace in AWKWARD_PART, name in AWKWARD_PART) {
            let key = Key::at(&cluster, &namespace, &name);
            prop_assert_eq!(serde_json::from_value::<Key>(json!(key)).unwrap(), key);
        }
    }

    #[test]
    fn a_key_is_escaped_only_where_it_would_read_as_another() {
        for (key, spelling) in [
            (Key::new("", "system:node"), "system:node"),
            (Key::at("east", "shop", "web"), "shop/web@east"),
            (Key::new("shop", "a/100%40"), "shop/a/100%40"),
            (Key::at("east", "shop", "alice@example.com"), "shop/alice@example.com@east"),
            (Key::new("shop", "alice@example.com"), "/shop/alice%40example.com"),
            (Key::at("admin@east", "", "a/b"), "/a%2Fb@admin%40east"),
        ] {
            assert_eq!(json!(key), spelling);
            assert_eq!(serde_json::from_value::<Key>(json!(spelling)).unwrap(), key);
        }
    }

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
