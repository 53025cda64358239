//! Copies the fields that a cache keeps out of an object's JSON, without decoding it.

use std::borrow::Cow;

use super::scan::{ScanError, Scanner};
use crate::{FieldSet, withhold::LAST_APPLIED};

/// As deep as serde_json decodes. It bounds the stack that lists within lists can take.
const MAX_DEPTH: usize = 128;

/// The object with its type, its metadata and these fields alone.
///
/// JSON that is malformed comes out cut short, so that it fails its own run and is not taken to lack the fields.
pub(super) fn trim(json: &[u8], fields: &FieldSet) -> Vec<u8> {
    let mut trimmer = Trimmer { json, scanner: Scanner::new(json), output: Vec::new() };
    trimmer.object(Rule::Root(Paths { paths: fields.paths(), passed: 0 }), 0).ok();
    trimmer.output
}

/// What is kept of a value.
#[derive(Clone, Copy)]
enum Rule<'a> {
    Nothing,
    Everything,
    Root(Paths<'a>),
    Metadata,
    Annotations,
    Within(Paths<'a>),
}

impl Rule<'_> {
    /// What is kept of one member of the value.
    fn member(self, name: &[u8]) -> Self {
        match (self, name) {
            (Self::Root(_), b"apiVersion" | b"kind") => Self::Everything,
            (Self::Root(_), b"metadata") => Self::Metadata,
            (Self::Root(paths) | Self::Within(paths), _) => paths.member(name),
            (Self::Metadata, b"annotations") => Self::Annotations,
            // It has a copy of the fields that are dropped.
            (Self::Annotations, _) if name == LAST_APPLIED.as_bytes() => Self::Nothing,
            (Self::Metadata | Self::Annotations | Self::Everything, _) => Self::Everything,
            (Self::Nothing, _) => Self::Nothing,
        }
    }
}

/// The sorted paths that lead into a value. Their first `passed` bytes are the way to it.
#[derive(Clone, Copy)]
struct Paths<'a> {
    paths: &'a [String],
    passed: usize,
}

impl<'a> Paths<'a> {
    /// Paths are not split at their dots, since a name may have dots of its own.
    fn member(self, name: &[u8]) -> Rule<'a> {
        let mut inner = 0..0;
        for (index, path) in self.paths.iter().enumerate() {
            match path.as_bytes().get(self.passed..).and_then(|rest| rest.strip_prefix(name)) {
                Some([]) => return Rule::Everything,
                Some([b'.', ..]) if inner.is_empty() => inner = index..index + 1,
                Some([b'.', ..]) => inner.end = index + 1,
                _ => {}
            }
        }
        if inner.is_empty() {
            return Rule::Nothing;
        }
        Rule::Within(Self { paths: &self.paths[inner], passed: self.passed + name.len() + 1 })
    }
}

struct Trimmer<'a> {
    json: &'a [u8],
    scanner: Scanner<'a>,
    output: Vec<u8>,
}

impl Trimmer<'_> {
    fn object(&mut self, rule: Rule<'_>, depth: usize) -> Result<(), ScanError> {
        self.scanner.enter(b'{')?;
        self.output.push(b'{');
        while let Some(name) = self.scanner.member()? {
            let rule = rule.member(&unescaped(name));
            if self.begin_value(rule)? {
                for part in [b"\"", name, b"\":"] {
                    self.output.extend(part);
                }
                self.value(rule, depth + 1)?;
            }
        }
        self.output.push(b'}');
        Ok(())
    }

    fn list(&mut self, rule: Rule<'_>, depth: usize) -> Result<(), ScanError> {
        self.scanner.enter(b'[')?;
        self.output.push(b'[');
        while self.scanner.element()? {
            if self.begin_value(rule)? {
                self.value(rule, depth + 1)?;
            }
        }
        self.output.push(b']');
        Ok(())
    }

    /// Writes the comma that the next value needs. If none of that value is kept, passes it and returns false.
    fn begin_value(&mut self, rule: Rule<'_>) -> Result<bool, ScanError> {
        let is_kept = match rule {
            Rule::Nothing => false,
            Rule::Everything => true,
            _ => matches!(self.next_byte(), Some(b'{' | b'[')),
        };
        if !is_kept {
            self.scanner.skip()?;
        } else if !matches!(self.output.last(), Some(b'{' | b'[')) {
            self.output.push(b',');
        }
        Ok(is_kept)
    }

    fn value(&mut self, rule: Rule<'_>, depth: usize) -> Result<(), ScanError> {
        match rule {
            Rule::Everything => {
                self.output.extend(self.scanner.raw()?);
                Ok(())
            }
            _ if depth > MAX_DEPTH => Err(ScanError::Unexpected(self.scanner.offset())),
            _ if self.next_byte() == Some(b'[') => self.list(rule, depth),
            _ => self.object(rule, depth),
        }
    }

    fn next_byte(&self) -> Option<u8> {
        self.json[self.scanner.offset()..].trim_ascii_start().first().copied()
    }
}

