//! Lenient access to JSON, in which an absent value reads as an empty one, as it does in Go.

use std::fmt;

use serde_json::Value;

pub(crate) static NULL: Value = Value::Null;

pub(crate) trait Json {
    fn text(&self) -> &str;
    fn int(&self) -> i64;
    fn list(&self) -> &[Value];
    fn strings(&self) -> impl Iterator<Item = &str>;
    fn entries(&self) -> impl Iterator<Item = (&String, &Value)>;
    /// The items of the list in field `key`.
    fn items_mut(&mut self, key: &str) -> &mut [Value];
    /// The value at a dotted path.
    fn at(&self, path: &str) -> &Value;
    /// Whether this is null, false, zero or empty.
    fn is_blank(&self) -> bool;
    fn unset(&mut self, key: &str) -> Option<Value>;
    /// Sets a field, or removes it if `value` is null or an empty list.
    fn set(&mut self, key: &str, value: impl Into<Value>);
    /// Sets a field unless it has a value.
    fn or(&mut self, key: &str, value: impl Into<Value>);
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn int(&self) -> i64 {
        self.as_i64().unwrap_or_default()
    }

    fn list(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn strings(&self) -> impl Iterator<Item = &str> {
        self.list().iter().map(Json::text)
    }

    fn entries(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.as_object().into_iter().flatten()
    }

    fn items_mut(&mut self, key: &str) -> &mut [Value] {
        self.get_mut(key).and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
    }

    fn at(&self, path: &str) -> &Value {
        path.split('.').fold(self, |value, key| &value[key])
    }

    fn is_blank(&self) -> bool {
        match self {
            Value::Null => true,
            Value::Bool(set) => !set,
            Value::Number(number) => number.as_i64() == Some(0),
            Value::String(text) => text.is_empty(),
            Value::Array(items) => items.is_empty(),
            Value::Object(fields) => fields.is_empty(),
        }
    }

    fn unset(&mut self, key: &str) -> Option<Value> {
        self.as_object_mut()?.remove(key)
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) {
        match value.into() {
            Value::Null => drop(self.unset(key)),
            Value::Array(items) if items.is_empty() => drop(self.unset(key)),
            value => self[key] = value,
        }
    }

    fn or(&mut self, key: &str, value: impl Into<Value>) {
        if self[key].is_null() {
            self.set(key, value);
        }
    }
}

/// A place in an object. It lives on the stack, and is spelt out only when something is wrong there.
#[derive(Clone, Copy)]
pub(crate) enum Path<'a> {
    Root,
    Field(&'a Path<'a>, &'a str),
    Index(&'a Path<'a>, usize),
}

impl fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Path::Root => Ok(()),
            Path::Field(Path::Root, name) => f.write_str(name),
            Path::Field(parent, name) => write!(f, "{parent}.{name}"),
            Path::Index(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}
