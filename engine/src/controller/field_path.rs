//! Checks the path of a field against a type, by asking the type to decode a value that follows the path.
//!
//! A struct tells its decoder the names of its fields. A map does not, so any path into one passes.

use serde::{
    de::{
        self, DeserializeOwned, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor, value::StrDeserializer,
    },
    forward_to_deserialize_any,
};

/// Says what is wrong with a path to the content of a `K`, as far as `K` can tell.
pub(super) fn check<K: DeserializeOwned>(path: &str) -> Result<(), String> {
    let top = path.split('.').next().unwrap_or(path);
    if matches!(top, "apiVersion" | "kind" | "metadata") {
        return Err(format!("all of {top} is kept anyway, so leave it out"));
    }
    // A key such as `.dockerconfigjson` begins with a dot.
    let may_have_empty_names = matches!(top, "data" | "binaryData");
    let is_name = |name: &str| {
        (may_have_empty_names || !name.is_empty()) && !name.contains(|c: char| c.is_whitespace() || "[]*,".contains(c))
    };
    let has_plain_top = top.starts_with(char::is_alphabetic) && !top.contains('/');
    if !has_plain_top || path.ends_with('.') || !path.split('.').all(is_name) {
        return Err("a path is names with dots between, and goes through a list without an index".into());
    }
    match K::deserialize(Probe { path, passed: 0 }) {
        Err(Finding::Wrong(problem)) => Err(problem),
        Err(Finding::Plausible) | Ok(_) => Ok(()),
    }
}

/// How decoding ends.
#[derive(Debug, thiserror::Error)]
enum Finding {
    #[error("the path may exist")]
    Plausible,
    #[error("{0}")]
    Wrong(String),
}

impl de::Error for Finding {
    fn custom<T: std::fmt::Display>(_: T) -> Self {
        Self::Plausible
    }
}

/// The value that the first `passed` bytes of a path lead to. It has one member, or one element: the next on the path.
#[derive(Clone, Copy)]
struct Probe<'a> {
    path: &'a str,
    passed: usize,
}

impl Probe<'_> {
    fn place(&self) -> &str {
        if self.passed == 0 { "the object" } else { &self.path[..self.passed - 1] }
    }
}

macro_rules! has_no_fields {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Finding> {
            Err(Finding::Wrong(format!("{} has no fields", self.place())))
        }
    )*};
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Finding;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Finding> {
        let rest = &self.path[self.passed..];
        if fields.contains(&rest) {
            return Err(Finding::Plausible);
        }
        let leads_on = |field: &&&str| rest.strip_prefix(**field).is_some_and(|inner| inner.starts_with('.'));
        let Some(name) = fields.iter().find(leads_on) else {
            let name = rest.split('.').next().unwrap_or(rest);
            return Err(Finding::Wrong(format!("{} has no field {name:?}, only {}", self.place(), fields.join(", "))));
        };
        visitor.visit_map(Member { name, value: Self { passed: self.passed + name.len() + 1, ..self } })
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Finding> {
        visitor.visit_seq(self)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Finding> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value, Finding> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Finding> {
        Err(Finding::Plausible)
    }

    has_no_fields! {
        deserialize_bool deserialize_str deserialize_string deserialize_f32 deserialize_f64
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64
    }

    forward_to_deserialize_any! {
        i128 u128 char bytes byte_buf unit unit_struct tuple tuple_struct map enum identifier ignored_any
    }
}

impl<'de> SeqAccess<'de> for Probe<'_> {
    type Error = Finding;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Finding> {
        seed.deserialize(*self)?;
        Err(Finding::Plausible)
    }
}

struct Member<'a> {
    name: &'static str,
    value: Probe<'a>,
}

impl<'de> MapAccess<'de> for Member<'_> {
    type Error = Finding;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Finding> {
        seed.deserialize(StrDeserializer::new(self.name)).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Finding> {
        seed.deserialize(self.value)?;
        Err(Finding::Plausible)
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::{Pod, Secret};
    use kube::core::DynamicObject;

    use super::*;

    #[test]
    fn paths_through_structs_lists_and_maps_pass() {
        for path in ["status", "spec.nodeName", "spec.containers.ports.name", "spec.nodeSelector.kubernetes.io/os"] {
            assert_eq!(check::<Pod>(path), Ok(()), "{path}");
        }
        for path in ["type", "data.tls.crt", "data..dockerconfigjson"] {
            assert_eq!(check::<Secret>(path), Ok(()), "{path}");
        }
        assert_eq!(check::<DynamicObject>("spec.anything"), Ok(()));
    }

    #[test]
    fn a_path_that_the_type_lacks_is_refused_with_the_place() {
        for (path, problem) in [
            ("specs.nodeName", r#"the object has no field "specs""#),
            ("spec.node_name", r#"spec has no field "node_name""#),
            ("spec.containers.0.image", r#"spec.containers has no field "0""#),
            ("status.phase.name", "status.phase has no fields"),
        ] {
            let refusal = check::<Pod>(path).unwrap_err();
            assert!(refusal.starts_with(problem), "{refusal}");
        }
    }

    #[test]
    fn what_is_no_path_is_refused_for_any_type() {
        for path in
            ["", ".spec", "spec.", "spec..a", "/spec/a", "spec/a", "spec.a[0]", "spec.*", "a,b", "metadata.name"]
        {
            assert!(check::<DynamicObject>(path).is_err(), "{path}");
        }
    }
}