/// The API server writes `<`, `>` and `&` as escapes.
fn unescaped(name: &[u8]) -> Cow<'_, [u8]> {
    if !name.contains(&b'\\') {
        return Cow::Borrowed(name);
    }
    match serde_json::from_slice::<String>(&[b"\"", name, b"\""].concat()) {
        Ok(text) => Cow::Owned(text.into_bytes()),
        Err(_) => Cow::Borrowed(name),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;
    use crate::samples::seeded;

    fn trimmed(json: &str, paths: &[impl ToString]) -> serde_json::Result<Value> {
        let fields = FieldSet::new(paths.iter().map(ToString::to_string).collect(), false);
        serde_json::from_slice(&trim(json.as_bytes(), &fields))
    }

    #[test]
    fn a_path_goes_through_lists_and_through_names_with_dots() {
        let object = json!({
            "data": {"tls": "a", "tls.crt": "b", "tls.crt.old": "c", ".hidden": "d"},
            "spec": {"containers": [{"name": "a", "image": "web"}, {"name": "b"}], "containersToo": 1},
            "status": {},
        });
        let kept = trimmed(&object.to_string(), &["data.tls.crt", "data..hidden", "spec.containers.image"]).unwrap();
        let spec = json!({"containers": [{"image": "web"}, {}]});
        assert_eq!(kept, json!({"data": {"tls.crt": "b", ".hidden": "d"}, "spec": spec}));
    }

    #[test]
    fn the_type_and_the_metadata_stay_without_the_last_applied_configuration() {
        let metadata = json!({"name": "a", "annotations": {LAST_APPLIED: "{}", "note": "b"}});
        let object = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"kind": "inner"}});
        let metadata = json!({"name": "a", "annotations": {"note": "b"}});
        let expected = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {}});
        assert_eq!(trimmed(&object.to_string(), &["spec.nodeName"]).unwrap(), expected);
    }

    #[test]
    fn a_name_matches_however_it_is_escaped() {
        assert_eq!(trimmed(r#"{"data":{"a\u0026b":1}}"#, &["data.a&b"]).unwrap(), json!({"data": {"a&b": 1}}));
    }

    #[test]
    fn what_cannot_be_decoded_whole_cannot_be_decoded_trimmed() {
        let deep = format!(r#"{{"spec":{}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
        for json in [r#"{"spec":{"a":1},"status":oops}"#, r#"{"spec":{"a":1}"#, &deep] {
            assert!(trimmed(json, &["spec.a"]).is_err());
        }
    }

    /// The same rule, on decoded JSON.
    fn expected(value: &Value, way: &str, paths: &[String]) -> Option<Value> {
        let member = |(name, value): (&String, &Value)| {
            let way = format!("{way}{name}");
            if paths.contains(&way) {
                return Some((name.clone(), value.clone()));
            }
            let way = format!("{way}.");
            paths.iter().find(|path| path.starts_with(&way))?;
            Some((name.clone(), expected(value, &way, paths)?))
        };
        match value {
            Value::Object(members) => Some(members.iter().filter_map(member).collect()),
            Value::Array(elements) => Some(elements.iter().filter_map(|it| expected(it, way, paths)).collect()),
            _ => None,
        }
    }

    fn values() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![Just(Value::Null), Just(json!(1)), r#"["\\{}\[\],]{0,3}"#.prop_map(Value::from)];
        leaf.prop_recursive(4, 40, 4, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                prop::collection::vec((r"a|b|a\.b|a-b|ab", inner), 0..4).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1024, ..seeded() })]

        #[test]
        fn bytes_are_trimmed_as_decoded_json_would_be(
            spec in values(),
            paths in prop::collection::vec(r"spec(\.(a|b|a-b|ab)){1,3}", 0..5),
            pretty: bool,
        ) {
            let object = json!({"spec": spec});
            let json = if pretty { format!("{object:#}") } else { object.to_string() };
            prop_assert_eq!(trimmed(&json, &paths).ok(), expected(&object, "", &paths));
        }
    }
}
